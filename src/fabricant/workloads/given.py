"""Traffic that names its own GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fabricant.base.arrays import Ints
from fabricant.fabric.graph import Fabric
from fabricant.traffic.schedule import Schedule
from fabricant.workloads.job import Job, Ranks, Runnable


@dataclass(frozen=True)
class GivenSchedule:
    """A ready Schedule. Only affine placement moves it."""

    schedule: Schedule
    from_htsim: bool = False  # its file brings htsim's defaults with it

    def wanted_ranks(self) -> Ranks:
        gpus = self.schedule.group_gpus
        first = max(0, int(gpus.min())) if len(gpus) else 0
        return Ranks(int(gpus.max(initial=first)) + 1 - first, first)

    def wanted_hosts(self) -> None:
        return None

    def job(self, fabric: Fabric, gpus: Ints, rng: np.random.Generator) -> Job:
        return Job(self.schedule)

    def layouts(self) -> Sequence[Runnable]:
        return [self]

    def other_orders(self) -> Mapping[str, Runnable]:
        return {}
