"""Path lengths of any graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fabricant.analysis.weak_points import separating_vertices
from fabricant.base.arrays import Ints, firsts, grouped, ints, labels, ragged
from fabricant.fabric.builder import components, joined_by
from fabricant.fabric.graph import Fabric, Link, Node
from fabricant.routing.distances import Adjacency, adjacency, waves
from fabricant.routing.quotient import neighbourhoods, refine

# Past this many sources times arcs, a sample of sources stands for all.
_MOST_EXACT_WORK = 4 * 10**9
_SAMPLED_SOURCES = 2048
_FEWEST_FAILURES_TRIED, _LINKS_FOR_ALL_FAILURES = 4, 150_000
_DIVERSITY_SOURCES = 8


class PathLengths(NamedTuple):
    """In cables between two GPUs, over ordered pairs."""

    mean: float
    diameter: int
    exact: bool


class SwitchDown(NamedTuple):
    mean: float
    switches_tried: int


def _cable_graph(fabric: Fabric, via_scale_up: bool, down: Sequence[int] = ()) -> tuple[Adjacency, Ints, bool]:
    """The graph in which a GPU and its NICs are one vertex, each node's vertex, and whether all GPUs are joined."""
    vertex = joined_by(fabric, Link.HOST)
    ends = fabric.link_ends[fabric.link_kind == Link.CABLE]
    ends = ends[~np.isin(ends, ints(down)).any(axis=1)] if len(down) else ends
    ends = vertex[np.concatenate([ends, _domain_pairs(fabric)]) if via_scale_up else ends]
    vertices = int(vertex.max()) + 1
    joined = fabric.gpus > 1 and not np.ptp(components(vertices, ends)[vertex[: fabric.gpus]])
    return adjacency(vertices, ends.ravel(), ends[:, ::-1].ravel()), vertex, joined


def path_lengths(fabric: Fabric, *, via_scale_up: bool = False, down: Sequence[int] = ()) -> PathLengths | None:
    """None if some pair has no path. GPUs may relay.

    With `via_scale_up`, two GPUs of one domain are one link apart. The nodes in `down` are left out.
    """
    graph, vertex, joined = _cable_graph(fabric, via_scale_up, down)
    if not joined:
        return None
    weight = np.bincount(vertex[: fabric.gpus], minlength=graph.nodes)

    # Twins, with the same neighbours, are two links apart and equally far from everything else, so one stands for all.
    tail, head = ragged(np.diff(graph.start))[0], ints(graph.neighbour)
    twin = labels(neighbourhoods(np.arange(graph.nodes), tail, head))
    twin = labels(firsts(twin)[twin])  # in the vertices' order, which keeps batches local
    twins_weight = ints(np.bincount(twin, weight))
    among_twins = 2 * int(twins_weight @ twins_weight - weight @ weight)
    graph = adjacency(len(twins_weight), twin[tail], twin[head])
    sources = np.flatnonzero(twins_weight)
    exact = len(sources) * len(graph.neighbour) <= _MOST_EXACT_WORK or len(sources) <= _SAMPLED_SOURCES
    if not exact:
        sources = np.sort(np.random.default_rng(0).choice(sources, _SAMPLED_SOURCES, replace=False))

    total, diameter = 0, 2 * bool(among_twins)
    for source_weight in np.unique(twins_weight[sources]):
        for _, hops, reached, bits in waves(graph, sources[twins_weight[sources] == source_weight]):
            pairs = int(np.sum(twins_weight[reached] @ np.bitwise_count(bits)))
            total += hops * int(source_weight) * pairs
            diameter = max(diameter, hops * bool(pairs))
    total_of_all = total * fabric.gpus / int(twins_weight[sources].sum())
    return PathLengths((total_of_all + among_twins) / (fabric.gpus * (fabric.gpus - 1)), diameter, exact)


def mean_path_with_a_switch_down(fabric: Fabric, *, via_scale_up: bool = False) -> SwitchDown | None:
    """The mean path, averaged over the failure of each switch. None if a failure cuts some GPU off.

    In a large fabric, one switch stands for all that colour refinement cannot tell from it, and of many such classes
    a few are drawn by size.
    """
    switches = np.flatnonzero(fabric.node_kind == Node.SWITCH)
    graph, vertex, joined = _cable_graph(fabric, via_scale_up)
    holds_gpus = np.bincount(vertex[: fabric.gpus], minlength=graph.nodes) > 0
    if not joined or not len(switches) or separating_vertices(graph, holds_gpus)[vertex[switches]].any():
        return None
    arcs = fabric.arcs(*Link) if via_scale_up else fabric.arcs(Link.CABLE, Link.HOST)
    colour = refine(labels(fabric.node_kind, fabric.node_tier), fabric.arc_tail[arcs], fabric.arc_head[arcs], 0)[
        switches
    ]
    _, first, sizes = np.unique(colour, return_index=True, return_counts=True)
    tried = switches[first]
    most = max(_FEWEST_FAILURES_TRIED, _LINKS_FOR_ALL_FAILURES // (fabric.cables + 1000))
    if len(switches) <= most:
        tried, sizes = switches, np.ones_like(switches)
    elif len(tried) > most:
        evenly = (2 * np.arange(most) + 1) * len(switches) // (2 * most)
        tried, sizes = switches[np.argsort(colour, kind="stable")[evenly]], np.ones(most, np.int64)
    found = [path_lengths(fabric, via_scale_up=via_scale_up, down=[switch]) for switch in tried]
    return SwitchDown(float(np.average([lengths.mean for lengths in found if lengths], weights=sizes)), len(tried))


def shortest_path_counts(fabric: Fabric) -> tuple[float, float] | None:
    """The least and the median number of shortest paths to other servers' NICs, from a few evenly spread NICs.

    Parallel cables are separate paths, and only switches and relaying NICs forward.
    """
    arcs = fabric.arcs(Link.CABLE)
    matrix = csr_array((np.ones(len(arcs)), (fabric.arc_tail[arcs], fabric.arc_head[arcs])), shape=(fabric.nodes,) * 2)
    nics = np.flatnonzero(fabric.node_kind == Node.NIC)
    sources = nics[np.unique(np.linspace(0, len(nics) - 1, _DIVERSITY_SOURCES).astype(int))] if len(nics) else nics
    frontier = np.zeros((fabric.nodes, len(sources)))
    frontier[sources, np.arange(len(sources))] = 1
    paths = frontier.copy()
    while frontier.any():
        frontier = np.minimum(matrix @ frontier, 1e300) * (paths == 0)
        paths += frontier
        frontier[~fabric.node_forwards] = 0
    counts = paths[nics][(fabric.node_server[nics, None] != fabric.node_server[sources]) & (paths[nics] > 0)]
    return (float(counts.min()), float(np.median(counts))) if len(counts) else None


def _domain_pairs(fabric: Fabric) -> Ints:
    start, gpus = grouped(fabric.gpu_domain, 0)
    gpu, place = ragged(np.diff(start)[fabric.gpu_domain])
    other = gpus[start[fabric.gpu_domain[gpu]] + place]
    return ints(np.stack([gpu, other], axis=1)[gpu < other])
