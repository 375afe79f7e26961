"""A parallel plan, and the order in which each pipeline stage works."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from fabricant.fabric.catalogue import Gpu
from fabricant.workloads.model import Model

Recompute = Literal["none", "selective", "full"]
Order = Literal["tp-dp-pp", "tp-pp-dp"]


class Pass(NamedTuple):
    """One micro-batch going one way through one chunk. Chunk c is on stage c mod pp."""

    forward: bool
    chunk: int
    micro_batch: int


@dataclass(frozen=True)
class Plan:
    model: Model
    gpu: Gpu
    tp: int
    pp: int
    dp: int
    cp: int
    ep: int
    micro: int  # sequences in a micro-batch
    micro_batches: int  # for each replica
    seq: int
    chunk_layers: tuple[int, ...]
    zero: int
    sp: bool
    fused_attention: bool
    overlap: bool
    ep_overlap: bool
    imbalance: float  # the busiest GPU's expert work over the mean
    fp8: bool
    gradient_bytes: int
    recompute: Recompute
    order: Order
    jitter: float

    @property
    def chunks(self) -> int:
        return len(self.chunk_layers)

    @property
    def interleave(self) -> int:
        return self.chunks // self.pp

    @property
    def copies(self) -> int:
        """Of the weights: each part of a sequence has its own."""
        return self.dp * self.cp

    @property
    def expert_copies(self) -> int:
        return self.tp * self.copies // self.ep

    @property
    def micro_tokens(self) -> int:
        """On one copy."""
        return self.micro * self.seq // self.cp

    @cached_property
    def chunk_expert_layers(self) -> tuple[int, ...]:
        return tuple(self.model.expert_layers(*ends) for ends in pairwise(accumulate(self.chunk_layers, initial=0)))

    @property
    def batch(self) -> int:
        return self.micro * self.micro_batches * self.dp

    def stage_chunks(self, stage: int) -> range:
        return range(stage, self.chunks, self.pp)

    def passes(self, stage: int) -> list[Pass]:
        """Megatron-LM's 1F1B: some forward passes to fill the pipeline, one of each in turn, then the rest backward."""
        pp, interleave = self.pp, self.interleave
        total = self.micro_batches * interleave
        stages_after = pp - 1 - stage
        warm_up = min(total, stages_after if interleave == 1 else 2 * stages_after + (interleave - 1) * pp)

        def nth(forward: bool, index: int) -> Pass:
            # Micro-batches go in rounds of pp, each round through all of the stage's chunks.
            round_, within = divmod(index, pp * interleave)
            turn = within // pp if forward else interleave - 1 - within // pp
            return Pass(forward, turn * pp + stage, round_ * pp + within % pp)

        order = [nth(True, index) for index in range(warm_up)]
        for index in range(total - warm_up):
            order += [nth(True, warm_up + index), nth(False, index)]
        return order + [nth(False, index) for index in range(total - warm_up, total)]
