"""What every answer can do."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl


class Tabular(ABC):
    @abstractmethod
    def table(self) -> "pl.DataFrame":
        """The main figures, which a notebook shows."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`."""

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def _pick(self, names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names.split()}
