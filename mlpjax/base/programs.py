"""Compiling once, yet never running a user's function as it used to be.

`jax.jit` knows a function by its identity, so it misses a change in a global, an attribute or a
closure that the function reads. Here a user's function is traced again, which is quick, and the
digest of that trace, its version, decides whether a compiled program still holds.
"""

import dataclasses
import functools
import hashlib
import re
import types
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import jax
import jaxlib
import numpy as np
from jax.extend.core import (
    ClosedJaxpr,
    JaxprEqn,
    Literal,
    Var,
    find_top_trace,
    jaxprs_in_params,
    subjaxprs,
)
from jax.tree_util import PyTreeDef

from mlpjax.base.callbacks import number_of, with_wide_callbacks
from mlpjax.base.precision import long_as_floats
from mlpjax.base.trees import Tree, without_keys

F = TypeVar("F", bound=Callable)

EMPTY_CELL = types.CellType()
MAPPINGS = Path("/proc/self/maps")
MOST_MAPPINGS, TRACES_BETWEEN_COUNTS = 40_000, 8
"""Linux allows 65,530. Counting them takes milliseconds, so it is done every few compilations."""
_TRACES: list[None] = []  # one entry for each trace since the last count


def trace(function: Callable, *arguments: Any) -> ClosedJaxpr:
    """What a function computes now. The new lambda keeps JAX from recalling an earlier trace."""
    return jax.make_jaxpr(lambda *given: function(*given))(*arguments)


def equations(jaxpr: Any) -> Iterator[JaxprEqn]:
    """Every operation of a jaxpr, those inside loops and calls too."""
    yield from jaxpr.eqns
    for inner in subjaxprs(jaxpr):
        yield from equations(inner)


def version(function: Callable, *arguments: Any) -> str | None:
    """A digest of the operations and constants of a function, the same in every process.

    A `+` and a number follow for each callback; see `lasting`. It is None if the function closes
    over values that are being traced.
    """
    return digest_of(trace(function, *arguments))


def digest_of(program: ClosedJaxpr) -> str | None:
    """The `version` of a function that has been traced."""
    constants = [*program.consts, *program.jaxpr.outvars]
    for equation in equations(program.jaxpr):
        constants += equation.invars
        for option in equation.params.values():
            for inner in option if isinstance(option, tuple) else [option]:
                if isinstance(inner, ClosedJaxpr):
                    constants += [*inner.consts, *inner.jaxpr.outvars]
    constants = [c.val if isinstance(c, Literal) else c for c in constants]
    if is_traced(constants):
        return None
    digest = hashlib.sha256(re.sub(r" at 0x\w+", "", "".join(_text(program.jaxpr))).encode())
    for constant in without_keys([c for c in constants if not isinstance(c, Var)]):
        digest.update(np.asarray(constant).tobytes())
    options = [equation.params for equation in equations(program.jaxpr)]
    callbacks = [f"+{number_of(each['callback'])}" for each in options if "callback" in each]
    return digest.hexdigest()[:16] + "".join(callbacks)


def _text(jaxpr: Any) -> Iterator[str]:
    """A jaxpr's operations, without its constants. JAX's own printer is five times slower."""
    places = {var: k for k, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    yield str([var.aval for var in places])
    for equation in jaxpr.eqns:
        reads = [places[v] if isinstance(v, Var) else v.aval for v in equation.invars]
        places |= {var: len(places) + k for k, var in enumerate(equation.outvars)}
        yield f"{equation.primitive}{reads}"
        for name, option in equation.params.items():
            inner = list(jaxprs_in_params({name: option}))
            yield "".join(text for each in inner for text in _text(each)) or f"{option};"
    yield str([places[v] if isinstance(v, Var) else v.aval for v in jaxpr.outvars])


def lasting(version: str | None) -> str:
    """A version as a file can hold it. Callbacks can be told apart only within a process."""
    return str(version).partition("+")[0]


def is_traced(tree: Tree) -> bool:
    """Whether `jit`, `vmap` or `grad` is at work on any leaf."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def holds_user_code(*trees: Tree) -> bool:
    """Whether a class or function in some trees is not mlpjax's own, and so may have changed."""
    functions = [leaf for leaf in jax.tree.leaves(trees) if callable(leaf)]
    return not _is_ours((jax.tree.structure(trees), functions))


def _is_ours(value: Any, within: tuple = ()) -> bool:
    """optax's rules read only what they close over, so they count as ours if all that does."""
    if isinstance(value, PyTreeDef):
        return _is_ours((value.node_data(), value.children()))
    if isinstance(value, tuple | list):
        return all(_is_ours(item, within) for item in value)
    if isinstance(value, type | types.FunctionType):
        package, cells = (
            str(value.__module__).partition(".")[0],
            getattr(value, "__closure__", None),
        )
        if package == "optax" and cells and value not in within:
            return _is_ours(
                [cell.cell_contents for cell in cells if cell != EMPTY_CELL], (*within, value)
            )
        return package in ("mlpjax", "builtins", "optax") and not cells
    if dataclasses.is_dataclass(value):
        return _is_ours((type(value), *vars(value).values()), within)
    return isinstance(value, str | int | float | np.dtype | None)


@functools.lru_cache(maxsize=256)
def compiled(function: Callable, version: str | None = "", quickly: bool = False) -> Callable:
    """`guarded_jit(function)`, with a cache of its own for each version of the user's code."""
    return guarded_jit(prepared(function, version), quickly)


def prepared(function: Callable, version: str | None) -> Callable:
    """A function whose callbacks, if this version has any, get float64 as it is."""
    return with_wide_callbacks(function) if "+" in str(version) else function


def guarded_jit(function: Callable, quickly: bool = False) -> Callable:
    """`jax.jit(function)`, safe from two faults of XLA's on a CPU.

    jaxlib 0.10.2 gets some products wrong (JAX issue 39103) unless its YNN fusions are off. JAX
    takes that option only from the outermost `jit`, so inside a transformation it cannot be given.
    The other fault is `_free_mappings`'. If `quickly`, compiling matters more than running.
    """
    outermost, nested = _outermost_jit(function, quickly), jax.jit(_counted(function))

    def call(*arguments: Any, **named: Any) -> Any:
        if _is_transforming():
            return nested(*arguments, **named)
        _free_mappings()
        return outermost(*arguments, **named)

    return call


def compiling(function: Callable, arguments: Sequence[Any]) -> Future:
    """`guarded_jit(function)` for arguments of these types, compiled quickly in the background."""
    _free_mappings()
    lowered, pool = _outermost_jit(function, True).lower(*arguments), ThreadPoolExecutor(1)
    future = pool.submit(lowered.compile)
    pool.shutdown(wait=False)
    return future


def _outermost_jit(function: Callable, quickly: bool) -> Any:
    options: dict[str, Any] = {}
    if quickly:
        options = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
    if jaxlib.__version__ == "0.10.2":
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
        options["xla_cpu_use_fusion_emitters"] = False  # the older ones take half as long
    return jax.jit(_counted(function), compiler_options=options)


def _counted(function: Callable) -> Callable:
    @functools.wraps(function)
    def counted(*arguments: Any, **named: Any) -> Any:
        _TRACES.append(None)
        return function(*arguments, **named)

    return counted


def _is_transforming() -> bool:
    return type(find_top_trace(())).__name__ != "EvalTrace"


def _free_mappings() -> None:
    """Forget all compiled programs before they use up the memory mappings that Linux allows.

    Each holds up to 500, and XLA aborts the process when none is left.
    """
    if len(_TRACES) >= TRACES_BETWEEN_COUNTS and MAPPINGS.exists():
        _TRACES.clear()
        if MAPPINGS.read_bytes().count(b"\n") > MOST_MAPPINGS:
            jax.clear_caches()


def fresh_jit(function: F) -> F:
    """Like `jax.jit`, but it notices when a user's function among the arguments has changed."""

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
            arguments, named = long_as_floats((arguments, named))
        if not holds_user_code(arguments, named):
            return compiled(function)(*arguments, **named)
        if not is_traced((arguments, named)):
            current = version(lambda a, n: function(*a, **n), arguments, named)
            if current is not None:
                return compiled(function, current)(*arguments, **named)
        return function(*arguments, **named)  # the caller's own transformation traces it

    return call  # type: ignore[return-value]
