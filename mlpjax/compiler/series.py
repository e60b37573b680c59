"""The constants and polynomials of the elementary functions, derived in exact arithmetic."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from jax import Array

BITS = 1300  # enough of π to reduce the largest float64
LONGEST_CHAIN = 6
"""With more terms, the even and the odd powers are summed apart, which halves the wait."""
TERMS = 26  # of a series, before it is economised


def _odd_series(n: int, sign: int) -> Fraction:
    """atan(1/n) for a negative sign and atanh(1/n) for a positive one, to about `BITS` bits."""
    count = int(BITS / math.log2(n * n)) + 1
    terms = (sign**k * ((1 << BITS) // n ** (2 * k + 1) // (2 * k + 1)) for k in range(count))
    return Fraction(sum(terms), 1 << BITS)


PI = 16 * _odd_series(5, -1) - 4 * _odd_series(239, -1)  # Machin's formula
LN2 = 2 * _odd_series(3, 1)


def pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """Floats that sum to a constant. All but the last have `bits` bits, for exact products."""
    if count == 1:
        return [float(constant)]
    unit = Fraction(2) ** (math.frexp(constant)[1] - bits)
    first = round(constant / unit) * unit
    return [float(first), *pieces(constant - first, bits, count - 1)]


def towards_zero(constant: Fraction, dtype: np.dtype) -> float:
    """A constant cut off at the precision of `dtype`."""
    unit = Fraction(2) ** (math.frexp(constant)[1] - np.finfo(dtype).nmant - 1)
    return float(int(constant / unit) * unit)


def horner(coefficients: Sequence[float], x: Array) -> Array:
    """A polynomial of degree one or more, with the constant term first."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


class Series:
    """A power series on an interval, evaluated as the shortest polynomial that suffices.

    `term(k)` is the coefficient of the kth power. An error in the sum reaches the function that
    uses it, as a relative error, multiplied by at most `weight`.
    """

    def __init__(self, term: Callable[[int], Any], low: float, high: float, weight: float) -> None:
        self.term, self.low, self.high, self.weight = term, low, high, weight

    def __call__(self, x: Array) -> Array:
        tolerance = float(np.finfo(x.dtype).eps) / 2 / self.weight
        coefficients = _economised(self.term, self.low, self.high, tolerance)
        if len(coefficients) <= LONGEST_CHAIN:
            return horner(coefficients, x)
        return horner(coefficients[::2], x * x) + x * horner(coefficients[1::2], x * x)


@functools.cache
def _economised(term: Callable[[int], Any], low: float, high: float, allowed: float) -> list[float]:
    """Lanczos's economisation: cancel the highest power with a Chebyshev polynomial, and repeat."""
    a, b = Fraction(low).limit_denominator(1000), Fraction(high).limit_denominator(1000)
    line = np.array([(a + b) / (a - b), 2 / (b - a)])  # maps the interval to [-1, 1]
    chebyshev = [np.array([Fraction(1)]), line]
    while len(chebyshev) < TERMS:
        chebyshev.append(2 * np.convolve(line, chebyshev[-1]) - np.append(chebyshev[-2], [0, 0]))
    series = np.array([Fraction(term(k)) for k in range(TERMS)])
    for highest in reversed(chebyshev):
        amount = series[-1] / highest[-1]
        allowed -= abs(amount)
        if allowed < 0:
            break
        series = (series - amount * highest)[:-1]
    return [float(coefficient) for coefficient in series]
