"""Hop counts by breadth-first search from many sources at once, one bit for each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fabricant.base.arrays import Array, Ints, ints
from fabricant.base.compiled import kernel

UNREACHABLE = 2**16 - 1
_WORDS = 8
_BATCH = 64 * _WORDS


class Adjacency(NamedTuple):
    start: Ints
    neighbour: Array

    @property
    def nodes(self) -> int:
        return len(self.start) - 1


def adjacency(nodes: int, tail: Ints, head: Ints) -> Adjacency:
    """A graph from its arcs, which come in both directions. Parallel arcs count once."""
    matrix = csr_array((np.ones(len(tail), bool), (tail, head)), shape=(nodes, nodes))
    return Adjacency(ints(matrix.indptr), matrix.indices.astype(np.uint32))


def waves(graph: Adjacency, sources: Ints) -> Iterator[tuple[slice, int, Ints, Array]]:
    """For batch after batch of the distinct `sources`, and hop after hop: the batch, the hop count, the nodes first
    reached then, and for each of those nodes a row of bits that says from which sources."""
    for first in range(0, len(sources), _BATCH):
        batch = slice(first, first + _BATCH)
        nodes, bit = sources[batch], np.arange(len(sources[batch]), dtype=np.uint64)
        frontier = np.zeros((graph.nodes, _WORDS), np.uint64)
        frontier[nodes, bit // 64] = np.uint64(1) << bit % 64
        unseen = np.bitwise_or.reduce(frontier[nodes], axis=0) & ~frontier
        reached, following, hops = np.zeros(graph.nodes, np.int64), np.zeros_like(frontier), 0
        while len(nodes):
            yield batch, hops, nodes, frontier[nodes]
            nodes = reached[: _spread(graph.start, graph.neighbour, frontier, unseen, following, reached)].copy()
            frontier, following, hops = following, frontier, hops + 1


def distance_table(graph: Adjacency, sources: Ints) -> Array:
    """Hops from each source (a row) to each node."""
    table = np.full((len(sources), graph.nodes), UNREACHABLE, np.uint16)
    for batch, hops, nodes, bits in waves(graph, sources):
        _mark(table[batch], hops, nodes, bits)
    return table


@kernel("the distance table")
def _mark(rows: Array, hops: int, nodes: Ints, bits: Array) -> None:
    # A word at a time, so that its 64 rows stay in the cache.
    for word in range(_WORDS):
        for index in range(len(nodes)):
            left, row = bits[index, word], 64 * word
            while left:
                if left & np.uint64(1):
                    rows[row, nodes[index]] = hops
                skip = 1 if left & np.uint64(255) else 8
                left, row = left >> np.uint64(skip), row + skip


@kernel("the path search")
def _spread(start: Ints, neighbour: Array, frontier: Array, unseen: Array, following: Array, reached: Ints) -> int:
    """One hop. Writes the next frontier to `following`, lists its nodes in `reached` and returns their number."""
    count = 0
    for node in range(len(start) - 1):
        wanted = np.uint64(0)
        for word in range(_WORDS):
            following[node, word] = 0
            wanted |= unseen[node, word]
        if not wanted:
            continue
        for arc in range(start[node], start[node + 1]):
            other = neighbour[arc]
            for word in range(_WORDS):
                following[node, word] |= frontier[other, word]
        found = np.uint64(0)
        for word in range(_WORDS):
            following[node, word] &= unseen[node, word]
            unseen[node, word] ^= following[node, word]
            found |= following[node, word]
        if found:
            reached[count] = node
            count += 1
    return count
