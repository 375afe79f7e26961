"""Bisection bandwidth: the least, in one direction, between two halves that split no scale-up domain."""

from collections.abc import Iterator
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow

from fabricant.analysis.throughput import Throughput, island
from fabricant.base.arrays import Bools, divisors
from fabricant.fabric.builder import joined_by
from fabricant.fabric.graph import Fabric, Link

_MOST_ENUMERATED_DOMAINS = 10
_LINKS_FOR_ALL_CUTS = 1_000_000  # the cuts tried, times the links in each
_FLOW_UNITS = 2**30  # scipy's max-flow wraps round silently at 32 bits


class Bisection(NamedTuple):
    at_least_bytes_s: float
    at_most_bytes_s: float
    method: Literal["exact", "bounds", "estimated bounds"]
    smaller_half_gpus: int


def bisection(fabric: Fabric, throughput: Throughput | None) -> Bisection | None:
    """The upper bound is the thinnest cut found. The lower is what traffic that is known to fit sends over any cut."""
    # Domains that share NICs go together.
    vertex, cables = joined_by(fabric, Link.HOST, Link.SCALE_UP), fabric.link_kind == Link.CABLE
    held = np.bincount(vertex[: fabric.gpus])
    groups, ends, rate = len(held), vertex[fabric.link_ends[cables]], fabric.link_rate_bytes_s[cables]
    if groups < 2 or not cables.any():
        return None
    unit = max(rate.sum() / _FLOW_UNITS, rate.min() / max(1, int(_FLOW_UNITS * rate.min() / rate.sum())))
    capacity = np.repeat(np.round(rate / unit).astype(np.int32), 2)

    def cut_bytes_s(side: Bools) -> float:
        """With every switch on the side that suits it best."""
        merged = np.concatenate([side, 2 + np.arange(vertex.max() + 1 - groups)]).astype(np.int32)[ends]
        graph = csr_array((capacity, (merged.ravel(), merged[:, ::-1].ravel())), shape=(max(2, merged.max() + 1),) * 2)
        return float(maximum_flow(graph, 0, 1).flow_value * unit)

    def smaller(side: Bools) -> int:
        return int(min(held[side].sum(), held[~side].sum()))

    if groups <= _MOST_ENUMERATED_DOMAINS:
        sides = [np.array([True, *others]) for others in product((False, True), repeat=groups - 1)]
        half = max(map(smaller, sides))
        least = min(cut_bytes_s(side) for side in sides if smaller(side) == half)
        return Bisection(least, least, "exact", half)
    count = int(np.argmin(np.abs(2 * np.cumsum(held)[:-1] - fabric.gpus))) + 1
    half = smaller(np.arange(groups) < count)
    lower, upper = _lower_bytes_s(fabric, throughput, half), np.inf
    sides = [side for side in _halves(groups, count) if smaller(side) == half]
    for side in sides[: max(1, _LINKS_FOR_ALL_CUTS // len(rate))]:
        upper = min(upper, cut_bytes_s(side))
        if upper <= lower * (1 + 1e-9):
            break
    if throughput and not throughput.uniform_exact:
        return Bisection(min(lower, upper), upper, "estimated bounds", half)
    return (
        Bisection(upper, upper, "exact", half)
        if upper <= lower * (1 + 1e-9)
        else Bisection(lower, upper, "bounds", half)
    )


def capped_by(cut: Bisection, throughput: Throughput, fabric: Fabric) -> Throughput:
    """A thin cut limits both kinds of traffic, which a sample or a few permutations may have missed."""
    if island(fabric).max():
        return throughput
    across = cut.at_most_bytes_s / (cut.smaller_half_gpus * float(fabric.gpu_injection_bytes_s().min()))
    uniform = min(throughput.uniform, across * (fabric.gpus - 1) / (fabric.gpus - cut.smaller_half_gpus))
    return throughput._replace(uniform=uniform, adversarial=min(throughput.adversarial, across))


def _halves(groups: int, count: int) -> Iterator[Bools]:
    """Sides of `count` domains: in rank order, and then in ever shorter runs, as along the axes of a grid."""
    rank = np.arange(groups)
    for period in divisors(groups)[:0:-1][:12]:
        yield np.argsort(np.argsort(rank % period, kind="stable")) < count


def _lower_bytes_s(fabric: Fabric, throughput: Throughput | None, half: int) -> float:
    # Separate networks count only as rails do, with every full domain having the same share of each.
    islands, sizes = island(fabric), np.bincount(fabric.gpu_domain)
    if islands.max():
        full = sizes[fabric.gpu_domain] == sizes.max()
        _, counts = np.unique((fabric.gpu_domain * fabric.gpus + islands)[full], return_counts=True)
        if (
            np.ptp(counts)
            or counts[0] * (islands.max() + 1) != sizes.max()
            or np.count_nonzero(sizes < sizes.max()) > 1
        ):
            return 0.0
    if not throughput:
        return 0.0
    senders = max((throughput.guaranteed or 0) * half, throughput.uniform * half * (fabric.gpus - half) / fabric.gpus)
    return senders * float(fabric.gpu_injection_bytes_s().min())
