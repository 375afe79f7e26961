"""Drops the links that can never be the only bottleneck, which leaves every rate as it was."""

import numpy as np

from fabricant.base.arrays import Array, Floats, Ints, firsts, ragged
from fabricant.routing.quotient import scramble


def binding_links(lengths: Ints, entry_link: Array, entry_weight: Floats, capacity: Floats) -> Ints:
    """Of links that the same routes cross in the same proportions, only the one that fills first.

    The NICs of a server, or all links that one route has to itself, thus count once. Links come in the
    order of their first use, so that a long route walks through memory in order.
    """
    strain = entry_weight / capacity[entry_link]
    peak = np.zeros(len(capacity))
    np.maximum.at(peak, entry_link, strain)
    route = scramble(np.arange(len(lengths)))[ragged(lengths)[0]]
    digest = np.zeros(len(capacity), np.uint64)
    np.add.at(digest, entry_link, scramble(route ^ (strain / peak[entry_link]).view(np.uint64)))
    used = np.flatnonzero(peak)
    tightest_first = used[np.argsort(-peak[used], kind="stable")]
    kept = tightest_first[firsts(digest[tightest_first])]
    first_use = np.full(len(capacity), len(entry_link))
    np.minimum.at(first_use, entry_link, np.arange(len(entry_link)))
    return np.asarray(kept[np.argsort(first_use[kept])])
