from typing import Annotated

from pydantic import Field

from fabricant.base.specs import key
from fabricant.topologies.clos import Clos


class MultiPlane(Clos):
    """Each NIC splits into slower ports, one in each of several fat-trees, so two tiers reach much further."""

    name = "multi-plane"
    example = "multi-plane:gpus=131072,planes=8,nic=800G,radix=512"

    planes: Annotated[int, Field(ge=1, le=16)] = key(2, "fat-trees, and ports of a NIC")

    @property
    def nic_ports(self) -> int:
        return self.planes
