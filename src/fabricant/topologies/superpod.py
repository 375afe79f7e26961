from fabricant.base.specs import Count, key
from fabricant.topologies.cluster import Cluster
from fabricant.topologies.family import Silicon
from fabricant.topologies.rail_optimized import RailOptimized

_UNIT_SERVERS, _SERVER_NICS = 32, 8
_MOST_UNITS_WITH_MANAGEMENT = 4


class SuperPod(RailOptimized):
    """NVIDIA's DGX SuperPOD: rail-optimized, on 64-port switches, in scalable units of 32 servers."""

    name = "superpod"
    example = "superpod:units=4"
    whole_leaves = True

    units: Count | None = key(None, "scalable units, in place of 'gpus'")

    def default_radix(self, usual: int, nics: int | None) -> int:
        return 2 * _UNIT_SERVERS

    def full_nics(self, radix: int) -> int | None:
        return self.units and (self.units * _UNIT_SERVERS - (self.units <= _MOST_UNITS_WITH_MANAGEMENT)) * _SERVER_NICS

    def wire(self, cluster: Cluster, silicon: Silicon) -> None:
        super().wire(cluster, silicon)
        if not self.gpus and self.units and self.units <= _MOST_UNITS_WITH_MANAGEMENT:
            cluster.note("One server's place goes to the fabric managers, whose 4 cables are not counted.")
