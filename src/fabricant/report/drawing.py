"""SVG drawings of any fabric and of its floor, folded so that any size stays legible."""

from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import Floats, Ints, ceil_div, rank_within
from fabricant.base.units import counted
from fabricant.fabric.graph import Fabric, Link, Node
from fabricant.physical.build import Build
from fabricant.physical.floor import RACK_WIDTH_M, ROW_PITCH_M
from fabricant.report.templating import render

_WIDTH, _LABELS, _ROW_GAP, _BOX_HEIGHT, _MARGIN, _ARC_HEIGHT = 880, 170, 84, 18, 14, 76
_MOST_BOXES, _MOST_SERVER_BOXES = 32, 16
_RACK_DEPTH_M = 1.2


class _Tier(NamedTuple):
    """A run of boxes. Tiers that have NICs on them stand side by side in one row."""

    title: str
    folding: str
    y: float
    label_y: float
    box_x: Floats
    box_width: float
    colour: str


class _Stroke(NamedTuple):
    path: str
    colour: str
    width: float


def draw(fabric: Fabric) -> str:
    """Servers below and switches above. A box stands for a run of neighbours, and a line for their cables."""
    is_switch = fabric.node_kind == Node.SWITCH
    numbers = np.union1d(0, fabric.node_tier[is_switch])
    node_tier = np.searchsorted(numbers, fabric.node_tier)
    place = np.where(is_switch, rank_within(np.where(is_switch, node_tier, -1)), np.maximum(0, fabric.node_server))
    level = [int(fabric.node_level[np.argmax(node_tier == tier)]) for tier in range(len(numbers))]
    cables = fabric.link_ends[fabric.link_kind == Link.CABLE]
    levels = fabric.node_level[cables]
    top = _MARGIN + _ARC_HEIGHT * bool(np.any((levels == max(level)).all(axis=1)))

    tiers, node_box = [], np.zeros(fabric.nodes, np.int64)
    for tier, number in enumerate(numbers):
        count = int(place[node_tier == tier].max()) + 1
        beside, before = level.count(level[tier]), level[:tier].count(level[tier])
        fold = ceil_div(count, max(1, _MOST_BOXES // beside) if tier else _MOST_SERVER_BOXES)
        node_box[node_tier == tier] = tier * _MOST_BOXES + place[node_tier == tier] // fold
        boxes, span = ceil_div(count, fold), (_WIDTH - _LABELS) / beside
        pitch = span / (boxes + (beside > 1))
        box_x = _LABELS + span * before + pitch * (np.arange(boxes) + (1 if beside > 1 else 0.5))
        title = counted(count, f"{fabric.tier_role(int(number)).removesuffix(' switch')} switch" if tier else "server")
        y = top + (max(level) - level[tier]) * _ROW_GAP
        folding = f"{fold:,} to a box" if fold > 1 and before == beside - 1 else ""
        colour = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")[before % 4] if level[tier] <= 1 else "#6b7684"
        tiers.append(
            _Tier(title, folding, y, y + 12 + 16 * (before - beside + 1), box_x, min(44, 0.72 * pitch), colour)
        )

    strokes = _strokes(tiers, np.sort(node_box[cables], axis=1))
    size = {"width": _WIDTH, "height": tiers[0].y + _BOX_HEIGHT + _MARGIN, "box_height": _BOX_HEIGHT}
    return render("fabric.svg", name=fabric.name, tiers=tiers, strokes=strokes, **size)


def _strokes(tiers: list[_Tier], ends: Ints) -> list[_Stroke]:
    """One path for each pair of tiers, thinner the more lines it has. Lines within a row are arcs over it."""
    boxes = len(tiers) * _MOST_BOXES
    lines: dict[tuple[int, int], list[str]] = {}
    for pair in np.flatnonzero(np.bincount(ends @ [boxes, 1])).tolist():
        (low, a), (high, b) = (divmod(box, _MOST_BOXES) for box in divmod(pair, boxes))
        x1, y1, x2, y2 = tiers[low].box_x[a], tiers[low].y, tiers[high].box_x[b], tiers[high].y
        peak = y1 - 2 * _ARC_HEIGHT * (abs(x2 - x1) / (_WIDTH - _LABELS)) ** 0.6
        rest = f"Q{(x1 + x2) / 2:.0f} {peak:.0f} {x2:.1f} {y2}" if y1 == y2 else f"L{x2:.1f} {y2 + _BOX_HEIGHT}"
        lines.setdefault((low, high), []).append(f"M{x1:.1f} {y1}{rest}")
    return [
        _Stroke("".join(paths), "#6b7684" if low else tiers[high].colour, min(1.2, 7 / len(paths) ** 0.5))
        for (low, high), paths in sorted(lines.items(), reverse=True)
    ]


def draw_floor(build: Build) -> str:
    """The racks from above, to scale, coloured by what they hold."""
    floor = build.floor
    row, place = floor.position(np.arange(floor.racks))
    holds = (floor.rack_gpus > 0) + 2 * (floor.rack_switches > 0)
    corners = np.stack([place * RACK_WIDTH_M, row * ROW_PITCH_M], axis=1)
    rack = f"h{0.85 * RACK_WIDTH_M:g}v{_RACK_DEPTH_M}h-{0.85 * RACK_WIDTH_M:g}z"
    paths = ["".join(f"M{x:.1f} {y:.1f}{rack}" for x, y in corners[holds == kind]) for kind in (1, 3, 2)]
    width_m, depth_m = floor.racks_per_row * RACK_WIDTH_M, (floor.rows - 1) * ROW_PITCH_M + _RACK_DEPTH_M
    longest_m = build.cabling.length_m.max(initial=0)
    return render(
        "floor.svg",
        name=build.fabric.name,
        floor=floor,
        paths=paths,
        width_m=width_m,
        depth_m=depth_m,
        longest_m=longest_m,
    )
