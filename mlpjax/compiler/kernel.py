"""A kernel: one run's jaxpr, compiled or read from disk, checked, and ready to launch."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlpjax.base.devices import workers
from mlpjax.base.errors import choose
from mlpjax.compiler import cache, cpu, referee
from mlpjax.compiler.cpu_launch import Launcher, Rows
from mlpjax.compiler.elements import Unsupported
from mlpjax.compiler.flattening import flatten
from mlpjax.compiler.program import Block, operations
from mlpjax.compiler.substitution import IN_REGISTERS, IN_VECTORS, Panel
from mlpjax.compiler.teams import PIECES


class Target(NamedTuple):
    """What a kernel is compiled for.

    Attributes:
        lanes: the numbers in a vector.
        width: the runs that are computed together: one in each lane, or a single one.
        checked: whether every access to memory is tested.
        pieces: the parts into which one run's sums are cut, for a team of threads to share.
    """

    processor: cpu.Processor
    lanes: int
    width: int
    checked: bool
    pieces: int = 1

    @property
    def sum_lanes(self) -> int:
        """The lanes that are free to share out one run's sums."""
        return self.lanes // self.width

    @property
    def panel(self) -> Panel:
        """The part of a matrix that a factorisation works on at a time."""
        return IN_REGISTERS if self.width > 1 else IN_VECTORS


def target_for(dtype: np.dtype, many: bool, team: bool = False) -> Target:
    """The target for `many` runs at once, or for one, perhaps on a `team` of threads."""
    processor, checked = native_setting()
    lanes = processor.vector_bytes // dtype.itemsize
    return Target(processor, lanes, lanes if many else 1, checked, PIECES if team else 1)


def native_setting() -> tuple[cpu.Processor, bool]:
    """The CPU that `MLPJAX_NATIVE` asks for, and whether kernels test every access to memory."""
    choices = {"0": None, "1": cpu.this_processor(), "checked": cpu.this_processor()}
    setting = os.environ.get("MLPJAX_NATIVE") or "1"
    if (processor := choose("MLPJAX_NATIVE", setting, choices | cpu.PROCESSORS)) is None:
        raise Unsupported("MLPJAX_NATIVE is 0")
    return processor, setting == "checked"


class Kernel:
    """A closed jaxpr for many runs, which share its first inputs.

    Making one raises `Unsupported` if the jaxpr does not suit the compiler. A kernel that is not on
    disk asks for its `reference`, and keeps that as `unchecked` until there is a verdict.
    """

    def __init__(
        self, jaxpr: Any, shared: int, target: Any, reference: Callable[[], referee.Reference]
    ) -> None:
        if not all(isinstance(aval.dtype, np.dtype) for aval in jaxpr.in_avals + jaxpr.out_avals):
            raise Unsupported("it takes or returns a random key")
        varying = [k >= shared and target.width > 1 for k in range(len(jaxpr.in_avals))]
        program = flatten(jaxpr, varying, target.sum_lanes, target.pieces, target.panel)
        self.inputs, self.outputs, self.shared = jaxpr.in_avals, jaxpr.out_avals, shared
        self.width, self.path = target.width, cache.path_for(program, (shared, target))
        stored = cache.read(self.path) if self.path else None
        self.unchecked, self.has_failed = None if stored else reference(), False
        self.launch = self._launcher(program, stored, target)

    def _launcher(self, program: Block, stored: cpu.Binary | None, target: Any) -> Any:
        in_teams = any(op.params.get("team") for op in operations(program))
        binary = stored or cpu.build(program, self.shared, *target[:4])
        return Launcher(binary, target.width, in_teams)

    @property
    def layout(self) -> str:
        """How the runs are laid out, in words."""
        if self.launch.in_teams:
            return "one run's samples on every core"
        return f"a run in each of {self.width} lanes" if self.width > 1 else "a run on each core"

    def __call__(
        self, shared: Sequence[Any], own: Sequence[Rows], results: Sequence[Rows], threads: int = 1
    ) -> None:
        """Write each run's results into its rows."""
        types = self.inputs[self.shared :] + self.outputs
        # In its 32-bit mode JAX traces 64-bit arrays as narrower ones.
        own = [Rows(np.asarray(a, t.dtype), w) for (a, w), t in zip(own, types, strict=False)]
        for (array, which), aval in zip([*own, *results], types, strict=True):
            # The kernel trusts these, and would read or write other memory if they were wrong.
            assert (array.shape[1:], array.dtype) == (aval.shape, aval.dtype)
            assert which.shape == own[0].which.shape
        self.launch(self._typed(shared), own, results, threads)

    def _typed(self, shared: Sequence[Any]) -> list[np.ndarray]:
        given = zip(shared, self.inputs[: self.shared], strict=True)
        return [np.asarray(array, aval.dtype).reshape(aval.shape) for array, aval in given]

    def results(self, shared: Sequence[Any], own: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results for all the rows of some inputs."""
        rows = np.arange(len(own[0]))
        found = [np.empty((len(rows), *aval.shape), aval.dtype) for aval in self.outputs]
        self(
            shared,
            [Rows(array, rows) for array in own],
            [Rows(array, rows) for array in found],
            workers(),
        )
        return found

    def passes(
        self, shared: Sequence[Any], own: referee.Arrays, telling: referee.Telling | None = None
    ) -> bool:
        """Whether XLA agrees near these runs. Once that is decided, it is not asked again."""
        if (reference := self.unchecked) is None:
            return not self.has_failed
        verdict = referee.judge(
            functools.partial(self.results, shared),
            reference,
            self._typed(shared),
            [np.asarray(a, t.dtype) for a, t in zip(own, self.inputs[self.shared :], strict=True)],
            self.width,
            reference.rounding,
            reference.needed,
            telling,
        )
        if verdict is not referee.Verdict.UNTESTED:
            self.unchecked, self.has_failed = None, verdict is referee.Verdict.FAILED
        if verdict is referee.Verdict.PASSED and self.path:
            cache.write(self.path, self.launch.binary)
        return not self.has_failed
