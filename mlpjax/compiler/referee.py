"""XLA repeats a few runs of every new kernel, which is trusted only if the results agree.

Two right programs round differently, and a step can magnify that. So XLA is also asked how far its
own results move when the inputs are nudged, and the kernel may differ by a multiple of that.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from mlpjax.base.programs import compiling, equations
from mlpjax.compiler.factorisations import with_fixed_signs

TRIALS = 6
AGREEMENTS, DISAGREEMENTS = 2, 3
"""What passes a kernel, and what fails it. One tied comparison can make a run differ by chance."""
JITTER = 0.01
"""Trials start this far from the real runs, and so not at a minimum, where all is rounding."""
NUDGE_ULPS, MARGIN = 16, 30

Arrays = Sequence[np.ndarray]
Telling = Callable[[Arrays], Sequence[bool]]
"""Given XLA's results in a trial, it says which of them hold more than rounding."""


class Verdict(enum.Enum):
    """`UNTESTED` means that every trial diverged, which shows nothing."""

    PASSED = enum.auto()
    FAILED = enum.auto()
    UNTESTED = enum.auto()


class Reference:
    """XLA's side of the check. XLA compiles it on another core while the kernel is being built.

    It runs too few times to be worth optimising. Long work is repeated only until it agrees once.
    """

    def __init__(self, closed: ClosedJaxpr, is_long: bool = False) -> None:
        closed = comparable(closed)
        self.rounding, self.needed = coarsest_rounding(closed), 1 if is_long else AGREEMENTS
        types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in closed.in_avals]
        # Without the lambda, JAX prints the whole jaxpr as it looks for the function's name.
        self.program = compiling(lambda *inputs: jaxpr_as_fun(closed)(*inputs), types)

    def __call__(self, inputs: Arrays) -> Arrays:
        return jax.device_get(self.program.result()(*inputs))


def judge(
    kernel: Callable[[Arrays], Arrays],
    xla: Callable[[Arrays], Arrays],
    shared: Arrays,
    own: Arrays,
    width: int,
    rounding: float,
    needed: int = AGREEMENTS,
    telling: Telling | None = None,
) -> Verdict:
    """Compare `kernel`, of many runs, with `xla`, of the shared inputs and one, near some runs."""
    random = np.random.default_rng(0)
    trials = [_shrunk(array[np.arange(TRIALS) % len(array)], JITTER, random) for array in own]
    # A run must give the same bits in every lane, whoever its neighbours are.
    together = kernel(trials) if width > 1 else ()
    agreed = disagreed = 0
    for trial in range(TRIALS):
        inputs = [array[trial, ...] for array in trials]
        alone = kernel([np.stack([array] * width) for array in inputs])
        if not all(_all_are(a, b[trial]) for a, b in zip(alone, together, strict=False)):
            return Verdict.FAILED
        found, expected = [array[0] for array in alone], xla([*shared, *inputs])
        if _has_diverged(found, expected):
            continue
        if telling:
            counted = zip(telling(expected), found, expected, strict=True)
            found = [ours if counts else theirs for counts, ours, theirs in counted]
        agrees = _agree(found, expected, expected, rounding)
        if not agrees:
            nudged = [_shrunk(x, NUDGE_ULPS * _epsilon(x), random) for x in (*shared, *inputs)]
            agrees = _agree(found, expected, xla(nudged), rounding)
        agreed, disagreed = agreed + agrees, disagreed + (not agrees)
        if agreed == needed or disagreed == DISAGREEMENTS:
            break
    if agreed == disagreed == 0:
        return Verdict.UNTESTED
    return Verdict.PASSED if agreed >= min(needed, disagreed + 1) else Verdict.FAILED


def coarsest_rounding(closed: ClosedJaxpr) -> float:
    """The largest epsilon in a program. optax's schedules use float32 even in a float64 run."""
    results = (var.aval for equation in equations(closed.jaxpr) for var in equation.outvars)
    return max(map(_epsilon, [*results, *closed.out_avals]))


def comparable(part: Any) -> Any:
    """A jaxpr, or a primitive's parameter, whose eigenvectors take the signs that a kernel's do."""
    if not isinstance(part, Jaxpr | ClosedJaxpr):
        return tuple(map(comparable, part)) if type(part) is tuple else part
    if all(equation.primitive.name != "eigh" for equation in equations(part)):
        return part  # JAX lowers a function once only if all its calls hold the same object
    if isinstance(part, Jaxpr):
        return part.replace(eqns=list(map(_comparable_equation, part.eqns)))
    return part.replace(jaxpr=comparable(part.jaxpr))


def _comparable_equation(equation: Any) -> Any:
    if equation.primitive.name != "eigh":
        return equation.replace(params={k: comparable(v) for k, v in equation.params.items()})

    def eigh(matrix: jax.Array) -> tuple:
        vectors, values = equation.primitive.bind(matrix, **equation.params)
        return with_fixed_signs(vectors), values

    (call,) = jax.make_jaxpr(jax.jit(eigh))(equation.invars[0].aval).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _all_are(rows: np.ndarray, row: np.ndarray) -> bool:
    return np.array_equal(rows, np.broadcast_to(row, rows.shape), equal_nan=True)


def _has_diverged(found: Arrays, expected: Arrays) -> bool:
    """Whether NaN has spread, which two right programs may let it do in different ways.

    A few that are in the same places in both only stand for something missing.
    """
    missing = sum(np.count_nonzero(np.isnan(array)) for array in expected)
    floats = sum(np.count_nonzero(array) for array in expected if array.dtype.kind == "f")
    alike = map(np.array_equal, map(np.isnan, found), map(np.isnan, expected))
    return bool(missing > 0 and (2 * missing > floats or not all(alike)))


def _epsilon(array: Any) -> float:
    return float(np.finfo(array.dtype).eps) if array.dtype in (np.float32, np.float64) else 0.0


def _shrunk(array: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Floats, each less by up to some share. Growing could take a setting out of its range."""
    if array.dtype.kind != "f":
        return array
    return np.asarray(array * random.uniform(1 - share, 1, array.shape), array.dtype)


def _agree(found: Arrays, expected: Arrays, nudged: Arrays, rounding: float) -> bool:
    """Whether each array has two thirds of its digits right, or as many as a nudge leaves."""

    def largest(values: np.ndarray) -> float:
        return np.max(np.abs(values), where=np.isfinite(values), initial=0)

    for ours, theirs, moved in zip(found, expected, nudged, strict=True):
        exact = theirs.astype(float)
        with np.errstate(invalid="ignore", over="ignore"):
            share = rounding ** (2 / 3) if theirs.dtype.kind == "f" else 0
            allowed = share * largest(exact) + MARGIN * largest(moved - exact)
            if not np.all((ours == theirs) | np.isnan(exact) | (np.abs(ours - exact) <= allowed)):
                return False
    return True
