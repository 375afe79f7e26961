"""A spec as YAML: its keys beside `family:`, `workload:` or `name:`, or nested under the name."""

from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from fabricant.base.errors import InputError
from fabricant.base.specs import key_name
from fabricant.formats.text import read_text

_NAME_KEYS = ("family", "workload", "name")


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def read_yaml(path: Path) -> object:
    try:
        return YAML(typ="safe").load(read_text(path))
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{where} is not valid YAML: {getattr(error, 'problem', None) or error}.") from None


def read_spec_yaml(path: Path) -> tuple[str, dict[str, object]]:
    document = read_yaml(path)
    if isinstance(document, dict):
        name, keys = next(iter(document.items()), ("", None))
        if len(document) != 1 or not isinstance(keys, dict):
            keys = {key_name(str(key)): value for key, value in document.items()}
            name = next((keys.pop(key) for key in _NAME_KEYS if key in keys), None)
        if name:
            return str(name).lower(), {key_name(str(key)): value for key, value in keys.items() if value is not None}
    raise InputError(f"{path} names no family or workload. Start it with a line such as 'family: fat-tree'.")
