"""Flax and Equinox models go through every door as they are, and only their weights change."""

import dataclasses
import enum
import functools

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

import mlpjax as mj
from mlpjax import landscape
from mlpjax.base.models import pick
from mlpjax.base.trees import without_keys
from mlpjax.optim import adam, lm, sgd
from mlpjax.problem.inspection import split_for
from tests.optional import nnx

X = np.random.default_rng(0).normal(size=(10, 2))
Y, KEY = np.sin(X[:, :1]) + X[:, 1:], jax.random.key(0)


@pytest.fixture(autouse=True)
def as_the_libraries_expect():
    """Their layers broadcast biases, and their statistics are float32. Threads need the global."""
    before = jax.config.jax_numpy_rank_promotion, jax.config.jax_numpy_dtype_promotion
    jax.config.update("jax_numpy_rank_promotion", "allow")
    jax.config.update("jax_numpy_dtype_promotion", "standard")
    yield
    jax.config.update("jax_numpy_rank_promotion", before[0])
    jax.config.update("jax_numpy_dtype_promotion", before[1])


# Each gives a model, its apply, and the library's own way to take out and put back its weights.
@functools.cache
def linen():
    layers = [nn.Dense(2), nn.BatchNorm(use_running_average=True), nn.tanh, nn.Dense(1)]
    module = nn.Sequential(layers)
    model = module.init(KEY, X)
    return model, module.apply, model["params"], lambda w: model | {"params": w}


def nnx_module():
    rngs = nnx.Rngs(0)
    norm = nnx.BatchNorm(2, use_running_average=True, rngs=rngs)
    last = nnx.Linear(2, 1, rngs=rngs)
    dropout = nnx.Dropout(0.3, deterministic=True, rngs=rngs)
    return nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), norm, dropout, last)


@functools.cache
def nnx_state():
    graph, model = nnx.split(nnx_module())
    weights, rest = nnx.split_state(model, nnx.Param, ...)

    def apply(state, x):
        return nnx.merge(graph, state, copy=True)(x)

    return model, apply, weights, lambda w: nnx.merge_state(w, rest)


@functools.cache
def nnx_object():
    graph, weights, rest = nnx.split(model := nnx_module(), nnx.Param, ...)
    return model, lambda m, x: m(x), weights, lambda w: nnx.merge(graph, w, rest, copy=True)


@functools.cache
def equinox():
    layers = [eqx.nn.MLP(2, 1, 2, 1, jnp.tanh, key=KEY), eqx.nn.Dropout(0.3, inference=True)]
    weights, rest = eqx.partition(model := eqx.nn.Sequential(layers), eqx.is_inexact_array)
    return model, lambda m, x: jax.vmap(m)(x), weights, lambda w: eqx.combine(w, rest)


def assert_same(one, other, tolerance=0.0):
    assert jax.tree.structure(one) == jax.tree.structure(other)
    for a, b in zip(*map(jax.tree.leaves, without_keys((one, other))), strict=True):
        if callable(a):
            assert a is b
        else:
            assert_allclose(np.asarray(a, float), np.asarray(b, float), tolerance, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("make", [linen, nnx_state, nnx_object, equinox])
def test_a_module_trains_saves_and_resumes_as_its_weights_alone_would(make, tmp_path):
    model, apply, weights, rebuild = make()
    problem = mj.supervised(apply, X, Y, l2=0.1)
    with jax.enable_x64(True):
        w, unravel = ravel_pytree(jax.tree.map(lambda leaf: np.asarray(leaf, float), weights))

        def loss(w):
            return jnp.mean((apply(rebuild(unravel(w)), X) - Y) ** 2) + 0.1 * w @ w

        start, gradient, rule = rebuild(unravel(w)), jax.jit(jax.grad(loss)), optax.adam(0.1)
        assert_allclose(mj.hessian(problem, start), jax.jit(jax.hessian(loss))(w), atol=1e-6)
        inner = rule.init(w)
        for _ in range(4):
            update, inner = rule.update(gradient(w), inner)
            w += update
        expected = rebuild(unravel(w))

    half = mj.train(problem, adam(0.1), model, 2)
    again = mj.load(mj.save(half, tmp_path / "run.npz"), like=model)
    assert_same((again.params, again.state), (half.params, half.state))
    assert mj.load(tmp_path / "run.npz").loss == half.loss
    run = mj.train(problem, adam(0.1), again.state, 2)
    assert_same(run.params, expected, 1e-5)
    assert type(run.best_params) is type(model)


def masked(mask=(True, False)):
    return {"w": np.ones(2), "mask": np.array(mask), "order": np.array([0, 1]), "f": jnp.negative}


def predict(model, x):
    return model["f"](x[:, model["order"]] @ (model["w"] * model["mask"]))


MASKED = mj.supervised(predict, X, Y, l2=0.1)
GRAM = X.T @ X / 10 + 0.1 * np.eye(2)
BEST = np.diag(-X.T @ Y[:, 0] / 10 / np.diag(GRAM))  # with only the first weight, or the second
CURVATURE = np.diag([2 * GRAM[0, 0], 0.2])


def test_the_pure_functions_count_only_weights(x64):
    model = masked()
    gradient = mj.gradient(MASKED, model)
    assert gradient["mask"] is gradient["f"] is None
    assert_allclose(gradient["w"], CURVATURE @ (1 - BEST[0]))
    assert_allclose(mj.loss(MASKED, model), np.mean((X[:, :1] + Y) ** 2) + 0.2)
    assert_allclose(mj.gauss_newton(MASKED, model), CURVATURE)


def test_run_and_at_minimum_take_traced_masks(x64):
    def solve(mask, scale):
        problem = mj.supervised(predict, X, scale * Y, l2=0.1)
        found = mj.run(jax.lax.stop_gradient(problem), lm(), masked() | {"mask": mask}, 12).params
        assert found["f"] is jnp.negative
        return mj.at_minimum(problem, found)["w"]

    slopes = jax.jit(jax.vmap(jax.jacobian(solve, 1), (0, None)))(np.eye(2, dtype=bool), 1.0)
    assert_allclose(slopes, BEST, atol=1e-9)


def test_each_run_of_a_population_has_its_own_mask():
    many = masked(np.eye(2, dtype=bool)) | {"w": np.ones((2, 2)), "order": np.array([[0, 1]] * 2)}
    many["count"] = np.array([7, 8])

    def record(state):
        return {"first": predict(state.params, jnp.asarray(X))[0]}

    runs = mj.train_many(MASKED, lm(), many, validation=(X, Y), record=record)
    assert runs.statuses == {"converged": 2}
    assert_allclose(runs.params["w"], BEST, atol=1e-7)
    assert_allclose(runs.history["first"][:, -1], -BEST @ X[0], atol=1e-7)
    validation = np.mean((X @ BEST + Y) ** 2, axis=0)
    assert_allclose(runs.history["validation_loss"][:, -1], validation, atol=1e-7)
    assert_array_equal(runs[1].params["mask"], [False, True])
    assert mj.gradient(MASKED, runs[1].params)["count"] is None
    assert [(v.kind, len(v.eigenvalues)) for v in mj.diagnose(MASKED, runs)] == [("minimum", 2)] * 2
    with pytest.raises(mj.InputError, match="landscape of its own"):
        mj.critical_points(MASKED, runs.params)


def test_a_checkpoint_resumes_only_under_the_same_mask(tmp_path):
    def train(model, steps):
        return mj.train(MASKED, sgd(0.1), model, steps, batch_size=5, checkpoint=tmp_path / "run")

    train(masked(), 2)
    whole = mj.train(MASKED, sgd(0.1), masked(), 4, batch_size=5)
    assert_same(train(masked(), 4).params, whole.params, 1e-14)
    with pytest.raises(mj.InputError, match="other data and starts"):
        train(masked((True, True)), 6)


def test_a_carried_function_that_has_changed_is_noticed():
    now, problem = {}, mj.objective(lambda model: model["f"](model["w"]))
    model = {"w": 0.0, "f": lambda w: (w - now["centre"]) ** 2}
    for now["centre"] in (1.0, 5.0):
        assert mj.train(problem, sgd(0.5), model, 1).params["w"] == now["centre"]
        assert mj.loss(problem, model) == now["centre"] ** 2


def test_a_bare_method_takes_the_weights_alone():
    with pytest.raises(mj.InputError, match="on_weights"):
        sgd().init(MASKED, masked())
    with pytest.raises(mj.InputError, match="on_weights"):
        mj.supervised(linen()[1], X, Y).gauss_newton(linen()[0])
    problem, weights, rest = mj.problem.on_weights(MASKED, masked())
    state, _ = sgd(0.1).step(problem, sgd(0.1).init(problem, weights))
    expected = masked() | {"w": 1 - 0.1 * CURVATURE @ (1 - BEST[0])}
    assert_same(mj.problem.join(state.params, rest), expected, 1e-6)


@pytest.mark.slow
def test_the_landscape_lies_over_the_weights():
    best = masked() | {"w": BEST[0]}
    assert_allclose(landscape.spectrum(MASKED, best).values, np.sort(np.diag(CURVATURE)))
    plane = landscape.eigen_plane(MASKED, best)
    rise = landscape.loss_slice(MASKED, plane, size=3).loss
    assert_allclose([rise[0, 1], rise[1, 0]] - rise[1, 1], np.sort(np.diag(CURVATURE)) / 2)
    assert landscape.random_plane(best).axes.shape == (2, 2)
    assert landscape.barrier(MASKED, best, masked(), 3).heights == (0, 0)
    with pytest.raises(mj.InputError, match="landscape of its own"):
        landscape.plane_through(best, masked((True, True)))

    starts = plane.at([[1, 0], [0, 1], [1, 1]])
    assert_allclose(
        landscape.project(MASKED, landscape.principal_plane(starts), starts).distance, 0, atol=1e-14
    )
    (point,) = mj.critical_points(MASKED, starts, rounds=0)
    assert_same(point.params, best, 1e-9)
    runs = mj.train_many(MASKED, lm(), starts, record=landscape.record_sharpness(MASKED))
    assert_allclose(runs.history["sharpness"], CURVATURE.max())
    assert landscape.basins(MASKED, runs, [point]).shares == {0: 1}


def test_a_file_opens_only_like_a_model_that_fits(tmp_path):
    model = {"net": equinox()[0], "half": np.ones(2, jnp.bfloat16), "key": KEY}
    path = mj.save(model, tmp_path / "model.npz")
    assert_same(mj.load(path, like=model), model)
    plain = mj.load(path)
    assert plain["half"].dtype == jnp.bfloat16
    weight = plain["net"]["layers"][0]["layers"][0]["weight"]
    assert_array_equal(weight, model["net"][0].layers[0].weight)
    with pytest.raises(mj.InputError, match="shapes of like"):
        mj.load(path, like=model | {"half": np.ones(3)})


def test_a_whole_module_can_be_recorded():
    model, apply, *_ = equinox()
    problem = mj.supervised(apply, X, Y)
    run = mj.train(problem, sgd(0.1), model, 2, record=lambda state: {"model": state.params})
    assert_same(pick(run.history["model"], -1), run.params)
    assert_same(pick(run.history["model"], 0), model)


def linen_in_training():
    module = nn.Sequential([nn.Dense(2), nn.BatchNorm(use_running_average=False), nn.Dense(1)])
    variables = module.init(KEY, X.astype("float32"))
    return variables, lambda v, x: module.apply(v, x, mutable=["batch_stats"])[0]


def nnx_in_training():
    model = nnx_module()
    model.train()
    return model, lambda m, x: m(x)


def equinox_in_training(mode="batch"):
    model = eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "rows", mode=mode)

    def apply(both, x):
        return jax.vmap(both[0], (0, None), (0, None), axis_name="rows")(x, both[1])[0][:, :1]

    return model, apply


def equinox_average_in_training():
    """This mode normalises by the new average, so nothing is thrown away."""
    return equinox_in_training("ema")


def running_total():
    class Tally(nnx.Module):
        def __init__(self):
            self.w, self.total = nnx.Param(jnp.ones((2, 1))), nnx.BatchStat(jnp.zeros(2))

        def __call__(self, x):
            self.total[...] += x.sum(axis=0)
            return x @ self.w[...]

    return Tally(), lambda m, x: m(x)


@pytest.mark.parametrize("wrap", [lambda apply: apply, eqx.filter_jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    "make",
    [
        linen_in_training,
        nnx_in_training,
        equinox_in_training,
        equinox_average_in_training,
        running_total,
    ],
)
def test_running_statistics_that_would_not_advance_are_refused(make, wrap):
    model, apply = make()
    for driver in (mj.train, mj.run):
        with pytest.raises(mj.InputError, match="use_running_average=True"):
            driver(mj.supervised(wrap(apply), X, Y), sgd(), model, 1)


@pytest.mark.parametrize("mode", ["batch", "ema"])
def test_statistics_that_are_only_read_are_not_refused(mode):
    model, apply = equinox_in_training(mode)
    problem = mj.supervised(eqx.filter_jit(apply), X, Y)
    weights, _, _ = split_for(problem, eqx.nn.inference_mode(model), training=True)
    assert len(jax.tree.leaves(weights)) == 2


def linen_spectral_norm(collection="batch_stats"):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            layer = nn.SpectralNorm(nn.Dense(3), collection_name=collection)
            return nn.Dense(1)(layer(x, update_stats=True))

    return Net().init(KEY, X), lambda v, x: Net().apply(v, x, mutable=[collection])[0]


def in_its_own_collection():
    return linen_spectral_norm("spectral")


def nnx_spectral_norm():
    rngs = nnx.Rngs(0)
    return nnx.SpectralNorm(nnx.Linear(2, 3, rngs=rngs), rngs=rngs), lambda m, x: m(x)[:, :1]


def equinox_spectral_norm():
    layer = eqx.nn.Linear(2, 3, key=KEY)
    model = eqx.nn.make_with_state(eqx.nn.SpectralNorm)(layer, "weight", key=KEY)
    return model, lambda both, x: jax.vmap(both[0], (0, None), (0, None))(x, both[1])[0][:, :1]


@pytest.mark.parametrize("wrap", [lambda apply: apply, eqx.filter_jit], ids=["plain", "jit"])
@pytest.mark.parametrize(
    "make", [linen_spectral_norm, in_its_own_collection, nnx_spectral_norm, equinox_spectral_norm]
)
def test_a_power_iteration_that_would_not_advance_is_refused(make, wrap):
    model, apply = make()
    with pytest.raises(mj.InputError, match=r"jnp\.linalg\.norm"):
        mj.train(mj.supervised(wrap(apply), X, Y), sgd(), model, 1)


def test_fixed_statistics_beside_a_frozen_scale_are_not_refused():
    norm = nn.BatchNorm(use_running_average=True)
    model = norm.init(KEY, X)

    def apply(variables, x):
        params = variables["params"]
        params = params | {"scale": jax.lax.stop_gradient(params["scale"])}
        return norm.apply(variables | {"params": params}, x)[:, :1]

    weights, _, _ = split_for(mj.supervised(apply, X, Y), model, training=True)
    assert len(jax.tree.leaves(weights)) == 1


def test_state_that_merely_meets_stopped_weights_is_not_refused():
    net = nn.Sequential([nn.Dense(2), nn.BatchNorm(use_running_average=True), nn.Dense(1)])

    def against_target(variables, x):
        return net.apply(variables, x) - net.apply(jax.lax.stop_gradient(variables), -x)

    def straight_through(variables, x):
        w, mask = variables["params"]["w"], variables["batch_stats"]["mask"]
        return x @ (w + jax.lax.stop_gradient(w * mask - w))

    masked = {"params": {"w": np.ones((2, 1))}, "batch_stats": {"mask": np.eye(2, 1)}}
    for apply, model, count in [
        (jax.vmap(against_target, (None, 0)), net.init(KEY, X), 6),
        (straight_through, masked, 1),
    ]:
        weights, _, _ = split_for(mj.supervised(apply, X, Y), model, training=True)
        assert len(jax.tree.leaves(weights)) == count


def test_the_exact_spectral_norm_trains_as_in_plain_jax(x64):
    def apply(kernel, x):
        return jnp.tanh(x @ kernel / jnp.linalg.norm(kernel, 2))[:, :1]

    start = X[:2].repeat(2, axis=1)[:, 1:] + np.eye(2, 3)
    gradient = jax.grad(lambda kernel: jnp.mean((apply(kernel, X) - Y) ** 2))(start)
    run = mj.train(mj.supervised(apply, X, Y), sgd(0.1), start, 1)
    assert_allclose(run.params, start - 0.1 * gradient, rtol=1e-9)


def dropped(key, x):
    return eqx.nn.Dropout(0.5)(x, key=key)


def nnx_dropout():
    rngs = nnx.Rngs(0)
    linear = nnx.Linear(400, 1, use_bias=False, kernel_init=nnx.initializers.zeros, rngs=rngs)
    model = nnx.Sequential(nnx.Dropout(0.5, rngs=rngs), linear)
    return model, lambda m, x: m(x), lambda m: m.layers[1].kernel[...].ravel()


def key_beside_weights(key):
    model = {"w": np.zeros(400), "key": key}
    return model, lambda m, x: dropped(m["key"], x) @ m["w"], lambda m: m["w"]


@pytest.mark.parametrize(
    ("make", "batch_size"),
    [
        (nnx_dropout, None),
        (lambda: key_beside_weights(KEY), 1),
        (lambda: key_beside_weights(jax.random.PRNGKey(0)), None),
    ],
)
def test_dropout_draws_a_new_mask_at_each_step(make, batch_size):
    model, apply, weights = make()
    rows = 2 if batch_size else 1
    problem = mj.supervised(apply, np.ones((rows, 400)), np.ones(rows))

    def times_kept(seed):
        """At so low a rate, each step adds 4·rate to the weights that it keeps."""
        run = mj.train(problem, sgd(1e-9), model, 20, seed=seed, batch_size=batch_size)
        assert "random key" not in run.computed_on  # a kernel takes it as whole numbers
        return np.round(weights(run.params) / 4e-9)

    first = times_kept(0)
    assert_allclose([first.mean(), first.var()], [10, 5], rtol=0.25)  # binomial
    assert_array_equal(times_kept(0), first)
    assert abs(np.corrcoef(times_kept(1), first)[0, 1]) < 0.2


def test_dropout_with_a_key_that_training_cannot_reach_is_refused():
    problem = mj.supervised(lambda w, x: dropped(KEY, x) @ w, X, Y)
    with pytest.raises(mj.InputError, match="key among the parameters"):
        mj.train(problem, sgd(), np.ones(2), 1)


def features(model, x):
    return jnp.sin(x @ jax.lax.stop_gradient(model["frequencies"])) @ model["w"]


FROZEN = {"frequencies": np.array([[1.0, 2.0], [0.5, -1.0]]), "w": np.ones(2)}
PHI = np.sin(X @ FROZEN["frequencies"])
RIDGE = FROZEN | {"w": np.linalg.solve(PHI.T @ PHI / 10 + 0.1 * np.eye(2), PHI.T @ Y[:, 0] / 10)}


def test_a_frozen_array_is_not_decayed(x64):
    problem = mj.supervised(features, X, Y, l2=0.1)
    half = mj.train(problem, lm(), FROZEN, 1)
    assert_same(mj.train(problem, lm(), half.state).params, RIDGE, 1e-7)
    decayed = mj.run(problem, optax.adamw(0.1, weight_decay=1.0), FROZEN, 2).params
    assert_array_equal(decayed["frequencies"], FROZEN["frequencies"])
    assert_allclose(mj.loss(problem, FROZEN), np.mean((PHI.sum(1) - Y[:, 0]) ** 2) + 0.2)


@pytest.mark.slow
def test_the_landscape_leaves_a_frozen_array_out():
    problem = mj.supervised(features, X, Y, l2=0.1)
    curvatures = np.linalg.eigvalsh(PHI.T @ PHI / 5 + 0.2 * np.eye(2))
    assert mj.diagnose(problem, RIDGE).kind == "minimum"
    assert_allclose(landscape.spectrum(problem, RIDGE).values, curvatures)
    assert_same(landscape.refine(problem, FROZEN).params, RIDGE, 1e-7)
    plane = landscape.eigen_plane(problem, RIDGE)
    rise = landscape.loss_slice(problem, plane, size=3).loss
    assert_allclose([rise[0, 1], rise[1, 0]] - rise[1, 1], curvatures / 2)
    assert_allclose(
        landscape.loss_slice(problem, landscape.random_plane(RIDGE), size=3).loss.min(), rise[1, 1]
    )
    assert landscape.barrier(problem, RIDGE, FROZEN, 3).heights == (0, 0)
    starts = plane.at([[1, 0], [0, 1]])
    (point,) = mj.critical_points(problem, starts, rounds=0)
    assert_same(point.params, RIDGE, 1e-7)
    runs = mj.train_many(problem, lm(), starts)
    assert landscape.basins(problem, runs, [point]).shares == {0: 1}
    assert [verdict.kind for verdict in mj.diagnose(problem, runs)] == ["minimum"] * 2


def test_an_array_that_is_unread_or_only_partly_frozen_stays_a_weight():
    def f(p):
        return jnp.sum(p["both"] * jax.lax.stop_gradient(p["both"] + p["frozen"]))

    model = dict.fromkeys(["both", "frozen", "unread"], np.ones(1))
    gradient = mj.gradient(mj.objective(f), model)
    assert (gradient["both"], gradient["frozen"], gradient["unread"]) == (2, None, 0)


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Named:
    w: object


jax.tree_util.register_pytree_with_keys(
    Named, lambda n: ([("w", n.w)], None), lambda _, w: Named(*w)
)


def test_whatever_trains_can_be_saved(tmp_path):
    objects = {"mode": Mode.FAST, "type": np.dtype("f4"), "path": tmp_path, "other": object()}
    norm = eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "rows", mode="batch", inference=True)
    model = objects | {"net": Named(np.ones(2)), "labels": np.array(["a"], object), "norm": norm}
    run = mj.train(mj.objective(lambda m: m["net"].w @ m["net"].w), sgd(0.25), model, 1)
    again = mj.load(mj.save(run, tmp_path / "run.npz"), like=model).params
    assert all(again[name] is value for name, value in objects.items())
    assert (again["net"].w.tolist(), again["labels"].tolist()) == ([0.5, 0.5], ["a"])
    assert jax.tree.structure(again["norm"]) == jax.tree.structure(norm)
    with pytest.raises(mj.InputError, match="cannot be stored"):
        mj.save({"data": {1, 2}}, tmp_path / "data.npz")
