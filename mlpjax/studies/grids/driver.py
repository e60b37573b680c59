"""The runs of a grid: trained by shape, judged, kept on disk, and laid out as a table."""

import contextlib
import dataclasses
import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import Progress

from mlpjax.base.archive import read_archive, require_own_archive, write_archive
from mlpjax.base.errors import InputError, require_count
from mlpjax.base.models import is_array, join, pick, split, weights_of
from mlpjax.base.precision import computing_in
from mlpjax.base.trees import size_of
from mlpjax.engine import Run, hosts
from mlpjax.engine.arguments import run_keys
from mlpjax.engine.checkpoints import digest
from mlpjax.engine.threads import concurrently
from mlpjax.landscape import Verdict, diagnose
from mlpjax.loop.history import RESERVED, as_recorded, columns_of
from mlpjax.optim import Method
from mlpjax.studies.grids.cells import Cell, as_one_job, combinations, make_cell
from mlpjax.studies.journal import train_with_scratch
from mlpjax.studies.subject import MOST_DENSE_PARAMETERS, metric_of

COLUMNS = ("run", "loss", "metric", "steps", "work", "status", "verdict", "morse_index")
Columns = dict[str, Any]
Report = Callable[[str, float], None]
Verdicts = list[Verdict | None] | str
"""One for each run, or else the error that prevented them."""


def grid(
    make: Callable[..., tuple],
    *,
    runs: int = 50,
    steps: int = 500,
    seed: int = 0,
    checkpoint: str | os.PathLike | None = None,
    describe: Callable[[Run, Any], dict[str, Any]] | None = None,
    progress: Callable[[str, float], None] | bool | None = None,
    **axes: Any,
) -> pd.DataFrame:
    """Train and judge many runs for every combination of some axes.

    The frame has a row for each run: the axes, then `run`, `loss`, `metric`, `steps`, `work`,
    `status`, `verdict` and `morse_index`. Run k has the same start and batch order in all the cells
    whose shapes allow it. The metric is taken as `Task` says. Models of over 2,000 weights get no
    verdict. pandas leaves missing values out of groups and averages, so a loss that is NaN, or a
    diverged run's metric, is infinite. `None`, NaN or an object on an axis appears as its text.

    A cell that raises an error is named in a warning, and `frame.attrs["failures"]` lists the
    causes. If it could not be trained, its runs have the status `failed`; if no cell could, the
    first error is raised. An error in a verdict, a metric or `describe` leaves only those missing.

    Args:
        make: given one value of each axis by name, it returns `(task, method)`. A third item may
            be a dict of `train`'s options: `steps`, `target`, `gradient_tolerance`, `work`,
            `batch_size`, `batches`, `patience`, `check_every`, `record`, `history_size` and
            `dtype`. All its calls come first, so a metric must not read a global that it sets.
        runs: the starts in each cell.
        steps: the most steps of a run, unless its cell says otherwise.
        seed: fixes the starts and the batches.
        checkpoint: a folder that keeps each finished cell, and the populations under way. A cell
            is computed again only if its data, functions, settings or starts have changed.
        describe: given a row's `Run`, without its `state`, and its `Verdict` or None, it returns a
            dict of further columns. It may change without a cell being trained again.
        progress: called with `training` or `verdicts`, and the share of that which is done. By
            default a terminal shows bars, and `False` hides them.
        axes: a list of values for each name.
    """
    for name, count, least in (("runs", runs, 1), ("steps", steps, 0), ("seed", seed, 0)):
        require_count(name, count, least)
    if not (describe is None or callable(describe)):
        raise InputError(f"describe must be a function, not {describe!r:.60}.")
    if not (isinstance(progress, bool | None) or callable(progress)):
        raise InputError(f"progress must be a function or False, not {progress!r:.60}.")
    _require_new(axes, COLUMNS)
    places = combinations(axes)
    for name, values in axes.items():
        if len(set(map(_label, values))) < len(values):
            raise InputError(
                f"Two values of the axis {name} would look alike in the frame. If they differ, "
                "put names on the axis, and let make look them up."
            )
    keys, root = run_keys(None, seed, runs), jax.random.key(seed)
    for_init = [jax.random.fold_in(root, run) for run in range(runs)]
    with _reporting(progress) as report:
        work = _Work(len(places), checkpoint, report)
        for number, values in enumerate(places):
            with work.attempt(number):
                work.cells[number] = make_cell(make, values, steps, for_init, keys)
        for number, cell in work.cells.items():
            with work.attempt(number):
                work.add(number, cell)
        tasks = [functools.partial(work.compute, group) for group in work.groups.values()]
        concurrently(tasks, work.interrupted)
    if not work.done:
        raise work.errors[0][1]
    rows = {number: work.columns(number, describe, axes) for number in sorted(work.done)}
    return _frame(places, runs, rows, work.errors)


class _Work:
    """A grid under way. Cells are known by their numbers."""

    def __init__(self, count: int, checkpoint: Any, report: Report) -> None:
        if checkpoint and not isinstance(checkpoint, str | os.PathLike):
            raise InputError(f"checkpoint must be a folder's name, not {checkpoint!r:.60}.")
        folder = checkpoint and Path(checkpoint).expanduser()
        if folder and folder.exists() and not folder.is_dir():
            raise InputError(f"A grid's checkpoint must name a folder, but {folder} is a file.")
        self.folder, self.report, self.interrupted = folder, report, threading.Event()
        self.cells: dict[int, Cell] = {}
        self.groups: dict[Any, list[int]] = {}
        self.done: dict[int, tuple[Run, Verdicts]] = {}
        self.errors: list[tuple[int, Exception]] = []
        self.shares = {stage: np.zeros(count) for stage in ("training", "verdicts")}

    @contextlib.contextmanager
    def attempt(self, number: int, fatal: type[Exception] | tuple = ()) -> Iterator[None]:
        """An error inside belongs to one cell, unless it is `fatal` to the whole grid."""
        try:
            yield
        except Exception as error:
            if isinstance(error, (_Interrupted, fatal)):
                raise
            self.errors.append((number, error))
            self._reach([number], training=1, verdicts=1)

    def add(self, number: int, cell: Cell) -> None:
        """Find a cell on disk, or else put it with the others of its shape."""
        if cell.digest() != cell.name:
            raise InputError("A later call of make changed an array or a global that it reads.")
        stored, file = None, self.folder and self._file("cell", cell.stored_name)
        with contextlib.suppress(InputError):  # a missing or damaged cell is computed again
            stored = read_archive(file) if file else None
        if file and hosts.everywhere(bool(stored)) and stored:
            bare, verdicts = stored
            if isinstance(verdicts, str):  # the cause may have passed, as a lack of memory does
                again = _verdicts(as_one_job([cell]), _whole(bare, cell))
                verdicts = verdicts if isinstance(again, str) else again
            self.done[number] = bare, verdicts
            self._reach([number], training=1, verdicts=1)
        else:
            self.groups.setdefault(cell.shape, []).append(number)

    def compute(self, group: list[int]) -> None:
        """Some cells as one population. If that fails, each is tried alone to find the cause."""
        if len(group) > 1:
            with contextlib.suppress(Exception):
                return self._compute(group)
        for number in group:
            with self.attempt(number, OSError):  # a full disk is no fault of the cell
                self._compute([number])

    def _compute(self, group: list[int]) -> None:
        cells = [self.cells[number] for number in group]
        file = self.folder and self._file("population", digest([c.stored_name for c in cells]))
        job = as_one_job(cells, progress=lambda share: self._reach(group, training=share))
        self._reach(group, training=0)
        runs = train_with_scratch(job, file)
        verdicts, count = _verdicts(job, runs), len(cells[0].keys)
        for place, (number, cell) in enumerate(zip(group, cells, strict=True)):
            rows = slice(place * count, (place + 1) * count)
            if not isinstance(verdicts, str):
                own: Verdicts = verdicts[rows]
            else:  # the fault may be another cell's
                own = _verdicts(as_one_job([cell]), runs[rows]) if len(cells) > 1 else verdicts
            self.done[number] = _bare(runs[rows], cell), own
            if self.folder:
                write_archive(self._file("cell", cell.stored_name), self.done[number])
        if file:
            hosts.own_path(file).unlink(missing_ok=True)
        self._reach(group, training=1, verdicts=1)

    def columns(self, number: int, describe: Callable | None, axes: dict) -> Columns:
        """A trained cell's part of the frame. A later error must not cost its runs."""
        cell, (bare, verdicts) = self.cells[number], self.done[number]
        runs = _whole(bare, cell)
        if isinstance(verdicts, str):
            self.errors.append((number, RuntimeError(f"There are no verdicts. {verdicts}")))
            verdicts = [None] * len(runs)
        columns = _columns(runs, verdicts)
        with self.attempt(number):
            if cell.task.metric:
                columns["metric"] = [metric_of(cell.task, run, cell.dtype) for run in runs]
        with self.attempt(number), computing_in(cell.dtype):
            if describe:
                more = pd.DataFrame(list(map(_on_host, map(describe, runs, verdicts))))
                _require_new(more, [*axes, *COLUMNS])
                columns |= more.items()
        return columns

    def _reach(self, group: list[int], **shares: float) -> None:
        if self.interrupted.is_set():
            raise _Interrupted
        for stage, share in shares.items():
            self.shares[stage][group] = share
            self.report(stage, float(self.shares[stage].mean()))

    def _file(self, kind: str, name: str) -> Path:
        require_own_archive(file := Path(self.folder or "", f"{kind}-{name}.npz"))
        return file


class _Interrupted(Exception):
    """Another thread was interrupted, so this one gives up."""


def _require_new(names: Iterable, columns: Iterable) -> None:
    if taken := set(names) & set(columns):
        raise InputError(f"The frame has its own column {taken.pop()}; choose another name.")


def _on_host(row: dict) -> dict:
    """pandas would keep JAX's numbers as objects, and later compute with them in float32."""
    return {k: np.asarray(v)[()] if isinstance(v, jax.Array) else v for k, v in dict(row).items()}


def _bare(runs: Run, cell: Cell) -> Run:
    """Runs as a file can hold them: with plain arrays for models, and no method's state."""
    last, best = (jax.tree.leaves(weights_of(each)) for each in (runs.params, runs.best_params))
    history = {name: column for name, column in runs.history.items() if name in RESERVED}
    with computing_in(cell.dtype):
        recorded = {name: tree for name, tree in runs.history.items() if name not in RESERVED}
        history |= jax.device_get(columns_of(recorded))
    return dataclasses.replace(runs, params=last, best_params=best, history=history, state=None)


def _whole(bare: Run, cell: Cell) -> Run:
    """The runs with their models again."""
    (weights, rest), history = split(cell.starts), bare.history
    unflatten = functools.partial(jax.tree.unflatten, jax.tree.structure(weights))
    last, best = (join(unflatten(w), rest) for w in (bare.params, bare.best_params))
    if "record" in cell.options:
        with computing_in(cell.dtype):
            history = as_recorded(history, *cell.recording())
    return dataclasses.replace(bare, params=last, best_params=best, history=history)


def _verdicts(job: dict[str, Any], runs: Run) -> Verdicts:
    if size_of(weights_of(pick(runs.params, 0))) > MOST_DENSE_PARAMETERS:
        return [None] * len(runs)
    # float64 tells more, but a loss may be written for float32 alone.
    for dtype in dict.fromkeys(["float64", job.get("dtype", "float64")]):
        try:
            return diagnose(_minimised(job["method"], job["problem"], runs), runs, dtype=dtype)
        except Exception as error:  # a loss may have no second derivative
            cause = f"{type(error).__name__}: {error}"
    return cause


def _minimised(method: Method, problem: Any, runs: Run) -> Any:
    """The problem that the runs descended, or each one's. A method may set its own decay."""
    if type(method).minimised is Method.minimised:
        return problem
    problems = problem if isinstance(problem, list) else [problem] * len(runs)
    return [pick(method, k).minimised(each, pick(runs.state, k)) for k, each in enumerate(problems)]


def _columns(runs: Run, verdicts: list[Verdict | None]) -> Columns:
    return {
        "loss": np.where(np.isnan(runs.loss), np.inf, runs.loss),
        "steps": runs.steps,
        "work": runs.work,
        "status": runs.status,
        "verdict": [v.kind if v else "" for v in verdicts],
        "morse_index": [
            v.index if v and np.isfinite(v.loss + v.gradient_norm) else -1 for v in verdicts
        ],
    }


def _frame(
    places: list[dict], runs: int, rows: dict[int, Columns], errors: list[tuple[int, Exception]]
) -> pd.DataFrame:
    blank: Columns = dict.fromkeys(COLUMNS, np.nan) | {"run": range(runs)}
    failed = {"status": "failed", "verdict": "", "morse_index": -1}
    parts = [pd.DataFrame(blank | rows.get(k, failed)) for k in range(len(places))]
    results = pd.concat(parts, ignore_index=True).astype({"steps": "Int64", "morse_index": "Int64"})
    results["verdict"] = results["verdict"].mask(results["verdict"] == "")
    results["morse_index"] = results["morse_index"].mask(results["morse_index"] < 0)
    axes = pd.DataFrame([{name: _label(value) for name, value in at.items()} for at in places])
    frame = axes.loc[axes.index.repeat(runs)].reset_index(drop=True).join(results)
    frame.attrs["failures"] = [
        f"{', '.join(f'{name}={value!r}' for name, value in places[number].items())}: "
        f"{type(error).__name__}: {error}"
        for number, error in sorted(errors, key=lambda pair: pair[0])
    ]
    if count := len(dict(errors)):
        causes = "\n".join(frame.attrs["failures"])
        warnings.warn(f"{count} of the grid's cells raised an error:\n{causes}", stacklevel=3)
    return frame


def _label(value: Any) -> Any:
    """An axis's value in a form that pandas can group by."""
    value = value.tolist() if is_array(value) else value
    if isinstance(value, list | tuple):
        return tuple(map(_label, value))
    return value if isinstance(value, str | int | float) and not pd.isna(value) else str(value)


@contextlib.contextmanager
def _reporting(progress: Report | bool | None) -> Iterator[Report]:
    if callable(progress):
        yield progress
        return
    console = Console(stderr=True)
    shown = progress is not False and (console.is_terminal or console.is_jupyter)
    with Progress(console=console, disable=not shown) as bars:
        stages = {stage: bars.add_task(stage, total=1) for stage in ("training", "verdicts")}
        yield lambda stage, share: bars.update(stages[stage], completed=share)
