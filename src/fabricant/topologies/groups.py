"""The links between the groups of a dragonfly."""

import numpy as np

from fabricant.base.arrays import Ints
from fabricant.fabric.builder import check_links


def global_links(groups: int, ports: int) -> tuple[Ints, Ints]:
    """The two ends of each link, numbered group x ports + port, with ports spread evenly over the other groups.

    Port q of group g leads to group g + q + 1, wrapping round. Ports left over after whole rounds go to the nearest
    groups on both sides, and an odd one to the opposite group if there is one.
    """
    if groups == 1:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    check_links(groups * ports // 2)
    rounds, left = divmod(ports, groups - 1)
    whole = np.arange(1, groups)
    last = whole[(np.minimum(whole, groups - whole) <= left // 2) | ((2 * whole == groups) & (left % 2 == 1))]
    step = np.concatenate([np.tile(whole, rounds), last])
    # Within a round, the port that leads back is the mirror image.
    mirrored = np.arange(rounds * len(whole)).reshape(rounds, len(whole))[:, ::-1].ravel()
    back = np.concatenate([mirrored, len(mirrored) + np.arange(len(last))[::-1]])
    group = np.arange(groups)[:, None]
    near, far = group * ports + np.arange(len(step)), (group + step) % groups * ports + back
    return near[near < far], far[near < far]
