"""Which GPUs each workload's ranks get."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from fabricant.base.arrays import Bools, offsets
from fabricant.base.errors import InputError, unknown
from fabricant.fabric.graph import Fabric
from fabricant.workloads.given import GivenSchedule
from fabricant.workloads.job import Job, Ranks, Runnable

Placement = Literal["contiguous", "random"]


def place(fabric: Fabric, workloads: Sequence[Runnable], placement: Placement, seed: int) -> tuple[list[Job], str]:
    """Each workload's job, and a sentence that says where they are."""
    if placement not in get_args(Placement):
        raise unknown("placement", placement, get_args(Placement))
    gpus = np.argsort(fabric.gpu_server, kind="stable")
    note = "Ranks fill the servers in order."
    if placement == "random":
        # A part-full server stays last, so that the others keep their alignment.
        sizes = np.bincount(fabric.gpu_server)
        turn = np.random.default_rng([seed, 0]).random(len(sizes)) - sizes
        gpus, note = np.argsort(turn[fabric.gpu_server], kind="stable"), "Ranks fill the servers in a random order."

    wanted = [workload.wanted_ranks() or Ranks(fabric.gpus) for workload in workloads]
    free = np.ones(fabric.gpus, bool)
    for ranks in (ranks for ranks in wanted if ranks.first is not None):
        free[ranks.first :][: ranks.count] = False
    jobs, spans = [], []
    for index, (workload, ranks) in enumerate(zip(workloads, wanted, strict=True)):
        first = ranks.first if ranks.first is not None else _first_gap(free, ranks.count)
        end = first + ranks.count
        if end > fabric.gpus:
            raise InputError(
                f"The workload needs {end:,} GPUs, and {fabric.name} has {fabric.gpus:,}. "
                f"Use a fabric with gpus={end}, or at most {fabric.gpus} ranks."
            )
        free[first:end] = False
        spans.append(f"{first}-{end - 1}")
        jobs.append(workload.job(fabric, gpus[first:end], np.random.default_rng([seed, 1, index])))
    if all(isinstance(workload, GivenSchedule) for workload in workloads):
        return jobs, ""
    return jobs, note + (f" The workloads take ranks {' and '.join(spans)}." if len(jobs) > 1 else "")


def _first_gap(free: Bools, count: int) -> int:
    """Where the first run of so many free GPUs starts. If there is none, the workload shares from GPU 0."""
    before = offsets(free)
    starts = np.flatnonzero(before[count:] - before[: max(0, len(before) - count)] == count)
    return int(starts[0]) if len(starts) else 0
