from typing import Annotated

import numpy as np
from pydantic import Field

from fabricant.base.arrays import ceil_div
from fabricant.base.specs import key
from fabricant.base.units import counted, format_rate
from fabricant.topologies.cluster import Cluster, Servers
from fabricant.topologies.family import Family, Silicon, Size


class ZCube(Family):
    """Two groups of switches, joined each to each, with one port of every NIC in each group. It has no spine."""

    name = "zcube"
    example = "zcube:gpus=1000"
    nic_ports = 2

    n: Size | None = key(
        None, "NICs on a switch; without 'gpus' the cube is square, n x n. Default: sized to the radix"
    )
    k: Annotated[int, Field(ge=2, le=2)] = key(2, "levels")

    def full_nics(self, radix: int) -> int | None:
        return self.n and self.n**2

    def default_radix(self, port_bytes_s: float) -> int:
        return 2 * self.n if self.n and self.gpus in (None, self.n**2) else super().default_radix(port_bytes_s)

    def most_nics(self, radix: int, servers: Servers) -> int:
        if self.n:
            return self.n * (radix - self.n) if 2 * self.n <= radix else 0
        return radix // 2 * ceil_div(radix, 2)

    def wire(self, cluster: Cluster, silicon: Silicon) -> None:
        nics = len(cluster.nics)
        # The fewest switches that leave room for as many links across as down.
        for width in range(ceil_div(nics, self.n or silicon.radix // 2), silicon.radix):
            down = self.n or ceil_div(nics, width)
            parallel = ceil_div(down, width)
            if down + width * parallel <= silicon.radix:
                break
        place = np.arange(nics)
        rows = cluster.add_switches(width, 1, silicon.capacity_bytes_s)
        columns = cluster.add_switches(width, 2, silicon.capacity_bytes_s)
        cluster.plug(cluster.nics, rows[place // down], silicon.port_bytes_s)
        cluster.plug(cluster.nics, columns[place % width], silicon.port_bytes_s)
        cluster.join(rows[:, None], np.repeat(columns, parallel), silicon.port_bytes_s)
        cluster.note(
            f"The fabric has two groups of {counted(width, 'switch')}. Each switch has up to {down} NIC ports of "
            f"{format_rate(silicon.port_bytes_s)}, and {counted(parallel, 'link')} to each switch of the other group."
        )
