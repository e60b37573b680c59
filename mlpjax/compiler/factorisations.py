"""Dense linear algebra as loops over rows. With a run in each lane, it vectorises fully."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mlpjax.base.trees import anywhere, select
from mlpjax.compiler.elements import Unsupported
from mlpjax.compiler.substitution import IN_REGISTERS, Panel, substitute

LARGEST_CORNER = 48
"""A larger matrix is reduced to three diagonals a third at a time."""
MOST_SWEEPS = 30
"""An eigenvalue takes two or three. This only ensures that the search for it ends."""


def _batched(most: int) -> Callable[[Callable], Callable]:
    """Allow leading axes, and leave matrices with a side over `most` to LAPACK."""

    def decorate(function: Callable) -> Callable:
        @functools.wraps(function)
        def each(*matrices: Array, **params: Any) -> Any:
            if min(matrices[0].shape[-2:]) > most:
                raise Unsupported(f"LAPACK is faster at {function.__name__} beyond {most} rows")
            if not matrices[0].size:
                raise Unsupported("it factorises an empty matrix")
            if matrices[0].ndim == 2:
                return function(*matrices, **params)
            return lax.map(lambda ones: each(*ones, **params), matrices)

        return each

    return decorate


def _row(matrix: Array, k: Array) -> Array:
    return lax.dynamic_index_in_dim(matrix, k, 0, False, allow_negative_indices=False)


def _with_row(matrix: Array, k: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(matrix, row, k, 0, allow_negative_indices=False)


@_batched(512)
def cholesky(a: Array, panel: Panel) -> Array:
    """L with LLᵀ = A, or NaN. It solves UᵀU = A for U = Lᵀ, whose rows lie in order in memory."""
    u = substitute(None, a.T, panel)
    definite = u[-1:, -1:] > 0  # a failure spreads to the end
    return jnp.where(jnp.tri(len(a), dtype=bool), jnp.where(definite, u.T, jnp.nan), 0)


@_batched(512)
def triangular_solve(
    a: Array,
    b: Array,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    panel: Panel,
    **_: Any,
) -> Array:
    """X with AX = B or XA = B."""
    if transpose_a != left_side:
        a, lower = a.T, not lower
    x = substitute(a, b if left_side else b.T, panel, upwards=lower, unit_diagonal=unit_diagonal)
    return x if left_side else x.T


def _mirror(column: Array, k: Array) -> tuple[Array, Array]:
    """The v and τ with which I − τvvᵀ clears a column below row k, as LAPACK chooses them."""
    places = jnp.arange(len(column))
    top, below = _row(column, k), jnp.where(places > k, column, 0)
    largest = jnp.max(abs(below))
    shrink = 1 / jnp.maximum(largest, abs(top))  # the squares themselves could overflow
    length = jnp.sqrt((top * shrink) ** 2 + jnp.sum((below * shrink) ** 2)) / shrink
    new_top = -jnp.copysign(length, top)
    normal = jnp.where(places == k, 1, below * (1 / (top - new_top)))
    return jnp.where(largest == 0, 0, normal), jnp.where(largest == 0, 0, 1 - top / new_top)


def _reflected(rows: Array, normal: Array, tau: Array) -> Array:
    return rows - (tau * (rows @ normal))[:, None] * normal


def _all_reflected(rows: Array, mirrors: tuple[Array, Array]) -> Array:
    """Rows after every mirror, the last one first."""
    return lax.scan(lambda q, m: (_reflected(q, *m), None), rows, mirrors, reverse=True)[0]


@_batched(100)
def qr(a: Array, pivoting: bool, full_matrices: bool, **_: Any) -> tuple[Array, Array]:
    """Q and R by Householder's reflections. It works on their transposes."""
    if pivoting:
        raise Unsupported("it uses qr with pivoting")

    def clear_column(r: Array, k: Array) -> tuple[Array, tuple]:
        mirror = _mirror(_row(r, k), k)
        return _reflected(r, *mirror), mirror

    r, mirrors = lax.scan(clear_column, a.T, jnp.arange(min(a.shape)))
    kept = len(a) if full_matrices else min(a.shape)
    return _all_reflected(jnp.eye(kept, len(a), dtype=a.dtype), mirrors).T, jnp.triu(r.T[:kept])


@_batched(100)
def eigh(
    a: Array, lower: bool, subset_by_index: Any, panel: Panel, **_: Any
) -> tuple[Array, Array]:
    """Eigenvectors and rising eigenvalues: reflections to three diagonals, then the QL method."""
    n, rows = len(a), jnp.arange(len(a))
    if subset_by_index not in (None, (0, n)):
        raise Unsupported("it asks for some of the eigenvalues")
    a = jnp.where((rows[:, None] >= rows) == lower, a, a.T)
    largest = jnp.max(abs(a))
    scale = _power_of_two(largest)  # so that no square overflows, and dividing is exact
    diagonal, beside, vectors = _three_diagonals(a / scale)
    strips = -(-n // panel.columns) if panel == IN_REGISTERS else 1
    vectors = jnp.pad(vectors, ((0, 0), (0, -n % strips))).reshape(n, strips, -1)
    # The reflections leave the small numbers at the end, and QL does best if they come first.
    state = diagonal[::-1], jnp.pad(beside[::-1], (0, 1)), vectors[::-1]
    values, _, vectors = lax.fori_loop(0, n - 1, _find_eigenvalue, state)
    # Turned back, so that equal numbers of a diagonal matrix keep their order, as in LAPACK.
    values, order = lax.sort_key_val(values[::-1] * scale, rows[::-1])
    vectors = vectors.reshape(n, -1)[order, :n] + 0.0  # a waiting lane's −0 may have become 0
    vectors, finite = with_fixed_signs(vectors.T), jnp.isfinite(largest)
    return jnp.where(finite, vectors, jnp.nan), jnp.where(finite, values, jnp.nan)


def _three_diagonals(a: Array) -> tuple[Array, Array, Array]:
    """The diagonal of QAQᵀ, the numbers beside it, and Q."""

    def clear_column(a: Array, k: Array) -> tuple[Array, tuple]:
        normal, tau = _mirror(_row(a, k), k + 1)
        w = tau * (a @ normal)
        w -= tau / 2 * (w @ normal) * normal
        return a - normal[:, None] * w - w[:, None] * normal, (normal, tau)

    n, q = len(a), jnp.eye(len(a), dtype=a.dtype)
    cleared = n // 3 if n > LARGEST_CORNER else max(n - 2, 0)
    a, mirrors = lax.scan(clear_column, a, jnp.arange(cleared))
    diagonal, beside = jnp.diagonal(a), jnp.diagonal(a, 1)
    if cleared < n - 2:  # the later reflections touch only a corner, which is cheaper on its own
        inner = _three_diagonals(a[cleared:, cleared:])
        diagonal, beside, q = (
            lax.dynamic_update_slice(whole, part, (cleared,) * whole.ndim)
            for whole, part in zip((diagonal, beside, q), inner, strict=True)
        )
    return diagonal, beside, _all_reflected(q, mirrors)


def _power_of_two(x: Array) -> Array:
    """A positive number without its mantissa."""
    info = np.finfo(x.dtype)
    bits = lax.bitcast_convert_type(jnp.maximum(x, info.tiny), np.dtype(f"i{x.dtype.itemsize}"))
    return lax.bitcast_convert_type(bits >> info.nmant << info.nmant, x.dtype)


def _find_eigenvalue(k: Array, state: tuple) -> tuple:
    """Sweep until the number beside d[k] is negligible. A lane where it is stays as it is."""
    rows, eps = jnp.arange(len(state[0])), np.finfo(state[0].dtype).eps

    def block_end(d: Array, e: Array) -> Array:
        coupled = abs(e) > eps / 2 * (abs(d) + abs(jnp.roll(d, -1)) + eps)
        return jnp.min(jnp.where(coupled | (rows < k), len(d) - 1, rows))

    def sweep(carry: tuple) -> tuple:
        (d, e, vectors), end, sweeps = carry
        state = _ql_sweep(d, e, vectors, k, end)
        return state, block_end(*state[:2]), sweeps + 1

    first = state, block_end(*state[:2]), 0
    return lax.while_loop(lambda c: anywhere(c[1] > k) & (c[2] < MOST_SWEEPS), sweep, first)[0]


def _ql_sweep(d: Array, e: Array, vectors: Array, first: Array, last: Array) -> tuple:
    """One implicit step with Wilkinson's shift, in the letters of EISPACK's imtql2.

    d is the diagonal and e lies beside it. Only the rows from `first` to `last` change.
    """
    rows, info = jnp.arange(len(d)), np.finfo(d.dtype)
    theta = (_row(d, first + 1) - _row(d, first)) / (2 * _row(e, first))
    root = jnp.copysign(jnp.sqrt(theta * theta + 1), theta)
    shift = _row(d, first) - _row(e, first) / (theta + root)
    one, blank = jnp.ones_like(shift), jnp.zeros_like(d)

    def rotate(turn: Array, carry: tuple) -> tuple:
        (d, e, sines, cosines), (s, c, p, g) = carry
        i = len(d) - 2 - turn
        f, b = s * _row(e, i), c * _row(e, i)
        square = f * f + g * g
        r = jnp.sqrt(square)
        s, c = select(square > info.tiny / info.eps, (f / r, g / r), (0, 1))
        g = _row(d, i + 1) - p
        t = (_row(d, i) - g) * s + 2 * c * b
        new: tuple = g + s * t, r, s, c, (s, c, s * t, c * t - b)
        old = _row(d, i + 1), _row(e, i + 1), 0 * one, one, carry[1]
        d_below, e_below, sine, cosine, chase = select(i < last, new, old)
        d, e = _with_row(d, i + 1, d_below), _with_row(e, i + 1, e_below)
        return (d, e, _with_row(sines, i, sine), _with_row(cosines, i, cosine)), chase

    start = (d, e, blank, blank), (one, one, 0 * one, _row(d, last) - shift)
    (d, e, sines, cosines), (_, _, p, g) = lax.fori_loop(0, len(d) - 1 - first, rotate, start)
    e = jnp.where(rows == last, 0, _with_row(e, first, g))
    return _with_row(d, first, _row(d, first) - p), e, _rotated(vectors, sines, cosines, first)


def _rotated(vectors: Array, sines: Array, cosines: Array, first: Array) -> Array:
    """Each row turned with the one below it, from the end up to `first`. Rows are cut in strips."""
    n, strips, width = vectors.shape

    def rotate_strip(strip: Array, vectors: Array) -> Array:
        def read(vectors: Array, i: Any) -> Array:
            return lax.dynamic_slice(
                vectors, (i, strip, 0), (1, 1, width), allow_negative_indices=False
            )

        def write(vectors: Array, i: Array, part: Array) -> Array:
            return lax.dynamic_update_slice(
                vectors, part, (i, strip, 0), allow_negative_indices=False
            )

        def rotate(turn: Array, carry: tuple) -> tuple:
            (vectors, lower), i = carry, n - 2 - turn
            upper, s, c = read(vectors, i), _row(sines, i), _row(cosines, i)
            return write(vectors, i + 1, s * upper + c * lower), c * upper - s * lower

        vectors, top = lax.fori_loop(0, n - 1 - first, rotate, (vectors, read(vectors, n - 1)))
        return write(vectors, first, top)

    return lax.fori_loop(0, strips, rotate_strip, vectors)


def with_fixed_signs(vectors: Array) -> Array:
    """Columns with a positive sum, under weights so uneven that no symmetry makes it zero."""
    weights = np.exp(np.sin(np.arange(vectors.shape[-2]))).astype(vectors.dtype)
    return jnp.where(jnp.matmul(weights, vectors)[..., None, :] < 0, -vectors, vectors)


@_batched(64)
def lu(a: Array, **_: Any) -> tuple[Array, Array, Array]:
    """L and U in one matrix, the row that each step swapped in, and the rows' final order."""
    rows, columns = (jnp.arange(length, dtype=np.int32) for length in a.shape)

    def eliminate(state: tuple, k: Array) -> tuple[tuple, Array]:
        best = lax.argmax(jnp.where(rows >= k, abs(_row(state[0].T, k)), -1), 0, np.int32)
        a, order = (_with_row(_with_row(x, k, _row(x, best)), best, _row(x, k)) for x in state)
        pivot = _row(_row(a, k), k)
        factors = _row(a.T, k)[:, None] / jnp.where(pivot == 0, 1, pivot)
        below = jnp.where(columns == k, factors, a - factors * _row(a, k))
        return (jnp.where((rows[:, None] > k) & (columns >= k), below, a), order), best

    (a, order), pivots = lax.scan(eliminate, (a, rows), rows[: len(columns)])
    return a, pivots, order


FACTORISATIONS: dict[str, Callable] = {
    function.__name__: function for function in (cholesky, triangular_solve, eigh, qr, lu)
}
