"""Elementary functions as straight-line arithmetic, since LLVM would call libm lane by lane.

Each takes float32 or float64, needs JAX's 64-bit mode, and is good to a few ulps with or without
fused multiply-adds. Denormals count as zero, as they do in XLA on a CPU.
"""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from math import factorial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax

from mlpjax.base.trees import only_if
from mlpjax.compiler.series import LN2, PI, TERMS, Series, horner, pieces, towards_zero

# The bits of a float


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))


def _float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, np.dtype(f"f{bits.dtype.itemsize}"))


def _integer(n: Array) -> Array:
    """An integer that ends in the bits of a small whole float. Cheaper than converting it."""
    return _bits(n + 1.5 * 2.0 ** np.finfo(n.dtype).nmant)


def _scaled(x: Array, n: Array) -> Array:
    """x 2ⁿ, where that is a normal number."""
    return _float(_bits(x) + (_integer(n) << np.finfo(x.dtype).nmant))


def _leading(x: Array, bits: int) -> Array:
    """The leading bits of x. Products of such parts are exact."""
    return _float(_bits(x) & -(1 << (np.finfo(x.dtype).nmant + 1 - bits)))


def _signed(y: Array, x: Array) -> Array:
    """y, negated where the sign bit of x is set."""
    return _float(_bits(y) ^ (_bits(x) & -(1 << (8 * x.dtype.itemsize - 1))))


def _at_most(x: Array, limit: float) -> Array:
    """One instruction that keeps NaN, where `minimum` takes several."""
    return jnp.where(x > limit, limit, x)


def _clamped(x: Array, limit: float) -> Array:
    return _at_most(jnp.where(x < -limit, -limit, x), limit)


def _round(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _reduced(x: Array, n: Array, step: list[float]) -> Array:
    """x - n step, for a step in pieces (Cody and Waite)."""
    for piece in step:
        x = x - n * piece
    return x


# Exponentials

_EXP = Series(lambda k: Fraction(1, factorial(k + 2)), -0.347, 0.347, weight=0.17)


def _expm1_near_zero(r: Array) -> Array:
    return r + r * r * _EXP(r)


def _ln2(x: Array) -> list[float]:
    """ln 2 in two pieces, of which the first has exact products with every exponent."""
    return pieces(LN2, np.finfo(x.dtype).nmant - 10, 2)


def _in_range(y: Array, x: Array, doubling: Fraction = LN2, spare: int = 0) -> Array:
    """y = 2^(x / doubling - spare), or 0, inf or NaN where that is no normal number."""
    info = np.finfo(x.dtype)
    low, high = (towards_zero(doubling * (n + spare), x.dtype) for n in (info.minexp, info.maxexp))
    return jnp.where(x < low, 0.0, jnp.where(x <= high, y, x + math.inf))


def exp(x: Array) -> Array:
    n = _round(x * float(1 / LN2))
    return _in_range(_scaled(1 + _expm1_near_zero(_reduced(x, n, _ln2(x))), n), x)


def exp2(x: Array) -> Array:
    n = _round(x)
    return _in_range(_scaled(1 + _expm1_near_zero((x - n) * float(LN2)), n), x, Fraction(1))


def expm1(x: Array) -> Array:
    a = jnp.where(x < -40, -40.0, x)  # the result is -1 from here on
    n = _round(a * float(1 / LN2))
    half = _scaled(jnp.full_like(x, 0.5), n)  # 2ⁿ itself may overflow
    y = 2 * (half * _expm1_near_zero(_reduced(a, n, _ln2(x))) + (half - 0.5))
    return jnp.where(abs(x) < 2.0**-54, x, _in_range(y, a))


def logistic(x: Array) -> Array:
    return 1 / (1 + exp(-x))


# A minimax fit of tanh(x) / x in x² for |x| < 9.1, by Lawson's reweighted least squares, as a
# constant and a proper fraction, which takes the fewest products. Its numbers are rounded so that
# tanh x = x near 0, and its relative error is 6e-8. It rises through 1, to 13 ulps above at 10.
_TANH_CONSTANT = 0.017126283
_TANH_NUMERATOR = (1271107.2, 162659.31, 3942.3418, 19.29447)
_TANH_DENOMINATOR = (1293255.9, 604090.25, 33444.734, 423.98273, 1.0)


def tanh(x: Array) -> Array:
    if x.dtype == np.float32:
        # Positive floats are in the order of their bits, which are cheaper to compare.
        z = _float(jnp.minimum(_bits(x * x), _bits(jnp.full_like(x, 100))))
        fraction = horner(_TANH_NUMERATOR, z) / horner(_TANH_DENOMINATOR, z)
        return _clamped(x * (_TANH_CONSTANT + fraction), 1.0)
    a = _at_most(abs(x), 20.0)
    n = _round(a * float(2 / LN2))
    r = a - n * float(LN2 / 2)
    z = r * r
    # Lambert's continued fraction gives tanh r = p / q, and so exp 2a = 2ⁿ (q + p) / (q - p).
    p = r * horner((1.0, 4 / 33, 1 / 495), z)
    q = horner((1.0, 5 / 11, 2 / 99, 1 / 10395), z)
    numerator = (_scaled(jnp.full_like(x, 0.5), n) - 0.5) * (q + p) + p
    return _signed(numerator / (numerator + (q - p)), x)


def sinh(x: Array) -> Array:
    e = expm1(abs(x))
    return _signed(jnp.where(abs(x) < 20, 0.5 * (e + e / (e + 1)), _half_exp(abs(x))), x)


def cosh(x: Array) -> Array:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _half_exp(x: Array) -> Array:
    """exp(x) / 2 for positive x, which is finite for a little longer than exp(x)."""
    n = _round(x * float(1 / LN2))
    y = _scaled(0.5 + 0.5 * _expm1_near_zero(_reduced(x, n, _ln2(x))), n)
    return _in_range(y, x, spare=1)


# Logarithms and powers

_ATANH = Series(lambda k: Fraction(2, 2 * k + 3), 0, 0.03, weight=0.03)
_ATANH_TAIL = Series(lambda k: Fraction(2, 2 * k + 5), 0, 0.03, weight=0.5)


def _exponent(x: Array) -> tuple[Array, Array]:
    """k and f such that x = 2ᵏ (1 + f), with 1 + f between √½ and √2."""
    shift = np.finfo(x.dtype).nmant
    k = (_bits(x) - _bits(jnp.full_like(x, math.sqrt(0.5)))) >> shift
    # AVX2 converts only 32-bit integers.
    return k.astype(np.int32).astype(x.dtype), _float(_bits(x) - (k << shift)) - 1


def _log(x: Array, k: Array, f: Array) -> Array:
    s = f / (2 + f)  # log(1 + f) = 2 atanh s, and 2s = f - sf
    high, low = _ln2(x)
    y = k * high + (f + (k * low - s * (f - s * s * _ATANH(s * s))))
    special = jnp.where(x == 0, -math.inf, jnp.where(x < 0, math.nan, x))
    return jnp.where((x > 0) & (x < math.inf), y, special)


def log(x: Array) -> Array:
    return _log(x, *_exponent(x))


def log1p(x: Array) -> Array:
    k, f = _exponent(1 + x)
    return jnp.where(x == 0, x, _log(1 + x, k, jnp.where(k == 0, x, f)))


def asinh(x: Array) -> Array:
    a = abs(x)
    near = log1p(a + a * a / (1 + jnp.sqrt(1 + a * a)))
    return _signed(jnp.where(a < 2.0**28, near, log(a) + float(LN2)), x)


def acosh(x: Array) -> Array:
    near = log1p((x - 1) + jnp.sqrt(x - 1) * jnp.sqrt(x + 1))
    return jnp.where(x < 2.0**28, near, log(x) + float(LN2))


def atanh(x: Array) -> Array:
    a = abs(x)
    return _signed(0.5 * log1p(2 * a / (1 - a)), x)


def cbrt(x: Array) -> Array:
    a = abs(x)
    y = exp(log(a) * (1 / 3))
    y = y + (a / (y * y) - y) * (1 / 3)  # Newton's step
    return jnp.where((a > 0) & (a < math.inf), _signed(y, x), x)


def _long_log(x: Array) -> tuple[Array, Array]:
    """The logarithm of a float64 to about 63 bits: its leading 26, and the rest."""
    k, f = _exponent(x)
    # log(1 + f) = 2 atanh h + 2 atanh t, where h is short, so that its cube is exact, and t tiny.
    h, f_high = _leading(f / (2 + f), 13), _leading(f, 26)
    t = (f - 2 * h - h * f_high - h * (f - f_high)) / (2 + f - h * f)
    z, cube = h * h, h * h * h
    (ln2, ln2_low), (factor, factor_low) = _ln2(x), pieces(Fraction(2, 3), 14, 2)
    rest = k * ln2_low + cube * (factor_low + z * _ATANH_TAIL(z)) + t * (2 + t * t * (2 / 3))
    high = _leading(k * ln2 + 2 * h + cube * factor + rest, 26)
    return high, k * ln2 - high + 2 * h + cube * factor + rest


def _long_power(x: Array, y: Array) -> Array:
    """exp(y log x) in float64, where rounding y log x would cost hundreds of ulps."""
    high, low = _long_log(x)
    y_high = _leading(y, 26)
    exact, rest = y_high * high, (y - y_high) * high + y * low
    n = _round((exact + rest) * float(1 / LN2))
    r = _reduced(exact, n, _ln2(x)) + rest
    return _in_range(_scaled(1 + _expm1_near_zero(r), n), exact + rest)


def power(x: Array, y: Array) -> Array:
    a = abs(x).astype(np.float64)
    y = _clamped(y.astype(np.float64), 2.0**80)  # even, and as good as infinite
    size = _long_power(a, y) if x.dtype == np.float64 else exp(y * log(a))
    extreme = jnp.where((a > 1) == (y > 0), math.inf, jnp.zeros_like(a))
    size = jnp.where((a == 0) | (a == math.inf), extreme, size).astype(x.dtype)
    whole = _round(y) == y
    result = jnp.where(whole & (_round(0.5 * y) != 0.5 * y), _signed(size, x), size)
    undefined = ((x < 0) & (a < math.inf) & ~whole) | (x != x) | (y != y)
    return jnp.where((x == 1) | (y == 0), 1.0, jnp.where(undefined, math.nan, result))


# Circular functions

_SIN = Series(lambda k: Fraction((-1) ** (k + 1), factorial(2 * k + 3)), 0, 0.62, weight=0.7)
_COS = Series(lambda k: Fraction((-1) ** (k + 1), factorial(2 * k + 2)), 0, 0.62, weight=0.9)
_ATAN = Series(lambda k: Fraction((-1) ** (k + 1), 2 * k + 3), 0, 0.172, weight=0.18)


def _high_product(a: Array, b: Array) -> Array:
    """The upper half of the product of two 64-bit words."""
    a_high, a_low, b_high, b_low = a >> 32, a & 0xFFFFFFFF, b >> 32, b & 0xFFFFFFFF
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + ((a_low * b_high + (middle & 0xFFFFFFFF)) >> 32)


def _far_quadrant(a: Array) -> tuple[Array, Array]:
    """Payne and Hanek's reduction of a ≥ 1, which skips the bits of 1 / 2π that add whole turns."""
    bits = lax.bitcast_convert_type(a.astype(np.float64), np.uint64)
    mantissa, exponent = bits & (2**52 - 1) | 2**52, (bits >> 52) - 1023
    count = np.finfo(a.dtype).maxexp // 64
    turn = Fraction(1, 2**52) / (2 * PI)
    words: list[Any] = [np.uint64(int(turn * 2 ** (64 * k)) % 2**64) for k in range(1, count + 4)]
    while count := count // 2:  # a barrel shifter, in place of a table
        skip = exponent & (64 * count) != 0
        words = [jnp.where(skip, b, a) for a, b in zip(words, words[count:], strict=False)]
    shift = exponent & 63
    first, second, third = (words[k] << shift | words[k + 1] >> 1 >> (63 - shift) for k in range(3))
    # The fraction of a turn, as two words.
    low = mantissa * second + _high_product(mantissa, third)
    carry = (low < mantissa * second).astype(np.uint64)
    high = mantissa * first + _high_product(mantissa, second) + carry
    within = lax.bitcast_convert_type(high << 2, np.int64).astype(np.float64)
    r = (within + low.astype(np.float64) * 2.0**-62) * float(PI / 2**65)
    return ((high + 2**61) >> 62).astype(_bits(a).dtype), r.astype(a.dtype)


@jax.jit
def _quadrant(x: Array) -> tuple[Array, Array]:
    """n and r such that |x| = n π/2 + r and |r| ≤ π/4. Only the last two bits of n count."""
    a = abs(x)
    digits = np.finfo(x.dtype).nmant + 1
    n = _round(a * float(2 / PI))
    near = _integer(n), _reduced(a, n, pieces(PI / 2, digits // 2, 4))
    exact_products = 2.0 ** (digits // 2) * 1.5
    return only_if((a > exact_products) & (a < math.inf), lambda: _far_quadrant(a), near)


def _sine(n: Array, r: Array) -> Array:
    """sin(n π/2 + r)."""
    z = r * r
    y = jnp.where(n & 1 == 0, r + r * z * _SIN(z), 1 + z * _COS(z))
    return _signed(y, _float(n << (8 * n.dtype.itemsize - 2)))


def sin(x: Array) -> Array:
    return _signed(_sine(*_quadrant(x)), x)


def cos(x: Array) -> Array:
    n, r = _quadrant(x)
    return _sine(n + 1, r)


def tan(x: Array) -> Array:
    return sin(x) / cos(x)


def atan2(y: Array, x: Array) -> Array:
    a, b = abs(y), abs(x)
    steep = a > b
    t = jnp.where(steep, b, a) / jnp.where(steep, a, b)
    t = jnp.where(a == b, (a != 0).astype(t.dtype), t)  # 0 / 0 and inf / inf
    turned = t > math.sqrt(2) - 1
    t = jnp.where(turned, (t - 1) / (t + 1), t)
    angle = t + t * (t * t) * _ATAN(t * t)
    angle = jnp.where(turned, math.pi / 4 + angle, angle)
    angle = jnp.where(steep, math.pi / 2 - angle, angle)
    return _signed(jnp.where(_bits(x) < 0, math.pi - angle, angle), y)


def atan(x: Array) -> Array:
    return atan2(x, jnp.ones_like(x))


def asin(x: Array) -> Array:
    return atan2(x, jnp.sqrt((1 - x) * (1 + x)))


def acos(x: Array) -> Array:
    return atan2(jnp.sqrt((1 - x) * (1 + x)), x)


# The error function


@functools.cache
def _erfc_fit() -> np.ndarray:
    """(1 + 2x) exp(x²) erfc x in t = (x - 4) / (x + 4), as Shepherd and Laframboise fit it."""
    t = np.polynomial.chebyshev.chebpts1(1000)  # so many that SciPy's rounding averages out
    x = 4 * (1 + t) / (1 - t)
    excess = (1 + 2 * x) * scipy.special.erfcx(x) - 1.2
    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebfit(t, excess, TERMS - 1))


_ERFC = Series(lambda k: _erfc_fit()[k], -0.78, 0.75, weight=1)
_ERF = Series(lambda k: Fraction((-1) ** k, factorial(k) * (2 * k + 1)), 0, 1, weight=1.4)
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _erf_near_zero(x: Array) -> Array:
    return x * (_ERF_SLOPE * _ERF(x * x))


def _erfc_tail(a: Array) -> Array:
    """erfc a for a ≥ 1/2."""
    a = _at_most(a, 28.0)  # the result is 0 from here on
    high = _leading(a, (np.finfo(a.dtype).nmant + 1) // 2)  # rounding a² would cost a² ulps
    scaled = (1.2 + _ERFC((a - 4) / (a + 4))) / (1 + 2 * a)
    return exp(-high * high) * (scaled + scaled * _expm1_near_zero((high - a) * (high + a)))


def erf(x: Array) -> Array:
    return jnp.where(abs(x) < 1, _erf_near_zero(x), _signed(1 - _erfc_tail(abs(x)), x))


def erfc(x: Array) -> Array:
    tail = _erfc_tail(abs(x))
    return jnp.where(abs(x) < 0.5, 1 - _erf_near_zero(x), jnp.where(x < 0, 2 - tail, tail))


def erf_inv(x: Array) -> Array:
    a = abs(x)
    # Winitzki's approximation, good to 0.2%, and then steps of the fourth order.
    w = -log((1 - a) * (1 + a))
    b = 2 / (math.pi * 0.147) - 0.5 * w
    y = jnp.where(a < 0.1, a / _ERF_SLOPE, jnp.sqrt(jnp.sqrt(b * b + w * (1 / 0.147)) - b))
    for _ in range(x.dtype.itemsize // 4):
        error = jnp.where(y < 0.6, a - _erf_near_zero(y), _erfc_tail(y) - (1 - a))
        d = error * exp(y * y) * (1 / _ERF_SLOPE)
        y = y + d / (1 - d * (y + d * (1 + y * y) * (1 / 3)))
    return _signed(jnp.where(a == 1, math.inf, y), x)


ELEMENTARY: dict[str, Callable[..., Array]] = {"pow": power} | {
    function.__name__: function
    for function in (
        *(exp, exp2, expm1, logistic, tanh, sinh, cosh),
        *(log, log1p, asinh, acosh, atanh, cbrt),
        *(sin, cos, tan, atan2, atan, asin, acos),
        *(erf, erfc, erf_inv),
    )
}
