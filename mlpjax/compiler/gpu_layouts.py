"""One run on a team of a GPU's threads. Without a team, a thread just runs the CPU's loop nests.

Every thread of a team runs the whole program, and holds every single number in its own registers,
so all take the same branches. Arrays are the team's, in shared memory. Each nest that writes one is
dealt out to the threads, between two barriers.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from mlpjax.compiler import arrays, scalars
from mlpjax.compiler.arrays import Array, Reduce, View
from mlpjax.compiler.assembly import Assembly, Scalar
from mlpjax.compiler.elements import INT32, INT64, Unsupported
from mlpjax.compiler.memory import Buffer, Index, Memory
from mlpjax.compiler.nests import Nests, Tile

WARP = 32
SHORTEST_SHARED_SUM = 16
"""Each thread adds up a shorter sum sooner than a warp passes its parts around."""
MOST_TILE_SIDE = 4
"""A thread's tile of a matrix product. Its sums and factors then take 48 registers in float64."""
UINT32, UINT64 = np.dtype("uint32"), np.dtype("uint64")


def special_register(code: Assembly, name: str) -> Scalar:
    """A thread's number in its block, `tid`, or the block's own number, `ctaid`."""
    return code.compute(code.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32"), UINT32)


class TeamMemory(Memory):
    """Each thread has its own copy of a single number. All other buffers are the team's."""

    def __init__(self, code: Assembly, checked: bool) -> None:
        super().__init__(code, checked)
        self.private: set[Buffer] = set()
        self.register_elements = 1

    def allocate(self, dtype: np.dtype, size: int, varying: bool, visible: bool = False) -> Buffer:
        """A new buffer."""
        self.register_bytes = 0  # however many numbers there are, none may become the team's
        buffer = super().allocate(dtype, size, varying, visible)
        if self.in_scratch[-1:] != [buffer]:
            self.private.add(buffer)
        return buffer

    def share_out(self, room: int) -> tuple[int, int]:
        """The bytes in shared and in global memory. The largest go there, until the rest fit."""
        near, far = sorted(self.in_scratch, key=self.bytes), []
        while self.room_for(near) > room:
            far.append(near.pop())
        return self.lay_out(near, "%shared"), self.lay_out(far)


class TeamNests(Nests):
    """Deals each nest out to some `threads`, which are whole warps."""

    memory: TeamMemory

    def __init__(self, memory: TeamMemory, threads: int) -> None:
        super().__init__(memory, sums=1)
        self.threads, self.thread = threads, special_register(self.code, "tid")
        self.apart = False

    def barrier(self) -> None:
        """Wait for the whole team, whose writes are then seen."""
        if self.code.lines[-1] != (call := self.code.call("llvm.nvvm.barrier0", "void")):
            self.code.do(call)

    def write(self, target: Array, array: Array, in_order: bool = False) -> None:
        """Compute an array into a view. No thread then reads the old, or has yet to read it."""
        view = target.formula
        assert isinstance(view, View)
        if view.buffer in self.memory.private or array.size == 0:
            return super().write(target, array, in_order)
        if self.apart:  # threads that have gone separate ways cannot meet at a barrier
            raise Unsupported("one of its elements needs an array of its own")
        # Along an axis without a stride only a computed index tells the elements' places apart.
        pairs = zip(target.shape, view.strides, strict=True)
        may_collide = any(length > 1 and not stride for length, stride in pairs)
        self.barrier()
        if may_collide:
            with self._dealt(1, self.threads):
                super().write(target, array, in_order)
        else:
            self._write_tiles(*arrays.merged([target, array]))
        self.barrier()

    def write_symmetric(self, target: Array, array: Array) -> None:
        """Compute all of a symmetric matrix, since the threads would only idle for its mirror."""
        self.write(target, array)

    def _write_tiles(self, target: Array, array: Array) -> None:
        """A tile's elements lie far apart, so that neighbouring threads read neighbouring ones.

        Its last row or column moves back to end with the array. What that repeats is not stored.
        """
        code, counts = self.code, self._tile_counts(array)
        pairs = list(zip(array.shape, counts, strict=True))
        steps = [[*range(0, length - count, count), length - count] for length, count in pairs]
        points = list(itertools.product(*steps))
        with self._dealt(math.prod(counts), self.threads) as number:
            corner = self._unravelled(number, counts)
            tile = Tile(tuple(map(Index.of, corner)), points, [None] * len(points))
            for point, value in zip(points, self.evaluate(array.formula, tile), strict=True):
                with contextlib.ExitStack() as guards:
                    for place, step, count in zip(corner, point, counts, strict=True):
                        if repeated := -step % count:
                            fresh = scalars.ge(code, place, code.constant(repeated))
                            guards.enter_context(code.when(fresh))
                    self.put(target, Tile(tile.corner, [point]), [value])

    def _tile_counts(self, array: Array) -> tuple[int, ...]:
        """The tiles along each axis. Those of a product are as large as keeps the team busy."""
        if len(array.shape) < 2 or not arrays.has_reduce(array.formula):
            return array.shape
        *outer, rows, columns = array.shape

        def counts(sides: tuple[int, ...]) -> tuple[int, ...]:
            return *outer, -(-rows // sides[0]), -(-columns // sides[1])

        def effort(sides: tuple[int, ...]) -> int:
            turns = -(-math.prod(counts(sides)) // self.threads)
            return turns * (math.prod(sides) + 2 * sum(sides))  # a load costs two products

        return counts(min(itertools.product(range(1, MOST_TILE_SIDE + 1), repeat=2), key=effort))

    def _reduce(self, formula: Reduce, tile: Tile) -> list[Scalar]:
        """A single number that all the threads need is found by each warp, a part in each lane."""
        code, length = self.code, math.prod(formula.over)
        if self.apart or formula.limit or length < SHORTEST_SHARED_SUM or len(tile.points) > 1:
            return super()._reduce(formula, tile)
        total = self.memory.allocate(formula.identity.dtype, 1, False)
        self.memory.store(total, Index(), formula.identity)
        with self._dealt(length, WARP) as number:
            steps = list(map(Index.of, self._unravelled(number, formula.over)))
            inner = self._extended(tile, steps, [(0,) * len(steps)], formula.over, False)
            (term,) = self.evaluate(formula.operand, inner)
            so_far = self.memory.load(total, Index())
            self.memory.store(total, Index(), formula.combine(code, so_far, term))
        part = self.memory.load(total, Index())
        for distance in (16, 8, 4, 2, 1):
            part = formula.combine(code, part, self._shuffled(part, "bfly", distance))
        # All must hold the very same bits, or they could part ways at a branch.
        return [self._shuffled(part, "idx", 0)]

    def _shuffled(self, value: Scalar, mode: str, lane: int) -> Scalar:
        """Another lane's number, which travels in words of 32 bits."""
        code, bitcast = self.code, scalars.ELEMENTWISE["bitcast_convert_type"]
        if value.dtype.itemsize < 4:
            word = self._shuffled(scalars.convert(code, value, INT32), mode, lane)
            return scalars.convert(code, word, value.dtype)
        if value.dtype.itemsize == 4:
            operands = ("i32 -1", code.typed(bitcast(code, value, INT32)), f"i32 {lane}", "i32 31")
            call = code.call(f"llvm.nvvm.shfl.sync.{mode}.i32", "i32", *operands)
            return bitcast(code, code.define(call, INT32), value.dtype)
        bits, half = bitcast(code, value, UINT64), code.constant(32, UINT64)
        words = bits, scalars.ELEMENTWISE["shift_right_logical"](code, bits, half)
        low, high = (self._shuffled(scalars.convert(code, w, UINT32), mode, lane) for w in words)
        high = scalars.ELEMENTWISE["shift_left"](code, scalars.convert(code, high, UINT64), half)
        whole = scalars.either(code, high, scalars.convert(code, low, UINT64))
        return bitcast(code, whole, value.dtype)

    @contextlib.contextmanager
    def _dealt(self, count: int, threads: int) -> Iterator[Scalar]:
        """Code for each number below `count`, which every group of `threads` shares out."""
        code, self.apart = self.code, True
        mine = scalars.both(code, self.thread, code.constant(threads - 1, UINT32))
        with code.loop(-(-count // threads)) as turn:
            first = scalars.mul(code, turn.index, code.constant(threads))
            number = scalars.add(code, scalars.convert(code, first, UINT32), mine)
            with code.when(scalars.lt(code, number, code.constant(count, UINT32))):
                yield number
        self.apart = False

    def _unravelled(self, number: Scalar, shape: Sequence[int]) -> list[Scalar]:
        """The indices of an element, found in 32 bits, since a GPU divides slowly in 64."""
        code, indices = self.code, []
        for length in reversed(shape[1:]):
            indices.append(code.compute(f"urem i32 {number.text}, {length}", UINT32))
            number = code.compute(f"udiv i32 {number.text}, {length}", UINT32)
        indices += [number] if shape else []
        return [scalars.convert(code, index, INT64) for index in reversed(indices)]
