"""The referee stops planted miscompilations, and passes right kernels wherever their runs are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import mlpjax as mj
from mlpjax.compiler import rules, scalars
from mlpjax.compiler.referee import Verdict, judge
from tests.compiler.harness import kernel_for

pytestmark = pytest.mark.usefixtures("forgetful")
RANDOM = np.random.default_rng(0)
X, BEST, STARTS = RANDOM.normal(size=(9, 3)), np.array([1.0, -2, 3]), RANDOM.normal(size=(8, 3))


def squared_error(w, x):
    return jnp.mean((x @ w - x @ BEST.astype(w.dtype)) ** 2)


def descend(x, w, rate):
    def step(_, carry):
        w, count, _ = carry
        gradient = jax.grad(squared_error)(w, x)
        return w - rate * gradient, count + 1, jnp.sqrt(gradient @ gradient)

    return lax.fori_loop(0, 3, step, (w, 0, rate))


def verdict(function, starts, rate=0.1):
    own = [starts, np.full(len(starts), rate, starts.dtype)]
    x = X.astype(starts.dtype)
    kernel = kernel_for(function, [x], own, dtype=starts.dtype, refereed=True)
    with jax.enable_x64(True):
        if not kernel.passes([x], own):
            return Verdict.FAILED
    return Verdict.PASSED if kernel.unchecked is None else Verdict.UNTESTED


def scaled(rule, factor):
    def wrong(code, *operands):
        right = rule(code, *operands)
        return scalars.mul(code, right, code.constant(factor, right.dtype))

    return wrong


def wrong_in_lane_1(code, x):
    return scalars.where(
        code,
        scalars.eq(code, code.lane_numbers(), code.constant(1, np.dtype("i4"))),
        x,
        scalars.sqrt(code, x),
    )


def counting_twice(code, a, b):
    return (
        scalars.add(code, scalars.add(code, a, b), b) if b.text == "1" else scalars.add(code, a, b)
    )


PLANTED = {
    "a sign": ("sub", scalars.add),
    "the seventh digit": ("sqrt", scaled(scalars.sqrt, 1 + 1e-7)),
    "NaN": ("sqrt", scaled(scalars.sqrt, np.nan)),
    "infinity": ("sqrt", scaled(scalars.sqrt, np.inf)),
    "one lane": ("sqrt", wrong_in_lane_1),
    "a count": ("add", counting_twice),
}


@pytest.mark.parametrize("fault", PLANTED)
@pytest.mark.parametrize("starts", [STARTS, np.tile(BEST, (8, 1))], ids=["far", "at the minimum"])
def test_a_miscompilation_fails(fault, starts, monkeypatch):
    monkeypatch.setitem(scalars.ELEMENTWISE, *PLANTED[fault])
    assert verdict(descend, starts) is Verdict.FAILED


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_right_kernel_passes_at_a_minimum_and_beside_diverged_runs(dtype):
    assert verdict(descend, np.tile(BEST, (8, 1)).astype(dtype)) is Verdict.PASSED
    mixed = STARTS.astype(dtype)
    mixed[0], mixed[1], mixed[2] = np.nan, np.inf, np.finfo(dtype).max
    assert verdict(descend, mixed) is Verdict.PASSED


def test_newtons_method_passes_although_it_reaches_rounding_within_the_check():
    wells = mj.objective(lambda w: (w[0] ** 2 - 1) ** 2 + w[1] ** 2)
    finder = mj.landscape.EigenvectorFollowing(0)
    runs = mj.train_many(wells, finder, np.tile([1 + 1e-9, 0], (8, 1)), 5)
    assert "compiled" in runs.computed_on


def test_equal_eigenvalues_of_a_diagonal_matrix_are_no_disagreement():
    def eigenvectors(x, w, rate):
        return jnp.linalg.eigh(rate * jnp.eye(3))[1]

    assert verdict(eigenvectors, STARTS) is Verdict.PASSED


@pytest.mark.parametrize("rule", ["sqrt", "div"], ids=["the gradient's norm", "the step"])
def test_a_wrong_seventh_digit_fails_although_the_run_arrives(rule, monkeypatch):
    monkeypatch.setitem(scalars.ELEMENTWISE, rule, scaled(scalars.ELEMENTWISE[rule], 1 + 1e-7))
    problem, method = mj.objective(squared_error, (X,)), mj.optim.newton()
    with pytest.warns(RuntimeWarning, match="disagreed with XLA"):
        mj.train_many(problem, method, STARTS, 5)


def test_runs_that_all_diverge_show_nothing():
    assert verdict(descend, STARTS, rate=1e200) is Verdict.UNTESTED


def test_a_missing_number_does_not_hide_the_others(monkeypatch):
    def with_a_gap(*operands):
        return *descend(*operands), jnp.nan

    assert verdict(with_a_gap, STARTS) is Verdict.PASSED
    monkeypatch.setitem(scalars.ELEMENTWISE, *PLANTED["a sign"])
    assert verdict(with_a_gap, STARTS) is Verdict.FAILED


def test_rounding_may_grow_as_fast_as_a_nudge_does():
    def chaos(x, w, rate):
        return lax.fori_loop(0, 40, lambda _, w: jnp.sin(5 * w + rate), w)

    assert verdict(chaos, STARTS) is Verdict.PASSED


def test_the_signs_of_eigenvectors_are_no_disagreement():
    def eigenvectors(x, w, rate):
        return lax.cond(rate > 0, lambda a: jnp.linalg.eigh(a)[1], jnp.flip, x.T @ x * w[None])

    assert verdict(eigenvectors, STARTS) is Verdict.PASSED


@pytest.mark.parametrize(("odd_runs", "expected"), [(2, Verdict.PASSED), (3, Verdict.FAILED)])
def test_a_few_runs_may_differ_by_a_tie(odd_runs, expected):
    runs = [np.arange(6)]
    found = judge(lambda own: [own[0] < odd_runs], lambda one: [one[0] < 0], [], runs, 1, 0.0)
    assert found is expected


def test_a_job_whose_kernel_fails_goes_to_xla_with_a_warning(monkeypatch):
    monkeypatch.setitem(rules.RULES, "reduce_sum", rules.RULES["reduce_max"])
    with pytest.warns(RuntimeWarning, match="disagreed with XLA"):
        runs = mj.train_many(mj.objective(squared_error, (X,)), mj.optim.sgd(0.2), STARTS, 500)
    assert "XLA" in runs.computed_on and "disagreed" in runs.computed_on
    np.testing.assert_allclose(runs.params, np.tile(BEST, (8, 1)), atol=1e-6)
