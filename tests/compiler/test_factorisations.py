"""Factorisations of awkward matrices, by the equations that define them."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.scipy.linalg import solve_triangular

from tests.compiler.harness import kernel_for

N = 9
layouts = pytest.mark.parametrize(
    ("dtype", "many"),
    [("float64", True), ("float32", False)]
    + [
        pytest.param(*way, marks=pytest.mark.slow)
        for way in [("float64", False), ("float32", True)]
    ],
)


def awkward(dtype):
    """Symmetric matrices of every rank, grading and scale, with equal and nearly equal values."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    beside, steps = np.eye(N, k=1) + np.eye(N, k=-1), np.arange(N)
    found = [np.zeros((N, N)), np.eye(N), np.ones((N, N)), beside, np.eye(N)[::-1]]
    found += [np.diag(abs(steps - N // 2)) + beside, np.eye(N) + info.eps * beside]
    found += [np.diag(random.normal(size=N)), 1 / (1 + steps + steps[:, None])]
    for rank in range(1, N + 1):
        b, grades = random.normal(size=(N, rank)), info.eps ** (steps * rank / 20)
        rotation, indefinite = np.linalg.qr(random.normal(size=(N, N)))[0], b @ b.T - 1
        found += [b @ b.T, rotation * np.sign(steps - rank) @ rotation.T]
        found += [g[:, None] * indefinite * g for g in (grades, grades[::-1])]
        found += [indefinite * scale for scale in (info.max / 1e3, info.tiny / info.eps**2)]
    return np.array([(a + a.T) / 2 for a in found], dtype)


def assert_close(found, matrices):
    allowed = 40 * np.finfo(found.dtype).eps * abs(matrices).max((1, 2))
    assert np.flatnonzero(~(abs(found - matrices).max((1, 2)) <= allowed)).tolist() == []


def assert_orthogonal(q):
    np.testing.assert_allclose(
        q.mT @ q, np.broadcast_to(np.eye(N), q.shape), atol=40 * np.finfo(q.dtype).eps
    )


@pytest.mark.slow
@pytest.mark.parametrize(("n", "many"), [(49, False), (75, True)])
def test_eigh_of_a_matrix_that_is_reduced_in_corners(n, many):
    b = np.random.default_rng(n).normal(size=(3, n, n))
    a = b + b.mT
    values, vectors = kernel_for(jnp.linalg.eigh, [], [a], many, "float64").results([], [a])
    np.testing.assert_allclose(values, np.linalg.eigvalsh(a), atol=1e-11)
    np.testing.assert_allclose(vectors * values[:, None] @ vectors.mT, a, atol=1e-11)


@layouts
def test_eigh_and_qr(dtype, many):
    a = awkward(dtype)
    kernel = kernel_for(lambda a: (*jnp.linalg.eigh(a), *jnp.linalg.qr(a)), [], [a], many, dtype)
    values, vectors, q, r = found = kernel.results([], [a])
    assert np.all(np.diff(values) >= 0) and np.all(np.tril(r, -1) == 0)
    assert_orthogonal(vectors)
    assert_orthogonal(q)
    assert_close(vectors * values[:, None] @ vectors.mT, a)
    assert_close(q @ r, a)

    # A lane that has converged waits, bit for bit, even for a neighbour that never will.
    spoilt = a.copy()
    spoilt[0::4, 1, 1], spoilt[1::4, 3, 0] = np.nan, np.inf
    again = kernel.results([], [spoilt])
    assert np.isnan(again[0][0::4]).all() and np.isnan(again[1][1::4]).all()
    for first, second in zip(found, again, strict=True):
        assert first[2::4].tobytes() == second[2::4].tobytes()


@pytest.mark.parametrize(
    ("n", "columns", "many"),
    [(11, 6, True), (35, 29, False)]
    + [
        pytest.param(n, columns, many, marks=pytest.mark.slow)
        for n, columns in [(1, 1), (3, 50), (8, 4), (25, 1), (48, 48), (61, 7)]
        for many in (True, False)
    ],
)
def test_panels_that_overlap_read_only_their_triangle(n, columns, many):
    random = np.random.default_rng(n)
    a, b = random.normal(size=(5, n, n)), random.normal(size=(5, n, columns))
    a = a @ a.mT + n * np.eye(n)
    a[3, n // 2, n // 2] = -1  # not definite, which must not spoil its neighbours

    def solves(a, b):
        lower = jnp.where(np.tri(n, dtype=bool), a, np.nan)
        forwards, backwards = (solve_triangular(lower, b, trans, lower=True) for trans in "NT")
        return jnp.linalg.cholesky(lower, symmetrize_input=False), forwards, backwards

    factors, *solutions = kernel_for(solves, [], [a, b], many).results([], [a, b])
    np.testing.assert_array_equal(factors[3], np.tril(np.full((n, n), np.nan)))
    for run in (0, 1, 2, 4):
        np.testing.assert_allclose(factors[run], np.linalg.cholesky(a[run]), atol=1e-13)
        for trans, found in zip("NT", solutions, strict=True):
            expected = scipy.linalg.solve_triangular(a[run], b[run], trans, lower=True)
            np.testing.assert_allclose(found[run], expected, atol=1e-14)
