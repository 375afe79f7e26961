"""Which network should this GPU cluster have?

Names are imported on first use, so that `fabricant --help` does not wait for numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fabricant.analysis.description import Description as Description
    from fabricant.analysis.result import Result as Result
    from fabricant.api.calls import compare as compare
    from fabricant.api.calls import describe as describe
    from fabricant.api.calls import designs as designs
    from fabricant.api.calls import export as export
    from fabricant.api.calls import grow as grow
    from fabricant.api.calls import model as model
    from fabricant.api.calls import simulate as simulate
    from fabricant.api.listing import listing as listing
    from fabricant.api.loading import load_fabric as load_fabric
    from fabricant.base.errors import InputError as InputError
    from fabricant.engines.flow.simulator import FlowSimulator as FlowSimulator
    from fabricant.fabric.graph import Fabric as Fabric
    from fabricant.planning.comparison import Comparison as Comparison
    from fabricant.report.charts import cost_figure as cost_figure
    from fabricant.report.charts import time_figure as time_figure
    from fabricant.report.drawing import draw as draw
    from fabricant.report.drawing import draw_floor as draw_floor
    from fabricant.report.page import write_report as write_report
    from fabricant.traffic.schedule import Op as Op
    from fabricant.traffic.schedule import Schedule as Schedule
    from fabricant.traffic.schedule import ScheduleBuilder as ScheduleBuilder

_HOMES = {
    "analysis.description": ["Description"],
    "analysis.result": ["Result"],
    "api.calls": ["compare", "describe", "designs", "export", "grow", "model", "simulate"],
    "api.listing": ["listing"],
    "api.loading": ["load_fabric"],
    "base.errors": ["InputError"],
    "engines.flow.simulator": ["FlowSimulator"],
    "fabric.graph": ["Fabric"],
    "planning.comparison": ["Comparison"],
    "report.charts": ["cost_figure", "time_figure"],
    "report.drawing": ["draw", "draw_floor"],
    "report.page": ["write_report"],
    "traffic.schedule": ["Op", "Schedule", "ScheduleBuilder"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
