"""Runs a Schedule on a fabric at flow level."""

import time

import numpy as np

from fabricant.base.arrays import Floats, Ints, ints, offsets
from fabricant.base.errors import InputError
from fabricant.base.progress import Progress, silent
from fabricant.engines.flow.alone import fill_alone, nic_s_per_byte, scale_up_s_per_byte
from fabricant.engines.flow.lowering import lower
from fabricant.engines.flow.pruning import binding_links
from fabricant.engines.flow.simulator import NO_ROUTE, FlowSimulator
from fabricant.engines.run import Run
from fabricant.fabric.graph import Fabric
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router, Routes
from fabricant.traffic.schedule import Op, Schedule
from fabricant.traffic.timing import cycle_error


def run_flows(router: Router, schedule: Schedule, policy: Policy, progress: Progress = silent) -> Run:
    began = time.thread_time()
    fabric, operations = router.fabric, len(schedule)
    if not operations:
        raise InputError("The schedule is empty. Add a transfer or some compute.")
    if np.any((schedule.group_gpus < 0) | (schedule.group_gpus >= fabric.gpus)):
        raise InputError(f"The schedule names a GPU that {fabric.name} lacks. Number them from 0 to {fabric.gpus - 1}.")
    # Counting time from the first start keeps its precision when start times are dates.
    origin_s = schedule.start_s.min()
    tasks = _Tasks(schedule, origin_s)
    fabric_bytes, arc_bytes = np.zeros(operations), np.zeros(len(fabric.arc_tail))
    nic_s, scale_up_s = tasks.delay_s.copy(), tasks.delay_s.copy()
    lowered = list(lower(schedule, router, policy, progress))
    all_routes = [flows.routes for flows in lowered]
    relayed = any(routes.relayed for routes in all_routes)
    nic_busy_s, scale_up_busy_s = np.zeros(2 * fabric.nodes), np.zeros(len(arc_bytes))

    for flows, first_route in zip(lowered, offsets([len(routes.lengths) for routes in all_routes]), strict=False):
        routes = flows.routes
        flow_bytes = flows.pair_bytes / routes.queue_pairs[flows.route]
        tasks.add(flows.operation, first_route + flows.route, flow_bytes, flows.latency_s)
        fabric_bytes += np.bincount(flows.operation, flows.pair_bytes * routes.fabric_pairs[flows.route], operations)
        route_bytes = np.repeat(np.bincount(flows.route, flows.pair_bytes, len(routes.lengths)), routes.lengths)
        arc_bytes += router.arc_loads(routes.entry_arc, routes.entry_load * route_bytes, policy)
        nic_busy_s += fill_alone(nic_s, flows, nic_s_per_byte(fabric, flows, pooled=relayed))
        scale_up_busy_s += fill_alone(scale_up_s, flows, scale_up_s_per_byte(fabric, flows))

    simulator, link_arc = _simulator(fabric, all_routes)
    first, last, cause = tasks.run(simulator, progress)
    start_s = simulator.start_s[first]
    return Run(
        start_s=start_s + origin_s,
        duration_s=simulator.finish_s[:operations] - start_s,
        cause=cause,
        limiter=np.append(link_arc, -1)[simulator.limiter[last]],
        fabric_bytes=fabric_bytes,
        nic_s=nic_s,
        scale_up_s=scale_up_s,
        arc_bytes=arc_bytes,
        busiest_port_s=float(max(nic_busy_s.max(), scale_up_busy_s.max())),
        relayed=relayed,
        cpu_s=time.thread_time() - began,
    )


def _simulator(fabric: Fabric, all_routes: list[Routes]) -> tuple[FlowSimulator, Ints]:
    """A simulator that has these routes, and the arc that each of its links is."""
    if not all_routes:
        return FlowSimulator([]), ints([])
    lengths = np.concatenate([routes.lengths for routes in all_routes])
    arc = np.concatenate([routes.entry_arc for routes in all_routes])
    # A route of q queue pairs competes as q flows, each with 1/q of the bytes.
    weight = np.concatenate(
        [routes.entry_load * np.repeat(routes.queue_pairs, routes.lengths) for routes in all_routes]
    )
    link_arc = binding_links(lengths, arc, weight, fabric.arc_goodput_bytes_s)
    link = np.full(len(fabric.arc_tail), -1, np.int32)
    link[link_arc] = np.arange(len(link_arc))
    kept = link[arc] >= 0
    simulator = FlowSimulator(fabric.arc_goodput_bytes_s[link_arc])
    simulator.add_routes(np.diff(offsets(kept)[offsets(lengths)]), link[arc[kept]], weight[kept])
    return simulator, link_arc


class _Tasks:
    """Task i is operation i. An operation of several flows also gets a gate before them, and waits for them all."""

    def __init__(self, schedule: Schedule, origin_s: float) -> None:
        self.schedule = schedule
        self.route = np.full(len(schedule), NO_ROUTE)
        self.size_bytes = np.zeros(len(schedule))
        self.delay_s = np.where(schedule.kind == Op.COMPUTE, schedule.duration_s, 0.0)
        self.start_s = schedule.start_s - origin_s
        self.owner = np.zeros(0, np.int64)  # the operation of each further task

    def add(self, operation: Ints, route: Ints, size_bytes: Floats, delay_s: Floats) -> None:
        alone = np.bincount(operation)[operation] == 1
        for name, values in (("route", route), ("size_bytes", size_bytes), ("delay_s", delay_s)):
            getattr(self, name)[operation[alone]] = values[alone]
            if not alone.all():
                setattr(self, name, np.concatenate([getattr(self, name), values[~alone]]))
        self.owner = np.concatenate([self.owner, operation[~alone]])

    def run(self, simulator: FlowSimulator, progress: Progress) -> tuple[Ints, Ints, Ints]:
        """Returns, for each operation, its first task, its last flow, and the operation that released it."""
        schedule, operations = self.schedule, len(self.schedule)
        split, flows = np.unique(self.owner), operations + np.arange(len(self.owner))
        total = operations + len(flows) + len(split)
        for ends in (schedule.before, schedule.after):
            if np.any((ends < 0) | (ends >= operations)):
                raise InputError(f"A dependency names no operation. They are numbered from 0 to {operations - 1}.")
        first = np.arange(operations)
        first[split] = np.arange(total - len(split), total)
        start_s, spare = np.zeros(total), np.zeros(total, np.int64)
        start_s[first], spare[first] = self.start_s, schedule.spare
        gates = (0, len(split))
        simulator.add_tasks(
            np.pad(self.route, gates, constant_values=NO_ROUTE),
            np.pad(self.size_bytes, gates),
            delay_s=np.pad(self.delay_s, gates),
            start_s=start_s,
            before=np.concatenate([schedule.before, first[self.owner], flows]),
            after=np.concatenate([first[schedule.after], flows, self.owner]),
            spare=spare,
        )
        simulator.advance(progress=progress)
        if not (finished := simulator.finished[:operations]).all():
            raise cycle_error(schedule, finished)
        cause, last = simulator.cause, np.arange(operations)
        last[split] = cause[split]
        return first, last, cause[first]
