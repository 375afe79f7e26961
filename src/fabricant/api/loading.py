"""Names and files to objects."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from fabricant.base.errors import InputError, unknown
from fabricant.base.specs import Spec, split_spec
from fabricant.fabric.graph import Fabric
from fabricant.formats.fabric_csv import read_fabric_csv
from fabricant.formats.flows_csv import read_flows_csv
from fabricant.formats.hf_config import read_hf_config
from fabricant.formats.size_cdf import read_size_cdf
from fabricant.formats.spec_yaml import read_spec_yaml
from fabricant.topologies import FAMILIES
from fabricant.traffic.schedule import Schedule
from fabricant.traffic.sizes import DISTRIBUTIONS
from fabricant.workloads import WORKLOADS
from fabricant.workloads.given import GivenSchedule
from fabricant.workloads.job import Runnable
from fabricant.workloads.model import Model, presets

Name = str | os.PathLike[str]
FabricLike = Name | Fabric
WorkloadLike = Name | Schedule
Loaded = TypeVar("Loaded")
SpecType = TypeVar("SpecType", bound=Spec)


def load_fabric(fabric: FabricLike, **defaults: object) -> Fabric:
    """A fabric from a spec, a YAML file of its keys or a CSV file of cables. `defaults` are keys that it may leave out."""
    if isinstance(fabric, Fabric):
        return fabric
    if (path := _file(fabric, FAMILIES)) and not _is_yaml(path):
        return read_fabric_csv(path)
    return _spec(fabric, "family", FAMILIES, defaults).build(os.fspath(fabric))


def load_workload(workload: WorkloadLike, fabric: Fabric, **defaults: object) -> Runnable:
    """A workload from a spec, a YAML file of its keys, or a CSV file of flows between the fabric's endpoints."""
    if isinstance(workload, Schedule):
        return GivenSchedule(workload)
    if (path := _file(workload, WORKLOADS)) and not _is_yaml(path):
        return GivenSchedule(read_flows_csv(path, fabric))
    return _spec(workload, "workload", WORKLOADS, defaults)


def load_model(model: Name) -> Model:
    """A model from a preset's name, a config.json, or the folder that holds one."""
    return _preset_or_file(
        model, "model", presets(), lambda path: read_hf_config(path / "config.json" if path.is_dir() else path)
    )


def files_named(name: Name) -> list[str]:
    """Everything in a fabric's or workload's name that could be the path of an input."""
    text = os.fspath(name)
    return [text, *(item.partition("=")[2] for item in text.split(","))]


def _preset_or_file(name: Name, what: str, known: Mapping[str, Loaded], read: Callable[[Path], Loaded]) -> Loaded:
    if path := _file(name, known):
        return read(path)
    if (text := os.fspath(name)).lower() not in known:
        raise unknown(what, text, known)
    return known[text.lower()]


def _file(name: Name, known: Mapping[str, object]) -> Path | None:
    """The path that a name means, or None if it is a spec or a preset."""
    text = os.path.expanduser(name)  # noqa: PTH111
    head = text.partition(":")[0].strip().lower()
    if isinstance(name, str) and head in known:
        return None
    looks_like_path = not isinstance(name, str) or "/" in head or Path(head).suffix[1:].isalpha()
    return Path(text) if looks_like_path or os.path.exists(text) else None  # noqa: PTH110


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


_KEY_LOADERS: dict[str, Callable[[Name], object]] = {
    "model": load_model,
    "cdf": lambda name: _preset_or_file(name, "size distribution", DISTRIBUTIONS, read_size_cdf),
}


def _spec(given: Name, what: str, known: Mapping[str, type[SpecType]], defaults: Mapping[str, object]) -> SpecType:
    path = _file(given, known)
    name, keys = read_spec_yaml(path) if path else split_spec(os.fspath(given))
    try:
        if name not in known:
            raise unknown(what, name, known)
        for key in keys.keys() & _KEY_LOADERS.keys() & known[name].model_fields.keys():
            beside = path and path.parent / str(keys[key])
            keys[key] = _KEY_LOADERS[key](beside if beside and beside.exists() else str(keys[key]))
        return known[name].from_keys(known[name].with_defaults(keys, defaults))
    except InputError as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None
