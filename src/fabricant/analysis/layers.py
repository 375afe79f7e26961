"""How each tier of switches uses its ports."""

from typing import NamedTuple

import numpy as np

from fabricant.fabric.graph import Link, Node
from fabricant.physical.build import Build


class Layer(NamedTuple):
    role: str
    switches: int
    ports_down: int
    ports_across: int
    ports_up: int
    ports_unused: int  # in cages that are partly used
    ports_spare: int  # in empty cages
    oversubscription: float | None  # the worst switch's bandwidth down over that across and up


def layers(build: Build) -> list[Layer]:
    fabric, arcs = build.fabric, build.fabric.arcs(Link.CABLE)
    node, rate = fabric.arc_tail[arcs], fabric.link_rate_bytes_s[arcs // 2]
    way = np.sign(fabric.node_level[fabric.arc_head[arcs]] - fabric.node_level[node]) + 1
    ports = np.bincount(3 * node + way, minlength=3 * fabric.nodes).reshape(-1, 3)
    down, onward = np.bincount(2 * node + (way > 0), rate, 2 * fabric.nodes).reshape(-1, 2).T
    free = np.array([(fitting.unused_ports, fitting.spare_ports) for fitting in build.switches.fittings])
    found = []
    for tier in np.unique(fabric.node_tier[fabric.node_kind == Node.SWITCH]).tolist():
        nodes = np.flatnonzero(fabric.node_tier == tier)
        passing = nodes[onward[nodes] > 0]
        counts = [*ports[nodes].sum(axis=0).tolist(), *free[build.switches.node_fitting[nodes]].sum(axis=0).tolist()]
        ratio = float(np.max(down[passing] / onward[passing])) if len(passing) else None
        found.append(Layer._make([fabric.tier_role(tier), len(nodes), *counts, ratio]))
    return found
