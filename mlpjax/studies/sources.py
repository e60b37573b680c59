"""From what a user gives a study, such as a name, a path or a `Task`, to its subjects."""

import contextlib
import dataclasses
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mlpjax.base import models
from mlpjax.base.errors import InputError, choose, require_count
from mlpjax.base.precision import computing_in, float_type
from mlpjax.data import read, split
from mlpjax.data.builtin import BUILT_IN
from mlpjax.data.dependence import find_dependence
from mlpjax.data.outliers import refuse_wild_values
from mlpjax.loop.job import as_validation, split_start
from mlpjax.nets import ACTIVATIONS
from mlpjax.problem import join
from mlpjax.studies.subject import Subject
from mlpjax.tasks import Task
from mlpjax.tasks.suite import SUITE, TASKS
from mlpjax.tasks.tables import table_tasks


def prepare(
    sources: Sequence[Any],
    net: dict[str, Any],
    defaults: dict[str, Any],
    reading: dict[str, Any],
    seed: int,
    dtype: Any,
    held_out: float,
    replicates: int = 1,
) -> list[list[Subject]]:
    """For each source, its task on each replicate. Names and paths go no further than this.

    A table gets a net by the options in `net`, or their `defaults`, and a split for each replicate,
    with a share `held_out` each for validation and for the test. The name `suite` stands for
    several sources, and a Python file that defines only methods for none.
    """
    dtype = float_type(dtype)
    given = {name: value for name, value in net.items() if value is not None}
    require_seed(seed)
    shape = defaults | given
    shape["hidden"] = hidden_sizes(shape["hidden"])
    choose("activation", shape["activation"], ACTIVATIONS)

    resolved, scripted = _resolve(sources)

    def of_source(source: Any, value: Any) -> list[Subject]:
        origin: dict[str, Any] = {"source": source, "scripted": scripted}
        if isinstance(value, Task):
            task = _on_weights(value, seed, dtype)
            return [Subject(task, seed, dtype, **origin)] * replicates
        table = read(source, **reading)
        refuse_wild_values(table)
        rows = find_dependence(table) if held_out else None
        splits = [
            split(table, seed + (n << 32), validation=held_out, test=held_out, dependence=rows)
            for n in range(replicates)
        ]
        tasks = zip(table_tasks(table, splits, **shape), splits, strict=True)
        return [
            Subject(task, seed, dtype, table, part, shape | reading, **origin)
            for task, part in tasks
        ]

    found = [of_source(*pair) for pair in resolved]
    if (unused := given | reading) and not any(subjects[0].table for subjects in found):
        raise InputError(
            f"{next(iter(unused))} is for tables, and {found[0][0].name} brings its own model and "
            "data; name a table, such as diabetes."
        )
    return found


def _on_weights(task: Task, seed: int, dtype: np.dtype) -> Task:
    """The task on a model's weights alone. The rest of every model is that of one first start."""
    validation = as_validation(task.validation, task.problem)
    with computing_in(dtype):
        _, rest, _ = split_start(task.problem, task.init(jax.random.key(seed)), dtype)
    if rest is None:
        return dataclasses.replace(task, validation=validation)
    metric: Any = task.metric and (lambda weights: task.metric(join(weights, rest)))  # type: ignore[misc]

    def init(key: jax.Array) -> Any:
        return models.split(task.init(key), rest.constants)[0]

    problem, held_out = task.problem.carrying(rest), validation and validation.carrying(rest)
    return dataclasses.replace(task, problem=problem, init=init, metric=metric, validation=held_out)


def require_seed(seed: int) -> None:
    """Refuse a seed that does not fit into a run's key."""
    require_count("seed", seed, 0)
    if seed >= 2**31:
        raise InputError("seed must be below 2**31.")


def is_script(source: Any) -> bool:
    """Whether a source is a Python file."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix == ".py"


def is_suite(source: Any) -> bool:
    """Whether a source stands for the whole suite."""
    return _is_name(source) and source == "suite"


def _is_name(source: Any) -> bool:
    return isinstance(source, str) and source.isidentifier() and not os.path.isfile(source)


def _resolve(sources: Sequence[Any]) -> tuple[list[tuple[Any, Any]], list[Any]]:
    """Each source with its task, or else itself as a table; and the Python files' `methods`."""
    resolved, scripted = [], []
    for source in (each for one in sources for each in (SUITE if is_suite(one) else [one])):
        value = source
        if is_script(source):
            value, methods = _run_script(Path(source).expanduser())
            if methods is not None:
                scripted.append(methods)
            if value is None:
                continue
        elif _is_name(source) and source in TASKS:
            value = TASKS[source]()
        elif _is_name(source) and source not in BUILT_IN and not os.path.exists(source):
            raise InputError(
                f"There is no file {source}; the built-in sets are {', '.join(BUILT_IN)}, "
                f"and the built-in tasks {', '.join(TASKS)}."
            )
        resolved.append((source, value))
    if not resolved:
        raise InputError(f"{sources[0]} defines only methods; define a task in it, or add a table.")
    return resolved, scripted


def _run_script(path: Path) -> tuple[Task | None, Any]:
    """Run a file, and return the `task` and the `methods` that it defines. One may be None."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    # As under `python FILE`, it can import the modules beside it. Its output is no result.
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            defined = runpy.run_path(str(path))
    finally:
        sys.path.remove(folder)
    task, methods = defined.get("task"), defined.get("methods")
    if task is None and methods is not None:
        return None, methods
    if not isinstance(task, Task):
        raise InputError(f"{path} must define task = mlpjax.Task(problem, init), or methods.")
    return dataclasses.replace(task, name=task.name or path.name), methods


def hidden_sizes(hidden: int | str | Sequence[int]) -> list[int]:
    """The hidden layers' widths, from `8`, `[16, 8]` or `"16,8"`. Zero alone means no layer."""
    widths: list[Any] = names(hidden) if isinstance(hidden, str) else np.ravel(hidden).tolist()
    if not all(str(width).isdecimal() for width in widths):
        raise InputError(f"hidden must be layer widths such as 8 or 16,8, not {hidden!r}.")
    sizes = [int(width) for width in widths]
    return [] if sizes == [0] else sizes


def names(given: str | Sequence[str]) -> list[str]:
    """A list of names, from a list or from one string with commas."""
    items = given.split(",") if isinstance(given, str) else list(np.ravel(given))
    return [str(item).strip() for item in items if str(item).strip()]


def source_name(data: Any) -> str | None:
    """How a study's settings refer to its table, so that it can be run again from anywhere."""
    if not isinstance(data, str | os.PathLike):
        return None
    return os.path.abspath(data) if os.path.isfile(data) else str(data)
