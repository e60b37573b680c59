"""One look for all figures: a method or a verdict has the same colour everywhere."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, LogLocator, MaxNLocator, NullLocator

from mlpjax.optim import METHODS

STYLE: dict[str, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # finding a place for each title is slow
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "svg.hashsalt": "mlpjax",  # so that the same study draws the same file
}
HUGE = 1e250
"""Above data that reach so far, a log axis's margin could overflow."""

_METHOD_COLOURS = {
    "sgd": "#8c8c8c",
    "momentum": "#e69f00",
    "nesterov": "#8c564b",
    "adam": "#d62728",
    "damped_newton": "#009e73",
    "saddle_free_newton": "#9467bd",
    "lbfgs": "#56b4e9",
    "lm": "#0b3d91",
    "ssbroyden": "#a6b800",
    "bfgs": "#6b4200",
    "scg": "#00b8b8",
    "soap": "#f781bf",
}
_GUEST_COLOURS = ("#000000", "#e6189e", "#ff7f50", "#5f6f00", "#6a0080", "#b89b72")
VERDICT_COLOURS = {
    "minimum": "#009e73",
    "saddle": "#d55e00",
    "maximum": "#7a1f1f",
    "degenerate": "#9467bd",
    "nonsmooth": "#56b4e9",
    "escaping": "#e69f00",
    "gradient_flat": "#cc79a7",
    "not_stationary": "#c4c4c4",
}
STATUS_COLOURS = {
    "converged": "#009e73",
    "target": "#56b4e9",
    "early_stopped": "#9467bd",
    "budget": "#c4c4c4",
    "stalled": "#e69f00",
    "diverged": "#d62728",
}


def method_colour(name: str, among: Sequence[str] = ()) -> Any:
    """A method's colour. One that is not built in gets one that no other `among` these has."""
    if name in _METHOD_COLOURS:
        return _METHOD_COLOURS[name]
    if name in METHODS:
        place = [other for other in METHODS if other not in _METHOD_COLOURS].index(name)
        return matplotlib.colormaps["tab20b"](place * 7 % 20)  # the map's neighbours look alike
    place = [other for other in dict.fromkeys([*among, name]) if other not in METHODS].index(name)
    return _GUEST_COLOURS[place % len(_GUEST_COLOURS)]


def method_line(name: str, among: Sequence[str] = (), family: str | None = None) -> dict[str, Any]:
    """Keywords for a method's curve. First-order methods are dashed."""
    family = family or getattr(METHODS.get(name), "family", None)
    style = "--" if family == "first-order" else "-"
    return {"color": method_colour(name, among), "linestyle": style, "label": literal(name)}


def literal(text: str) -> str:
    """A user's text, safe from being read as mathematics in a figure."""
    return text.replace("$", r"\$")


def log_axis(ax: Axes, which: str) -> None:
    """Make the `x` or `y` axis logarithmic, with as many labels as it has room for."""
    axis = ax.xaxis if which == "x" else ax.yaxis
    if axis.get_data_interval()[1] > HUGE:
        ax.set(**{f"{which}margin": 0})
    if axis.get_scale() != "log":
        ax.set(**{f"{which}scale": "log"})
    axis.set_major_locator(_LogTicks())
    axis.set_major_formatter(PlainPowers())
    axis.set_minor_locator(NullLocator())


class PlainPowers(Formatter):
    """Labels such as 0.02 and 10⁻⁶. Typesetting them as mathematics is slow."""

    def format_ticks(self, values: Any) -> list[str]:
        """Plain numbers, unless any of those in view would be long."""
        low, high = sorted(self.axis.get_view_interval())  # type: ignore[union-attr]
        plain = all(1e-3 <= abs(v) < 1e5 for v in values if v and low <= v <= high)
        return [self.fix_minus(f"{v:,.10g}" if plain or not v else _power(v)) for v in values]

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}"


def _power(value: float) -> str:
    if 0.1 <= abs(value) <= 10:
        return f"{value:g}"
    digits, exponent = f"{value:.6e}".split("e")
    power = "10" + str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    factor = f"{float(digits):g}"
    return {"1": "", "-1": "-"}.get(factor, f"{factor}·") + power


class _LogTicks(LogLocator):
    """Every few decades; or 1, 2 and 5 in each; or even steps if the range is narrow."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = sorted(np.clip([vmin, vmax], 1e-300, 1e300))
        axis: Any = self.axis
        room = int(np.clip(axis.get_tick_space() * (0.8 if axis.axis_name == "x" else 1), 3, 7))
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        if high < 6 * low:
            return MaxNLocator(room - 1, steps=[1, 2, 5, 10]).tick_values(low, high)
        for factors in ((1, 2, 5), (1, 3)) if last - first <= 4 else ():
            ticks = np.outer(10.0 ** np.arange(first, last + 1), factors).ravel()
            if len(ticks := ticks[(low <= ticks) & (ticks <= high)]) <= room:
                return ticks
        powers = np.arange(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        return 10.0 ** powers[powers % max(math.ceil(len(powers) / room), 1) == 0]
