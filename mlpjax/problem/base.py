"""What every problem offers, with defaults that need nothing but autodiff."""

import copy
import dataclasses
import zlib
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from mlpjax.base.errors import InputError
from mlpjax.base.models import Rest, require_weights, weights_of
from mlpjax.base.reverse_mode import is_reverse_only, linearize
from mlpjax.base.trees import (
    Tree,
    dtype_of,
    flat,
    on_vectors,
    outline,
    shaped_like,
    size_of,
    squared_norm,
    without_keys,
)
from mlpjax.problem.counting import loss_and_gradient_flops
from mlpjax.problem.inspection import split_for
from mlpjax.problem.whitening import Whitened, pulled_bend
from mlpjax.problem.work import Costs, autodiff_costs

DENSE_LIMIT = 10_000
"""The most parameters for which a P x P matrix is formed: 800 MB in float64."""
AT_ONCE = 16
"""The rows of a matrix that autodiff finds together. Each needs its own intermediate values."""


class Problem:
    """A loss with its data. Build one with `supervised`, `least_squares` or `objective`.

    A subclass is a record that defines `loss`, and overrides whatever it can do faster.
    """

    has_gauss_newton: ClassVar[bool] = False
    is_fixed: ClassVar[bool] = False
    """Whether the loop promises the same data as at the last step."""
    is_needed: ClassVar[ArrayLike] = True
    """False once the run has ended. Its step is thrown away, and must not hold up the others."""

    def loss(self, params: Tree) -> Array:
        """The quantity to minimise."""
        raise NotImplementedError

    def data_loss(self, params: Tree) -> Array:
        """The loss without its weight penalty."""
        return self.loss(params)

    def loss_and_gradient(self, params: Tree) -> tuple[Array, Tree]:
        """The loss, and its gradient in the structure of `params`."""
        require_weights(params)
        return jax.value_and_grad(self.loss)(params)

    def hessian_product(self, params: Tree, vector: Tree) -> Tree:
        """Hv, without forming H."""
        if is_reverse_only(self._gradient, params):
            return self.operator(params, exact=True)(vector)
        return jax.jvp(self._gradient, (params,), (vector,))[1]

    def gauss_newton_product(self, params: Tree, vector: Tree) -> Tree:
        """Gv, without forming the Gauss-Newton matrix G."""
        return self.operator(params, exact=False)(vector)

    def operator(self, params: Tree, exact: bool) -> Callable[[Tree], Tree]:
        """v → Hv (`exact`) or v → Gv, with the work that all such products share done once."""
        if not exact:
            raise InputError(
                "This problem has no Gauss-Newton matrix; only supervised, least_squares and "
                "collocation give one."
            )
        if is_reverse_only(self._gradient, params):
            pull = jax.vjp(self._gradient, params)[1]
            return lambda vector: pull(vector)[0]  # H is symmetric
        return jax.linearize(self._gradient, params)[1]

    def hessian(self, params: Tree) -> Float[Array, "P P"]:
        """The exact Hessian, in the order of `ravel_pytree`."""
        return matrix_of(lambda vector: self.hessian_product(params, vector), params)

    def gauss_newton(self, params: Tree) -> Float[Array, "P P"]:
        """The Hessian without the terms that hold the model's own second derivatives."""
        return matrix_of(lambda vector: self.gauss_newton_product(params, vector), params)

    def costs(self, params: Tree) -> Costs:
        """What each evaluation costs under the work model."""
        return autodiff_costs(*loss_and_gradient_flops(self, params), size_of(params))

    @property
    def lower_bound(self) -> ArrayLike:
        """A loss that nothing goes below and finite weights can reach; −inf if none is known."""
        return -jnp.inf

    @property
    def samples(self) -> int | None:
        """How many samples there are to draw minibatches from, if any."""
        return None

    def batch(self, indices: Int[Array, " batch"]) -> Self:
        """The same problem on some of its samples."""
        raise NotImplementedError

    def carrying(self, rest: Rest | None) -> Self:
        """The same problem as a function of a model's weights alone, given the rest of it.

        A subclass takes such models if it has a field `rest`, which its loss joins to the weights.
        """
        if rest is None:
            return self
        if not hasattr(self, "rest"):
            raise InputError(
                f"A {type(self).__name__} takes weights alone, and these parameters hold other "
                "things."
            )
        return dataclasses.replace(self, rest=rest)  # type: ignore[type-var]

    @property
    def redraw_every(self) -> int | None:
        """For how many steps one draw serves, if the problem draws its data or its model noise."""
        rest = getattr(self, "rest", None)
        return 1 if rest is not None and rest.has_noise else None

    def redrawn(self, key: Array) -> Self:
        """The same problem on data and noise drawn with this key."""
        rest = getattr(self, "rest", None)
        return self.carrying(rest and rest.redrawn(key))

    def fingerprint(self) -> Array:
        """A checksum of the data, never zero, by which a method notices a new minibatch."""
        total = jnp.uint32(zlib.crc32(outline(self).encode()))
        for leaf in jax.tree.leaves(without_keys(self)):
            parts = (jnp.real(leaf), jnp.imag(leaf)) if jnp.iscomplexobj(leaf) else leaf
            numbers = jnp.ravel(jnp.asarray(parts, float))
            words = jax.lax.bitcast_convert_type(numbers, jnp.uint32).ravel()
            mixed = (words + jnp.arange(words.size, dtype=jnp.uint32)) * jnp.uint32(0x9E3779B1)
            mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(0x85EBCA6B)
            total = total * 31 + jnp.sum(mixed ^ (mixed >> 13), dtype=jnp.uint32)
        return total | 1

    def known_as(self, fingerprint: Array, fixed: bool = False, needed: ArrayLike = True) -> Self:
        """The same problem, with what the loop knows of this step."""
        told = copy.copy(self)
        vars(told).update(fingerprint=lambda: fingerprint, is_fixed=fixed, is_needed=needed)
        return told

    def _gradient(self, params: Tree) -> Tree:
        return self.loss_and_gradient(params)[1]


class Residual(Problem):
    """A loss of a model's outputs, plus l2·Σw². This is what Gauss-Newton methods need."""

    l2: ArrayLike
    has_gauss_newton: ClassVar[bool] = True

    def whitened(self, params: Tree) -> Whitened:
        """The data loss as a sum of squares near this point."""
        raise NotImplementedError

    def factor(self, params: Tree) -> Float[Array, "N P"]:
        """The matrix A of `whitened`."""
        raise NotImplementedError

    def pulled_bend(self, params: Tree, v: Tree) -> Tree:
        """Aᵀf″(v, v) for the f of `whitened`. A sum over samples finds it a chunk at a time."""
        return pulled_bend(self.whitened(params).function, params, v)

    def residual_count(self, params: Tree) -> int:
        """N, the rows of A."""
        raise NotImplementedError

    def with_decay(self, l2: ArrayLike) -> Self:
        """The same problem under another weight penalty."""
        return dataclasses.replace(self, l2=l2)  # type: ignore[type-var]

    def decay(self, params: Tree) -> Array:
        """l2, in the precision of the weights."""
        return jnp.asarray(self.l2, dtype_of(params))

    def loss(self, params: Tree) -> Array:
        return self.data_loss(params) + self.decay(params) * squared_norm(weights_of(params))

    def operator(self, params: Tree, exact: bool) -> Callable[[Tree], Tree]:
        if exact:
            return super().operator(params, exact)
        require_weights(params)
        function = self.whitened(params).function
        push, pull = linearize(function, params), jax.vjp(function, params)[1]
        return lambda vector: self._plus_decay(pull(push(vector))[0], vector)

    def _penalised(self, loss: Array, gradient: Tree, params: Tree) -> tuple[Array, Tree]:
        """The loss and the gradient, given those of the data."""
        return loss + self.decay(params) * squared_norm(params), self._plus_decay(gradient, params)

    def _plus_decay(self, tree: Tree, vector: Tree) -> Tree:
        """Add 2·l2·v: the penalty's gradient at v, and also its curvature times v."""
        l2 = self.decay(tree)
        return jax.tree.map(lambda part, v: part + 2 * l2 * v, tree, vector)

    def _with_penalty(self, matrix: Array, params: Tree) -> Array:
        require_weights(params)
        if isinstance(self.l2, float) and self.l2 == 0:  # saves a pass over the matrix
            return matrix
        return matrix + 2 * self.decay(params) * jnp.eye(len(matrix), dtype=matrix.dtype)


def on_weights(
    problem: Problem, model: Tree, dtype: Any = None
) -> tuple[Problem, Tree, Rest | None]:
    """A problem as a function of a model's weights alone, those weights, and the rest.

    The weights have the model's structure, with None for each other leaf. `join(weights, rest)`
    gives a model again. `dtype` is the precision of the loss, if not that of the weights.

    The weights are linen's `params`, each `nnx.Param`, an Equinox module's arrays of floats outside
    its `State`, and any other pytree's arrays of floats and single numbers. An array that the loss
    reads only through `jax.lax.stop_gradient` is none. An array of whole numbers is a mask or an
    index beside arrays of floats, and training refuses it if the loss has a gradient in it.
    """
    require_problem(problem)
    weights, rest, _ = split_for(problem, model, dtype)
    return problem.carrying(rest), weights, rest


def require_problem(problem: object) -> None:
    """Refuse anything else, such as a bare function."""
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a problem from supervised, least_squares or objective, not {problem!r:.60}."
        )


def require_dense(what: str, params: Tree) -> None:
    """Refuse a P x P matrix that is too large, before anything is allocated."""
    if (count := size_of(weights_of(params))) > DENSE_LIMIT:
        raise InputError(
            f"{what} needs a dense {count:,} x {count:,} matrix, and the limit is {DENSE_LIMIT:,} "
            "parameters; use a smaller net, or a method such as lbfgs that forms no matrix."
        )


def flat_loss_and_gradient(problem: Problem, like: Tree, w: Array) -> tuple[Array, Array]:
    """The loss and the gradient, with the weights and the gradient as flat vectors."""
    loss, gradient = problem.loss_and_gradient(shaped_like(like, w))
    return loss, flat(gradient)


def matrix_of(multiply: Callable[[Tree], Tree], params: Tree) -> Array:
    """The symmetric matrix that a function multiplies by."""
    units = jnp.eye(size_of(params), dtype=flat(params).dtype)
    rows = jax.lax.map(on_vectors(multiply, params), units, batch_size=min(len(units), AT_ONCE))
    return (rows + rows.T) / 2
