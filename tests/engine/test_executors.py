"""What computes a job: the compiler's layouts, XLA, and that they agree."""

import itertools
import os
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlpjax as mj
from mlpjax.base import programs
from mlpjax.engine import executors, plans, population, sample_shards

compiled = pytest.mark.skipif(os.environ.get("MLPJAX_NATIVE") == "0", reason="the compiler is off")


def table(rows):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    return mj.supervised(mj.MLP([2, 3, 1]), x, np.sin(x[:, 0] * x[:, 1]), l2=1e-3)


def draw(runs):
    return jax.tree.map(np.asarray, mj.init(jax.random.key(0), mj.MLP([2, 3, 1]), runs=runs))


def test_a_single_run_may_have_constants_among_its_results():
    found = executors.map_runs(lambda x: (x, False, 2, 0.5), (), (np.ones(1),))
    assert [column.tolist() for column in found] == [[1], [False], [2], [0.5]]
    run = mj.train(mj.objective(lambda w: jnp.sum((w - 1) ** 2)), mj.optim.scg(), np.zeros(2), 20)
    assert_allclose(run.params, 1)


def test_a_study_lays_out_few_runs_as_it_does_many():
    job = types.SimpleNamespace(method=mj.optim.sgd(), share=1, batch_size=None, problem=table(75))
    costs = job.problem.costs(None)

    def in_lanes(runs):
        return plans.for_training(job, costs, 13, runs, None, np.dtype(float)).many

    assert [in_lanes(runs) for runs in (1, 2, 16)] == [False, False, True]
    with plans.one_layout():
        assert all(in_lanes(runs) for runs in (1, 2, 16))


@compiled
@pytest.mark.main_path
@pytest.mark.parametrize("method", [mj.optim.adam(0.01), mj.optim.lm()], ids=["adam", "lm"])
def test_both_layouts_agree_with_xla(method, monkeypatch):
    problem, many = table(75), draw(19)
    in_lanes = mj.train_many(problem, method, many, 6)
    in_turn = mj.train_many(problem, method, many, 6, block_size=1)
    monkeypatch.setenv("MLPJAX_NATIVE", "0")
    plain = mj.train_many(problem, method, many, 6)
    assert "compiled, with a run in each of" in in_lanes.computed_on
    assert "compiled, with a run on each core" in in_turn.computed_on
    assert in_lanes[0].computed_on == in_lanes.computed_on
    assert plain.computed_on.endswith("XLA, because MLPJAX_NATIVE is 0.")
    for found in (in_lanes, in_turn):
        assert_allclose(found.history["loss"], plain.history["loss"], rtol=1e-9)
        assert_allclose(found.work, plain.work, rtol=1e-12)


@compiled
def test_a_team_gives_the_same_bits_on_any_number_of_cores(monkeypatch):
    monkeypatch.setattr(plans, "TEAM_FLOPS", 0)
    monkeypatch.setattr(plans, "TEAM_SAMPLES", 0)
    monkeypatch.setattr(sample_shards, "FEWEST_SAMPLES", 100)
    problem, start = table(1000), jax.tree.map(lambda w: w[0], draw(19))
    found = []
    for cores in (1, 3, 40):
        monkeypatch.setattr(executors, "workers", lambda cores=cores: cores)
        found.append(mj.train(problem, mj.optim.lm(), start, 6))
    assert "one run's samples on every core" in found[0].computed_on
    for run in found[1:]:
        jax.tree.map(assert_array_equal, run.params, found[0].params)
    alone = mj.train(problem, mj.optim.lm(), start, 6, block_size=1)
    assert_allclose(found[0].history["loss"], alone.history["loss"], rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"batch_size": 10}], ids=["full batch", "minibatches"])
def test_no_bit_depends_on_where_the_rounds_end(options, monkeypatch):
    def train():
        options_ = options | {"target": 0.12}
        return mj.train_many(table(75), mj.optim.adam(0.01), draw(19), 300, **options_)

    whole = train()
    assert {"target", "budget"} == set(whole.status)
    monkeypatch.setattr(population.Population, "_round_length", lambda *_: 7)
    jax.tree.map(assert_array_equal, train(), whole)


def test_runs_that_end_early_do_not_lengthen_the_next_round(monkeypatch):
    """On this clock every round takes as long as a round should, so none may be longer."""
    ticks = itertools.count(step=population.ROUND_SECONDS)
    monkeypatch.setattr(population, "time", types.SimpleNamespace(perf_counter=ticks.__next__))
    monkeypatch.setattr(population, "workers", lambda: 2)
    steps, rounds = [5 * population.FIRST_ROUND] + [0] * 18, []
    options = {"block_size": 1, "progress": rounds.append}
    mj.train_many(table(75), mj.optim.adam(0.01), draw(19), np.array(steps), **options)
    assert len(rounds) == 5


def test_a_kept_program_does_not_follow_an_array_that_is_overwritten(bowl):
    def offset(state):
        return {"offset": state.params - centre}

    def recorded():
        return mj.train(bowl(), mj.optim.sgd(), np.zeros(2), 1, record=offset).history["offset"][0]

    centre = np.array([1.0, 2.0])
    assert_array_equal(recorded(), [-1, -2])
    centre *= 2
    centre = np.array([1.0, 2.0])
    assert_array_equal(recorded(), [-1, -2])


def test_an_edit_to_a_built_in_rule_takes_effect(monkeypatch):
    textbook = type(mj.optim.sgd()).update

    def uphill(self, gradient, state):
        return textbook(self, jax.tree.map(jnp.negative, gradient), state)

    monkeypatch.setattr(type(mj.optim.sgd()), "update", uphill)
    runs = mj.train_many(table(13), mj.optim.sgd(0.01), draw(19), 3)  # no other test has 13 rows
    assert np.all(np.diff(runs.history["loss"]) > 0)


def test_a_changed_schedule_inside_an_optax_rule_is_noticed(bowl):
    rate = [0.1]
    rule = optax.sgd(lambda step: rate[0])
    slow = mj.train(bowl(), rule, np.array([1.0, 0.0]), 1)
    rate[0] = 0.2
    fast = mj.train(bowl(), rule, np.array([1.0, 0.0]), 1)
    assert_allclose([slow.params[0], fast.params[0]], [0.8, 0.6])
    assert not programs.holds_user_code(mj.optim.from_optax(optax.adam(0.1)))


@pytest.mark.slow
def test_a_large_net_goes_to_xla_and_follows_autodiff(x64):
    net, random = mj.MLP([150, 140, 1]), np.random.default_rng(0)
    x, y = random.normal(size=(9, 150)), random.normal(size=(9, 1))
    start = mj.init(jax.random.key(0), net)
    run = mj.train(mj.supervised(net, x, y), mj.optim.sgd(0.01), start, 1)
    assert run.computed_on.endswith("XLA, because it has over 20,000 weights.")
    slope = jax.grad(lambda w: jnp.mean((mj.forward(net, w, x) - y) ** 2))(start)
    assert_allclose(run.params[0]["kernel"], start[0]["kernel"] - 0.01 * slope[0]["kernel"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "batch_size", "copied"), [(40, None, True), (60, None, False), (60, 8, True)]
)
def test_large_data_are_not_copied_to_every_core(rows, batch_size, copied, monkeypatch):
    monkeypatch.setattr(plans, "MOST_DATA", 100)
    net, x = mj.MLP([1, 1]), np.linspace(0, 1, rows)
    start = mj.init(jax.random.key(0), net)
    run = mj.train(mj.supervised(net, x, x), mj.optim.sgd(), start, 1, batch_size=batch_size)
    assert run.computed_on.endswith("its data hold over 100 numbers.") != copied


@pytest.mark.main_path
def test_a_product_that_jaxlib_0_10_2_gets_wrong_is_right(x64):
    random = np.random.default_rng(0)
    x, w = random.normal(size=(20_000, 3)), random.normal(size=(3, 3))
    problem = mj.supervised(lambda w, x: jax.vmap(lambda row: w @ row)(x), x, 0 * x)
    assert_allclose(mj.loss(problem, w), np.mean(np.sum((x @ w.T) ** 2, axis=1)), rtol=1e-10)


def test_the_matrix_of_many_collocation_points_needs_little_memory(x64):
    net = mj.MLP([1, 20, 20, 1])
    problem = mj.collocation(net, [(lambda u, z: u(z) - z, np.linspace(0, 1, 100_000))])
    start = jax.eval_shape(lambda: mj.init(jax.random.key(0), net))
    used = jax.jit(mj.gauss_newton).lower(problem, start).compile().memory_analysis()
    assert used.temp_size_in_bytes < 8 * 100_000 * net.parameter_count / 4


MANY_SHAPES = """
import numpy as np, mlpjax as mj
from mlpjax.base import programs
def mappings():
    return programs.MAPPINGS.read_bytes().count(b"\\n")
def train(size):
    mj.train(mj.objective(lambda w: (w @ w - 1) ** 2), mj.optim.sgd(0.01), np.ones(size), 2)
    return mappings()
before = train(1)
each = train(2) - before
programs.MOST_MAPPINGS = before + 4 * each
print(max(train(size) for size in range(3, 24)) - before, each)
"""


@pytest.mark.slow
@pytest.mark.skipif(not programs.MAPPINGS.exists(), reason="only Linux limits them")
def test_many_shapes_do_not_use_up_the_memory_mappings():
    printed = subprocess.check_output([sys.executable, "-c", MANY_SHAPES], text=True)
    most, each = map(int, printed.split())
    assert 0 < most < 12 * each


@pytest.mark.parametrize(("runs", "slight"), [(100, True), (10_000, False)])
def test_xla_optimises_only_what_repays_it(runs, slight):
    def double(shared, own):
        return 2 * own

    traced = plans.Traced.of(double, (), np.zeros((1, 1000)), np.dtype("float64"), "")
    assert plans.for_function(traced, runs, None).slight == slight


def test_a_kernel_does_not_follow_an_array_that_is_overwritten_inside_a_jit(monkeypatch):
    def offset(w):
        return jax.jit(lambda w: w - centre)(w)

    monkeypatch.setattr(plans, "LEAST_COMPILED_NUMBERS", 0)
    monkeypatch.setattr("mlpjax.compiler.cache.path_for", lambda *_: None)
    for _ in range(2):
        centre = np.array([1.0, 2.0])
        assert_array_equal(mj.engine.map_runs(offset, (), (np.zeros((1, 2)),)), [[-1, -2]])
        centre *= 2


def test_each_run_may_have_its_own_whole_numbers_in_float32():
    def loss(w, place):
        return (w[place] - 1) ** 2

    problems = [mj.objective(loss, (np.array(place, "int64"),)) for place in range(5)]
    runs = mj.train_many(problems, mj.optim.sgd(0.5), np.zeros((5, 5)), 1, dtype="float32")
    assert_array_equal(runs.params, np.eye(5))


def test_map_runs_takes_64_bits_in_float32(monkeypatch):
    monkeypatch.setattr(plans, "LEAST_COMPILED_NUMBERS", 0)
    found = mj.engine.map_runs(jnp.take, (), (np.eye(5), np.arange(5)), dtype="float32")
    assert_array_equal(found, np.ones(5, np.float32), strict=True)


@pytest.mark.parametrize("shapes", [(9, 5), (5, 9), (5, ()), (0, 0)])
def test_map_runs_refuses_arrays_of_unequal_runs(shapes):
    with pytest.raises(mj.InputError, match="same leading axis"):
        mj.engine.map_runs(jnp.add, (), tuple(map(np.ones, shapes)))
