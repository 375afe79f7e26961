"""Path lengths of any graph."""

from collections.abc import Sequence

import numpy as np

from fabricant.base.arrays import Ints, grouped, ints, ragged
from fabricant.fabric.builder import components
from fabricant.fabric.graph import Fabric, Link
from fabricant.routing.distances import adjacency, waves
from fabricant.routing.quotient import labels, neighbourhoods


def mean_path_links(fabric: Fabric, *, via_scale_up: bool = False, down: Sequence[int] = ()) -> float | None:
    """The mean, over ordered pairs of GPUs, of the fewest cables between them, or None if some pair has no path.

    GPUs may relay. With `via_scale_up`, two GPUs of one domain are one link apart. The nodes in `down` are left out.
    """
    # A GPU and its NICs are one vertex, which weighs as much as it has GPUs.
    vertex = components(fabric.nodes, fabric.link_ends[fabric.link_kind == Link.HOST])
    ends = fabric.link_ends[(fabric.link_kind == Link.CABLE) & ~np.isin(fabric.link_ends, ints(down)).any(axis=1)]
    if via_scale_up:
        ends = np.concatenate([ends, _domain_pairs(fabric)])
    vertices = int(vertex.max()) + 1
    weight = np.bincount(vertex[: fabric.gpus], minlength=vertices)
    graph = adjacency(vertices, vertex[ends].ravel(), vertex[ends[:, ::-1]].ravel())
    if fabric.gpus < 2 or np.ptp(components(vertices, vertex[ends])[weight > 0]):
        return None

    # Twins, with the same neighbours, are two links apart and equally far from everything else, so one stands for all.
    tail, head = ragged(np.diff(graph.start))[0], ints(graph.neighbour)
    twin = labels(neighbourhoods(np.arange(vertices), tail, head))
    twins_weight = ints(np.bincount(twin, weight))
    total = 2 * int(twins_weight @ twins_weight - weight @ weight)
    graph = adjacency(len(twins_weight), twin[tail], twin[head])
    for source_weight in np.unique(twins_weight[twins_weight > 0]):
        for _, hops, reached, bits in waves(graph, np.flatnonzero(twins_weight == source_weight)):
            total += (
                hops * int(source_weight) * int(twins_weight[reached] @ np.bitwise_count(bits).sum(axis=1, dtype=int))
            )
    return total / (fabric.gpus * (fabric.gpus - 1))


def _domain_pairs(fabric: Fabric) -> Ints:
    start, gpus = grouped(fabric.gpu_domain, 0)
    gpu, place = ragged(np.diff(start)[fabric.gpu_domain])
    other = gpus[start[fabric.gpu_domain[gpu]] + place]
    return ints(np.stack([gpu, other], axis=1)[gpu < other])
