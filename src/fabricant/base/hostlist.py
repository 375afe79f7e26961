"""Slurm's host lists, such as `node[01-04,07],login`."""

import math
import re
from itertools import product

from fabricant.base.errors import InputError

MOST_HOSTS = 2**20
_RANGE = r"\d{1,18}(?:-\d{1,18})?"
_NAME = re.compile(rf"(?:[^\[\],]|\[{_RANGE}(?:,{_RANGE})*\])+")


def expand_hosts(text: str) -> list[str]:
    """Zero padding is kept, and several brackets in a name multiply out."""
    tidy = re.sub(r"\s+", ",", re.sub(r"\s*([,-])\s*", r"\1", text.strip()))
    if not (names := _NAME.findall(tidy)) or _NAME.sub("", tidy).strip(","):
        raise InputError(f"'{text[:80]}' is not a host list such as node[01-04,07].")
    hosts: list[str] = []
    for name in names:
        pieces = re.split(r"[\[\]]", name)
        groups = [[_bounds(span, name) for span in piece.split(",")] for piece in pieces[1::2]]
        if len(hosts) + math.prod(sum(len(numbers) for numbers, _ in group) for group in groups) > MOST_HOSTS:
            raise InputError(f"'{text[:80]}' has more than {MOST_HOSTS:,} hosts, which is the limit.")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{n:0{width}}" for numbers, width in group for n in numbers] for group in groups]
        hosts += map("".join, product(*choices))
    return hosts


def _bounds(span: str, name: str) -> tuple[range, int]:
    first, _, last = span.partition("-")
    if int(last or first) < int(first):
        raise InputError(f"The range {span} in '{name}' runs backwards. Put the lower number first.")
    return range(int(first), int(last or first) + 1), len(first)
