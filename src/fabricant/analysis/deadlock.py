"""Whether a lossless fabric can deadlock under a routing."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from fabricant.analysis.tabular import Tabular
from fabricant.fabric.graph import Fabric
from fabricant.routing.lanes import Lanes
from fabricant.routing.policy import Policy


@dataclass(frozen=True, repr=False)
class DeadlockCheck(Tabular):
    fabric: Fabric
    policy: Policy
    assigned: Lanes

    def __repr__(self) -> str:
        return f"<DeadlockCheck of {self.fabric.name} under {self.policy.lb}: lanes={self.lanes}>"

    @property
    def lanes(self) -> int:
        return self.assigned.count

    @property
    def deadlock_free(self) -> bool:
        """On one lane."""
        return self.lanes == 1

    @property
    def cycle(self) -> list[str]:
        return [self.fabric.arc_name(arc) for arc in self.assigned.cycle]

    def table(self) -> pl.DataFrame:
        """The lane rule: a packet moves up a lane where it turns to a link of its group with no higher rank."""
        fabric, names = self.fabric, pl.Series(self.fabric.node_names())
        columns = {"from": names.gather(fabric.arc_tail), "to": names.gather(fabric.arc_head)}
        return pl.DataFrame(columns | {"group": self.assigned.group, "rank": self.assigned.rank}).filter(
            fabric.between_switches
        )

    def to_dict(self) -> dict[str, Any]:
        return {"fabric": self.fabric.name, "lb": self.policy.lb, **self._pick("deadlock_free lanes cycle")}
