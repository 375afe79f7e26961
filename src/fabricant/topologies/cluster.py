"""Servers with their NICs and scale-up domains, ready for a family to cable."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fabricant.base.arrays import Ints, ceil_div
from fabricant.base.units import counted, format_rate
from fabricant.fabric.builder import FabricBuilder
from fabricant.fabric.catalogue import Gpu, Wire
from fabricant.fabric.graph import Fabric, Link, Node


class Servers(NamedTuple):
    """One kind of server. Of its GPU and NIC counts, one divides the other."""

    gpu: Gpu | None
    gpus: int
    nics: int
    nic_bytes_s: float
    domain_gpus: int
    scale_up_bytes_s: float
    wire: Wire

    def nics_for(self, gpus: int) -> int:
        return ceil_div(gpus * self.nics, self.gpus)

    def gpus_for(self, nics: int) -> int:
        return nics * self.gpus // self.nics


class Cluster:
    def __init__(self, gpus: int, servers: Servers) -> None:
        self.servers = servers
        self._builder = builder = FabricBuilder(np.arange(gpus) // servers.gpus)
        self.nics = builder.add_nodes(Node.NIC, servers.nics_for(gpus))
        pair = np.arange(max(gpus, len(self.nics)))
        gpu, nic = pair // ceil_div(servers.nics, servers.gpus), pair // ceil_div(servers.gpus, servers.nics)
        builder.add_links(Link.HOST, gpu, self.nics[nic], servers.nic_bytes_s, 0.0)
        scale_up = "no scale-up domain"
        if servers.domain_gpus > 1:
            domains = builder.add_nodes(Node.SCALE_UP, ceil_div(gpus, servers.domain_gpus))
            gpu, rate = np.arange(gpus), servers.scale_up_bytes_s
            builder.add_links(
                Link.SCALE_UP, gpu, domains[gpu // servers.domain_gpus], rate, servers.wire.scale_up_latency_s
            )
            scale_up = f"scale-up domains of {servers.domain_gpus} GPUs at {rate / 1e9:g} GB/s each"
        self.note(
            f"Servers have {counted(servers.gpus, f'{servers.gpu.title} GPU' if servers.gpu else 'endpoint')} and "
            f"{counted(servers.nics, 'NIC')} of {format_rate(servers.nic_bytes_s)}, with {scale_up}."
        )

    def note(self, choice: str) -> None:
        self._builder.choices.append(choice)

    def add_switches(self, count: int, tier: int, capacity_bytes_s: float) -> Ints:
        return self._builder.add_nodes(Node.SWITCH, count, tier=tier, capacity_bytes_s=capacity_bytes_s)

    def plug(self, nics: ArrayLike, switches: ArrayLike, rate_bytes_s: float) -> None:
        self._builder.add_links(Link.CABLE, nics, switches, rate_bytes_s, self.servers.wire.nic_cable_latency_s)

    def join(self, lower: ArrayLike, upper: ArrayLike, rate_bytes_s: float) -> None:
        self._builder.add_links(Link.CABLE, lower, upper, rate_bytes_s, self.servers.wire.switch_cable_latency_s)

    def fabric(self, name: str) -> Fabric:
        wire = self.servers.wire
        self.note(
            f"Packets carry {wire.payload_bytes:.0f} bytes under {wire.header_bytes:.0f} of headers. A NIC's cable adds "
            f"{wire.nic_cable_latency_s * 1e6:g} µs and one between switches "
            f"{wire.switch_cable_latency_s * 1e6:g} µs."
        )
        if self.servers.domain_gpus > 1:
            self.note(
                f"Scale-up links reach {wire.scale_up_efficiency:.0%} of their rate, and a transfer over them adds "
                f"{2 * wire.scale_up_latency_s * 1e6:g} µs."
            )
        return self._builder.build(
            name,
            gpu=self.servers.gpu,
            cable_efficiency=wire.payload_bytes / (wire.payload_bytes + wire.header_bytes),
            scale_up_efficiency=wire.scale_up_efficiency,
        )
