"""Fills the templates. Every value is escaped unless a template says otherwise."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from fabricant.base import units


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fabricant.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "seconds": units.format_seconds,
        "bytes": units.format_bytes,
        "usd": units.format_usd,
        "watts": units.format_watts,
        "counted": units.counted,
        "commas": "{:,}".format,
        "percent": "{:.1%}".format,
    }
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
