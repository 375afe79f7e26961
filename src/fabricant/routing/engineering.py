"""Central traffic engineering: one shortest path for each strand, so as to spare the busiest link.

Each strand takes the path that adds least to a steep cost of load. Those on the busiest links are then lifted and laid
again, with ties broken at random: a collision that cannot be avoided thus moves on until it meets a free path.
"""

from typing import Any, NamedTuple

import numpy as np

from fabricant.base.arrays import Array, Floats, Ints, records
from fabricant.base.compiled import helper, kernel
from fabricant.base.progress import Progress
from fabricant.routing.hashing import fraction, mix
from fabricant.routing.hops import Hops, next_hops, port_arc
from fabricant.routing.paths import trace
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router

_STEP = "cost:f8 visit:i8 arc:i8 came_by:i8 choice:i8 ports:i8"
_MOST_ROUNDS, _PATIENCE = 5000, 500
_MOST_LIFTS_EACH = 30
_NEAR = 1 - 1e-9


class _Plan(NamedTuple):
    start: Ints
    arcs: Ints  # each strand's path, with its first and last arcs
    size: Floats
    number: Array
    load: Floats  # by arc, in units of the heaviest load that no choice can change
    per_byte: Floats
    steps: Any  # by node
    wave: Ints


@helper
def _add(p: _Plan, strand: int, sign: float) -> None:
    for place in range(p.start[strand] + 1, p.start[strand + 1] - 1):
        p.load[p.arcs[place]] += sign * p.size[strand] * p.per_byte[p.arcs[place]]


@kernel("the traffic engineer")
def _lay(h: Hops, p: _Plan, strands: Ints, laid: bool, visit: int) -> None:
    for strand in strands:
        if laid:
            _add(p, strand, -1.0)
        visit += 1
        entry, row = p.arcs[p.start[strand]], h.ahead[p.arcs[p.start[strand + 1] - 1] ^ 1].row
        p.wave[0], done, found = h.ahead[entry].node, 0, 1
        p.steps[p.wave[0]].cost, p.steps[p.wave[0]].arc = 0.0, entry
        while h.ahead[p.steps[p.wave[done]].arc].row != row:
            here = p.steps[p.wave[done]]
            switch = h.ahead[here.arc]
            at = next_hops(h, switch.colour, row)
            for choice in range(h.pool[at]):
                arc = port_arc(h, switch, at, choice)
                after = p.load[arc] + p.size[strand] * p.per_byte[arc]
                cost = here.cost + (after**4 - p.load[arc] ** 4) * (1 + 1e-6 * fraction(mix(visit << 32, arc)))
                there = p.steps[h.ahead[arc].node]
                if there.visit != visit:
                    there.visit, there.cost, p.wave[found] = visit, np.inf, h.ahead[arc].node
                    found += 1
                if cost < there.cost:
                    there.cost, there.arc, there.came_by, there.choice, there.ports = (
                        cost,
                        arc,
                        switch.node,
                        choice,
                        h.pool[at],
                    )
            done += 1
        step, number = p.steps[p.wave[done]], np.uint64(0)
        for place in range(p.start[strand + 1] - 2, p.start[strand], -1):
            p.arcs[place], number = step.arc, number * np.uint64(step.ports) + np.uint64(step.choice)
            step = p.steps[step.came_by]
        p.number[strand] = number
        _add(p, strand, 1.0)


def assign_paths(router: Router, policy: Policy, strands: Any, size_bytes: Floats, progress: Progress) -> Array:
    """A path's number for each listed strand, which carries so many bytes in all."""
    fabric, hops, numbers = router.fabric, router.forwarding(policy), np.zeros(len(strands), np.uint64)
    if not len(crossing := np.flatnonzero(~strands["scale_up"])):
        return numbers
    strands, size = strands[crossing], np.maximum(1.0, size_bytes[crossing])
    per_byte = 1 / fabric.arc_goodput_bytes_s
    ends = sum(np.bincount(strands[end], size, len(per_byte)) for end in ("entry_arc", "exit_arc"))
    start, arcs = trace(router, policy, strands, strands["digest"])
    steps, wave = records(fabric.nodes, _STEP), np.zeros(fabric.nodes, np.int64)
    plan = _Plan(start, arcs, size, numbers[crossing], 0 * per_byte, per_byte / np.max(ends * per_byte), steps, wave)
    rng, lifted = np.random.default_rng([policy.seed, 2]), len(size)
    _lay(hops, plan, np.lexsort((rng.random(len(size)), -size)), False, 0)
    best, best_round = (np.inf, 0), 0
    for round_ in range(_MOST_ROUNDS):
        worst = plan.load.max()
        busiest = plan.load >= worst * _NEAR
        if (score := (round(worst, 9), int(busiest.sum()))) < best:
            best, best_round, numbers[crossing] = score, round_, plan.number
        if worst * _NEAR <= 1 or round_ - best_round > _PATIENCE or lifted > _MOST_LIFTS_EACH * max(len(size), 1000):
            break
        chosen = rng.permutation(np.unique(np.searchsorted(start, np.flatnonzero(busiest[arcs]), side="right") - 1))
        _lay(hops, plan, chosen, True, lifted)
        lifted += len(chosen)
        progress("Assigning paths", lifted / (_MOST_LIFTS_EACH * max(len(size), 1000)))
    return numbers
