"""What is stuck in a run that has stopped making progress."""

from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import Ints, ints, largest_first
from fabricant.engines.packet.state import State
from fabricant.engines.run import Stop

_MOST_NAMED = 4


class Stall(NamedTuple):
    kind: Stop
    arcs: Ints
    operations: Ints


def diagnose(s: State) -> Stall:
    """A cycle of full buffers is a deadlock. Without one, packets are moving and none gets through."""
    arc, lane = np.nonzero((s.ports["blocked"] & s.ports["occupied"])[:, None] >> np.arange(s.queues.shape[1]) & 1)
    # A blocked queue's packets fill the inlets that they came by, so those wait for it.
    waits_for: dict[tuple[int, int], tuple[int, int]] = {}
    flows: dict[tuple[int, int], set[int]] = {}
    for blocked in zip(arc.tolist(), lane.tolist(), strict=True):
        if s.ports["in_switch"][blocked[0]]:
            packets = s.held[_slots(s, *blocked)]
            flows[blocked] = set(packets["flow"].tolist())
            waits_for |= dict.fromkeys(zip(packets["arc"].tolist(), packets["lane"].tolist(), strict=True), blocked)
    if cycle := _cycle(waits_for):
        stuck = s.flows["message"][sorted(set().union(*(flows[queue] for queue in cycle)))]
        return Stall("deadlock", ints([arc for arc, _ in cycle]), np.unique(ints(s.messages["op"][stuck]) - 1))
    worst = largest_first(s.tallies["trims"] + s.tallies["drops"])[:_MOST_NAMED]
    return Stall("livelock", worst, np.flatnonzero(s.ops["open_messages"][1:]))


def _slots(s: State, arc: int, lane: int) -> list[int]:
    queue, following = s.queues[arc, lane], s.held["next"]
    slots = [int(queue["first"])]
    while slots[-1] != queue["last"]:
        slots.append(int(following[slots[-1]]))
    return slots


def _cycle(waits_for: dict[tuple[int, int], tuple[int, int]]) -> list[tuple[int, int]]:
    while waits_for:
        walk = [next(iter(waits_for))]
        while walk[-1] in waits_for:
            walk.append(waits_for.pop(walk[-1]))
        if walk[-1] in walk[:-1]:
            return walk[walk.index(walk[-1]) : -1]
    return []
