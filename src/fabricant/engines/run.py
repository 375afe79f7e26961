"""What an engine returns."""

from dataclasses import dataclass

from fabricant.base.arrays import Floats, Ints


@dataclass(frozen=True)
class Run:
    """Each array but `arc_bytes` has one item for each operation of the schedule."""

    start_s: Floats
    duration_s: Floats
    cause: Ints  # the operation whose finish released it, or -1
    limiter: Ints  # the arc that set its last rate, or -1
    fabric_bytes: Floats  # payload that left its scale-up domain
    nic_s: Floats  # its time alone, if only its NICs limited it and it used them in full
    scale_up_s: Floats  # its time alone, if only its scale-up links did
    arc_bytes: Floats
    busiest_port_s: float  # the least time that some GPU's NICs or scale-up links need for all its traffic
    relayed: bool  # whether PXN moved any traffic
    cpu_s: float

    @property
    def finish_s(self) -> Floats:
        return self.start_s + self.duration_s

    @property
    def time_s(self) -> float:
        return float(self.finish_s.max())
