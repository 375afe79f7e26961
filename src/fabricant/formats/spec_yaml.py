"""A spec as YAML: its keys beside `family:`, `workload:` or `name:`, or nested under the name."""

from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from fabricant.base.errors import InputError
from fabricant.base.specs import plain_keys
from fabricant.formats.text import read_text

_NAME_KEYS = ("family", "workload", "name")


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def read_yaml(path: Path) -> object:
    text = read_text(path)
    try:
        return YAML(typ="safe").load(text)
    except (YAMLError, RecursionError, ValueError, KeyError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{where} is not valid YAML: {getattr(error, 'problem', None) or error}.") from None


def read_spec_yaml(path: Path) -> tuple[str, dict[str, object]]:
    document = read_yaml(path)
    if isinstance(document, dict):
        name, keys = next(iter(document.items()), ("", None))
        if len(document) != 1 or not isinstance(keys, dict):
            keys = plain_keys(document.items(), path)
            name = next((keys.pop(key) for key in _NAME_KEYS if key in keys), None)
        if name:
            return str(name).lower(), plain_keys((item for item in keys.items() if item[1] is not None), path)
    raise InputError(f"{path} names no family or workload. Start it with a line such as 'family: fat-tree'.")
