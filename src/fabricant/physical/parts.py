"""The parts list of a fabric, with its cost and power."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from fabricant.base.arrays import Bools, Floats
from fabricant.base.units import format_rate
from fabricant.fabric.catalogue import Part, PartKind, catalogue
from fabricant.fabric.graph import Fabric, Link, Node

_RULE = (
    "A NIC's cable is copper when all of its server's NICs reach that one switch in the tier; every other cable is "
    "fibre with an optic at each end. Cost and power cover switches, cables, optics and NICs at single-unit prices, "
    "and leave out the scale-up domain."
)


@dataclass(frozen=True)
class Line:
    part: Part
    quantity: int

    @property
    def cost_usd(self) -> float:
        return self.quantity * self.part.usd

    @property
    def power_w(self) -> float:
        return self.quantity * self.part.watts


@dataclass(frozen=True)
class PartsList:
    lines: tuple[Line, ...]
    assumptions: tuple[str, ...]

    @property
    def cost_usd(self) -> float:
        return sum(line.cost_usd for line in self.lines)

    @property
    def power_w(self) -> float:
        return sum(line.power_w for line in self.lines)

    def quantity(self, kind: PartKind) -> int:
        return sum(line.quantity for line in self.lines if line.part.kind == kind)

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"part": line.part.name, "quantity": line.quantity, "cost_usd": line.cost_usd, "power_w": line.power_w}
            | line.part.model_dump(include={"kind", "usd", "watts", "basis", "source", "date"})
            for line in self.lines
        ]


def parts_list(fabric: Fabric) -> PartsList:
    copper = _copper_links(fabric)
    fibre_rates = fabric.link_rate_bytes_s[(fabric.link_kind == Link.CABLE) & ~copper]
    cabled = fabric.cabled_bytes_s()
    needs: dict[PartKind, Floats] = {
        "switch": np.maximum(fabric.node_capacity_bytes_s, cabled)[fabric.node_kind == Node.SWITCH],
        "optic": np.repeat(fibre_rates, 2),
        "fibre": fibre_rates,
        "copper": fabric.link_rate_bytes_s[copper],
        "nic": cabled[fabric.node_kind == Node.NIC],
    }
    quantities: Counter[Part] = Counter()
    for kind, rates in needs.items():
        for rate, quantity in zip(*np.unique(rates, return_counts=True), strict=True):
            quantities[_part_for(kind, float(rate))] += int(quantity)
    imagined = [
        f"The catalogue has no {part.name}, so its price and power are scaled up from the largest one."
        for part in quantities
        if part not in catalogue().parts
    ]
    return PartsList(tuple(Line(*item) for item in quantities.items()), (_RULE, *imagined))


def _copper_links(fabric: Fabric) -> Bools:
    """NIC cables whose server sits beside their switch, as it does when that is its only switch in the tier."""
    gpu, nic = fabric.link_ends[fabric.link_kind == Link.HOST].T
    server = np.full(fabric.nodes, -1)
    server[nic] = fabric.gpu_server[gpu]
    near, far = fabric.link_ends.T
    links = np.flatnonzero((server[near] >= 0) & (fabric.node_kind[far] == Node.SWITCH))
    _, bunch = np.unique(server[near[links]] * fabric.nodes + fabric.node_tier[far[links]], return_inverse=True)
    switches = np.bincount(np.unique(bunch * fabric.nodes + far[links]) // fabric.nodes)
    copper = np.zeros(len(near), bool)
    copper[links] = switches[bunch] == 1
    return copper


def _part_for(kind: PartKind, rate_bytes_s: float) -> Part:
    """The cheapest part that is fast enough, or else the fastest one scaled up."""
    parts = [part for part in catalogue().parts if part.kind == kind]
    if enough := [part for part in parts if part.rate_bytes_s >= rate_bytes_s * (1 - 1e-9)]:
        return min(enough, key=lambda part: part.usd)
    largest = max(parts, key=lambda part: part.rate_bytes_s)
    scale = rate_bytes_s / largest.rate_bytes_s
    scaled = {"rate_bytes_s": rate_bytes_s, "usd": largest.usd * scale, "watts": largest.watts * scale}
    origin = {"basis": "estimate", "source": f"Scaled from the {largest.name}"}
    return largest.model_copy(update={"name": f"{format_rate(rate_bytes_s)} {kind}", **scaled, **origin})
