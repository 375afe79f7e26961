"""Runs a Schedule on a fabric at flow level."""

import numpy as np

from fabricant.base.arrays import Floats, Ints, ints, offsets
from fabricant.base.compiled import working_cpu_s
from fabricant.base.progress import Progress, silent
from fabricant.engines.alone import alone
from fabricant.engines.flow.pruning import binding_links
from fabricant.engines.flow.simulator import NO_ROUTE, FlowSimulator
from fabricant.engines.lowering import lower
from fabricant.engines.run import Run
from fabricant.fabric.graph import Fabric
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router, Routes
from fabricant.traffic.schedule import Op, Schedule
from fabricant.traffic.timing import cycle_error


def run_flows(router: Router, schedule: Schedule, policy: Policy, progress: Progress = silent) -> Run:
    began, fabric = working_cpu_s(), router.fabric
    lowered = lower(schedule, router, policy, progress)
    # Counting time from the first start keeps its precision when start times are dates.
    origin_s = schedule.start_s.min()
    tasks, arc_bytes = _Tasks(schedule, origin_s), np.zeros(len(fabric.arc_tail))
    all_routes = [flows.routes for flows in lowered]
    for flows, first_route in zip(lowered, offsets([len(routes.lengths) for routes in all_routes]), strict=False):
        routes = flows.routes
        flow_bytes = flows.pair_bytes / routes.queue_pairs[flows.route]
        tasks.add(flows.operation, first_route + flows.route, flow_bytes, flows.latency_s)
        arc_bytes += flows.arc_bytes(router, policy)

    simulator, link_arc = _simulator(fabric, all_routes)
    first, last, cause = tasks.run(simulator, progress)
    start_s = simulator.start_s[first]
    return Run(
        start_s=start_s + origin_s,
        duration_s=np.where(schedule.turnstile, 0.0, simulator.finish_s[: len(schedule)] - start_s),
        cause=cause,
        limiter=np.append(link_arc, -1)[simulator.limiter[last]],
        arc_bytes=arc_bytes,
        busy_s=arc_bytes / fabric.arc_goodput_bytes_s,
        **alone(fabric, schedule, lowered)._asdict(),
        cpu_s=working_cpu_s() - began,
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
            turnstile=np.pad(schedule.turnstile, (0, total - operations)),
        )
        simulator.advance(progress=progress)
        if not (finished := simulator.finished[:operations] | schedule.turnstile).all():
            raise cycle_error(schedule, finished)
        cause, last = simulator.cause, np.arange(operations)
        last[split] = cause[split]
        return first, last, cause[first]
