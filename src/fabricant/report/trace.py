"""A run in the Trace Event format, which Perfetto and chrome://tracing open."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fabricant.analysis.explanation import transfer_name
from fabricant.analysis.outputs import SERIES
from fabricant.analysis.result import Result
from fabricant.formats.text import write_text
from fabricant.report.run_charts import telling_arcs
from fabricant.traffic.schedule import Op

MOST_SLICES, MOST_LINKS = 100_000, 100
_OPERATIONS = 1


def write_trace(result: Result, path: str | os.PathLike[str]) -> None:
    """The longest operations as slices, and with telemetry the most telling links as counters."""
    events = [*_operations(result), *_links(result)]
    write_text(Path(path), json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}, separators=(",", ":")))


def _process(number: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": "process_name", "pid": number, "args": {"name": name}}


def _operations(result: Result) -> Iterator[dict[str, Any]]:
    """Operations overlap, so each is an asynchronous slice."""
    run, schedule, origin_s = result.run, result.traffic.schedule, result.run.start_s.min()
    chosen = np.sort(np.argsort(-run.duration_s, kind="stable")[: min(MOST_SLICES, np.count_nonzero(run.duration_s))])
    left_out = np.count_nonzero(run.duration_s) - len(chosen)
    yield _process(_OPERATIONS, "Operations" + f" (without the {left_out:,} shortest)" * bool(left_out))
    finished = run.finished
    for operation in chosen.tolist():
        phase = schedule.phases[schedule.phase[operation]]
        details: dict[str, Any] = {"finished": bool(finished[operation])}
        if schedule.kind[operation] != Op.COMPUTE:
            size_bytes = schedule.size_bytes[operation] * schedule.repeats[operation]
            details |= {"transfer": transfer_name(result.fabric, schedule, operation), "bytes": size_bytes}
            for name in ("resent", "reordered", "timeouts") * bool(run.packets):
                details[name] = int(getattr(run.packets, name)[operation])
        common = {"name": phase, "cat": phase, "pid": _OPERATIONS, "tid": _OPERATIONS, "id": operation}
        start_us = 1e6 * (run.start_s[operation] - origin_s)
        yield common | {"ph": "b", "ts": round(start_us, 3), "args": details}
        yield common | {"ph": "e", "ts": round(start_us + 1e6 * run.duration_s[operation], 3)}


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
