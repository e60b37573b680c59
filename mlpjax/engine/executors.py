"""A function of one run, for many runs: on the compiler if it suits that, or else on XLA."""

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import jax
import numpy as np

from mlpjax.base import programs
from mlpjax.base.devices import describe_device, on_cpu, workers
from mlpjax.base.errors import InputError, require_count
from mlpjax.base.precision import computing_in, float_type
from mlpjax.base.trees import Tree, take
from mlpjax.compiler import Kernel, Rows, Target, Unsupported, target_for
from mlpjax.compiler.gpu_launch import DriverError, GpuKernel
from mlpjax.compiler.referee import Telling
from mlpjax.engine import cards, plans
from mlpjax.engine.arguments import Repeated, as_numpy
from mlpjax.engine.blocks import Blocks
from mlpjax.engine.plans import Plan, Traced


class Executor(Protocol):
    """`function(shared, one_run)` for some rows of `own`, written to the same rows of `into`.

    Attributes:
        together: how many runs are computed at once, and so wait for each other.
    """

    computed_on: str
    together: int

    def __call__(self, shared: Tree, own: Tree, rows: np.ndarray, into: Tree) -> None: ...

    def fetch(self, results: Tree) -> None:
        """Bring some arrays of `into` up to date. Until then a GPU may keep them to itself."""


class Compiled:
    """The executor that launches a kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.together = kernel, kernel.width
        self.computed_on = f"{describe_device()}: compiled, with {kernel.layout}."

    def __call__(self, shared: Tree, own: Tree, rows: np.ndarray, into: Tree) -> None:
        inputs = [
            Rows(leaf.rows, leaf.which[rows]) if isinstance(leaf, Repeated) else Rows(leaf, rows)
            for leaf in jax.tree.leaves(own)
        ]
        results = [Rows(leaf, rows) for leaf in jax.tree.leaves(into)]
        self.kernel(jax.tree.leaves(shared), inputs, results, workers())

    def fetch(self, results: Tree) -> None:
        """They are on the host already."""


def executor_for(
    traced: Traced,
    plan: Plan,
    shared: Tree,
    own: Tree,
    longer: Iterable[Tree] = (),
    telling: Telling | None = None,
) -> Executor:
    """The executor for a function. A new kernel is first checked against XLA on these arguments.

    On a GPU it must also be faster. If they are too brief to time, `longer` has other `shared`.
    """
    xla = functools.partial(Blocks, traced, plan)
    try:
        if plan.unsuited:
            raise Unsupported(plan.unsuited)
        if on_cpu():
            kernel = _kernel(traced, target_for(plan.dtype, plan.many, plan.team), plan.is_long)
        else:
            kernel = cards.kernel_for(traced, plan)
        if isinstance(kernel, str):
            raise Unsupported(kernel)
        _require_agreement(kernel, plan, shared, own, telling)
        if not isinstance(kernel, GpuKernel):
            return Compiled(kernel)
        if not cards.is_faster(kernel, xla, own, [shared, *longer]):
            raise Unsupported("it was faster than the compiled kernel")
        return cards.OnCards(kernel, xla)
    except (Unsupported, DriverError) as reason:
        return xla(str(reason))


def _require_agreement(
    kernel: Kernel, plan: Plan, shared: Tree, own: Tree, telling: Telling | None
) -> None:
    first = jax.tree.map(lambda leaf: np.asarray(leaf[:8]), own)
    with computing_in(plan.dtype):
        if not kernel.passes(jax.tree.leaves(shared), jax.tree.leaves(first), telling):
            warnings.warn(DISAGREEMENT, RuntimeWarning, stacklevel=3)
            raise Unsupported("the compiled kernel disagreed with it")


DISAGREEMENT = (
    "A compiled kernel disagreed with XLA, so these runs are left to XLA. That is slower, and "
    "their results are not affected. Rounding alone can cause it where units saturate or "
    "eigenvalues tie; otherwise please report it."
)


@functools.lru_cache(maxsize=256)
def _kernel(traced: Traced, target: Target, is_long: bool) -> Kernel | str:
    """A kernel, or why there is none."""
    try:
        lanes = target.sum_lanes * target.pieces
        reference = functools.partial(traced.reference, is_long, lanes)
        return Kernel(traced.jaxpr(lanes), traced.shared_count, target, reference)
    except Unsupported as reason:
        return str(reason)


def map_runs(
    function: Callable,
    shared: tuple,
    own: tuple,
    block_size: int | None = None,
    dtype: Any = "float64",
) -> Tree:
    """`function(*shared, *one_run)` for every run along the leading axis of `own`, as NumPy.

    This is `vmap` on every core or device, and through the compiler if there is enough to do. Pass
    the same function object each time, and it compiles once, or again when what it computes has
    changed. `block_size` is as in `train_many`.
    """
    own, dtype, version = as_numpy(own), float_type(dtype), ""
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(own)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise InputError("Every array in own needs the same leading axis, of one run or more.")
    if block_size is not None:
        require_count("block_size", block_size)
    with computing_in(dtype):
        if programs.holds_user_code(function, shared, own):
            version = str(programs.version(function, *shared, *take(own, 0)))
    traced = Traced.of(_unpacking(function), shared, own, dtype, version)
    runs = len(jax.tree.leaves(own)[0])
    return all_results(traced, plans.for_function(traced, runs, block_size), shared, own)


def all_results(traced: Traced, plan: Plan, shared: Tree, own: Tree) -> Tree:
    """A function's results for all the runs, along a leading axis."""
    runs = len(jax.tree.leaves(own)[0])
    results = jax.tree.map(lambda a: np.empty((runs, *a.shape), a.dtype), traced.results())
    executor = executor_for(traced, plan, shared, own)
    executor(shared, own, np.arange(runs), results)
    executor.fetch(results)
    return results


@functools.lru_cache(maxsize=256)
def _unpacking(function: Callable) -> Callable:
    return lambda shared, own: function(*shared, *own)
