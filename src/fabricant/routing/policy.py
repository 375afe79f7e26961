"""How traffic chooses its paths."""

from typing import Annotated, Literal

from pydantic import Field

from fabricant.base.specs import Spec, key
from fabricant.base.units import counted


class Policy(Spec):
    name = "routing"
    example = "--lb ecmp --qps 4 --seed 0"

    lb: Literal["spray", "ecmp"] = key("spray", "load balancing")
    qps: Annotated[int, Field(ge=1, le=1024)] | None = key(None, "queue pairs between two GPUs; default: one a port")
    seed: Annotated[int, Field(ge=0, lt=2**62)] = key(0, "for hashes and random traffic")
    pxn: bool = key(True, "relay over the scale-up domain to the destination's rail")
    same_hash: bool = key(False, "one hash at every switch")

    @property
    def hashed(self) -> bool:
        return self.lb == "ecmp"

    def with_seed(self, seed: int) -> "Policy":
        return self.model_copy(update={"seed": seed})

    def describe(self) -> str:
        if self.hashed:
            queue_pairs = counted(self.qps, "queue pair") if self.qps else "one queue pair a NIC port"
            hashes = "the same hash at every switch" if self.same_hash else "a different hash at each switch"
            return f"Hashing is ECMP on the RoCE 5-tuple, with {queue_pairs} between two GPUs and {hashes}."
        return "Spraying splits traffic evenly over each switch's shortest paths, with no detours. Reordering is free."

    def describe_pxn(self) -> str:
        if self.pxn:
            return "PXN is on: a GPU relays over its scale-up domain where that shortens the path through the fabric."
        return "PXN is off: a GPU sends through its own NICs only."
