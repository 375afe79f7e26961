"""ForestColl's bound on all-gather bandwidth (Zhao et al., arXiv 2402.06787).

If every GPU broadcasts at rate x, a set of nodes that leaves out some GPU must send x for each GPU in it over the links
that leave it. The bound is the largest x that every such cut allows, times the number of GPUs.
"""

from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import Bools, Floats, Ints, grouped, ints
from fabricant.base.compiled import helper, kernel
from fabricant.fabric.builder import joined_by
from fabricant.fabric.graph import Fabric, Link

_ROUNDING = 1e-10


def allgather_bound_bytes_s(fabric: Fabric) -> float | None:
    """The best algorithm bandwidth of any all-gather or reduce-scatter, at line rate. None for a single GPU."""
    gpus, nodes = fabric.gpus, fabric.nodes
    if gpus < 2:
        return None
    # A NIC of one GPU is as fast inwards as outwards, so no cut gains by parting the two.
    gpu, nic = fabric.link_ends[fabric.link_kind == Link.HOST].T
    vertex, own = np.arange(nodes), np.bincount(nic, minlength=nodes)[nic] == 1
    vertex[nic[own]] = gpu[own]
    apart = vertex[fabric.arc_tail] != vertex[fabric.arc_head]
    tail, head = vertex[fabric.arc_tail[apart]], vertex[fabric.arc_head[apart]]
    rate = np.repeat(fabric.link_rate_bytes_s, 2)[apart]
    start, arcs = grouped(tail, nodes)

    def tightest(part: Ints) -> float:
        """The x that the cuts round these parts allow."""
        held = np.bincount(part[:gpus], minlength=part.max() + 1)
        intake = np.bincount(part[head], rate * (part[tail] != part[head]), len(held))
        proper = (held > 0) & (held < gpus)
        return float(np.min(intake[proper] / (gpus - held[proper]), initial=np.inf))

    # Start from the cuts round a GPU or a domain, and move to a tighter one while there is any (Dinkelbach's method).
    x = min(tightest(vertex), tightest(joined_by(fabric, Link.HOST, Link.SCALE_UP)))
    while x > 0:
        supply, inside = np.where(np.arange(nodes) < gpus, x, 0.0), np.zeros(nodes, bool)
        search = Search(inside, *np.zeros((3, nodes), np.int64))
        if _every_gpu_hears(start, arcs, head[arcs], rate.copy(), supply, gpus, search):
            break
        if (tighter := tightest(ints(inside))) >= x:  # the shortfall was rounding
            break
        x = tighter
    return x * gpus


class Search(NamedTuple):
    inside: Bools  # the nodes reached
    queue: Ints
    via: Ints  # each node's parent and the arc to it, packed
    resume: Ints  # where in its arcs each node last found supply


@helper
def _room(spare: Floats, via: Ints, node: int, sink: int, most: float) -> float:
    """How much, up to `most`, the search tree's path from a node can still carry."""
    while node != sink and most > 0:
        most, node = min(most, spare[via[node] & 0xFFFFFFFF]), via[node] >> 32
    return most


@kernel("the all-gather bound")
def _every_gpu_hears(
    start: Ints, arcs: Ints, heads: Ints, spare: Floats, supply: Floats, gpus: int, search: Search
) -> bool:
    """Whether the GPUs' supplies can all flow to each GPU in turn. If not, `inside` is left as the starved side.

    A GPU that has passed becomes a source without limit, as in Hao and Orlin's method: every cut with it inside has
    been checked. Later searches then end nearby, and the flow found so far stays.
    """
    inside, queue, via, resume = search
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
                degree, place = start[node + 1] - start[node], resume[node] - 1
                for _ in range(degree):
                    if room <= 0:
                        break
                    place = place + 1 if place + 1 < degree else 0
                    other, arc = heads[start[node] + place], arcs[start[node] + place] ^ 1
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
                    else:
                        resume[node] = place
            if missing == missing_before:
                return False
            for index in range(found):
                inside[queue[index]] = False
        supply[sink] = np.inf
    return True
