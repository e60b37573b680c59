"""Primitives that are written in JAX, in terms of simpler ones, and compiled like other code."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mlpjax.compiler.elements import Unsupported
from mlpjax.compiler.factorisations import FACTORISATIONS
from mlpjax.compiler.randomness import RANDOMNESS

LONGEST_SORT = 512
"""Sorting compares every pair, which vectorises. Beyond this length XLA's n log n is faster."""


def traced(function: Callable, types: Sequence[tuple]) -> Any:
    """A function's jaxpr for operands of these shapes and types, whatever the caller's modes."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(*kind) for kind in types))


def definition_of(name: str, params: dict[str, Any], types: Sequence[tuple]) -> Any:
    """The jaxpr that stands for a primitive, or None if it has a rule of its own."""
    if name == "bitcast_convert_type" and types[0][1].itemsize == params["new_dtype"].itemsize:
        return None
    if name in ("random_split", "random_bits") and not jax.threefry_partitionable.value:
        raise Unsupported("jax_threefry_partitionable is off")
    return _traced(name, tuple(params.items()), tuple(types)) if name in DEFINITIONS else None


@functools.lru_cache(maxsize=1024)
def _traced(name: str, params: tuple, types: tuple) -> Any:
    return traced(functools.partial(DEFINITIONS[name], **dict(params)), types)


def _bitcast(x: Array, new_dtype: np.dtype) -> Array:
    """Between widths. The narrow parts of a number lie along a last axis, the lowest first."""
    old, new = (np.dtype(f"u{dtype.itemsize}") for dtype in (x.dtype, new_dtype))
    narrow, wide = sorted((old, new), key=lambda dtype: dtype.itemsize)
    shifts = lax.iota(wide, wide.itemsize // narrow.itemsize) * (8 * narrow.itemsize)
    bits = lax.bitcast_convert_type(x, old)
    if old == wide:
        return lax.bitcast_convert_type((bits[..., None] >> shifts).astype(new), new_dtype)
    return lax.bitcast_convert_type(jnp.sum(bits.astype(new) << shifts, -1, new), new_dtype)


def _arg(extreme: Callable) -> Callable:
    def first_extreme(x: Array, axes: tuple[int], index_dtype: np.dtype) -> Array:
        """NaN counts as the extreme, as it does in `max`."""
        found = (x == extreme(x, axes, keepdims=True)) | (x != x)
        places = lax.broadcasted_iota(index_dtype, x.shape, axes[0])
        return jnp.min(jnp.where(found, places, x.shape[axes[0]]), axes)

    return first_extreme


def _cumulative(combine: Callable) -> Callable:
    def accumulate(x: Array, axis: int, reverse: bool) -> Array:
        rows = jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0)
        later = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])[1]
        totals = jnp.moveaxis(jnp.concatenate([rows[:1], later]), 0, axis)
        return jnp.flip(totals, axis) if reverse else totals

    return accumulate


def _ordinal(x: Array) -> Array:
    """Integers in the total order of floats: −NaN, −inf, ..., −0, 0, ..., inf, NaN."""
    if x.dtype.kind != "f":
        return x
    bits = lax.bitcast_convert_type(x, np.dtype(f"i{x.dtype.itemsize}"))
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _in_total_order(compare: Callable) -> Callable:
    return lambda a, b: compare(_ordinal(a), _ordinal(b))


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    """An element's place is the number of those before it. Zeros are equal, and NaN comes last."""
    rows = [jnp.moveaxis(x, dimension, -1) for x in operands]
    if (length := rows[0].shape[-1]) > LONGEST_SORT:
        raise Unsupported(f"it sorts over {LONGEST_SORT} numbers")
    places = jnp.arange(length, dtype=np.int32)
    before = places < places[:, None]
    for key in reversed(rows[:num_keys]):
        if key.dtype.kind == "f":
            key = _ordinal(jnp.where(key != key, jnp.nan, jnp.where(key == 0, 0, key)))
        other, own = key[..., None, :], key[..., :, None]
        before = (other < own) | ((other == own) & before)
    ranks = jnp.sum(before, -1, np.int32)
    rows = [jnp.put_along_axis(x, ranks, x, -1, inplace=False, mode="clip") for x in rows]
    return [jnp.moveaxis(x, -1, dimension) for x in rows]


def _top_k(x: Array, k: int, axis: int, **_: Any) -> list[Array]:
    places = lax.broadcasted_iota(np.int32, x.shape, axis)
    falling = _sort(~_ordinal(x), x, places, dimension=axis, num_keys=1)
    return [lax.slice_in_dim(part, 0, k, axis=axis) for part in falling[1:]]


def _nextafter(x: Array, towards: Array) -> Array:
    """Neighbouring floats of one sign are neighbouring integers."""
    signed = np.dtype(f"i{x.dtype.itemsize}")
    old, aim = (lax.bitcast_convert_type(number, signed) for number in (x, towards))
    size, aim_size = old & np.iinfo(signed).max, aim & np.iinfo(signed).max
    new = jnp.where((size > aim_size) | ((old ^ aim) < 0), old - 1, old + 1)
    new = jnp.where(x == towards, aim, jnp.where(size == 0, aim - aim_size + 1, new))
    is_nan = (x != x) | (towards != towards)
    return jnp.where(is_nan, jnp.nan, lax.bitcast_convert_type(new, x.dtype))


def _power_in_halves(x: Array, halves: int) -> Array:
    """x^(halves / 2), with a root and a few products in place of a logarithm."""
    if halves % 2 == 0:
        return lax.integer_pow(x if halves > 0 else 1 / x, abs(halves) // 2)
    x = jnp.where((x == 0) | (x == -np.inf), abs(x), x)  # as `pow` treats them
    root = jnp.sqrt(x) if halves > 0 else lax.rsqrt(x)
    return root * _power_in_halves(x, halves - np.sign(halves).item())


def _stack(*parts: Array, axis: int) -> Array:
    return lax.concatenate([lax.expand_dims(part, [axis]) for part in parts], axis)


def _unstack(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, k, axis, keepdims=False) for k in range(x.shape[axis])]


def _tile(x: Array, reps: tuple[int, ...]) -> Array:
    pairs = [length for pair in zip(reps, x.shape, strict=True) for length in pair]
    repeated = lax.broadcast_in_dim(x, pairs, range(1, len(pairs), 2))
    return repeated.reshape(np.multiply(reps, x.shape))


DEFINITIONS: dict[str, Callable] = {
    "bitcast_convert_type": _bitcast,
    "argmax": _arg(jnp.max),
    "argmin": _arg(jnp.min),
    "cumsum": _cumulative(lax.add),
    "cumprod": _cumulative(lax.mul),
    "cummax": _cumulative(lax.max),
    "cummin": _cumulative(lax.min),
    "lt_to": _in_total_order(operator.lt),
    "le_to": _in_total_order(operator.le),
    "eq_to": _in_total_order(operator.eq),
    "sort": _sort,
    "top_k": _top_k,
    "nextafter": _nextafter,
    "power_in_halves": _power_in_halves,
    "stack": _stack,
    "unstack": _unstack,
    "tile": _tile,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    **FACTORISATIONS,
    **RANDOMNESS,
}
