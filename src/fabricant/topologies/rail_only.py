import numpy as np

from fabricant.base.arrays import Ints
from fabricant.base.errors import InputError
from fabricant.base.specs import Count, key
from fabricant.topologies.clos import Clos
from fabricant.topologies.cluster import Servers


class RailOnly(Clos):
    """A separate Clos for each rail. Traffic changes rail inside the scale-up domain."""

    name = "rail-only"
    example = "rail-only:gpus=16384,radix=128"

    rails_per_network: Count = key(1, "rails that share one network, which fills the switches of a small cluster")

    def network_count(self, servers: Servers) -> int:
        if servers.nics % self.rails_per_network:
            options = [str(rails) for rails in range(1, servers.nics + 1) if servers.nics % rails == 0]
            raise InputError(f"rails_per_network must divide the {servers.nics} rails. Try {', '.join(options)}.")
        return servers.nics // self.rails_per_network

    def networks(self, nics: Ints, servers: Servers) -> list[Ints]:
        network = np.arange(len(nics)) % self.network_count(servers)
        return [nics[network == index] for index in range(self.network_count(servers))]
