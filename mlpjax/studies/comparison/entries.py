"""A comparison's computing: tune every method, run it from the final starts, and judge the runs."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mlpjax.base.trees import take
from mlpjax.engine import Run
from mlpjax.engine.threads import concurrently
from mlpjax.landscape import Verdict, diagnose
from mlpjax.studies.comparison.predictors import judge_predictors
from mlpjax.studies.comparison.result import Comparison, Entry, Tuning
from mlpjax.studies.comparison.timing import time_trials, timed_runs
from mlpjax.studies.journal import Journal
from mlpjax.studies.metadata import provenance
from mlpjax.studies.methods import Search, storable
from mlpjax.studies.search import FINAL, Request, Trainer, Trial, data_losses, tune
from mlpjax.studies.sources import source_name
from mlpjax.studies.subject import MOST_DENSE_PARAMETERS, Subject, metric_of

HISTORY_SIZE = 96
TUNING_SEEDS = 4
"""The starts that a trial gets, over all the replicates."""


def compute_comparison(
    replicates: list[Subject],
    methods: dict[str, Search],
    terms: dict[str, Any],
    notes: list[str],
    journal: Journal,
    progress: Callable[[str, float], None],
) -> Comparison:
    """The methods on one task, under `terms`, which are keywords of `compare`."""
    first, count = replicates[0], len(replicates)
    runs, trials, seeds = terms["runs"], terms["trials"], max(TUNING_SEEDS // count, 1)
    trainer = Trainer(
        replicates,
        {
            name: method.with_training_axes(first.problem.samples)
            for name, method in methods.items()
        },
        terms["work"],
        {"work": terms["work"], "history_size": HISTORY_SIZE},
        journal,
        lambda name, done: progress(name, 0.99 * done / (runs + trials * count * seeds)),
    )
    searches = tune(trainer, trials, seeds, terms["tune_on"] == "validation")
    entries = _final_runs(trainer, searches, runs)
    linear_error, held_out = None, None
    if first.table is not None:
        entries, linear_error, held_out = judge_predictors(replicates, entries)
    return Comparison(
        settings={"data": source_name(first.source)} | terms,
        subject=first.summary(),
        provenance=provenance(),
        notes=notes,
        linear_error=linear_error,
        timed_runs=timed_runs(runs),
        entries=entries,
        held_out=held_out,
    )


def _final_runs(
    trainer: Trainer, searches: dict[tuple, list[Trial]], runs: int
) -> dict[str, Entry]:
    """Run each method with the best settings of each replicate, time it, and judge its runs."""
    count = len(trainer.replicates)
    starts = [np.arange(replicate, runs, count) for replicate in range(count)]
    requests = [Request(name, t[0].settings, r, starts[r]) for (name, r), t in searches.items()]
    finals = trainer.train("final", requests, FINAL, each_epoch=True)
    timings = time_trials(trainer, searches, runs)
    order = np.argsort(np.concatenate(starts))
    by_method = {
        name: [each for each in zip(requests, finals, strict=True) if each[0].name == name]
        for name in trainer.methods
    }
    tasks = [functools.partial(_verdicts, trainer, own) for own in by_method.values()]
    verdicts = dict(zip(by_method, concurrently(tasks, threading.Event()), strict=True))

    def entry(name: str) -> Entry:
        arrays = map(_arrays, trainer.replicates, [runs for _, runs in by_method[name]])
        return Entry(
            family=trainer.methods[name].family,
            tunings=[_tuning(searches[name, r], timings[name, r]) for r in range(count)],
            verdicts=[verdicts[name][place] for place in order] if verdicts[name] else [],
            **jax.tree.map(lambda *parts: np.concatenate(parts)[order], *arrays),
        )

    return {name: entry(name) for name in trainer.methods}


def _tuning(trials: list[Trial], timings: np.ndarray) -> Tuning:
    return Tuning(
        trials=[storable(trial.settings) | {"score": trial.score} for trial in trials],
        curves={
            what: np.stack([_filled(trial.runs.history[what]) for trial in trials])
            for what in ("step", "work", "loss")
        },
        timings=timings,
    )


def _filled(column: np.ndarray) -> np.ndarray:
    """A history at its full length, which a run of few steps lacks."""
    return np.pad(column, [(0, 0), (0, HISTORY_SIZE - column.shape[1])], "edge")


def _arrays(subject: Subject, runs: Run) -> dict[str, Any]:
    """The arrays of an entry, for the runs on one replicate."""
    failed = runs.status == "diverged"
    kept = ("status", "steps", "work", "params", "best_params", "best_step")
    return {name: getattr(runs, name) for name in kept} | {
        "history": {name: _filled(column) for name, column in runs.history.items()},
        "loss": np.where(failed, np.inf, runs.loss),
        "data_loss": np.where(
            failed, np.inf, data_losses(subject.problem, runs.params, subject.dtype)
        ),
        "metric": None if subject.task.metric is None else _metrics(subject, runs),
    }


def _verdicts(trainer: Trainer, finals: list[tuple[Request, Run]]) -> list[Verdict]:
    """The verdicts on a method's runs, replicate after replicate."""
    if trainer.replicates[0].parameters > MOST_DENSE_PARAMETERS:
        return []
    problems = []
    for request, runs in finals:
        method, problem = trainer.plan(request)[0], trainer.replicates[request.replicate].problem
        problems += [method.minimised(problem, take(runs.state, i)) for i in range(len(runs))]
    ends = jax.tree.map(lambda *parts: np.concatenate(parts), *(runs.params for _, runs in finals))
    return diagnose(problems, ends)


def _metrics(subject: Subject, runs: Run) -> np.ndarray:
    """A run that has no finite metric counts as the worst."""
    values = np.array([metric_of(subject.task, run, subject.dtype) for run in runs])
    return np.where(np.isfinite(values), values, np.inf)
