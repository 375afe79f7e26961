"""Plotly figures of one run."""

from html import escape
from typing import Any

import numpy as np

from fabricant.analysis.calibration import CheckedRun
from fabricant.analysis.explanation import transfer_name
from fabricant.analysis.outputs import telemetry_of
from fabricant.analysis.result import Result
from fabricant.base.arrays import Ints, labels, rank_within
from fabricant.report.charts import COLOURS, blank_figure, time_unit
from fabricant.traffic.schedule import Op

_LINES = 5
_MOST_POINTS = 2000
_ALL_LINKS = {"color": "#9aa5b1", "width": 1.5, "dash": "dot"}


def telling_arcs(result: Result, count: int) -> Ints:
    """Those most worth a look: the worst of each role in turn, by losses and marks, queues, pauses and load."""
    fabric, run = result.fabric, result.run
    keys = [run.busy_s]
    if packets := run.packets:
        keys += [
            packets.peak_queue_bytes + packets.paused_s * fabric.arc_goodput_bytes_s,
            packets.marks + packets.trims + packets.drops,
        ]
    arcs = np.lexsort(keys)[::-1]
    arcs = arcs[run.busy_s[arcs] >= 0.05 * run.busy_s.max(initial=0)] if run.busy_s.any() else arcs[:0]
    ends = [
        column[end[arcs]]
        for end in (fabric.arc_tail, fabric.arc_head)
        for column in (fabric.node_kind, fabric.node_tier)
    ]
    return arcs[np.sort(np.argsort(rank_within(labels(*ends)), kind="stable")[:count])]


def link_figures(result: Result) -> dict[str, Any]:
    """Load, queue, marks, trims, drops and pauses over time, by title. What never happened has no figure."""
    telemetry, arcs, fabric = telemetry_of(result.run), telling_arcs(result, _LINES), result.fabric
    edges_s = np.append(telemetry.end_s[0] - telemetry.length_s[0], telemetry.end_s) - result.run.start_s.min()
    (unit, unit_s), length_s = time_unit(edges_s[-1]), np.maximum(telemetry.length_s, 1e-15)[:, None]
    used = np.flatnonzero(result.run.busy_s)
    series = {
        "Load": (100 * telemetry.load, "% of the link's rate"),
        "Queue depth": (telemetry.queue_bytes / 1e3, "kB, deepest in each interval"),
        "Marks": (telemetry.marks / length_s * 1e-6, "packets a µs"),
        "Trims": (telemetry.trims / length_s * 1e-6, "packets a µs"),
        "Drops": (telemetry.drops / length_s * 1e-6, "packets a µs"),
        "Pauses": (100 * np.minimum(1, telemetry.paused_s / length_s), "% of the time"),
    }
    figures = {}
    for title, (values, axis) in series.items():
        if not values.any():
            continue
        figure = figures[title] = _axes(f"Time since the first start ({unit})", axis)
        # The same links in every figure, with the worst by this one's own measure.
        shown = dict.fromkeys([*arcs.tolist(), int(np.argmax(values.sum(axis=0)))])
        lines = [
            (escape(fabric.arc_name(arc)), values[:, arc], {"color": colour, "width": 1.5})
            for arc, colour in zip(shown, COLOURS, strict=False)
        ]
        for name, line, style in [*lines, ("Mean of links in use", values[:, used].mean(axis=1), _ALL_LINKS)]:
            if line.any():
                figure.add_scatter(
                    name=name,
                    x=edges_s / unit_s,
                    y=np.append(line, line[-1]),
                    mode="lines",
                    line=style | {"shape": "hv"},
                )
    return figures


def flow_figures(result: Result) -> dict[str, Any]:
    """Completion times, and from the packet engine each flow's retransmissions and reordering, by title."""
    run, schedule = result.run, result.traffic.schedule
    order = np.flatnonzero((schedule.kind != Op.COMPUTE) & run.finished)
    if not len(order):
        return {}
    order = order[np.argsort(run.duration_s[order], kind="stable")]
    places = np.unique(np.linspace(0, len(order) - 1, _MOST_POINTS).round().astype(int))
    unit, unit_s = time_unit(run.duration_s[order[-1]])
    axis, figures = f"Completion time ({unit})", {}
    if len(order) > 1:
        figure = figures["Completion times"] = _axes(axis, "% of transfers finished")
        times = run.duration_s[order[places]] / unit_s
        figure.add_scatter(
            x=[times[0], *times],
            y=[0, *(100 * (places + 1) / len(order))],
            mode="lines",
            line={"color": COLOURS[0], "shape": "hv"},
        )
    for title, name, colour in (("Retransmissions", "resent", 3), ("Reordering", "reordered", 2)) * bool(run.packets):
        if (counts := getattr(run.packets, name))[order].any():
            shown = np.union1d(order[places], order[np.argsort(counts[order])[-20:]])
            figure = figures[title] = _axes(axis, "packets sent again" if name == "resent" else "packets out of order")
            figure.add_scatter(
                x=run.duration_s[shown] / unit_s,
                y=counts[shown],
                text=[escape(transfer_name(result.fabric, schedule, operation)) for operation in shown],
                mode="markers",
                marker={"color": COLOURS[colour], "size": 6, "opacity": 0.6},
                hovertemplate="%{text}: %{y}<extra></extra>",
            )
    return figures


def calibration_figure(run: CheckedRun) -> Any:
    """A valid run's bus bandwidth, measured and expected, with the least that passes where it is judged."""
    figure, bus_gbytes = _axes("Message size (bytes)", "Bus bandwidth (GB/s)"), run.size_bytes * run.bus_share / 1e9
    figure.update_xaxes(type="log", tickformat="~s")
    expected, judged = bus_gbytes / np.maximum(run.predicted_s, 1e-12), run.judged
    figure.add_scatter(
        name="Measured", x=run.size_bytes, y=bus_gbytes / run.measured_s, mode="markers", marker_color=COLOURS[3]
    )
    figure.add_scatter(
        name="Expected", x=run.size_bytes, y=expected, text=run.algorithms, mode="lines", line_color=COLOURS[0]
    )
    least = expected[judged] * (1 - run.tolerance)
    figure.add_scatter(name="Median must reach", x=run.size_bytes[judged], y=least, mode="lines", line=_ALL_LINKS)
    return figure


def _axes(x_title: str, y_title: str) -> Any:
    return blank_figure(
        280,
        xaxis={"title": x_title, "automargin": True},
        yaxis={"title": y_title, "automargin": True, "rangemode": "tozero"},
    )
