"""When a run ends, and with which status. No default test depends on a scale.

Below, L is the loss, g the gradient's norm and w the weights' norm. L₀, g₀ and w₀ are those at the
start, and ε is the machine epsilon.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlpjax.base.trees import Tree, flat, norm, record, select
from mlpjax.loop.history import Entry

STATUSES = ("converged", "target", "early_stopped", "budget", "stalled", "diverged")
CONVERGED, TARGET, EARLY_STOPPED, BUDGET, STALLED, DIVERGED = range(len(STATUSES))
RUNNING = -1
AT_REST = -2  # `has_converged` then decides between converged and stalled


@record
class Rules:
    """The caller's criteria. One that was not given has a value that never fires."""

    target: Any
    gradient_tolerance: Any
    work: Any
    patience: Any


@record
class LoopState:
    """The method's state, and what the loop knows beside it. Checkpoints keep this order."""

    state: Any
    status: Array
    steps: Array
    work: Array
    first_loss: Array
    first_gradient_norm: Array
    first_weight_norm: Array
    best_score: Array  # the validation loss if there is one, or else the loss
    best_params: Tree
    best_step: Array
    waited: Array  # checks since the best, not counting those after rejected steps alone
    moved: Array  # whether a step was accepted since the last check
    checked_params: Tree  # the weights at the last check; None if every step is checked


def noting_start(loop: LoopState, entry: Entry) -> LoopState:
    """The run with L₀ and g₀ taken from this entry, if it has yet to take a step."""
    first = loop.steps == 0
    return dataclasses.replace(
        loop,
        first_loss=jnp.where(first, entry["loss"], loop.first_loss),
        first_gradient_norm=jnp.where(first, entry["gradient_norm"], loop.first_gradient_norm),
    )


def check(rules: Rules, loop: LoopState, entry: Entry, at_rest: ArrayLike, due: Array) -> LoopState:
    """If a check is due, note a new best point, and end the run by the first rule that holds."""
    loss, g = entry["loss"], entry["gradient_norm"]
    score = entry.get("validation_loss", loss)
    improved = due & (score < loop.best_score)
    waited = jnp.where(improved, 0, jnp.where(due & loop.moved, loop.waited + 1, loop.waited))
    criteria = [
        (DIVERGED, _has_diverged(loop, loss, g)),
        (TARGET, loss <= rules.target),
        (CONVERGED, g <= rules.gradient_tolerance),
        (EARLY_STOPPED, waited.astype(score.dtype) >= rules.patience),
        (AT_REST, at_rest),
    ]
    status = loop.status
    for code, holds in reversed(criteria):
        status = jnp.where(due & holds, code, status)
    return dataclasses.replace(
        loop,
        status=status,
        best_score=jnp.where(improved, score, loop.best_score),
        best_params=select(improved, loop.state.params, loop.best_params),
        best_step=jnp.where(improved, loop.steps, loop.best_step),
        waited=waited,
        moved=loop.moved & ~due,
    )


def is_at_rest(loop: LoopState, entry: Entry, step_norm: Array, accepted: ArrayLike) -> Array:
    """Whether a step is lost in rounding, and not merely because a schedule has made it small.

    A step of length s is lost in either of two cases:
    - s ≤ εw, and the step was rejected, or g ≤ √ε·g₀, or gw < √ε·(L₀ − L);
    - s ≤ εw₀ and g ≤ εg₀.
    """
    loss, g, w = entry["loss"], entry["gradient_norm"], norm(loop.state.params)
    eps = jnp.finfo(loss.dtype).eps
    level = g <= eps**0.5 * loop.first_gradient_norm
    level |= g * w < eps**0.5 * (loop.first_loss - loss)  # beside a saddle g₀ is tiny
    lost = (step_norm <= eps * w) & (jnp.logical_not(accepted) | level)
    # Near a solution at w = 0 no step is lost in rounding, so the start sets the scale there.
    vanished = (step_norm <= eps * loop.first_weight_norm) & (g <= eps * loop.first_gradient_norm)
    return lost | vanished


def small_weights_grow(before: Tree, after: Tree) -> Array:
    """Whether the weights below √ε·w are growing, as they do on the way out of a saddle.

    A step that is lost beside the large weights can still be a long one for these.
    """
    old, new = jnp.abs(flat(before)), jnp.abs(flat(after))
    small = old <= jnp.finfo(old.dtype).eps ** 0.5 * norm(before)
    return jnp.max(jnp.where(small, new, 0)) > jnp.max(jnp.where(small, old, 0))


def most_work(rules: Rules, dtype: Any) -> Array:
    """The budget of work, with room for the rounding of a sum over many steps."""
    return rules.work * (1 + max(1e-9, 4 * float(jnp.finfo(dtype).eps)))


def _has_diverged(loop: LoopState, loss: Array, g: Array) -> Array:
    """Whether L or g is not finite, or L > (|L₀| + g₀w₀) / ε⁴ > 0."""
    eps = jnp.finfo(loss.dtype).eps
    scale = jnp.abs(loop.first_loss) + loop.first_gradient_norm * loop.first_weight_norm
    exploded = (scale > 0) & (loss * eps**2 > scale / eps**2)
    return exploded | ~jnp.isfinite(loss + g)
