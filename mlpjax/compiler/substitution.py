"""Substitution with a triangular matrix, in panels, so that most of its work is matrix products.

One loop serves all the panels, so the code does not grow with the matrix.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive


class Panel(NamedTuple):
    """The most rows and columns of a matrix that are worked on together. It is never tall."""

    rows: int
    columns: int


IN_REGISTERS, IN_VECTORS, ON_A_TEAM = Panel(4, 4), Panel(8, 24), Panel(16, 256)
"""For a number of each run in a register; for rows along the lanes; for a GPU's threads."""

partial_product = Primitive("partial_product")
"""`a[rows].T @ b[rows]`, given a, b, and the first and the count of rows that a loop chooses."""
partial_product.def_abstract_eval(lambda a, b, *_: a.update(shape=(a.shape[1], b.shape[1])))


def substitute(
    u: Array | None, b: Array, panel: Panel, upwards: bool = False, unit_diagonal: bool = False
) -> Array:
    """X with UᵀX = B, for an upper triangular U, or a lower one if the rows are found `upwards`.

    Without a U, X stands in for it. That is Cholesky's method, which finds only X's upper triangle.
    X takes B's place, a row of a panel at a time.
    """
    n, m = b.shape
    height, width = min(panel.rows, n), min(panel.columns, m)

    def solve_panel(x: Array, first: Array, fresh: Array) -> Array:
        """From the `first` unsolved row and the `fresh` column on. A last panel reaches back."""
        top, left = jnp.minimum(first, n - height), jnp.minimum(fresh, m - width)
        corner = n - height - top if upwards else top

        def share(x: Array, i: Array, rows: int, start: Any, stop: Array) -> Array:
            """What the rows that were solved in these turns add to some rows from i on."""
            weights = _window(x if u is None else u, 0, i, n, rows)
            span = map(jnp.int64, (n - stop if upwards else start, stop - start))
            return partial_product.bind(weights, _window(x, 0, left, n, width), *span)

        rest = _window(x, corner, left, height, width) - share(x, corner, height, 0, first)

        def solve_row(turn: Array, x: Array) -> Array:
            i = n - 1 - turn if upwards else turn
            row = _window(rest, i - corner, 0, 1, width) - share(x, i, 1, first, turn)
            if u is None:
                row *= _pivot_scale(x, row, i, left, fresh)
            elif not unit_diagonal:
                row *= 1 / _window(u, i, i, 1, 1)
            if width < m:
                solved = left + jnp.arange(width) < fresh
                row = jnp.where(solved, _window(x, i, left, 1, width), row)
            return lax.dynamic_update_slice(x, row, (i, left), allow_negative_indices=False)

        return lax.fori_loop(first, top + height, solve_row, x)

    def solve_rows(number: Array, x: Array) -> Array:
        first = number * height
        start = first if u is None else 0
        panels = 1 if width == m else lax.div(m - start + width - 1, width)
        return lax.fori_loop(0, panels, lambda k, x: solve_panel(x, first, start + k * width), x)

    return lax.fori_loop(0, -(-n // height), solve_rows, b)


def _pivot_scale(u: Array, row: Array, i: Array, left: Array, fresh: Array) -> Array:
    """1 / U[i, i]. The panel that holds the diagonal finds it, and the later ones look it up."""

    def found() -> Array:
        pivot = _window(row, 0, i - left, 1, 1)
        return jnp.where(pivot > 0, lax.rsqrt(pivot), jnp.nan)

    return lax.cond(fresh <= i, found, lambda: 1 / _window(u, i, i, 1, 1))


def _window(x: Array, row: Any, column: Any, *shape: int) -> Array:
    return lax.dynamic_slice(x, (row, column), shape, allow_negative_indices=False)
