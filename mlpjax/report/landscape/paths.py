"""Figures of ways through a landscape: a transition path, a run's plateaus, and bifurcations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from matplotlib.axes import Axes

from mlpjax.base.errors import InputError
from mlpjax.base.models import pick
from mlpjax.base.trees import Tree
from mlpjax.landscape import Diagram, Plateaus, TransitionPath
from mlpjax.landscape.surface import as_vector
from mlpjax.report.style import VERDICT_COLOURS, log_axis

INK = "#333333"
INDEX_COLOURS = [VERDICT_COLOURS["minimum"], VERDICT_COLOURS["saddle"], "#0b3d91", "#cc79a7"]
INDEX_COLOURS += ["#56b4e9", "#e69f00", "#8c8c8c"]
"""The last one serves all higher indices."""
MARKS = {"fold": ("o", "fold"), "branch": ("s", "branch point")}


def plot_transition_path(ax: Axes, path: TransitionPath, legend: bool = True) -> Axes:
    """The loss at each minimum and saddle in turn. The curve between them only guides the eye."""
    weights = [as_vector(point.params) for point in path.points]
    along = np.r_[0, np.cumsum(np.linalg.norm(np.diff(weights, axis=0), axis=1))]
    losses = np.array([point.loss for point in path.points])
    if path.saddles:
        fine = np.linspace(along[:-1], along[1:], 20).T.ravel()
        curve = scipy.interpolate.CubicHermiteSpline(along, losses, np.zeros_like(losses))
        ax.plot(fine, curve(fine), color=INK, linewidth=1)
    for first, (kind, marker) in enumerate((("minimum", "o"), ("saddle", "v"))):
        style: dict[str, Any] = {"color": VERDICT_COLOURS[kind], "label": kind if legend else None}
        ax.plot(along[first::2], losses[first::2], marker, **style)
    if not path.connected:
        ax.annotate(
            "no way on was found", (along[-1], losses[-1]), (6, 0), textcoords="offset points"
        )
    ax.set(xlabel="distance along the chain", ylabel="loss")
    if legend:
        ax.legend()
    return ax


def plot_plateaus(ax: Axes, visits: Plateaus, steps: Any = None) -> Axes:
    """A run's loss, with a bar at the level of each visit. `steps` has the step of each row."""
    places = np.arange(len(visits.loss)) if steps is None else np.asarray(steps)
    if places.shape != visits.loss.shape:
        raise InputError(f"steps needs one entry for each of the {len(visits.loss)} rows.")
    ax.plot(places, visits.loss, color=INK, linewidth=1, zorder=3)
    for visit in visits:
        point, ends = visit.point, places[[visit.first, visit.last]]
        level = point.loss if point else np.median(visits.loss[visit.first : visit.last + 1])
        kind = point.kind if point else "not_stationary"
        label = "no point" if not point else f"index {point.index}" if point.index else kind
        ax.plot(ends, [level] * 2, color=VERDICT_COLOURS[kind], linewidth=5, alpha=0.6)
        ax.annotate(label, (ends[0], level), (0, 6), textcoords="offset points")
    ax.set(xlabel="row" if steps is None else "step", ylabel="loss")
    ax.margins(y=0.1)
    return ax


def plot_bifurcations(
    ax: Axes, diagram: Diagram, height: Callable[[Tree], float] | None = None
) -> Axes:
    """Each branch against the parameter, coloured by its index. Those of saddles are thinner.

    The height is the length of the weights, or else `height(params)`. Symmetric copies are drawn
    once, so for an `MLP` choose one that they share, such as the data's loss.
    """
    ax.set(xlabel="parameter", ylabel="" if height else "length of the weights")
    height = height or (lambda params: float(np.linalg.norm(as_vector(params))))
    labelled = set()
    for branch in diagram.branches:
        index = min(branch.index, highest := len(INDEX_COLOURS) - 1)
        heights = [height(pick(branch.params, row)) for row in range(len(branch.values))]
        label = "minimum" if index == 0 else f"index {index}{' or more' * (index == highest)}"
        (line,) = ax.plot(branch.values, heights, label=None if index in labelled else label)
        line.set(color=INDEX_COLOURS[index], linewidth=1.1 if index else 2.2)
        line.set_zorder(2 if index else 2.5)
        labelled.add(index)
    for kind, (marker, label) in MARKS.items():
        if spots := [(e.value, height(e.params)) for e in diagram.events if e.kind == kind]:
            ax.plot(*np.transpose(spots), marker, color="k", mfc="w", ms=4, label=label, zorder=3)
    if min(diagram.between) > 0:
        log_axis(ax, "x")
    if diagram.branches:
        ax.legend()
    return ax
