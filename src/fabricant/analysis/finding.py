"""A failure that a run shows."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal[
    "elephant", "polarization", "collision", "incast", "asymmetry", "reordering",
    "starvation", "oversubscription", "placement"
]  # fmt: skip

# One load is clearly above another at this ratio.
CLEARLY = 1.15
MOST_NAMED = 4


@dataclass(frozen=True)
class Finding:
    mode: Mode
    evidence: str
    links: tuple[str, ...] = ()
    flows: tuple[str, ...] = ()
    remedy: str = ""
    victim: int = -1  # the operation that shows it
    arc: int = -1  # the worst
    excess: float = 1.0  # its load over what it should be
