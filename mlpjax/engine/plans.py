"""How a population is laid out. It follows from shapes alone, so that a seed always repeats."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxprs_in_params

from mlpjax.base.devices import device_bytes, on_cpu
from mlpjax.base.precision import computing_in
from mlpjax.base.programs import prepared
from mlpjax.base.trees import Tree, size_of
from mlpjax.compiler.gpu import MOST_THREADS
from mlpjax.compiler.gpu_layouts import WARP
from mlpjax.compiler.referee import Reference
from mlpjax.curvature.chunks import CHUNK_NUMBERS, fixed_tile, small_chunks
from mlpjax.engine.sample_shards import mesh_of
from mlpjax.loop.job import Job
from mlpjax.problem.work import Costs, eigh_flops

MOST_WEIGHTS = 20_000
"""Beyond this a kernel's sums leave a core's cache, and XLA's matrix products are faster."""
MOST_DATA = 2**22
"""On the full batch a kernel keeps up to four copies of these numbers on each core. XLA has one."""
WIDEST_VECTOR = 64
"""In bytes. Plans count with this on every processor, so that all choose the same layout."""
FEWEST_FOR_LANES = 4
"""Fewer runs would leave most of a vector empty."""
WAITING = 0.85
"""Runs in lanes lose a little by waiting for the slowest of them."""
GRADIENT_FLOPS = 6
"""For each weight and sample. This gives any problem a number of samples."""
STEP_SAMPLES, DENSE_STEP_SAMPLES = 100, 600
"""With its samples in the lanes, the rest of a run's step takes as long as this many do."""
MOST_NUMBERS_IN_LANES = 20_000
"""With a run in each lane, a step's state must fit a core's second cache."""
LEAST_COMPILED_NUMBERS = 3e8
"""XLA computes fewer numbers than this in less time than a kernel takes to compile and check."""
LEAST_OPTIMISED_NUMBERS = 3e5
"""For each operation. Unoptimised code computes these in a fraction of the time to optimise one."""
OPEN_LOOP_TURNS = 30
"""What an open loop counts as, since its length is not known."""

CPU_BLOCK_FLOPS, CPU_BLOCK_NUMBERS = 1.2e7, 2**21
"""On XLA, a step of this size hides the cost of starting it, and still fits a core's cache."""
GPU_BLOCK_FLOPS, GPU_BURST = 2e10, 16
ALONE_FLOPS = 3e4
"""From this much arithmetic, a step that may be rejected or repeated gains nothing from `vmap`."""
HEAVY_FLOPS = 1e8
"""A step with more arithmetic takes milliseconds."""
TEAM_FLOPS, TEAM_SAMPLES = 3e8, 8000
"""With less in a step, a team's threads would mainly wait, or repeat each other's work."""
SHARING_RUNS = 4
"""This many first-order runs read a large table once between them."""

# These four are estimates. On a card, a kernel that turns out slower than XLA is not used.
MOST_NUMBERS_IN_A_THREAD = 600
"""A larger state would mainly be spilled from a GPU thread's registers."""
FEWEST_FOR_THREADS, TINY_FLOPS = 4096, 3000
"""Fewer threads leave most of a card idle, unless a step is too short to share out."""
NUMBERS_FOR_A_THREAD = 64
"""In a team, each thread has about this many of the state's."""
MOST_NUMBERS_ON_A_TEAM = 82_000
"""A dense method's on 200 weights. Far less than that fits in shared memory."""

_as_if_full = contextvars.ContextVar("as_if_full", default=False)


class Plan(NamedTuple):
    """How some runs are to be computed.

    Attributes:
        many: whether a kernel takes a run in each lane, or else one on each core.
        block_size: the runs in one of XLA's blocks.
        unsuited: why the compiler should not be asked, if there is a reason.
        heavy: whether one step of one run is long enough to notice.
        is_long: whether the referee's work is: a step, or an evaluation on all the data.
        team: whether a run is alone, and so large that every core should take some of its samples.
        slight: whether there is so little to do that XLA should not spend time optimising it.
        threads: on a GPU, how many may compute one run, the first choice first.
    """

    dtype: np.dtype
    many: bool
    block_size: int
    unsuited: str = ""
    heavy: bool = False
    is_long: bool = False
    team: bool = False
    slight: bool = False
    threads: tuple[int, ...] = ()


class Traced(NamedTuple):
    """`function(shared, one_run)` with its arguments' types: all that a program depends on."""

    function: Callable
    structure: Any
    types: tuple
    shared_count: int
    dtype: np.dtype
    version: str
    mesh: Any

    @staticmethod
    def of(function: Callable, shared: Tree, own: Tree, dtype: np.dtype, version: str) -> "Traced":
        """For arguments like these. The leaves of `own` have a leading axis of runs."""
        leaves, structure = jax.tree.flatten((shared, own))
        count = len(jax.tree.leaves(shared))
        with computing_in(dtype):
            types = (*map(jax.typeof, leaves[:count]), *(jax.typeof(a[0]) for a in leaves[count:]))
        return Traced(function, structure, types, count, dtype, version, mesh_of(shared))

    def jaxpr(self, sum_lanes: int = 0, tile: int = 0) -> Any:
        """The function of flat arguments: for XLA, or for a kernel with lanes for its sums."""
        return _trace(self, sum_lanes, tile)[0]

    def reference(self, is_long: bool, sum_lanes: int = 0) -> Reference:
        """What referees a kernel. Its small chunks would take XLA too long on long work."""
        with computing_in(self.dtype):
            return Reference(self.jaxpr(0 if is_long else sum_lanes), is_long)

    def results(self) -> Tree:
        """The shapes and types of what it returns."""
        return _trace(self, 0, 0)[1]


@functools.lru_cache(maxsize=256)
def _trace(traced: Traced, sum_lanes: int, tile: int) -> tuple[Any, Tree]:
    def flat(*leaves: Any) -> Tree:
        return traced.function(*traced.structure.unflatten(leaves))

    like = (jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in traced.types)
    with (
        computing_in(traced.dtype),
        small_chunks(sum_lanes),
        fixed_tile(tile),
        jax.set_mesh(traced.mesh),
    ):
        closed, results = jax.make_jaxpr(prepared(flat, traced.version), return_shape=True)(*like)
    # This trace is kept, and its owner may later overwrite an array that a function closes over.
    copies = [np.array(c) if isinstance(c, np.ndarray) else c for c in closed.consts]
    return ClosedJaxpr(closed.jaxpr, copies), results


def step_flops(job: Job, costs: Costs, weights: int) -> float:
    """Roughly, the arithmetic in one step of one run."""
    curvature = job.share * costs.hessian + eigh_flops(weights) / 4 if job.method.dense else 0
    return job.share * costs.gradient + curvature


@contextlib.contextmanager
def one_layout() -> Iterator[None]:
    """Plan as if the runs filled the lanes, so that populations of all sizes share one kernel.

    A study's few runs lose less time to idle lanes than a second kernel would take to compile.
    """
    before = _as_if_full.set(True)
    try:
        yield
    finally:
        _as_if_full.reset(before)


def for_training(
    job: Job, costs: Costs, weights: int, runs: int, size: int | None, dtype: np.dtype
) -> Plan:
    """The plan for some runs of a job. `size` is the caller's own choice, if there is one."""
    flops, state, passing = step_flops(job, costs, weights), 8 * weights, costs.loss / 4
    alone, lanes = runs == 1, WIDEST_VECTOR // dtype.itemsize
    room = lanes * math.ceil(runs / lanes)
    runs = room if _as_if_full.get() else runs
    if job.method.dense:
        state += 2 * weights**2
        # Curvature is summed over chunks of samples, and a small table is less than one chunk.
        passing += min(costs.hessian / 4, 2 * CHUNK_NUMBERS)
    if not on_cpu():
        most = min(GPU_BLOCK_FLOPS / flops, _device_numbers() / (4 * state + passing))
    elif job.method.single_gradient and weights > MOST_WEIGHTS:
        most = math.gcd(runs, SHARING_RUNS)
    elif job.method.single_gradient or flops < ALONE_FLOPS:
        most = min(CPU_BLOCK_FLOPS / flops, runs / 2, 2048)
    else:
        most = 1
    samples = job.share * costs.gradient / (GRADIENT_FLOPS * weights)
    busy = samples / (samples + (DENSE_STEP_SAMPLES if job.method.dense else STEP_SAMPLES))
    filled = WAITING * runs / room if runs > 1 else 0
    many = size != 1 and state <= MOST_NUMBERS_IN_LANES and filled > busy
    team = alone and size is None and flops > TEAM_FLOPS and samples > TEAM_SAMPLES
    unsuited = f"it has over {MOST_WEIGHTS:,} weights" if weights > MOST_WEIGHTS else ""
    if job.batch_size is None and not team and size_of(job.problem) > MOST_DATA:
        unsuited = f"its data hold over {MOST_DATA:,} numbers"
    heavy, is_long = flops > HEAVY_FLOPS, max(flops, costs.gradient) > HEAVY_FLOPS
    plan = Plan(dtype, many, size or _power_of_two_below(most), unsuited, heavy, is_long, team)
    return plan if on_cpu() else _for_gpu(plan, state, flops, runs)


def _for_gpu(plan: Plan, numbers: float, flops: float, runs: int) -> Plan:
    """The plan with its layouts, for runs that hold so many numbers."""
    if plan.heavy or numbers > MOST_NUMBERS_ON_A_TEAM:
        return plan._replace(unsuited="a run is too large for one block of the GPU's threads")
    team = min(max(power_of_two_above(numbers / NUMBERS_FOR_A_THREAD), WARP), MOST_THREADS)
    fills = runs >= FEWEST_FOR_THREADS or flops <= TINY_FLOPS
    alone = numbers <= MOST_NUMBERS_IN_A_THREAD and fills
    return plan._replace(threads=(1, team) if alone else (team,))


def for_function(traced: Traced, runs: int, size: int | None) -> Plan:
    """The plan for any function of one run, by the numbers that it computes."""
    operations, held, computed, largest = _numbers(traced.jaxpr().jaxpr)
    room = CPU_BLOCK_NUMBERS if on_cpu() else _device_numbers()
    # Few sizes, so that populations of similar size share a compilation.
    suited = min(16 ** math.ceil(math.log2(runs) / 4), _power_of_two_below(room / held))
    many = size != 1 and runs >= FEWEST_FOR_LANES and largest <= 8 * MOST_NUMBERS_IN_LANES
    unsuited = "it is too brief to repay compiling" * (runs * computed < LEAST_COMPILED_NUMBERS)
    slight = on_cpu() and runs * computed < operations * LEAST_OPTIMISED_NUMBERS
    plan = Plan(traced.dtype, many, size or suited, unsuited, slight=slight)
    return plan if on_cpu() or unsuited else _for_gpu(plan, 2 * largest, computed, runs)


def burst_for(job: Job) -> int:
    """The steps that XLA takes before it waits to hear whether to go on."""
    most = GPU_BURST if job.method.single_gradient else GPU_BURST // 4
    return 1 if on_cpu() else min(most, int(job.check_every or most))


def power_of_two_above(least: float) -> int:
    """The smallest power of two that is at least this."""
    return 2 ** math.ceil(math.log2(max(least, 1)))


def _power_of_two_below(most: float) -> int:
    return 2 ** int(math.log2(max(most, 1)))


def _device_numbers() -> float:
    return device_bytes() / 8 / 4  # in float64, with room to spare


@functools.lru_cache(maxsize=1024)
def _numbers(jaxpr: Any) -> tuple[int, int, int, int]:
    """A jaxpr's operations, and its numbers: in all its arrays, computed, and in the largest."""
    operations, held, computed, largest = len(jaxpr.eqns), 1, 1, 1
    for equation in jaxpr.eqns:
        size = sum(math.prod(getattr(result.aval, "shape", ())) for result in equation.outvars)
        held, computed, largest = held + size, computed + size, max(largest, size)
        is_open = equation.primitive.name == "while"
        turns = OPEN_LOOP_TURNS if is_open else equation.params.get("length", 1)
        for inner in map(_numbers, jaxprs_in_params(equation.params)):
            operations, held = operations + inner[0], held + inner[1]
            computed, largest = computed + turns * inner[2], max(largest, inner[3])
    return operations, held, computed, largest
