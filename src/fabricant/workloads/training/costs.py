"""What a plan asks of one GPU: arithmetic, memory traffic and memory.

Activation sizes follow Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models" (2022),
extended to grouped attention, gated feed-forward blocks and experts.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

from fabricant.workloads.model import BF16_BYTES
from fabricant.workloads.training.plan import Plan

USABLE_MEMORY = 0.95  # the rest goes to the driver, communication buffers and fragmentation
# An estimate. The peak doubles, but casts and scaling take back about half of the gain.
FP8_SPEED_UP = 1.5
# DeepSeek-V3's report gives 20 of an H800's 132 multiprocessors to the all-to-alls that run beside compute.
OVERLAP_COMPUTE_SHARE = 112 / 132

_OPTIMIZER_BYTES = 12  # Adam's two moments and a master weight, in 32 bits
_LOGIT_BYTES = 4
_FP8_BYTES = 1 + 4 / 128  # with a scale for each 128 values


def chunk_parameters(plan: Plan, chunk: int) -> float:
    """On one GPU, without routed experts. A tied output matrix is a copy on the last stage."""
    model = plan.model
    has_output = chunk == plan.chunks - 1 and not (model.tied and plan.pp == 1)
    embeddings = ((chunk == 0) + has_output) * model.embedding_parameters
    return (_over_layers(plan, chunk, _layer_parameters) + embeddings) / plan.tp


def chunk_expert_parameters(plan: Plan, chunk: int) -> float:
    return plan.chunk_expert_layers[chunk] * _routed_parameters(plan)


def stage_parameters(plan: Plan, stage: int) -> tuple[float, float]:
    """On one GPU: all but the routed experts', and theirs."""
    chunks = plan.stage_chunks(stage)
    return sum(chunk_parameters(plan, n) for n in chunks), sum(chunk_expert_parameters(plan, n) for n in chunks)


def boundary_bytes(plan: Plan) -> float:
    """One micro-batch's activations between two layers, over a whole tensor-parallel group."""
    return plan.micro_tokens * plan.model.hidden * BF16_BYTES


def context_bytes(plan: Plan) -> float:
    """A layer's keys and values for one GPU's heads, over the whole of a micro-batch's sequences."""
    model = plan.model
    return plan.micro * plan.seq * max(1, model.kv_heads // plan.tp) * (model.head_dim + model.value_dim) * BF16_BYTES


def dispatch_bytes(plan: Plan) -> float:
    """One copy of one GPU's tokens, to the experts and back."""
    there_and_back = (_FP8_BYTES if plan.fp8 else BF16_BYTES) + BF16_BYTES
    return plan.imbalance * plan.micro_tokens / plan.tp * plan.model.hidden * there_and_back


def pass_s(plan: Plan, chunk: int, forward: bool) -> float:
    """The compute time of one micro-batch in one chunk."""
    matmul_flops_s = plan.tp * plan.gpu.flops_s * plan.gpu.matmul_efficiency
    # Norms, activations and residuals write what a layer keeps, and read it once. So does unfused attention.
    byte_s = 2 / plan.gpu.memory_bytes_s
    attention_s = plan.chunk_layers[chunk] * (_attention_flops(plan) / matmul_flops_s + _score_bytes(plan) * byte_s)
    linear_s = _over_layers(plan, chunk, _linear_flops) / matmul_flops_s / (FP8_SPEED_UP if plan.fp8 else 1)
    layers_s = attention_s + linear_s + _over_layers(plan, chunk, _kept_bytes) * byte_s
    forward_s = layers_s + (_output_flops(plan) / matmul_flops_s if chunk == plan.chunks - 1 else 0.0)
    again_s = {"none": 0.0, "selective": attention_s, "full": layers_s}[plan.recompute]
    return (forward_s if forward else 2 * forward_s + again_s) / (OVERLAP_COMPUTE_SHARE if plan.ep_overlap else 1)


def optimizer_s(plan: Plan, stage: int) -> float:
    """Adam is bound by memory: it reads a gradient, reads and writes its state, and writes a weight."""
    moved = plan.gradient_bytes + 2 * _OPTIMIZER_BYTES + BF16_BYTES
    return _held_parameters(plan, stage, sharded=plan.zero > 0) * moved / plan.gpu.memory_bytes_s


def busiest_stage_s(plan: Plan) -> float:
    def stage_s(stage: int) -> float:
        passes_s = sum(pass_s(plan, chunk, way) for chunk in plan.stage_chunks(stage) for way in (True, False))
        return plan.micro_batches * passes_s + optimizer_s(plan, stage)

    return max(map(stage_s, range(plan.pp)))


def model_flops(plan: Plan) -> float:
    """One step over all GPUs, without recomputation and counting attention in full, as MFU is usually defined."""
    even = replace(plan, imbalance=1.0)
    linear = sum(_over_layers(even, chunk, _linear_flops) for chunk in range(plan.chunks))
    return (
        3
        * plan.micro_batches
        * plan.copies
        * (linear + plan.model.layers * _attention_flops(plan) + _output_flops(plan))
    )


def memory_bytes(plan: Plan) -> float:
    """The peak of the fullest GPU."""
    shared_from_level = ((_OPTIMIZER_BYTES, 1), (plan.gradient_bytes, 2), (BF16_BYTES, 3))
    # What is sharded is still held whole for the layer in hand and the next.
    unsharded = sum(size for size, level in shared_from_level[1:] if plan.zero >= level)
    sparse = any(plan.chunk_expert_layers)
    working = 2 * unsharded * (_layer_parameters(plan, sparse) / plan.tp + _routed_parameters(plan))
    working += (plan.recompute == "full") * _kept_bytes(plan, sparse)

    def chunk_bytes(chunk: int) -> float:
        if plan.recompute == "full":
            return plan.chunk_layers[chunk] * boundary_bytes(plan) / (plan.tp if plan.sp else 1)
        scores = (plan.recompute == "none") * plan.chunk_layers[chunk] * _score_bytes(plan)
        return _over_layers(plan, chunk, _kept_bytes) + scores

    def stage_bytes(stage: int) -> float:
        each = {chunk: chunk_bytes(chunk) for chunk in plan.stage_chunks(stage)}
        in_flight = max(accumulate(each[step.chunk] * (1 if step.forward else -1) for step in plan.passes(stage)))
        logits = (stage == plan.pp - 1) * plan.micro_tokens * plan.model.vocab * _LOGIT_BYTES / plan.tp
        state = sum(size * _held_parameters(plan, stage, plan.zero >= level) for size, level in shared_from_level)
        return state + in_flight + working + logits

    return max(map(stage_bytes, range(plan.pp)))


def fits_memory(plan: Plan) -> bool:
    return memory_bytes(plan) <= USABLE_MEMORY * plan.gpu.memory_bytes


def _over_layers(plan: Plan, chunk: int, of_layer: Callable[[Plan, bool], float]) -> float:
    """The sum over a chunk's dense layers and its *sparse* ones, which have experts."""
    sparse = plan.chunk_expert_layers[chunk]
    return (plan.chunk_layers[chunk] - sparse) * of_layer(plan, False) + sparse * of_layer(plan, True)


def _held_parameters(plan: Plan, stage: int, sharded: bool) -> float:
    common, routed = stage_parameters(plan, stage)
    return common / plan.copies + routed / plan.expert_copies if sharded else common + routed


def _routed_parameters(plan: Plan) -> float:
    """Of one layer on one GPU."""
    experts = plan.model.experts
    return plan.model.feed_forward_parameters(experts.width) * experts.routed / plan.ep if experts else 0.0


def _layer_parameters(plan: Plan, sparse: bool) -> float:
    model = plan.model
    if not (sparse and (experts := model.experts)):
        return model.layer_parameters
    change = model.feed_forward_parameters(experts.shared_width - model.feed_forward) + experts.routed * model.hidden
    return model.layer_parameters + change


def _width(plan: Plan, sparse: bool) -> float:
    """Of the feed-forward blocks that one token passes through, on the busiest GPU."""
    if not (sparse and (experts := plan.model.experts)):
        return plan.model.feed_forward
    return plan.imbalance * experts.per_token * experts.width + experts.shared_width


def _attention_flops(plan: Plan) -> float:
    return 2 * plan.micro_tokens * plan.seq * plan.model.heads * (plan.model.head_dim + plan.model.value_dim)


def _linear_flops(plan: Plan, sparse: bool) -> float:
    model = plan.model
    return (
        2 * plan.micro_tokens * (model.attention_parameters + model.feed_forward_parameters(1) * _width(plan, sparse))
    )


def _output_flops(plan: Plan) -> float:
    return 2 * plan.micro_tokens * plan.model.embedding_parameters


def _kept_bytes(plan: Plan, sparse: bool) -> float:
    """What one layer keeps of one micro-batch on one GPU, without attention scores: 34 s b h / t for a GPT."""
    model = plan.model
    between_blocks = (8 + 2 * model.dropout) * model.hidden
    in_blocks = 2 * (model.head_dim + model.value_dim) * (model.heads + model.kv_heads)
    in_blocks_bytes = in_blocks + (6 if model.gated else 4) * _width(plan, sparse)
    if sparse and model.experts:
        # Each expert keeps its own copy of the token.
        in_blocks_bytes += plan.imbalance * model.experts.per_token * model.hidden * (1 if plan.fp8 else BF16_BYTES)
    return plan.micro_tokens * (between_blocks / (plan.tp if plan.sp else 1) + in_blocks_bytes / plan.tp)


def _score_bytes(plan: Plan) -> float:
    if plan.fused_attention:
        return 0.0
    return (5 if plan.model.dropout else 2) * plan.model.heads * plan.seq * plan.micro_tokens / plan.tp
