"""A run's history: which steps it keeps, and a column for each array that it records."""

from collections.abc import Callable
from numbers import Number
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mlpjax.base.errors import InputError, require_count
from mlpjax.base.keys import pack_keys, unpack_keys
from mlpjax.base.models import is_array
from mlpjax.base.trees import Tree

Entry: TypeAlias = dict[str, Array]
"""What the history holds about one step. A history is the same, with a leading axis."""

SINGLE_RUN_SIZE = 1001
RESERVED = ("step", "work", "loss", "gradient_norm", "validation_loss")


def logged_steps(steps: int, size: int) -> np.ndarray:
    """At most `size` steps from 0 to `steps`, evenly spaced on a log scale where they can be."""
    require_count("history_size", size, 2)
    if steps < size:
        return np.arange(steps + 1)
    logged = [0]
    while len(logged) < size - 1:
        ratio = (steps / max(logged[-1], 1)) ** (1 / (size - len(logged)))
        logged.append(max(logged[-1] + 1, round(logged[-1] * ratio)))
    return np.array([*logged, steps])


def with_row(history: Entry, row: Array, entry: Entry) -> Entry:
    """The history with the entry in one row."""
    return jax.tree.map(
        lambda column, new: jax.lax.dynamic_update_index_in_dim(column, new, row, 0), history, entry
    )


def require_record(record: Any) -> None:
    """Refuse a `record` that is neither a function nor None."""
    if record is not None and not callable(record):
        raise InputError(f"record must be a function of the state, not {record!r:.60}.")


def columns_of(recorded: dict[str, Tree]) -> dict[str, Array]:
    """Each array under the name of its place. A model's functions and settings are left out."""
    leaves = jax.tree.leaves_with_path(_with_arrays(recorded))
    return {_column(path): jnp.asarray(leaf) for path, leaf in leaves if is_array(leaf)}


def as_recorded(history: dict[str, Any], record: Callable[[Any], dict], state: Any) -> dict:
    """A history with its recorded columns as the pytrees that `record` gives for a state."""
    trees = {}

    def fill(path: tuple, leaf: Any) -> Any:
        return history[_column(path)] if is_array(leaf) else leaf

    jax.eval_shape(
        lambda s: trees.update(jax.tree.map_with_path(fill, _with_arrays(record(s)))), state
    )
    return {name: history[name] for name in RESERVED if name in history} | unpack_keys(trees)


def _with_arrays(recorded: Any) -> dict[str, Tree]:
    if not isinstance(recorded, dict) or not all(
        isinstance(name, str) and name not in RESERVED for name in recorded
    ):
        raise InputError(
            "record must be a function from the state to a dict of arrays or pytrees, "
            f"with names other than {', '.join(RESERVED)}."
        )
    return pack_keys(
        {k: jnp.asarray(v) if isinstance(v, Number) else v for k, v in recorded.items()}
    )


def _column(path: tuple) -> str:
    return path[0].key + jax.tree_util.keystr(path[1:])
