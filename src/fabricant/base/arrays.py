"""Array types, and helpers for ragged arrays: rows of any length, stored end to end beside their offsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Array = NDArray[Any]

CACHE_LINE_BYTES = 64


def ints(values: ArrayLike) -> Ints:
    return np.ascontiguousarray(values, dtype=np.int64)


def records(size: int, fields: str) -> Any:
    """Zeroed records with the fields `"name:type ..."`, read by attribute in compiled and in plain Python alike."""
    layout = np.dtype([tuple(field.split(":")) for field in fields.split()], align=True)
    return _aligned_zeros(size, np.dtype((np.record, layout)))


def _aligned_zeros(size: int, dtype: np.dtype[Any]) -> Array:
    """They start on a cache line, so that a record of one line does not lie across two."""
    spare = np.zeros(size * dtype.itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(size, dtype, spare, -spare.ctypes.data % CACHE_LINE_BYTES)


def joined_records(parts: Sequence[Any], fields: str) -> Any:
    """np.concatenate would repack the fields, which compiled code would take for a new type."""
    joined = records(sum(map(len, parts)), fields)
    for part, first in zip(parts, offsets([len(part) for part in parts]), strict=False):
        joined[first : first + len(part)] = part
    return joined


def offsets(lengths: ArrayLike) -> Ints:
    """Where each row starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ragged(lengths: ArrayLike) -> tuple[Ints, Ints]:
    """For every item of rows of these lengths, its row and its place in that row."""
    start = offsets(lengths)
    row = np.repeat(np.arange(len(start) - 1), np.diff(start))
    return row, np.arange(len(row)) - start[row]


def grouped(key: Array, size: int) -> tuple[Ints, Ints]:
    """The offsets and the stable order that gather items into rows by `key`, which is below `size`."""
    return offsets(np.bincount(key, minlength=size)), np.argsort(key, kind="stable")


def rank_within(key: Array) -> Ints:
    """For each item, how many earlier items have the same key."""
    order = np.argsort(key, kind="stable")
    rank = np.empty(len(key), np.int64)
    rank[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
    return rank


def labels(*columns: Array) -> Ints:
    """One small number for each distinct row of the columns, in the rows' sorted order."""
    order = np.lexsort(columns[::-1])
    differs = np.zeros(len(order), bool)
    for column in columns:
        differs[1:] |= column[order][1:] != column[order][:-1]
    label = np.empty(len(order), np.int64)
    label[order] = np.cumsum(differs)
    return label


def firsts(key: Array) -> Ints:
    """Where each distinct key first stands, in the keys' sorted order."""
    return np.unique(key, return_index=True)[1]


def grown(array: Array, size: int) -> Array:
    """The same array if it has `size` items, or else a zero-padded copy at least twice as long."""
    if len(array) >= size:
        return array
    larger = _aligned_zeros(max(size, 2 * len(array)), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)  # far quicker than field by field
    return larger


def divisors(number: int) -> list[int]:
    small = [factor for factor in range(1, int(number**0.5) + 1) if number % factor == 0]
    return sorted({*small, *(number // factor for factor in small)})


def largest_first(amounts: Array) -> Ints:
    """The places of those above zero. Equal ones keep their order."""
    places = np.flatnonzero(amounts)
    return places[np.argsort(-amounts[places], kind="stable")]


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
