"""The Balanced Sparse Trees that a switch can build."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from fabricant.analysis.tabular import Tabular
from fabricant.base.units import GBPS
from fabricant.fabric.catalogue import Catalogue
from fabricant.physical.selection import part_for
from fabricant.physical.switches import fitting_for
from fabricant.topologies.bst import BalancedSparseTree

COST_ASSUMPTION = (
    "Costs are for the full design without a floor plan: copper from each NIC to its leaf, and optics over 100 m of "
    "fibre between switches. `describe` gives a design's cost on a floor."
)
_UPLINK_M = 100


@dataclass(frozen=True)
class SparseDesigns(Tabular):
    rows: list[dict[str, Any]]  # smallest first

    def table(self) -> pl.DataFrame:
        return pl.DataFrame(self.rows)

    def to_dict(self) -> dict[str, Any]:
        return {"designs": self.rows, "assumptions": [COST_ASSUMPTION]}


def sparse_designs(family: BalancedSparseTree, catalogue: Catalogue) -> SparseDesigns:
    servers = family.servers(catalogue)
    radix, port_bytes_s = family.silicon(servers)
    switch = fitting_for(catalogue, {port_bytes_s: radix}, radix * port_bytes_s)
    optic = part_for(catalogue, "optic", switch.cage_bytes_s, _UPLINK_M)
    copper = part_for(catalogue, "copper", switch.cage_bytes_s)
    # Each NIC has one link down from its leaf and one up.
    cages_usd = (copper.usd + 2 * optic.usd) / switch.split(port_bytes_s)
    nic_usd = part_for(catalogue, "nic", port_bytes_s).usd + cages_usd + part_for(catalogue, "fibre", 0, _UPLINK_M).usd
    other_keys = f",nic={port_bytes_s / GBPS:g}G" * bool(family.nic) + f",server={family.server}" * (
        "server" in family.model_fields_set
    )
    rows = []
    for layout in family.layouts(radix):
        design, nics = layout.design, layout.most_nics
        gpus, cost_usd = servers.gpus_for(nics), nics * nic_usd + layout.switches(nics) * switch.model.usd
        if gpus >= (family.gpus or 1):
            rows.append(
                {"spec": f"bst:v={design.v},k={design.k},radix={radix}{other_keys}", "v": design.v, "k": design.k}
                | {"gpus": gpus, "switches": layout.switches(nics), "moore_share": layout.moore_share}
                | {"cost_usd": cost_usd, "cost_per_gpu_usd": cost_usd / gpus, "construction": design.construction}
            )
    return SparseDesigns(sorted(rows, key=lambda row: (row["gpus"], row["k"])))
