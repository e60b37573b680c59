"""`plateaus`: where a run slowed down, and the critical point that held it there."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from mlpjax.base.errors import InputError
from mlpjax.base.trees import Tree, record
from mlpjax.engine import Run
from mlpjax.landscape.census.catalogue import SAME_LOSS
from mlpjax.landscape.points.refinement import CriticalPoint, refine_rows
from mlpjax.landscape.surface import as_rows, as_vector, surface_and_starts
from mlpjax.problem import Problem

CONTRAST = 3
"""On a plateau the gradient is so many times smaller than on the slopes beside it. The loss then
falls about ten times more slowly, which a learning curve shows as a level stretch."""
ROUNDING = 1e-6
"""Below this share of a run's largest gradient, ups and downs may be those of float32."""


@record
class Visit:
    """One plateau of a run.

    Attributes:
        first, last: the rows of the weights at which it begins and ends.
        point: the critical point behind it; None if the loss is nearly flat there but has none.
        distance: the nearest that those rows come to the point; NaN without one.
    """

    first: int
    last: int
    point: CriticalPoint | None
    distance: float


@record
class Plateaus:
    """A sequence of visits, in the order of the run, and the `loss` at each row of its weights."""

    visits: tuple[Visit, ...]
    loss: np.ndarray

    def __len__(self) -> int:
        return len(self.visits)

    def __iter__(self) -> Iterator[Visit]:
        return iter(self.visits)

    def __getitem__(self, place: Any) -> Any:
        return self.visits[place]


def plateaus(problem: Problem, weights: Tree) -> Plateaus:
    """Find the plateaus of a run, and name the critical point behind each.

    A plateau is a stretch where the full gradient is at most a third of its peak on either side.
    The run's start and end count too, so the last visit is usually to a minimum. The slowest row is
    refined, and the point is kept if its loss is closer to that row's than the loss at those peaks
    is. A plateau or a slope that falls between two rows is missed.

    Args:
        problem: the loss.
        weights: along a leading axis, as `train(record=lambda state: {"w": state.params})` leaves
            them in `history["w"]`.
    """
    if isinstance(weights, Run):
        raise InputError(
            "plateaus takes the weights along a run. Train with "
            'record=lambda state: {"w": state.params}, and pass run.history["w"].'
        )
    if not np.isfinite(as_rows(weights)).all():
        raise InputError("These weights hold NaN or infinity; pass the rows before it diverged.")
    surface, rows = surface_and_starts(problem, weights)
    losses, gradients = surface.loss_and_gradient(rows)
    slopes = np.linalg.norm(gradients, axis=1)
    if not np.isfinite(losses + slopes).all():
        raise InputError("The loss or its gradient is not finite at some of these weights.")

    stretches = _stretches(slopes)
    slowest = [slow[slopes[slow].argmin()] for slow, _ in stretches]
    points, visits = refine_rows(surface, rows[slowest]), list[Visit]()
    for (slow, peaks), row, point in zip(stretches, slowest, points, strict=True):
        visit = Visit(int(slow[0]), int(slow[-1]), None, np.nan)
        if point and np.all(abs(point.loss - losses[row]) <= abs(losses[peaks] - losses[row])):
            gaps = rows[slow] - as_vector(point.params)[surface.columns]
            visit = Visit(visit.first, visit.last, point, np.linalg.norm(gaps, axis=1).min().item())
        if visits and _same_level(visits[-1].point, visit.point, np.ptp(losses)):
            earlier = visits.pop()  # noise has cut one plateau in two
            nearest = min(earlier, visit, key=lambda each: each.distance)
            visit = dataclasses.replace(nearest, first=earlier.first, last=visit.last)
        visits.append(visit)
    return Plateaus(tuple(visits), losses)


def _stretches(slopes: np.ndarray) -> list[tuple[np.ndarray, list[int]]]:
    """For each plateau, its rows, and those of the gradient's peaks on either side."""
    if not slopes.any():
        return []
    # The slight tilt breaks ties, or each of several equally deep dips would count in full.
    slopes = slopes + ROUNDING * slopes.max() * np.linspace(1, 1.001, len(slopes))
    walled = np.pad(slopes, 1, constant_values=slopes.max())
    dips = scipy.signal.find_peaks(-np.log(walled), prominence=np.log(CONTRAST))[0] - 1
    bounds = itertools.pairwise([0, *dips, len(slopes) - 1])
    peaks = [start + int(slopes[start : stop + 1].argmax()) for start, stop in bounds]

    stretches = []
    for dip, (before, after) in zip(dips, itertools.pairwise(peaks), strict=True):
        sides = [peak for peak in (before, after) if slopes[peak] >= CONTRAST * slopes[dip]]
        between = np.arange(before, after + 1)
        stretches.append((between[CONTRAST * slopes[between] <= slopes[sides].min()], sides))
    return stretches


def _same_level(one: CriticalPoint | None, other: CriticalPoint | None, scale: float) -> bool:
    if one is None or other is None:
        return False
    return one.index == other.index and abs(one.loss - other.loss) <= SAME_LOSS * scale
