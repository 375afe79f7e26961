"""The Balanced Sparse Tree, reconstructed from public accounts of its paper."""

from typing import NamedTuple

import numpy as np

from fabricant.base.arrays import ceil_div, offsets, ragged
from fabricant.base.errors import InputError
from fabricant.base.specs import Count, key
from fabricant.base.units import counted, format_rate
from fabricant.topologies.cluster import Cluster, Servers
from fabricant.topologies.family import Family, Silicon
from fabricant.topologies.steiner import Design, designs

_MOST_BLOCKS_THROUGH_A_POINT = 1024


class Layout(NamedTuple):
    """A design on switches of one radix."""

    design: Design
    radix: int

    @property
    def links_to_block(self) -> int:
        return self.radix // (2 * self.design.r)

    @property
    def leaf_nics(self) -> int:
        return self.links_to_block * self.design.r

    @property
    def most_nics(self) -> int:
        return self.radix // self.design.k * self.design.v * self.leaf_nics

    def leaves(self, nics: int) -> int:
        return ceil_div(nics, self.leaf_nics)

    def groups(self, nics: int) -> int:
        return ceil_div(self.leaves(nics), self.design.v)

    def block_spines(self, nics: int) -> int:
        """With few groups, a spine has room for several links from each leaf."""
        return ceil_div(self.links_to_block, self.radix // (self.groups(nics) * self.design.k))

    def switches(self, nics: int) -> int:
        return self.leaves(nics) + self.design.b * self.block_spines(nics)


class BalancedSparseTree(Family):
    """Two sparse tiers: leaves are copies of the points of a Steiner system, and spines are its blocks."""

    name = "bst"
    example = "bst:gpus=2560,radix=32"

    v: Count | None = key(None, "points; default: the design with the fewest switches")
    k: Count | None = key(None, "points in a block")

    def full_nics(self, radix: int) -> int | None:
        return (self.most_nics(radix) or 1) if self.v else None

    def most_nics(self, radix: int, servers: Servers | None = None) -> int:
        return max((layout.most_nics for layout in self._layouts(radix)), default=0)

    def _layouts(self, radix: int) -> list[Layout]:
        known = designs(_MOST_BLOCKS_THROUGH_A_POINT)
        asked = [design for design in known if self.v in (None, design.v) and self.k in (None, design.k)]
        if not asked:
            nearest = min(known, key=lambda d: (abs(d.k - (self.k or d.k)), abs(d.v - (self.v or d.v))))
            raise InputError(
                f"No construction is known here for the Steiner system S(2,{self.k or 'k'},{self.v or 'v'}). "
                f"The nearest is v={nearest.v},k={nearest.k}."
            )
        return [Layout(design, radix) for design in asked if 2 * design.r <= radix]

    def wire(self, cluster: Cluster, silicon: Silicon) -> None:
        nics = len(cluster.nics)
        layout = min(
            (layout for layout in self._layouts(silicon.radix) if layout.most_nics >= nics),
            key=lambda layout: (layout.switches(nics), layout.design.k),
        )
        design, width = layout.design, layout.block_spines(nics)
        leaves = cluster.add_switches(layout.leaves(nics), 1, silicon.capacity_bytes_s)
        cluster.plug(cluster.nics, leaves[np.arange(nics) // layout.leaf_nics], silicon.port_bytes_s)

        # Copies of a point share all their spines, so neighbouring servers go on them.
        copies = np.bincount(np.arange(len(leaves)) % design.v, minlength=design.v)
        blocks = design.blocks()
        blocks = blocks[copies[blocks].any(axis=1)]
        spines = cluster.add_switches(len(blocks) * width, 2, silicon.capacity_bytes_s).reshape(-1, width)
        incidence, copy = ragged(copies[blocks.ravel()])
        lower = leaves[offsets(copies)[blocks.ravel()[incidence]] + copy]
        upper = spines[(incidence // design.k)[:, None], np.arange(layout.links_to_block) % width]
        cluster.join(lower[:, None], upper, silicon.port_bytes_s)
        cluster.note(
            f"The fabric is a reconstruction of the Balanced Sparse Tree on {design}, {design.construction}, with "
            f"{counted(layout.groups(nics), 'group')} of leaves. A leaf has {layout.leaf_nics} ports of "
            f"{format_rate(silicon.port_bytes_s)} down, and {counted(layout.links_to_block, 'link')} up to each of its "
            f"{design.r} blocks."
        )
