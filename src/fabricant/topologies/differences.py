"""Difference families over finite fields: base blocks whose differences give each non-zero element exactly once.

Their translates are a Steiner system. Here every base block is a multiple of the first.
"""

from functools import cache

import numpy as np

from fabricant.base.arrays import Ints, ints
from fabricant.topologies.fields import plus, powers

_MOST_TRIES = 300


@cache
def base_blocks(q: int, k: int) -> Ints | None:
    """A family of blocks of k in GF(q), where k (k - 1) divides q - 1, if the search finds one."""
    log = np.concatenate([[-1], np.argsort(powers(q))])
    # Roots of unity (Bose), or else a block with one difference in each coset (Wilson).
    order = k - 1 + k % 2
    roots = ints([0] * (k - order) + powers(q)[:: (q - 1) // order].tolist())
    for block in (roots, _one_in_each_coset(q, k, log)):
        if block is not None and (multipliers := _tiling(q, block, log)) is not None:
            return np.where(block == 0, 0, powers(q)[(log[block] + multipliers[:, None]) % (q - 1)])
    return None


def translates(q: int, k: int) -> Ints:
    blocks = base_blocks(q, k)
    assert blocks is not None
    return plus(q, blocks[:, None, :], np.arange(q)[:, None]).reshape(-1, k)


def _tiling(q: int, block: Ints, log: Ints) -> Ints | None:
    """Logarithms of multipliers that spread the block's differences, up to sign, over the whole field."""
    a, b = np.triu_indices(len(block), 1)
    half = (q - 1) // 2
    logs = log[plus(q, block[a], block[b], -1)] % half
    for step in (len(logs), 1):
        covered, multipliers = np.zeros(half, bool), []
        for multiplier in range(0, half, step):
            if not covered[(logs + multiplier) % half].any():
                covered[(logs + multiplier) % half] = True
                multipliers.append(multiplier)
        if covered.all() and len(multipliers) * len(logs) == half:
            return ints(multipliers)
    return None


def _one_in_each_coset(q: int, k: int, log: Ints) -> Ints | None:
    cosets, stack = k * (k - 1) // 2, [([0, 1], {0})]
    for _ in range(_MOST_TRIES):
        if not stack:
            break
        block, used = stack.pop()
        if len(block) == k:
            return ints(block)
        later = np.arange(block[-1] + 1, q)
        coset = np.sort(log[plus(q, later[:, None], ints(block), -1)] % cosets)
        fits = np.all(np.diff(coset) > 0, axis=1) & ~np.isin(coset, list(used)).any(axis=1)
        stack += [([*block, int(later[n])], used | set(coset[n].tolist())) for n in np.flatnonzero(fits)[::-1]]
    return None
