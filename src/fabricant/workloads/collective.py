"""One collective as a workload, as nccl-tests would run it."""

from typing import ClassVar, Literal

import numpy as np

from fabricant.base.arrays import Ints, divisors
from fabricant.base.errors import InputError
from fabricant.base.specs import Bytes, Count, key
from fabricant.fabric.graph import Fabric
from fabricant.traffic.schedule import Op, ScheduleBuilder
from fabricant.workloads.job import Job, Workload, neighbours

RING_ASSUMPTION = "A ring collective has one channel for each of its GPUs in a server."


class Collective(Workload):
    size: Bytes = key(..., "the buffer, as nccl-tests counts it")
    group: Count | None = key(None, "run one collective at once in each group of so many neighbouring ranks")

    op: ClassVar[Op]
    passes: ClassVar[int] = 1
    assumption: ClassVar[str]

    def job(self, fabric: Fabric, gpus: Ints, rng: np.random.Generator) -> Job:
        size = self.group or len(gpus)
        if len(gpus) % size:
            advice = neighbours(size, divisors(len(gpus)), "group")
            raise InputError(f"Groups of {size} do not divide {len(gpus):,} ranks. Try {advice}.")
        builder = ScheduleBuilder()
        builder.add(self.op, builder.groups(gpus.reshape(-1, size)), self.size, phase=self.name)
        return Job(builder.build(), (self.assumption,), bus_bytes=self.passes * self.size * (size - 1) / size)


class RingCollective(Collective):
    algorithm: Literal["ring"] = key("ring", "the algorithm")
    assumption = RING_ASSUMPTION


class AllReduce(RingCollective):
    """Every rank ends with the sum of all buffers."""

    name = "allreduce"
    example = "allreduce:size=1GiB,algorithm=ring"
    op = Op.ALLREDUCE
    passes = 2


class AllGather(RingCollective):
    """Every rank ends with all ranks' slices of the buffer."""

    name = "allgather"
    example = "allgather:size=1GiB"
    op = Op.ALLGATHER


class ReduceScatter(RingCollective):
    """Every rank ends with the sum of its slice of the buffer."""

    name = "reducescatter"
    example = "reducescatter:size=1GiB"
    op = Op.REDUCESCATTER


class AllToAll(Collective):
    """Every rank sends a different slice of its buffer to each of the others."""

    name = "alltoall"
    example = "alltoall:size=256MiB"
    op = Op.ALLTOALL
    assumption = "An all-to-all sends all its slices at once."

    algorithm: Literal["direct"] = key("direct", "the algorithm")
