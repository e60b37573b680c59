"""What every study starts from: a task, and for a table the split that the task was made from."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mlpjax.base import programs
from mlpjax.base.errors import InputError
from mlpjax.base.precision import computing_in
from mlpjax.base.trees import Tree, size_of, stack
from mlpjax.engine import Run, arguments
from mlpjax.engine.checkpoints import digest
from mlpjax.nets import MLP
from mlpjax.problem import MLPProblem
from mlpjax.problem.work import Costs
from mlpjax.tasks import Task

MOST_DENSE_PARAMETERS = 2_000
"""The most parameters for which a study forms Hessians. It decomposes thousands of them."""


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """What a study is about: a task, with its starts and its origin.

    Attributes:
        table, split: where the task came from, if it is a table's.
        options: those that made it from that table.
        source: what the user gave for it, such as a name or a path.
        scripted: the `methods` of each of the study's Python files that defines some.
    """

    task: Task
    seed: int
    dtype: np.dtype
    table: Any = None
    split: Any = None
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    source: Any = None
    scripted: Sequence[Any] = ()
    _starts: dict[tuple[int, int], Tree] = dataclasses.field(default_factory=dict)

    @property
    def problem(self) -> Any:
        """The task's problem."""
        return self.task.problem

    @property
    def net(self) -> Any:
        """The model, if it is an MLP."""
        return self.problem.net if isinstance(self.problem, MLPProblem) else None

    @property
    def name(self) -> str:
        """The task's or the table's."""
        return self.task.name or "the task"

    @property
    def notes(self) -> Sequence[str]:
        """How the table was read."""
        return self.table.notes if self.table else ()

    @functools.cached_property
    def parameters(self) -> int:
        """How many weights there are."""
        return size_of(self.start(0, 0))

    @functools.cached_property
    def costs(self) -> Costs:
        """The operations in one evaluation of the problem."""
        with computing_in(self.dtype):
            return self.problem.costs(self.start(0, 0))

    def start(self, stream: int, run: int) -> Tree:
        """One run's first weights. Each `stream` is independent of the others."""
        if (stream, run) not in self._starts:
            with computing_in(self.dtype):
                key = jax.random.fold_in(jax.random.fold_in(jax.random.key(self.seed), stream), run)
                weights = arguments.as_weights(self.task.init(key), self.dtype)
            if (stream, run) != (0, 0):  # a module may make its functions anew for each start
                like = jax.tree.structure(self.start(0, 0))
                weights = jax.tree.unflatten(like, jax.tree.leaves(weights))
            self._starts.setdefault((stream, run), weights)  # another thread may have been first
        return self._starts[stream, run]

    def starts(self, stream: int, runs: int) -> Tree:
        """Those of the first runs, as a population."""
        return stack([self.start(stream, run) for run in range(runs)])

    def digest(self) -> str:
        """A name for the task. Two kinds of processor may differ in the data's last bit."""
        parts = (
            self.problem,
            self.task.validation,
            self.start(0, 0),
            self.split and self.split.test,
        )
        version: str | None = ""
        if programs.holds_user_code(self.problem):
            with computing_in(self.dtype):
                version = programs.version(type(self.problem).loss, self.problem, self.start(0, 0))
        return digest((arguments.host_view(parts, np.dtype("float32")), programs.lasting(version)))

    def summary(self) -> dict[str, Any]:
        """The `data` and `net` entries of a study's summary. Only a table's `data` has `rows`."""
        net: dict[str, Any] = dict.fromkeys(("sizes", "activation", "loss", "l2"))
        net["parameters"] = self.parameters
        if isinstance(self.net, MLP):
            activation = self.net.activation
            net |= {
                "sizes": list(self.net.sizes),
                "activation": activation if isinstance(activation, str) else self.net.hidden.name,
                "loss": self.problem.measure.name,
                "l2": float(np.asarray(self.problem.l2)),
            }
        if self.table is None:
            return {
                "data": {"name": self.name, "metric": self.task.metric_name, "notes": []},
                "net": net,
            }
        parts = {name: len(getattr(self.split, name).x) for name in ("train", "validation", "test")}
        data = self.table.summary() | {"split": parts, "exhaustive": self.table.exhaustive}
        return {"data": data, "net": net}


def metric_at(task: Task, params: Tree, dtype: np.dtype) -> float:
    """A task's metric. It runs on the host, so it need not be written in JAX."""
    with computing_in(dtype):
        value = np.asarray(task.metric(params))  # type: ignore[misc]
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise InputError(f"A task's metric must give one number, not {value!r:.60}.")
    return float(value.item())


def metric_of(task: Task, run: Run, dtype: np.dtype) -> float:
    """A run's metric: at its best weights if the task has a validation, and else at its last."""
    if task.validation is not None:
        return metric_at(task, run.best_params, dtype)
    return np.inf if run.status == "diverged" else metric_at(task, run.params, dtype)
