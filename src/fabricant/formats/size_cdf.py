"""A flow-size distribution: rows of a size in bytes and a cumulative probability that ends at 1 or 100."""

import math
import re
from pathlib import Path

from fabricant.base.errors import InputError
from fabricant.formats.text import read_text
from fabricant.traffic.sizes import SizeDistribution


def read_size_cdf(path: Path) -> SizeDistribution:
    points: list[tuple[float, float]] = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        cells = re.findall(r'[^\s,;"]+', line.partition("#")[0])
        if not cells or not (points or cells[0][0].isdigit()):  # a blank line, or a heading
            continue
        try:
            size, probability = map(float, cells)
        except ValueError:
            raise InputError(
                f"{path}, line {number}: '{line.strip()}' is not a size and a probability, such as 10000 0.15."
            ) from None
        last_size, last_probability = points[-1] if points else (0, 0)
        if not (last_size <= size < math.inf and last_probability <= probability):
            raise InputError(f"{path}, line {number}: sizes and cumulative probabilities must not fall. Sort the rows.")
        points.append((size, probability))
    if not points or points[-1][1] not in (1, 100):
        raise InputError(f"{path} must end with a cumulative probability of 1 or 100. Add the largest size.")
    distribution = SizeDistribution(tuple(size for size, _ in points), tuple(p / points[-1][1] for _, p in points))
    if not distribution.mean_bytes:
        raise InputError(f"{path} gives every flow a size of zero.")
    return distribution
