"""Steiner systems S(2, k, v): blocks of k of v points, such that any two points share exactly one block."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import Ints, offsets
from fabricant.topologies.fields import digits, field, prime_power


class Design(NamedTuple):
    v: int
    k: int
    construction: str
    blocks: Callable[[], Ints]

    @property
    def r(self) -> int:
        """Blocks through each point."""
        return (self.v - 1) // (self.k - 1)

    @property
    def b(self) -> int:
        """Blocks in all."""
        return self.v * self.r // self.k

    def __str__(self) -> str:
        return f"S(2,{self.k},{self.v})"


@cache
def designs(most_r: int) -> list[Design]:
    """One design for each size that can be constructed with at most `most_r` blocks through a point."""
    found: dict[tuple[int, int], Design] = {}
    for design in _constructions(most_r):
        found.setdefault((design.k, design.v), design)
    return [found[size] for size in sorted(found)]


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
