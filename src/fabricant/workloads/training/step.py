"""One training step as a Schedule.

The step is written once, for one replica, as a list of nodes. Each node then becomes one operation for every replica,
except for the collectives that span replicas and the barriers round them. Here each part of a sequence under context
parallelism counts as a replica.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from math import gcd
from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import Ints, ints
from fabricant.base.errors import InputError
from fabricant.traffic.schedule import NO_GROUP, Op, Schedule, ScheduleBuilder, check_size
from fabricant.workloads.model import BF16_BYTES
from fabricant.workloads.training import costs, dispatch
from fabricant.workloads.training.plan import Pass, Plan

PHASES = COMPUTE, TP, PP, DP, CP, EP = "compute", "tp", "pp", "dp", "cp", "ep"
MOST_BUCKETS = 16
_MOST_PIECES = 2_000_000


class _Node(NamedTuple):
    phase: str
    width: int  # operations that it becomes
    kind: Op = Op.COMPUTE
    first_group: int = NO_GROUP  # its operations take consecutive groups
    size_bytes: float = 0.0
    duration_s: float = 0.0
    repeats: int = 1


def _repeated(node: _Node, times: float) -> _Node:
    repeats = max(1, round(times))
    return node._replace(size_bytes=node.size_bytes * times / repeats, repeats=repeats)


def check_step_size(plan: Plan) -> None:
    """Refuse a step that is too large before any time goes into it."""
    passes, remedy = 2 * plan.chunks * plan.micro_batches, "Lower 'batch' or 'interleave', or raise 'micro'"
    check_size(passes * plan.copies * (1 + (plan.tp > 1) + (plan.pp > 1) + (plan.cp > 1) + (plan.ep > 1)), remedy)
    if passes * (MOST_BUCKETS if plan.zero >= 2 else 1) > _MOST_PIECES:
        raise InputError(
            f"One replica would make {passes:,} passes in a step, which is too many to simulate. {remedy}."
        )


def step_schedule(plan: Plan, gpus: Ints, gpu_domain: Ints, rng: np.random.Generator) -> Schedule:
    schedule = _Step(plan, gpus, gpu_domain).schedule()
    # Replicas in perfect lock-step would meet on shared links at every transfer. That state is unstable: the least
    # difference in speed lets them drift apart, as real GPUs do.
    variation = 1 + plan.jitter * rng.uniform(-1, 1, len(schedule))
    return replace(schedule, duration_s=schedule.duration_s * variation)


class _Step:
    def __init__(self, plan: Plan, gpus: Ints, gpu_domain: Ints) -> None:
        self.plan = plan
        self.builder = ScheduleBuilder()
        if plan.order == "tp-dp-pp":
            self.grid = gpus.reshape(plan.pp, plan.copies, plan.tp)
        else:
            self.grid = gpus.reshape(plan.dp, plan.pp, -1).swapaxes(0, 1).reshape(plan.pp, plan.copies, plan.tp)
        self.tp_groups = [int(self.builder.groups(stage)[0]) for stage in self.grid]
        self.dp_groups = [int(self.builder.groups(stage.T)[0]) for stage in self.grid]
        self.cp_nodes, self.ep_nodes, self.expert_dp_groups = list[_Node](), list[list[_Node]](), list[int]()
        for stage in self.grid:
            if plan.cp > 1:
                rings = stage.reshape(plan.dp, plan.cp, plan.tp).swapaxes(1, 2).reshape(-1, plan.cp)
                self.cp_nodes.append(self._on_groups(CP, Op.ALLGATHER, rings, costs.context_bytes(plan)))
            if experts := plan.model.experts:
                teams, each_bytes = stage.reshape(-1, plan.ep), costs.dispatch_bytes(plan)
                legs = dispatch.legs(experts, teams, gpu_domain) if plan.ep > 1 else []
                self.ep_nodes.append(
                    [self._on_groups(EP, Op.ALLTOALL, leg.groups, leg.copies * each_bytes) for leg in legs]
                )
                self.expert_dp_groups.append(int(self.builder.groups(teams.T)[0]))
        self.pp_groups: dict[tuple[int, int], int] = {}
        self.nodes: list[_Node] = []
        self.edges: list[tuple[int, int]] = []
        # Work in one stream runs in order. Each stream remembers its last node.
        self.streams: dict[object, int] = {}
        self.first_nodes: dict[Pass, int] = {}
        self.outputs: dict[Pass, int] = {}

    def schedule(self) -> Schedule:
        plan = self.plan
        for stage in range(plan.pp):
            pieces: list[int] = []
            for work in plan.passes(stage):
                self._pass(stage, work, pieces)
        for work, output in self.outputs.items():
            self.edges.append((output, self.first_nodes[self._following(work)]))
        self._update()
        return self._for_all_replicas()

    def _on_groups(self, phase: str, kind: Op, groups: Ints, size_bytes: float) -> _Node:
        return _Node(phase, len(groups), kind, int(self.builder.groups(groups)[0]), size_bytes)

    def _add(self, node: _Node, stream: object = None, *waits: int | None) -> int:
        index = len(self.nodes)
        self.nodes.append(node)
        self.edges += [(leader, index) for leader in (self.streams.get(stream), *waits) if leader is not None]
        if stream is not None:
            self.streams[stream] = index
        return index

    def _following(self, work: Pass) -> Pass:
        return work._replace(chunk=work.chunk + (1 if work.forward else -1))

    def _pass(self, stage: int, work: Pass, pieces: list[int]) -> None:
        """Add a pass, in buckets if weights are gathered or gradients reduced beside it. `pieces` are the stage's."""
        plan, stream = self.plan, (COMPUTE, stage)
        opens, closes = work.forward and work.micro_batch == 0, work.micro_batch == plan.micro_batches - 1
        copied = plan.copies > 1 or (plan.chunk_expert_layers[work.chunk] > 0 and plan.expert_copies > 1)
        gathers = copied and (plan.zero == 3 or (plan.zero > 0 and opens))
        reduces = copied and not work.forward and (plan.zero >= 2 or closes)
        buckets = min(plan.chunk_layers[work.chunk], MOST_BUCKETS) if plan.overlap and (gathers or reduces) else 1
        parameters = [of(plan, work.chunk) / buckets for of in (costs.chunk_parameters, costs.chunk_expert_parameters)]
        compute = _Node(COMPUTE, plan.copies, duration_s=costs.pass_s(plan, work.chunk, work.forward) / buckets)
        tensor = self._tensor_parallel(stage, work, buckets)
        context, experts = self._context_parallel(stage, work, buckets), self._expert_parallel(stage, work, buckets)

        for bucket in range(buckets):
            gathered = None
            if gathers:
                # Sharded weights are fetched one bucket ahead, as memory allows no more. Others can all come at once.
                ahead = 2 if plan.overlap else 1
                wait = pieces[-ahead] if plan.zero == 3 and len(pieces) >= ahead else None
                gathered = self._data_parallel(stage, Op.ALLGATHER, parameters, BF16_BYTES, wait)
            blocked_by = self.streams.get((Op.REDUCESCATTER, stage)) if not plan.overlap and plan.zero >= 2 else None
            beside = bool(experts and plan.ep_overlap)
            last = start = self._add(_Node(COMPUTE, plan.copies) if beside else compute, stream, gathered, blocked_by)
            if bucket == 0:
                self.first_nodes[work] = start
            if beside:
                last = self._add(compute, stream)
            if tensor:
                last = self._add(tensor, stream)
            if context:
                last = self._together(context, plan.dp, stream, last)
            if experts:
                teams = gcd(plan.copies, plan.expert_copies)
                last = self._together(experts, teams, stream, start if beside else last)
            pieces.append(last)
            if reduces and (plan.overlap or plan.zero >= 2):
                self._reduce(stage, parameters, last)

        following = self._following(work)
        if 0 <= following.chunk < plan.chunks:
            share = costs.boundary_bytes(plan) / plan.tp
            self.outputs[work] = self._between_stages(stage, following.chunk % plan.pp, share, last)

    def _tensor_parallel(self, stage: int, work: Pass, buckets: int) -> _Node | None:
        """A pass's tensor-parallel collectives block its compute, so they can run back to back after it.

        Each block ends in an all-reduce. Sequence parallelism makes it a reduce-scatter and an all-gather, which
        move the same bytes over the same ring, so everything is counted in all-gathers.
        """
        plan = self.plan
        if plan.tp == 1:
            return None
        runs = 2 if not work.forward and plan.recompute == "full" else 1
        starts_at_an_end = work.chunk == (0 if work.forward else plan.chunks - 1)
        # The embedding and the output are split too. Without sequence parallelism a stage's input arrives scattered.
        # Routed experts are not split, so their block has one only for the shared expert.
        unshared = not (plan.model.experts and plan.model.experts.shared_width)
        blocks = 2 * plan.chunk_layers[work.chunk] - unshared * plan.chunk_expert_layers[work.chunk]
        gathers = 2 * runs * blocks + (2 if starts_at_an_end else plan.pp > 1 and not plan.sp)
        one = _Node(TP, plan.copies, Op.ALLGATHER, self.tp_groups[stage], costs.boundary_bytes(plan))
        return _repeated(one, gathers / buckets)

    def _context_parallel(self, stage: int, work: Pass, buckets: int) -> list[_Node]:
        """Each layer gathers its keys and values. Going backward it does so again, and scatters their gradients."""
        count = self.plan.chunk_layers[work.chunk] * (1 if work.forward else 2)
        return [_repeated(self.cp_nodes[stage], count / buckets)] if self.cp_nodes else []

    def _expert_parallel(self, stage: int, work: Pass, buckets: int) -> list[_Node]:
        """A dispatch and a combine in each layer with experts."""
        plan = self.plan
        count = plan.chunk_expert_layers[work.chunk] * (2 if not work.forward and plan.recompute == "full" else 1)
        halves = [node._replace(size_bytes=node.size_bytes / 2) for node in self.ep_nodes[stage]] if count else []
        return [_repeated(node, 2 * count / buckets) for node in halves]

    def _together(self, nodes: list[_Node], teams: int, stream: object, wait: int) -> int:
        """Collectives over the replicas of each team, which start once all have come. The stream waits for them."""
        barrier = _Node(nodes[0].phase, teams)
        ready = self._add(barrier, None, wait)
        done = self._add(barrier, None, *(self._add(node, None, ready) for node in nodes))
        return self._add(barrier._replace(width=self.plan.copies), stream, done)

    def _between_stages(self, source: int, target: int, size_bytes: float, wait: int) -> int:
        if (source, target) not in self.pp_groups:
            self.pp_groups[source, target] = int(
                self.builder.groups(np.hstack([self.grid[source], self.grid[target]]))[0]
            )
        node = _Node(PP, self.plan.copies, Op.EXCHANGE, self.pp_groups[source, target], size_bytes)
        return self._add(node, (PP, source, target), wait)

    def _data_parallel(
        self, stage: int, kind: Op, parameters: Sequence[float], each_bytes: int, wait: int | None
    ) -> int:
        """A collective for each set of GPUs that hold the same weights, between barriers that all replicas share."""
        plan, (common, routed) = self.plan, parameters
        nodes = [_Node(DP, plan.tp, kind, self.dp_groups[stage], common * each_bytes)] * (plan.copies > 1)
        if routed and plan.expert_copies > 1:
            nodes.append(_Node(DP, plan.ep, kind, self.expert_dp_groups[stage], routed * each_bytes))
        ready = self._add(_Node(DP, 1), (kind, stage), wait)
        return self._add(_Node(DP, 1), (kind, stage), *(self._add(node, None, ready) for node in nodes))

    def _reduce(self, stage: int, parameters: Sequence[float], wait: int) -> None:
        kind = Op.REDUCESCATTER if self.plan.zero else Op.ALLREDUCE
        self._data_parallel(stage, kind, parameters, self.plan.gradient_bytes, wait)

    def _update(self) -> None:
        """Finish the gradients and run the optimizer, which waits for all of them because it clips by their norm."""
        plan, last_stage = self.plan, self.plan.pp - 1
        if (plan.copies > 1 or plan.model.experts) and not plan.overlap and plan.zero < 2:
            for stage in range(plan.pp):
                self._reduce(stage, costs.stage_parameters(plan, stage), self.streams[COMPUTE, stage])
        if plan.model.tied and plan.pp > 1:
            size_bytes = plan.model.embedding_parameters * plan.gradient_bytes / plan.tp
            # The two copies of a tied embedding add up their gradients once those are reduced.
            streams = [(kind, end) for kind in (COMPUTE, Op.REDUCESCATTER, Op.ALLREDUCE) for end in (0, last_stage)]
            both_done = self._add(_Node(PP, plan.copies), None, *map(self.streams.get, streams))
            self._between_stages(0, last_stage, size_bytes, both_done)
            self._between_stages(last_stage, 0, size_bytes, both_done)
        all_done = self._add(_Node(COMPUTE, 1), None, *self.streams.values())
        for stage in range(plan.pp):
            self._add(_Node(COMPUTE, 1, duration_s=costs.optimizer_s(plan, stage)), None, all_done)

    def _for_all_replicas(self) -> Schedule:
        width, first = ints([node.width for node in self.nodes]), np.empty(len(self.nodes), np.int64)
        check_size(int(width.sum()), "Lower 'batch' or 'zero', or raise 'micro'")

        def block(index: int) -> tuple[int, int]:
            return PHASES.index(self.nodes[index].phase), self.nodes[index].width

        for _, run in groupby(sorted(range(len(self.nodes)), key=block), key=block):
            indices = list(run)
            phase, count = self.nodes[indices[0]][:2]
            kind, group, size_bytes, duration_s, repeats = (
                np.array(column)[:, None] for column in zip(*(self.nodes[index][2:] for index in indices), strict=True)
            )
            groups = np.where(group == NO_GROUP, NO_GROUP, group + np.arange(count))
            added = self.builder.add(kind, groups, size_bytes, duration_s=duration_s, repeats=repeats, phase=phase)
            first[indices] = added[:, 0]

        # Two nodes of one width pair off, and each operation of a narrower one meets a run of the wider one's.
        before, after = ints(self.edges).T
        for widths in {*zip(width[before].tolist(), width[after].tolist(), strict=True)}:
            chosen = (width[before] == widths[0]) & (width[after] == widths[1])
            leader, follower = (np.arange(max(widths)) * each // max(widths) for each in widths)
            self.builder.order(first[before[chosen], None] + leader, first[after[chosen], None] + follower)
        return self.builder.build()
