"""Differential equations by collocation: residuals of a net and its derivatives at points."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Float

from mlpjax.base.errors import InputError, require_count
from mlpjax.base.keys import as_key
from mlpjax.base.models import Rest, join, require_weights
from mlpjax.base.precision import call_detached, cast_floats
from mlpjax.base.programs import trace
from mlpjax.base.trees import Tree, dtype_of, flat, record, size_of, static
from mlpjax.curvature.chunks import MATRIX_TILE, default_chunk_size, small_chunks, sum_over_chunks
from mlpjax.nets.backpropagation import product
from mlpjax.nets.mlp import MLP, forward
from mlpjax.problem import checks
from mlpjax.problem.counting import loss_and_gradient_flops
from mlpjax.problem.functions import LeastSquares
from mlpjax.problem.whitening import pulled_bend
from mlpjax.problem.work import Costs, autodiff_costs

T = TypeVar("T")

BLOCK_ROWS, MOST_BLOCKS = 64, 4
"""How a symmetric product is cut up. Smaller blocks, or more, would save little arithmetic."""

_forward = jax.jit(forward, static_argnums=0)
"""JAX remembers a jitted function's derivatives, which take most of a residual's tracing."""


@record
class Terms:
    """Residuals at points, as a function of the weights. Each term is scaled to a mean square."""

    given: list  # each term's points; None where its sampler draws them
    key: Any  # from which they are drawn, as two whole numbers
    net: Any = static()
    residuals: tuple[Callable, ...] = static()
    samplers: tuple[Callable | None, ...] = static()
    inverse: bool = static(default=False)

    def __call__(self, params: Tree, rest: Rest | None) -> Float[Array, " N"]:
        return self.at_every_point(lambda residual: residual, params, rest)

    def points(self) -> list[Array]:
        """Each term's points."""
        key = as_key(self.key)
        return [
            given if draw is None else call_detached(draw, jax.random.fold_in(key, term))
            for term, (given, draw) in enumerate(zip(self.given, self.samplers, strict=True))
        ]

    def at_every_point(
        self, transform: Callable[[Callable], Callable], params: Tree, rest: Rest | None
    ) -> Array:
        """`transform(residual)(params, z)` at all points of all terms, one below the other."""
        parts = [
            _at_points(transform(residual), params, z) / len(z) ** 0.5
            for residual, z in self.each(params, rest)
        ]
        return jnp.concatenate([jax.lax.collapse(part, 0, 2) for part in parts])

    def each(self, params: Tree, rest: Rest | None) -> list[tuple[Callable, Array]]:
        """Each term's `residual(params, z)`, and its points as rows."""
        rows = (jnp.asarray(z, dtype_of(params)).reshape(len(z), -1) for z in self.points())
        residuals = (self._of_weights(residual, rest) for residual in self.residuals)
        return list(zip(residuals, rows, strict=True))

    def _of_weights(self, residual: Callable, rest: Rest | None) -> Callable[[Tree, Array], Array]:
        apply = self.net
        if isinstance(self.net, MLP):
            # An activation that is given as a function may compute something else next time.
            named = {type(self.net.activation), type(self.net.output_activation)} == {str}
            apply = functools.partial(_forward if named else forward, self.net)

        def at_point(params: Tree, z: Array) -> Array:
            model, *unknowns = self._parts(join(params, cast_floats(rest, z.dtype)))

            def u(point: Array) -> Array:
                return jnp.ravel(apply(model, jnp.asarray(point, z.dtype).reshape(1, -1)))

            if (value := residual(u, z, *unknowns)) is None:
                raise InputError("A residual must return one or more numbers, and not None.")
            return flat(value)

        return lambda params, z: call_detached(at_point, params, z)

    def _parts(self, params: Tree) -> Sequence[Tree]:
        """The net's model, followed in an inverse problem by the unknowns."""
        if not self.inverse:
            return [params]
        if not (isinstance(params, tuple) and len(params) == 2):
            raise InputError("With inverse=True the parameters are a tuple (weights, unknowns).")
        return params


@record
class Collocation(LeastSquares):
    """The sum, over some terms, of the mean square of each one's residual at its points."""

    function: Terms  # type: ignore[assignment]
    interval: int = static(default=1)

    def data_loss(self, params: Tree) -> Array:
        return self._sum(functools.partial(_squares, params), params)

    def loss_and_gradient(self, params: Tree) -> tuple[Array, Tree]:
        require_weights(params)
        found = self._sum(functools.partial(jax.value_and_grad(_squares), params), params)
        return self._penalised(*found, params)

    def jacobian(self, params: Tree) -> Float[Array, "N P"]:
        return self.function.at_every_point(_slopes, params, self.rest)

    def gauss_newton(self, params: Tree) -> Float[Array, "P P"]:
        in_blocks = not small_chunks.value  # the compiler skips the mirrored half by itself

        def term(residual: Callable, z: Array, share: Array) -> Array:
            rows = _at_points(_slopes(residual), params, z) * jnp.sqrt(2 * share)[:, None, None]
            rows = jax.lax.collapse(rows, 0, 2).T
            return _gram(rows) if in_blocks else product(rows, rows.T)

        chunk_size = default_chunk_size(size_of(params))
        return self._with_penalty(self._sum(term, params, chunk_size, MATRIX_TILE), params)

    def pulled_bend(self, params: Tree, v: Tree) -> Tree:
        def term(residual: Callable, z: Array, share: Array) -> Tree:
            def scaled(w: Tree) -> Array:
                return _at_points(residual, w, z) * jnp.sqrt(2 * share)[:, None]

            return pulled_bend(scaled, params, v)

        return self._sum(term, params, default_chunk_size(size_of(params)))

    def costs(self, params: Tree) -> Costs:
        rows = self.residual_count(params)
        points = sum(map(len, jax.eval_shape(self.function.points)))
        flops = loss_and_gradient_flops(self, params)
        return autodiff_costs(*flops, size_of(params), rows, rows / points)

    @property
    def redraw_every(self) -> int | None:
        return self.interval if any(self.function.samplers) else super().redraw_every

    def redrawn(self, key: Array) -> Self:
        terms = dataclasses.replace(self.function, key=jax.random.key_data(key))
        return dataclasses.replace(super().redrawn(key), function=terms)

    def _sum(self, term: Callable[[Callable, Array, Array], T], params: Tree, *sizes: int) -> T:
        """Add up `term(residual, points, shares)` over the terms, and chunks of their points."""
        sums = [
            sum_over_chunks(
                functools.partial(term, residual), z, jnp.full_like(z[:, 0], 1 / len(z)), *sizes
            )
            for residual, z in self.function.each(params, self.rest)
        ]
        return jax.tree.map(lambda first, *others: sum(others, first), *sums)


def collocation(
    net: MLP | Callable,
    terms: Sequence[tuple[Callable, Any]],
    *,
    inverse: bool = False,
    redraw_every: int = 1,
) -> Collocation:
    """Solve a differential equation: minimise the sum of each term's mean squared residual.

    Args:
        net: an MLP, or any `apply(params, x)` that gives a row of outputs for each row of x.
        terms: pairs `(residual, points)`. `residual(u, z)` gives one or more numbers at one point
            z, where `u(z)` is the vector of the net's outputs, which it may differentiate.
            `points` has a row for each point, or is a JAX function of a key that draws them.
        inverse: train unknown coefficients beside the net. The parameters are then a tuple
            `(weights, unknowns)`, and each residual is called as `residual(u, z, unknowns)`.
        redraw_every: the steps for which training keeps one draw. The loss that a run reports is
            always that of one fixed draw, which it never trains on.
    """
    checks.model(net)
    require_count("redraw_every", redraw_every)
    if not (isinstance(terms, list | tuple) and terms and all(map(_is_term, terms))):
        raise InputError("terms must be a list of pairs, as in [(residual, points)].")
    residuals, sources = zip(*terms, strict=True)
    samplers = tuple(source if callable(source) else None for source in sources)
    for draw in filter(None, samplers):
        _check_sampler(draw)
    given = [None if callable(source) else _as_points(source) for source in sources]
    function = Terms(given, np.zeros(2, np.uint32), net, residuals, samplers, bool(inverse))
    return Collocation(function, interval=int(redraw_every))


def _at_points(function: Callable, params: Tree, z: Array) -> Array:
    return jax.vmap(function, (None, 0))(params, z)


def _squares(params: Tree, residual: Callable, z: Array, share: Array) -> Array:
    if jnp.iscomplexobj(values := _at_points(residual, params, z)):
        raise InputError("Residuals must be real; return (r.real, r.imag) for complex ones.")
    return jnp.sum(values * values * share[:, None])


def _slopes(residual: Callable) -> Callable:
    """A residual depends on its own point alone, so one backward pass there gives its rows."""
    return lambda w, z: jax.vmap(flat)(jax.jacrev(residual)(w, z))


def _gram(rows: Array) -> Array:
    """rows·rowsᵀ. It is symmetric, so only the blocks on and below the diagonal are multiplied."""
    blocks = jnp.array_split(rows, min(1 + len(rows) // BLOCK_ROWS, MOST_BLOCKS))
    places = range(len(blocks))
    lower = [[product(blocks[i], blocks[j].T) for j in range(i + 1)] for i in places]
    return jnp.block([[lower[i][j] if j <= i else lower[j][i].T for j in places] for i in places])


def _is_term(term: Any) -> bool:
    return isinstance(term, list | tuple) and len(term) == 2 and callable(term[0])


def _as_points(given: Any) -> Any:
    points = checks.numbers("points", given)
    _refuse_grid(points.shape)
    return points


def _refuse_grid(shape: tuple[int, ...]) -> None:
    if len(shape) > 2:
        raise InputError(
            f"points must have a row for each point, not the shape {shape}; "
            f"for a grid, give points.reshape(-1, {shape[-1]})."
        )


def _check_sampler(draw: Callable) -> None:
    wanted = "A function for points must take a key and draw an array with jax.random"
    try:
        program = trace(draw, jax.random.key(0))
    except TypeError as error:
        raise InputError(f"{wanted}, but this one fails: {error}") from error
    if len(program.out_avals) != 1 or not (program.out_avals[0].ndim and program.out_avals[0].size):
        raise InputError(f"{wanted}, with a row for each point.")
    _refuse_grid(program.out_avals[0].shape)
    # NumPy's generators would run once, while tracing, and the points would never change.
    if not dce_jaxpr(program.jaxpr, [True])[1][0]:
        raise InputError(f"{wanted}, but this one ignores its key; give fixed points as an array.")
