"""Lowers a Schedule's operations to routed flows.

A point-to-point transfer becomes one flow for each of its queue pairs. A collective becomes one *coupled* flow over all
its pairs, which moves at the pace of the slowest and weighs on each link as much as its pairs would apart.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import Floats, Ints, offsets, ragged
from fabricant.base.errors import InputError
from fabricant.base.progress import Progress
from fabricant.routing.kernel import Demand
from fabricant.routing.pairing import ALL_QUEUE_PAIRS
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router, Routes
from fabricant.traffic.collectives import ALGORITHMS, Algorithm, Pairs, partners
from fabricant.traffic.schedule import Op, Schedule, check_size


class Flows(NamedTuple):
    """Flows on `routes`, sorted by operation."""

    pairs: Pairs  # by connection
    routes: Routes
    connection: Ints  # by route; the queue pairs of one send have the same
    operation: Ints
    route: Ints
    pair_bytes: Floats  # what each pair of the route sends
    latency_s: Floats


def lower(schedule: Schedule, router: Router, policy: Policy, progress: Progress) -> Iterator[Flows]:
    if len(sends := np.flatnonzero(schedule.kind == Op.SEND)):
        yield _sends(schedule, sends, router, policy, progress)
    for algorithm in ALGORITHMS:
        if len(operations := np.flatnonzero(np.isin(schedule.kind, list(algorithm.rounds)))):
            yield _coupled(schedule, operations, algorithm, router, policy, progress)


def _distinct_groups(schedule: Schedule, operations: Ints) -> tuple[Ints, Ints]:
    """The groups that these operations use, and the place of each operation's among them."""
    group = schedule.group[operations]
    if not 0 <= group.min() <= group.max() < len(schedule.group_start) - 1:
        raise InputError("A transfer names no group of GPUs. Give it one from ScheduleBuilder.groups.")
    used = np.bincount(group) > 0
    return np.flatnonzero(used), (np.cumsum(used) - 1)[group]


def _sends(schedule: Schedule, operations: Ints, router: Router, policy: Policy, progress: Progress) -> Flows:
    groups, place = _distinct_groups(schedule, operations)
    sizes, gpus = schedule.members(groups)
    if np.any(sizes != 2):
        raise InputError("A send's group must be its sender and its receiver.")
    pairs = partners(sizes, gpus, router.fabric)
    source, target = pairs.source, pairs.target
    queue_pairs = router.queue_pairs(source, target, policy)
    check_size(int(queue_pairs[place].sum()), "Each queue pair counts as one, so use fewer of them")
    pair, queue_pair = ragged(queue_pairs)
    demand = Demand(np.arange(len(pair) + 1), source[pair], target[pair], groups[pair], queue_pair)
    routes = router.route(demand, policy, progress)
    send, queue_pair = ragged(queue_pairs[place])
    operation, route = operations[send], offsets(queue_pairs)[place[send]] + queue_pair
    repeats = schedule.repeats[operation]
    pair_bytes = schedule.size_bytes[operation] * repeats / queue_pairs[place[send]]
    return Flows(pairs, routes, pair, operation, route, pair_bytes, routes.max_latency_s[route] * repeats)


def _coupled(
    schedule: Schedule, operations: Ints, algorithm: Algorithm, router: Router, policy: Policy, progress: Progress
) -> Flows:
    groups, route = _distinct_groups(schedule, operations)
    pairs = algorithm.pairs(*schedule.members(groups), router.fabric)
    every = np.full(len(groups), ALL_QUEUE_PAIRS)
    routes = router.route(
        Demand(pairs.start, pairs.source, pairs.target, groups, every, pairs.all_pairs), policy, progress
    )
    rounds = np.array([algorithm.rounds.get(kind, 0) for kind in Op])[schedule.kind[operations]]
    rounds *= schedule.repeats[operations]
    latency_s = routes.max_latency_s if pairs.steps is None else pairs.steps * routes.mean_latency_s
    pair_bytes = schedule.size_bytes[operations] * pairs.share[route] * rounds
    return Flows(pairs, routes, np.arange(len(groups)), operations, route, pair_bytes, latency_s[route] * rounds)
