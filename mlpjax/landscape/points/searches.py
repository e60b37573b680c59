"""Populations of searches on one surface, from rows of starts to rows of end points."""

import contextlib
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mlpjax import optim
from mlpjax.base.errors import require_count
from mlpjax.base.trees import Tree, dtype_of, norm, record
from mlpjax.engine import train_many
from mlpjax.engine.plans import one_layout
from mlpjax.landscape.points.finders import ANY_INDEX, EigenvectorFollowing, RootFinder
from mlpjax.landscape.surface import Surface, as_rows, surface_and_starts
from mlpjax.optim.method import Hyperparameter, Info, Method, State
from mlpjax.problem import Problem
from mlpjax.problem.base import require_dense

POLISHED, NEARLY = 1e-10, 1e-5
"""The gradient at a critical point, and close beside one, as shares of a typical gradient."""
AT_ROUNDING = 1e-12
"""A root finder or a descent has arrived at this share, and has no more digits to gain."""
REACH = 0.2
"""The longest first step of eigenvector following, as a share of a typical start's length."""
FULL_STRIDE = 1e-3
"""A search whose last step is above this share of that length was not coming to rest."""
POLISH_STEPS = 40
FLOW_STEPS = 2000
LEAST_PATIENCE, PATIENCES = 16, 12
"""A search may go without progress for so many steps, or for one in so many of its budget."""
BOLD_SHARE, BOLD_REACH = 0.6, 3
"""A bold search turns careful after this share of its steps. Till then its reach is longer."""
NUDGE, MOST_NUDGED = 0.1, 64
"""A typical gradient is found this share of a typical length away from up to so many starts."""


@record
class ImpatientState(State):
    inner: Any
    lowest: Array  # the lowest loss so far, and the lowest norm of the gradient
    waited: Array  # the steps that were accepted since either fell
    stride: Array  # the length of the last step


@record
class Impatient(Method):
    """A search that is given up once neither its loss nor its gradient falls any more.

    It is then climbing away or going in circles. A search that is over reports a gradient of zero.
    That ends it without the loop's test of convergence, since its end gets a verdict anyway.
    """

    method: Method
    patience: Hyperparameter
    name: ClassVar[str] = "search"

    @property
    def dense(self) -> bool:  # type: ignore[override]
        """Whether a step forms the Hessian."""
        return self.method.dense

    def init(self, problem: Problem, params: Tree) -> ImpatientState:
        inner, zero = self.method.init(problem, params), jnp.zeros((), dtype_of(params))
        return ImpatientState(
            inner.params, inner.count, inner, zero + jnp.full(2, jnp.inf), zero, zero
        )

    def step(self, problem: Problem, state: ImpatientState) -> tuple[ImpatientState, Info]:
        inner, info = self.method.step(problem, state.inner)
        now = jnp.stack([info.loss, info.gradient_norm])
        waited = jnp.where(info.accepted, state.waited + 1, state.waited)
        waited = jnp.where(jnp.any(now < state.lowest), 0, waited)
        lost = info.step_norm <= jnp.finfo(now.dtype).eps * norm(state.params)
        over = info.done | lost | (waited >= self.at(state).patience)
        lowest = jnp.minimum(now, state.lowest)
        after = ImpatientState(inner.params, inner.count, inner, lowest, waited, info.step_norm)
        return after, info._replace(gradient_norm=jnp.where(over, 0, info.gradient_norm))


class Ends(NamedTuple):
    """Where searches stopped, the gradient's norm there, their steps, and the last one's length."""

    w: np.ndarray
    slope: np.ndarray
    steps: np.ndarray
    stride: np.ndarray


@dataclasses.dataclass(frozen=True)
class Searcher:
    """Searches for critical points on one surface.

    Attributes:
        length, slope: the typical size of the first starts, and of the gradient there. They are
            the scales against which a distance or a gradient is called small.
    """

    surface: Surface
    length: float
    slope: float
    steps: int
    block_size: int | None

    def solve(self, starts: np.ndarray, bold: Any = True) -> np.ndarray:
        """Seek critical points of any index. Even `bold` searches end with careful steps."""
        arrived, first = AT_ROUNDING * self.slope, math.ceil(BOLD_SHARE * self.steps)
        finder = RootFinder(self.length * np.where(bold, BOLD_REACH, 1), np.where(bold, 1, 0))
        ends, slopes, *_ = self.run(finder, starts, first, arrived / 100)
        left = slopes > arrived
        careful = self.run(RootFinder(self.length), ends[left], self.steps - first, arrived / 100)
        ends[left], slopes[left] = careful.w, careful.slope
        # H² loses half the digits that H has, so soft directions may need Newton's own steps.
        nearly = (slopes > arrived) & (slopes <= NEARLY * self.slope)
        ends[nearly] = self.polish(ends[nearly])
        return ends

    def seek(self, starts: np.ndarray, index: Any) -> np.ndarray:
        """Seek critical points of one index, or of one for each start.

        A search that was given up in full stride on a slope has no end to judge, and gives NaN.
        """
        ends = self.follow(starts, index, self.steps)
        adrift = (ends.slope > NEARLY * self.slope) & (ends.stride > FULL_STRIDE * self.length)
        return np.where(adrift[:, None], np.nan, ends.w)

    def follow(self, starts: np.ndarray, index: Any, steps: Any) -> Ends:
        """Eigenvector following for so many steps. With index 0 it is training."""
        return self.run(EigenvectorFollowing(index, REACH * self.length), starts, steps)

    def polish(self, points: np.ndarray, index: int = ANY_INDEX) -> np.ndarray:
        """Take points that are nearly critical the rest of the way, to rounding."""
        return self.follow(points, index, POLISH_STEPS).w

    def flow(self, starts: np.ndarray) -> np.ndarray:
        """Where steepest descent ends."""
        ends = self.run(optim.gradient_flow(), starts, FLOW_STEPS, AT_ROUNDING * self.slope)
        return self.polish(ends.w, 0)

    def run(self, method: Method, starts: np.ndarray, steps: Any, tolerance: float = 0.0) -> Ends:
        """One search from each row. `steps` and the method's numbers may be one for each."""
        if not len(starts):
            return Ends(starts, *np.zeros((3, 0)))
        problem, many = self.surface.problem, self.surface.tree(starts)
        search = Impatient(method, max(self.steps // PATIENCES, LEAST_PATIENCE))
        options: dict[str, Any] = {"history_size": 2, "block_size": self.block_size}
        # A matrix-free search is mostly alone and long, so idle lanes would cost it too much.
        with one_layout() if method.dense else contextlib.nullcontext():
            runs = train_many(problem, search, many, steps, gradient_tolerance=tolerance, **options)
        slopes = runs.history["gradient_norm"][:, -1]
        return Ends(as_rows(runs.params), slopes, runs.steps, runs.state.stride)


def searcher_for(
    problem: Problem, many: Tree, steps: int, block_size: int | None
) -> tuple[Searcher, np.ndarray]:
    """A searcher scaled to a population of starts, and those starts as rows."""
    surface, starts = surface_and_starts(problem, many)
    require_dense("A search for critical points", surface.like)
    require_count("steps", steps)
    return searcher_on(surface, starts, steps, block_size), starts


def searcher_on(
    surface: Surface, starts: np.ndarray, steps: int, block_size: int | None = None
) -> Searcher:
    """A searcher scaled to some rows of weights."""
    length = _typical(np.linalg.norm(starts, axis=1))
    # Beside the starts and not at them, since they may be critical points already.
    some = starts[:MOST_NUDGED]
    nudges = np.random.default_rng(0).normal(size=some.shape) / surface.size**0.5
    slopes = np.linalg.norm(surface.gradient(some + NUDGE * length * nudges), axis=1)
    return Searcher(surface, length, _typical(slopes), steps, block_size)


def _typical(sizes: np.ndarray) -> float:
    usable = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(usable)) if len(usable) else 1.0
