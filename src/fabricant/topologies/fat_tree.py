from fabricant.topologies.clos import Clos


class FatTree(Clos):
    """A folded Clos whose leaves take neighbouring servers whole."""

    name = "fat-tree"
    example = "fat-tree:gpus=4096,radix=64,tiers=3,oversubscription=2"
