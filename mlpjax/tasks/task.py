"""What a study needs to know about a problem."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from mlpjax.base.errors import InputError
from mlpjax.base.trees import Tree
from mlpjax.problem import Problem
from mlpjax.problem.base import require_problem


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A problem, a way to start on it, and perhaps a measure of success.

    Attributes:
        problem: what the methods minimise.
        init: `init(key)` gives one start.
        metric: `metric(params)` gives one number, and lower is better. `compare` ranks by it, and
            never tunes on it.
        validation: a held-out problem, or `(x, y)` for a supervised one. Methods are tuned on its
            loss, and the metric is taken at the step where that loss was lowest.
        name, metric_name: what reports call the task and its metric.
    """

    problem: Problem
    init: Callable[[jax.Array], Tree]
    metric: Callable[[Tree], Any] | None = None
    validation: Any = None
    name: str | None = None
    metric_name: str = "metric"

    def __post_init__(self) -> None:
        require_problem(self.problem)
        if not callable(self.init):
            raise InputError("A task's init must be a function from a random key to one start.")
        if not (self.metric is None or callable(self.metric)):
            raise InputError("A task's metric must be a function from the weights to one number.")
        if not (isinstance(self.name, str | None) and isinstance(self.metric_name, str)):
            raise InputError("A task's name and metric_name must be text.")
