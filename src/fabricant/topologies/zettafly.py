from typing import Annotated

from pydantic import Field

from fabricant.base.specs import key
from fabricant.topologies.bst import BalancedSparseTree


class Zettafly(BalancedSparseTree):
    """Groups of leaves, with each upper switch joining two groups: a sparse tree with k=2. A reconstruction."""

    name = "zettafly"
    example = "zettafly:gpus=4096,radix=32"
    title = "Zettafly"

    k: Annotated[int, Field(ge=2, le=2)] = key(2, "always 2")
