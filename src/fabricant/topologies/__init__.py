"""One module for each family: a typed spec that builds a Fabric."""

from fabricant.topologies.bst import BalancedSparseTree
from fabricant.topologies.family import Family
from fabricant.topologies.fat_tree import FatTree
from fabricant.topologies.flat import Flat
from fabricant.topologies.hpn import Hpn
from fabricant.topologies.rail_only import RailOnly
from fabricant.topologies.rail_optimized import RailOptimized
from fabricant.topologies.zcube import ZCube

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Flat, FatTree, RailOptimized, RailOnly, Hpn, ZCube, BalancedSparseTree)
}

# What `compare` sets side by side when it is given no fabric.
USUAL_CANDIDATES = ("fat-tree", "fat-tree:oversubscription=2", "rail-optimized", "rail-only", "hpn", "zcube", "bst")
