"""Are the points that a critical-point finder reports really critical?

Frye et al. (2021), "Critical point-finding methods reveal gradient-flat regions of deep network
losses". Finders that succeed on a linear net often stall on a nonlinear one, where Hg is nearly
zero though the gradient g is not. Such a point is gradient-flat: the relative residual of Newton's
equations exceeds 0.9.

From the authors' code come the 16-4-16 linear autoencoder, its 10,000 Gaussian samples, the starts
along paths of gradient descent, and the three finders. We could not confirm their numbers of steps,
their tolerances or their nonlinear net, so a disagreement is inconclusive. Ours is the same net
with Swish units, on 500 samples (all with `--full`). Our Newton-MR uses conjugate residuals for
MINRES-QLP, and our line searches test only for a sufficient decrease.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import mlpjax as mj
from mlpjax.optim import Info, Method, State, advance, begin, record, report, static
from mlpjax.optim.factorisations import eigh
from mlpjax.report.notebook import Notebook, log_axis, run_experiment

INPUTS = 16  # `mse` sums over the outputs, so our loss is this many times the authors' mean
CRITICAL = 1e-8  # a squared gradient below this, in their units, counts as zero
SOLVED = 5e-4  # the relative residual at which Newton's equations count as solved
FLAT = 0.9
DAMPINGS = INPUTS * np.logspace(2, -7, 10)
REPORTED = {"Newton-MR": 0.8, "damped Newton": 0.45, "descent on ‖g‖²": 0.35}
norm = jnp.linalg.norm


def residual(hessian: jax.Array, g: jax.Array, p: jax.Array) -> jax.Array:
    """The authors' measure of how badly p solves Hp = −g, from 0 to 1."""
    return norm(hessian @ p + g) / (norm(hessian) * norm(p) + norm(g))


def minimum_residual(hessian: jax.Array, g: jax.Array) -> jax.Array:
    """Solve Hp = −g by conjugate residuals, until the residual is small or H nearly ignores it."""
    size = norm(hessian)

    def unfinished(now: tuple) -> jax.Array:
        count, p, r, hr, *_ = now
        large = norm(r) > SOLVED * (size * norm(p) + norm(g))
        return (count < len(g)) & large & (norm(hr) > SOLVED * size * norm(r))

    def iterate(now: tuple) -> tuple:
        count, p, r, hr, d, hd = now
        alpha = (r @ hr) / (hd @ hd)
        next_r = r - alpha * hd
        next_hr = hessian @ next_r
        beta = (next_r @ next_hr) / (r @ hr)
        return count + 1, p + alpha * d, next_r, next_hr, next_r + beta * d, next_hr + beta * hd

    first = iterate((0, jnp.zeros_like(g), -g, -hessian @ g, -g, -hessian @ g))
    return jax.lax.while_loop(unfinished, iterate, first)[1]


def backtrack(
    gradient: Callable, g: jax.Array, p: jax.Array, hp: jax.Array, length: jax.Array
) -> jax.Array:
    """Halve the length of a step along p until it lowers ‖g‖² enough. `gradient` takes a step."""

    def too_long(length: jax.Array) -> jax.Array:
        enough = norm(gradient(length * p)) ** 2 <= g @ g + 2e-4 * length * (g @ hp)
        return ~enough & (length > 1e-20)

    return jax.lax.while_loop(too_long, lambda length: length / 2, length)


@record
class FinderState(State):
    length: jax.Array  # the first length that the next line search tries
    residual: jax.Array  # that of Newton-MR's last direction


@record
class Finder(Method):
    """One of the three finders in `REPORTED`. Each takes only steps that lower ‖g‖."""

    name: str = static()
    dense = True

    def init(self, problem: mj.Problem, params: list) -> FinderState:
        params, count = begin(params)
        zero = jnp.zeros_like(params[0]["kernel"][0, 0])
        return FinderState(params, count, zero + 0.1, zero)

    def step(self, problem: mj.Problem, state: FinderState) -> tuple[FinderState, Info]:
        w, as_layers = ravel_pytree(state.params)

        def gradient(step: jax.Array) -> jax.Array:
            return ravel_pytree(problem.loss_and_gradient(as_layers(w + step))[1])[0]

        def times_hessian(v: jax.Array) -> jax.Array:
            return ravel_pytree(problem.hessian_product(state.params, as_layers(v)))[0]

        g, length, unsolved = gradient(jnp.zeros_like(w)), state.length, state.residual
        if self.name == "Newton-MR":
            hessian = problem.hessian(state.params)
            p = minimum_residual(hessian, g)
            length = backtrack(gradient, g, p, hessian @ p, length)
            step, unsolved = length * p, residual(hessian, g, p)
        elif self.name == "damped Newton":  # a tenth of the step, with the best of the dampings
            values, vectors = eigh(problem.hessian(state.params))
            steps = jax.vmap(lambda mu: -0.1 * vectors @ (g @ vectors / (values + mu)))(DAMPINGS)
            step = steps[jnp.nanargmin(norm(jax.vmap(gradient)(steps), axis=1))]
        else:
            p = -times_hessian(g)
            length = backtrack(gradient, g, p, times_hessian(p), length)
            step = length * p

        lower = norm(gradient(step)) < norm(g)
        params = as_layers(jnp.where(lower, w + step, w))
        after = advance(state, params=params, length=jnp.minimum(2 * length, 1), residual=unsolved)
        loss, work = problem.loss(state.params), 1  # nothing here compares work
        return after, report(loss, norm(g), lower, work, norm(step), done=~lower)


def starts(problem: mj.Problem, net: mj.MLP, count: int, steps: int) -> list:
    """A point on each of some paths of gradient descent, uniform in loss along the path."""
    many = mj.init(jax.random.key(0), net, "gaussian", count, scale=net.parameter_count**-0.5)
    descent = mj.optim.sgd(0.01 / INPUTS)
    ends = mj.train_many(problem, descent, many, steps, history_size=2)
    levels = np.random.default_rng(0).uniform(ends.loss, ends.history["loss"][:, 0])
    return mj.train_many(problem, descent, many, steps, target=levels, history_size=2).params


def search(problem: mj.Problem, name: str, many: list, steps: int) -> dict[str, np.ndarray]:
    """The finder's histories, with the `squared` gradient in the authors' units."""
    history = mj.train_many(
        problem,
        Finder(name),
        many,
        steps,
        gradient_tolerance=INPUTS * CRITICAL**0.5,
        record=lambda state: {"residual": state.residual},
        history_size=1001,
    ).history
    return history | {"squared": (history["gradient_norm"] / INPUTS) ** 2}


def main(lab: Notebook) -> None:
    on_linear, on_swish, flatness = lab.panels(1, 3)
    count, samples, training = lab.size((8, 50, 1000), (16, 500, 5000), (500, 10_000, 10_000))
    newton_steps, descent_steps = lab.size((300, 100), (500, 5000), (1000, 100_000))
    x = np.random.default_rng(0).normal(size=(10_000, INPUTS)) * np.sqrt(np.arange(1, INPUTS + 1))
    x -= x.mean(axis=0)

    # A linear net sees only the covariance, so 16 rows with that of all the samples give its loss.
    covariance = x.T @ x / len(x)
    rows = np.sqrt(INPUTS) * np.linalg.cholesky(covariance).T
    net = mj.MLP([INPUTS, 4, INPUTS], "identity", bias=False)
    problem = mj.supervised(net, rows, rows)
    many = starts(problem, net, count, training)
    budgets = dict(zip(REPORTED, (newton_steps, newton_steps, descent_steps), strict=True))
    linear = {name: search(problem, name, many, steps) for name, steps in budgets.items()}

    net = mj.MLP([INPUTS, 4, INPUTS], "silu", bias=False)  # another name for Swish
    problem = mj.supervised(net, x[:samples], x[:samples])
    swish = search(problem, "Newton-MR", starts(problem, net, count, training), newton_steps)

    for ax, histories in ((on_linear, linear), (on_swish, {"Newton-MR": swish})):
        for number, (name, history) in enumerate(histories.items()):
            paths = history["step"][:50].T, history["squared"][:50].T
            ax.plot(*paths, color=f"C{number}", linewidth=0.6, alpha=0.7)[0].set_label(name)
        ax.axhline(CRITICAL, color="black", linestyle=":")
        ax.set(xlabel="step", ylabel="squared gradient", xscale="log", ylim=(CRITICAL / 100, 10))
        log_axis(ax, "y")
    on_linear.set(title="Linear net; dotted counts as zero", xlim=(1, descent_steps))
    on_swish.set(title="Newton-MR on the Swish net", xlim=(1, newton_steps))
    lab.figure.legend(*on_linear.get_legend_handles_labels(), loc="outside lower left", ncols=3)
    for name, history, colour in (("linear", linear["Newton-MR"], "C0"), ("Swish", swish, "C3")):
        ends = history["squared"][:, -1], history["residual"][:, -1]
        flatness.semilogx(*ends, "o", color=colour, alpha=0.6, markersize=4, label=name)
    flatness.axhline(FLAT, color="black", linestyle=":", label="gradient-flat above")
    flatness.set(title="Where Newton-MR ends", xlabel="squared gradient", ylabel="residual")
    flatness.legend(loc="center left")

    found = {name: np.sum(h["squared"][:, -1] <= CRITICAL) for name, h in linear.items()}
    found_on_swish, flat = np.sum(swish["squared"][:, -1] <= CRITICAL), swish["residual"] > FLAT
    visits = flat.any(axis=1).sum()
    lab.keep(found=found, found_on_swish=found_on_swish, residuals=swish["residual"][:, -1])
    last = {key: values[:, -1] for key, values in linear["Newton-MR"].items()}
    lab.keep(critical_losses=last["loss"][last["squared"] <= CRITICAL], covariance=covariance)
    shares = "; ".join(
        f"{name} {found[name] / count:.0%} ({share:.0%})" for name, share in REPORTED.items()
    )
    best, *others = found.values()
    lab.finding(
        "On the linear net, Newton-MR reaches a critical point in most runs.",
        f"Of {count} runs, {best} end with a squared gradient below {CRITICAL:g}.",
        best > count / 2 or None,
    )
    lab.finding(
        "It does so more often than the other two finders.",
        f"The shares of runs that do, with the authors' in brackets, are: {shares}. The "
        f"Newton methods get {newton_steps:,} steps, and descent {descent_steps:,}.",
        best > max(others) or None,
    )
    lab.finding(
        "On a nonlinear net, it succeeds less often.",
        f"With Swish units, {found_on_swish} of {count} runs reach a critical point.",
        found_on_swish < best or None,
    )
    lab.finding(
        "There it often ends in, or passes through, a gradient-flat region.",
        f"Of {count} runs, {visits} enter one and {flat[:, -1].sum()} end in one; on the linear "
        f'net, {np.sum(last["residual"] > FLAT)} end in one. We read "often" as more often than it '
        "reaches a critical point.",
        visits > found_on_swish or None,
    )


if __name__ == "__main__":
    run_experiment(main)
