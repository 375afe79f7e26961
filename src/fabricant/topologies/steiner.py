"""Steiner systems S(2, k, v): blocks of k of v points, such that any two points share exactly one block."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from math import comb, isqrt
from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import Ints, offsets
from fabricant.topologies.differences import base_blocks, translates
from fabricant.topologies.fields import digits, field, powers, prime_power

MOST_BLOCKS_THROUGH_A_POINT = 256
_MOST_POINTS = 2**14


class Design(NamedTuple):
    v: int
    k: int
    construction: str
    construct: Callable[[], Ints]

    @property
    def r(self) -> int:
        """Blocks through each point."""
        return (self.v - 1) // (self.k - 1)

    @property
    def b(self) -> int:
        """Blocks in all."""
        return self.v * self.r // self.k

    def blocks(self) -> Ints:
        """The blocks, one a row, checked against the definition."""
        blocks = np.sort(self.construct())
        covered = np.zeros((self.v, self.v), bool)
        for place in range(self.k):
            covered[blocks[:, place, None], blocks[:, place + 1 :]] = True
        if blocks.shape != (self.b, self.k) or np.count_nonzero(covered) - covered.trace() != comb(self.v, 2):
            raise AssertionError(f"{self.construction} is not a Steiner system {self}")
        return blocks

    def __str__(self) -> str:
        return f"S(2,{self.k},{self.v})"


@cache
def designs(most_r: int) -> list[Design]:
    """One design for each size that can be constructed with at most `most_r` blocks through a point."""
    found: dict[tuple[int, int], Design] = {}
    for design in _constructions(min(most_r, MOST_BLOCKS_THROUGH_A_POINT)):
        found.setdefault((design.k, design.v), design)
    return [found[size] for size in sorted(found) if found[size].v <= _MOST_POINTS]


def _constructions(most_r: int) -> Iterator[Design]:
    for v in range(3, most_r + 2):
        yield Design(v, 2, f"the complete graph on {v} points", partial(_complete_graph, v))
    for q in filter(prime_power, range(2, most_r)):
        for dimension in count(2):
            r = (q**dimension - 1) // (q - 1)
            if r > most_r:
                break
            yield Design(q**dimension, q, f"the affine geometry AG({dimension},{q})", partial(_affine, dimension, q))
            yield Design(
                q * r + 1, q + 1, f"the projective geometry PG({dimension},{q})", partial(_projective, dimension, q)
            )
    for v in range(7, 2 * most_r + 2):
        if v % 6 in (1, 3):
            yield Design(v, 3, f"{'Skolem' if v % 6 == 1 else 'Bose'}'s triple system", partial(_triples, v))
    for q in filter(prime_power, range(2, isqrt(most_r) + 1)):
        yield Design(q**3 + 1, q + 1, f"the Hermitian unital of order {q}", partial(_unital, q))
    for k in (4, 5):
        for v in filter(prime_power, range(k * (k - 1) + 1, (k - 1) * most_r + 2, k * (k - 1))):
            if base_blocks(v, k) is not None:
                yield Design(v, k, f"a difference family in GF({v})", partial(translates, v, k))


def _triples(v: int) -> Ints:
    """Three copies of a commutative quasigroup of order m, and in Skolem's construction one more point."""
    m, (x, y) = v // 3, np.triu_indices(v // 3, 1)
    total, copy = (x + y) % m, np.arange(3)[:, None]
    product = total // 2 + total % 2 * ((m + 1) // 2)
    upright = np.arange(m if m % 2 else m // 2)
    triples = [(copy * m + x, copy * m + y, (copy + 1) % 3 * m + product), tuple(copy * m + upright)]
    if m % 2 == 0:
        triples.append((np.array(3 * m), copy * m + m // 2 + upright, (copy + 1) % 3 * m + upright))
    return np.concatenate([np.stack(np.broadcast_arrays(*triple), axis=-1).reshape(-1, 3) for triple in triples])


def _unital(q: int) -> Ints:
    """The curve y^q + y = x^(q+1) over GF(q^2) with its point at infinity, cut by the lines that are not tangents."""
    order = q * q
    add, multiply = field(order)
    frobenius = np.zeros(order, np.int64)
    frobenius[powers(order)] = powers(order)[np.arange(order - 1) * q % (order - 1)]
    element = np.arange(order)
    x, y = np.nonzero(multiply[frobenius, element][:, None] == add[frobenius, element])
    blocks = [np.column_stack([np.arange(q**3).reshape(order, q), np.full(order, q**3)])]
    minus_one = powers(order)[(order - 1) // 2 * (q % 2)]
    for slope in element:
        intercept = add[y, multiply[multiply[minus_one, slope], x]]
        on_secant = np.flatnonzero(np.bincount(intercept)[intercept] > 1)
        blocks.append(on_secant[np.argsort(intercept[on_secant])].reshape(-1, q + 1))
    return np.concatenate(blocks)


def _complete_graph(v: int) -> Ints:
    return np.stack(np.triu_indices(v, 1), axis=1)


def _affine_lines(dimension: int, q: int) -> tuple[Ints, Ints]:
    """The lines of AG(dimension, q), and the direction of each, numbered as the points of PG(dimension - 1, q)."""
    add, multiply = field(q)
    points, place = digits(np.arange(q**dimension), q, dimension), q ** np.arange(dimension)
    lines = []
    for axis in range(dimension):
        # Scaled so that its last non-zero coordinate is 1, a direction has one line through each point that is 0 there.
        directions, bases = points[q**axis : 2 * q**axis], points[points[:, axis] == 0]
        steps = multiply[directions[:, None, :], np.arange(q)[:, None]]
        lines.append((add[bases[None, :, None, :], steps[:, None]] @ place).reshape(-1, q))
    blocks = np.concatenate(lines)
    return blocks, np.arange(len(blocks)) // q ** (dimension - 1)


def _affine(dimension: int, q: int) -> Ints:
    return _affine_lines(dimension, q)[0]


def _projective(dimension: int, q: int) -> Ints:
    """PG(d, q) is AG(d, q) with a PG(d - 1, q) at infinity, where each line gains the point that is its direction."""
    first_point = offsets(q ** np.arange(dimension + 1))
    layers = [(first_point[d], *_affine_lines(d, q)) for d in range(1, dimension + 1)]
    return np.concatenate([np.column_stack([direction, first + lines]) for first, lines, direction in layers])
