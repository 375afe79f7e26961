"""What `describe` says of a fabric."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fabricant.analysis.bounds import allgather_bound_bytes_s
from fabricant.analysis.structure import mean_path_links
from fabricant.analysis.tabular import Tabular
from fabricant.fabric.graph import Fabric, Node
from fabricant.physical.parts import PartsList, parts_list


@dataclass(frozen=True)
class Description(Tabular):
    fabric: Fabric
    parts: PartsList
    mean_path_links: float | None
    allgather_bound_gbytes_s: float | None

    @property
    def gpus(self) -> int:
        return self.fabric.gpus

    @property
    def switches(self) -> int:
        return self.fabric.switches

    @property
    def links(self) -> int:
        return self.fabric.cables

    @property
    def cost_usd(self) -> float:
        return self.parts.cost_usd

    @property
    def power_w(self) -> float:
        return self.parts.power_w

    @property
    def switches_by_role(self) -> dict[str, int]:
        tiers, counts = np.unique(self.fabric.node_tier[self.fabric.node_kind == Node.SWITCH], return_counts=True)
        return {self.fabric.tier_role(int(tier)): int(count) for tier, count in zip(tiers, counts, strict=True)}

    @property
    def assumptions(self) -> tuple[str, ...]:
        return self.fabric.choices + self.parts.assumptions

    def table(self) -> pl.DataFrame:
        """The parts list."""
        return pl.DataFrame(self.parts.rows())

    def to_dict(self) -> dict[str, Any]:
        keys = (
            "gpus switches links switches_by_role mean_path_links allgather_bound_gbytes_s cost_usd power_w assumptions"
        )
        return {"name": self.fabric.name, **self._pick(keys), "parts": self.parts.rows()}


def describe_fabric(fabric: Fabric) -> Description:
    bound_bytes_s = allgather_bound_bytes_s(fabric)
    return Description(fabric, parts_list(fabric), mean_path_links(fabric), bound_bytes_s and bound_bytes_s / 1e9)
