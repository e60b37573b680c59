"""Points where the gradient jumps, as it does where a ReLU switches on."""

import numpy as np
import scipy

from mlpjax.landscape.points.quadratic import Quadratic, draws, length
from mlpjax.landscape.points.stationarity import is_stationary

NEAR_DIGITS = 1 / 3
"""A kink lies at a point if the two agree to this share of the digits."""
LEAST_SIZE = 1e-3
"""Where the loss gives no scale, a smaller weight is treated as if it had this size."""
WIDER = 10
"""A kink within the radii is probed from so many times as far, to be sure of crossing it."""
LEAST_JUMP = 1e-9
"""A change of the gradient by less than this share of it is rounding."""
MOST_PROBES = 200
"""Sides are sampled until so many, and two for each weight, have left the question open."""


def lies_on_kink(model: Quadratic) -> np.ndarray:
    """Whether the gradient jumps within the weights' radii, unless a clear slope leads away."""
    net = model.surface.net
    if net and net.hidden.smooth and net.head.smooth:
        return np.zeros(len(model), bool)
    reach = WIDER * _radii(model)
    sloping = ~is_stationary(model) & _descends(model, reach, reach * model.gradient)
    return model.among(~sloping, _jumps)


def some_side_descends(model: Quadratic) -> np.ndarray:
    """Gradient sampling (Burke, Lewis and Overton, 2005), with each weight in units of its radius.

    The shortest mixture of the gradients on all sides is zero at a minimum. Otherwise it points
    uphill on all of them, so its opposite either descends or finds a side not yet sampled. It may
    be far shorter than any of the gradients, where a narrow way leads down between steep walls.
    """
    reach, rows = WIDER * _radii(model), np.arange(len(model))
    steps = reach * _directions(model)
    sides = (reach * model.gradient_after(np.concatenate([steps, -steps]))).swapaxes(0, 1)
    size = length(sides).max(axis=1, keepdims=True)
    # A shorter mixture counts as zero, since rounding may decide where it points.
    noise = 10 * np.sqrt(np.finfo(model.surface.dtype).eps) * size[:, 0]
    descends = np.ones(len(model), bool)
    for _ in range(MOST_PROBES + 2 * model.surface.size):
        shortest = size[rows] * [_shortest_mixture(each) for each in sides / size[rows, None]]
        descends[rows] = length(shortest) > noise[rows]
        going = descends[rows] & ~_descends(model, reach, shortest)
        if not going.any():
            break
        if not going.all():
            model, rows, reach = model[going], rows[going], reach[going]
            sides, shortest = sides[going], shortest[going]
        side = reach * model.gradient_after(-reach * shortest / length(shortest)[:, None])
        sides = np.concatenate([sides, side[:, None]], axis=1)
    return descends


def _jumps(model: Quadratic) -> np.ndarray:
    """Whether the gradient changes nearly as much over a short way as over a longer one."""
    radii = _radii(model)

    def change(reach: np.ndarray) -> np.ndarray:
        steps = reach * _directions(model)
        jumps = model.gradient_after(steps) - model.gradient_after(-steps)
        return length(radii * jumps).max(axis=0)

    near = change(radii)
    return (near > LEAST_JUMP * length(radii * model.gradient)) & (near > change(WIDER * radii) / 2)


def _descends(model: Quadratic, reach: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Whether a step of one reach against these slopes gains half of what they promise."""
    promise = length(slopes)
    return model.loss_after(-reach * slopes / promise[:, None]) < model.loss - promise / 2


def _radii(model: Quadratic) -> np.ndarray:
    """For each weight, the distance within which a kink counts as lying at the point.

    It is a small share of the distance over which that weight could change the loss by its own
    size. For a weight that has no effect, or a loss of zero, the weight's own size is used.
    """
    w, slopes, share = np.abs(model.w), np.abs(model.gradient), model.eps**NEAR_DIGITS
    height = (np.abs(model.loss) + model.resolution / share * np.vecdot(slopes, w))[:, None]
    rates = slopes / height + np.sqrt(np.abs(np.linalg.diagonal(model.hessian))) / np.sqrt(height)
    radii = share / np.maximum(rates, 1 / np.maximum(w, 1))
    radii = np.maximum(radii, model.resolution[:, None] * w)
    return np.where(height > 0, radii, share * np.maximum(w, LEAST_SIZE))


def _directions(model: Quadratic) -> np.ndarray:
    directions = draws(4, 1, model.surface.size)
    return directions / length(directions)[..., None]


def _shortest_mixture(vectors: np.ndarray) -> np.ndarray:
    """The point of the vectors' convex hull that is nearest to zero."""
    system = np.vstack([np.nan_to_num(vectors.T, posinf=0, neginf=0), np.ones(len(vectors))])
    weights, _ = scipy.optimize.nnls(system, np.eye(len(system))[-1], maxiter=100 * len(vectors))
    return weights @ vectors / weights.sum()
