"""The sender's half of load balancing: which entropy value a packet carries, and what its answer teaches."""

from typing import Any

import numpy as np

from fabricant.base.compiled import helper, signed
from fabricant.engines.packet.state import ACK, AT_LAST_HOP, BAD, LOST, MARKED, UNTIMED, State, draw
from fabricant.routing.hashing import below
from fabricant.routing.methods import Entropy


@helper
def digest_of(s: State, strand: Any, entropy: int) -> Any:
    if s.settings[0].numbered:
        return strand.digest + np.uint64(entropy)
    return strand.digest ^ np.uint64(s.entropy_digest[entropy])


@helper
def _rotate(s: State, flow: Any, c: Any, now_s: float) -> Any:
    """The next value in turn that is good. A bad one is probed now and then."""
    k = s.settings[0]
    while True:
        c.entropy = c.entropy + 1 if c.entropy + 1 < k.entropies else 0
        if not len(s.entropy_memory) or not s.entropy_memory[flow.strand, c.entropy]:
            return signed(c.entropy)
        if s.entropy_memory[flow.strand, c.entropy] < BAD:
            s.entropy_memory[flow.strand, c.entropy] -= 1
        elif s.entropy_memory[flow.strand, c.entropy] == BAD and now_s >= c.probe_at_s:
            flow.probing, c.probe_at_s = c.entropy + 1, now_s + k.probe_every


@helper
def _recycle(s: State, flow: Any, c: Any, now_s: float) -> Any:
    """The oldest value in the ring that is unused. After a loss the ring goes round, as a new value might be dead."""
    k = s.settings[0]
    if not c.recycled and now_s < c.frozen_s:
        c.recycled = c.ever_recycled
    if not c.recycled:
        return below(draw(s), k.entropies)
    c.recycled -= 1
    place = signed(c.entropy) - c.recycled
    return signed(s.entropy_memory[flow.strand, place if place >= 0 else place + k.recycled])


@helper
def next_entropy(s: State, flow: Any, now_s: float) -> Any:
    mode = s.settings[0].entropy
    if mode == Entropy.FIXED or flow.scale_up:
        return 0
    if mode == Entropy.ROTATED:
        return _rotate(s, flow, s.connections[flow.strand], now_s)
    return _recycle(s, flow, s.connections[flow.strand], now_s)


@helper
def learn(s: State, flow: Any, answer: Any) -> None:
    """From an ACK, a NACK or a loss. A packet trimmed at the last hop had a good path."""
    k, c = s.settings[0], s.connections[flow.strand]
    good = not answer.bits & MARKED and (answer.kind == ACK or answer.bits & AT_LAST_HOP)
    if k.entropy == Entropy.RECYCLED:
        if answer.kind == LOST:
            c.frozen_s = answer.time_s + k.freeze
        elif good:
            c.entropy = c.entropy + 1 if c.entropy + 1 < k.recycled else 0
            s.entropy_memory[flow.strand, c.entropy] = answer.entropy
            c.recycled, c.ever_recycled = min(c.recycled + 1, k.recycled), min(c.ever_recycled + 1, k.recycled)
    elif k.path_states:
        state = s.entropy_memory[flow.strand, answer.entropy]
        if state == BAD and answer.kind == ACK and answer.bits & UNTIMED:
            state, c.usable = 0, c.usable + 1
        elif state < BAD and answer.kind == LOST and c.usable > k.least_usable:
            state, c.usable = BAD, c.usable - 1
        elif state < BAD and (answer.kind == LOST or not good):
            state = k.skip
        s.entropy_memory[flow.strand, answer.entropy] = state
