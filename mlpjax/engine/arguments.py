"""A driver's arguments, checked and cast to its precision."""

import dataclasses
from typing import Any

import jax
import numpy as np

from mlpjax.base.errors import InputError, require_count
from mlpjax.base.models import split, weights_of
from mlpjax.base.precision import computing_in, long_as_floats
from mlpjax.base.programs import (
    digest_of,
    equations,
    holds_user_code,
    is_traced,
    lasting,
    trace,
    version,
)
from mlpjax.base.trees import Tree, dtype_of, is_floating, is_key, stack
from mlpjax.loop.job import Job, join_start, key_words, model_of
from mlpjax.optim import State
from mlpjax.optim.optax_adapter import FromOptax
from mlpjax.problem import Problem
from mlpjax.problem.base import require_problem


@dataclasses.dataclass(frozen=True, eq=False)
class Repeated:
    """`rows[which]`, made only a block at a time, as many runs may share a few large tables."""

    rows: np.ndarray
    which: np.ndarray

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, index: Any) -> Any:
        which = self.which[index]
        return Repeated(self.rows, which) if isinstance(index, slice) else self.rows[which]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.rows[self.which], dtype)


def as_numpy(tree: Tree) -> Tree:
    """Every leaf as a NumPy array, but for random keys, which NumPy cannot hold."""
    return jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.asarray(leaf), tree)


def host_view(tree: Tree, dtype: np.dtype) -> Tree:
    """A tree as NumPy, with its floating leaves in `dtype`.

    Each array is a new view, because JAX remembers the precision in which it once met an array.
    """

    def view(leaf: Any) -> Any:
        return leaf if is_key(leaf) else np.asarray(leaf, dtype if is_floating(leaf) else None)[...]

    require_concrete(tree)
    return jax.tree.map(view, tree if dtype == np.float64 else long_as_floats(tree))


def require_concrete(tree: Tree) -> None:
    """Refuse to be traced."""
    if is_traced(tree):
        raise InputError("Drivers run on the host; inside jit, vmap or grad, use mj.run.")


def as_weights(params: Tree, dtype: np.dtype) -> Tree:
    """A model's weights as NumPy arrays of `dtype`."""
    require_concrete(params)
    return jax.tree.map(lambda leaf: np.array(leaf, dtype), weights_of(model_of(params)))


def as_start(given: Tree, dtype: np.dtype) -> Tree:
    """Weights or a method's state, as NumPy."""
    return host_view(given, dtype) if isinstance(given, State) else as_weights(given, dtype)


def as_population(given: Tree | State) -> Tree | State:
    """One start as a population of one."""
    weights, rest = split(model_of(given))
    start = dataclasses.replace(given, params=weights) if isinstance(given, State) else weights
    one = (as_start(start, np.dtype(float)), rest)
    return join_start(*jax.tree.map(lambda leaf: leaf[None], one))


def step_limits(steps: Any) -> np.ndarray:
    """The most steps of all runs, or of each."""
    for limit in np.unique(steps).tolist() if np.ndim(steps) else [steps]:
        require_count("steps", limit, 0)
        if limit >= 2**31:
            raise InputError("steps must be below 2**31.")
    return np.asarray(steps, np.int32)


def run_keys(keys: Any, seed: int, runs: int) -> np.ndarray:
    """Each run's key as a job holds it; by default, its number and the seed."""
    require_count("seed", seed, 0)
    if seed >= 2**32:
        raise InputError("Choose a seed below 2**32.")
    if keys is None:
        return np.stack([np.arange(runs), np.full(runs, seed)], axis=1).astype(np.uint32)
    words = np.asarray(key_words(keys)).reshape(-1, 2)
    if seed or len(words) != runs:
        raise InputError(f"keys must hold a key for each of the {runs} starts, in place of a seed.")
    return words


def count_runs(many: Tree) -> int:
    """The length of a population's leading axis."""
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(split(model_of(many)))}
    if lengths == {(0,)}:
        raise InputError("This population has no runs: its leading axis is empty.")
    if len(lengths) != 1 or () in lengths:
        raise InputError(
            "Every array of a population needs the same leading axis of runs, "
            "as from init(key, net, runs=...)."
        )
    return lengths.pop()[0]


def per_run(tree: Tree, runs: int, dtype: np.dtype) -> Tree:
    """Numbers of shape () or (runs,), all as (runs,), so that a sweep needs no new compilation."""

    def spread(path: tuple, leaf: Any) -> np.ndarray:
        if np.shape(leaf) not in ((), (runs,)):
            raise InputError(
                f"{jax.tree_util.keystr(path).lstrip('.')} has shape {np.shape(leaf)}; it must be "
                f"one number, or one for each of the {runs} starts."
            )
        return np.broadcast_to(np.asarray(leaf, dtype), (runs,))

    require_concrete(tree)
    return jax.tree.map_with_path(spread, tree)


def as_problem(problem: Problem, params: Tree, dtype: np.dtype) -> Problem:
    """The problem with its data in `dtype`, once it is known to compute in that type."""
    require_problem(problem)
    problem = host_view(problem, dtype)
    with computing_in(dtype):
        require_precision(problem, params)
    return problem


def own_problems(given: dict[str, Any], runs: int, dtype: np.dtype) -> dict[str, Problem]:
    """Those of some arguments that are lists with a problem for each run, stacked."""

    def stacked(name: str) -> Problem:
        distinct, which = distinct_problems(name, given[name], runs, dtype)
        return jax.tree.map(lambda leaf: Repeated(leaf, which), distinct)

    return {
        name: stacked(name)
        for name, value in given.items()
        if isinstance(value, list) and value and all(isinstance(p, Problem) for p in value)
    }


def distinct_problems(
    name: str, problems: list[Problem], runs: int, dtype: np.dtype
) -> tuple[Problem, np.ndarray]:
    """The different problems of a list, stacked, and the place of each run's among them."""
    if len(problems) != runs:
        raise InputError(f"There are {runs} starts, but the {name} list has {len(problems)}.")
    _, firsts, which = np.unique(list(map(id, problems)), return_index=True, return_inverse=True)
    for place in firsts:
        require_problem(problems[place])
    try:
        return stack([host_view(problems[place], dtype) for place in firsts]), which
    except ValueError as error:
        raise InputError(f"All in the {name} list need the same model, loss and shapes.") from error


def version_of(job: Job, params: Tree, loss: Any) -> str:
    """A digest of what the user's functions in a job compute now; empty if there are none.

    `loss` is the trace of its data loss. Tracing is most of what a brief job costs, so only what
    that trace cannot show is traced here.
    """
    if not holds_user_code(job):
        return ""
    # A derivative rule of its own can change while the loss stays as it is.
    has_rules = loss and any(e.primitive.name.startswith("custom_") for e in equations(loss.jaxpr))

    def probe(job: Job, params: Tree) -> list:
        problem, method, found = job.problem, job.method, list[Any]()
        if has_rules:
            found.append(problem.loss_and_gradient(params))
        if holds_user_code(job.validation):
            found.append(job.validation.data_loss(params))  # type: ignore[union-attr]
        if type(method) is FromOptax and holds_user_code(method):
            found.append(method.dry_step(params))
        # A user's own kind of problem may have its own curvature and batches, which a step meets.
        if holds_user_code(type(problem), type(method) is FromOptax or method):
            state = method.resume(problem, method.init(problem, params))
            found += [
                problem.loss_and_gradient(params),
                method.step(job.batch_at(state.count), state),
            ]
        if job.record is not None:
            found.append(job.recorded(method.init(problem, params)))
        return found

    versions = [str(version(probe, job, params)), str(loss and digest_of(loss))]
    return "".join(map(lasting, versions)) + "".join(v.removeprefix(lasting(v)) for v in versions)


def require_precision(problem: Problem, params: Tree) -> None:
    """A cast to float32 inside a float64 run would quietly cap the accuracy at seven digits."""
    if dtype_of(params) != np.float64 or not holds_user_code(problem):
        return
    for equation in equations(trace(type(problem).loss, problem, params).jaxpr):
        if equation.params.get("new_dtype") == np.float32:
            source: Any = equation.invars[0].aval
            if source.dtype == np.float64 and not source.weak_type:
                raise InputError(
                    "The function casts to float32 inside a float64 run; "
                    "remove the cast, or use dtype='float32'."
                )
