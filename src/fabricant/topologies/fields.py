"""Finite fields. An element of GF(p^n) is a number whose base-p digits are the coefficients of a polynomial."""

from functools import cache
from math import isqrt

import numpy as np

from fabricant.base.arrays import Ints, ints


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


def plus(q: int, a: Ints, b: Ints, sign: int = 1) -> Ints:
    """a + b in GF(q), or a - b."""
    prime, degree = prime_power(q) or (q, 1)
    return ints((digits(a, prime, degree) + sign * digits(b, prime, degree)) % prime @ prime ** np.arange(degree))


@cache
def powers(q: int) -> Ints:
    """The non-zero elements of GF(q), as the powers of a generator."""
    prime, degree = prime_power(q) or (q, 1)
    element = digits(np.arange(q), prime, degree)
    shifted = np.pad(element[:, :-1], ((0, 0), (1, 0)))
    # Try x^degree = each element in turn, until the powers of x run through the whole field.
    for reduction in element[1:]:
        times_x = ((shifted + element[:, -1:] * reduction) % prime @ prime ** np.arange(degree)).tolist()
        found = [1]
        while len(found) < q and times_x[found[-1]] != 1:
            found.append(times_x[found[-1]])
        if len(found) == q - 1:
            return ints(found)
    raise ValueError(f"{q} is no prime power")


@cache
def field(q: int) -> tuple[Ints, Ints]:
    """The sum and product tables of GF(q)."""
    log = np.argsort(powers(q))
    multiply = np.zeros((q, q), np.int64)
    multiply[1:, 1:] = powers(q)[(log[:, None] + log) % (q - 1)]
    return plus(q, np.arange(q)[:, None], np.arange(q)), multiply
