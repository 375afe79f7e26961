"""The decorators for compiled code.

Kernels run without reference counting, which is several times faster and means that they cannot allocate: their
callers hand them every array.
"""

import logging
import re
import sys
import threading
import time
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.extending import intrinsic, overload

from fabricant.base.arrays import CACHE_LINE_BYTES

Function = TypeVar("Function", bound=Callable[..., Any])
# Fields are unsigned, which spares a test at each index. This widens one, so that it can meet other whole numbers.
signed = cast(Callable[[Any], int], np.int64)

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
_purposes: dict[Callable[..., Any], str] = {}


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says why nothing seems to happen while a kernel compiles."""

    def on_start(self, compilation: Any) -> None:
        if purpose := _purposes.get(compilation.data["dispatcher"].py_func):
            logging.getLogger("fabricant").warning("Compiling %s (first use only)...", purpose)

    def on_end(self, compilation: Any) -> None:
        pass


class _Stopwatch(event.Listener, threading.local):  # type: ignore[misc]
    """The CPU time that a thread has spent on compiling kernels or loading them."""

    depth = 0
    spent_s = 0.0

    def on_start(self, lock: Any) -> None:
        self.spent_s -= 0 if self.depth else time.thread_time()
        self.depth += 1

    def on_end(self, lock: Any) -> None:
        self.depth -= 1
        self.spent_s += 0 if self.depth else time.thread_time()


_compiling = _Stopwatch()
event.register("numba:compile", _Announcer())
event.register("numba:compiler_lock", _compiling)


def working_cpu_s() -> float:
    """A clock of this thread's CPU time, which stops for start-up."""
    return time.thread_time() - _compiling.spent_s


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
    return cast(Function, numba.njit(forceinline=True, **_INNER)(function))


def rare_helper(function: Function) -> Function:
    """The same for one that is seldom called, and is not worth the time that inlining takes to compile."""
    return cast(Function, numba.njit(**_INNER)(function))


def prefetch(record: Any) -> None:
    """Start to bring a record into the cache, so that several misses can overlap. In plain Python it does nothing."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, record: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte_pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [byte_pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], shape)
        for offset in range(0, record.size, CACHE_LINE_BYTES):
            line = builder.gep(builder.bitcast(arguments[0], byte_pointer), [word(offset)])
            builder.call(hint, [line, word(0), word(3), word(1)])  # to read, into every level, as data

    return numba.void(record), emit


overload(prefetch, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(
    lambda record: lambda record: _prefetch(record)
)
