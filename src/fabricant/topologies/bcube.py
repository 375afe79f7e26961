import numpy as np

from fabricant.base.units import counted, format_rate
from fabricant.topologies.cluster import Cluster
from fabricant.topologies.cubes import Cube
from fabricant.topologies.family import Silicon


class BCube(Cube):
    """A switch for each line of a k-dimensional grid of NICs, which relay. No link joins two switches."""

    name = "bcube"
    example = "bcube:n=32,k=2"
    relays = True

    def wire(self, cluster: Cluster, silicon: Silicon) -> None:
        n, nic = self.side(len(cluster.nics)), np.arange(len(cluster.nics))
        for level in range(self.k):
            line = nic // n ** (level + 1) * n**level + nic % n**level
            switches = cluster.add_switches(line.max() + 1, level + 1, silicon.capacity_bytes_s)
            cluster.plug(cluster.nics, switches[line], silicon.port_bytes_s)
        cluster.note(
            f"The fabric has {counted(self.k, 'level')} of switches with {n} ports of "
            f"{format_rate(silicon.port_bytes_s)}. NICs relay at line rate."
        )
