"""Compiled path choice: from pairs of GPUs to the load that they put on each arc.

A pair in one scale-up domain stays there. Any other pair matches its two GPUs' ports into *lanes*, perhaps from a relay
in the sender's domain (PXN), and each lane follows shortest paths from switch to switch, hashed or sprayed.
"""

from typing import Any, NamedTuple

import numpy as np

from fabricant.base.arrays import Array, Floats, Ints
from fabricant.base.compiled import helper, kernel
from fabricant.routing.distances import UNREACHABLE
from fabricant.routing.tables import MOST_PORTS, Tables

ROUTE = "end:i8 queue_pairs:i8 pairs:i8 fabric_pairs:i8 relayed:i8 latency_sum_s:f8 latency_max_s:f8"
LANE = "source:i8 target:i8 share:f8"
MATCHING = "sources:i8 targets:i8 lanes:i8 hops:f8"
CURSOR = "route:i8 pair:i8 entries:i8 touched:i8 bad_source:i8 bad_target:i8"
NEXT_HOPS = "target:i4 count:i4 arcs:i8"
WAVE = "share:f8 latency_s:f8"

DONE, PAUSED, NEEDS_ROOM, CUT_OFF = 0, 1, 2, 3
ALL_QUEUE_PAIRS = -1
# Matchings are remembered by their use, and next hops by the port that they lead to.
SCALE_UP, DIRECT, RELAYED = 0, 1, 2
WAYS = 4

_ROCE_PORT_AND_PROTOCOL = 4791 << 8 | 17
_FIRST_SOURCE_PORT, _SOURCE_PORTS = 49152, 16384
_ROUNDING = 1e-12


class Demand(NamedTuple):
    """Route r carries one unit for each of its pairs, which are the items from `start[r]` to `start[r + 1]`."""

    start: Ints
    source: Ints
    target: Ints
    connection: Ints  # by route; routes with the same number and GPUs use the same queue pairs
    queue_pair: Ints  # by route: the only one that it uses, or ALL_QUEUE_PAIRS
    all_pairs: bool = False  # whether every source of a route sends to every target, not just to its own


class Settings(NamedTuple):
    hashed: bool
    queue_pairs: int  # 0 for one a port
    seed: int
    pxn: bool
    same_hash: bool


class Workspace(NamedTuple):
    cursor: Any
    load: Floats  # by arc, for the route in hand
    touched: Ints
    matchings: Any
    lanes: Any  # [use, lane]
    problem: Floats  # [use, source port, target port] in hops; the last row and column hold the ports' rates
    sent: Floats  # [source port, target port]; the last row and column hold what each port has left
    reach: Floats  # [side, port]
    via: Ints
    next_hops: Any  # [way, colour]
    next_bundles: Array  # [way, bundle], a slice for each colour
    wave: Any  # by colour
    wave_order: Ints


@helper
def _mix(state: Any, value: Any) -> Any:
    """A non-linear hash. Under a linear one such as CRC, flows that collide do so whatever the seed."""
    mixed = (np.uint64(state) ^ np.uint64(value)) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@helper
def _below(digest: Any, limit: int) -> Any:
    return np.int64(((digest >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@helper
def _load(w: Workspace, arc: int, amount: float) -> None:
    if w.load[arc] == 0:
        w.touched[w.cursor[0].touched] = arc
        w.cursor[0].touched += 1
    w.load[arc] += amount


@helper
def _cost(hops: float) -> float:
    """Fewest hops first; the steep second term gives a tie to the shortest longest path. Sums of these are exact."""
    return hops * 2.0**32 + (1 << 2 * min(int(hops), 11))


@helper
def _transport(problem: Floats, sent: Floats, reach: Floats, via: Ints, sources: int, targets: int) -> None:
    """Fill `sent` with the cheapest way to use both ends' ports in proportion to their rates (min-cost flow)."""
    source_rate = target_rate = 0.0
    for i in range(sources):
        source_rate += problem[i, MOST_PORTS]
    for j in range(targets):
        target_rate += problem[MOST_PORTS, j]
    for i in range(sources):
        sent[i, MOST_PORTS] = problem[i, MOST_PORTS] / source_rate
        for j in range(targets):
            sent[i, j] = 0.0
            sent[MOST_PORTS, j] = problem[MOST_PORTS, j] / target_rate
    while True:
        for i in range(sources):
            reach[0, i], via[0, i] = 0.0 if sent[i, MOST_PORTS] > _ROUNDING else np.inf, -1
        for j in range(targets):
            reach[1, j] = np.inf
        improved = True
        while improved:
            improved = False
            for i in range(sources):
                for j in range(targets):
                    if problem[i, j] == UNREACHABLE:
                        continue
                    cost = _cost(problem[i, j])
                    if reach[0, i] + cost < reach[1, j]:
                        reach[1, j], via[1, j], improved = reach[0, i] + cost, i, True
                    if sent[i, j] > _ROUNDING and reach[1, j] - cost < reach[0, i]:
                        reach[0, i], via[0, i], improved = reach[1, j] - cost, j, True
        last, least = -1, np.inf
        for j in range(targets):
            if sent[MOST_PORTS, j] > _ROUNDING and reach[1, j] < least:
                last, least = j, reach[1, j]
        if last < 0:
            return
        amount, i = sent[MOST_PORTS, last], via[1, last]
        while via[0, i] >= 0:
            amount, i = min(amount, sent[i, via[0, i]]), via[1, via[0, i]]
        amount = min(amount, sent[i, MOST_PORTS])
        sent[i, MOST_PORTS] -= amount
        sent[MOST_PORTS, last] -= amount
        while last >= 0:
            i = via[1, last]
            sent[i, last] += amount
            last = via[0, i]
            if last >= 0:
                sent[i, last] -= amount


@helper
def _match(t: Tables, w: Workspace, use: int, source_row: int, target_row: int) -> Any:
    """Match two rows of ports into `lanes[use]`. Returns the lanes' mean hops, infinite if there is no lane."""
    matching = w.matchings[use]
    first_source, first_target = t.port_start[source_row], t.port_start[target_row]
    sources, targets = t.port_start[source_row + 1] - first_source, t.port_start[target_row + 1] - first_target
    same = matching.sources == sources and matching.targets == targets
    for i in range(sources):
        for j in range(targets):
            source, target = t.ports[first_source + i], t.ports[first_target + j]
            hops = 0 if source.node == target.node else UNREACHABLE
            if hops and use != SCALE_UP:
                hops = t.distance[t.distance_row[target.colour], source.colour]
            same &= w.problem[use, i, j] == hops
            same &= w.problem[use, i, MOST_PORTS] == source.rate and w.problem[use, MOST_PORTS, j] == target.rate
            w.problem[use, i, j] = hops
            w.problem[use, i, MOST_PORTS], w.problem[use, MOST_PORTS, j] = source.rate, target.rate
    if same:
        return matching.hops

    _transport(w.problem[use], w.sent, w.reach, w.via, sources, targets)
    lanes, total, hop_sum = 0, 0.0, 0.0
    for i in range(sources):
        for j in range(targets):
            if w.sent[i, j] > _ROUNDING:
                lane = w.lanes[use, lanes]
                lane.source, lane.target, lane.share = i, j, w.sent[i, j]
                lanes += 1
                total += lane.share
                hop_sum += lane.share * w.problem[use, i, j]
    for index in range(lanes):
        w.lanes[use, index].share /= total
    matching.sources, matching.targets, matching.lanes = sources, targets, lanes
    matching.hops = hop_sum / total if lanes else np.inf
    return matching.hops


@helper
def _next_hops(t: Tables, w: Workspace, way: int, colour: int, target: int) -> Any:
    """The bundles by which a colour gets one hop nearer to a target, left in its slice of `next_bundles[way]`."""
    hops = w.next_hops[way, colour]
    if hops.target != target:
        row = t.distance_row[target]
        first, nearer = t.bundle_start[colour], t.distance[row, colour] - 1
        count = arcs = 0
        for bundle in range(first, t.bundle_start[colour + 1]):
            if t.distance[row, t.bundles[bundle].to] == nearer:
                w.next_bundles[way, first + count] = bundle
                count += 1
                arcs += t.bundles[bundle].fan
        hops.target, hops.count, hops.arcs = target, count, arcs
    return hops


@helper
def _spray(t: Tables, w: Workspace, way: int, source: int, target: int, amount: float) -> Any:
    """Split an amount evenly at every hop between two colours. Returns the slowest path's latency."""
    w.wave[source].share, w.wave[source].latency_s = amount, 0.0
    w.wave_order[0] = source
    done, found = 0, 1
    while done < found:
        colour = w.wave_order[done]
        here = w.wave[colour]
        done += 1
        if colour != target:
            hops = _next_hops(t, w, way, colour, target)
            for index in range(t.bundle_start[colour], t.bundle_start[colour] + hops.count):
                bundle = t.bundles[w.next_bundles[way, index]]
                there, share = w.wave[bundle.to], here.share * bundle.fan / hops.arcs
                if there.share == 0:
                    there.latency_s = 0.0
                    w.wave_order[found] = bundle.to
                    found += 1
                there.share += share
                there.latency_s = max(there.latency_s, here.latency_s + bundle.latency_s)
                _load(w, bundle.arc, share / bundle.width)
        here.share = 0.0
    return w.wave[target].latency_s


@helper
def _hash(t: Tables, w: Workspace, s: Settings, way: int, node: int, target: int, digest: Any, amount: float) -> float:
    """Follow the one path that the switches' hashes give a 5-tuple. Returns its latency."""
    latency_s = 0.0
    while t.node_colour[node] != target:
        colour = t.node_colour[node]
        hops = _next_hops(t, w, way, colour, target)
        choice = _below(digest if s.same_hash else _mix(digest, node), hops.arcs)
        index = t.bundle_start[colour]
        if hops.count == hops.arcs:
            index, choice = index + choice, 0
        while choice >= t.bundles[w.next_bundles[way, index]].fan:
            choice -= t.bundles[w.next_bundles[way, index]].fan
            index += 1
        bundle = t.bundles[w.next_bundles[way, index]]
        arc = t.arcs[t.node_first_arc[node] + bundle.skip + choice]
        _load(w, arc, amount)
        latency_s += bundle.latency_s
        node = t.arc_head[arc]
    return latency_s


@helper
def _scale_up(t: Tables, w: Workspace, source: int, target: int) -> Any:
    """Send one unit over a mesh link, or stripe it over shared scale-up switches. With neither it takes for ever."""
    if source == target:
        return 0.0
    source_row, target_row = len(t.gpu_domain) + source, len(t.gpu_domain) + target
    for port in range(t.port_start[source_row], t.port_start[source_row + 1]):
        if t.ports[port].node == target:
            _load(w, t.ports[port].arc, 1.0)
            return t.ports[port].latency_s
    if _match(t, w, SCALE_UP, source_row, target_row) == np.inf:
        return np.inf
    latency_s = 0.0
    for index in range(w.matchings[SCALE_UP].lanes):
        lane = w.lanes[SCALE_UP, index]
        out, back = t.ports[t.port_start[source_row] + lane.source], t.ports[t.port_start[target_row] + lane.target]
        _load(w, out.arc, lane.share)
        _load(w, back.arc ^ 1, lane.share)
        latency_s = max(latency_s, out.latency_s + back.latency_s)
    return latency_s


@helper
def _peer(t: Tables, gpu: int, like: int) -> Any:
    """The GPU in `gpu`'s domain that has the place that `like` has in its own, or `gpu` if there is none."""
    place = t.domain_start[t.gpu_domain[gpu]] + t.gpu_slot[like]
    return t.domain_gpus[place] if place < t.domain_start[t.gpu_domain[gpu] + 1] else gpu


@helper
def _ends(t: Tables, w: Workspace, s: Settings, source: int, target: int) -> tuple[int, int, int]:
    """The GPUs whose NICs send and receive, and the matching between them, or -1 if nothing joins the pair."""
    hops = _match(t, w, DIRECT, source, target)
    if s.pxn and hops > 0:
        relay = _peer(t, source, target)
        if relay != source and _match(t, w, RELAYED, relay, target) < hops - _ROUNDING:
            return relay, target, RELAYED
        if hops == np.inf:
            # The sender's domain lacks the target's rail, so change rail on arrival.
            relay = _peer(t, target, source)
            if _match(t, w, RELAYED, source, relay) < np.inf:
                return source, relay, RELAYED
    return source, target, DIRECT if hops < np.inf else -1


@helper
def _send(
    t: Tables, w: Workspace, s: Settings, route: Any, connection: int, only: int, source: int, target: int
) -> Any:
    """Load the path of one unit between two GPUs. Returns its latency, infinite if there is no path."""
    if t.gpu_domain[source] == t.gpu_domain[target]:
        return _scale_up(t, w, source, target)
    sender, receiver, use = _ends(t, w, s, source, target)
    if use < 0:
        return np.inf
    route.fabric_pairs += 1
    lanes = w.matchings[use].lanes
    first, end, queue_pairs, lane_draw, port_draw = 0, lanes, 1, 0, 0
    if s.hashed:
        queue_pairs = end = s.queue_pairs or lanes
        if only != ALL_QUEUE_PAIRS:
            first, end, queue_pairs = only, only + 1, 1
        draw = _mix(_mix(s.seed, connection), source << 32 | target)
        lane_draw, port_draw = _below(draw, lanes), _below(_mix(draw, 0), _SOURCE_PORTS)
    route.queue_pairs = max(route.queue_pairs, queue_pairs)

    slowest_s = 0.0
    for index in range(first, end):
        lane = w.lanes[use, (index + lane_draw) % lanes if lanes > 1 else 0]
        out, back = t.ports[t.port_start[sender] + lane.source], t.ports[t.port_start[receiver] + lane.target]
        amount, way = 1 / queue_pairs if s.hashed else lane.share, lane.target % WAYS
        _load(w, out.arc, amount)
        _load(w, back.arc ^ 1, amount)
        if s.hashed:
            # A port's arc serves as its IP address, and each queue pair has its own UDP source port.
            udp_port = _FIRST_SOURCE_PORT + (port_draw + index) % _SOURCE_PORTS
            digest = _mix(_mix(_mix(0, s.seed), out.arc << 32 | back.arc), udp_port << 24 | _ROCE_PORT_AND_PROTOCOL)
            latency_s = _hash(t, w, s, way, out.node, back.colour, digest, amount)
        else:
            latency_s = _spray(t, w, way, out.colour, back.colour, amount)
        slowest_s = max(slowest_s, out.latency_s + latency_s + back.latency_s)
    if use == RELAYED:
        route.relayed += 1
        slowest_s += _scale_up(t, w, source if sender != source else receiver, sender if sender != source else target)
    return slowest_s


@kernel("the router")
def route_pairs(
    t: Tables, w: Workspace, s: Settings, demand: Demand, routes: Any, entry_arc: Array, entry_load: Floats, work: int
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
                if source != target:
                    latency_s = _send(t, w, s, route, connection, only, source, target)
                    if latency_s == np.inf:
                        cursor.bad_source, cursor.bad_target = source, target
                        return CUT_OFF
                    route.pairs += 1
                    route.latency_sum_s += latency_s
                    route.latency_max_s = max(route.latency_max_s, latency_s)
            work -= end - lowest
            cursor.pair += 1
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
