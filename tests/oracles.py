"""Slow, obvious twins of the product's algorithms."""

from collections import Counter
from dataclasses import dataclass, field, replace
from fractions import Fraction

import networkx as nx
import numpy as np
from scipy.optimize import linprog
from scipy.sparse import block_diag, coo_array, eye, hstack

import fabricant
from fabricant.fabric.graph import Link


@dataclass
class Task:
    route: dict  # link: weight
    size: int
    start: int = 0
    delay: int = 0
    after: list = field(default_factory=list)
    spare: int = 0


def max_min(capacity, routes):
    """Raise all rates together, and freeze those on a link as it fills."""
    rates = {}
    while rising := [flow for flow in routes if flow not in rates]:
        levels = {}
        for link, room in enumerate(capacity):
            if weight := sum(routes[flow].get(link, 0) for flow in rising):
                levels[link] = Fraction(room - sum(routes[flow].get(link, 0) * rates[flow] for flow in rates)) / weight
        full = min(levels, key=levels.get)
        rates |= {flow: levels[full] for flow in rising if full in routes[flow]}
    return rates


def finish_times(capacity, tasks, changes=()):
    """Solves all rates afresh at every event, in exact fractions. A change is (time, link, capacity)."""
    capacity, now, left, finish = list(capacity), Fraction(0), {}, {}
    while len(finish) < len(tasks):
        for time, link, room in changes:
            capacity[link] = room if time == now else capacity[link]
        for index, task in enumerate(tasks):  # tasks wait only for earlier ones, so one sweep is enough
            done = sum(leader in finish and finish[leader] <= now for leader in task.after)
            if index not in left and task.start <= now and done >= len(task.after) - task.spare:
                left[index] = Fraction(task.size if task.route else 0)
            if left.get(index) == 0 and index not in finish:
                finish[index] = now + task.delay
        rates = max_min(capacity, {index: tasks[index].route for index in left if left[index]})
        times = [*finish.values(), *(task.start for task in tasks), *(change[0] for change in changes)]
        times += [now + left[index] / rate for index, rate in rates.items() if rate]
        following = min((time for time in times if time > now), default=now)
        for index, rate in rates.items():
            left[index] -= rate * (following - now)
        now = following
    return [float(finish[index]) for index in range(len(tasks))]


def switch_graph(fabric):
    """The forwarding nodes, with each arc's number as its key."""
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(np.flatnonzero(fabric.node_forwards).tolist())
    for arc, (tail, head) in enumerate(zip(fabric.arc_tail.tolist(), fabric.arc_head.tolist(), strict=True)):
        if tail in graph and head in graph:
            graph.add_edge(tail, head, key=arc)
    return graph


def cable_graph(fabric):
    return nx.Graph(fabric.link_ends[fabric.link_kind == Link.CABLE].tolist())


def sprayed_loads(graph, source, target):
    """The share of a unit on each arc when every switch splits evenly over its shortest-path arcs."""
    distance = nx.shortest_path_length(graph, target=target)
    loads, holding = Counter(), Counter({source: 1.0})
    for _ in range(distance[source]):
        holding, earlier = Counter(), holding
        for node, share in earlier.items():
            onward = [
                (head, arc) for _, head, arc in graph.out_edges(node, keys=True) if distance[head] < distance[node]
            ]
            for head, arc in onward:
                loads[arc] += share / len(onward)
                holding[head] += share / len(onward)
    return loads


def mean_path(fabric):
    graph = nx.Graph()
    graph.add_nodes_from(range(fabric.nodes))
    for (a, b), kind in zip(fabric.link_ends.tolist(), fabric.link_kind, strict=True):
        if kind != Link.SCALE_UP:
            graph.add_edge(a, b, weight=int(kind == Link.CABLE))
    lengths = [nx.single_source_dijkstra_path_length(graph, gpu) for gpu in range(fabric.gpus)]
    pairs = [row.get(gpu) for source, row in enumerate(lengths) for gpu in range(fabric.gpus) if gpu != source]
    return None if not pairs or None in pairs else sum(pairs) / len(pairs)


def without_latency(spec):
    fabric = fabricant.load_fabric(spec)
    return replace(fabric, link_latency_s=np.zeros(len(fabric.link_ends)))


def concurrent_flow_s(fabric, schedule):
    """The least time for equal sends over any paths through the switches: a linear program with a flow for each."""
    arcs = fabric.arcs(Link.CABLE)
    tail, head, columns = fabric.arc_tail[arcs], fabric.arc_head[arcs], np.arange(len(arcs))
    leaving = coo_array(
        (np.repeat([1.0, -1.0], len(arcs)), (np.r_[tail, head], np.r_[columns, columns])), (fabric.nodes, len(arcs))
    )
    nics = schedule.group_gpus.reshape(-1, 2) + fabric.gpus
    supply = np.zeros((len(nics), fabric.nodes))
    supply[np.arange(len(nics))[:, None], nics] = -1, 1
    usable = (fabric.node_forwards[tail] | (tail == nics[:, :1])) & (fabric.node_forwards[head] | (head == nics[:, 1:]))
    kept = np.flatnonzero(np.r_[True, usable.ravel()])
    conserved = hstack([supply.reshape(-1, 1), block_diag([leaving] * len(nics))]).tocsc()[:, kept]
    loads = hstack([np.zeros((len(arcs), 1)), *[eye(len(arcs))] * len(nics)]).tocsc()[:, kept]
    capacity = fabric.arc_goodput_bytes_s[arcs] / 1e10
    best = linprog(-1.0 * (kept == 0), loads, capacity, conserved, np.zeros(supply.size), method="highs-ipm")
    return schedule.size_bytes[0] / (best.x[0] * 1e10)
