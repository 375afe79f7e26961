import math
from collections.abc import Iterator

import numpy as np

from fabricant.base.arrays import Ints
from fabricant.base.specs import Counts, key
from fabricant.fabric.builder import check_links
from fabricant.topologies.direct import Direct, Shape


class HyperX(Direct):
    """A grid of switches, each linked to all others along every dimension."""

    name = "hyperx"
    example = "hyperx:dims=8x8"

    dims: Counts | None = key(None, "the grid; default: the smallest square that fits, or else a cube")

    def given_shape(self) -> Shape | None:
        return _shape(self.dims) if self.dims else None

    def shapes(self, most_degree: int) -> Iterator[Shape]:
        for dimensions in (2, 3):
            for side in range(2, min(1024, most_degree // dimensions) + 2):
                yield from (_shape((side - shorter,) + (side,) * (dimensions - 1)) for shorter in (1, 0))

    def edges(self, shape: Shape) -> Iterator[tuple[Ints, Ints]]:
        check_links(shape.switches * shape.degree // 2)
        grid = np.arange(shape.switches).reshape([size for size in shape.size if size > 1])
        for axis in reversed(range(grid.ndim)):
            a, b = np.triu_indices(grid.shape[axis], 1)
            yield grid.take(a, axis).ravel(), grid.take(b, axis).ravel()

    def title(self, shape: Shape) -> str:
        return f"a {'x'.join(map(str, shape.size))} HyperX"


def _shape(dims: tuple[int, ...]) -> Shape:
    return Shape(dims, math.prod(dims), sum(dims) - len(dims))
