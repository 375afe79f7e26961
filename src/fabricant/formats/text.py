"""Reading and writing files, with errors that name them."""

import os
from pathlib import Path

from charset_normalizer import from_bytes

from fabricant.base.errors import InputError

MOST_FILE_BYTES = 2**30


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise InputError(f"{path} is over 1 GiB, which is the limit.")
        decoded = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if decoded is None:
        raise InputError(f"{path} is not text. Save it as UTF-8.")
    return str(decoded)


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
