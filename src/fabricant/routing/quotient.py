"""Symmetry found by colour refinement, which needs no knowledge of a fabric's family."""

import numpy as np

from fabricant.base.arrays import Array, Ints, labels


def neighbourhoods(colour: Ints, tail: Ints, head: Ints, arc_class: Ints | int = 0) -> Array:
    """A 64-bit digest, for each node, of how many arcs of each class it has to each colour."""
    digest = np.zeros(len(colour), np.uint64)
    np.add.at(digest, tail, scramble(scramble(colour)[head] + np.asarray(arc_class, np.uint64)))
    return digest


def refine(colour: Ints, tail: Ints, head: Ints, arc_class: Ints | int) -> Ints:
    """Split colours until nodes of one colour have equal neighbourhoods: the coarsest equitable partition."""
    colour = labels(colour)
    while True:
        finer = labels(colour, neighbourhoods(colour, tail, head, arc_class))
        if np.array_equal(finer, colour):
            return colour
        colour = finer


def scramble(values: Array) -> Array:
    """A 64-bit hash of each integer. Sums of these tell multisets apart."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed
