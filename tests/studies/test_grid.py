"""`grid`, against closed forms and against the drivers that it stands for."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlpjax as mj
from mlpjax.studies import journal
from mlpjax.studies.grids import driver

X = np.linspace(-1, 2, 7)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Pair:
    weights: jax.Array
    key: jax.Array


def bowl_loss(w, height):
    return height * jnp.sum((w - 1) ** 2)


def draw(key):
    return jax.random.normal(key, (2,))


def bowl(height, rate):
    """A step of SGD multiplies w − 1 by 1 − 2·rate·height."""
    task = mj.Task(mj.objective(bowl_loss, (height,)), draw, metric=lambda w: np.sum((w - 1) ** 2))
    return task, mj.optim.sgd(rate)


@pytest.fixture
def populations(monkeypatch):
    """The size of each population that is trained."""
    sizes = []

    def train_many(**job):
        sizes.append(len(job["keys"]))
        return mj.train_many(**job)

    monkeypatch.setattr(journal, "train_many", train_many)
    return sizes


@pytest.mark.main_path
def test_every_cell_follows_its_closed_form_from_shared_starts(populations):
    frame = mj.grid(bowl, runs=4, steps=5, height=[1.0, 2.0], rate=[0.0, 0.1, 0.2])
    assert list(frame) == ["height", "rate", *driver.COLUMNS]
    assert populations == [24]
    assert frame.run.tolist() == [0, 1, 2, 3] * 6
    assert frame.rate.tolist() == np.repeat([0.0, 0.1, 0.2] * 2, 4).tolist()
    at_start = np.tile(frame.metric[:4], 6)
    assert len(set(at_start)) == 4
    assert_allclose(frame.metric, at_start * (1 - 2 * frame.rate * frame.height) ** 10)
    assert_allclose(frame.loss, frame.height * frame.metric)
    assert set(frame.status) == {"budget"}
    assert set(frame.verdict) == {"not_stationary"}


@pytest.mark.slow
def test_a_row_is_what_train_and_diagnose_give():
    def make(width, l2):
        net = mj.MLP([1, width, 1])
        problem = mj.supervised(net, X, np.sin(3 * X), l2=l2)
        return mj.Task(problem, lambda key: mj.init(key, net)), mj.optim.lbfgs()

    frame = mj.grid(make, runs=3, steps=300, seed=5, width=[1, 2], l2=[1e-2, 1e-1])
    task, method = make(2, 1e-2)
    with jax.enable_x64(True):
        start = task.init(jax.random.fold_in(jax.random.key(5), 1))
    run = mj.train(task.problem, method, start, 300)
    (row,) = frame.query("width == 2 and l2 == 0.01 and run == 1").itertuples()
    assert_allclose(row.loss, run.loss, rtol=1e-8)
    assert (row.status, row.verdict, row.morse_index) == ("converged", "minimum", 0)
    assert frame.metric.isna().all()


def test_options_may_differ_between_cells(populations):
    def make(limit):
        return *bowl(1.0, 0.1), {"work": limit}

    assert mj.grid(make, runs=4, limit=[2, 5]).steps.tolist() == [2] * 4 + [5] * 4
    assert populations == [8]


def test_a_history_does_not_depend_on_the_other_cells():
    def make(limit):
        return *bowl(1.0, 1e-3), {"steps": limit}

    frame = mj.grid(make, runs=4, limit=[20, 500], describe=lambda run, _: {"all": run.history})
    assert frame["all"][0]["step"].tolist() == list(range(21))


def test_describe_gets_each_rows_run_and_verdict_fresh_or_from_disk(tmp_path, populations):
    def make(height, rate):
        return *bowl(height, rate), {"record": lambda state: {"w": state.params}}

    def describe(run, verdict):
        assert jnp.asarray(run.params).dtype == np.float64
        return {"result": run, "curvature": verdict.eigenvalues[0]}

    settings = {"runs": 4, "steps": 5, "height": [1.0, 2.0], "rate": [0.1], "checkpoint": tmp_path}
    for _ in range(2):
        frame = mj.grid(make, describe=describe, **settings)
        assert list(frame) == ["height", "rate", *driver.COLUMNS, "result", "curvature"]
        assert_allclose(frame.curvature, 2 * frame.height)
        for row in frame.itertuples():
            with jax.enable_x64(True):
                start = np.asarray(draw(jax.random.fold_in(jax.random.key(0), row.run)))
            path = 1 + np.outer((1 - 0.2 * row.height) ** np.arange(6), start - 1)
            assert_allclose(row.result.history["w"], path)
            assert_allclose(row.result.params, path[-1])
    assert sum(populations) == 8


def test_an_edit_to_record_is_trained_again(tmp_path):
    def recorded(name, factor):
        def make():
            return *bowl(1.0, 0.1), {"record": lambda state: {name: factor * state.params}}

        settings = {"runs": 4, "steps": 5, "checkpoint": tmp_path}
        return mj.grid(make, describe=lambda run, _: {"w": run.history[name]}, **settings).w[0]

    assert_allclose(recorded("w", 2), 2 * recorded("w", 1))
    assert_allclose(recorded("renamed", 2), recorded("w", 2))


def test_an_edit_between_two_fields_that_start_equal_is_trained_again(tmp_path):
    def last(field):
        options = {"record": lambda state: {"x": getattr(state, field)}}
        return mj.grid(
            lambda: (bowl(1.0, 0)[0], mj.optim.adam(), options),
            runs=1,
            steps=1,
            checkpoint=tmp_path,
            describe=lambda run, _: {"x": jnp.asarray(run.history["x"][-1])},
        ).x.to_numpy()

    assert_allclose([last("mean_weight"), last("squares_weight")], [[0.1], [0.001]])


def test_any_pytree_can_be_recorded_and_stored(tmp_path, populations):
    def make(rate):
        return *bowl(1.0, rate), {"record": lambda s: {"x": Pair(s.params, jax.random.key(1))}}

    def describe(run, _):
        assert run.history["x"].key[0] == jax.random.key(1)
        return {"moved": np.sum((run.history["x"].weights[-1] - 1) ** 2)}

    for _ in range(2):
        frame = mj.grid(
            make, runs=2, steps=2, checkpoint=tmp_path, describe=describe, rate=[0, 0.1]
        )
        assert_allclose(frame.moved, frame.loss)
    assert populations == [4]


def test_a_verdict_that_failed_is_tried_again_on_resuming(tmp_path, monkeypatch, populations):
    def short_of_memory(*_, **__):
        raise MemoryError

    options = {"runs": 1, "steps": 2, "checkpoint": tmp_path, "height": [1.0], "rate": [0.5]}
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="MemoryError"):
        patch.setattr(driver, "diagnose", short_of_memory)
        mj.grid(bowl, **options)
    assert mj.grid(bowl, **options).verdict.tolist() == ["minimum"]
    assert populations == [1]


def test_a_diverged_run_has_the_worst_metric_and_no_index():
    frame = mj.grid(bowl, runs=4, steps=5, height=[1.0], rate=[0.1, 1e200])
    lost = frame[frame.rate > 1]
    assert set(lost.status) == {"diverged"}
    assert np.isinf(lost.metric).all()
    assert np.isinf(lost.loss).all()
    assert lost.morse_index.isna().all()


def test_no_value_of_an_axis_drops_out_of_the_groups():
    axes = {"limit": [None, np.nan], "sizes": [[1], [1, 2]], "near": [0.3, 0.1 + 0.2]}
    axes["rule"] = [mj.optim.sgd(0.1), mj.optim.sgd(0.2)]
    frame = mj.grid(lambda **_: bowl(1.0, 0.1), runs=3, steps=5, **axes)
    groups = frame.groupby(list(axes)).size()
    assert groups.tolist() == [3] * 16
    assert ("None", (1, 2), 0.3, str(mj.optim.sgd(0.2))) in groups


def test_a_cell_that_fails_loses_no_other():
    def make(case):
        if case == "missing":
            raise FileNotFoundError("no such table")
        return *bowl(1.0, 0.1), {"steps": -1 if case == "negative" else 5}

    with pytest.warns(UserWarning, match="2 of the grid's cells raised an error"):
        frame = mj.grid(make, runs=4, case=["missing", "fine", "negative"])
    assert frame.groupby("case").status.first().to_dict() == {
        "fine": "budget",
        "missing": "failed",
        "negative": "failed",
    }
    assert frame.loss.notna().tolist() == [False] * 4 + [True] * 4 + [False] * 4
    assert "case='missing': FileNotFoundError: no such table" in frame.attrs["failures"]


def test_a_loss_without_a_second_derivative_keeps_its_runs(tmp_path, populations):
    @jax.custom_vjp
    def loss(w):
        return bowl_loss(w, 1.0)

    def backward(w, slope):
        like = jax.ShapeDtypeStruct(w.shape, w.dtype)
        return (
            slope * jax.pure_callback(lambda w: 2 * (w - 1), like, w, vmap_method="expand_dims"),
        )

    loss.defvjp(lambda w: (loss(w), w), backward)
    task = mj.Task(mj.objective(loss), draw)
    settings = {"runs": 2, "steps": 5, "rate": [0.1, 0.2], "checkpoint": tmp_path}
    for _ in range(2):
        with pytest.warns(UserWarning, match="rate=0.2: .*no verdicts"):
            frame = mj.grid(lambda rate: (task, mj.optim.sgd(rate)), **settings)
        assert_allclose(frame.loss[2:], frame.loss[:2] * (0.6 / 0.8) ** 10)
        assert frame.verdict.isna().all() and frame.morse_index.isna().all()
    assert populations == [4]


def test_a_verdict_that_fails_costs_no_other_cell_its_own(monkeypatch):
    def diagnose(problem, runs, **options):
        if "diverged" in runs.status:
            raise np.linalg.LinAlgError
        return mj.diagnose(problem, runs, **options)

    monkeypatch.setattr(driver, "diagnose", diagnose)
    with pytest.warns(UserWarning, match="1 of the grid's cells"):
        frame = mj.grid(bowl, runs=4, steps=5, height=[1.0], rate=[0.5, 1e200])
    assert frame.verdict.fillna("").tolist() == ["minimum"] * 4 + [""] * 4


def test_a_loss_written_for_float32_gets_its_verdict():
    task = mj.Task(mj.objective(lambda w: bowl_loss(w.astype("float32"), 1.0)), draw)
    frame = mj.grid(lambda: (task, mj.optim.sgd(0.5), {"dtype": "float32"}), runs=2, steps=5)
    assert set(frame.verdict) == {"minimum"}


def test_a_mistake_in_a_metric_or_in_describe_keeps_the_runs():
    def make():
        task, method = bowl(1.0, 0.5)
        return mj.Task(task.problem, draw, metric=lambda w: w), method

    with pytest.warns(UserWarning, match="(?s)1 of the.*must give one number.*own column loss"):
        frame = mj.grid(make, runs=4, steps=5, describe=lambda run, _: {"loss": 7})
    assert_allclose(frame.loss, 0, atol=1e-20)
    assert set(frame.verdict) == {"minimum"}
    assert frame.metric.isna().all()


@pytest.mark.parametrize(("progress", "shown"), [(None, True), (True, True), (False, False)])
def test_bars_can_be_hidden(progress, shown, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    mj.grid(bowl, runs=4, steps=5, progress=progress, height=[1.0], rate=[0.1])
    assert ("verdicts" in capsys.readouterr().err) == shown


@pytest.mark.parametrize("as_argument", [True, False])
def test_a_cell_whose_data_a_later_one_overwrites_is_refused(as_argument):
    shared = np.zeros(())

    def make(height):
        shared[...] = height
        closed = mj.objective(lambda w: bowl_loss(w, float(shared)))
        problem = mj.objective(bowl_loss, (shared,)) if as_argument else closed
        return mj.Task(problem, draw), mj.optim.sgd(0.1)

    with pytest.warns(UserWarning, match="height=1.0: InputError: A later call of make"):
        frame = mj.grid(make, runs=4, steps=5, height=[1.0, 2.0])
    assert frame.status.tolist() == ["failed"] * 4 + ["budget"] * 4


def test_more_values_and_edits_compute_only_what_is_new(tmp_path, populations):
    settings = {"runs": 4, "steps": 5, "checkpoint": tmp_path, "height": [1.0]}
    (tmp_path / "notes.txt").write_text("mine")
    first = mj.grid(bowl, rate=[0.1, 0.2], **settings)
    more = mj.grid(bowl, rate=[0.1, 0.2, 0.3], **settings)
    pd.testing.assert_frame_equal(more[:8], first)
    assert populations == [8, 4]
    edited = mj.grid(lambda height, rate: bowl(2 * height, rate), rate=[0.1], **settings)
    assert_allclose(edited.metric, first.metric[4:])
    next(tmp_path.glob("cell-*")).write_bytes(next(tmp_path.glob("cell-*")).read_bytes()[:600])
    pd.testing.assert_frame_equal(mj.grid(bowl, rate=[0.1, 0.2, 0.3], **settings), more)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_ready_optax_rules_are_told_apart_on_disk(tmp_path):
    def make(rate):
        return bowl(1.0, rate)[0], optax.sgd(rate)

    slow, fast = (mj.grid(make, runs=2, steps=5, checkpoint=tmp_path, rate=[r]) for r in (0.1, 0.2))
    assert_allclose(fast.loss / slow.loss, (0.6 / 0.8) ** 10)


@pytest.mark.slow
def test_cells_that_differ_only_inside_a_callback_are_told_apart_on_disk(tmp_path, populations):
    def make(centre):
        def loss(w):
            like = jax.ShapeDtypeStruct((), w.dtype)
            return jnp.sum((w - jax.pure_callback(lambda: np.float64(centre), like)) ** 2)

        return mj.Task(mj.objective(loss), draw, metric=lambda w: w[0]), mj.optim.sgd(0.5)

    for centre in (1.0, 2.0, 1.0):
        frame = mj.grid(make, runs=2, steps=5, checkpoint=tmp_path, centre=[centre])
        assert_allclose(frame.metric, centre)
    assert populations == [2, 2]


def test_an_edit_to_a_built_in_rule_is_trained_again(tmp_path, populations, monkeypatch):
    def make():
        net = mj.MLP([1, 1])
        task = mj.Task(mj.supervised(net, X, X), lambda key: mj.init(key, net))
        return task, mj.optim.sgd(np.array([0.1, 0.2]))

    for _ in range(2):
        mj.grid(make, runs=2, steps=5, checkpoint=tmp_path)
    assert populations == [2]
    rule = type(mj.optim.sgd())
    update = rule.update
    monkeypatch.setattr(rule, "update", lambda self, g, s: update(self, g, update(self, g, s)))
    mj.grid(make, runs=2, steps=5, checkpoint=tmp_path)
    assert populations == [2, 2]


def test_an_interrupted_grid_goes_on_within_a_population(tmp_path):
    settings = {"runs": 4, "steps": 100, "height": [1.0], "rate": [0.001, 0.002]}

    def interrupt(stage, share):
        if share > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mj.grid(bowl, checkpoint=tmp_path, progress=interrupt, **settings)
    (kept,) = tmp_path.glob("population-*")
    assert 0 < mj.load(kept).clock < 100
    seen = {}
    resumed = mj.grid(bowl, checkpoint=tmp_path, progress=seen.__setitem__, **settings)
    pd.testing.assert_frame_equal(resumed, mj.grid(bowl, **settings))
    assert seen == {"training": 1, "verdicts": 1}
    assert not kept.exists()


@pytest.mark.parametrize(
    ("make", "axes", "message"),
    [
        (bowl, {"height": 1.0, "rate": [0.1]}, "height must be a list"),
        (bowl, {"height": [], "rate": [0.1]}, "height must be a list"),
        (bowl, {"height": [None, "None"], "rate": [0.1]}, "height would look alike"),
        (bowl, {"loss": ["mse"]}, "own column loss"),
        (bowl, {"seed": [0, 1]}, "seed must be"),
        (bowl, {"checkpoint": True}, "checkpoint must be"),
        (bowl, {"describe": ["a", "b"]}, "describe must be"),
        (bowl, {"progress": [0.5]}, "progress must be"),
        (lambda: bowl(1.0, 0.1)[0], {}, "must return"),
        (lambda: (*bowl(1.0, 0.1), {"epochs": 3}), {}, "not epochs"),
    ],
)
def test_mistakes_get_a_plain_message(make, axes, message):
    with pytest.raises(mj.InputError, match=message):
        mj.grid(make, **axes)
