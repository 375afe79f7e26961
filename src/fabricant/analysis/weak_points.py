"""Switches whose failure cuts GPUs off from each other: articulation points, by Tarjan's depth-first search."""

import numpy as np

from fabricant.base.arrays import Array, Bools, Ints
from fabricant.base.compiled import kernel
from fabricant.routing.distances import Adjacency


def separating_vertices(graph: Adjacency, holds_gpus: Bools) -> Bools:
    """The vertices without which some GPUs could not reach the first one, itself excepted."""
    separates, below = np.zeros(graph.nodes, bool), holds_gpus.copy()
    entered, low, stack = np.zeros((3, graph.nodes), np.int64)
    stack[0] = np.argmax(holds_gpus)
    _search(graph.start, graph.neighbour, graph.start.copy(), entered, low, stack, below, separates)
    return separates


@kernel("the search for single points of failure")
def _search(
    start: Ints, neighbour: Array, next_arc: Ints, entered: Ints, low: Ints, stack: Ints, below: Bools, separates: Bools
) -> None:
    """`below` ends up true for each vertex that has GPUs in its subtree."""
    depth, clock = 0, 1
    entered[stack[0]] = low[stack[0]] = 1
    while depth >= 0:
        vertex = stack[depth]
        if next_arc[vertex] < start[vertex + 1]:
            other = neighbour[next_arc[vertex]]
            next_arc[vertex] += 1
            if entered[other]:
                low[vertex] = min(low[vertex], entered[other])
            else:
                depth, clock = depth + 1, clock + 1
                stack[depth], entered[other], low[other] = other, clock, clock
            continue
        depth -= 1
        if depth > 0:
            parent = stack[depth]
            low[parent] = min(low[parent], low[vertex])
            below[parent] |= below[vertex]
            separates[parent] |= below[vertex] and low[vertex] >= entered[parent]
