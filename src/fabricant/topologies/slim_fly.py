from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from fabricant.base.arrays import Ints
from fabricant.base.errors import InputError
from fabricant.base.specs import key
from fabricant.topologies.direct import Direct, Shape
from fabricant.topologies.fields import field, powers, prime_power

_LARGEST_Q = 229  # beyond this it has more links than a fabric may


class SlimFly(Direct):
    """A McKay-Miller-Siran graph: 2 q^2 switches, no two more than two links apart."""

    name = "slim-fly"
    example = "slim-fly:q=5"

    q: Annotated[int, Field(ge=3, le=_LARGEST_Q)] | None = key(None, "a prime power; default: the least that fits")

    def given_shape(self) -> Shape | None:
        if self.q and not prime_power(self.q):
            nearest = min(filter(prime_power, range(3, _LARGEST_Q + 1)), key=lambda q: abs(q - (self.q or 0)))
            raise InputError(f"A Slim Fly needs a prime power, and {self.q} is none. Try q={nearest}.")
        return _shape(self.q) if self.q else None

    def shapes(self, most_degree: int) -> Iterator[Shape]:
        return map(_shape, filter(prime_power, range(3, _LARGEST_Q + 1)))

    def edges(self, shape: Shape) -> Iterator[tuple[Ints, Ints]]:
        (q,) = shape.size
        add, multiply = field(q)
        exponents = np.arange(0, q - 1 + (q % 4 == 3), 2)
        exponents -= (q % 4 == 3) & (exponents >= (q + 1) // 2)
        # Switch (side, x, y) is linked to (side, x, y + g), with g from one set on side 0 and its multiple on side 1.
        side, x, y, generator = np.indices((2, q, q, len(exponents))).reshape(4, -1)
        other = add[y, powers(q)[(exponents[generator] + side) % (q - 1)]]
        column = (side * q + x)[y < other] * q
        yield column + y[y < other], column + other[y < other]
        # Across the sides, the point (x, y) is linked to the line (m, c) if y = m x + c.
        x, m, c = np.indices((q, q, q)).reshape(3, -1)
        yield x * q + add[multiply[m, x], c], (q + m) * q + c

    def title(self, shape: Shape) -> str:
        return f"a Slim Fly with q={shape.size[0]}"


def _shape(q: int) -> Shape:
    return Shape((q,), 2 * q * q, q + (q + (q % 4 == 3)) // 2)
