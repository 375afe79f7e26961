"""Finite fields as addition and multiplication tables."""

from functools import cache
from math import isqrt

import numpy as np

from fabricant.base.arrays import Ints


@cache
def prime_power(q: int) -> tuple[int, int] | None:
    """The prime and the exponent that give q, if there are any."""
    if q < 2:
        return None
    prime = next((factor for factor in range(2, isqrt(q) + 1) if q % factor == 0), q)
    exponent = round(np.log(q) / np.log(prime))
    return (prime, exponent) if prime**exponent == q else None


def digits(numbers: Ints, base: int, length: int) -> Ints:
    """Each number's digits along a new last axis, lowest first."""
    return numbers[..., None] // base ** np.arange(length) % base


@cache
def field(q: int) -> tuple[Ints, Ints]:
    """The sum and product tables of GF(q). An element's digits are the coefficients of a polynomial."""
    factors = prime_power(q)
    assert factors, f"{q} is no prime power"
    prime, degree = factors
    place, element = prime ** np.arange(degree), digits(np.arange(q), prime, degree)
    add = (element[:, None] + element) % prime @ place
    # Try x^degree = each element in turn, until the powers of x run through the whole field.
    for reduction in element[1:]:
        shifted = np.pad(element[:, :-1], ((0, 0), (1, 0)))
        times_x = (shifted + element[:, -1:] * reduction) % prime @ place
        powers = [1]
        for _ in range(q - 2):
            powers.append(int(times_x[powers[-1]]))
        if len(set(powers) - {0}) == q - 1 and times_x[powers[-1]] == 1:
            break
    log = np.argsort(powers)
    multiply = np.zeros((q, q), np.int64)
    multiply[1:, 1:] = np.array(powers)[(log[:, None] + log) % (q - 1)]
    return add, multiply
