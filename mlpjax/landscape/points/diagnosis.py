"""`diagnose`: the verdict on a point, or on each point of a population."""

import dataclasses
import functools
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mlpjax.base.errors import InputError
from mlpjax.base.models import pick, split
from mlpjax.base.precision import computing_in, float_type
from mlpjax.base.trees import Tree, is_key, take
from mlpjax.engine import Run
from mlpjax.engine.arguments import as_problem, as_weights, count_runs, distinct_problems
from mlpjax.engine.threads import concurrently
from mlpjax.landscape.points.quadratic import SLIGHT, Quadratic, batches, quadratic
from mlpjax.landscape.points.stationarity import can_still_gain, exacting, is_stationary
from mlpjax.landscape.points.verdicts import Verdict, judge
from mlpjax.landscape.surface import Surface, as_rows, as_vector
from mlpjax.nets.mlp import MLP
from mlpjax.problem import Problem, TeacherStudent, on_weights
from mlpjax.problem.base import require_dense

NEAR = 0.05
"""A minimum is near if the way there changes the loss, or the weights, by at most this share."""
MOST_NEWTON_STEPS = 8


def diagnose(problem: Problem | list[Problem], params: Tree, *, dtype: Any = "float64") -> Any:
    """Classify a point, which gives a `Verdict`, or a population, which gives a list of them.

    The Hessian is formed, so there may be at most 10,000 parameters. A point is not stationary if
    Newton's step gains more than rounding, at any scale of a weight. Only a minimum at zero has no
    scale, so there a weight of 1e-10 counts as having arrived.

    Symmetries, saturated units and channels to infinity are known only for an `MLP`. Any other
    minimum with a continuous symmetry is `degenerate`, unless it lies at the lower bound. A channel
    is recognised near its floor, where second-order methods end. The test looks along it until the
    outgoing weights have grown 60-fold, so a minimum beyond that is taken for a channel. Channels
    are not sought for ReLU-like activations, or in float32 arithmetic.

    Args:
        problem: the loss, or a list with one for each run of a population.
        params: weights, or a `Run`. An MLP's weights may have a leading axis of runs. Those of
            another model are one point, unless they come as a `Run` or with a list of problems.
        dtype: the precision of the arithmetic. Weights in float32 are judged to float32's.
    """
    dtype, many = float_type(dtype), _is_population(problem, params)
    params = params.params if isinstance(params, Run) else params
    if not many:
        with computing_in(dtype):
            problem, params, _ = on_weights(problem, params, dtype)  # type: ignore[arg-type]
    else:
        each = problem if isinstance(problem, list) else [problem] * count_runs(params)
        if len(each) == count_runs(params):
            with computing_in(dtype):
                rest = on_weights(each[0], pick(params, 0), dtype)[2]
            if rest is not None:  # each model has a landscape of its own
                return _diagnose_models(each, params, rest.constants, dtype)
    single = any(np.asarray(leaf).dtype == np.float32 for leaf in jax.tree.leaves(params))
    eps = float(np.finfo(np.float32 if single else dtype).eps)

    params = as_weights(params, dtype)
    like = take(params, 0) if many else params
    require_dense("diagnose", like)
    points = as_rows(params) if many else as_vector(params)[None]
    each = problem if isinstance(problem, list) else [problem] * len(points)
    distinct, which = None, np.zeros(len(points), int)
    if len(each) != len(points) or any(one is not each[0] for one in each):
        distinct, which = distinct_problems("problem", each, len(points), dtype)
    surface = Surface(as_problem(each[0], like, dtype), like, problems=distinct)

    def diagnose_batch(rows: np.ndarray) -> list[Verdict]:
        return _verdicts(quadratic(surface, points[rows], eps, which[rows]))

    tasks = [functools.partial(diagnose_batch, rows) for rows in batches(surface, len(points))]
    verdicts = [verdict for batch in concurrently(tasks, threading.Event()) for verdict in batch]
    return verdicts if many else verdicts[0]


def _diagnose_models(
    problems: list[Problem], many: Tree, slots: tuple, dtype: np.dtype
) -> list[Verdict]:
    """Give the rest of each model to its problem. Random keys cannot be stacked for the host."""
    weights, rest = split(many, slots)
    if any(map(is_key, jax.tree.leaves(rest))):
        return [diagnose(one, pick(many, run), dtype=dtype) for run, one in enumerate(problems)]
    carrying = [one.carrying(pick(rest, run)) for run, one in enumerate(problems)]
    return diagnose(carrying, weights, dtype=dtype)


@np.errstate(all="ignore")  # a probe may overflow, and then fails its test
def _verdicts(model: Quadratic) -> list[Verdict]:
    verdicts = judge(exacting(model, model.among(model.finite, can_still_gain)))
    rows = np.flatnonzero([verdict.kind == "not_stationary" for verdict in verdicts])
    for place, excess in _excess_losses(model[rows]):
        verdicts[rows[place]] = dataclasses.replace(verdicts[rows[place]], excess_loss=excess)
    return verdicts


def _excess_losses(start: Quadratic) -> Iterator[tuple[int, float]]:
    """The rows from which Newton's method reaches a minimum close by, and how much it gains.

    Each weight's move is compared, in scaled coordinates, with the sizes of the weights that are
    coupled to it. So their units do not matter, and a large weight elsewhere hides nothing.
    """
    model, ends = start, start
    rows, arrived = np.arange(len(start)), np.zeros(len(start), bool)
    for _ in range(MOST_NEWTON_STEPS):
        step = model.descent(model.gradient)
        gain = start.loss[rows] - model.loss - np.vecdot(model.gradient, step) / 2
        way = np.abs(model.w + step - start.w[rows]) / model.scales
        near = gain <= NEAR * np.abs(start.loss[rows])
        near |= np.all(way <= NEAR * start.leverage[rows], axis=1)
        # Beside a family of minima, the curvature along it is slightly negative.
        going = near & model.finite & (model.values[:, 0] >= -SLIGHT)
        if not going.any():
            break
        rows, model = rows[going], model[going].moved(step[going])
        done = is_stationary(model)
        ends, arrived[rows[done]] = ends.updated(rows[done], model[done]), True
        rows, model = rows[~done], model[~done]
    rows = np.flatnonzero(arrived & (ends.loss <= start.loss))
    for row, verdict in zip(rows.tolist(), judge(ends[rows]), strict=True):
        if verdict.kind == "minimum":
            yield row, float(start.loss[row] - verdict.loss)


def _is_population(problem: Problem | list[Problem], params: Tree) -> bool:
    """Whether there are many points. Shapes can tell that only for an MLP's weights."""
    if isinstance(params, Run):
        if isinstance(problem, list) and np.ndim(params.status) == 0:
            raise InputError("A list of problems needs a population, but this is a single run.")
        return np.ndim(params.status) == 1
    if isinstance(problem, TeacherStudent) or isinstance(getattr(problem, "net", None), MLP):
        return max(map(np.ndim, jax.tree.leaves(params)), default=0) == 3
    return isinstance(problem, list)
