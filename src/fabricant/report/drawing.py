"""An SVG drawing of any fabric: servers at the bottom and a row for each tier, folded so that any size stays legible."""

from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import Floats, Ints, ceil_div, rank_within
from fabricant.base.units import counted
from fabricant.fabric.graph import Fabric, Link, Node
from fabricant.report.templating import render

_WIDTH, _LABELS, _ROW_GAP, _BOX_HEIGHT, _MARGIN = 880, 150, 84, 18, 14
_MOST_BOXES = 32
_MOST_SERVER_BOXES = 16


class _Row(NamedTuple):
    title: str
    folding: str
    y: float
    box_x: Floats
    box_width: float


class _Stroke(NamedTuple):
    path: str
    role: str
    width: float


def draw(fabric: Fabric) -> str:
    """The fabric as SVG. A box stands for a run of neighbouring servers or switches, and a line for their cables."""
    server = np.zeros(fabric.nodes, np.int64)
    gpu, nic = fabric.link_ends[fabric.link_kind == Link.HOST].T
    server[nic] = fabric.gpu_server[gpu]
    is_switch = fabric.node_kind == Node.SWITCH
    tiers = np.union1d(0, fabric.node_tier[is_switch])
    node_row = np.searchsorted(tiers, fabric.node_tier)
    place = np.where(is_switch, rank_within(np.where(is_switch, node_row, -1)), server)

    rows, node_box = [], np.zeros(fabric.nodes, np.int64)
    for index, tier in enumerate(tiers):
        count = int(np.count_nonzero(is_switch & (node_row == index)) if tier else fabric.gpu_server.max() + 1)
        fold = ceil_div(count, _MOST_BOXES if tier else _MOST_SERVER_BOXES)
        node_box[node_row == index] = index * _MOST_BOXES + place[node_row == index] // fold
        boxes = ceil_div(count, fold)
        pitch = (_WIDTH - _LABELS) / boxes
        title = counted(count, f"{fabric.tier_role(int(tier)).removesuffix(' switch')} switch" if tier else "server")
        y = _MARGIN + (len(tiers) - 1 - index) * _ROW_GAP
        box_x = _LABELS + pitch * (np.arange(boxes) + 0.5)
        rows.append(_Row(title, f"{fold:,} to a box" if fold > 1 else "", y, box_x, min(44, 0.72 * pitch)))

    ends = np.sort(node_box[fabric.link_ends[fabric.link_kind == Link.CABLE]], axis=1)
    height = rows[0].y + _BOX_HEIGHT + 2 * _MARGIN
    return render(
        "fabric.svg",
        name=fabric.name,
        rows=rows,
        strokes=_strokes(rows, ends),
        width=_WIDTH,
        height=height,
        box_height=_BOX_HEIGHT,
    )


def _strokes(rows: list[_Row], ends: Ints) -> list[_Stroke]:
    """One path for each pair of rows, thinner the more lines it has."""
    boxes = len(rows) * _MOST_BOXES
    lines: dict[tuple[int, int], list[str]] = {}
    for pair in np.unique(ends @ [boxes, 1]).tolist():
        (low, a), (high, b) = (divmod(box, _MOST_BOXES) for box in divmod(pair, boxes))
        x1, x2, y = rows[low].box_x[a], rows[high].box_x[b], rows[low].y
        rest = (
            f"Q{(x1 + x2) / 2:.0f} {y - 2 * _MARGIN} {x2:.1f} {y}"
            if low == high
            else f"L{x2:.1f} {rows[high].y + _BOX_HEIGHT}"
        )
        lines.setdefault((low, high), []).append(f"M{x1:.1f} {y}{rest}")
    return [
        _Stroke("".join(paths), "switch" if low else "nic" if high <= 1 else "far-nic", min(1.2, 7 / len(paths) ** 0.5))
        for (low, high), paths in sorted(lines.items(), reverse=True)
    ]
