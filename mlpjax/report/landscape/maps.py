"""Figures of a landscape as a whole: its graph, its census, its lowest loss and its basins."""

from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from mlpjax.base.errors import InputError
from mlpjax.landscape import OTHER_ENDS, Atlas, Basins, Census, GlobalProof
from mlpjax.landscape.census.attraction import ESCAPING, UNSETTLED
from mlpjax.report.style import VERDICT_COLOURS, literal, log_axis

NAMED = 9
"""The lowest minima have a colour each, and the rest share one."""
_COLOURS = [c for c in matplotlib.color_sequences["tab10"] if len(set(c)) > 1]
_GREYS = dict(zip(OTHER_ENDS, ("#e3e3e3", "#8c8c8c", "#c9b98f", "#222222", "#f3dfb0"), strict=True))
_PALE = (UNSETTLED, ESCAPING, NAMED)
MOST_LABELS = 40


def end_colour(end: int) -> Any:
    """The colour of a minimum's number, or of a key of `OTHER_ENDS`."""
    return _GREYS[end] if end < 0 else _COLOURS[end] if end < NAMED else "#aec7e8"


def plot_disconnectivity(ax: Axes, atlas: Atlas) -> Axes:
    """Each minimum is a leaf, and branches meet at the loss of the lowest saddle between them.

    A branch that meets no other runs off the top, dotted (Becker and Karplus, 1997).
    """
    if not atlas.minima:
        raise InputError("This atlas has no minimum, so it has no disconnectivity graph.")
    merges, floors = atlas.merges(), [minimum.loss for minimum in atlas.minima]
    groups = {number: [number] for number in range(len(floors))}
    for count, (_, low, high) in enumerate(merges):
        # Side branches go left and right in turn, which keeps the deepest in the middle.
        one, other = groups[min(low)], groups.pop(min(high))
        groups[min(low)] = one + other if count % 2 else other + one
    places = {number: x for x, number in enumerate(n for group in groups.values() for n in group)}

    tips, ink = dict(enumerate(floors)), {"color": "#333333", "linewidth": 1.1}
    for saddle, low, high in merges:
        height, ends = atlas.saddles[saddle].loss, (min(low), min(high))
        x = [places[ends[0]], places[ends[0]], places[ends[1]], places[ends[1]]]
        ax.plot(x, [tips[ends[0]], height, height, tips.pop(ends[1])], **ink)  # type: ignore[arg-type]
        ax.plot(np.mean(x), height, "v", color=VERDICT_COLOURS["saddle"], markersize=5)
        tips[ends[0]] = height
    highest = max(tips.values())
    top = highest + 0.1 * (highest - floors[0] or abs(highest) or 1)
    for number, height in tips.items():
        ax.plot([places[number]] * 2, [height, top], ":", **ink)  # type: ignore[arg-type]
    for number, floor in enumerate(floors):
        ax.plot(places[number], floor, "o", color=end_colour(number))
        if number < MOST_LABELS:
            spot = (places[number], floor)
            ax.annotate(str(number + 1), spot, (0, -14), textcoords="offset points", ha="center")
    ax.set(xticks=[], ylabel="loss", xlim=(-1, len(floors)))
    ax.spines["bottom"].set_visible(False)
    ax.margins(y=0.08)
    if 0 < 5 * floors[0] < top < 1e6 * floors[0]:
        log_axis(ax, "y")
    return ax


def plot_loss_against_index(ax: Axes, census: Census) -> Axes:
    """One dot for each critical point, larger the more often it was found, and set a bit aside."""
    for kind, colour in VERDICT_COLOURS.items():
        if points := [point for point in census if point.kind == kind]:
            index, loss, count = np.array([(p.index, p.loss, p.count) for p in points]).T
            aside = 0.4 * ((0.5 + 0.618 * np.arange(len(points))) % 1 - 0.5)  # or dots would hide
            ax.scatter(
                index + aside, loss, 10 + 2 * count**0.5, colour, alpha=0.6, lw=0, label=kind
            )
    ax.set(xlabel="index: the number of directions that lead down", ylabel="loss")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(census):
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        _stretch_low_losses(ax, np.array([point.loss for point in census]))
    return ax


def _stretch_low_losses(ax: Axes, losses: np.ndarray) -> None:
    """A few points far above the rest, such as the constant predictor, must not flatten them."""
    low, typical = losses.min(), np.median(losses) - losses.min()
    if not 0 < 5 * typical < np.ptp(losses) < 1e6 * typical:
        return
    scale = (lambda y: np.arcsinh((y - low) / typical), lambda t: low + typical * np.sinh(t))
    ax.set_yscale("function", functions=scale)
    top = scale[0](losses.max())
    even = scale[1](np.linspace(0, top, 7))
    digits = np.ceil(-np.log10(np.gradient(even) / 2)).astype(int)
    ticks = [round(tick, places) for tick, places in zip(even, digits, strict=True)]
    ax.set_yticks(ticks, [f"{tick:.10g}" for tick in ticks])
    ax.set(ylim=scale[1](np.array([-0.05, 1.05]) * top), ylabel="loss (stretched near the lowest)")


def plot_global_proof(ax: Axes, proof: GlobalProof) -> Axes:
    """The bounds on the lowest loss, as they close in with the boxes examined."""
    if proof.history is None:
        raise InputError(f"There was no search to draw. {proof.reason}")
    boxes = proof.history["boxes"].clip(min=1)
    lower, upper = proof.history["lower"], proof.history["upper"]
    ax.fill_between(boxes, lower, upper, step="post", color="#e6e6e6", linewidth=0)
    ax.axhline(proof.loss, color="k", linestyle=":", label="the given weights", zorder=3)
    ax.step(boxes, upper, where="post", color=VERDICT_COLOURS["saddle"], label="lowest found")
    ax.step(boxes, lower, where="post", color=VERDICT_COLOURS["minimum"], label="proved bound")
    ax.set(xlabel="boxes examined", ylabel="loss")
    log_axis(ax, "x")
    ax.legend()
    return ax


def plot_basin_map(ax: Axes, basins: Basins) -> Axes:
    """A grid of starts, each in the colour of where it ends."""
    if basins.plane is None:
        raise InputError("A basin map needs starts on a plane; make them with basin_map.")
    if len(basins.ticks) != 2:
        raise InputError("These starts lie on a line. To draw a map, give basin_map two axes.")
    colours = np.array([[to_rgb(end_colour(end)) for end in row] for row in basins.ends.T])
    ax.pcolormesh(*basins.ticks, colours, shading="nearest", rasterized=True)
    ax.set(xlabel=literal(basins.plane.labels[0]), ylabel=literal(basins.plane.labels[1]))
    return ax


def plot_basin_shares(ax: Axes, by_method: Mapping[str, Basins]) -> Axes:
    """For each method, a bar split by where its starts end."""
    ends = [np.minimum(basins.ends, NAMED) for basins in by_method.values()]
    left, rows = np.zeros(len(ends)), np.arange(len(ends))
    for end in legend_order(by_method.values()):
        shares = np.array([np.mean(some == end) for some in ends])
        ax.barh(rows, shares, left=left, color=end_colour(end), label=end_name(end))
        for row in rows[shares >= 0.05]:
            place, ink = left[row] + shares[row] / 2, "black" if end in _PALE else "white"
            ax.text(place, row, f"{shares[row]:.0%}", ha="center", va="center", color=ink)
        left += shares
    ax.set_yticks(rows, [literal(name) for name in by_method])
    ax.set(xlabel="share of the starts", xlim=(0, 1), ylim=(len(ends) - 0.5, -0.5))
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), ncols=2)
    return ax


def legend_order(found: Iterable[Basins]) -> list[int]:
    """The colours that these basins use: the minima first, then the other ends."""
    ends = {min(int(end), NAMED) for basins in found for end in basins.ends.flat}
    return sorted(ends, key=lambda end: (end < 0, abs(end)))


def end_name(end: int) -> str:
    """What a legend calls a colour of `end_colour`."""
    return OTHER_ENDS.get(end, f"minimum {end + 1}" if end < NAMED else "higher minima")
