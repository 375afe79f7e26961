"""Buffers, thresholds and timers, which follow from the fabric's round trip unless the transport gives them."""

from dataclasses import dataclass

import numpy as np

from fabricant.base.arrays import Floats
from fabricant.base.errors import InputError
from fabricant.base.units import format_bytes, format_seconds
from fabricant.engines.transport import ABOUT, Transport
from fabricant.engines.wire import Wire
from fabricant.routing.paths import longest_path
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router

_NSCC_MARKS = (0.2, 0.8)  # of a round trip's bytes
# 100 kB and 400 kB for each 25 Gb/s of a port, and a chance of 20%.
_DCQCN_MARKS_S, _DCQCN_CHANCE = (32e-6, 128e-6), 0.2
_UNTRIMMED_ROUND_TRIPS = 5
_TIMEOUT_S, _TIMEOUT_BUFFERS = 15e-6, 6
_XON_PACKETS_BELOW = 3


@dataclass(frozen=True)
class Sizing:
    """Arrays are by arc, in bytes with headers."""

    rtt_s: float
    least_rtt_s: float  # below this a shorter path does not shrink a window
    target_s: float
    timeout_s: float
    mark_chance: float
    buffer: Floats  # of an output queue; under flow control, what pauses an inlet or what its credits cover
    xon: Floats
    mark_low: Floats
    mark_high: Floats
    typical_arc: int

    def describe(self, transport: Transport) -> str:
        buffer, xon, low, high = (
            format_bytes(min(sizes[self.typical_arc], 1e18))
            for sizes in (self.buffer, self.xon, self.mark_low, self.mark_high)
        )
        holds = {
            "none": f"holds {buffer} and {'trims' if transport.trim else 'drops'} the rest",
            "pfc": f"pauses its neighbour at {buffer} and resumes it at {xon}",
            "credit": f"has credits for {buffer} a lane",
        }[transport.flow_control]
        marks = f" It marks from {low} to {high}." * (transport.congestion != "none")
        return (
            f"The transport is {transport.preset} ({ABOUT[transport.preset]}), sized for a round trip of "
            f"{format_seconds(self.rtt_s)}. A switch port that faces a NIC {holds}.{marks}"
        )


def size_up(router: Router, transport: Transport, policy: Policy, wire: Wire) -> Sizing:
    fabric, tables = router.fabric, router.tables
    rate, latency_s = np.repeat(fabric.link_rate_bytes_s, 2), np.repeat(fabric.link_latency_s, 2)
    nic_arcs = tables.ports["arc"][: tables.port_start[fabric.gpus]]
    nic_arcs = nic_arcs if len(nic_arcs) else np.zeros(1, np.int64)
    typical = int(nic_arcs[np.argsort(rate[nic_arcs])[len(nic_arcs) // 2]])
    both_ways_s = 2 * latency_s + (wire.packet + wire.control) / rate
    rtt_s = 2 * both_ways_s[typical] + both_ways_s[longest_path(router)].sum() * (1 + policy.detours)
    least_rtt_s = transport.least_bdp * wire.packet / rate[typical]
    rtt_s = transport.rtt or max(float(rtt_s), least_rtt_s)

    rate = np.full_like(rate, rate[typical]) if transport.same_buffers else rate
    packets = np.maximum(np.ceil(rtt_s * rate / wire.packet), max(3, transport.least_bdp))
    given = transport.xoff if transport.flow_control == "pfc" else transport.buffer
    if transport.congestion == "dcqcn":
        marks, chance = [mark_s * rate for mark_s in _DCQCN_MARKS_S], _DCQCN_CHANCE
    else:
        room = np.minimum(packets, (given or np.inf) / wire.packet)
        marks, chance = [np.ceil(share * room) * wire.packet for share in _NSCC_MARKS], 1.0
    # Where only one threshold is given, the other keeps its proportion.
    high = _or(transport.ecn_high, np.maximum(marks[1], (transport.ecn_low or 0) * marks[1] / marks[0]))
    low = _or(transport.ecn_low, np.minimum(marks[0], high * marks[0] / marks[1]))
    usual = packets * wire.packet * (1 if transport.trim or transport.lossless else _UNTRIMMED_ROUND_TRIPS)
    buffer = _or(given, np.maximum(usual, high * (transport.congestion == "dcqcn")))
    xon = _or(transport.xon, np.maximum(0, buffer - _XON_PACKETS_BELOW * wire.packet))
    _check(transport, wire, low, high, xon, buffer)
    return Sizing(
        rtt_s=rtt_s,
        least_rtt_s=rtt_s if policy.detours else least_rtt_s,
        target_s=transport.target or rtt_s * (0.75 if transport.trim else 1),
        timeout_s=transport.timeout or _TIMEOUT_S + _TIMEOUT_BUFFERS * float(buffer[typical] / rate[typical]),
        mark_chance=transport.mark_chance or chance,
        buffer=buffer,
        xon=xon,
        mark_low=low,
        mark_high=high if transport.congestion != "none" else np.full_like(high, np.inf),
        typical_arc=typical,
    )


def _or(given: float | None, usual: Floats) -> Floats:
    return usual if given is None else np.full_like(usual, given)


def _check(transport: Transport, wire: Wire, low: Floats, high: Floats, xon: Floats, buffer: Floats) -> None:
    pausing = transport.flow_control == "pfc"
    for name in ("buffer",) if pausing else ("xoff", "xon", "headroom"):
        if getattr(transport, name) is not None:
            advice = "Set xoff, which is what a switch holds from one port" if pausing else "It needs flow_control=pfc"
            raise InputError(
                f"The transport's '{name}' does nothing with flow_control={transport.flow_control}. {advice}."
            )
    if buffer.min() < 3 * wire.packet:
        raise InputError(f"A buffer must hold three packets. Give at least {3 * wire.packet:,} bytes.")
    for name, lower, other, upper in (("ecn_low", low, "ecn_high", high), ("xon", xon, "xoff", buffer)):
        if np.any(wrong := lower > upper):
            raise InputError(
                f"The transport's {name} ({format_bytes(lower[wrong][0])}) is above its {other} "
                f"({format_bytes(upper[wrong][0])}). Give both."
            )
