"""Runs on XLA: `vmap` over blocks of one shape, dealt out to every core or device."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from mlpjax.base import programs
from mlpjax.base.devices import describe_device, local_devices, on_cpu, workers
from mlpjax.base.precision import computing_in
from mlpjax.base.trees import Tree, put, take
from mlpjax.engine.arguments import as_numpy
from mlpjax.engine.plans import Plan, Traced, power_of_two_above
from mlpjax.engine.threads import in_threads

LAPACK = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"}
SMALLEST_SHRUNK_BLOCK = 256
"""A GPU's block shrinks as runs end. A smaller one would be no faster, and must be compiled."""
_BATCHED_LAPACK = threading.Lock()


class Blocks:
    """The executor for whatever the compiler does not take, for some `reason`."""

    def __init__(self, traced: Traced, plan: Plan, reason: str) -> None:
        self.traced, self.plan, self.together = traced, plan, plan.block_size
        self.computed_on = f"{describe_device()}: XLA, because {reason}."
        self.placed: dict[tuple[int, Any], tuple] = {}

    def __call__(self, shared: Tree, own: Tree, rows: np.ndarray, into: Tree) -> None:
        """Compute some rows of `own`, and write the results to the same rows of `into`."""
        plan, devices, mesh = self.plan, local_devices(), self.traced.mesh
        size = plan.block_size
        if not on_cpu():  # on a CPU the bits would depend on how many runs are left
            fewest = min(len(jax.tree.leaves(own)[0]), SMALLEST_SHRUNK_BLOCK)
            size = min(size, power_of_two_above(max(len(rows), fewest) / len(devices)))
        function, matrices = _over_block(self.traced, size > 1, plan.slight)
        # jaxlib gives a batch of matrices to XLA's threads and waits. If all of those are running
        # blocks that do the same, none is left to do the work. So such blocks take turns.
        takes_turns = matrices > 1 and devices[0].platform == "cpu"
        turn = _BATCHED_LAPACK if takes_turns else contextlib.nullcontext()

        def compute(number: int, block: np.ndarray) -> None:
            padded = take(own, as_slice(np.pad(block, (0, size - len(block)), "edge")))
            padded = as_numpy(padded)
            device = devices[number % len(devices)]
            # The precision mode, the mesh and the default device belong to the thread.
            place = jax.set_mesh(mesh) if mesh else jax.default_device(device)
            with computing_in(plan.dtype), place, turn:
                given = shared if mesh or on_cpu() else self._on(device, shared)
                result = jax.device_get(function(*jax.tree.leaves((given, padded))))
            put(jax.tree.leaves(into), as_slice(block), take(result, slice(len(block))))

        blocks = np.split(rows, range(size, len(rows), size))
        tasks = [functools.partial(compute, *numbered) for numbered in enumerate(blocks)]
        if plan.heavy and len(tasks) == 1:  # LAPACK may then use every core
            return tasks[0]()
        in_threads(tasks, max(workers(), len(devices)), lapack=matrices > 0)

    def fetch(self, results: Tree) -> None:
        """They are on the host already."""

    def _on(self, device: Any, shared: Tree) -> Tree:
        """The shared data on a device. An array is sent there once, not with every block."""

        def placed(leaf: Any) -> Any:
            if (id(leaf), device) not in self.placed:
                self.placed[id(leaf), device] = leaf, jax.device_put(leaf, device)
            return self.placed[id(leaf), device][1]

        return jax.tree.map(placed, shared)


def as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Some rows as a slice if they are in one piece, which NumPy reads without a copy."""
    return slice(rows[0], rows[-1] + 1) if np.all(np.diff(rows) == 1) else rows


@functools.lru_cache(maxsize=256)
def _over_block(traced: Traced, vectorised: bool, quickly: bool) -> tuple[Callable, int]:
    """A program for a block, and how many matrices it hands LAPACK at once, at least."""
    jaxpr, shared = traced.jaxpr(), traced.shared_count
    one_run = jaxpr_as_fun(jaxpr)

    def over_block(*leaves: Any) -> list:
        with_shared = functools.partial(one_run, *leaves[:shared])
        if vectorised:
            return jax.vmap(with_shared)(*leaves[shared:])
        # Without `vmap` a branch that is not taken costs nothing.
        return [jnp.expand_dims(result, 0) for result in with_shared(*take(leaves[shared:], 0))]

    matrices = [
        math.prod(equation.invars[0].aval.shape[:-2]) + vectorised  # type: ignore[attr-defined]
        for equation in programs.equations(jaxpr.jaxpr)
        if equation.primitive.name in LAPACK
    ]
    return programs.guarded_jit(over_block, quickly), max(matrices, default=0)
