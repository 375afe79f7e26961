"""Topology-affine placement: whole servers, or larger scale-up domains, are moved so that those that talk are near.

Nearness in hops cannot show that short paths are crowded, so a few shuffles are tried too, and a simulation picks.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fabricant.base.arrays import Array, Floats, Ints, grouped, ints, labels, offsets, ragged
from fabricant.base.compiled import helper, kernel
from fabricant.engines.lowering import lower
from fabricant.fabric.graph import Fabric
from fabricant.routing.hashing import below, fraction, mix
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router
from fabricant.traffic.schedule import Schedule

_SHUFFLES = 3
_MOST_BLOCK_PAIRS = 4_000_000
_MOVES_EACH, _MOST_WORK = 2000, 3e7
_PORTS_SEEN = 2
_NEAR_PLACES = 16


class _Problem(NamedTuple):
    """Block b exchanges `weight[i]` with `partner[i]` for i from `start[b]` to `start[b + 1]`."""

    start: Ints
    partner: Ints
    weight: Floats
    movable: Ints
    row: Ints  # [place, port]
    colour: Ints
    distance: Array


def rearrangements(router: Router, schedule: Schedule, policy: Policy) -> Iterator[tuple[str, Ints]]:
    """Placements worth trying, each with its description and the GPU that takes each GPU's work."""
    fabric, rng = router.fabric, np.random.default_rng([policy.seed, 6])
    block = _blocks(fabric)
    start, gpus = grouped(block, block.max() + 1)
    traffic, tables = _traffic(router, schedule, policy, block), router.tables
    first, end = tables.port_start[gpus[start[:-1]]], tables.port_start[gpus[start[:-1]] + 1]
    # Blocks can trade places if they are alike, as nearly all are.
    kind = labels(np.diff(start), end - first)
    movable = np.flatnonzero(kind == np.bincount(kind).argmax())
    if not traffic.nnz or len(movable) < 2 or np.any(end == first):
        return
    ports = tables.ports[np.minimum(first[:, None] + np.arange(_PORTS_SEEN), end[:, None] - 1)]
    weight = traffic.data / traffic.data.mean()
    problem = _Problem(
        ints(traffic.indptr),
        ints(traffic.indices),
        weight,
        movable,
        ints(ports["row"]),
        ints(ports["colour"]),
        tables.distance,
    )
    moves = int(min(_MOVES_EACH * len(movable), _MOST_WORK * len(movable) / traffic.nnz))

    def moved(place: Ints) -> Ints:
        owner, slot = ragged(np.diff(start))
        target = np.empty_like(gpus)
        target[gpus] = gpus[start[place[owner]] + slot]
        return target

    def filled(order: Ints) -> Ints:
        place = np.arange(len(kind))
        place[order[np.isin(order, movable)]] = movable
        return place

    for order in (np.arange(len(kind)), _along_heavy_edges(traffic)):
        _anneal(problem, place := filled(order), np.argsort(place), moves, policy.seed)
        yield "moved so that those that exchange most are fewest hops apart", moved(place)
    for _ in range(_SHUFFLES):
        yield "shuffled, which spreads their traffic over more paths", moved(filled(rng.permutation(len(kind))))


def _blocks(fabric: Fabric) -> Ints:
    larger = min(fabric.gpu_server, fabric.gpu_domain, key=lambda block: len(np.unique(block)))
    return labels(larger)


def _traffic(router: Router, schedule: Schedule, policy: Policy, block: Ints) -> csr_array:
    """Bytes between blocks, both ways together. An all-to-all too large to list has no better order anyway."""
    blocks = int(block.max()) + 1
    total = csr_array((blocks, blocks))
    for flows in lower(schedule, router, policy.under("spray")):
        pairs, sizes = flows.pairs, np.diff(flows.pairs.start)
        connection, sent = ragged(sizes)[0], np.bincount(flows.connection, flows.route_bytes(), len(sizes))
        if not pairs.all_pairs:
            total += csr_array((sent[connection], (block[pairs.source], block[pairs.target])), shape=total.shape)
            continue
        members = csr_array((np.sqrt(sent[connection]), (connection, block[pairs.source])), shape=(len(sizes), blocks))
        if np.sum(np.diff(members.indptr).astype(float) ** 2) <= _MOST_BLOCK_PAIRS:
            total += members.T @ members
    both = (total + total.T).tocoo()
    apart = (both.row != both.col) & (both.data > 0)
    return csr_array((both.data[apart], (both.row[apart], both.col[apart])), shape=total.shape)


def _along_heavy_edges(traffic: csr_array) -> Ints:
    """A depth-first walk that takes each block's heaviest partner next, which lays a ring or a chain out in order."""
    start = offsets(np.diff(traffic.indptr))
    partner = ints(traffic.indices[np.lexsort((traffic.data, ragged(np.diff(start))[0]))])
    order = np.zeros(len(start) - 1, np.int64)
    _walk(start, partner, order, np.zeros(len(order), bool), np.zeros(len(partner) + 1, np.int64))
    return order


@kernel("the placement's first order")
def _walk(start: Ints, partner: Ints, order: Ints, seen: Array, stack: Ints) -> None:
    found = 0
    for root in range(len(order)):
        stack[0], depth = root, 1
        while depth:
            depth -= 1
            block = stack[depth]
            if not seen[block]:
                seen[block], order[found] = True, block
                found += 1
                for index in range(start[block], start[block + 1]):
                    stack[depth] = partner[index]
                    depth += 1


@helper
def _cost(p: _Problem, place: Ints, block: int) -> float:
    """A block's bytes times their hops. Its first GPU stands for the others."""
    total = 0.0
    for index in range(p.start[block], p.start[block + 1]):
        here, there, hops = place[block], place[p.partner[index]], 64
        for mine in range(_PORTS_SEEN):
            for theirs in range(_PORTS_SEEN):
                hops = min(hops, p.distance[p.row[here, mine], p.colour[there, theirs]])
        total += p.weight[index] * hops
    return total


@kernel("the placement search")
def _anneal(p: _Problem, place: Ints, holder: Ints, moves: int, seed: int) -> None:
    """Swap blocks, mostly to bring one beside a partner. A swap for the worse is taken ever more rarely."""
    count = len(p.movable)
    for move in range(moves):
        draw = mix(mix(seed, 0), move)
        one, other = p.movable[below(draw, count)], p.movable[below(mix(draw, 1), count)]
        partners = p.start[one + 1] - p.start[one]
        if partners and move % 4:
            beside = place[p.partner[p.start[one] + below(mix(draw, 2), partners)]]
            near = np.searchsorted(p.movable, beside) + below(mix(draw, 3), 2 * _NEAR_PLACES + 1) - _NEAR_PLACES
            other = holder[p.movable[near % count]]
        before = _cost(p, place, one) + _cost(p, place, other)
        place[one], place[other] = place[other], place[one]
        worse = _cost(p, place, one) + _cost(p, place, other) - before
        if worse < -0.3 * max(0.0, 1 - 1.25 * move / moves) * np.log(fraction(mix(draw, 4)) + 1e-18):
            holder[place[one]], holder[place[other]] = one, other
        else:
            place[one], place[other] = place[other], place[one]
