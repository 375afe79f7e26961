# GPT shapes are those of Korthikanti et al. (2022). The others are from each model's published configuration.
gpt:
  gpt3-22b: {layers: 48, hidden: 6144, heads: 64}
  gpt3-175b: {layers: 96, hidden: 12288, heads: 96}
  gpt3-530b: {layers: 105, hidden: 20480, heads: 128}
  gpt3-1t: {layers: 128, hidden: 25600, heads: 160}

others:
  llama3-8b: {layers: 32, hidden: 4096, heads: 32, kv_heads: 8, head_dim: 128, feed_forward: 14336, vocab: 128256, seq: 8192}
  llama3-70b: {layers: 80, hidden: 8192, heads: 64, kv_heads: 8, head_dim: 128, feed_forward: 28672, vocab: 128256, seq: 8192}
  llama3-405b: {layers: 126, hidden: 16384, heads: 128, kv_heads: 8, head_dim: 128, feed_forward: 53248, vocab: 128256, seq: 8192}
  mixtral-8x7b:
    {layers: 32, hidden: 4096, heads: 32, kv_heads: 8, head_dim: 128, feed_forward: 14336, vocab: 32000, seq: 8192,
     experts: {layers: 32, routed: 8, per_token: 2, width: 14336}}
  qwen3-30b-a3b:
    {layers: 48, hidden: 2048, heads: 32, kv_heads: 4, head_dim: 128, feed_forward: 6144, vocab: 151936, seq: 4096,
     experts: {layers: 48, routed: 128, per_token: 8, width: 768}}
  deepseek-v3:
    {layers: 61, hidden: 7168, heads: 128, kv_heads: 128, head_dim: 192, feed_forward: 18432, vocab: 129280, seq: 4096,
     experts: {layers: 58, routed: 256, per_token: 8, width: 2048, shared_width: 2048, first_layer: 3, groups: 8, top_groups: 4},
     latent: {query_rank: 1536, kv_rank: 512, plain_dim: 128, rotary_dim: 64, value_dim: 128}}
  glm-5:
    {layers: 78, hidden: 6144, heads: 64, kv_heads: 64, head_dim: 256, feed_forward: 12288, vocab: 154880, seq: 8192,
     experts: {layers: 75, routed: 256, per_token: 8, width: 2048, shared_width: 2048, first_layer: 3},
     latent: {query_rank: 2048, kv_rank: 512, plain_dim: 192, rotary_dim: 64, value_dim: 256, index_heads: 32, index_dim: 128}}
