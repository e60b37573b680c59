"""Frozen dataclasses that are pytrees, and arithmetic on pytrees."""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

Tree: TypeAlias = Any
T = TypeVar("T")

RECORDS: dict[str, type] = {}
"""mlpjax's own records by class name, which is how files refer to them."""


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a record's field as structure: it is hashable, and a new value compiles anew."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def record(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree, whose fields are leaves unless `static`."""
    frozen: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
    fields = dataclasses.fields(frozen)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]

    def flatten(instance: T) -> tuple[list, tuple]:
        children = [getattr(instance, name) for name in traced]
        return children, tuple(getattr(instance, name) for name in fixed)

    def flatten_with_keys(instance: T) -> tuple[list, tuple]:
        children, structure = flatten(instance)
        return list(zip(map(jax.tree_util.GetAttrKey, traced), children, strict=True)), structure

    def unflatten(structure: tuple, children: Any) -> T:
        # JAX rebuilds trees around placeholders, which must not meet `__post_init__`'s checks.
        instance = object.__new__(frozen)
        instance.__dict__.update(zip(fixed + traced, (*structure, *children), strict=True))
        return instance

    jax.tree_util.register_pytree_with_keys(frozen, flatten_with_keys, unflatten, flatten)
    if cls.__module__.startswith("mlpjax."):
        RECORDS[cls.__name__] = frozen
    return frozen


def size_of(tree: Tree) -> int:
    """How many numbers a tree holds."""
    return sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(tree))


def dtype_of(tree: Tree) -> np.dtype:
    """The type that arithmetic on a tree's leaves is done in. Whole numbers have no say."""
    return jnp.result_type(float, *filter(is_floating, jax.tree.leaves(tree)))


def is_floating(leaf: Any) -> bool:
    """Whether a leaf is a float, or an array of them."""
    return jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)


def is_key(leaf: Any) -> bool:
    """Whether a leaf is a JAX random key, which NumPy cannot hold."""
    return jnp.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def without_keys(tree: T) -> T:
    """A tree with each random key as the whole numbers that it holds."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def outline(tree: Tree) -> str:
    """A tree's structure and static fields as text, the same in every process."""
    return re.sub(r" at 0x\w+", "", str(jax.tree.structure(tree)))


def squared_norm(tree: Tree) -> Array:
    """The sum of all squares."""
    return jax.tree.reduce(jnp.add, jax.tree.map(lambda leaf: jnp.sum(leaf * leaf), tree))


@jax.custom_jvp
def safe_sqrt(x: Array) -> Array:
    """√x, with a slope of 0 at 0. An infinite one would turn a zero gradient into NaN."""
    return jnp.sqrt(x)


@safe_sqrt.defjvp
def _safe_sqrt_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    root = safe_sqrt(primals[0])
    return root, tangents[0] * (0.5 / jnp.where(root == 0, jnp.inf, root))


def norm(tree: Tree) -> Array:
    """The Euclidean length of a tree, seen as one vector."""
    return safe_sqrt(squared_norm(tree))


def zeros_like(tree: Tree) -> Tree:
    """A tree of the same shapes, all zero."""
    return jax.tree.map(jnp.zeros_like, tree)


def select(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` over two trees of the same structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def take(tree: T, index: Any) -> T:
    """Index every leaf along its leading axis, for instance to pick one run of a population."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Tree, index: Any, values: Tree) -> None:
    """Write into every leaf of a tree of NumPy arrays, where `take` would read."""
    jax.tree.map(lambda leaf, new: leaf.__setitem__(index, new), tree, values)


def stack(trees: Sequence[T]) -> T:
    """Trees of one structure as one, with a new leading axis: the inverse of `take`."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


@custom_vmap
def anywhere(condition: Array) -> Array:
    """Whether a condition holds; under `vmap`, whether it holds for any member of the batch."""
    return jnp.any(condition)


@anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: Any, condition: Array) -> tuple[Array, bool]:
    return anywhere(jnp.any(condition)), False


def only_if(condition: Array, compute: Callable[[], T], otherwise: T) -> T:
    """Like `lax.cond`, but still lazy under `vmap`, where `cond` computes both branches."""
    return jax.lax.cond(
        anywhere(condition), lambda: select(condition, compute(), otherwise), lambda: otherwise
    )


def as_floats(tree: T) -> T:
    """Every leaf as a JAX array of the tree's floating type."""
    dtype = dtype_of(tree)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def cast_like(tree: T, like: T) -> T:
    """A tree with the types of another, as the state in a loop must keep them."""
    return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), tree, like)


def flat(tree: Tree) -> Array:
    """A tree as one vector, in the order of `ravel_pytree`."""
    return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def shaped_like(tree: T, vector: Any) -> T:
    """The inverse of `flat`: a vector in the shapes of `tree`. Rows of them give a population."""
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([np.size(leaf) for leaf in leaves[:-1]], dtype=int)
    parts = zip(vector.__array_namespace__().split(vector, ends, axis=-1), leaves, strict=True)
    shaped = [part.reshape(part.shape[:-1] + np.shape(leaf)) for part, leaf in parts]
    return jax.tree.unflatten(structure, shaped)


def on_vectors(function: Callable[[Tree], Tree], like: Tree) -> Callable[[Array], Array]:
    """A function between trees, as one between flat vectors."""
    return lambda vector: flat(function(shaped_like(like, vector)))
