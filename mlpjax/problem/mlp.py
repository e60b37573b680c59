"""The supervised problem of an MLP, and `supervised`, which chooses it where it can."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mlpjax.base.trees import Tree, dtype_of, flat, record
from mlpjax.curvature.chunks import sum_over_chunks
from mlpjax.curvature.closed_form import curvature_matrix
from mlpjax.nets.backpropagation import backpropagate, forward_pass, product
from mlpjax.nets.losses import SampleLoss, as_loss, mse
from mlpjax.nets.mlp import MLP, check_layers, forward
from mlpjax.problem import checks
from mlpjax.problem.samples import ModelProblem, SampleLossProblem, Supervised
from mlpjax.problem.work import Costs, mlp_costs

MOST_IN_COLUMNS = 20_000
"""Backpropagation has a column for each sample. With more weights, autodiff's rows are faster."""
GRADIENT_NUMBERS = 2**24
"""On XLA a gradient takes all the samples at once, unless its units would hold more than this."""


@record
class MLPProblem(Supervised):
    """A supervised problem whose model is an MLP, so that its derivatives have closed forms."""

    def outputs(self, params: Tree, x: Array) -> Float[Array, "samples outputs"]:
        return forward(self.net, params, x)

    def data_loss(self, params: Tree) -> Array:
        # An unused backward pass is dropped. Sharing the forward pass makes the loss round as the
        # gradient's does, which matters to methods that compare the two.
        return self._backpropagated(params)[0]

    def loss_and_gradient(self, params: Tree) -> tuple[Array, Tree]:
        return self._penalised(*self._backpropagated(params), params)

    def hessian(self, params: Tree) -> Float[Array, "P P"]:
        return self._curvature(params, exact=True)

    def gauss_newton(self, params: Tree) -> Float[Array, "P P"]:
        return self._curvature(params, exact=False)

    def output_layer_system(self, params: Tree) -> tuple[Array, Array]:
        """For squared error and a linear head: the last layer's curvature and its gradient.

        Both have a row for the bias, then one for each input; all outputs share the curvature.
        """
        a, u = self._forward_pass(params)
        inputs = jnp.concatenate([jnp.ones_like(a[-1][:1]), a[-1]]) if self.net.bias else a[-1]
        weighted = 2 * inputs * self._shares(params)[None]
        errors = u[-1].T - self.measure.target_matrix(self.y, len(u[-1]), u[-1].dtype)
        penalty = 2 * self.decay(params) * flat(params[-1]).reshape(len(inputs), -1)
        matrix = self._with_penalty(product(weighted, inputs.T), params)
        return matrix, product(weighted, errors) + penalty

    def costs(self, params: Tree) -> Costs:
        return mlp_costs(self.net, self.samples)

    @property
    def lower_bound(self) -> ArrayLike:
        if self.measure is not mse:
            return -jnp.inf
        low, high = self.net.head.limits
        return jnp.where(((self.y > low) & (self.y < high)).all(), 0.0, -jnp.inf)

    def _columns(self, params: Tree) -> Float[Array, "outputs samples"]:
        # Backpropagation's own forward pass, so that the compiler can share it.
        u = self._forward_pass(params)[1][-1]
        return self.net.head(u) if self.net.head.elementwise else self.net.head(u.T).T

    def _forward_pass(self, layers: Tree) -> tuple[list[Array], list[Array]]:
        return forward_pass(self.net, layers, jnp.asarray(self.x, dtype_of(layers)).T)

    def _backpropagated(self, params: Tree) -> tuple[Array, Tree]:
        def term(rows: tuple[Array, Array], share: Array) -> tuple[Array, Tree]:
            if self.net.parameter_count > MOST_IN_COLUMNS:
                return jax.value_and_grad(self._chunk(rows, share)._mean_loss)(params)
            return backpropagate(self.net, params, *rows, self.measure.name, share * len(share))[:2]

        check_layers(self.net, params)
        rows = jnp.asarray(self.x, dtype_of(params)), jnp.asarray(self.y)
        chunk_size = max(GRADIENT_NUMBERS // sum(self.net.sizes[1:]), 1)
        loss, slopes = sum_over_chunks(term, rows, self._shares(params), chunk_size)
        return loss, jax.tree.unflatten(jax.tree.structure(params), jax.tree.leaves(slopes))

    def _curvature(self, params: Tree, exact: bool) -> Array:
        check_layers(self.net, params)
        x = jnp.asarray(self.x, dtype_of(params))
        d = self.measure.target_matrix(self.y, self.net.sizes[-1], x.dtype)
        given = self.net, self.measure, params, x, d, self._shares(params)
        matrix = curvature_matrix(*given, exact=exact, chunk_size=self.chunk_size)
        return self._with_penalty(matrix, params)


def supervised(
    net: MLP | Callable,
    x: ArrayLike,
    y: ArrayLike,
    loss: str | Callable = "mse",
    l2: float = 0.0,
    weights: ArrayLike | None = None,
    *,
    chunk_size: int | None = None,
) -> Supervised:
    """Fit a model to samples.

    Args:
        net: an MLP, or any `apply(params, x)`, such as a Flax module's.
        x: the inputs, one row for each sample.
        y: the targets. `cross_entropy` takes class numbers from 0, or rows of probabilities.
        loss: `mse` (summed over outputs, with no ½), `binary_cross_entropy`, `cross_entropy`,
            or a function `loss(output, target)` of one sample, whose values are summed. With such
            a function, the landscape functions do not use an MLP's symmetries.
        l2: adds l2·Σw² over all weights, biases too.
        weights: each sample's weight in the mean. Only their ratios matter.
        chunk_size: how many samples a curvature matrix is summed over at a time.
    """
    checks.model(net)
    measure = as_loss(loss)
    x, y = checks.samples(net, measure, x, y)
    checks.settings(l2, chunk_size)
    kind: Any = MLPProblem if isinstance(net, MLP) else ModelProblem
    kind = SampleLossProblem if isinstance(measure, SampleLoss) else kind
    return kind(x, y, checks.weights(weights, len(x)), l2 * 1.0, net, measure, chunk_size)
