"""Loop nests: the code that computes an array's elements and writes them to a buffer.

A nest works on a tile of elements at a time. The sums of a tile share one loop and their loads,
which is what makes a matrix product fast. If an array is the same in all lanes, the lanes are free
to take neighbouring elements, and the nest is spread over them along one axis.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mlpjax.compiler import arrays, scalars
from mlpjax.compiler.arrays import Array, Formula, Map, Reduce, View
from mlpjax.compiler.assembly import Assembly, Scalar
from mlpjax.compiler.elements import INT32, INT64
from mlpjax.compiler.memory import Index, Memory
from mlpjax.compiler.program import Var

UNROLLED = 96
"""Up to this many instructions, a loop is written out."""
LONGEST_TILE = 320
"""The most instructions in a tile of sums. More would mainly take longer to compile."""
SUMS_IN_FLIGHT = 8
"""A processor needs about this many independent sums to keep its multipliers busy."""
CHEAP_TURN, FEWEST_TURNS = 24, 8
"""Splitting a sum pays until a turn has so many instructions, and while so many turns are left."""
SHORTEST_PART = 4
"""A sum that is written out is split while each part keeps so many terms."""
MOST_NEIGHBOURS = 5
"""Inside a loop, up to this many elements are computed side by side to hide their latency."""
SHORTEST_SPREAD = 6
"""A shorter axis leaves too many lanes idle to pay for their masks."""


class Tile(NamedTuple):
    """Some elements: a corner, each one's steps from it, and the lanes in which each exists."""

    corner: tuple[Index, ...] = ()
    points: Sequence[tuple[int, ...]] = ((),)
    masks: Sequence[Scalar | None] = (None,)

    @property
    def is_spread(self) -> bool:
        """Whether the lanes hold different elements."""
        return any(index.lane for index in self.corner)

    def slices(self) -> Iterator[tuple[list[int], "Tile"]]:
        """The tile cut across its longest side, with the places of each slice's points."""
        steps = max(zip(*self.points, strict=True), key=lambda axis: len(set(axis)))
        for step in dict.fromkeys(steps):
            places = [k for k, own in enumerate(steps) if own == step]
            points, masks = [self.points[k] for k in places], [self.masks[k] for k in places]
            yield places, Tile(self.corner, points, masks)


class Nests:
    """Writes arrays. `sums` is how many running sums fit in the processor's registers."""

    def __init__(self, memory: Memory, sums: int, unrolled: int = UNROLLED) -> None:
        self.memory, self.code, self.sums, self.unrolled = memory, memory.code, sums, unrolled

    def new(self, like: Array | Var, varying: bool, visible: bool = False) -> Array:
        """An array in a buffer of its own, not yet written."""
        return arrays.whole(
            self.memory.allocate(like.dtype, like.size, varying, visible), like.shape
        )

    def copy(self, array: Array, varying: bool = False) -> Array:
        """An array's elements in a new buffer."""
        target = self.new(array, varying or arrays.is_varying(array.formula))
        self.write(target, array)
        return target

    def stored(self, array: Array) -> Array:
        """An array whose elements are computed already. A single one stays in a register."""
        if array.size == 1:
            return array._replace(formula=self.scalar(array))
        return array if array.is_stored else self.copy(array)

    def scalar(self, array: Array) -> Scalar:
        """An array's first element."""
        rank = len(array.shape)
        return self.evaluate(array.formula, Tile((Index(),) * rank, [(0,) * rank]))[0]

    def write(self, target: Array, array: Array, in_order: bool = False) -> None:
        """Compute an array into a view. If `in_order`, each element sees the writes before it."""
        if array.size == 0:
            return
        target, array = arrays.merged([target, array])
        both = Map(operator.eq, (target.formula, array.formula))
        spread = not in_order and self._suits_lanes(both, array.shape, len(array.shape) - 1)
        lengths = self._in_vectors(array.shape, spread)
        if in_order:
            sizes = (1,) * len(lengths)
        elif arrays.has_reduce(array.formula):
            moves = [view.strides[: len(lengths)] for view in arrays.views(array.formula)]
            most = max(1, min(self.sums, LONGEST_TILE // arrays.cost(array.formula)))
            sizes = _tile_sizes(lengths, tuple(tuple(map(bool, s)) for s in moves), most)
        else:
            sizes = self._unrolling(lengths, arrays.cost(array.formula))

        def write_tile(tile: Tile) -> None:
            self.put(target, tile, self.evaluate(array.formula, tile))

        self._each_tile(Tile(), array.shape, sizes, spread, write_tile)

    def _unrolling(self, lengths: tuple[int, ...], cost: int) -> tuple[int, ...]:
        """The tile for elements without sums: all of a short array, or else a few neighbours."""
        count = math.prod(lengths)
        if count * cost <= self.unrolled and count <= self.memory.register_elements:
            return lengths
        # Outside a loop, or on a GPU, longer code would cost more time in compiling than it saves.
        if not (lengths and self.code.depth and self.code.lanes > 1):
            return (1,) * len(lengths)
        *outer, last = lengths  # a large size is best, and one that leaves few elements over
        sizes = range(1, min(last, MOST_NEIGHBOURS, LONGEST_TILE // cost) + 1)
        return *[1] * len(outer), max(sizes, key=lambda size: size - last % size, default=1)

    def write_symmetric(self, target: Array, array: Array) -> None:
        """Compute the tiles on and below a symmetric matrix's diagonal, and mirror them."""
        code, length = self.code, array.shape[0]
        side = math.isqrt(self.sums)
        points = list(itertools.product(range(side), repeat=2))

        def start(number: Scalar) -> Index:  # the last tile moves back to end with the matrix
            first = scalars.mul(code, number, code.constant(side))
            return Index.of(scalars.minimum(code, first, code.constant(length - side)))

        with code.loop(-(-length // side)) as rows:
            to_diagonal = scalars.add(code, rows.index, code.constant(1))
            with code.loop(to_diagonal) as columns:
                tile = Tile((start(rows.index), start(columns.index)), points, [None] * len(points))
                values = self.evaluate(array.formula, tile)
                self.put(target, tile, values)
                self.put(arrays.moved(target, target.shape, (1, 0)), tile, values)

    def write_lane_sums(self, target: Array, array: Array) -> None:
        """Compute an array, and write each element's sum over the lanes."""
        target, array = arrays.merged([target, array])
        room, sizes = max(self.code.lanes, SUMS_IN_FLIGHT), list[int]()
        room = max(min(room, LONGEST_TILE // arrays.cost(array.formula)), 1)
        for length in reversed(array.shape):
            sizes.insert(0, min(length, room // math.prod(sizes), self.code.lanes))

        def write_tile(tile: Tile) -> None:
            values = self.evaluate(array.formula, tile)
            self.put(target, tile, across_lanes(self.code, scalars.add, values))

        self._each_tile(Tile(), array.shape, tuple(sizes), False, write_tile)

    def put(self, target: Array, tile: Tile, values: Sequence[Scalar]) -> None:
        """Store a tile's elements."""
        view = target.formula
        assert isinstance(view, View) and view.buffer
        for index, value, mask in zip(self._places(view, tile), values, tile.masks, strict=True):
            self.memory.store(view.buffer, index, value, mask)

    def evaluate(self, formula: Formula, tile: Tile) -> list[Scalar]:
        """A formula's elements in a tile."""
        if isinstance(formula, Scalar):
            return [formula] * len(tile.points)
        if isinstance(formula, Map):
            # Sums come first, or whatever was loaded before would take their registers.
            in_turn = sorted(formula.operands, key=arrays.has_reduce, reverse=True)
            found = {id(operand): self.evaluate(operand, tile) for operand in in_turn}
            operands = [found[id(operand)] for operand in formula.operands]
            first = len(self.code.lines)
            values = [formula.function(self.code, *each) for each in zip(*operands, strict=True)]
            if formula.cost > 1 and len(values) > 1:
                self.code.interleave(first)
            return values
        if isinstance(formula, Reduce):
            return self._reduce(formula, tile)
        places = self._places(formula, tile)
        if formula.buffer is None:
            return [scalars.convert(self.code, self.memory.number(i), INT64) for i in places]
        load = functools.partial(self.memory.load, formula.buffer)
        return list(map(load, places, tile.masks))

    def _places(self, view: View, tile: Tile) -> list[Index]:
        corner = view.offset.plus(tile.corner, view.strides)
        places = [corner.shifted(sum(map(operator.mul, p, view.strides))) for p in tile.points]
        for shift, stride in view.shifts:
            further = map(Index.of, self.evaluate(shift, tile))
            places = [a.plus([b], [stride]) for a, b in zip(places, further, strict=True)]
        return places

    def _reduce(self, formula: Reduce, tile: Tile) -> list[Scalar]:
        code, operand = self.code, formula.operand
        last = len(tile.corner) + len(formula.over) - 1
        is_free = not (tile.is_spread or formula.limit)
        spread = is_free and self._suits_lanes(operand, formula.over, last)
        wide = spread or tile.is_spread or arrays.is_varying(operand)
        lengths, is_nested = self._in_vectors(formula.over, spread), arrays.has_reduce(operand)
        cost = len(tile.points) * (arrays.cost(operand) + 1)

        def include(totals: list[Scalar], steps: list[Index]) -> list[Scalar]:
            inner = self._extended(tile, steps, [(0,) * len(steps)], formula.over, spread)
            totals = totals.copy()
            # A slice at a time, so that few of a product's factors wait in registers at once.
            for places, part in [(range(len(totals)), inner)] if is_nested else inner.slices():
                for k, term in zip(places, self.evaluate(operand, part), strict=True):
                    if spread and (mask := inner.masks[0]):
                        term = scalars.where(code, mask, term, formula.identity)
                    totals[k] = formula.combine(code, totals[k], term)
            return totals

        def joined(parts: list[list[Scalar]]) -> list[Scalar]:
            combine = functools.partial(formula.combine, code)
            return [functools.reduce(combine, each) for each in zip(*parts, strict=True)]

        def loops(totals: list[Scalar], steps: list[Index]) -> list[Scalar]:
            if len(steps) == len(lengths) - 1:
                return innermost(totals, steps)
            with code.loop(lengths[len(steps)], totals) as loop:
                loop.carried = loops(loop.carried, [*steps, Index.of(loop.index)])
            return loop.carried

        def innermost(totals: list[Scalar], steps: list[Index]) -> list[Scalar]:
            # Each of a few sums is split into several, which take the terms in turn.
            whole, count = formula.over[-1] // (code.lanes if spread else 1), len(totals)
            most = 1 if is_nested else min(CHEAP_TURN // cost, whole // FEWEST_TURNS)
            ways = self._ways(count, most)
            if whole:
                with code.loop(whole // ways, totals + zeros * (ways - 1)) as loop:
                    for way in range(ways):
                        own = slice(way * count, (way + 1) * count)
                        step = Index.of(loop.index, ways).shifted(way)
                        loop.carried[own] = include(loop.carried[own], [*steps, step])
                totals = joined([loop.carried[k * count : (k + 1) * count] for k in range(ways)])
            for left in range(whole - whole % ways, lengths[-1]):
                totals = include(totals, [*steps, Index(left)])
            return totals

        totals = zeros = [code.widen(formula.identity, wide)] * len(tile.points)
        if formula.limit:
            with code.loop(formula.limit, totals) as loop:
                loop.carried = include(loop.carried, [Index.of(loop.index)])
            totals = loop.carried
        elif not is_nested and math.prod(lengths) * cost <= 2 * self.unrolled:
            terms = list(itertools.product(*map(range, lengths)))
            parts = [zeros] * self._ways(len(zeros), len(terms) // SHORTEST_PART)
            for k, steps in zip(itertools.cycle(range(len(parts))), terms):
                parts[k] = include(parts[k], list(map(Index, steps)))
            totals = joined(parts)
        else:
            totals = loops(totals, [])
        return across_lanes(code, formula.combine, totals) if spread else totals

    def _ways(self, sums: int, most: int) -> int:
        """Into how many parts each sum is split, so that no addition waits for the one before."""
        if self.code.lanes == 1:  # a GPU has other threads to run meanwhile
            return 1
        return max(1, min(SUMS_IN_FLIGHT // sums, most))

    def _suits_lanes(self, formula: Formula, shape: tuple[int, ...], axis: int) -> bool:
        """Whether the lanes are free, and neighbours along the last axis are so in memory."""
        return (
            self.code.lanes > 1
            and bool(shape)
            and shape[-1] >= min(SHORTEST_SPREAD, self.code.lanes)
            and not arrays.is_varying(formula)
            and all(view.strides[axis] in (0, 1) for view in arrays.views(formula) if view.buffer)
        )

    def _in_vectors(self, shape: tuple[int, ...], spread: bool) -> tuple[int, ...]:
        return (*shape[:-1], -(-shape[-1] // self.code.lanes)) if spread else shape

    def _extended(
        self, tile: Tile, corner: list[Index], points: list, shape: tuple[int, ...], spread: bool
    ) -> Tile:
        """A tile with further axes. If `spread`, the last one's corner and points count vectors.

        A last vector that is only partly filled gets a mask. Masks are slow, so no loop reaches it.
        """
        code, lanes = self.code, self.code.lanes
        masks: list[Scalar | None] = [None] * len(points)
        if spread:
            corner = [*corner[:-1], Index(lane=1).plus(corner[-1:], [lanes])]
            points = [(*point[:-1], point[-1] * lanes) for point in points]
        if spread and not corner[-1].terms:
            for k, point in enumerate(points):
                if (filled := shape[-1] - corner[-1].constant - point[-1]) < lanes:
                    masks[k] = scalars.lt(code, code.lane_numbers(), code.constant(filled, INT32))
        return Tile(
            (*tile.corner, *corner),
            [(*outer, *inner) for outer in tile.points for inner in points],
            [outer or inner for outer in tile.masks for inner in masks],
        )

    def _each_tile(
        self, outer: Tile, shape: tuple, sizes: tuple, spread: bool, body: Callable[[Tile], None]
    ) -> None:
        """Loop over whole tiles along each axis in turn, and then take what is left of it."""
        if not shape:
            return body(outer)
        spread_here = spread and len(shape) == 1
        whole = shape[0] // (sizes[0] * (self.code.lanes if spread_here else 1))
        left = self._in_vectors(shape[:1], spread_here)[0] - whole * sizes[0]

        def descend(corner: Index, size: int) -> None:
            points = [(step,) for step in range(size)]
            tile = self._extended(outer, [corner], points, shape[:1], spread_here)
            self._each_tile(tile, shape[1:], sizes[1:], spread, body)

        if whole:
            with self.code.loop(whole) as loop:
                descend(Index.of(loop.index, sizes[0]), sizes[0])
        if left:
            descend(Index(whole * sizes[0]), left)


def across_lanes(code: Assembly, combine: Callable, values: Sequence[Scalar]) -> list[Scalar]:
    """Combine the lanes of each of some vectors.

    Two vectors at a time are merged into one, of which half the lanes stand for each. In the end
    lane k holds the result for vector k, which takes far fewer shuffles than a vector at a time.
    """
    lanes, vectors = code.lanes, [code.widen(value) for value in values[: code.lanes]]

    def merged(pair: list[Scalar], bit: int) -> Scalar:
        own = [k + lanes * bool(k & bit) for k in range(lanes)]
        halves = (code.shuffle(pair[0], pair[-1], each) for each in (own, [k ^ bit for k in own]))
        return combine(code, *halves)

    bit = lanes
    while bit := bit // 2:  # in the other order LLVM picks horizontal additions, which are slow
        vectors = [merged(vectors[k::bit], bit) for k in range(min(bit, len(vectors)))]
    results = [code.lane(vectors[0], k) for k in range(min(lanes, len(values)))]
    return results + (across_lanes(code, combine, values[lanes:]) if values[lanes:] else [])


@functools.lru_cache(maxsize=1024)
def _tile_sizes(shape: tuple[int, ...], moves: tuple[tuple[bool, ...], ...], most: int) -> tuple:
    """The tile with the fewest loads and idle sums. `moves` has the axes that each view runs on."""

    def effort(sizes: tuple[int, ...]) -> int:
        tiles = [-(-length // size) for length, size in zip(shape, sizes, strict=True)]
        loads = sum(
            math.prod(
                n if moving else count for n, count, moving in zip(shape, tiles, view, strict=True)
            )
            for view in moves
        )
        return loads + math.prod(tiles) * max(math.prod(sizes), SUMS_IN_FLIGHT)

    choices: list[tuple[int, ...]] = [()]
    for length in shape:
        choices = [
            (*sizes, size)
            for sizes in choices
            for size in range(1, min(length, most // math.prod(sizes)) + 1)
        ]
    return min(choices, key=lambda sizes: (effort(sizes), math.prod(sizes)))
