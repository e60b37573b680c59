"""A problem as NumPy functions of flat vectors, for analysis on the host."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlpjax.base import programs
from mlpjax.base.devices import on_cpu
from mlpjax.base.errors import InputError
from mlpjax.base.models import Rest, join, pick, split, weights_of
from mlpjax.base.precision import computing_in
from mlpjax.base.trees import Tree, is_key, shaped_like, size_of, take
from mlpjax.engine import Run
from mlpjax.engine.arguments import as_problem, as_weights, count_runs, require_concrete
from mlpjax.nets.losses import cross_entropy
from mlpjax.nets.mlp import MLP
from mlpjax.nets.symmetry import symmetry_directions
from mlpjax.problem import MLPProblem, Problem, net_of, on_weights
from mlpjax.problem.base import flat_loss_and_gradient, require_problem
from mlpjax.problem.inspection import question_start

EPS = float(np.finfo(float).eps)
BLOCK_ROWS, BLOCK_NUMBERS = 64, 2**17
"""One call of a compiled program takes at most so many points, and entries of their Hessians."""
LEAST_OPTIMISED_FLOPS = 5e4
"""Even unoptimised code finds a cheaper Hessian in less time than the host takes to judge it."""


@dataclasses.dataclass(frozen=True)
class Surface:
    """The loss over vectors in the ravel order of `like`, computed in the precision of `like`.

    Each function takes one vector, or a matrix with a point in each row.

    Attributes:
        like: weights alone. The problem already holds the `rest` of the model.
        problems: if the runs have several problems, all of them, stacked. A function's `runs` then
            says which of them each row belongs to.
    """

    problem: Problem
    like: Tree
    rest: Rest | None = None
    problems: Problem | None = None

    @functools.cached_property
    def dtype(self) -> np.dtype:
        """The precision of the arithmetic."""
        return jax.tree.leaves(self.like)[0].dtype

    @functools.cached_property
    def size(self) -> int:
        """How many parameters there are."""
        return size_of(self.like)

    @functools.cached_property
    def net(self) -> MLP | None:
        """The model, if it is an MLP and so has known symmetries."""
        return net_of(self.problem, self.like)

    @property
    def decay(self) -> np.ndarray:
        """The weight penalty's l2, or each problem's."""
        problem = self.problems or self.problem
        return np.asarray(getattr(problem, "l2", 0), float)

    @property
    def rigid(self) -> bool:
        """Whether weight decay rules out the symmetries that change Σw²."""
        return bool(np.any(self.decay > 0))

    @functools.cached_property
    def lower_bound(self) -> np.ndarray:
        """The problem's lower bound, or each one's."""
        with computing_in(self.dtype):
            if self.problems is None or not jax.tree.leaves(self.problems):
                return np.asarray(self.problem.lower_bound, float)
            return np.asarray(jax.vmap(lambda one: one.lower_bound)(self.problems), float)

    def loss(self, w: np.ndarray, runs: Any = 0) -> Any:
        """The loss at w."""
        return self.loss_and_gradient(w, runs)[0]

    def gradient(self, w: np.ndarray, runs: Any = 0) -> np.ndarray:
        """The gradient at w."""
        return self.loss_and_gradient(w, runs)[1]

    def loss_and_gradient(self, w: np.ndarray, runs: Any = 0) -> tuple[Any, np.ndarray]:
        """Both, for the price of one."""
        loss, gradient = self.evaluate(flat_loss_and_gradient, w, runs)
        return loss if np.ndim(w) > 1 else float(loss), gradient

    def hessian(self, w: np.ndarray, runs: Any = 0) -> np.ndarray:
        """The Hessian at w."""
        return self.evaluate(_hessian, w, runs)

    def symmetries(self, w: np.ndarray) -> np.ndarray:
        """The tangents at w of the model's known continuous symmetries, one to a row."""
        if self.net is None:
            return np.zeros((*w.shape[:-1], 0, self.size))
        logits = isinstance(self.problem, MLPProblem) and self.problem.measure is cross_entropy
        return symmetry_directions(
            self.net, self.tree(w), logits or self.net.head.name == "softmax"
        )

    def tree(self, w: np.ndarray) -> Tree:
        """w in the structure of the weights."""
        return as_tree(self.like, w)

    def model(self, w: np.ndarray) -> Tree:
        """The whole model, with w as its weights."""
        return as_tree(join(self.like, self.rest), w, self.rest and self.rest.constants)

    @functools.cached_property
    def columns(self) -> np.ndarray:
        """Where w lies in a model's `as_vector`, which also has any frozen arrays."""
        whole = join(self.like, self.rest)
        numbered = as_tree(whole, np.arange(len(as_vector(whole))))
        return as_vector(split(numbered, self.rest.constants if self.rest else None)[0]).astype(int)

    @functools.cached_property
    def _on_device(self) -> tuple[Problem, Tree]:
        with computing_in(self.dtype):
            return jax.device_put((self.problems or self.problem, self.like))

    @functools.cached_property
    def version(self) -> str:
        """A digest of what the user's code in the problem computes; empty if there is none."""
        if not programs.holds_user_code(self.problem):
            return ""
        with computing_in(self.dtype):
            w = as_vector(self.like).astype(self.dtype)
            return str(programs.version(flat_loss_and_gradient, self.problem, self.like, w))

    @functools.cached_property
    def _slight(self) -> bool:
        """Only an MLP's cost is known for certain: another model may hide a long loop."""
        known = on_cpu() and isinstance(self.problem, MLPProblem)
        return known and self.problem.costs(self.like).hessian < LEAST_OPTIMISED_FLOPS

    def evaluate(self, function: Callable, w: np.ndarray, runs: Any = 0) -> Any:
        """`function(problem, like, w)` at each point, with its arrays in NumPy's float64.

        A verdict makes hundreds of brief calls, on ever fewer points. So that they need only one
        compilation, the program has room for a block of rows, and is told how many are filled.
        """
        with np.errstate(over="ignore"):
            rows = np.reshape(w, (-1, self.size)).astype(self.dtype)
        runs = np.broadcast_to(np.asarray(runs, np.int32), np.shape(w)[:-1]).ravel()
        room = max(min(BLOCK_NUMBERS // self.size**2, BLOCK_ROWS), 1)
        in_turn = _in_turn(function, self.problems is not None)
        program, blocks = programs.compiled(in_turn, self.version, self._slight), []
        with computing_in(self.dtype):
            for start in range(0, max(len(rows), 1), room):
                filled = min(room, len(rows) - start)
                block = np.zeros((room, self.size), self.dtype), np.zeros(room, np.int32)
                block[0][:filled], block[1][:filled] = rows[start:][:room], runs[start:][:room]
                blocks.append(program(*self._on_device, *block, np.int32(filled)))

        def joined(*parts: jax.Array) -> np.ndarray:
            whole = np.concatenate([np.asarray(part) for part in parts], dtype=float)[: len(rows)]
            return whole.reshape(np.shape(w)[:-1] + whole.shape[1:])

        return jax.tree.map(joined, *blocks)


def surface_of(problem: Problem, params: Tree) -> Surface:
    """Check a driver's arguments, and put them in float64."""
    require_problem(problem)
    _refuse_run(params)
    with computing_in(dtype := np.dtype(float)):
        question_start(problem, params)
        problem, weights, rest = on_weights(problem, params, dtype)
    weights = as_weights(weights, dtype)
    return Surface(as_problem(problem, weights, dtype), weights, rest)


def surface_and_starts(problem: Problem, many: Tree) -> tuple[Surface, np.ndarray]:
    """`surface_of` for a population, which comes back with one start in each row."""
    _refuse_run(many)
    require_concrete(many)
    count_runs(many)
    starts = as_rows(many)
    if not np.isfinite(starts).all():
        raise InputError("A start holds NaN or infinity; leave out the runs that diverged.")
    surface = surface_of(problem, pick(many, 0))
    if surface.rest is not None:
        _require_alike(split(many, surface.rest.constants)[1].arrays)  # type: ignore[union-attr]
    return surface, starts[:, surface.columns]


def as_vector(model: Tree) -> np.ndarray:
    """A model's weights as one float64 vector, in ravel order."""
    leaves = jax.tree.leaves(weights_of(model))
    return np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)


def as_rows(many: Tree) -> np.ndarray:
    """A population's weights as a float64 matrix, with a row for each member."""
    weights, rest = split(many)
    _require_alike(jax.tree.leaves(rest))
    leaves = [np.reshape(leaf, (len(leaf), -1)) for leaf in jax.tree.leaves(weights)]
    return np.concatenate(leaves, axis=1, dtype=float)


def as_tree(like: Tree, w: np.ndarray, slots: Any = None) -> Tree:
    """The inverse of `as_vector` and of `as_rows`. Every member gets the rest of `like`."""
    weights, rest = split(like, slots)
    if w.ndim > 1:
        rest = jax.tree.map(lambda leaf: leaf[None][np.zeros(w.shape[:-1], int)], rest)
    return join(shaped_like(weights, w), rest)


def require_one_surface(*models: Tree) -> None:
    """Refuse models that differ in more than their weights."""
    arrays = [jax.tree.leaves(split(model)[1]) for model in models]
    _require_alike(itertools.zip_longest(*arrays))


def _refuse_run(given: Any) -> None:
    if isinstance(given, Run):
        raise InputError("This takes weights, and not a Run; give its .params or .best_params.")


def _require_alike(groups: Iterable) -> None:
    """Random keys may differ, and the first model's are used."""
    for group in groups:
        if not is_key(group[0]) and not all(np.array_equal(group[0], each) for each in group):
            raise InputError(
                "These models differ in more than their weights, for instance in a mask or in "
                "batch statistics, so each has a landscape of its own."
            )


@functools.cache
def _in_turn(function: Callable, own_problems: bool) -> Callable:
    """A function of one point, as a loop over the filled rows of a block."""

    def loop(problem: Problem, like: Tree, rows: Any, runs: Any, filled: Any) -> Tree:
        @jax.jit  # so that its shapes and the loop share one trace
        def at(row: jax.Array) -> Tree:
            return function(take(problem, runs[row]) if own_problems else problem, like, rows[row])

        def write(row: jax.Array, results: Tree) -> Tree:
            return jax.tree.map(lambda column, new: column.at[row].set(new), results, at(row))

        shapes = jax.eval_shape(at, filled)
        empty = jax.tree.map(lambda one: jnp.zeros((len(rows), *one.shape), one.dtype), shapes)
        return jax.lax.fori_loop(np.int32(0), filled, write, empty)

    return loop


def _hessian(problem: Problem, like: Tree, w: jax.Array) -> jax.Array:
    return problem.hessian(shaped_like(like, w))
