"""One simulation, and what it shows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from fabricant.analysis import explanation
from fabricant.analysis.tabular import Tabular
from fabricant.base.arrays import Floats, offsets
from fabricant.base.progress import Progress, silent
from fabricant.engines.flow.engine import run_flows
from fabricant.engines.run import Run
from fabricant.fabric.graph import Fabric
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router
from fabricant.traffic.schedule import Op, Schedule, side_by_side
from fabricant.workloads.job import Job, Runnable, StepFacts
from fabricant.workloads.placement import Placement, place


@dataclass(frozen=True)
class Traffic:
    """Workloads placed on a fabric, ready to run under any policy."""

    router: Router
    jobs: Sequence[Job]
    schedule: Schedule
    placement_note: str

    @classmethod
    def of(cls, router: Router, workloads: Sequence[Runnable], placement: Placement, seed: int) -> "Traffic":
        jobs, note = place(router.fabric, workloads, placement, seed)
        return cls(router, jobs, side_by_side([job.schedule for job in jobs]), note)

    def run(self, policy: Policy, progress: Progress = silent) -> "Result":
        run = run_flows(self.router, self.schedule, policy, progress)
        return Result(self, policy, run, (run.time_s,))

    def run_seeds(self, policy: Policy, seeds: int, progress: Progress = silent) -> "Result":
        """The run at the policy's seed, with the times of this same traffic under that and the following hash seeds."""
        result = self.run(policy, progress)
        others = (self.run(policy.with_seed(policy.seed + step), progress).time_s for step in range(1, seeds))
        return replace(result, seed_times_s=(result.time_s, *others))


@dataclass(frozen=True, repr=False)
class Result(Tabular):
    traffic: Traffic
    policy: Policy
    run: Run
    seed_times_s: tuple[float, ...]

    def __repr__(self) -> str:
        return f"<Result on {self.fabric.name}: time_s={self.time_s:.6g}>"

    @property
    def fabric(self) -> Fabric:
        return self.traffic.router.fabric

    @property
    def time_s(self) -> float:
        return self.run.time_s

    @property
    def workload_times_s(self) -> list[float]:
        firsts = offsets([len(job.schedule) for job in self.traffic.jobs])[:-1]
        return [float(time_s) for time_s in np.maximum.reduceat(self.run.finish_s, firsts)]

    @property
    def fabric_bytes(self) -> float:
        return float(np.round(self.run.fabric_bytes.sum()))

    @property
    def engine_cpu_s(self) -> float:
        return self.run.cpu_s

    @property
    def busbw_gbytes_s(self) -> float | None:
        """Of a lone collective."""
        job, *others = self.traffic.jobs
        if others or job.bus_bytes is None:
            return None
        return job.bus_bytes / self.time_s / 1e9 if self.time_s else 0.0

    @cached_property
    def fct_s(self) -> dict[str, float]:
        """Completion times of the transfers, with a collective counted as one."""
        times_s: Floats = self.run.duration_s[self.traffic.schedule.kind != Op.COMPUTE]
        times_s = times_s if len(times_s) else np.zeros(1)
        p50, p99, longest = np.quantile(times_s, [0.5, 0.99, 1]).tolist()
        return {"mean": float(times_s.mean()), "p50": p50, "p99": p99, "max": longest}

    @property
    def step(self) -> StepFacts | None:
        """Of a lone training job."""
        job, *others = self.traffic.jobs
        return None if others else job.step

    @cached_property
    def breakdown(self) -> explanation.Breakdown | None:
        return explanation.breakdown(self.traffic.schedule, self.run, self.step.compute_s) if self.step else None

    @property
    def mfu(self) -> float | None:
        return self.step.ideal_s / self.time_s if self.step else None

    @property
    def tokens_s(self) -> float | None:
        return self.step.tokens / self.time_s if self.step else None

    @cached_property
    def bound_s(self) -> float:
        return explanation.bound_s(self.traffic.schedule, self.run)

    @cached_property
    def bottleneck(self) -> str:
        return explanation.bottleneck(self.fabric, self.traffic.schedule, self.run, self.breakdown)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(warning for job in self.traffic.jobs for warning in job.warnings)

    @property
    def assumptions(self) -> tuple[str, ...]:
        notes = [*self.fabric.choices, *(note for job in self.traffic.jobs for note in job.assumptions)]
        notes += [*filter(None, [self.traffic.placement_note]), self.policy.describe()]
        if len(np.unique(self.fabric.gpu_domain)) < self.fabric.gpus:
            notes.append(self.policy.describe_pxn())
        notes.append("Flows share links by max-min fairness, with no queues, loss or congestion control.")
        return tuple(dict.fromkeys(notes))

    def flows(self) -> pl.DataFrame:
        """Every transfer in input order. A collective has no `src` or `dst`."""
        schedule, run = self.traffic.schedule, self.run
        chosen = np.flatnonzero(schedule.kind != Op.COMPUTE)
        first = schedule.group_start[schedule.group[chosen]]
        names = pl.Series([self.fabric.node_name(gpu) for gpu in range(self.fabric.gpus)])
        others = np.flatnonzero(schedule.kind[chosen] != Op.SEND)
        source, target = (
            names.gather(schedule.group_gpus.take(first + place, mode="clip")).scatter(others, None) for place in (0, 1)
        )
        columns = {
            "src": source,
            "dst": target,
            "bytes": (schedule.size_bytes * schedule.repeats)[chosen],
            "start_s": run.start_s[chosen],
            "finish_s": run.finish_s[chosen],
            "fct_s": run.duration_s[chosen],
            "operation": pl.Series([kind.name.lower() for kind in Op]).gather(schedule.kind[chosen]),
        }
        return pl.DataFrame(columns)

    def table(self) -> pl.DataFrame:
        row = self._pick("time_s bound_s fabric_bytes busbw_gbytes_s mfu tokens_s")
        row |= asdict(self.breakdown) if self.breakdown else {f"fct_{name}_s": s for name, s in self.fct_s.items()}
        return pl.DataFrame([{"fabric": self.fabric.name} | {name: v for name, v in row.items() if v is not None}])

    def to_dict(self) -> dict[str, Any]:
        keys = "time_s fabric_bytes busbw_gbytes_s fct_s engine_cpu_s bound_s bottleneck seed_times_s workload_times_s"
        facts = {"fabric": self.fabric.name, **self._pick(keys), **self.policy.model_dump()}
        if self.step and self.breakdown:
            memory = {name: getattr(self.step, name) for name in ("memory_bytes", "fits_memory")}
            facts |= {"breakdown": asdict(self.breakdown), **self._pick("mfu tokens_s"), **memory}
        return facts | self._pick("warnings assumptions")
