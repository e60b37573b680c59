"""The primitives on arrays. Each rule takes the nests, the result's variable, and the operands."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from mlpjax.compiler import arrays, scalars
from mlpjax.compiler.arrays import Array, Formula, Map, Reduce, View, moved
from mlpjax.compiler.assembly import Assembly, Scalar
from mlpjax.compiler.elements import BOOL, INT32, INT64, Unsupported
from mlpjax.compiler.memory import Index
from mlpjax.compiler.nests import Nests
from mlpjax.compiler.program import Var

LONGEST_FORMULA, LONGEST_AFTER_SUM = 200, 20
"""The instructions for which an element may stay unwritten; fewer if a whole tile repeats them."""
SMALLEST_MIRRORED = 8
"""Below this side, a symmetric product has too few tiles above its diagonal to skip."""
LONGEST_SUM = 256
"""A float32 sum of more terms is a sum of partial sums, or its rounding errors would pile up."""
MOST_PRODUCT_SIDE = 384
"""If all three sides of a product are longer, it needs XLA's blocking for the caches."""


def elementwise(
    nests: Nests, out: Var, operands: Sequence[Array], function: Callable, cost: int = 1
) -> Array:
    """A function of some arrays' elements."""
    if out.size == 1:
        return Array(out.shape, out.dtype, function(nests.code, *map(nests.scalar, operands)))
    total = cost + sum(arrays.cost(operand.formula) for operand in operands)
    formulas = []
    for operand in operands:
        longest = LONGEST_AFTER_SUM if arrays.has_reduce(operand.formula) else LONGEST_FORMULA
        if total > longest:
            operand = nests.stored(operand)
        if operand.shape != out.shape:
            operand = _repeated(nests, operand, out.shape, range(len(operand.shape)))
        formulas.append(operand.formula)
    return Array(out.shape, out.dtype, Map(function, tuple(formulas), cost))


def _repeated(nests: Nests, x: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
    """A broadcast. What it reads more than once is computed first."""
    return moved(nests.stored(x) if math.prod(shape) > x.size else x, shape, axes)


def _in_buffer(nests: Nests, x: Array) -> View:
    """An array as strides into a buffer, which is what a computed index needs."""
    if not (isinstance(x.formula, View) and x.is_stored):
        x = nests.copy(x)
    assert isinstance(x.formula, View)
    return x.formula


# Moving elements about


def _broadcast(nests: Nests, out: Var, x: Array, broadcast_dimensions: Any, **_: Any) -> Array:
    return _repeated(nests, x, out.shape, broadcast_dimensions)


def _transpose(nests: Nests, out: Var, x: Array, permutation: Any) -> Array:
    return moved(x, [x.shape[axis] for axis in permutation], np.argsort(permutation).tolist())


def _reshape(nests: Nests, out: Var, x: Array, dimensions: Any = None, **_: Any) -> Array:
    if dimensions is not None:
        x = _transpose(nests, out, x, dimensions)
    return arrays.reshaped(x, out.shape) or _reshape(nests, out, nests.copy(x))


def _window(x: Array, shape: Sequence[int], starts: Sequence[int], steps: Any = ()) -> Array:
    return moved(x, shape, range(len(shape)), [Index(int(start)) for start in starts], steps or ())


def _along(x: Array, axis: int, start: int, length: int) -> Array:
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return _window(x, shape, [start * (k == axis) for k in range(len(shape))])


def _rev(nests: Nests, out: Var, x: Array, dimensions: Any) -> Array:
    backwards = [axis in dimensions for axis in range(len(x.shape))]
    starts = [(length - 1) * back for length, back in zip(x.shape, backwards, strict=True)]
    return _window(x, x.shape, starts, [-1 if back else 1 for back in backwards])


def _split(nests: Nests, out: Var, x: Array, sizes: Any, axis: int) -> list[Array]:
    starts = itertools.accumulate(sizes, initial=0)
    return [_along(x, axis, start, int(size)) for start, size in zip(starts, sizes, strict=False)]


def _concatenate(nests: Nests, out: Var, *parts: Array, dimension: int) -> Array:
    varying = any(arrays.is_varying(part.formula) for part in parts)
    result, sizes = nests.new(out, varying), [part.shape[dimension] for part in parts]
    for place, part in zip(_split(nests, out, result, sizes, dimension), parts, strict=True):
        nests.write(place, part)
    return result


def _pad(nests: Nests, out: Var, x: Array, filler: Array, padding_config: Any) -> Array:
    """Pad where that is asked for, and then cut off what negative padding removes."""
    lows, highs, gaps = np.array(padding_config, int).reshape(-1, 3).T
    shape = (out.shape + np.maximum(-lows, 0) + np.maximum(-highs, 0)).tolist()
    result = nests.copy(moved(filler, shape, ()), arrays.is_varying(x.formula))
    nests.write(_window(result, x.shape, np.maximum(lows, 0).tolist(), (gaps + 1).tolist()), x)
    return _window(result, out.shape, np.maximum(-lows, 0).tolist())


def _iota(nests: Nests, out: Var, dimension: int, **_: Any) -> Array:
    numbers = View(None, tuple(int(axis == dimension) for axis in range(len(out.shape))))
    convert = functools.partial(scalars.convert, new_dtype=out.dtype)
    return Array(out.shape, out.dtype, Map(convert, (numbers,)))


def _row(nests: Nests, out: Var, x: Array, turn: Array) -> Array:
    return moved(x, out.shape, [None, *range(len(out.shape))], [Index.of(nests.scalar(turn))])


# Computed indices. One that is out of range is moved into it, so no access can go astray.


def _clamped(code: Assembly, index: Scalar, most: int, dtype: np.dtype = INT32) -> Scalar:
    if index.dtype.itemsize < 4:  # `most` might not fit
        index = scalars.convert(code, index, INT32)
    low, high = (code.constant(limit, index.dtype) for limit in (0, most))
    return scalars.convert(code, scalars.clamp(code, low, index, high), dtype)


def _in_range(code: Assembly, index: Scalar, most: int) -> Scalar:
    return scalars.eq(code, index, _clamped(code, index, most, index.dtype))


def _dynamic_window(nests: Nests, x: Array, shape: tuple, starts: Sequence[Array]) -> Array:
    places = [
        Index.of(_clamped(nests.code, nests.scalar(start), length - size, INT64))
        if size < length
        else Index()
        for start, length, size in zip(starts, x.shape, shape, strict=True)
    ]
    return moved(x, shape, range(len(shape)), places)


def _dynamic_slice(nests: Nests, out: Var, x: Array, *starts: Array, **_: Any) -> Array:
    return _dynamic_window(nests, x, out.shape, starts)


def _dynamic_update_slice(nests: Nests, out: Var, x: Array, update: Array, *starts: Array) -> Array:
    nests.write(_dynamic_window(nests, x, update.shape, starts), update)
    return x


def _indexed(
    nests: Nests, x: Array, indices: Array, shape: tuple, window_axes: Sequence[int], numbers: Any
) -> tuple[Array, Formula]:
    """The elements of x that a gather reads or a scatter writes, and whether each is in range.

    The result has this shape, in which `window_axes` run along x and the others along `indices`.
    """
    _, dropped, indexed_axes, x_batch, index_batch = numbers[:5]
    batch_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    kept = [axis for axis in range(len(x.shape)) if axis not in (*dropped, *x_batch)]
    runs_along = dict(zip(kept, window_axes, strict=True))
    sizes = {axis: shape[along] for axis, along in runs_along.items()}
    runs_along |= {axis: batch_axes[own] for axis, own in zip(x_batch, index_batch, strict=True)}
    source, indices = _in_buffer(nests, x), nests.stored(indices)
    result = moved(
        x._replace(formula=source), shape, list(map(runs_along.get, range(len(x.shape))))
    )

    def each_index(function: Callable, index: Array, most: int, dtype: np.dtype) -> Formula:
        found = Array(
            index.shape, dtype, Map(functools.partial(function, most=most), (index.formula,), 3)
        )
        return _repeated(nests, found, shape, batch_axes).formula

    shifts, inside = [], nests.code.constant(True, BOOL)
    for component, axis in enumerate(indexed_axes):
        starts = [Index()] * len(batch_axes) + [Index(component)]
        index = moved(indices, indices.shape[:-1], [*range(len(batch_axes)), None], starts)
        most = x.shape[axis] - sizes.get(axis, 1)
        shifts.append((each_index(_clamped, index, most, INT32), source.strides[axis]))
        inside = Map(scalars.both, (inside, each_index(_in_range, index, most, BOOL)))  # type: ignore[assignment]
    assert isinstance(result.formula, View)
    return result._replace(formula=result.formula._replace(shifts=tuple(shifts))), inside


def _gather(
    nests: Nests,
    out: Var,
    x: Array,
    indices: Array,
    dimension_numbers: Any,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Array:
    found, inside = _indexed(nests, x, indices, out.shape, dimension_numbers[0], dimension_numbers)
    if mode != GatherScatterMode.FILL_OR_DROP:
        return found
    filler = nests.code.constant(fill_value, out.dtype)
    return found._replace(formula=Map(scalars.where, (inside, found.formula, filler)))


def _scatter(combine: Callable[..., Scalar] | None) -> Callable:
    def rule(
        nests: Nests,
        out: Var,
        x: Array,
        indices: Array,
        updates: Array,
        dimension_numbers: Any,
        mode: Any,
        **params: Any,
    ) -> Array:
        if combine is None and params["update_jaxpr"] is not None:
            raise Unsupported("it scatters with a function of its own")
        old, inside = _indexed(
            nests, x, indices, updates.shape, dimension_numbers[0], dimension_numbers
        )
        new = Map(combine, (old.formula, updates.formula)) if combine else updates.formula
        if mode != GatherScatterMode.CLIP:
            new = Map(scalars.where, (inside, new, old.formula))
        nests.write(old, updates._replace(formula=new), in_order=True)
        return x

    return rule


# Sums


def _reduced(nests: Nests, out: Var, terms: Array, combine: Callable, identity: Any) -> Array:
    """Combine the elements along all the axes that follow the result's."""
    start = nests.code.constant(identity, out.dtype)
    if terms.size == 0:
        return Array(out.shape, out.dtype, start)
    (terms,) = arrays.merged([terms], len(out.shape))
    if not (over := terms.shape[len(out.shape) :]):
        return terms
    if combine is scalars.add and out.dtype == np.float32:
        return Array(out.shape, out.dtype, _partial_sums(terms, len(out.shape), start))
    return Array(out.shape, out.dtype, Reduce(combine, start, terms.formula, over))


def _partial_sums(terms: Array, rank: int, zero: Scalar) -> Formula:
    """The sum along all the axes from `rank` on."""
    *outer, length = terms.shape
    if math.prod(terms.shape[rank:]) <= LONGEST_SUM:
        return Reduce(scalars.add, zero, terms.formula, terms.shape[rank:])
    if length <= LONGEST_SUM:
        rows = Array(tuple(outer), terms.dtype, _partial_sums(terms, len(outer), zero))
        return _partial_sums(rows, rank, zero)
    blocks, left = divmod(length, LONGEST_SUM)
    head = _along(terms, len(outer), 0, length - left)
    total = _partial_sums(arrays.reshaped(head, (*outer, blocks, LONGEST_SUM)) or head, rank, zero)
    if not left:
        return total
    tail = _along(terms, len(outer), length - left, left)
    return Map(scalars.add, (total, _partial_sums(tail, rank, zero)))


def _without_sums(nests: Nests, x: Array) -> Array:
    return nests.stored(x) if arrays.has_reduce(x.formula) else x


def _reduction(combine: Callable, identity: Callable[[np.dtype], Any]) -> Callable:
    def rule(nests: Nests, out: Var, x: Array, axes: Any, **_: Any) -> Array:
        order = [axis for axis in range(len(x.shape)) if axis not in axes] + sorted(axes)
        terms = _transpose(nests, out, _without_sums(nests, x), order)
        return _reduced(nests, out, terms, combine, identity(out.dtype))

    return rule


def _extremes(dtype: np.dtype) -> tuple[Any, Any]:
    if dtype.kind in "fb":
        return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _dot_general(
    nests: Nests, out: Var, a: Array, b: Array, dimension_numbers: Any, **_: Any
) -> Array:
    if out.dtype == BOOL:
        raise Unsupported("it multiplies matrices of booleans")
    summed, batch = dimension_numbers
    shape = (*out.shape, *(a.shape[axis] for axis in summed[0]))
    free, factors = itertools.count(len(batch[0])), []
    for x, x_summed, x_batch in zip((a, b), summed, batch, strict=True):
        places = {axis: k for k, axis in enumerate(x_batch)}
        places |= {axis: len(out.shape) + k for k, axis in enumerate(x_summed)}
        axes = [places[axis] if axis in places else next(free) for axis in range(len(x.shape))]
        factors.append(_repeated(nests, _without_sums(nests, x), shape, axes).formula)
    terms = Array(shape, out.dtype, Map(scalars.mul, tuple(factors)))
    if (
        terms.size
        and min(terms.size // size for size in (a.size, b.size, out.size)) > MOST_PRODUCT_SIDE
    ):
        raise Unsupported("its matrix products are large")
    product = _reduced(nests, out, terms, scalars.add, 0)
    if not _is_gram(out.shape, *factors):
        return product
    result = nests.new(out, arrays.is_varying(terms.formula))
    nests.write_symmetric(result, product)
    return result


def _partial_product(
    nests: Nests, out: Var, a: Array, b: Array, start: Array, count: Array
) -> Array:
    shape, first = (*out.shape, a.shape[0]), [Index.of(nests.scalar(start))]
    factors = (moved(nests.stored(x), shape, (2, k), first).formula for k, x in enumerate((a, b)))
    terms, zero = Map(scalars.mul, tuple(factors)), nests.code.constant(0, out.dtype)
    return Array(
        out.shape, out.dtype, Reduce(scalars.add, zero, terms, shape[2:], nests.scalar(count))
    )


def _is_gram(shape: tuple[int, ...], a: Formula, b: Formula) -> bool:
    """Whether two factors are a matrix and its own transpose."""
    if not (len(shape) == 2 and shape[0] == shape[1] >= SMALLEST_MIRRORED and isinstance(a, View)):
        return False
    return arrays.is_varying(a) and b == a._replace(strides=(*a.strides[1::-1], *a.strides[2:]))


# Between one run and the lanes


def _deal(nests: Nests, out: Var, x: Array) -> Array:
    """Row k of a scan's input goes to lane k mod W."""
    steps = [nests.code.lanes] + [1] * (len(x.shape) - 1)
    return nests.copy(moved(x, out.shape, range(len(x.shape)), [Index(lane=1)], steps), True)


def _sum_lanes(nests: Nests, out: Var, x: Array) -> Array:
    result = nests.new(out, varying=False)
    nests.write_lane_sums(result, x)
    return result


RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "transpose": _transpose,
    "reshape": _reshape,
    "squeeze": lambda nests, out, x, dimensions: _reshape(nests, out, x),
    "rev": _rev,
    "slice": lambda nests, out, x, **p: _window(x, out.shape, p["start_indices"], p["strides"]),
    "split": _split,
    "concatenate": _concatenate,
    "pad": _pad,
    "iota": _iota,
    "zeros": lambda nests, out: Array(out.shape, out.dtype, nests.code.constant(0, out.dtype)),
    "row": _row,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": _scatter(None),
    "scatter-add": _scatter(scalars.add),
    "scatter-sub": _scatter(scalars.sub),
    "scatter-mul": _scatter(scalars.mul),
    "scatter-min": _scatter(scalars.minimum),
    "scatter-max": _scatter(scalars.maximum),
    "reduce_sum": _reduction(scalars.add, lambda dtype: 0),
    "reduce_prod": _reduction(scalars.mul, lambda dtype: 1),
    "reduce_max": _reduction(scalars.maximum, lambda dtype: _extremes(dtype)[0]),
    "reduce_min": _reduction(scalars.minimum, lambda dtype: _extremes(dtype)[1]),
    "reduce_and": _reduction(scalars.both, lambda dtype: -1),
    "reduce_or": _reduction(scalars.either, lambda dtype: 0),
    "reduce_xor": _reduction(scalars.xor, lambda dtype: 0),
    "dot_general": _dot_general,
    "partial_product": _partial_product,
    "deal": _deal,
    "sum_lanes": _sum_lanes,
}
IN_PLACE = {name for name in RULES if name.startswith(("scatter", "dynamic_update"))}
"""These rules get a first operand that nothing else reads, and overwrite it."""
