"""How a study tunes and trains: settings times seeds, in one population for each shape."""

import dataclasses
import functools
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import jax
import numpy as np

from mlpjax import optim
from mlpjax.base.programs import holds_user_code
from mlpjax.base.trees import stack, take
from mlpjax.engine import Run, arguments, map_runs, train_many
from mlpjax.engine.plans import one_layout
from mlpjax.engine.threads import concurrently
from mlpjax.optim import FirstOrder, Method
from mlpjax.studies import proposals
from mlpjax.studies.journal import Journal
from mlpjax.studies.methods import Search
from mlpjax.studies.subject import Subject

TUNING, FINAL = 0, 1  # the independent streams of starts and of batch orders
EPOCHS_BETWEEN_CHECKS = 64
PRICED_STEPS = 60  # a step's work is averaged over these, as some rules do more in every tenth
CHEAPEST_STEP = 0.01  # in gradients; it bounds the steps of a method that reports no work
ELEMENTWISE = (optim.sgd, optim.momentum, optim.adagrad, optim.rmsprop, optim.adam)


class Request(NamedTuple):
    """One method with some settings, on one replicate, from the starts with these numbers."""

    name: str
    settings: dict[str, Any]
    replicate: int
    starts: np.ndarray


class Trial(NamedTuple):
    """Some settings, their runs, and their score."""

    settings: dict[str, Any]
    runs: Run
    score: float


@dataclasses.dataclass
class Trainer:
    """Trains requests, grouped so that all those of one compiled shape are one population.

    Attributes:
        replicates: the task, once for each replicate. They have the same shapes.
        epochs: how many passes over the data a run may take.
        options: further keywords for `train_many`.
        progress: called with a method's name and the count of its runs that are done.
        step_costs: by shape, a step's work over that of its gradient, where that is not 1.
    """

    replicates: list[Subject]
    methods: dict[str, Search]
    epochs: float
    options: dict[str, Any]
    journal: Journal
    progress: Callable[[str, float], None]
    done: dict[str, float] = dataclasses.field(default_factory=lambda: defaultdict(float))
    step_costs: dict[tuple, float] = dataclasses.field(default_factory=dict)

    def plan(self, request: Request) -> tuple[Method, int | None, int]:
        """A request's method, its batch size (None for the full batch), and its most steps."""
        shape = self.shape(request)
        batches = (self.replicates[0].problem.samples or 1) / shape[1] if shape[1] else 1
        steps = max(1, int(self.epochs * batches / self.step_costs.get(shape, 1)))
        return self.methods[request.name].build(request.settings, steps), shape[1], steps

    def job(self, requests: list[Request], stream: int) -> dict[str, Any]:
        """The arguments of `train_many` for requests of one shape."""
        plans, first = [self.plan(request) for request in requests], self.replicates[0]
        which = np.repeat(np.arange(len(requests)), [len(request.starts) for request in requests])
        numbers = np.concatenate([request.starts for request in requests])
        words = np.stack([numbers, np.full_like(numbers, 2 * first.seed + stream)], axis=1)
        subjects = [self.replicates[requests[place].replicate] for place in which]
        starts = [s.start(stream, n) for s, n in zip(subjects, numbers.tolist(), strict=True)]
        problems, held_out = (
            [getattr(s.task, part) for s in subjects] for part in ("problem", "validation")
        )
        shared = all(subject.task is first.task for subject in self.replicates)
        return self.options | {
            "problem": first.problem if shared else problems,
            "validation": first.task.validation if shared or not held_out[0] else held_out,
            "method": take(stack([method for method, _, _ in plans]), which),
            "many": stack(starts),
            "steps": plans[0][2],
            "batch_size": plans[0][1],
            "keys": words.astype(np.uint32),
            "dtype": first.dtype,
        }

    def train(
        self, label: str, requests: list[Request], stream: int, each_epoch: bool
    ) -> list[Run]:
        """Each request's runs. First-order runs are checked every epoch, or else every 64th."""
        lock, failed, results = threading.Lock(), threading.Event(), {}

        @one_layout()
        def train_shape(number: int, places: list[int]) -> None:
            mine, reported = [requests[place] for place in places], 0.0

            def tell(share: float) -> None:
                nonlocal reported
                if failed.is_set():
                    raise CancelledError
                with lock:
                    for request in mine:
                        self.done[request.name] += (share - reported) * len(request.starts)
                    reported = share
                    for name in dict.fromkeys(request.name for request in mine):
                        self.progress(name, self.done[name])

            self._price(mine, stream)
            job = self.job(mine, stream)
            if job["batch_size"] or job["method"].single_gradient:
                # An interval of 1 would put a check inside every step, which is slower.
                epoch = job["steps"] / self.epochs * self.step_costs.get(self.shape(mine[0]), 1)
                between = epoch * (1 if each_epoch else EPOCHS_BETWEEN_CHECKS)
                job["check_every"] = max(round(between), 2)
            runs = self.journal.train(f"{label}-{number}", **job, progress=tell)
            tell(1.0)
            ends = np.cumsum([len(request.starts) for request in mine])
            for place, request, end in zip(places, mine, ends, strict=True):
                results[place] = runs[end - len(request.starts) : end]

        groups = defaultdict(list)
        for place, request in enumerate(requests):
            groups[self.shape(request)].append(place)
        tasks = [functools.partial(train_shape, *group) for group in enumerate(groups.values())]
        concurrently(tasks, failed)
        return [results[place] for place in range(len(requests))]

    def shape(self, request: Request) -> tuple[Any, int | None]:
        """The method's structure and the batch size. Requests that share these compile once."""
        samples, batch_size = self.replicates[0].problem.samples, request.settings.get("batch_size")
        if batch_size is not None and samples is not None and batch_size >= samples:
            batch_size = None
        return jax.tree.structure(self.methods[request.name].build(request.settings, 1)), batch_size

    def _price(self, requests: list[Request], stream: int) -> None:
        """Find what a step costs, where the count of steps must suit the work.

        A costly rule's schedule should end with its work. A user's method may take no gradient,
        and should not run out of steps before it has spent its work.
        """
        shape, method = self.shape(requests[0]), self.plan(requests[0])[0]
        scheduled = "schedule" in requests[0].settings and not isinstance(method, ELEMENTWISE)
        cheap = holds_user_code(method) and not isinstance(method, FirstOrder)
        if "work" not in self.options or shape in self.step_costs or not (scheduled or cheap):
            return
        briefly: dict[str, Any] = {"steps": PRICED_STEPS, "work": None}
        runs = train_many(**self.job(requests, stream) | briefly)
        share = shape[1] / self.replicates[0].problem.samples if shape[1] else 1
        cost = runs.work.sum() / max(runs.steps.sum(), 1) / share
        # Without a schedule spare steps do no harm, and other settings may be cheaper still.
        cost = cost - 1e-6 if scheduled else min(cost / 2, 1)
        self.step_costs[shape] = max(cost, CHEAPEST_STEP if cheap else 1)


def tune(
    trainer: Trainer, trials: int, seeds: int, on_validation: bool = False
) -> dict[tuple[str, int], list[Trial]]:
    """Search each method's settings on each replicate, side by side. The best trial comes first.

    All trials on a replicate share their starts and batch orders, so that only the settings differ.
    """
    replicates = range(len(trainer.replicates))
    tried: dict[tuple[str, int], dict[proposals.Point, Trial]] = {
        (name, replicate): {} for name in trainer.methods for replicate in replicates
    }

    def score(request: Request, runs: Run) -> float:
        subject, losses = trainer.replicates[request.replicate], runs.loss
        if on_validation:
            losses = data_losses(subject.task.validation, runs.best_params, subject.dtype)
        failed = (runs.status == "diverged") | np.isnan(losses)
        return _typical(np.where(failed, np.inf, losses))

    for done in range(proposals.ROUNDS):
        points, requests = [], []
        for (name, replicate), found in tried.items():
            axes, starts = trainer.methods[name].axes, replicate * seeds + np.arange(seeds)
            for point in proposals.propose(list(axes.values()), _scores(found), trials, done):
                settings = {n: axes[n].value(place) for n, place in zip(axes, point, strict=True)}
                points.append(point)
                requests.append(Request(name, settings, replicate, starts))
        results = trainer.train(f"round-{done + 1}", requests, TUNING, on_validation)
        for point, request, runs in zip(points, requests, results, strict=True):
            trial = Trial(request.settings, runs, score(request, runs))
            tried[request.name, request.replicate][point] = trial
    return {key: _best_first(found) for key, found in tried.items()}


def _best_first(tried: dict[proposals.Point, Trial]) -> list[Trial]:
    best = proposals.best_point(_scores(tried))
    return [tried[best], *(trial for point, trial in tried.items() if point != best)]


def _scores(tried: dict[proposals.Point, Trial]) -> dict[proposals.Point, float]:
    return {point: trial.score for point, trial in tried.items()}


def data_losses(problem: Any, many: Any, dtype: np.dtype) -> np.ndarray:
    """Each run's loss without the weight penalty."""
    problem = arguments.as_problem(problem, take(many, 0), dtype)
    return map_runs(_data_loss, (problem,), (many,), dtype=dtype)


def _data_loss(problem: Any, params: Any) -> jax.Array:
    return problem.data_loss(params)


def _typical(losses: np.ndarray) -> float:
    """The geometric mean over the seeds, or the plain one of losses that may be negative."""
    if len(losses) == 1 or (losses < 0).any():
        return float(np.mean(losses, dtype=float))
    return float(np.exp(np.mean(np.log(np.maximum(losses, 1e-300, dtype=float)))))
