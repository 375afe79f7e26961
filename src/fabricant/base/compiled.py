"""The decorators for compiled code.

Kernels run without reference counting, which is several times faster and means that they cannot allocate: their
callers hand them every array.
"""

import logging
import re
import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_purposes: dict[Callable[..., Any], str] = {}


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says why nothing seems to happen while a kernel compiles."""

    def on_start(self, compilation: Any) -> None:
        if purpose := _purposes.get(compilation.data["dispatcher"].py_func):
            logging.getLogger("fabricant").warning("Compiling %s (first use only)...", purpose)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


@cache
def _source(module: str) -> tuple[bytes, list[str]]:
    """A module's text, and the modules of this package that it imports names from."""
    text = Path(sys.modules[module].__file__ or "").read_bytes()
    return text, [name.decode() for name in re.findall(rb"^from (fabricant[\w.]*) import", text, re.MULTILINE)]


def _fingerprint(module: str) -> str:
    modules, checksum = [module], 0
    for name in modules:
        text, imported = _source(name)
        checksum = zlib.crc32(text, checksum)
        modules += [other for other in imported if other not in modules]
    return f"{checksum:08x}"


def kernel(purpose: str) -> Callable[[Function], Function]:
    """Compile a function that Python calls, and cache it on disk. `purpose` is shown while it compiles."""

    def compile_lazily(function: Function) -> Function:
        _purposes[function] = purpose
        # Numba's cache does not notice a change to a helper or a constant in another file, but it goes by this name.
        function.__qualname__ += f"_{_fingerprint(function.__module__)}"
        try:
            return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
        except RuntimeError:  # no folder is writable
            return cast(Function, numba.njit(**_OPTIONS)(function))

    return compile_lazily


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It is inlined, as passing tuples of arrays is slow."""
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    )
