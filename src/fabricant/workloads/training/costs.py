"""What a plan asks of one GPU: arithmetic, memory traffic and memory.

Activation sizes follow Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models" (2022),
extended to grouped attention and gated feed-forward blocks.
"""

from fabricant.workloads.model import BF16_BYTES
from fabricant.workloads.training.plan import Plan

USABLE_MEMORY = 0.95  # the rest goes to the driver, communication buffers and fragmentation

_OPTIMIZER_BYTES = 12  # Adam's two moments and a master weight, in 32 bits
_LOGIT_BYTES = 4


def chunk_parameters(plan: Plan, chunk: int) -> float:
    """On one GPU. A tied output matrix is a copy on the last stage."""
    model = plan.model
    has_output = chunk == plan.chunks - 1 and not (model.tied and plan.pp == 1)
    embeddings = ((chunk == 0) + has_output) * model.embedding_parameters
    return (plan.chunk_layers[chunk] * model.layer_parameters + embeddings) / plan.tp


def stage_parameters(plan: Plan, stage: int) -> float:
    return sum(chunk_parameters(plan, chunk) for chunk in plan.stage_chunks(stage))


def boundary_bytes(plan: Plan) -> float:
    """One micro-batch's activations between two layers, over a whole tensor-parallel group."""
    return plan.micro_tokens * plan.model.hidden * BF16_BYTES


def pass_s(plan: Plan, chunk: int, forward: bool) -> float:
    """The compute time of one micro-batch in one chunk."""
    matmul_flops_s = plan.tp * plan.gpu.flops_s * plan.gpu.matmul_efficiency
    # Norms, activations and residuals write what a layer keeps, and read it once. So does unfused attention.
    byte_s = 2 / plan.gpu.memory_bytes_s
    scores_s = _score_bytes(plan) * byte_s
    layer_s = _layer_flops(plan) / matmul_flops_s + _kept_bytes(plan) * byte_s + scores_s
    output_s = _output_flops(plan) / matmul_flops_s if chunk == plan.chunks - 1 else 0.0
    forward_s = plan.chunk_layers[chunk] * layer_s + output_s
    attention_s = _attention_flops(plan) / matmul_flops_s + scores_s
    again_s = {"none": 0.0, "selective": attention_s, "full": layer_s}[plan.recompute]
    return forward_s if forward else 2 * forward_s + plan.chunk_layers[chunk] * again_s


def optimizer_s(plan: Plan, stage: int) -> float:
    """Adam is bound by memory: it reads a gradient, reads and writes its state, and writes a weight."""
    moved = plan.gradient_bytes + 2 * _OPTIMIZER_BYTES + BF16_BYTES
    return stage_parameters(plan, stage) * moved / (plan.dp if plan.zero else 1) / plan.gpu.memory_bytes_s


def busiest_stage_s(plan: Plan) -> float:
    def stage_s(stage: int) -> float:
        passes_s = sum(pass_s(plan, chunk, way) for chunk in plan.stage_chunks(stage) for way in (True, False))
        return plan.micro_batches * passes_s + optimizer_s(plan, stage)

    return max(map(stage_s, range(plan.pp)))


def model_flops(plan: Plan) -> float:
    """One step over all GPUs, without recomputation and counting attention in full, as MFU is usually defined."""
    return 3 * plan.micro_batches * plan.dp * (plan.model.layers * _layer_flops(plan) + _output_flops(plan))


def memory_bytes(plan: Plan) -> float:
    """The peak of the fullest GPU."""
    shared_from_level = ((_OPTIMIZER_BYTES, 1), (plan.gradient_bytes, 2), (BF16_BYTES, 3))
    parameter_bytes = sum(size / (plan.dp if plan.zero >= level else 1) for size, level in shared_from_level)
    # What is sharded is still held whole for the layer in hand and the next.
    unsharded = sum(size for size, level in shared_from_level[1:] if plan.zero >= level)
    layer_bytes = {
        "none": _kept_bytes(plan) + _score_bytes(plan),
        "selective": _kept_bytes(plan),
        "full": boundary_bytes(plan) / (plan.tp if plan.sp else 1),
    }[plan.recompute]
    working = 2 * unsharded * plan.model.layer_parameters / plan.tp + (plan.recompute == "full") * _kept_bytes(plan)

    def stage_bytes(stage: int) -> float:
        held = most_held = 0
        for step in plan.passes(stage):
            held += plan.chunk_layers[step.chunk] * (1 if step.forward else -1)
            most_held = max(most_held, held)
        logits = (stage == plan.pp - 1) * plan.micro_tokens * plan.model.vocab * _LOGIT_BYTES / plan.tp
        return stage_parameters(plan, stage) * parameter_bytes + most_held * layer_bytes + working + logits

    return max(map(stage_bytes, range(plan.pp)))


def fits_memory(plan: Plan) -> bool:
    return memory_bytes(plan) <= USABLE_MEMORY * plan.gpu.memory_bytes


def _attention_flops(plan: Plan) -> float:
    return 4 * plan.micro_tokens * plan.seq * plan.model.heads * plan.model.head_dim


def _layer_flops(plan: Plan) -> float:
    matrices = plan.model.attention_parameters + plan.model.feed_forward_parameters(plan.model.feed_forward)
    return 2 * plan.micro_tokens * matrices + _attention_flops(plan)


def _output_flops(plan: Plan) -> float:
    return 2 * plan.micro_tokens * plan.model.embedding_parameters


def _kept_bytes(plan: Plan) -> float:
    """What one layer keeps of one micro-batch on one GPU, without attention scores: 34 s b h / t for a GPT."""
    model = plan.model
    between_blocks = (8 + 2 * model.dropout) * model.hidden
    in_blocks = 4 * model.head_dim * (model.heads + model.kv_heads) + (6 if model.gated else 4) * model.feed_forward
    return plan.micro_tokens * (between_blocks / (plan.tp if plan.sp else 1) + in_blocks / plan.tp)


def _score_bytes(plan: Plan) -> float:
    if plan.fused_attention:
        return 0.0
    return (5 if plan.model.dropout else 2) * plan.model.heads * plan.seq * plan.micro_tokens / plan.tp
