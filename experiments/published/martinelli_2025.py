"""Do runs end on lines of twin units, or in channels to infinity?

Martinelli, van Meegen, Şimşek, Gerstner and Brea (2025), "Flat channels to infinity in neural loss
landscapes". The set-up is that of their published code: nets of 2 inputs, r units and 1 output,
with and without biases, learn a standardised log-Rosenbrock surface by gradient flow from Glorot's
normal starts. The activation is sigmoid(4u) + softplus(u), and twins are units within 1e-6.

Differences: they integrate for up to hours a run, go on with an optimizer, and tell a channel by
the weights' norm reaching a barrier; here a run has a limited number of steps, and `diagnose`
tells. Below `--full`, the grid has 21 x 21 points instead of 101 x 101, and there are fewer runs.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial.distance import pdist
from scipy.stats import binomtest, fisher_exact

import mlpjax as mj
from mlpjax.report.notebook import VERDICT_COLOURS, Notebook, log_axis, run_experiment

ACTIVATION = mj.nets.Activation(lambda u: jax.nn.sigmoid(4 * u) + jax.nn.softplus(u), smooth=True)
TWINS = 1e-6


def rosenbrock(points: int) -> tuple[np.ndarray, np.ndarray]:
    side = np.linspace(-np.sqrt(3), np.sqrt(3), points)
    a, b = (grid.ravel() for grid in np.meshgrid(side, side))
    y = np.log10(3 * (b + 1 - a**2) ** 2 + (1 - a) ** 2 + 0.1)
    return np.c_[a, b], (y - y.mean()) / y.std(ddof=1)


def glorot_normal(key: jax.Array, net: mj.MLP) -> list:
    key = jax.random.fold_in(key, net.sizes[1])  # the tests pool the widths as independent runs
    return [
        layer | {"kernel": layer["kernel"] * (2 / sum(shape)) ** 0.5}
        for layer, shape in zip(mj.init(key, net, "gaussian"), net.shapes, strict=True)
    ]


def progress(state: mj.optim.State) -> dict:
    return {"time": state.time, "largest": jnp.abs(state.params[1]["kernel"]).max()}


def describe(run: mj.Run, verdict: mj.Verdict) -> dict:
    """How a run ended. That it was still growing is read from its history, not from the verdict."""
    step, largest = run.history["step"], run.history["largest"]
    earlier = np.interp(0.75 * step[-1], step, largest)
    return {
        "twins": pdist(np.vstack(list(run.params[0].values())).T).min() < TWINS,
        "channel": any(escape.manner == "merging" for escape in verdict.escapes),
        "growing": run.status != "converged" and largest[-1] > 1.01 * earlier,
        "history": run.history,
    }


def plot_shares(ax: Axes, ends: pd.DataFrame, what: str) -> None:
    """The share of runs that ended so, with Wilson's 95% interval."""
    for bias, name, shift in ((False, "without biases", -0.04), (True, "with biases", 0.04)):
        by_width = ends[ends.bias == bias].groupby("width")[what]
        tests = [binomtest(ended.sum(), len(ended)) for _, ended in by_width]
        shares = by_width.mean()
        errors = np.abs(np.transpose([t.proportion_ci(method="wilson") for t in tests]) - [shares])
        ax.errorbar(shares.index + shift, 100 * shares, 100 * errors, marker="o", label=name)
    ax.set(xlabel="hidden units", ylabel="% of runs", xticks=shares.index)


def main(lab: Notebook) -> None:
    widths = lab.size([4], [2, 3, 4, 5], [2, 3, 4, 5])
    points, count, steps = lab.size((7, 8, 300), (21, 40, 500), (101, 1600, 5000))
    x, y = rosenbrock(points)
    on_lines, in_channels, paths = lab.panels(1, 3)

    def make(bias: bool, width: int) -> tuple:
        net = mj.MLP([2, width, 1], ACTIVATION, bias=bias)
        task = mj.Task(mj.supervised(net, x, y), lambda key: glorot_normal(key, net))
        return task, mj.optim.gradient_flow(1e-2), {"record": progress}

    ends = mj.grid(
        make, runs=count, steps=steps, describe=describe, bias=[False, True], width=widths
    )

    for end in ends[ends.bias & (ends.width == widths[-1])][:40].itertuples():
        line = {"color": VERDICT_COLOURS[end.verdict], "linewidth": 0.8, "label": end.verdict}
        paths.plot(end.history["time"][1:], end.history["largest"][1:], **line)
    lines = dict(zip(*reversed(paths.get_legend_handles_labels()), strict=True))
    paths.legend(lines.values(), lines)
    paths.set(title=f"{widths[-1]} units, with biases", xlabel="time of the flow", xscale="log")
    paths.set(ylabel="largest outgoing weight")
    log_axis(paths, "y")
    plot_shares(on_lines, ends, "twins")
    plot_shares(in_channels, ends, "channel")
    on_lines.set(title="On a line of twins")
    in_channels.set(title="In a channel to infinity")
    in_channels.legend()

    total, by_bias = count * len(widths), ends.groupby("bias")
    twins, channel = by_bias.twins.sum().tolist(), by_bias.channel.sum().tolist()
    growing, unfinished = sum(ends.channel & ends.growing), sum(ends.verdict == "not_stationary")
    low, high = binomtest(twins[0], total).proportion_ci(method="wilson")
    chance = fisher_exact([twins, [total - n for n in twins]], alternative="greater").pvalue
    lab.keep(runs=total, twins=twins, channel=channel, growing=growing)
    lab.keep(ends=ends.drop(columns="history").to_dict("list"))
    otherwise = False if lab.scale == "full" else None
    lab.finding(
        "Without biases, 10 to 30% of runs end on a line of twin units.",
        f"{twins[0]} of {total} runs do, with a 95% interval of {low:.0%} to {high:.0%}.",
        0.1 <= twins[0] / total <= 0.3 or None,
    )
    lab.finding(
        "With biases, far fewer do.",
        f"{twins[1]} of {total} runs do, against {twins[0]} (Fisher's test: p = {chance:.1g}).",
        True if chance < 0.05 else otherwise,
    )
    lab.finding(
        "Gradient flow also enters channels, where units merge as their outgoing weights diverge.",
        f"Of {total} runs each, {channel[0]} without biases and {channel[1]} with biases end in "
        f"one. Of these, {growing} had not converged, and their largest outgoing weight grew by "
        f"over 1% in their last quarter. Another {unfinished} runs were still moving after {steps} "
        "steps, and may be on their way to infinity too.",
        True if growing else otherwise,
    )


if __name__ == "__main__":
    run_experiment(main)
