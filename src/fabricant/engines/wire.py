"""The size of packets, which both engines pay for."""

from typing import NamedTuple

from fabricant.base.arrays import ceil_div
from fabricant.engines.transport import Transport
from fabricant.routing.paths import longest_path
from fabricant.routing.policy import Policy
from fabricant.routing.router import Router

# SRv6 wraps a packet in an IPv6 header, whose address holds six micro-segments after a 32-bit block. Further ones go
# in a segment routing header.
SEGMENTS_AN_ADDRESS = 6
_IPV6_BYTES, _ROUTING_HEADER_BYTES, _ADDRESS_BYTES = 40, 8, 16


class Wire(NamedTuple):
    payload: int
    header: int  # with `source_route`
    control: int
    source_route: int

    @property
    def packet(self) -> int:
        return self.payload + self.header

    @property
    def efficiency(self) -> float:
        return self.payload / self.packet

    def describe(self) -> str:
        route = f", {self.source_route} of them for the source route" * bool(self.source_route)
        return f"In this run, packets carry {self.payload:,} bytes under {self.header} of headers{route}."


def source_route_bytes(switches: int) -> int:
    further = ceil_div(switches, SEGMENTS_AN_ADDRESS) - 1
    return _IPV6_BYTES + (further and _ROUTING_HEADER_BYTES + further * _ADDRESS_BYTES)


def wire_of(router: Router, transport: Transport, policy: Policy) -> Wire:
    usual = router.fabric.catalogue.wire
    route = source_route_bytes(len(longest_path(router)) + 1) if policy.lb == "source" else 0
    header = round(usual.header_bytes if transport.header is None else transport.header) + route
    control = header if transport.control is None else round(transport.control)
    return Wire(round(transport.payload or usual.payload_bytes), header, control, route)
