"""Three differential equations with known solutions, as tasks for physics-informed nets."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from mlpjax.base.errors import InputError, require_count
from mlpjax.base.precision import call_detached, computing_in
from mlpjax.base.programs import is_traced
from mlpjax.base.trees import Tree, dtype_of, norm
from mlpjax.nets import MLP, forward, init
from mlpjax.problem import collocation
from mlpjax.tasks.task import Task

TEST_POINTS = 4096
DIFFUSIVITY = 0.25


def poisson(hidden: Sequence[int] = (16,), points: int = 200, boundary: int = 40) -> Task:
    """−Δu = 2π² sin πx sin πy on the unit square, with u = 0 on its edge.

    The solution is sin πx sin πy. `hidden=(64,), points=900, boundary=120` are the sizes of
    Müller and Zeinhofer (2023).
    """
    net = MLP([2, *hidden, 1])

    def equation(u: Callable, z: Array) -> Array:
        source = 2 * np.pi**2 * jnp.sin(np.pi * z[0]) * jnp.sin(np.pi * z[1])
        return _along(u, z, 0)[2] + _along(u, z, 1)[2] + source

    edge = _path([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], boundary)
    problem = collocation(net, [(equation, _lattice(points)), (lambda u, z: u(z), edge)])
    test = _test_points()
    truth = np.sin(np.pi * test[:, 0]) * np.sin(np.pi * test[:, 1])
    return _task("poisson", problem, net, functools.partial(forward, net), test, truth)


def heat(hidden: Sequence[int] = (16,), points: int = 200, boundary: int = 40) -> Task:
    """u_t = u_xx/4 for x and t in [0, 1], from u = sin πx, with u = 0 at both ends.

    The solution is exp(−π²t/4) sin πx. A point is (x, t).
    """
    net = MLP([2, *hidden, 1])

    def equation(u: Callable, z: Array) -> Array:
        return _along(u, z, 1)[1] - DIFFUSIVITY * _along(u, z, 0)[2]

    def conditions(u: Callable, z: Array) -> Array:
        return u(z) - jnp.sin(np.pi * z[0])  # which is zero at both ends

    edge = _path([(0, 1), (0, 0), (1, 0), (1, 1)], boundary)
    problem = collocation(net, [(equation, _lattice(points)), (conditions, edge)])
    test = _test_points()
    truth = np.exp(-DIFFUSIVITY * np.pi**2 * test[:, 1]) * np.sin(np.pi * test[:, 0])
    return _task("heat", problem, net, functools.partial(forward, net), test, truth)


def burgers(
    hidden: Sequence[int] = (8, 8),
    points: int = 400,
    viscosity: float = 0.01 / np.pi,
    redraw_every: int | None = None,
) -> Task:
    """u_t + uu_x = νu_xx for x in [−1, 1] and t in [0, 1], from u = −sin πx, and zero at the ends.

    The model is −sin πx + t(1 − x²)·net(x, t), which meets those conditions whatever the weights.
    The points crowd towards x = 0, where a shock forms. They may be shifted at random every
    so many steps, so that a large net cannot go astray between them.
    """
    if not 0 < viscosity < np.inf:
        raise InputError(f"viscosity must be above 0, not {viscosity}.")
    net = MLP([2, *hidden, 1])

    def model(params: Tree, z: Array) -> Array:
        x, t = z[:, :1], z[:, 1:]
        return -jnp.sin(np.pi * x) + t * (1 - x**2) * forward(net, params, z)

    def equation(u: Callable, z: Array) -> Array:
        value, u_x, u_xx = _along(u, z, 0)
        return _along(u, z, 1)[1] + value * u_x - viscosity * u_xx

    def shifted(key: Array) -> Array:
        return _crowded((jnp.asarray(_lattice(points)) + jax.random.uniform(key, (1, 2))) % 1)

    if redraw_every is None:
        problem = collocation(model, [(equation, _crowded(_lattice(points)))])
    else:
        problem = collocation(model, [(equation, shifted)], redraw_every=redraw_every)
    test = _test_points() * [2, 1] - [1, 0]
    return _task("burgers", problem, net, model, test, cole_hopf(test[:, 0], test[:, 1], viscosity))


def cole_hopf(x: np.ndarray, t: np.ndarray, viscosity: float) -> np.ndarray:
    """The solution of `burgers`, as a weighted mean of the starting values around each point.

    The weights are smooth and die away, so the trapezoid rule is exact to rounding.
    """
    reach = (40 + 1 / (np.pi * viscosity)) ** 0.5
    s = np.arange(-reach, reach, 0.1 / max(1, viscosity**0.5))
    y = x[:, None] - np.sqrt(4 * viscosity * t)[:, None] * s
    weights = scipy.special.softmax(-(s**2) - np.cos(np.pi * y) / (2 * np.pi * viscosity), axis=1)
    return -np.sum(weights * np.sin(np.pi * y), axis=1)


def _task(
    name: str, problem: Any, net: MLP, model: Callable, test: np.ndarray, truth: np.ndarray
) -> Task:
    def error(params: Tree) -> Array:
        z, u = (jnp.asarray(array, dtype_of(params)) for array in (test, truth))
        return norm(model(params, z)[:, 0] - u) / norm(u)

    def relative_error(params: Tree) -> Any:
        if is_traced(params):
            return call_detached(error, params)
        with computing_in("float64"):  # as a driver does; float32 would hide errors below 1e-7
            return np.float64(call_detached(error, params))

    return Task(
        problem,
        functools.partial(init, net=net),
        relative_error,
        name=name,
        metric_name="relative error",
    )


def _along(u: Callable, z: Array, axis: int) -> tuple[Array, Array, Array]:
    """u, and its first two derivatives along one input, from one pass in forward mode."""
    unit = jnp.zeros_like(z).at[axis].set(1)
    (value, first), (_, second) = jax.jvp(lambda z: jax.jvp(u, (z,), (unit,)), (z,), (unit,))
    return value, first, second


def _lattice(points: int) -> np.ndarray:
    """Points spread evenly over the unit square, by the golden ratio."""
    require_count("points", points)
    k = np.arange(points) + 0.5
    return np.column_stack([k / points, k * (5**0.5 - 1) / 2 % 1])


def _crowded(square: Any) -> Any:
    """Points of the unit square, moved to x in [−1, 1] and much denser near 0."""
    s = 2 * square[:, 0] - 1
    return square.__array_namespace__().stack([0.05 * s + 0.95 * s**3, square[:, 1]], axis=1)


def _path(corners: list[tuple[int, int]], points: int) -> np.ndarray:
    """Points spread evenly along some sides of the unit square."""
    require_count("boundary", points)
    way = (np.arange(points) + 0.5) / points * (len(corners) - 1)
    return np.column_stack([np.interp(way, range(len(corners)), c) for c in np.transpose(corners)])


def _test_points() -> np.ndarray:
    return np.random.default_rng(0).uniform(size=(TEST_POINTS, 2))
