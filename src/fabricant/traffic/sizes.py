"""Distributions of flow sizes."""

from dataclasses import dataclass

import numpy as np

from fabricant.base.arrays import Floats


@dataclass(frozen=True)
class SizeDistribution:
    """A cumulative distribution, linear between its points."""

    size_bytes: tuple[float, ...]
    probability: tuple[float, ...]

    @property
    def mean_bytes(self) -> float:
        return float(np.trapezoid(self.size_bytes, self.probability)) + self.size_bytes[0] * self.probability[0]

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        return np.maximum(1, np.round(np.interp(rng.random(count), self.probability, self.size_bytes)))


DISTRIBUTIONS = {
    # Web search, measured for DCTCP (Alizadeh et al., SIGCOMM 2010), at the points that the HPCC simulator uses.
    "websearch": SizeDistribution(
        (0, 1e4, 2e4, 3e4, 5e4, 8e4, 2e5, 1e6, 2e6, 5e6, 1e7, 3e7),
        (0, 0.15, 0.2, 0.3, 0.4, 0.53, 0.6, 0.7, 0.8, 0.9, 0.97, 1),
    ),
}
