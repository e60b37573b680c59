"""`diagnose` on populations and on runs."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import mlpjax as mj
from mlpjax.landscape.surface import surface_of

NET = mj.MLP([1, 2, 1])
X = np.linspace(-2, 3, 12)[:, None]
PROBLEM = mj.supervised(NET, X, np.sin(X), l2=1e-3)


@pytest.fixture(scope="module")
def runs():
    """Converged runs, a run that has barely begun, and one that diverged."""
    many = jax.tree.map(np.array, mj.init(jax.random.key(0), NET, runs=5))
    many[0]["bias"][4] = np.nan
    return mj.train_many(PROBLEM, mj.optim.lm(), many, 500, work=[1e6, 1e6, 1e6, 5, 1e6])


def test_a_population_gets_the_verdicts_of_its_members_in_any_batches(runs, monkeypatch):
    monkeypatch.setattr("mlpjax.landscape.points.quadratic.HELD_AT_ONCE", 2 * 7**2)
    alone = [mj.diagnose(PROBLEM, run.params) for run in runs]
    assert [verdict.kind for verdict in alone] == ["minimum"] * 3 + ["not_stationary"] * 2
    for given in (runs, runs.params):
        for one, other in zip(mj.diagnose(PROBLEM, given), alone, strict=True):
            assert (one.kind, one.index, one.nullity) == (other.kind, other.index, other.nullity)
            np.testing.assert_allclose(one.eigenvalues, other.eigenvalues, atol=1e-12)


def test_the_evidence_is_that_of_the_hessian_itself(runs):
    verdict = mj.diagnose(PROBLEM, runs)[3]
    with jax.enable_x64(True):
        w, unravel = ravel_pytree(runs[3].params)
        values = np.linalg.eigvalsh(jax.jit(jax.hessian(lambda w: PROBLEM.loss(unravel(w))))(w))
    np.testing.assert_allclose(verdict.eigenvalues, values, atol=1e-12)
    assert verdict.index == np.sum(values < 0) and verdict.loss == pytest.approx(runs.loss[3])


def test_one_run_gets_one_verdict_and_a_population_of_one_a_list(runs):
    assert mj.diagnose(PROBLEM, runs[0]).kind == "minimum"
    assert [verdict.kind for verdict in mj.diagnose(PROBLEM, runs[:1])] == ["minimum"]


def test_an_empty_population_is_named(runs):
    with pytest.raises(mj.InputError, match="has no runs"):
        mj.diagnose(PROBLEM, runs[runs.loss < 0])


def test_each_run_may_have_its_own_problem(runs):
    problems = [PROBLEM, PROBLEM.with_decay(1e-2), PROBLEM]
    kinds = [verdict.kind for verdict in mj.diagnose(problems, runs[:3])]
    assert kinds == ["minimum", "not_stationary", "minimum"]
    with pytest.raises(mj.InputError, match="list has 3"):
        mj.diagnose(problems, runs)
    with pytest.raises(mj.InputError, match="single run"):
        mj.diagnose(problems, runs[0])


def test_a_bare_functions_array_is_one_point_unless_it_comes_as_a_population():
    problem = mj.objective(lambda w: ((w - 1) ** 2).sum())
    runs = mj.train_many(problem, mj.optim.sgd(0.5), np.zeros((3, 2)), 5)
    assert len(mj.diagnose(problem, runs.params).eigenvalues) == 6
    assert [len(verdict.eigenvalues) for verdict in mj.diagnose(problem, runs)] == [2] * 3


@pytest.mark.parametrize(("samples", "slight"), [(12, True), (1200, False)])
def test_only_a_cheap_hessian_is_left_unoptimised(samples, slight):
    x = np.linspace(-2, 3, samples)
    surface = surface_of(mj.supervised(NET, x, np.sin(x)), mj.init(jax.random.key(0), NET))
    assert surface._slight == slight
