"""A build as tables for those who order and install it."""

import numpy as np
import polars as pl

from fabricant.base.arrays import Ints, labels
from fabricant.base.units import GBPS
from fabricant.physical.build import Build


def parts_sheet(build: Build) -> pl.DataFrame:
    return pl.DataFrame(build.rows())


def cable_sheet(build: Build) -> pl.DataFrame:
    """One row for each link. A port is its cage, and its lane after a slash if the cage is split. Rows that have the
    same `cable` number are legs of one breakout cable."""
    cabling, floor = build.cabling, build.floor
    names, parts = (
        pl.Series(build.fabric.node_names()),
        pl.Series([part.name for part in cabling.parts] + [None], dtype=pl.String),
    )
    cage, lane = cabling.ports()
    columns: dict[str, object] = {}
    for end, side in enumerate("ab"):
        node = cabling.ends[:, end]
        lanes = ("/" + _text(lane[:, end] + 1)).scatter(np.flatnonzero(cabling.split[:, end] == 1), "")
        columns |= {
            side: names.gather(node),
            f"port_{side}": "p" + _text(cage[:, end] + 1) + lanes,
            f"rack_{side}": floor.node_rack[node] + 1,
            f"height_{side}_u": np.ceil(floor.node_unit[node]).astype(int),
        }
    own = np.where(cabling.assembly < 0, np.arange(len(cabling.assembly)), -1)
    _, first, cable = np.unique(labels(cabling.assembly, own), return_index=True, return_inverse=True)
    return pl.DataFrame(
        columns
        | {
            "gbps": cabling.rate_bytes_s / GBPS,
            "length_m": cabling.length_m,
            "cable": labels(first[cable]) + 1,
            "part": parts.gather(cabling.link_part),
            "optic_a": parts.gather(cabling.end_optic[:, 0]),
            "optic_b": parts.gather(cabling.end_optic[:, 1]),
        }
    )


def rack_sheet(build: Build) -> pl.DataFrame:
    floor, rack = build.floor, np.arange(build.floor.racks)
    row, place = floor.position(rack)
    contents = {"gpus": floor.rack_gpus, "switches": floor.rack_switches, "units": floor.rack_units.astype(int)}
    return pl.DataFrame(
        {"rack": rack + 1, "row": row + 1, "place": place + 1, **contents, "budget_w": floor.rack_watts.round()}
    )


def _text(numbers: Ints) -> pl.Series:
    return pl.Series(numbers).cast(pl.String)


SHEETS = {"parts": parts_sheet, "cables": cable_sheet, "racks": rack_sheet}
