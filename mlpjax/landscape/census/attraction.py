"""Basins of attraction: at which minimum a method ends, from each start."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from mlpjax.base.errors import InputError
from mlpjax.base.trees import record
from mlpjax.engine import Run, train_many
from mlpjax.landscape.census.catalogue import FAILURES, Catalogue
from mlpjax.landscape.points.refinement import CriticalPoint
from mlpjax.landscape.points.searches import POLISH_STEPS, searcher_for
from mlpjax.landscape.surface import as_rows, as_tree, as_vector, require_one_surface
from mlpjax.landscape.views.planes import Plane
from mlpjax.landscape.views.slices import grid_coordinates, grid_ticks
from mlpjax.optim import Method
from mlpjax.problem import Problem

UNSETTLED, AT_SADDLE, UNLISTED, DIVERGED, ESCAPING = -1, -2, -3, -4, -5
OTHER_ENDS = {
    UNSETTLED: "not settled",
    AT_SADDLE: "saddle or flat point",
    UNLISTED: "unlisted minimum",
    DIVERGED: "diverged",
    ESCAPING: "escaping",
}
ARRIVED = 0.05
"""A run has arrived at a critical point that is within this share of a typical minimum's length."""


@record
class Basins:
    """Where one method's runs ended.

    Attributes:
        ends: for each start the number of its minimum, or a negative key of `OTHER_ENDS`.
        plane, ticks: for a map, the grid of starts; `ends` then has its shape.
    """

    ends: np.ndarray
    plane: Plane | None = None
    ticks: tuple[np.ndarray, ...] = ()

    @property
    def shares(self) -> dict[int, float]:
        """The share of the starts at each end."""
        ends, counts = np.unique(self.ends, return_counts=True)
        return dict(zip(ends.tolist(), (counts / self.ends.size).tolist(), strict=True))


def basins(problem: Problem, runs: Run, minima: Sequence[CriticalPoint]) -> Basins:
    """Say at which of the `minima`, or of their copies, each run of a population has ended.

    Runs of `optim.gradient_flow()` give the basins of the landscape itself. Other methods jump.
    A run has arrived if refining its end moves it by under 5% of a typical minimum's length.
    """
    if not isinstance(runs, Run) or np.ndim(runs.status) != 1 or not len(runs.status):
        raise InputError("basins needs the result of train_many, with at least one run.")
    if not isinstance(minima, Sized) or not len(minima):
        raise InputError("basins needs a list of at least one minimum.")
    if not all(hasattr(minimum, "params") for minimum in minima):
        raise InputError("The minima must be points, as from atlas or refine, not bare weights.")
    known = as_tree(minima[0].params, np.array([as_vector(m.params) for m in minima]))
    require_one_surface(minima[0].params, runs[0].params)
    searcher, known = searcher_for(problem, known, POLISH_STEPS, None)
    catalogue = Catalogue(searcher)
    places = {number: place for place, number in reversed([*enumerate(catalogue.add(known))])}

    ends = np.where(runs.status == "diverged", DIVERGED, UNSETTLED)
    rows = np.flatnonzero(ends != DIVERGED)
    stops = as_rows(runs.params)[rows][:, searcher.surface.columns]
    polished = searcher.polish(stops)
    near = np.linalg.norm(polished - stops, axis=1) <= ARRIVED * searcher.length
    for row, number in zip(rows[near], catalogue.add(polished[near]), strict=True):
        if number >= 0:
            is_minimum = catalogue.entries[number].verdict.kind == "minimum"
            ends[row] = places.get(number, UNLISTED if is_minimum else AT_SADDLE)
    if not searcher.surface.rigid:  # under weight decay nothing escapes
        left = ends[rows] == UNSETTLED
        escaping = [FAILURES.get(number) == "escaping" for number in catalogue.add(stops[left])]
        ends[rows[left]] = np.where(escaping, ESCAPING, UNSETTLED)
    return Basins(ends)


def basin_map(
    problem: Problem,
    method: Method,
    plane: Plane,
    minima: Sequence[CriticalPoint],
    extent: Any = 1.0,
    size: int = 31,
    steps: int = 2000,
    **options: Any,
) -> Basins:
    """`basins` for a grid of starts on a plane, which the runs are free to leave.

    Further options go to `train_many`.
    """
    ticks = grid_ticks(plane, extent, size)
    options = {"history_size": 2} | options
    runs = train_many(problem, method, plane.at(grid_coordinates(ticks)), steps, **options)
    return Basins(basins(problem, runs, minima).ends.reshape([size] * len(ticks)), plane, ticks)
