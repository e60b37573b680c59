"""An MLP's exact Hessian and Gauss-Newton matrix, a block for each pair of layers.

Let a be a layer's inputs with a leading 1 for the bias, u its pre-activations and δ = ∂loss/∂u.
For weight (i, p) of layer k and weight (j, q) of a layer l ≤ k, summing over samples,

    H[ip, jq] = Σ aᵏ[i] aˡ[j] M[p, q]  +  Σ δᵏ[p] D[i, q] aˡ[j]

where M = ∂²loss/∂uᵏ∂uˡ and D = ∂aᵏ/∂uˡ. Both follow from one step of backpropagation per layer,
and each sum is one large matrix product. The Gauss-Newton matrix drops the terms that hold δ.
As in backpropagation, the samples are the last axis.
"""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from mlpjax.curvature.chunks import MATRIX_TILE, default_chunk_size, sum_over_chunks
from mlpjax.nets.activations import IDENTITY
from mlpjax.nets.backpropagation import backward_pass, forward_pass, output_sensitivity, product
from mlpjax.nets.losses import Loss, diagonal
from mlpjax.nets.mlp import MLP, Layers

Sums = dict[tuple[str, int, int], Array]
"""The sums over samples, by term ("M" or "D") and pair of layers."""


def curvature_matrix(
    net: MLP,
    loss: Loss,
    params: Layers,
    x: Float[Array, "samples inputs"],
    d: Float[Array, "samples outputs"],
    share: Float[Array, " samples"],
    *,
    exact: bool,
    chunk_size: int | None = None,
) -> Float[Array, "P P"]:
    """The Hessian (`exact`) or the Gauss-Newton matrix of Σ share·loss, in ravel order."""
    chunk_size = chunk_size or default_chunk_size(sum(net.sizes) ** 2 // 2)

    def term(rows: tuple[Array, Array], share: Array) -> Sums:
        return _sums(net, loss, params, rows[0].T, rows[1].T, share, exact)

    sums = sum_over_chunks(term, (x, d), share, chunk_size, MATRIX_TILE)
    # Blocks are written in place: joining them would copy the whole matrix once more.
    edges = np.cumsum([0, *((inputs + net.bias) * outputs for inputs, outputs in net.shapes)])
    matrix = jnp.zeros((edges[-1], edges[-1]), x.dtype)
    for j, k in itertools.combinations_with_replacement(range(len(params)), 2):
        block = _block(net, sums, k, j)
        matrix = jax.lax.dynamic_update_slice(matrix, block, (edges[k], edges[j]))
        if j < k:
            matrix = jax.lax.dynamic_update_slice(matrix, block.T, (edges[j], edges[k]))
    return matrix


def _sums(
    net: MLP, loss: Loss, params: Layers, x: Array, d: Array, share: Array, exact: bool
) -> Sums:
    a, u = forward_pass(net, params, x)
    if net.bias:
        a = [jnp.concatenate([jnp.ones_like(inputs[:1]), inputs]) for inputs in a]
    kernels = [layer["kernel"] for layer in params]
    slopes = [net.hidden.derivative(hidden) for hidden in u[:-1]]
    delta = backward_pass(net, params, u, output_sensitivity(net, loss, u[-1], d)[1] * share[None])

    def step_back(tensor: Array, layer: int) -> Array:
        """From a derivative in the next layer's u, on the middle axis, to one in this layer's."""
        return _apply(kernels[layer + 1], tensor, axis=1) * slopes[layer][None]

    sums: Sums = {}
    own = _output_curvature(net, loss, u[-1], d, exact) * share[None, None]  # M for l = k
    for k in reversed(range(len(params))):
        sums["M", k, k] = _symmetric_sum(a[k], own)
        mixed = own
        for j in reversed(range(k)):
            mixed = step_back(mixed, j)
            sums["M", k, j] = _triple_sum(a[k], a[j], mixed)
            if exact and j == k - 1:  # D is diagonal, so only its diagonal is summed
                sums["D", k, j] = _triple_sum(delta[k], a[j], slopes[j])
                jacobian = diagonal(slopes[j])
            elif exact:
                jacobian = step_back(jacobian, j)
                sums["D", k, j] = _triple_sum(delta[k], a[j], jacobian)
        if k > 0:
            own = _apply(kernels[k], step_back(own, k - 1), axis=0) * slopes[k - 1][:, None]
            if exact:
                bend = net.hidden.second_derivative(u[k - 1])
                own += diagonal(bend * product(kernels[k], delta[k]))
    return sums


def _output_curvature(net: MLP, loss: Loss, u: Array, d: Array, exact: bool) -> Array:
    """Each sample's M for the last layer."""
    if net.head == IDENTITY:
        return loss.curvature(u, d)

    def one_sample(u: Array, d: Array) -> Array:
        if exact:
            slope = jax.grad(lambda u: loss.value(net.head(u)[:, None], d[:, None])[0])
            return jax.jacrev(slope)(u)
        jacobian = jax.jacrev(net.head)(u)
        outer = loss.curvature(net.head(u)[:, None], d[:, None])[..., 0]
        return product(jacobian.T, product(outer, jacobian))

    return jax.vmap(one_sample, in_axes=1, out_axes=2)(u, d)


def _apply(kernel: Array, tensor: Array, axis: int) -> Array:
    """Multiply one of a tensor's two leading axes by a kernel."""
    if kernel.shape[1] == 1:  # an outer product, which fuses with its neighbours
        return tensor * jnp.expand_dims(kernel[:, 0], (1 - axis, 2))
    return jnp.einsum(("ia,abn->ibn", "ib,abn->ain")[axis], kernel, tensor, precision="highest")


def _triple_sum(*factors: Array) -> Array:
    """Σₙ A[..., n] B[..., n] C[..., n], as one product: the largest factor times the other two."""
    rows = [factor.reshape(-1, factor.shape[-1]) for factor in factors]
    order = sorted(range(3), key=lambda i: len(rows[i]))
    small, middle, large = (rows[i] for i in order)
    pairs = (small[:, None] * middle[None]).reshape(-1, small.shape[1])
    total = jnp.inner(pairs, large, precision="highest")
    total = total.reshape(len(small), len(middle), len(large))
    return total.transpose(np.argsort(order)).reshape(sum((f.shape[:-1] for f in factors), ()))


def _symmetric_sum(a: Array, own: Array) -> Array:
    """Σₙ a[i] a[j] M[p, q]. Both halves are symmetric, so a quarter of the entries is enough."""
    if len(own) == 1:
        return _triple_sum(a, a, own)
    (i, j), (p, q) = np.triu_indices(len(a)), np.triu_indices(len(own))
    return jnp.inner(a[i] * a[j], own[p, q], precision="highest")


def _block(net: MLP, sums: Sums, k: int, j: int) -> Array:
    """Arrange the sums for layers k ≥ j as their block of the matrix."""
    (inputs, outputs), block = net.shapes[k], sums["M", k, j]
    if block.ndim == 2:
        block = block[_pair_index(inputs + net.bias)][:, :, _pair_index(outputs)]
    if ("D", k, j) in sums:
        cross = sums["D", k, j]  # [p, j, i, q], or [p, j, q] where D is diagonal
        if j == k - 1:
            cross = cross[:, :, None] * jnp.eye(inputs, dtype=cross.dtype)[None, None]
        block += jnp.pad(cross.transpose(2, 1, 0, 3), [(int(net.bias), 0), (0, 0), (0, 0), (0, 0)])
    block = block.transpose(0, 2, 1, 3)
    return block.reshape(math.prod(block.shape[:2]), -1)


def _pair_index(size: int) -> np.ndarray:
    """Where each entry of a symmetric matrix lies in its packed upper triangle."""
    rows, columns = np.triu_indices(size)
    index = np.empty((size, size), np.int32)
    index[rows, columns] = index[columns, rows] = np.arange(len(rows))
    return index
