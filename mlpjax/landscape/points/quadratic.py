"""The loss near many points, to second order, in coordinates that no weight's unit affects.

Each weight is divided by a scale s, so that the gradient becomes Sg and the Hessian SHS. That keeps
the signs of the eigenvalues (Sylvester's law of inertia), and makes their sizes comparable.

Every array has a leading axis of points, and `model[rows]` picks some. A test is thus written once
for a whole population, and a costly one is made only `among` the points that need it.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from mlpjax.landscape.surface import EPS, Surface
from mlpjax.optim.trials import SHARP_DIGITS

FARTHEST = 1e12
"""The largest scale, as a multiple of max(|w|, 1). A weight with no effect gets it."""
NEARLY_ZERO = 1e-10
"""A minimum at zero has no scale. A weight has arrived there if it and its gain are this small."""
SLIGHT = 1e-4
"""A scaled eigenvalue below this is too small to steer a step, or to rule out a minimum nearby."""
ZERO = 1e-10
"""A scaled eigenvalue up to this is zero, unless the arithmetic is coarser still."""
FORGIVEN = 1e-8
"""A loss whose terms cancel can hide this relative error in a weight, about √ε, or else 100ε."""
TOO_LARGE = 1e100
"""A diverged run's numbers may be finite, but beyond this their products are not."""
SHAKE = 1000
"""Weights are shaken by so many times ε: clear of their rounding, yet too little to change H."""
BALANCED, MOST_SWEEPS = 0.01, 200
"""How closely the rows of a balanced matrix sum to 1, and the most sweeps that are spent on it."""
HELD_AT_ONCE = 2**20
"""How many entries of Hessians one batch of points may have."""


@dataclasses.dataclass(frozen=True)
class Quadratic:
    """The quadratic models at some points.

    Attributes:
        eps: the relative precision of the weights.
        runs: which of the surface's problems each point belongs to.
        magnitudes: the matrix that the scales balance: |H|, raised where H cannot be trusted.
        values, vectors: the eigensystem of the scaled Hessian. No value exceeds 1 in size.
        zero: the size up to which a scaled eigenvalue counts as zero.
        resolution: the relative error that is forgiven in a weight.
    """

    surface: Surface
    eps: float
    runs: np.ndarray
    w: np.ndarray
    loss: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    magnitudes: np.ndarray
    scales: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    zero: np.ndarray
    resolution: np.ndarray

    def __len__(self) -> int:
        return len(self.w)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return self.replace(**{name: array[rows] for name, array in self._arrays()})

    def replace(self, **changes: Any) -> Self:
        """The same models, but for some fields."""
        return dataclasses.replace(self, **changes)

    def updated(self, rows: np.ndarray, others: Self) -> Self:
        """The same models, with others in some rows."""
        arrays = {name: array.copy() for name, array in self._arrays()}
        for name, array in others._arrays():
            arrays[name][rows] = array
        return self.replace(**arrays)

    def among(self, rows: np.ndarray, test: Callable[[Self], np.ndarray]) -> np.ndarray:
        """Which of the marked rows pass a test. It is not made on the others."""
        passed = rows.copy()
        if rows.any():
            passed[rows] = test(self if rows.all() else self[rows])
        return passed

    def _arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        values = ((field.name, getattr(self, field.name)) for field in dataclasses.fields(self))
        return ((name, value) for name, value in values if isinstance(value, np.ndarray))

    def own(self, numbers: np.ndarray) -> np.ndarray:
        """A number for each point, from the surface's one for all, or one for each problem."""
        return numbers[self.runs] if numbers.ndim else np.full(len(self), numbers)

    def loss_after(self, step: np.ndarray) -> np.ndarray:
        """The true loss a step away from each point. Several steps may be stacked in front."""
        return self.surface.loss(self.w + step, self.runs)

    def gradient_after(self, step: np.ndarray) -> np.ndarray:
        """The true gradient there."""
        return self.surface.gradient(self.w + step, self.runs)

    def moved(self, step: np.ndarray) -> Self:
        """The models a short step away."""
        w = self.w + step
        loss, gradient = self.surface.loss_and_gradient(w, self.runs)
        hessian = self.surface.hessian(w, self.runs)
        return self.replace(w=w, loss=loss, gradient=gradient, hessian=hessian).decomposed()

    def decomposed(self) -> Self:
        """The same models, with their eigensystems brought up to date."""
        values, vectors = eigh(self.scaled(self.hessian))
        return self.replace(values=values, vectors=vectors)

    def distrusting(self, doubt: np.ndarray) -> Self:
        """The same models with smaller scales, so that errors in H as large as `doubt` stay ≤ 1."""
        magnitudes = self.magnitudes + doubt
        return self.replace(magnitudes=magnitudes, scales=balance(magnitudes)).decomposed()

    def scaled(self, matrices: np.ndarray) -> np.ndarray:
        """Second derivatives, in the scaled coordinates."""
        return self.scales[:, :, None] * matrices * self.scales[:, None]

    @property
    def finite(self) -> np.ndarray:
        """Which models can be used."""
        parts = (self.w, self.loss, self.gradient, self.hessian, self.values)
        return np.all([is_moderate(part) for part in parts], axis=0)

    @functools.cached_property
    def slopes(self) -> np.ndarray:
        """The scaled gradient along each of `vectors`."""
        return times(self.vectors.mT, self.scales * self.gradient)

    def gains(self, slopes: np.ndarray) -> np.ndarray:
        """How much Newton's step along each of `vectors` changes the loss, given the slopes."""
        return slopes**2 / (2 * np.maximum(np.abs(self.values), self.zero[:, None]))

    @functools.cached_property
    def newton_step(self) -> np.ndarray:
        """The step to the model's critical point, along the directions that have curvature."""
        curvatures = np.where(np.abs(self.values) > self.zero[:, None], self.values, np.inf)
        return -self.scales * times(self.vectors, self.slopes / curvatures)

    def descent(self, gradient: np.ndarray, damping: Any = 0.0) -> np.ndarray:
        """Newton's step against a gradient, damped at least so much that it goes downhill."""
        damping = np.maximum(np.maximum(damping, self.zero), -2 * self.values[:, 0])
        slopes = times(self.vectors.mT, self.scales * gradient)
        return -self.scales * times(self.vectors, slopes / (self.values + damping[:, None]))

    @functools.cached_property
    def leverage(self) -> np.ndarray:
        """How far each scaled slope can move if every weight moves by its own size."""
        return self.scales * times(np.abs(self.hessian), np.abs(self.w))

    def negligible(self, leverage: np.ndarray | None = None) -> np.ndarray:
        """The change of the loss that is only noise, along directions with so much leverage.

        It is the loss's own rounding, what an optimizer leaves ungained when that rounding stops
        it, and the effect of each weight being off by `resolution`. Only the weights coupled to a
        direction enter its leverage, so a large weight elsewhere hides nothing. By default it is
        that of all the weights together.
        """
        if leverage is None:
            return self.negligible(length(self.leverage)[:, None])[:, 0]
        loss = np.abs(self.loss)[:, None]
        ungained = self.eps**SHARP_DIGITS * np.minimum(loss, leverage**2)
        return 10 * self.eps * loss + ungained + (self.resolution[:, None] * leverage) ** 2


def batches(surface: Surface, count: int) -> list[np.ndarray]:
    """The numbers of so many points, in batches whose models fit in memory."""
    size = max(HELD_AT_ONCE // surface.size**2, 1)
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


@np.errstate(all="ignore")  # a diverged run's numbers overflow, and `finite` then says so
def quadratic(surface: Surface, w: np.ndarray, eps: float = EPS, runs: Any = 0) -> Quadratic:
    """The model at each row of w, on the surface's problem with that row's number in `runs`.

    The scales make each row of SMS sum to 1, where M is |H| plus terms that keep noise from being
    scaled up into curvature.
    """
    runs, arithmetic = np.broadcast_to(runs, len(w)), np.finfo(surface.dtype)
    (loss, gradient), hessian = surface.loss_and_gradient(w, runs), surface.hessian(w, runs)

    # An entry may be what rounding left of large terms that cancel. Shaking the weights shows how
    # large they are, and no entry is scaled up as if it were below a hundredth of them.
    shake = SHAKE * float(arithmetic.eps)
    beside = surface.hessian(w * (1 + shake * draws(surface.size)), runs)
    terms = np.nan_to_num(np.abs(beside - hessian) / shake, posinf=0.0)

    # Nor may a weight's scale be so large that its slope alone outweighs the whole loss.
    curvatures = np.abs(np.linalg.diagonal(hessian))
    height = np.abs(loss) + np.sum(np.abs(gradient * w) + curvatures * w**2, axis=1)
    height = np.where(height > 0, height, 1)[:, None]
    floor = gradient * (gradient / height) + height / (FARTHEST * np.maximum(np.abs(w), 1)) ** 2
    magnitudes = np.abs(hessian) + terms / 100 + as_diagonal(np.maximum(floor, arithmetic.tiny))

    scales = balance(magnitudes)
    values, vectors = eigh(scales[:, :, None] * hessian * scales[:, None])
    zero = np.full(len(w), max(ZERO, 10 * float(arithmetic.eps)))
    arrays = (runs, w, loss, gradient, hessian, magnitudes, scales, values, vectors, zero)
    return Quadratic(surface, eps, *arrays, np.full(len(w), max(FORGIVEN, 100 * eps)))


def balance(magnitudes: np.ndarray) -> np.ndarray:
    """The scales with which each row of a symmetric matrix sums to 1 (Sinkhorn and Knopp, 1967).

    Unlike the square roots of the diagonal, they also suit a saddle whose diagonal is zero.
    """
    scales, rows = np.ones(magnitudes.shape[:2]), np.arange(len(magnitudes))
    for _ in range(MOST_SWEEPS):
        sums = scales[rows] * times(magnitudes, scales[rows])
        going = np.abs(sums - 1).max(axis=1) > BALANCED
        if not going.any():
            break
        if not going.all():
            rows, sums, magnitudes = rows[going], sums[going], magnitudes[going]
        scales[rows] /= np.sqrt(sums)
    return scales


def eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each matrix's eigensystem. One that is not finite gets NaN, and does not spoil the others."""
    usable = is_moderate(matrices)
    values, vectors = np.linalg.eigh(np.where(usable[:, None, None], matrices, 0))
    return np.where(usable[:, None], values, np.nan), vectors


def is_moderate(arrays: np.ndarray) -> np.ndarray:
    """For each point, whether all its numbers are below `TOO_LARGE`."""
    return np.all(np.abs(arrays) < TOO_LARGE, axis=tuple(range(1, arrays.ndim)))


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each point's matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def length(vectors: np.ndarray) -> np.ndarray:
    """Each vector's length."""
    return np.linalg.norm(vectors, axis=-1)


def as_diagonal(vectors: np.ndarray) -> np.ndarray:
    """A diagonal matrix for each vector."""
    return np.where(np.eye(vectors.shape[-1], dtype=bool), vectors[..., None], 0)


def draws(*shape: int) -> np.ndarray:
    """Normal numbers that are the same for every point, so that no verdict depends on its batch."""
    return np.random.default_rng(0).normal(size=shape)
