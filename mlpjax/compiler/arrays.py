"""An array as a formula for its elements. Nothing is computed until a loop nest writes it.

A formula is a tree. Its leaves are registers, and views that find an element by strides. So moving
an array about, as a transpose or a slice does, only changes the strides at its leaves.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from mlpjax.compiler.assembly import Scalar
from mlpjax.compiler.memory import Buffer, Index

Strides: TypeAlias = tuple[int, ...]
Formula: TypeAlias = "Scalar | View | Map | Reduce"


class View(NamedTuple):
    """The element of a buffer at offset + Σ index·stride. Without a buffer, that number itself.

    A gather also has `shifts`: formulas for further indices, each with its stride.
    """

    buffer: Buffer | None
    strides: Strides
    offset: Index = Index()
    shifts: tuple[tuple[Formula, int], ...] = ()


class Map(NamedTuple):
    """A function of the elements of some formulas. Its cost is roughly in instructions."""

    function: Callable[..., Scalar]
    operands: tuple[Formula, ...]
    cost: int = 1


class Reduce(NamedTuple):
    """A formula with further axes of the lengths `over`, along which its elements are combined.

    With a `limit`, there is one such axis, and only so many of its elements are taken.
    """

    combine: Callable[..., Scalar]
    identity: Scalar
    operand: Formula
    over: tuple[int, ...]
    limit: Scalar | None = None


class Array(NamedTuple):
    """A formula with its shape and type."""

    shape: tuple[int, ...]
    dtype: np.dtype
    formula: Formula

    @property
    def size(self) -> int:
        """How many elements it has."""
        return math.prod(self.shape)

    @property
    def is_stored(self) -> bool:
        """Whether reading an element computes nothing."""
        formula = self.formula
        return isinstance(formula, Scalar) or (isinstance(formula, View) and not formula.shifts)


def row_major(shape: Sequence[int]) -> Strides:
    """The strides of an array that fills its buffer. An axis of length 1 has none."""
    return tuple(math.prod(shape[axis + 1 :]) * (n != 1) for axis, n in enumerate(shape))


def whole(buffer: Buffer, shape: tuple[int, ...]) -> Array:
    """All of a buffer, as an array."""
    return Array(shape, buffer.dtype, View(buffer, row_major(shape)))


def whole_buffer(array: Array) -> Buffer | None:
    """The buffer that an array fills in order, if there is one."""
    view = array.formula
    if isinstance(view, View) and view.buffer and view.buffer.size == array.size:
        return view.buffer if array == whole(view.buffer, array.shape) else None
    return None


def parts(formula: Formula) -> Iterator[Formula]:
    """A formula and all that it is made of."""
    yield formula
    if isinstance(formula, Map):
        for operand in formula.operands:
            yield from parts(operand)
    elif isinstance(formula, Reduce):
        yield from parts(formula.operand)
    elif isinstance(formula, View):
        for shift, _ in formula.shifts:
            yield from parts(shift)


def views(formula: Formula) -> list[View]:
    """The views in a formula."""
    return [part for part in parts(formula) if isinstance(part, View)]


def reads(formula: Formula, buffer: Buffer | None) -> bool:
    """Whether a formula reads a buffer."""
    return any(view.buffer is buffer for view in views(formula))


def has_reduce(formula: Formula) -> bool:
    """Whether an element takes a loop."""
    return any(isinstance(part, Reduce) for part in parts(formula))


def cost(formula: Formula) -> int:
    """Roughly, the instructions that the code for one element takes."""
    return sum(part.cost if isinstance(part, Map) else 1 for part in parts(formula))


def is_varying(formula: Formula) -> bool:
    """Whether an element differs between the lanes."""
    return any(part.wide for part in parts(formula) if isinstance(part, Scalar)) or any(
        (view.buffer and view.buffer.varying) or view.offset.is_scattered or view.offset.lane
        for view in views(formula)
    )


def with_views(formula: Formula, change: Callable[[View], View]) -> Formula:
    """A formula with each of its views changed."""
    if isinstance(formula, Map):
        return formula._replace(operands=tuple(with_views(f, change) for f in formula.operands))
    if isinstance(formula, Reduce):
        return formula._replace(operand=with_views(formula.operand, change))
    if isinstance(formula, View):
        shifts = tuple((with_views(shift, change), stride) for shift, stride in formula.shifts)
        return change(formula._replace(shifts=shifts))
    return formula


def moved(
    array: Array,
    shape: Sequence[int],
    axes: Sequence[int | None],
    starts: Sequence[Index] = (),
    steps: Sequence[int] = (),
) -> Array:
    """The array of this shape whose axis `axes[k]` runs along the given one's axis k.

    It runs from `starts[k]` in steps of `steps[k]`. If `axes[k]` is None it stays at the start.
    """
    rank = len(array.shape)

    def move(view: View) -> View:
        strides = [0] * len(shape)
        for old, new in enumerate(axes):
            if new is not None and shape[new] != 1 and array.shape[old] != 1:
                strides[new] += view.strides[old] * (steps[old] if steps else 1)
        offset = view.offset.plus(starts, view.strides)
        return view._replace(strides=(*strides, *view.strides[rank:]), offset=offset)

    return Array(tuple(shape), array.dtype, with_views(array.formula, move))


def reshaped(array: Array, shape: tuple[int, ...]) -> Array | None:
    """The same elements in another shape, or None if strides cannot say where they are."""
    rank = len(array.shape)
    old = {view.strides for view in views(array.formula)}
    new = {strides: _restrided(array.shape, strides[:rank], shape) for strides in old}
    if None in new.values():
        return None

    def reshape(view: View) -> View:
        return view._replace(strides=(*new[view.strides], *view.strides[rank:]))  # type: ignore[misc]

    return Array(shape, array.dtype, with_views(array.formula, reshape))


def _restrided(old: tuple[int, ...], strides: Strides, new: tuple[int, ...]) -> Strides | None:
    """Each new axis, the last first, takes its length out of a run of evenly spaced elements."""
    waiting = [(length, stride) for length, stride in zip(old, strides, strict=True) if length != 1]
    found, run, step = list[int](), 1, 0
    for length in reversed(new):
        while run % length:
            more, stride = waiting.pop()
            if run > 1 and stride != run * step:
                return None
            run, step = run * more, step if run > 1 else stride
        found.insert(0, step if length > 1 else 0)
        run, step = run // length, step * length
    return tuple(found)


def merged(arrays: Sequence[Array], first: int = 0) -> list[Array]:
    """Arrays of one shape, with as few axes from `first` on as their strides allow."""
    shape = arrays[0].shape
    strides = [view.strides for array in arrays for view in views(array.formula)]
    lengths, previous = list[int](), None
    for axis in range(first, len(shape)):
        if shape[axis] == 1:
            continue
        if previous is not None and all(s[previous] == s[axis] * shape[axis] for s in strides):
            lengths[-1] *= shape[axis]
        else:
            lengths.append(shape[axis])
        previous = axis
    return [reshaped(array, (*shape[:first], *lengths)) or array for array in arrays]
