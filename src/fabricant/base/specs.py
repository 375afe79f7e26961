"""Typed specs: what `name:key=value,...` becomes."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fabricant.base import units
from fabricant.base.errors import InputError, unknown


def _items(value: object) -> object:
    return re.split(r"[x\u00d7/+]", str(value).lower()) if isinstance(value, str | int) else value


Count = Annotated[int, Field(ge=1, le=10**9)]
Counts = Annotated[tuple[Count, ...], BeforeValidator(_items), Field(min_length=1)]
Bytes = Annotated[float, BeforeValidator(units.parse_bytes), Field(gt=0, le=1e18)]
Rate = Annotated[float, BeforeValidator(units.parse_rate), Field(ge=1, le=1e18)]
Seconds = Annotated[float, BeforeValidator(units.parse_seconds), Field(ge=0, le=1e9)]
Ratio = Annotated[float, BeforeValidator(units.parse_ratio), Field(ge=1, le=1000)]
Watts = Annotated[float, BeforeValidator(units.parse_watts), Field(ge=0, le=1e12)]
Amount = Annotated[float, Field(ge=0, le=1e12)]
Share = Annotated[float, BeforeValidator(units.parse_share), Field(ge=1e-6, le=1)]
Fraction = Annotated[float, BeforeValidator(units.parse_share), Field(ge=0, le=1)]


def key(default: Any, meaning: str) -> Any:
    """A spec's key, as `fabricant list` shows it. A default of `...` makes it required."""
    return Field(default, description=meaning)


class Keys(BaseModel):
    """Validated keys, whose errors are fit to show."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def checked(cls, keys: Mapping[str, object], subject: str, advice: str = "") -> Self:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for given in keys:
            if given not in known:
                raise unknown(f"key of {subject[0].lower()}{subject[1:]}:", str(given), known)
        try:
            # As text, YAML's `true` does not pass for the number 1.
            return cls.model_validate({name: str(v) if isinstance(v, bool) else v for name, v in keys.items()})
        except ValidationError as error:
            problem = error.errors()[0]
            at, cause = str(problem["loc"][0]) if problem["loc"] else "", problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "missing":
                cause = f"needs the key '{at}'"
            elif at:
                cause = f"cannot take {at}={keys[at]}: {cause[0].lower()}{cause[1:]}"
            raise InputError(f"{subject} {cause}.{advice}") from None


class Spec(Keys):
    """Keys under a name. A subclass's docstring is its entry in `fabricant list`."""

    name: ClassVar[str]
    example: ClassVar[str]
    in_place_of: ClassVar[Mapping[str, set[str]]] = {}  # for a key, the others that say the same thing

    @classmethod
    def with_defaults(cls, keys: Mapping[str, object], defaults: Mapping[str, object]) -> dict[str, object]:
        """The keys, with those defaults that they neither repeat nor stand in place of."""
        covered = {*keys, *(default for default, others in cls.in_place_of.items() if keys.keys() & others)}
        return {**keys, **{name: value for name, value in defaults.items() if name not in covered}}

    @classmethod
    def from_keys(cls, keys: Mapping[str, object]) -> Self:
        return cls.checked(keys, cls.name, f" Example: {cls.example}")


def plain_keys(typed: Iterable[tuple[object, object]], where: object) -> dict[str, object]:
    """Keys by their proper names, each given once."""
    keys: dict[str, object] = {}
    for given, value in typed:
        name = str(given).strip().lower().replace("-", "_")
        if name in keys:
            raise InputError(f"'{where}' gives the key '{name}' twice. Keep one.")
        keys[name] = value
    return keys


def split_spec(text: str) -> tuple[str, dict[str, object]]:
    """The name and keys of `name:key=value,...`. A comma that no `key=` follows belongs to the value."""
    name, _, rest = text.partition(":")
    items = filter(str.strip, re.split(r",(?=\s*[\w-]+\s*=)", rest.strip().removesuffix(",")))
    keys = plain_keys(((item.partition("=")[0], item.partition("=")[2].strip()) for item in items), text)
    if empty := [given for given, value in keys.items() if not value]:
        raise InputError(f"'{empty[0]}' in '{text}' has no value. Write it as key=value.")
    return name.strip().lower(), keys
