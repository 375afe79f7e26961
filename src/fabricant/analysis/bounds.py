"""ForestColl's bound on all-gather bandwidth (Zhao et al., arXiv 2402.06787).

If every GPU broadcasts at rate x, a set of nodes that leaves out some GPU must send x for each GPU in it over the links
that leave it. The bound is the largest x that every such cut allows, times the number of GPUs.
"""

import numpy as np

from fabricant.base.arrays import Bools, Floats, Ints, grouped
from fabricant.base.compiled import helper, kernel
from fabricant.fabric.graph import Fabric, Link

_ROUNDING = 1e-10


def allgather_bound_bytes_s(fabric: Fabric) -> float | None:
    """The best algorithm bandwidth of any all-gather or reduce-scatter, at line rate. None for a single GPU."""
    gpus, nodes = fabric.gpus, fabric.nodes
    if gpus < 2:
        return None
    tail, head, rate = fabric.arc_tail, fabric.arc_head, np.repeat(fabric.link_rate_bytes_s, 2)
    start, arcs = grouped(tail, nodes)
    # Start from the cuts round a GPU or a domain, and move to a tighter one while there is any (Dinkelbach's method).
    x = np.bincount(tail, rate, nodes)[:gpus].min() / (gpus - 1)
    if fabric.gpu_domain.max():
        gpu_nics = fabric.link_kind == Link.HOST
        intake = np.bincount(fabric.gpu_domain[fabric.link_ends[gpu_nics, 0]], fabric.link_rate_bytes_s[gpu_nics], 1)
        x = min(x, np.min(intake / (gpus - np.bincount(fabric.gpu_domain)[: len(intake)])))
    while x > 0:
        supply, inside = np.where(np.arange(nodes) < gpus, x, 0.0), np.zeros(nodes, bool)
        scratch = np.zeros((2, nodes), np.int64)
        if _every_gpu_hears(start, arcs, head[arcs], rate.copy(), supply, gpus, inside, scratch[0], scratch[1]):
            break
        tighter = rate[~inside[tail] & inside[head]].sum() / np.count_nonzero(~inside[:gpus])
        if tighter >= x:  # the shortfall was rounding
            break
        x = tighter
    return float(x * gpus)


@helper
def _room(spare: Floats, via: Ints, node: int, sink: int, most: float) -> float:
    """How much, up to `most`, the search tree's path from a node can still carry. `via` packs a parent and an arc."""
    while node != sink and most > 0:
        most, node = min(most, spare[via[node] & 0xFFFFFFFF]), via[node] >> 32
    return most


@kernel("the all-gather bound")
def _every_gpu_hears(
    start: Ints,
    arcs: Ints,
    heads: Ints,
    spare: Floats,
    supply: Floats,
    gpus: int,
    inside: Bools,
    queue: Ints,
    via: Ints,
) -> bool:
    """Whether the GPUs' supplies can all flow to each GPU in turn. If not, `inside` is left as the starved side.

    A GPU that has passed becomes a source without limit, as in Hao and Orlin's method: every cut with it inside has
    been checked. Later searches then end nearby, and the flow found so far stays.
    """
    needed = supply[0] * gpus
    for sink in range(gpus):
        missing = needed - supply[sink]
        while missing > needed * _ROUNDING:
            missing_before = missing
            queue[0], inside[sink] = sink, True
            done, found = 0, 1
            while done < found and missing > needed * _ROUNDING:
                node = queue[done]
                done += 1
                room = _room(spare, via, node, sink, missing)
                for index in range(start[node], start[node + 1]):
                    if room <= 0:
                        break
                    other, arc = heads[index], arcs[index] ^ 1
                    if inside[other] or spare[arc] <= 0:
                        continue
                    via[other] = node << 32 | arc
                    amount, step = min(room, spare[arc], supply[other]), other
                    while step != sink and amount > 0:
                        spare[via[step] & 0xFFFFFFFF] -= amount
                        spare[via[step] & 0xFFFFFFFF ^ 1] += amount
                        step = via[step] >> 32
                    supply[other] -= amount
                    missing -= amount
                    room -= amount
                    if supply[other] < np.inf:
                        queue[found], inside[other] = other, True
                        found += 1
            if missing == missing_before:
                return False
            for index in range(found):
                inside[queue[index]] = False
        supply[sink] = np.inf
    return True
