"""`explore` itself: train, map the landscape, and take views of it."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mlpjax import landscape
from mlpjax.base.errors import InputError
from mlpjax.base.precision import as_numpy
from mlpjax.base.trees import Tree, flat, take
from mlpjax.engine import Run
from mlpjax.engine.checkpoints import digest
from mlpjax.engine.plans import one_layout
from mlpjax.landscape import Atlas, Basins
from mlpjax.optim import Method
from mlpjax.studies.exploration import views
from mlpjax.studies.exploration.plan import Plan, make_plan
from mlpjax.studies.exploration.proving import file_of_proofs, prove
from mlpjax.studies.exploration.result import Descents, Exploration, View
from mlpjax.studies.journal import Journal
from mlpjax.studies.metadata import plain, provenance
from mlpjax.studies.methods import storable
from mlpjax.studies.placement import choose_device
from mlpjax.studies.search import FINAL, Request, Trainer, tune
from mlpjax.studies.sources import is_suite, prepare, source_name
from mlpjax.studies.subject import Subject
from mlpjax.tasks.suite import SUITE

PATH_ENTRIES = 48
TRIALS = 8
BLOWN_UP = 1e3
"""A path is drawn until its loss is so many times that at its start."""
SAME_LOSS = 1e-6  # relative; within it, a verified minimum is preferred to the end of a run
NET = {"hidden": 2, "activation": "tanh", "l2": 1e-3}
Progress = Callable[[str, float | None], None]


def explore(
    data: Any = "diabetes",
    *,
    hidden: int | str | Sequence[int] | None = None,
    activation: str | None = None,
    l2: float | None = None,
    methods: str | Sequence[str] | Mapping[str, Any] | None = None,
    runs: int | None = None,
    rounds: int | None = None,
    steps: int | None = None,
    census: bool | None = None,
    proof_file: bool = False,
    seed: int = 0,
    dtype: Any = "float64",
    progress: Progress | None = None,
    checkpoint: str | os.PathLike | None = None,
    **reading: Any,
) -> Exploration:
    """Map the loss of a task, or that of a net on all the rows of a table.

    The subject is the training loss, so no row is held out. A census, with its graph and basins, is
    taken by default for up to 60 parameters, if a Hessian and its eigenvalues cost at most 3e7
    operations. Beyond 1,000 parameters there are no verdicts and no dense methods, and the spectrum
    is an estimate. Proofs are tried for 100 points, or one for every 12 searches, minima first. A
    ReLU net's minima mostly lie on kinks, so its census may have none. Without a census, two
    trained nets are joined by a `transition_path`, if the loss is smooth and l2 is not 0.

    Every verdict is on that one loss, also for a method that sets its own weight decay. It takes at
    least two parameters and three runs.

    Args:
        data: a task or a table, in any form that `compare` takes.
        hidden: for a table, the hidden layers' widths; 2 by default.
        activation: their activation's name; tanh by default.
        l2: the weight decay; 0.001 by default. Without any, minima may lie at infinity.
        methods: the optimizers whose paths and basins are shown, as `compare` takes them. Each is
            tuned in eight trials. By default `gradient_flow`, `adam` and `lm`; without a census or
            with kinks, `adam` and `lbfgs`.
        runs: the random starts, and the searches in each round. By default 32 to 96, by the cost of
            a Hessian, or 4 without a census.
        rounds: the most rounds of searches from the points found so far. By default, 8 to 64.
        steps: the most steps of a training run; by default up to 4,000, by the net's size.
        census: whether to seek critical points. By default, if the net is small.
        proof_file: whether to keep the proved points for a check without mlpjax. The study and
            its folder then hold all the rows of the data.
        seed: fixes the starts, the searches and the random directions.
        dtype: the precision of training. Searches, spectra and slices always use float64.
        progress: called with a stage's name and its share done, or with a remark and None.
        checkpoint: a folder, from which an interrupted exploration goes on.
        reading: how to read the table, as in `mlpjax.data.read`: `target`, `task`, `drop`, ...
    """
    report: Progress = progress or (lambda name, share: None)
    net = {"hidden": hidden, "activation": activation, "l2": l2}
    if is_suite(data):
        raise InputError(f"explore takes one task of the suite: {', '.join(SUITE)}.")
    ((subject,),) = prepare([data], net, NET, reading, seed, dtype, held_out=0)
    plan = make_plan(subject, methods, runs, rounds, steps, census)
    settings = plain(subject.options | plan.settings | {"seed": seed, "dtype": subject.dtype.name})
    for note in (*subject.notes, *plan.left_out):
        report(note, None)
    choose_device(subject.costs.gradient * plan.runs)
    journal = Journal(checkpoint, settings, subject)

    tuned, trained = _train(subject, plan, journal, report)
    # Later stages rest on these runs, which change with the user's own methods.
    mark = digest([runs.params for runs in trained.values()])
    numbers = itertools.count()

    def stage(name: str, compute: Callable, *arguments: Any) -> Any:
        """`compute(*arguments, progress)`, unless the journal has it already."""
        report(name, 0.0)
        task = functools.partial(compute, *arguments, functools.partial(report, name))
        found = journal.remember(f"{mark}-{next(numbers)}", task)
        report(name, 1.0)
        return found

    descents = {name: _descents(runs) for name, runs in trained.items()}
    lowest, ends = _trained_nets(descents)
    verdicts = stage("verdicts", lambda _: _judge(subject, trained)) if plan.dense else {}
    atlas = stage("minima and saddles", _map, subject, plan, trained) if plan.census else None
    atlas = atlas and stage("proofs", prove, subject.problem, atlas)
    proofs = file_of_proofs(subject.problem, atlas) if proof_file and atlas else None
    minima = [minimum.params for minimum in atlas.minima] if atlas else []
    if atlas and minima and atlas.minima[0].loss <= lowest[0] + SAME_LOSS * abs(lowest[0]):
        lowest = (atlas.minima[0].loss, minima[0])

    seen = stage("views", views.look, subject, plan, lowest[1], descents, minima, ends)
    centre, sharpness, slices, barriers = seen
    basins, maps = {}, {}
    for name in plan.methods if minima else ():
        view = slices.get("three", slices["eigen"])
        arguments = (subject, plan, tuned[name], trained[name], atlas, view)
        basins[name], maps[name] = stage(f"basins of {name}", _find_basins, *arguments)
    transition = None
    if plan.path:
        transition = stage("transition path", lambda _: views.path_between(subject, ends))
    left_out = list(plan.left_out)
    if plan.path and not transition:
        left_out.append("Training found no two different minima, so there is no path between them.")
    if plan.census and not minima:
        left_out.append("No minimum was verified, so there is no graph and no basin map.")
    if proof_file and not proofs:
        left_out.append("No point was proved, so there is no file of proofs.")
    return Exploration(
        settings={"data": source_name(data)} | settings,
        subject=subject.summary() | {"tuned": {name: how.settings for name, how in tuned.items()}},
        provenance=provenance(),
        left_out=left_out,
        descents=descents,
        atlas=atlas,
        idle=[views.idle_units(subject, minimum) for minimum in minima],
        basins=basins,
        maps=maps,
        centre=centre,
        sharpness=sharpness,
        views=slices,
        barriers=barriers,
        verdicts=verdicts,
        proofs=proofs,
        transition=transition,
    )


class Tuned(NamedTuple):
    """A method as tuning left it: its settings, and the arguments of `train_many` for them."""

    settings: dict[str, Any]
    method: Method
    batch_size: int | None
    steps: int


def _train(
    subject: Subject, plan: Plan, journal: Journal, report: Progress
) -> tuple[dict[str, Tuned], dict[str, Run]]:
    """Tune each method on its final loss, and run it from the common starts."""
    seeds = int(np.clip(plan.runs // 16, 1, 4))
    whole = plan.runs + TRIALS * seeds

    def progress(name: str, done: float) -> None:
        report(f"training by {name}", 0.99 * done / whole)

    no_validation = dataclasses.replace(
        subject, task=dataclasses.replace(subject.task, validation=None)
    )
    trainer = Trainer([no_validation], plan.methods, plan.steps, PATHS, journal, progress)
    requests = [
        Request(name, trials[0].settings, 0, np.arange(plan.runs))
        for (name, _), trials in tune(trainer, TRIALS, seeds).items()
    ]
    finals = trainer.train("final", requests, FINAL, each_epoch=True)
    trained = dict(zip(plan.methods, finals, strict=True))
    for name in trained:
        report(f"training by {name}", 1.0)
    return {r.name: Tuned(storable(r.settings), *trainer.plan(r)) for r in requests}, trained


def _weights(state: Any) -> dict[str, jax.Array]:
    return {"weights": flat(state.params)}


PATHS = {"record": _weights, "history_size": PATH_ENTRIES}
"""The history of a method's trials, its random starts and its map, which so share a kernel."""


def _descents(runs: Run) -> Descents:
    history = runs[0].history
    sound = np.logical_and.accumulate(history["loss"] <= BLOWN_UP * abs(history["loss"][0]))
    kept = {name: history[name][sound] for name in ("step", "loss")}
    path = history["weights"][sound].astype(float)
    return Descents(runs.loss, runs.status, runs.params, path, kept)


def _trained_nets(descents: dict[str, Descents]) -> tuple[tuple[float, Tree], list[Tree]]:
    """The lowest end of all with its loss, and all ends of the method that reached it."""
    sound = {name: np.flatnonzero(one.status != "diverged") for name, one in descents.items()}
    ends = [(descents[name].loss[run], name, run) for name in sound for run in sound[name]]
    if not ends:
        raise InputError("Every run diverged, so there is nothing to map; choose other methods.")
    loss, name, run = min(ends)
    params = as_numpy(descents[name].params, float)
    return (float(loss), take(params, run)), [take(params, other) for other in sound[name]]


def _judge(subject: Subject, trained: dict[str, Run]) -> dict[str, list[landscape.Verdict]]:
    return {name: landscape.diagnose(subject.problem, runs) for name, runs in trained.items()}


def _map(subject: Subject, plan: Plan, trained: dict[str, Run], progress: Callable) -> Atlas:
    """The atlas, from the random starts and from the distinct places where the methods ended."""
    starts = [subject.starts(FINAL, plan.runs)]
    for run in trained.values():
        sound = np.flatnonzero(run.status != "diverged")
        _, distinct = np.unique([f"{loss:.5e}" for loss in run.loss[sound]], return_index=True)
        # Runs that are still moving all differ, so only the lowest few of those are taken.
        ends = sound[distinct]
        wanted = (run.status[ends] == "converged") | (np.arange(len(ends)) <= plan.runs // 8)
        starts.append(take(run.params, ends[wanted]))
    many = jax.tree.map(lambda *parts: np.concatenate(parts), *starts)
    options: dict[str, Any] = {"rounds": plan.rounds, "seed": subject.seed, "progress": progress}
    return landscape.atlas(subject.problem, many, **options)


def _find_basins(
    subject: Subject,
    plan: Plan,
    how: Tuned,
    runs: Run,
    atlas: Atlas,
    view: View,
    progress: Callable,
) -> tuple[Basins, Basins]:
    options: dict[str, Any] = {"steps": how.steps, "batch_size": how.batch_size, **PATHS}
    options |= {"dtype": subject.dtype, "progress": progress, "size": plan.map_size}
    options["extent"] = [ticks[[0, -1]] for ticks in view.grid.ticks]
    problem, minima = subject.problem, atlas.minima
    with one_layout():
        grid = landscape.basin_map(problem, how.method, view.grid.plane, minima, **options)
    return landscape.basins(problem, runs, minima), grid
