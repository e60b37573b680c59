"""A grid's cells, and the population that those of one shape share."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlpjax.base import programs
from mlpjax.base.errors import InputError
from mlpjax.base.models import as_constant, is_array, pick
from mlpjax.base.precision import computing_in, float_type
from mlpjax.base.trees import Tree, is_key
from mlpjax.engine import arguments
from mlpjax.engine.checkpoints import digest
from mlpjax.loop.history import columns_of, require_record
from mlpjax.loop.job import as_validation, join_start
from mlpjax.optim import Method, as_method
from mlpjax.optim.optax_adapter import FromOptax
from mlpjax.problem import on_weights
from mlpjax.tasks import Task

LIMITS = ("steps", "target", "gradient_tolerance", "work")
"""The options that may differ between the runs of a population."""
SHARED = ("batch_size", "batches", "patience", "check_every", "record", "history_size", "dtype")
HISTORY_SIZE = 32
"""`train_many`'s default would depend on how many cells share a population."""


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """One combination of the axes: what `make` returned for it, and its runs' starts."""

    task: Task
    method: Method
    options: dict[str, Any]
    starts: Tree
    keys: np.ndarray
    name: str = ""  # its `digest` when it was made

    @property
    def dtype(self) -> np.dtype:
        """The precision."""
        return float_type(self.options.get("dtype", "float64"))

    @functools.cached_property
    def validation(self) -> Any:
        """The held-out problem, if there is one."""
        return as_validation(self.task.validation, self.task.problem)

    @property
    def shape(self) -> tuple:
        """Equal for cells that can share a population."""
        leaves, structure = jax.tree.flatten((self.task.problem, self.validation, self.starts))
        types = [(x.shape, x.dtype) if is_array(x) else type(x) for x in leaves]
        constants = [as_constant(x) for x in jax.tree.leaves(self.starts) if not is_array(x)]
        given = self.options | {"record": self._recorded()}
        options = [(name, name in LIMITS or value) for name, value in sorted(given.items())]
        # A population's longest run decides which steps all its histories keep.
        longest = int(arguments.step_limits(self.options["steps"]).max())
        return structure, jax.tree.structure(self.method), longest, *types, *constants, *options

    def digest(self) -> str:
        """A name for its data, settings and starts, and for the user's functions."""
        starts = [leaf for leaf in jax.tree.leaves(self.starts) if is_array(leaf)]
        options = {name: v if name in LIMITS else repr(v) for name, v in self.options.items()}
        options["record"] = programs.lasting(self._recorded())
        numbers = self.task.problem, self.validation, self.method, starts, self.keys
        return digest((numbers, options, self._version()))

    @functools.cached_property
    def stored_name(self) -> str:
        """Its name on disk, where it must also notice an edit to one of mlpjax's own rules."""
        with computing_in(self.dtype):
            given = self._first_run(with_method=True)
            version = programs.version(_probe, *given)
            # A trace does not show what a callback does, so its results stand for it.
            calls_back = version != programs.lasting(version)
            results = programs.compiled(_probe, version, True)(*given) if calls_back else None
            return digest((self.name, programs.lasting(version), results))

    def _version(self) -> str:
        """What the user's functions compute. A digest of the rest sees only their names."""
        opaque_method = isinstance(self.method, FromOptax) or programs.holds_user_code(self.method)
        if not (opaque_method or programs.holds_user_code(self.task.problem, self.validation)):
            return ""
        with computing_in(self.dtype):
            return programs.lasting(programs.version(_probe, *self._first_run(opaque_method)))

    def recording(self) -> tuple[Callable, Tree]:
        """`record` as a function of the method's bare state, and that state's shapes."""
        problem, _, method, weights = self._first_run(with_method=True)
        rest = on_weights(self.task.problem, pick(self.starts, 0), self.dtype)[2]
        record, shapes = self.options["record"], jax.eval_shape(method.init, problem, weights)
        return lambda state: record(join_start(state, rest)), shapes

    def _recorded(self) -> str:
        """The names that `record` gives, and the version of what it computes."""
        if "record" not in self.options:
            return ""
        with computing_in(self.dtype):
            record, shapes = self.recording()
            traced = jax.make_jaxpr(lambda state: columns_of(record(state)), return_shape=True)
            program, names = traced(shapes)
            return f"{digest(list(names))} {programs.digest_of(program)}"

    def _first_run(self, with_method: bool) -> tuple:
        """The arguments of `_probe`."""
        problem, weights, rest = on_weights(self.task.problem, pick(self.starts, 0), self.dtype)
        held_out = self.validation.carrying(rest) if self.validation and rest else self.validation
        method = pick(arguments.per_run(self.method, len(self.keys), self.dtype), 0)
        weights = arguments.as_weights(weights, self.dtype)
        return problem, held_out, method if with_method else None, weights


def _probe(problem: Any, validation: Any, method: Method | None, weights: Tree) -> Any:
    """One call of each function that a run depends on."""
    step = method and method.step(problem, method.init(problem, weights))
    return problem.loss_and_gradient(weights), validation and validation.data_loss(weights), step


def make_cell(make: Callable, values: dict, steps: int, for_init: list, keys: np.ndarray) -> Cell:
    """The cell for these values. Each run has a key `for_init`, and one of `keys` for training."""
    made = make(**values)
    if not (isinstance(made, tuple) and len(made) in (2, 3) and isinstance(made[0], Task)):
        raise InputError(
            f"make must return (task, method) or (task, method, options), not {made!r:.60}."
        )
    task, method, options = made if len(made) == 3 and made[2] else (*made[:2], {})
    if unknown := set(options) - set(known := LIMITS + SHARED):
        raise InputError(f"A cell's options are {', '.join(known)}, and not {unknown.pop()}.")
    given = {name: value for name, value in options.items() if value is not None}
    require_record(given.get("record"))
    options = {"steps": steps, "history_size": HISTORY_SIZE} | given
    with computing_in(float_type(options.get("dtype", "float64"))):
        starts = [arguments.as_population(task.init(key)) for key in for_init]
    cell = Cell(task, as_method(method), options, _joined(starts), keys)
    return dataclasses.replace(cell, name=cell.digest())


def as_one_job(cells: Sequence[Cell], **more: Any) -> dict[str, Any]:
    """`train_many`'s arguments for all the runs of some cells of one shape, cell after cell."""
    first, runs = cells[0], len(cells[0].keys)

    def problems(given: list) -> Any:
        same = all(problem is given[0] for problem in given)
        return given[0] if same else [problem for problem in given for _ in range(runs)]

    methods = [arguments.per_run(cell.method, runs, first.dtype) for cell in cells]
    limits = {
        name: np.concatenate([np.broadcast_to(cell.options[name], runs) for cell in cells])
        for name in LIMITS
        if name in first.options
    }
    return dict(
        first.options | limits | more,
        problem=problems([cell.task.problem for cell in cells]),
        validation=problems([cell.validation for cell in cells]),
        method=_joined(methods),
        many=_joined([cell.starts for cell in cells]),
        keys=np.concatenate([cell.keys for cell in cells]),
    )


def combinations(axes: dict[str, Any]) -> list[dict[str, Any]]:
    """Each cell's values, with the last axis changing fastest."""
    for name, values in axes.items():
        if isinstance(values, str | dict) or not (hasattr(values, "__len__") and len(values)):
            raise InputError(f"The axis {name} must be a list of values, not {values!r:.60}.")
    return [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]


def _joined(populations: Sequence[Tree]) -> Tree:
    """Populations as one. A module may make its functions anew for each, so the first's serve."""

    def join(leaves: tuple) -> Any:
        if not is_array(leaves[0]):
            return leaves[0]
        return (jnp if is_key(leaves[0]) else np).concatenate(leaves)

    columns = zip(*map(jax.tree.leaves, populations), strict=True)
    return jax.tree.unflatten(jax.tree.structure(populations[0]), map(join, columns))
