"""The building that a fabric goes into, and the terms on which it is run."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from fabricant.base.specs import Amount, Count, Spec, Watts, key
from fabricant.base.units import parse_share

HOURS_A_YEAR = 8766


class Site(Spec):
    """Racks, cabling and running costs."""

    name = "site"
    example = "rack_power=30kW,rack_units=42,years=4"

    rack_power: Watts | None = key(
        None, "the most that a rack may draw; default: 45kW, or that of the server's own rack"
    )
    rack_units: Annotated[int, Field(ge=1, le=100)] = key(48, "the height of a rack")
    racks_per_row: Count | None = key(None, "default: as makes the floor square")
    cabling: Literal["floor", "paper"] = key("floor", "by the floor plan with breakouts, or by the ZCube paper's rule")
    spares: Annotated[float, BeforeValidator(parse_share), Field(ge=0, le=1)] = key(
        0.0, "extra parts to order, such as 2%"
    )
    years: Annotated[float, Field(gt=0, le=100)] = key(5.0, "of service")
    electricity: Amount = key(0.1, "dollars a kilowatt-hour")
    pue: Annotated[float, Field(ge=1, le=10)] = key(1.3, "the building's power over its equipment's")

    def electricity_usd(self, watts: float) -> float:
        """Over the years of service, at full power."""
        return watts / 1e3 * self.pue * HOURS_A_YEAR * self.years * self.electricity

    def describe_running_costs(self) -> str:
        return f"Service is {self.years:g} years at full power, ${self.electricity:g} a kWh and PUE {self.pue:g}."
