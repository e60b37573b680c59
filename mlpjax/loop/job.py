"""What one run is asked to do: its problem, its method, its batches and when to stop."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from mlpjax.base.errors import InputError, choose, require_count
from mlpjax.base.keys import as_key, unpack_keys
from mlpjax.base.models import Rest, join
from mlpjax.base.programs import is_traced
from mlpjax.base.trees import Tree, is_key, outline, record, size_of, static
from mlpjax.loop.batches import ORDERS, steps_per_epoch
from mlpjax.loop.history import columns_of, require_record
from mlpjax.loop.stopping import Rules
from mlpjax.optim import Method, State, as_method
from mlpjax.problem import Problem
from mlpjax.problem.base import require_problem
from mlpjax.problem.inspection import split_for


@record
class Job:
    """All that stays fixed during a run. Under `vmap`, any array but `check_every` may vary.

    Attributes:
        steps: the most steps that the run may take.
        key: two whole numbers that fix its batches and its noise: the run's number, and the seed.
        check_every: the steps between checks; None if it `checks_each_step`.
        rest: all of the model but its weights, if it has more.
        batches: how minibatches are drawn, as a name in `ORDERS`.
        burst: the steps between two tests of whether to go on. On a GPU, XLA waits for each test.
    """

    problem: Problem
    method: Method
    validation: Problem | None
    rules: Rules
    steps: Any
    key: Any
    check_every: Any
    batch_size: int | None = static()
    record: Callable[[Any], dict] | None = static()
    rest: Rest | None = None
    batches: str = static(default="reshuffled")
    burst: int = static(default=1)

    def replace(self, **fields: Any) -> "Job":
        """The job with other values. Its problems get the rest of the model."""
        job = dataclasses.replace(self, **fields)
        validation = job.validation and job.validation.carrying(job.rest)
        return dataclasses.replace(
            job, problem=job.problem.carrying(job.rest), validation=validation
        )

    def recorded_trees(self, state: State) -> dict:
        """What `record` gives for a state, which it sees with the whole model."""
        return self.record(join_start(unpack_keys(state), self.rest)) if self.record else {}

    def recorded(self, state: State) -> dict[str, Array]:
        """The same as columns of the history, one for each array."""
        return columns_of(self.recorded_trees(state))

    @property
    def checks_each_step(self) -> bool:
        """Whether every step's own report is a check, so that none needs another gradient."""
        return self.check_every is None

    @property
    def share(self) -> float:
        """The share of the samples that one step sees."""
        return 1.0 if self.batch_size is None else self.batch_size / (self.problem.samples or 1)

    @property
    def is_stochastic(self) -> bool:
        """Whether steps see other data than those on which the run is evaluated."""
        return self.batch_size is not None or self.problem.redraw_every is not None

    def draw_at(self, count: Array) -> Array:
        """The number of the draw, of samples or of new data, that a step sees."""
        return count // (self.problem.redraw_every or 1)

    def batch_at(self, count: Array) -> Problem:
        """The problem on the data of one step."""
        problem = self.problem
        if problem.redraw_every is not None:
            problem = problem.redrawn(jax.random.fold_in(as_key(self.key), self.draw_at(count)))
        if self.batch_size is None:
            return problem
        number, seed, samples = self.key[0], self.key[1], problem.samples or 0
        return problem.batch(ORDERS[self.batches](seed, number, count, samples, self.batch_size))


def make_job(
    problem: Problem,
    method: Method,
    steps: Any,
    key: Any,
    *,
    rest: Rest | None,
    batch_size: int | None,
    batches: str,
    validation: Any,
    patience: int | None,
    target: Any,
    gradient_tolerance: Any,
    work: Any,
    check_every: int | None,
    record: Callable[[Any], dict] | None,
) -> Job:
    """Check the options that `run` and `train` share, and fill in their defaults."""
    problem, method = problem.carrying(rest), as_method(method)
    choose("way to draw batches", batches, ORDERS)
    require_record(record)
    counts = {"batch_size": batch_size, "patience": patience, "check_every": check_every}
    for name, count in counts.items():
        if count is not None:
            require_count(name, count)
    if check_every is not None and check_every >= 2**31:
        raise InputError("check_every must be below 2**31.")
    if patience is not None and validation is None:
        raise InputError("patience watches the validation loss, so give validation=(x, y).")
    if batch_size is not None and problem.samples is None:
        raise InputError("Only a supervised problem has samples to draw minibatches from.")
    if batch_size is None and batches == "independent":
        raise InputError("Give a batch_size, which says how many samples each step draws.")

    samples = problem.samples or 0
    if batch_size is not None and (batch_size < samples or batches == "independent"):
        batch_size, interval = int(batch_size), check_every or steps_per_epoch(samples, batch_size)
    else:
        batch_size, interval = None, check_every or 1
    rules = Rules(
        target=_criterion("target", target, never=-math.inf, least=-math.inf),
        gradient_tolerance=_criterion("gradient_tolerance", gradient_tolerance, never=-1.0),
        work=_criterion("work", work, never=math.inf),
        patience=_criterion("patience", patience, never=math.inf),
    )
    same_data = batch_size is None and problem.redraw_every is None
    every = None if interval == 1 and same_data else np.int32(interval)
    validation = as_validation(validation, problem)
    job = Job(problem, method, validation, rules, steps, key, every, batch_size, record)
    return job.replace(rest=rest, batches=batches)


def key_words(keys: Any) -> Any:
    """Random keys as `Job` holds them. `jax.random.key(s)` stands for run 0 under seed s."""
    words = jax.random.key_data(keys) if is_key(keys) else keys
    if getattr(words, "dtype", None) != np.uint32 or not np.ndim(words):
        raise InputError(f"A key must come from jax.random.key, unlike {keys!r:.60}.")
    return words[..., -2:]


def model_of(given: Tree | State) -> Tree:
    """The model in a start, which is either a model or a method's state."""
    return given.params if isinstance(given, State) else given


def split_start(
    problem: Problem, given: Tree | State, dtype: Any = None, many: bool = False
) -> tuple[Tree | State, Rest | None, Any]:
    """`split_for` training, of a model or of the one in a method's state."""
    require_problem(problem)
    weights, rest, loss = split_for(problem, model_of(given), dtype, many, training=True)
    if not size_of(weights):
        raise InputError("The start has no weights to train.")
    start = dataclasses.replace(given, params=weights) if isinstance(given, State) else weights
    return start, rest, loss


def join_start(start: Tree | State, rest: Rest | None) -> Any:
    """The inverse of `split_start`."""
    if isinstance(start, State):
        return dataclasses.replace(start, params=join(start.params, rest))
    return join(start, rest)


def join_result(result: Any, rest: Rest | None) -> Any:
    """A run's result with whole models in place of its weights."""
    result = dataclasses.replace(result, state=unpack_keys(result.state))
    names = ("params", "best_params", "state")
    return dataclasses.replace(result, **{n: join_start(getattr(result, n), rest) for n in names})


def check_start(job: Job, start: Tree) -> None:
    """Refuse another method's state."""
    if not isinstance(start, State):
        return
    if _shapes(jax.eval_shape(job.method.init, job.problem, start.params)) != _shapes(start):
        raise InputError(f"This state is not {job.method.name}'s; start from its .params instead.")


def _shapes(state: State) -> tuple[str, list]:
    return outline(state), [np.shape(leaf) for leaf in jax.tree.leaves(state)]


def _criterion(name: str, given: Any, never: float, least: float = 0) -> Any:
    if given is None:
        return never
    if is_traced(given):
        return given
    numbers = np.asarray(given)
    if numbers.dtype.kind not in "iuf" or not np.all(numbers >= least):
        wanted = "a number, 0 or more" if least == 0 else "a number"
        raise InputError(f"{name} must be {wanted}, not {given!r:.60}.")
    return numbers


def as_validation(validation: Any, problem: Problem) -> Problem | None:
    """A held-out problem, from itself or from a pair (x, y)."""
    if validation is None or isinstance(validation, Problem):
        return validation
    if isinstance(validation, tuple | list) and len(validation) == 2 and hasattr(problem, "on"):
        return problem.on(*validation)
    raise InputError("validation must be a problem or, for a supervised one, a pair (x, y).")
