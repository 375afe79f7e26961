"""Compiled routing: from pairs of GPUs to the load that their strands put on each arc, hashed or sprayed."""

from typing import Any, NamedTuple

import numpy as np

from fabricant.base.arrays import Array, Floats, Ints
from fabricant.base.compiled import helper, kernel
from fabricant.routing.distances import UNREACHABLE
from fabricant.routing.hops import Hops, choose, nearest_port, next_hops
from fabricant.routing.pairing import NO_PORT, Pairing, Settings, find_strands
from fabricant.routing.tables import Tables

ROUTE = "end:i8 queue_pairs:i8 pairs:i8 fabric_pairs:i8 relayed:i8 latency_sum_s:f8 latency_max_s:f8"
CURSOR = "route:i8 pair:i8 entries:i8 touched:i8 strands:i8 detoured:i8 bad_source:i8 bad_target:i8"
WAVE = "share:f8 latency_s:f8"
# A strand as it is listed. `pair` counts within the route, and `back` is the receiver's port.
LISTED = "digest:u8 share:f8 route:u4 pair:u4 source:u4 target:u4 entry_arc:u4 exit_arc:u4 back:i4 scale_up:?"

DONE, PAUSED, NEEDS_ROOM, CUT_OFF = 0, 1, 2, 3
MOST_WAYPOINTS = 256


class Demand(NamedTuple):
    """Route r carries one unit for each of its pairs, which are the items from `start[r]` to `start[r + 1]`."""

    start: Ints
    source: Ints
    target: Ints
    connection: Ints  # by route; routes with the same number and GPUs use the same queue pairs
    queue_pair: Ints  # by route: the only one that it uses, or ALL_QUEUE_PAIRS
    all_pairs: bool = False  # whether every source of a route sends to every target, not just to its own


class Workspace(NamedTuple):
    cursor: Any
    load: Floats  # by arc, for the route in hand
    touched: Ints
    wave: Any  # by colour
    wave_order: Ints
    detoured: Floats  # what the route in hand sends to waypoints from each port, and then from them to each port
    detoured_order: Ints
    numbers: Array  # if paths are given: by strand, in the order of the list
    listed: Any  # empty unless the strands are wanted


@helper
def _load(w: Workspace, arc: int, amount: float) -> None:
    if w.load[arc] == 0:
        w.touched[w.cursor[0].touched] = arc
        w.cursor[0].touched += 1
    w.load[arc] += amount


@helper
def _spray(h: Hops, w: Workspace, source: int, row: int, amount: float) -> Any:
    """Split an amount evenly at every hop from a colour to a row's switch. Returns the slowest path's latency."""
    w.wave[source].share, w.wave[source].latency_s = amount, 0.0
    w.wave_order[0] = source
    done, found = 0, 1
    while True:
        colour = w.wave_order[done]
        here = w.wave[colour]
        share, here.share = here.share, 0.0
        if not h.distance[row, colour]:
            return here.latency_s
        at = next_hops(h, colour, row)
        for index in range(at - h.pool[at + 1], at):
            bundle = h.bundles[h.pool[index]]
            there, part = w.wave[bundle.to], share * bundle.fan / h.pool[at]
            if there.share == 0:
                there.latency_s = 0.0
                w.wave_order[found] = bundle.to
                found += 1
            there.share += part
            there.latency_s = max(there.latency_s, here.latency_s + bundle.latency_s)
            _load(w, bundle.arc, part / bundle.width)
        done += 1


@helper
def _follow(t: Tables, h: Hops, w: Workspace, arc: int, back: Any, digest: Any, amount: float) -> float:
    """Follow the one path that the switches give a header. Returns its latency."""
    latency_s = 0.0
    while h.ahead[arc].row != back.row:
        at = next_hops(h, h.ahead[arc].colour, back.row)
        arc, digest = choose(h, arc, at, back.row, back.arc ^ 1, digest)
        _load(w, arc, amount)
        latency_s += t.link_latency_s[arc >> 1]
    return latency_s


@helper
def _put_off(w: Workspace, leg: int, amount: float) -> None:
    if w.detoured[leg] == 0:
        w.detoured_order[w.cursor[0].detoured] = leg
        w.cursor[0].detoured += 1
    w.detoured[leg] += amount


@helper
def _detour(t: Tables, h: Hops, w: Workspace) -> float:
    """Spray what was put off to and from every waypoint, once a port. Returns the two legs' longest latencies."""
    outward_s = inward_s = 0.0
    for index in range(w.cursor[0].detoured):
        leg = w.detoured_order[index]
        inward, port = divmod(leg, len(t.ports))
        reachable = seen = 0
        for row in range(len(t.row_colour)):
            reachable += t.distance[t.ports[port].row, t.row_colour[row]] != UNREACHABLE
        waypoints = min(reachable, MOST_WAYPOINTS)
        amount, w.detoured[leg] = w.detoured[leg] / waypoints, 0.0
        for row in range(len(t.row_colour)):
            if t.distance[t.ports[port].row, t.row_colour[row]] == UNREACHABLE:
                continue
            seen += 1
            if (seen + port) * waypoints % reachable >= waypoints:  # an even sample, which differs by port
                continue
            source, target = np.int64(t.ports[port].colour), row
            if inward:
                back = t.ports[nearest_port(h, t.port_start, t.ports, port, t.row_colour[row])]
                source, target = t.row_colour[row], back.row
                _load(w, back.arc ^ 1, amount)
            latency_s = _spray(h, w, source, target, amount)
            outward_s, inward_s = max(outward_s, latency_s * (1 - inward)), max(inward_s, latency_s * inward)
    w.cursor[0].detoured = 0
    return outward_s + inward_s


@helper
def _carry(t: Tables, h: Hops, w: Workspace, s: Settings, strand: Any, scale_up: bool) -> Any:
    """Load a strand's arcs. Returns its latency."""
    out = t.ports[strand.out]
    _load(w, out.arc, strand.share)
    if strand.back == NO_PORT:
        return out.latency_s
    back = t.ports[strand.back]
    latency_s = out.latency_s + back.latency_s
    if s.valiant and not scale_up and out.row != back.row:
        _put_off(w, strand.out, strand.share)
        _put_off(w, len(t.ports) + strand.back, strand.share)
        return latency_s
    _load(w, back.arc ^ 1, strand.share)
    if scale_up:
        return latency_s
    if s.hashed:
        return latency_s + _follow(t, h, w, out.arc, back, strand.digest, strand.share)
    return latency_s + _spray(h, w, out.colour, back.row, strand.share)


@helper
def _send(t: Tables, h: Hops, p: Pairing, w: Workspace, s: Settings, crossing: int, strands: int) -> float:
    """Load a pair's strands. Returns its latency: a relay's leg adds to that of the fabric."""
    fabric_s = scale_up_s = 0.0
    for index in range(strands):
        if len(w.numbers):
            p.strands[index].digest = w.numbers[w.cursor[0].strands + index]
        latency_s = _carry(t, h, w, s, p.strands[index], index >= crossing)
        if index < crossing:
            fabric_s = max(fabric_s, latency_s)
        else:
            scale_up_s = max(scale_up_s, latency_s)
    return fabric_s + scale_up_s


@helper
def _list(t: Tables, p: Pairing, w: Workspace, source: int, target: int, crossing: int, strands: int) -> None:
    cursor = w.cursor[0]
    for index in range(min(strands, len(w.listed) - cursor.strands)):
        strand, listed = p.strands[index], w.listed[cursor.strands + index]
        listed.route, listed.pair, listed.source, listed.target = cursor.route, cursor.pair, source, target
        listed.digest, listed.share, listed.back = strand.digest, strand.share, strand.back
        listed.entry_arc, listed.scale_up = t.ports[strand.out].arc, index >= crossing
        listed.exit_arc = listed.entry_arc if strand.back == NO_PORT else t.ports[strand.back].arc ^ 1


@kernel("the router")
def route_pairs(
    t: Tables,
    h: Hops,
    p: Pairing,
    w: Workspace,
    s: Settings,
    demand: Demand,
    routes: Any,
    entry_arc: Array,
    entry_load: Floats,
    work: int,
) -> int:
    """Append each route's loads to the entries, going on from the cursor. Pauses after `work` pairs."""
    cursor = w.cursor[0]
    while cursor.route < len(routes):
        route, first = routes[cursor.route], demand.start[cursor.route]
        size = demand.start[cursor.route + 1] - first
        connection, only = demand.connection[cursor.route], demand.queue_pair[cursor.route]
        while cursor.pair < size:
            if work <= 0:
                return PAUSED
            target = demand.target[first + cursor.pair]
            lowest, end = (0, size) if demand.all_pairs else (cursor.pair, cursor.pair + 1)
            for index in range(first + lowest, first + end):
                source = demand.source[index]
                if source == target:
                    continue
                crossing, strands = find_strands(t, p, s, connection, only, source, target)
                if not strands:
                    cursor.bad_source, cursor.bad_target = source, target
                    return CUT_OFF
                latency_s = _send(t, h, p, w, s, crossing, strands)
                _list(t, p, w, source, target, crossing, strands)
                cursor.strands += strands
                route.pairs += 1
                route.fabric_pairs += crossing > 0
                route.relayed += 0 < crossing < strands
                route.queue_pairs = max(route.queue_pairs, crossing * s.hashed)
                route.latency_sum_s += latency_s
                route.latency_max_s = max(route.latency_max_s, latency_s)
            work -= end - lowest
            cursor.pair += 1
        if cursor.detoured:
            work -= cursor.detoured * MOST_WAYPOINTS
            latency_s = _detour(t, h, w)
            route.latency_sum_s += latency_s * route.fabric_pairs
            route.latency_max_s += latency_s
        if cursor.entries + cursor.touched > len(entry_arc):
            return NEEDS_ROOM
        for index in range(cursor.touched):
            arc = w.touched[index]
            entry_arc[cursor.entries], entry_load[cursor.entries] = arc, w.load[arc]
            cursor.entries += 1
            w.load[arc] = 0.0
        route.end = cursor.entries
        cursor.route += 1
        cursor.pair = cursor.touched = 0
    return DONE
