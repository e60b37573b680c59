"""The dense linear algebra of the Newton-type methods."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

__all__ = [
    "cholesky_solve",
    "eigh",
    "eigvalsh",
    "qr",
    "shifted_cholesky",
    "solve_lower",
    "solve_upper",
]


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, rising, and eigenvectors of a symmetric matrix, from its lower triangle."""
    return _if_finite(lambda m: tuple(jnp.linalg.eigh(m, UPLO="L", symmetrize_input=False)), matrix)


def eigvalsh(matrix: Array) -> Array:
    """The eigenvalues of a symmetric matrix, rising."""
    return _if_finite(jnp.linalg.eigvalsh, matrix)


def _if_finite(solver: Callable, matrix: Array) -> Any:
    """NaN for a diverged run's matrix, on which cuSOLVER may fail for the whole block."""
    finite = jnp.isfinite(matrix).all()
    found = solver(jnp.where(finite, matrix, 0))
    return jax.tree.map(lambda part: jnp.where(finite, part, jnp.nan), found)


def qr(matrix: Array) -> tuple[Array, Array]:
    """The thin Q and R of a tall matrix."""
    q, r = jnp.linalg.qr(matrix)
    return q, r


def shifted_cholesky(matrix: Array, shift: Array) -> Array:
    """The lower factor of B + diag(shift), or NaN if that is not positive definite."""
    shifted = matrix + jnp.diag(jnp.broadcast_to(shift, len(matrix)))
    return jnp.linalg.cholesky(shifted, symmetrize_input=False)


def cholesky_solve(factor: Array, vector: Array) -> Array:
    """(LLᵀ)⁻¹v."""
    half = solve_triangular(factor, vector, lower=True)
    return solve_triangular(factor, half, lower=True, trans="T")


def solve_lower(factor: Array, vector: Array) -> Array:
    """L⁻¹v."""
    return solve_triangular(factor, vector, lower=True)


def solve_upper(factor: Array, vector: Array) -> Array:
    """R⁻¹v."""
    return solve_triangular(factor, vector)
