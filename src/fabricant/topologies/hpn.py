from fabricant.base.arrays import Ints
from fabricant.topologies.clos import Clos
from fabricant.topologies.cluster import Servers


class Hpn(Clos):
    """Two rail-optimized planes, with one port of every NIC in each and uplinks of twice the port rate."""

    name = "hpn"
    example = "hpn:gpus=16384,radix=256"
    nic_ports = 2
    uplink_lanes = 2

    def networks(self, nics: Ints, servers: Servers) -> list[Ints]:
        return [nics, nics]

    def leaf_rails(self, servers: Servers) -> int:
        return servers.nics
