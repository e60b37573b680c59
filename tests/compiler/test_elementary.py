"""The elementary functions against Arb and NumPy's long double, and against JAX at the edges."""

import itertools

import jax
import jax.extend
import numpy as np
import pytest
from flint import arb, ctx
from jax import lax

from mlpjax.compiler.elementary import ELEMENTARY

pytestmark = pytest.mark.usefixtures("x64")
both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def with_arb(method):
    def function(values):
        with ctx.workprec(200):
            return np.array([float(getattr(arb(float(v)), method)()) for v in values])

    return function


ORACLES = {
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "pow": np.power,
    "erf": lambda x: with_arb("erf")(np.clip(x, -30, 30)),
    "erfc": lambda x: with_arb("erfc")(np.clip(x, -30, 30)),
    "erf_inv": with_arb("erfinv"),
}
ULPS = {"exp": 1.5, "exp2": 1.5, "log": 1.5, "pow": 3, "tanh": 7, "erfc": 6}  # otherwise 4.5


def fused(function, *arguments):
    """Compiled in one piece, where LLVM fuses multiplications with additions."""
    options = {"xla_backend_optimization_level": 2}
    return jax.jit(function).lower(*arguments).compile(options)(*arguments)


def unfused(function, *arguments):
    with jax.disable_jit():
        return function(*map(jax.numpy.asarray, arguments))


def sample(dtype, rng, count):
    """Every binade, the usual ranges, both sides of 1, and the edges of exp's range."""
    info = np.finfo(dtype)
    parts = [2 ** rng.uniform(info.minexp + 2, info.maxexp - 1e-3, count)]
    parts += [rng.uniform(0, high, count) for high in (1, 4, 30, info.maxexp * 1.1)]
    parts += [1 + sign * 2 ** rng.uniform(-info.nmant, 0, count // 2) for sign in (1, -1)]
    parts += [np.log(float(info.max)) + rng.uniform(-3, 1, count)]
    parts += [np.round(2 ** rng.uniform(0, 30, count)) * np.pi / 2]
    values = np.concatenate(parts)
    return (values * rng.choice([-1, 1], len(values))).astype(dtype)


def arguments_of(name, dtype, count):
    rng = np.random.default_rng(0)
    x = sample(dtype, rng, count)
    if name == "atan2":
        return x, rng.permutation(sample(dtype, rng, count))
    if name == "pow":  # exponents that spread the results over all the floats
        logs = rng.uniform(-1, 1, len(x)) * np.log(float(np.finfo(dtype).max))
        y = logs / np.log(np.where(abs(x) == 1, 2, abs(x)))
        return x, np.where(x < 0, np.round(y), y).astype(dtype)
    return (x,)


def ulps(name, run, dtype, count=400):
    arguments = arguments_of(name, dtype, count)
    result = np.asarray(run(ELEMENTARY[name], *arguments))
    assert result.dtype == dtype
    oracle = ORACLES.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):
        exact = oracle(*(a.astype(np.longdouble) for a in arguments))
        rounded, tiny = exact.astype(dtype), np.finfo(dtype).tiny
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(result[~finite], rounded[~finite])
        assert np.all(abs(result[abs(exact) < tiny]) <= tiny)
        return np.max(
            (abs(result - exact) / np.spacing(abs(rounded)))[finite & (abs(exact) > tiny)]
        )


@both_precisions
@pytest.mark.parametrize("run", [fused, pytest.param(unfused, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ELEMENTARY)
def test_good_to_a_few_ulps(name, run, dtype):
    assert ulps(name, run, dtype) < ULPS.get(name, 4.5)


@both_precisions
@pytest.mark.parametrize("name", ELEMENTARY)
def test_special_values_are_those_of_jax(name, dtype):
    values = [sign * v for v in (0.0, 0.5, 1, 2, 3, 1e30, np.inf, np.nan) for sign in (1, -1)]
    grid = itertools.product(values, repeat=2 if name in ("pow", "atan2") else 1)
    arguments = np.array(list(grid), dtype).T
    result = np.asarray(jax.jit(ELEMENTARY[name])(*arguments))
    expected = np.asarray(getattr(lax, name)(*arguments))
    np.testing.assert_allclose(result, expected, rtol=20 * np.finfo(dtype).eps)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@both_precisions
@pytest.mark.parametrize("run", [fused, unfused])
def test_tanh_reaches_one_and_never_passes_it(run, dtype):
    x = np.linspace(5, 25, 3200, dtype=dtype)
    y = np.asarray(run(ELEMENTARY["tanh"], x))
    assert y.max() == 1
    assert np.all(y[x >= (10 if dtype == np.float32 else 20)] == 1)


@both_precisions
def test_exact_powers_are_exact(dtype):
    n = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
    np.testing.assert_array_equal(jax.jit(ELEMENTARY["exp2"])(n.astype(dtype)), 2.0**n)
    power = jax.jit(ELEMENTARY["pow"])(np.full(20, 2, dtype), np.arange(20))
    np.testing.assert_array_equal(power, 2.0 ** np.arange(20))


@both_precisions
@pytest.mark.parametrize("name", ["exp", "expm1", "cosh"])
def test_overflow_begins_at_the_right_float(name, dtype):
    edge = dtype((np.finfo(dtype).maxexp + (name == "cosh")) * np.log(2))
    x = edge + np.arange(-3, 4, dtype=dtype) * np.spacing(edge)
    with np.errstate(over="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(jax.jit(ELEMENTARY[name])(x), expected, rtol=1e-6)


def test_cos_at_the_float_nearest_to_a_multiple_of_half_pi():
    x = 6381956970095103 * 2.0**797
    assert jax.jit(ELEMENTARY["cos"])(x) == pytest.approx(with_arb("cos")([x])[0], rel=1e-15, abs=0)


def primitives(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from primitives(inner)


@both_precisions
def test_only_arithmetic_is_used(dtype):
    allowed = {
        *("add", "sub", "mul", "div", "neg", "abs", "sqrt", "round", "select_n"),
        *("eq", "ne", "lt", "le", "gt", "ge", "min", "and", "or", "xor", "not"),
        *("shift_left", "shift_right_logical", "shift_right_arithmetic"),
        *("bitcast_convert_type", "convert_element_type"),
        *("jit", "cond", "custom_vmap_call", "reduce_or"),
    }
    for name, function in ELEMENTARY.items():
        arguments = [dtype(1)] * (2 if name in ("pow", "atan2") else 1)
        assert set(primitives(jax.make_jaxpr(function)(*arguments).jaxpr)) <= allowed, name
