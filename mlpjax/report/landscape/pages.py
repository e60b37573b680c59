"""The page of an exploration."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mlpjax.landscape.proofs.files import CHECKER, checker_text
from mlpjax.report.landscape import curvature, maps, paths, sections, tables
from mlpjax.report.page import Paper, panels, render
from mlpjax.report.style import literal, log_axis, method_line
from mlpjax.studies.exploration import Exploration
from mlpjax.studies.exploration.result import View
from mlpjax.studies.metadata import plain

TITLES = {
    "three": "Through three nets",
    "principal": "Along the training paths",
    "random": "Random directions, scaled per unit",
    "eigen": "Softest and sharpest directions",
}
PALE = LinearSegmentedColormap.from_list("pale", ["#f4f4f4", "#7d868e"])
"""A ground on which every method's colour can be seen."""


def render_exploration(study: Exploration, paper: Paper | None = None) -> str:
    """The whole report, as one page. `paper` collects its figures and tables."""
    paper = paper or Paper(pdf=False)
    summary, methods = study.summary(), len(study.descents)
    planes: list[str] = [name for name in ("three", "random", "eigen") if name in study.views]
    layouts: dict[str, tuple[Any, Callable, tuple[float, float]]] = {
        "graph": (len(summary["minima"]) > 1, _draw_graph, (9, 4)),
        "index": (summary["points"], _draw_index, (9, 3.4)),
        "shares": (study.basins, _draw_shares, (9, 1.1 + 0.35 * methods)),
        "maps": (study.maps, _draw_maps, (9, 0.6 + 2.8 * math.ceil(methods / 3))),
        "slices": (planes, functools.partial(_draw_slices, planes), (10, 3.1)),
        "paths": ("principal" in study.views, _draw_paths, (9, 4.6)),
        "spectrum": (True, _draw_spectrum, (9, 3)),
        "sharpness": (True, _draw_sharpness, (9, 3)),
        "barriers": (study.barriers, _draw_barriers, (9, 3)),
        "transition": (study.transition, _draw_transition, (9, 3)),
    }
    pictures = {
        name: paper.picture(name, functools.partial(draw, study), size)
        for name, (wanted, draw, size) in layouts.items()
        if wanted
    }
    paper.table("methods", tables.methods(summary))
    paper.table("escapes", tables.escapes(summary))
    if summary["census"]:
        paper.table("minima", tables.minima(summary, most=None))
        paper.table("saddles", tables.saddles(summary, most=None))
        paper.table("points", tables.kinds(summary))
        paper.table("census", tables.points(summary, most=None))
        paper.table("searches", tables.outcomes(summary))
    if study.proofs:
        paper.files["proofs/points.json"] = study.proofs.encode()
        paper.files[f"proofs/{CHECKER}"] = checker_text().encode()
    return render(
        "landscape/exploration.html",
        s=summary,
        pictures=pictures,
        planes=planes,
        proved=bool(study.proofs),
        tables=tables,
        surfaces=[_surface(TITLES[n], study.views[n]) for n in TITLES if n in study.views],
        provenance=study.provenance,
    )


def _surface(title: str, view: View) -> dict[str, Any]:
    """A slice as the page's script reads it."""
    grid, rounded = view.grid, np.char.mod("%.6g", view.grid.loss).astype(float)
    marks = [{"name": name, "at": place} for name, place in view.marks.items()]
    shape = {"labels": grid.plane.labels, "ticks": grid.ticks, "loss": rounded}
    return plain({"title": title, "marks": marks} | shape)


def _draw_graph(study: Any, figure: Figure) -> None:
    maps.plot_disconnectivity(figure.subplots(), study.atlas)


def _draw_index(study: Any, figure: Figure) -> None:
    maps.plot_loss_against_index(figure.subplots(), study.atlas.census)


def _draw_shares(study: Exploration, figure: Figure) -> None:
    maps.plot_basin_shares(figure.subplots(), study.basins)


def _draw_maps(study: Exploration, figure: Figure) -> None:
    view = study.views.get("three", study.views["eigen"])
    for ax, (name, basins) in zip(
        panels(figure, len(study.maps), 3), study.maps.items(), strict=True
    ):
        _mark(maps.plot_basin_map(ax, basins), view).set_title(literal(name))
        ax.label_outer()
    order = maps.legend_order(study.maps.values())
    keys = [Patch(color=maps.end_colour(end), label=maps.end_name(end)) for end in order]
    figure.legend(handles=keys, loc="outside lower center", ncols=6)


def _draw_slices(names: list[str], study: Exploration, figure: Figure) -> None:
    for ax, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        view = study.views[name]
        _mark(sections.plot_slice(ax, view.grid), view).set_title(TITLES[name])


def _draw_paths(study: Exploration, figure: Figure) -> None:
    view = study.views["principal"]
    plane, losses, distances = figure.subplot_mosaic("ab;ac", width_ratios=(1.7, 1)).values()
    sections.plot_slice(plane, view.grid, cmap=PALE)
    for name, shadow in view.shadows.items():
        line, steps = method_line(name, list(study.descents)), study.descents[name].history["step"]
        sections.plot_shadow(plane, shadow, **line)
        sections.plot_shadow_losses(losses, shadow, steps, **line | {"linestyle": "-"})
        sections.plot_off_plane(distances, shadow, steps, **line)
    _mark(plane, view)
    figure.legend(*distances.get_legend_handles_labels(), loc="outside upper center", ncols=6)


def _draw_spectrum(study: Exploration, figure: Figure) -> None:
    if (verdict := study.centre.verdict) is None:
        curvature.plot_density(figure.subplots(), study.centre.estimate)
    else:
        left, right = figure.subplots(1, 2)
        curvature.plot_spectrum(left, verdict)
        curvature.plot_density(right, study.centre.estimate, verdict.eigenvalues)


def _draw_sharpness(study: Exploration, figure: Figure) -> None:
    axes = figure.subplots(1, 3)
    for ax, what in zip(axes, ("loss", "sharpness", "smallest_eigenvalue"), strict=True):
        for name, history in study.sharpness.items():
            curvature.plot_sharpness(ax, history, what, **method_line(name, list(study.descents)))
    losses = np.concatenate([history["loss"] for history in study.sharpness.values()])
    if (losses > 0).any() and not (losses < 0).any():
        log_axis(axes[0], "y")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)


def _draw_barriers(study: Exploration, figure: Figure) -> None:
    ax = figure.subplots()
    for place, barrier in enumerate(study.barriers):
        sections.plot_barrier(ax, barrier, legend=place == 0)
    lowest = min(barrier.after.min() for barrier in study.barriers)
    if 0 < 6 * lowest < ax.get_ylim()[1] < 1e4 * lowest:  # or the aligned curves look flat
        log_axis(ax, "y")


def _draw_transition(study: Any, figure: Figure) -> None:
    paths.plot_transition_path(figure.subplots(), study.transition)


def _mark(ax: Axes, view: View) -> Axes:
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    for name, (x, y) in view.marks.items():
        ax.plot(x, y, "o", color="white", markeredgecolor="black", markersize=5, zorder=5)
        ax.annotate(name, (x, y), (0, 7), textcoords="offset points", ha="center", bbox=box, size=7)
    return ax
