"""Single paths: those that the switches give listed strands, and the longest of all."""

from typing import Any

import numpy as np

from fabricant.base.arrays import Array, Ints, ints, offsets
from fabricant.base.compiled import kernel
from fabricant.routing.distances import UNREACHABLE
from fabricant.routing.hashing import digests
from fabricant.routing.hops import Hops, choose, next_hops
from fabricant.routing.methods import Rule
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router

_SWEEPS = 8


def switch_hops(router: Router, strands: Any) -> Ints:
    """The links between switches on the shortest paths of strands that cross the fabric."""
    ahead = router.tables.ahead
    return ints(router.tables.distance[ahead["row"][strands["exit_arc"] ^ 1], ahead["colour"][strands["entry_arc"]]])


def with_entropy(policy: Policy, digest: Array, entropy: Ints) -> Array:
    if policy.method.rule == Rule.NUMBER:
        return np.asarray(digest + entropy.astype(np.uint64))
    return np.asarray(digest ^ digests(policy.hash, 1).udp[entropy])


def trace(router: Router, policy: Policy, strands: Any, digest: Array) -> tuple[Ints, Ints]:
    """The paths of strands that cross the fabric, each under its digest: where each starts, and all their arcs."""
    start = offsets(switch_hops(router, strands) + 2)
    arcs = np.zeros(start[-1], np.int64)
    arcs[start[:-1]], arcs[start[1:] - 1] = strands["entry_arc"], strands["exit_arc"]
    _fill_in(router.forwarding(policy), start, arcs, np.array(digest, np.uint64))
    return start, arcs


@kernel("the path tracer")
def _fill_in(h: Hops, start: Ints, arcs: Ints, digests: Array) -> None:
    for path in range(len(digests)):
        exit_arc, digest = arcs[start[path + 1] - 1], digests[path]
        row = h.ahead[exit_arc ^ 1].row
        for place in range(start[path], start[path + 1] - 2):
            at = next_hops(h, h.ahead[arcs[place]].colour, row)
            arcs[place + 1], digest = choose(h, arcs[place], at, row, exit_arc, digest)


def longest_path(router: Router) -> Ints:
    """The arcs between switches of a longest shortest path, each standing for its bundle. Double sweeps find it."""
    tables, longest = router.tables, (0, 0, 0)
    rows = len(tables.row_colour)
    for row in range(0, rows, rows // _SWEEPS + 1):
        for _ in range(2):
            hops = tables.distance[row, tables.row_colour]
            far = int(np.argmax(np.where(hops == UNREACHABLE, 0, hops + 1)))
            longest, row = max(longest, (int(hops[far]), row, int(tables.row_colour[far]))), far
    (length, row, colour), arcs = longest, []
    for left in reversed(range(length)):
        bundles = tables.bundles[tables.bundle_start[colour] : tables.bundle_start[colour + 1]]
        bundles = bundles[tables.distance[row, bundles["to"]] == left]
        slowest = bundles[np.argmax(bundles["latency_s"])]
        colour = int(slowest["to"])
        arcs.append(slowest["arc"])
    return ints(arcs)
