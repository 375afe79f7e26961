"""A run in the Trace Event format, which Perfetto and chrome://tracing open."""

import json
import os
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from fabricant.analysis.explanation import transfer_name
from fabricant.analysis.outputs import SERIES
from fabricant.analysis.result import Result
from fabricant.base.arrays import largest_first
from fabricant.formats.text import write_text
from fabricant.report.run_charts import telling_arcs
from fabricant.traffic.schedule import ENDLESS_BYTES, Op

MOST_SLICES, MOST_LINKS = 100_000, 100
_OPERATIONS, _FIRST_TRACK = 1, 1000  # tracks are numbered clear of the links' processes


def write_trace(result: Result, path: str | os.PathLike[str]) -> None:
    """The longest operations as slices, and with telemetry the most telling links as counters."""
    events = [*_operations(result), *_links(result)]
    write_text(Path(path), json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}, separators=(",", ":")))


def _process(number: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": "process_name", "pid": number, "args": {"name": name}}


def _operations(result: Result) -> Iterator[dict[str, Any]]:
    """Slices on one track may not overlap, so each goes on the track that has been free for longest."""
    run, schedule, finished = result.run, result.traffic.schedule, result.run.finished
    chosen = largest_first(run.duration_s)[:MOST_SLICES]
    left_out = np.count_nonzero(run.duration_s) - len(chosen)
    yield _process(_OPERATIONS, "Operations" + f" (without the {left_out:,} shortest)" * bool(left_out))
    start_ns, end_ns = (np.round(1e9 * (times_s - run.start_s.min())) for times_s in (run.start_s, run.finish_s))
    tracks: dict[str, list[tuple[float, int]]] = {phase: [] for phase in schedule.phases}
    numbers = count(_FIRST_TRACK)
    for operation in chosen[np.lexsort((chosen, start_ns[chosen]))].tolist():
        name = phase = schedule.phases[schedule.phase[operation]]
        if tracks[phase] and tracks[phase][0][0] <= start_ns[operation]:
            track = heappop(tracks[phase])[1]
        else:
            track = next(numbers)
            yield {"ph": "M", "name": "thread_name", "pid": _OPERATIONS, "tid": track, "args": {"name": phase}}
        heappush(tracks[phase], (end_ns[operation], track))
        details: dict[str, Any] = {"finished": bool(finished[operation])}
        if schedule.kind[operation] != Op.COMPUTE:
            name = transfer_name(result.fabric, schedule, operation)
            size_bytes = schedule.size_bytes[operation] * schedule.repeats[operation]
            details["bytes"] = "endless" if size_bytes == ENDLESS_BYTES else size_bytes
            for counter in ("resent", "reordered", "timeouts") * bool(run.packets):
                details[counter] = int(getattr(run.packets, counter)[operation])
        times_us = {"ts": start_ns[operation] / 1e3, "dur": (end_ns[operation] - start_ns[operation]) / 1e3}
        yield {"ph": "X", "name": name, "cat": phase, "pid": _OPERATIONS, "tid": track, **times_us, "args": details}


def _links(result: Result) -> Iterator[dict[str, Any]]:
    if not result.run.packets or not (telemetry := result.run.packets.telemetry):
        return
    edges_us = 1e6 * (np.append(telemetry.end_s - telemetry.length_s, telemetry.end_s[-1]) - result.run.start_s.min())
    for process, arc in enumerate(telling_arcs(result, MOST_LINKS), _OPERATIONS + 1):
        yield _process(process, result.fabric.arc_name(arc))
        for name in SERIES:
            if (values := getattr(telemetry, name)[:, arc]).any():
                for time_us, value in zip(edges_us.round(3).tolist(), [*values.tolist(), 0], strict=True):
                    yield {
                        "ph": "C",
                        "name": name,
                        "pid": process,
                        "ts": abs(time_us),
                        "args": {"value": float(f"{value:.6g}")},
                    }
