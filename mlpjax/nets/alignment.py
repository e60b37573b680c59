"""Choosing among the equivalent weights of an MLP: a canonical form, and alignment.

Hidden units can be put in any order. A tanh or logistic unit can have its signs flipped, and a
ReLU unit can be scaled up while its outgoing weights are scaled down. `rigid=True` allows only
the changes that keep Σw², which are the ones that a loss with weight decay does not notice.
"""

import numpy as np
import scipy

from mlpjax.nets.mlp import MLP, Layers, check_layers

MIRRORS = {"tanh": 0.0, "erf": 0.0, "sine": 0.0, "identity": 0.0, "logistic": 1.0}
"""The activations with f(−u) = c − f(u), and their c."""
MOST_SWEEPS = 20

Matrices = list[np.ndarray]
"""For each layer, a column for each unit: its bias (zero in a net without), then its kernel."""


def canonical(net: MLP, params: Layers, rigid: bool = False) -> Layers:
    """The same function, with weights that equivalent nets share. A population works too.

    Each unit gets incoming weights of length 1 where it can be scaled, and its largest one
    positive where it can be flipped. Units are then sorted, strongest first.
    """
    layers = as_matrices(params)
    if _can_scale(net, rigid):
        _normalise(layers)
    for depth in range(len(layers) - 1):
        if can_flip(net, rigid):
            largest = np.abs(layers[depth]).argmax(axis=-2, keepdims=True)
            _flip(net, layers, depth, np.take_along_axis(layers[depth], largest, -2)[..., 0, :] < 0)
        outgoing = np.sum(layers[depth + 1][..., 1:, :] ** 2, axis=-1)
        _permute(layers, depth, np.argsort(-(_lengths(layers[depth]) ** 2) - outgoing, axis=-1))
    return as_layers(net, layers)


def align(net: MLP, reference: Layers, params: Layers, rigid: bool = False) -> Layers:
    """The function of `params`, with weights as near to `reference` as matching its units gets.

    Each layer is matched optimally with the others held, until none changes (Ainsworth, Hayase
    and Srinivasa, 2023). Equivalent nets coincide afterwards, at any depth.
    """
    check_layers(net, reference)
    check_layers(net, params)
    goal, layers = as_matrices(reference), as_matrices(params)
    scales = _normalise(goal) if _can_scale(net, rigid) else []
    if scales:
        _normalise(layers)
    for sweep in range(MOST_SWEEPS):
        # At first the next layer's units are in no order, so their weights would only mislead.
        changed = [
            _match(net, goal, layers, depth, sweep > 0 or depth == len(layers) - 2, rigid)
            for depth in range(len(layers) - 1)
        ]
        if len(changed) <= 1 or (sweep > 0 and not any(changed)):
            break
    for depth, lengths in reversed(list(enumerate(scales))):
        _scale(layers, depth, lengths)
    return as_layers(net, layers)


def as_matrices(params: Layers) -> Matrices:
    """A float64 copy of the weights, with each layer in one matrix."""
    layers = []
    for layer in params:
        kernel = np.asarray(layer["kernel"], float)
        bias = np.asarray(layer.get("bias", np.zeros_like(kernel[..., 0, :])))
        layers.append(np.concatenate([bias[..., None, :], kernel], axis=-2))
    return layers


def as_layers(net: MLP, layers: Matrices) -> list:
    """The inverse of `as_matrices`."""
    return [
        {"kernel": m[..., 1:, :]} | ({"bias": m[..., 0, :]} if net.bias else {}) for m in layers
    ]


def _match(
    net: MLP, goal: Matrices, layers: Matrices, depth: int, outgoing: bool, rigid: bool
) -> bool:
    """Give one layer's units the order and signs that agree best with the goal's."""
    agreement = goal[depth].T @ layers[depth]
    if outgoing:
        agreement += goal[depth + 1][1:] @ layers[depth + 1][1:].T
    flips = can_flip(net, rigid)
    gains = np.abs(agreement) if flips else agreement
    places, order = scipy.optimize.linear_sum_assignment(gains, maximize=True)
    opposed = flips & (agreement[places, order] < 0)
    _permute(layers, depth, order)
    _flip(net, layers, depth, opposed)
    return bool(opposed.any() or (order != places).any())


def can_flip(net: MLP, rigid: bool = False) -> bool:
    """Whether a unit can change all its signs, and leave the net's function as it is."""
    offset = MIRRORS.get(net.hidden.name)
    return offset == 0 or (offset is not None and net.bias and not rigid)


def _can_scale(net: MLP, rigid: bool) -> bool:
    return net.hidden.homogeneous and not rigid


def _lengths(layer: np.ndarray) -> np.ndarray:
    return np.linalg.norm(layer, axis=-2)


def _normalise(layers: Matrices) -> list[np.ndarray]:
    """Scale every hidden unit's incoming weights to length 1, and return the lengths they had."""
    scales = []
    for depth in range(len(layers) - 1):
        lengths = _lengths(layers[depth])
        scales.append(np.where(lengths > 0, lengths, 1))
        _scale(layers, depth, 1 / scales[-1])
    return scales


def _scale(layers: Matrices, depth: int, factors: np.ndarray) -> None:
    layers[depth] *= factors[..., None, :]
    layers[depth + 1][..., 1:, :] /= factors[..., None]


def _flip(net: MLP, layers: Matrices, depth: int, which: np.ndarray) -> None:
    """v·f(u) = v·c − v·f(−u), so the next layer's bias takes up v·c."""
    moved = np.sum(layers[depth + 1][..., 1:, :] * which[..., None], axis=-2)
    layers[depth + 1][..., 0, :] += MIRRORS.get(net.hidden.name, 0.0) * moved
    _scale(layers, depth, np.where(which, -1.0, 1.0))


def _permute(layers: Matrices, depth: int, order: np.ndarray) -> None:
    outgoing = layers[depth + 1][..., 1:, :]
    layers[depth] = np.take_along_axis(layers[depth], order[..., None, :], axis=-1)
    outgoing[...] = np.take_along_axis(outgoing, order[..., None], axis=-2)
