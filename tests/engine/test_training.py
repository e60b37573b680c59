"""What `train` and `train_many` take, and what they give back."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from flax.core import FrozenDict, freeze
from numpy.testing import assert_allclose, assert_array_equal

import mlpjax as mj
from mlpjax.base.trees import stack, take
from mlpjax.engine import arguments
from mlpjax.engine.checkpoints import digest
from mlpjax.loop.history import logged_steps
from mlpjax.optim import adam, linear_schedule, sgd
from tests.repeats import assert_repeats

W = np.array([1.0, 2.0])
MANY = np.tile(W, (3, 1))


def test_a_driver_gives_float64_numpy_while_jax_is_in_float32(bowl):
    run = mj.train(bowl(), sgd(0.1), jnp.asarray(np.array([1, 2])), steps=10)
    assert (type(run.params), run.params.dtype) == (np.ndarray, np.float64)
    assert_allclose(run.params, W * [0.8**10, 0.9**10], rtol=1e-14)
    assert jnp.result_type(float) == np.float32


def test_zero_steps_measure_the_start(bowl):
    run = mj.train(bowl(), sgd(), W, steps=0)
    assert (run.status, run.steps, run.loss, run.history["loss"].tolist()) == ("budget", 0, 3, [3])
    assert_array_equal(run.best_params, W)


def test_a_flax_model_takes_the_same_steps_and_keeps_its_structure(curve, start):
    module, variables = mj.nets.to_flax(curve.net, start)
    problem = mj.supervised(module.apply, curve.x, curve.y)
    flax, ours = mj.train(problem, sgd(), freeze(variables), 20), mj.train(curve, sgd(), start, 20)
    assert isinstance(flax.params, FrozenDict)
    assert_allclose(flax.history["loss"], ours.history["loss"], rtol=1e-13)


def test_python_numbers_as_weights_and_a_random_key_as_data(tmp_path):
    def distance(w, key):
        return (w[0] - 3) ** 2 + (w[1][0] - jax.random.key_data(key)[1].astype(float)) ** 2

    problem = mj.objective(distance, (jax.random.key(7),))
    assert mj.train(problem, sgd(0.5), [0, (0.5,)], checkpoint=tmp_path / "c").params == [3, (7,)]


def test_a_population_is_a_sequence_of_runs(bowl):
    rates = np.array([0.125, 0.25, 0.0625])
    for given in (rates.tolist(), jnp.asarray(rates)):
        runs = mj.train_many(bowl(), sgd(given), MANY, steps=5, block_size=4)
        assert_allclose([run.params[1] for run in runs], 2 * (1 - rates) ** 5)
    assert (len(runs), len(runs[1:]), runs[-1].steps, bool(runs[0])) == (3, 2, 5, True)
    assert repr(runs) == "Run(3 runs: 3 budget)"
    assert mj.train_many(bowl(), sgd(), MANY[:1]).params.shape == (1, 2)
    with pytest.raises(TypeError, match="single run"):
        len(runs[0])


def test_a_sweep_never_compiles_twice(bowl, caplog):
    mj.train_many(bowl(), sgd(0.1), MANY, steps=5, block_size=4)
    with jax.log_compiles():
        mj.train_many(bowl((5, 7), 3.0), sgd([0.1, 0.2, 0.3]), MANY, 9, seed=1, block_size=4)
        assert "Compiling" not in caplog.text
        jax.jit(lambda w: w)(W)
    assert "Compiling" in caplog.text


def test_a_schedule_can_be_swept(bowl):
    runs = mj.train_many(bowl(), sgd(linear_schedule([0.5, 0.25, 0], 0.0, 2)), MANY, steps=3)
    assert_allclose(runs.params[:, 1], [2 * 0.5 * 0.75, 2 * 0.75 * 0.875, 2])


def test_the_history_is_bounded_and_holds_what_was_asked_for(bowl):
    options = {"history_size": 40, "record": lambda state: {"w": state.params}}
    history = mj.train(bowl(), sgd(1e-4), W, steps=5000, **options).history
    steps = history["step"]
    assert (len(steps), steps[:3].tolist(), steps[-1]) == (40, [0, 1, 2], 5000)
    assert_allclose(history["w"], W * np.array([0.9998, 0.9999]) ** steps[:, None], rtol=1e-11)
    assert_allclose(history["loss"], history["w"] ** 2 @ [1, 0.5])


def test_marks_rise_from_the_first_step_to_the_last():
    for size in (2, 3, 10, 32):
        for steps in (*range(100), 2**31 - 1):
            marks = logged_steps(steps, size)
            assert (marks[0], marks[-1], len(marks)) == (0, steps, min(size, steps + 1))
            assert (np.diff(marks) > 0).all()


def test_results_depend_on_neither_the_history_nor_the_blocks(curve, starts):
    def train(**options):
        held_out = (np.array([0.2, 1.2]), np.array([-1, 1]))
        return mj.train_many(
            curve,
            adam(0.03),
            starts,
            300,
            batch_size=3,
            validation=held_out,
            patience=10,
            **options,
        )

    plain, sparse, together = (
        train(block_size=1),
        train(block_size=1, history_size=2),
        train(block_size=2),
    )
    assert len(set(plain.steps)) > 1
    assert_repeats((plain.state, plain.best_params), (sparse.state, sparse.best_params))
    assert_array_equal((plain.steps, plain.best_step), (together.steps, together.best_step))
    jax.tree.map(assert_allclose, plain.history, together.history)


def test_progress_rises_to_one(bowl):
    shares = []
    mj.train(bowl(), sgd(1e-3), W, steps=200, progress=shares.append)
    assert (len(shares) > 1, shares, shares[-1]) == (True, sorted(shares), 1)


def test_threads_train_at_once_and_leave_blas_as_it_was(bowl):
    def train(rate):
        return mj.train_many(bowl(), sgd(rate), MANY, steps=100, block_size=1).params

    rates = np.linspace(0.01, 0.1, 24)
    alone, before = [train(rate) for rate in rates], threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert_repeats(list(pool.map(train, rates)), alone)
    assert threadpoolctl.threadpool_info() == before


def test_float32_inside_a_float64_run_is_named():
    with pytest.raises(mj.InputError, match="casts to float32"):
        mj.train(mj.objective(lambda w: jnp.sum(w.astype("float32"))), sgd(), W)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": -1}, "steps must be"),
        ({"steps": 1e3}, "whole number"),
        ({"seed": 2**32}, "seed below"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"patience": 3}, "give validation"),
        ({"validation": ([1], [1], [1])}, "a pair"),
        ({"target": "low"}, "target must be a number"),
        ({"target": [1, 2]}, "target has shape"),
        ({"gradient_tolerance": np.nan}, "gradient_tolerance must be"),
        ({"work": -1}, "work must be"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"dtype": 32}, "float32 or float64"),
        ({"record": lambda state: {"loss": state.count}}, "names other than"),
        ({"record": lambda state: [state.params]}, "dict of arrays"),
        ({"checkpoint": "."}, "is a folder"),
        ({"method": "adam"}, "Expected a method"),
        ({"method": sgd([0.1, 0.2])}, "learning_rate has shape"),
        ({"problem": jnp.sum}, "Expected a problem"),
        ({"problem": mj.objective(jnp.sum), "many": MANY, "batch_size": 2}, "supervised"),
        ({"many": None}, "real arrays"),
        ({"many": [MANY, W]}, "same leading axis"),
        ({"many": MANY}, "list of layers"),
    ],
)
def test_mistakes_get_a_plain_message(curve, starts, change, message):
    with pytest.raises(mj.InputError, match=message):
        mj.train_many(**{"problem": curve, "method": sgd(), "many": starts} | change)


def test_a_driver_refuses_to_be_traced(bowl, curve, starts):
    with pytest.raises(mj.InputError, match="run on the host"):
        jax.grad(lambda w: mj.train(bowl(), sgd(), w).loss)(W)
    with pytest.raises(mj.InputError, match="run on the host"):
        jax.jit(lambda rate: mj.train(curve, sgd(rate), take(starts, 0)).loss)(0.1)


def test_each_run_has_its_own_step_limit_and_key(curve, start):
    many, keys = stack([start] * 3), jax.vmap(jax.random.key)(np.array([4, 4, 5]))
    runs = mj.train_many(curve, sgd(0.05), many, [10, 20, 20], keys=keys, batch_size=2)
    assert runs.steps.tolist() == [10, 20, 20]
    alone = mj.train(curve, sgd(0.05), start, 20, seed=4, batch_size=2).history["loss"]
    assert_allclose(runs.loss[:2], alone[[10, 20]])
    assert runs.loss[2] != pytest.approx(runs.loss[1])


def test_a_problem_that_many_runs_share_is_not_copied_for_each(curve):
    other = curve.with_decay(0.5)
    stacked = arguments.own_problems({"it": [curve, other] * 500}, 1000, np.dtype(float))["it"]
    assert len(stacked.x.rows) == 2
    assert take(stacked, np.array([3, 4])).l2.tolist() == [0.5, 0]
    assert digest(stacked) == digest(jax.tree.map(np.asarray, stacked))


def test_a_driver_follows_the_default_device(bowl):
    with jax.default_device(jax.devices("cpu")[0]):
        assert mj.engine.describe_device().startswith("CPU")
        assert_allclose(mj.train_many(bowl(), sgd(0.25), MANY, 1, block_size=1).params[:, 0], 0.5)


@pytest.mark.parametrize(
    ("start", "options", "cause"),
    [(np.zeros(0), {}, "no weights"), (np.ones(2), {"check_every": 2**31}, "check_every")],
)
def test_an_empty_start_and_an_endless_interval_are_refused(start, options, cause):
    with pytest.raises(mj.InputError, match=cause):
        mj.train(mj.objective(lambda w: w @ w), mj.optim.sgd(), start, **options)
