"""A population on the host, and the rounds of steps between which finished runs drop out."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mlpjax.base.devices import on_cpu, workers
from mlpjax.base.keys import pack_keys, unpack_keys
from mlpjax.base.precision import computing_in
from mlpjax.base.trees import Tree, put, take
from mlpjax.engine import plans
from mlpjax.engine.blocks import as_slice
from mlpjax.engine.executors import Executor, all_results, executor_for, map_runs
from mlpjax.engine.plans import Plan, Traced
from mlpjax.loop import run
from mlpjax.loop.job import Job
from mlpjax.loop.stopping import AT_REST, BUDGET, RUNNING, LoopState
from mlpjax.optim import Method, State

REFEREED_STEPS = 3
ARRIVED_DIGITS = 0.3
"""Once a gradient has lost this share of its digits, too few are left for the referee's test."""
FIRST_ROUND, LONGEST_ROUND = 16, 2**20
ROUND_SECONDS, GPU_ROUND_SECONDS = 0.25, 1.0
"""How long the runs that are computed together may take before they can be interrupted.

A GPU that drives a screen ends a launch after two seconds.
"""
RACED_ROUNDS = (16, 64, 256, 1024, 4096)
"""The steps for which a GPU's kernel is timed against XLA, until one takes long enough to tell."""
FEWEST_GRADIENTS = 8
"""A round ends by evaluating every run, which should be a small share of its work."""
FINISH_BLOCK = 4096


@dataclasses.dataclass
class Population:
    """This process's runs, as NumPy. `loop`, `history` and `clock` change as they train.

    Attributes:
        job: the first run's.
        own: by name, the fields of the job that differ between runs, with a leading axis.
            Random keys are packed as whole numbers, which a kernel takes.
        version: the digest of the user's functions.
        step: one step of the method, by which a checkpoint notices an edit to a built-in rule.
        logged: the step that each entry of the history stands for.
        room: the entries that a program has room for, so that other `steps` need no new one.
        clock: the steps that every unfinished run has taken.
        step_seconds: what a step took in the last round, for the runs that go together.
    """

    job: Job
    own: dict[str, Any]
    version: str
    step: Traced
    plan: Plan
    logged: np.ndarray
    room: int
    loop: Any = None
    history: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    clock: int = 0
    step_seconds: float | None = None
    executor: Executor | None = None

    @property
    def dtype(self) -> np.dtype:
        """The precision."""
        return self.plan.dtype

    @property
    def active(self) -> np.ndarray:
        """The places of the runs that have steps left to take."""
        return np.flatnonzero((self.loop.status == RUNNING) & (self.loop.steps < self.own["steps"]))

    @property
    def is_done(self) -> bool:
        """Whether all runs have ended. Even zero steps need a round, to evaluate the start."""
        return bool(self.history) and not len(self.active)

    @property
    def share_done(self) -> float:
        """How much of its budget the average run has used, counting one that has ended as all."""
        by_work = self.loop.work / np.maximum(self.own["rules"].work, 1e-9)
        spent = np.maximum(by_work, self.loop.steps / np.maximum(self.own["steps"], 1))
        return 1 - float(np.sum(1 - spent[self.active])) / len(spent)

    def start(self, many: Tree) -> None:
        """Put every run at its first step."""
        # The start depends on neither of these, so all jobs of a method share its compilation.
        self.loop = self._each(run.start, many, slice(None), batch_size=None, record=None)

    def advance(self) -> None:
        """Take every unfinished run some way on, and note what the history asks for."""
        rows = self.active if self.history else np.arange(len(self.loop.steps))
        if self.executor is None:
            self.executor = self._prepare()
        together = self.executor.together
        until = int(min(self.logged[-1], self.clock + self._round_length(together)))
        own, began = (self.own, self.loop, self._all_rows), time.perf_counter()
        before = self.loop.steps[rows]
        self.executor(self._round(until), own, rows, own[1:])
        self.executor.fetch((self.loop.status, self.loop.steps, self.loop.work))
        # Runs that ended early must not make a step seem cheap, or the next round would be long.
        taken = self.loop.steps[rows] - before
        turns = max(float(taken.sum() / (together * workers())), int(taken.max(initial=1)))
        self.clock, self.step_seconds = until, (time.perf_counter() - began) / turns

    def fetch(self) -> None:
        """Bring `loop` and `history` up to date. A round brings only what steers the next one."""
        if self.executor:
            self.executor.fetch((self.loop, self._all_rows))

    def finish(self) -> LoopState:
        """Every run with its final status."""
        self.fetch()
        loop = self.loop
        if len(spent := np.flatnonzero(np.isin(loop.status, (RUNNING, BUDGET)))):
            self._check_last_point(spent)
        if len(resting := np.flatnonzero(loop.status == AT_REST)):
            ends, unused = dataclasses.replace(loop, checked_params=None), dict[str, None]()
            if type(self.job.method).minimised is Method.minimised:
                # The test then needs only the weights, so all such methods share a compilation.
                bare = State(loop.state.params, loop.state.count)
                ends, unused = dataclasses.replace(ends, state=bare), {"method": None}
            status = self._each(run.converged_or_stalled, take(ends, resting), resting, **unused)
            loop.status[resting] = status
        return loop

    def _prepare(self) -> Executor:
        """The executor of the rounds. From here on, the history is a view of `_all_rows`."""
        trial = 1 if self.plan.heavy else REFEREED_STEPS
        shared = self._round(min(self.logged[-1], self.clock + trial))
        own = (self.own, self.loop, self._all_rows)
        self.history = jax.tree.map(lambda column: column[:, : len(self.logged)], self._all_rows)
        traced = Traced.of(_advance, shared, own, self.dtype, self.version)
        ends = np.unique(np.minimum(self.logged[-1], self.clock + np.array(RACED_ROUNDS)))
        return executor_for(traced, self.plan, shared, own, map(self._round, ends), self._telling)

    def _telling(self, results: Sequence[np.ndarray]) -> list[bool]:
        """Which results the referee compares. Newton's method can arrive within its few steps.

        Rounding then decides which steps are accepted, and with that much of the state. What is
        left to compare is the way there: the losses and the gradients, at the scale of the start.
        """
        history = jax.tree.unflatten(jax.tree.structure((self.loop, self._all_rows)), results)[1]
        losses, slopes = history["loss"], history["gradient_norm"]
        arrived = slopes[-1] < np.finfo(self.dtype).eps ** ARRIVED_DIGITS * slopes.max()
        return [not arrived or result is losses or result is slopes for result in results]

    @functools.cached_property
    def _all_rows(self) -> dict[str, np.ndarray]:
        with computing_in(self.dtype):
            blank = run.blank_entry(self.job, take(self.loop, 0))
        lead = (len(self.loop.steps), max(self.room, len(self.logged)))
        rows = jax.tree.map(lambda zero: np.zeros((*lead, *zero.shape), zero.dtype), blank)
        if self.history:  # from a checkpoint
            put(rows, np.s_[:, : len(self.logged)], self.history)
        return rows

    def _round(self, until: int) -> tuple:
        """What all the runs share during a round."""
        spare = self._all_rows["step"].shape[1] - len(self.logged)
        logged = np.pad(self.logged, (0, spare), "edge").astype(np.int32)
        return self._shared(), logged, np.int32(self.clock), np.int32(until)

    def _shared(self, **unused: None) -> Job:
        job = dataclasses.replace(self.job, **dict.fromkeys(self.own) | unused)  # type: ignore[arg-type]
        return pack_keys(job)

    def _check_last_point(self, rows: np.ndarray) -> None:
        """`run.finish`. It needs no weights, so one compilation serves every model and method."""
        loop, nothing = self.loop, State(None, self.loop.state.count)
        bare = dataclasses.replace(loop, state=nothing, best_params=None, checked_params=None)
        names = self.history.keys() & {"loss", "gradient_norm", "validation_loss"}
        last = {name: self.history[name][:, -1] for name in names}
        given = take((self.own["rules"], bare, last), as_slice(rows))
        checked = map_runs(run.finish, (), given, FINISH_BLOCK, self.dtype)
        improved = rows[checked.best_score < loop.best_score[rows]]
        put(bare, as_slice(rows), checked)
        put(loop.best_params, improved, take(loop.state.params, improved))

    def _each(self, function: Callable, values: Tree, rows: Any, **unused: None) -> Tree:
        """`function(job, value)` for some runs, without the fields of the job that it ignores."""
        fields = {name: take(value, rows) for name, value in self.own.items() if name not in unused}
        shared, own = self._shared(**unused), (fields, values)
        traced = Traced.of(_with_job(function), shared, own, self.dtype, self.version)
        # All the runs count, and not those at hand, on which no result may depend.
        plan = plans.for_function(traced, len(self.own["key"]), None)
        plan = plan._replace(heavy=self.plan.heavy, is_long=self.plan.is_long)
        return all_results(traced, plan, shared, own)

    def _round_length(self, together: int) -> int:
        """The steps in the next round. No result depends on where the rounds end."""
        if self.step_seconds is None:
            return 1 if self.plan.heavy else FIRST_ROUND
        step_work = max(float(np.nanmax(self.loop.work)) / self.clock, 1e-9)
        seconds = ROUND_SECONDS if on_cpu() else GPU_ROUND_SECONDS
        length = max(seconds / self.step_seconds, FEWEST_GRADIENTS / step_work)
        if together > 1:  # a finished run then costs time until the round ends
            length = min(length, max(3 * self.clock, 1024))
        return math.ceil(min(length, LONGEST_ROUND))


def _advance(shared: tuple, own: tuple) -> tuple:
    (job, logged, clock, until), (fields, loop, history) = shared, own
    return run.advance(unpack_keys(job.replace(**fields)), loop, history, logged, clock, until)


@functools.cache
def _with_job(function: Callable) -> Callable:
    return lambda job, own: function(unpack_keys(job.replace(**own[0])), own[1])
