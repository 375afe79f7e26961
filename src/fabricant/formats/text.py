"""Reading and writing files, with errors that name them."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from fabricant.base.errors import InputError

MOST_FILE_BYTES = 2**30


def read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit

    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise InputError(f"{path} is over 1 GiB, which is the limit.")
        return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def word_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and words of each line that has any before a #."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            yield number, words


def plain_number(word: str, where: str) -> float:
    try:
        if 0 <= (number := float(word)) < math.inf:
            return number
    except ValueError:
        pass
    raise InputError(f"{where}: '{word[:40]}' must be a plain number, not below zero.")


def check_writable(path: Path, *inputs: str | os.PathLike[str]) -> None:
    """Refuse, before the work begins, an output that would fail or would replace an input."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}.")
    if path.exists() and any(os.path.exists(given) and path.samefile(given) for given in inputs):  # noqa: PTH110
        raise InputError(f"{path} is also an input, and writing would replace it. Choose another name.")


def write_text(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
