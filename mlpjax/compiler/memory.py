"""Buffers: where each one lies, and the loads and stores that reach its elements."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mlpjax.compiler import scalars
from mlpjax.compiler.assembly import Assembly, Scalar
from mlpjax.compiler.elements import BOOL, INT32, INT64, Unsupported

ALIGNMENT = 64
"""A cache line, and the widest vector."""
REGISTER_ELEMENTS, REGISTER_BYTES = 16, 2**17
"""LLVM may keep a buffer this small in registers. It spills to the stack, hence the total."""
BYTE = np.dtype("uint8")


class Index(NamedTuple):
    """constant + Σ register·factor + lane·(the lane's number)."""

    constant: int = 0
    terms: tuple[tuple[Scalar, int], ...] = ()
    lane: int = 0

    @staticmethod
    def of(register: Scalar, factor: int = 1) -> "Index":
        """A multiple of a register."""
        if register.text.isdigit():
            return Index(int(register.text) * factor)
        return Index(0, ((register, factor),))

    def plus(self, indices: Iterable["Index"], factors: Iterable[int]) -> "Index":
        """This index, and a multiple of each of some others."""
        constant, terms, lane = self
        for index, factor in zip(indices, factors, strict=False):
            if factor:
                constant, lane = constant + index.constant * factor, lane + index.lane * factor
                terms += tuple((register, own * factor) for register, own in index.terms)
        return Index(constant, terms, lane)

    def shifted(self, by: int) -> "Index":
        """This index and a constant."""
        return Index(self.constant + by, self.terms, self.lane)

    @property
    def is_scattered(self) -> bool:
        """Whether the lanes may point anywhere."""
        return any(register.wide for register, _ in self.terms)


@dataclasses.dataclass(eq=False)
class Buffer:
    """Some elements in memory. In a `varying` buffer each is a vector, with a number for each lane.

    `first` and `last` are the lines of code between which it is in use.
    """

    pointer: str
    dtype: np.dtype
    size: int
    varying: bool
    first: int = 0
    last: int = 0
    offset: int = 0
    in_registers: bool = False


class Memory:
    """A kernel's buffers. The large ones share one block, `%scratch`, which its caller provides.

    If it is `checked`, an access outside a buffer jumps to the label `fault`.
    """

    def __init__(self, code: Assembly, checked: bool = False) -> None:
        self.code, self.checked = code, checked
        self.in_scratch: list[Buffer] = []
        self.register_elements, self.register_bytes = REGISTER_ELEMENTS, 0

    def bytes(self, buffer: Buffer) -> int:
        """The room that a buffer takes."""
        return buffer.size * buffer.dtype.itemsize * (self.code.lanes if buffer.varying else 1)

    def allocate(self, dtype: np.dtype, size: int, varying: bool, visible: bool = False) -> Buffer:
        """A new buffer. A `visible` one is in scratch memory, where the caller can reach it."""
        code, line = self.code, len(self.code.lines)
        buffer = Buffer(code.name("%m"), dtype, size, varying, line, line)
        if self.bytes(buffer) >= 2**31:
            raise Unsupported("one of its arrays takes over 2 GB")
        room = self.register_bytes + self.bytes(buffer) <= REGISTER_BYTES
        if size <= self.register_elements and room and not visible:
            self.register_bytes += self.bytes(buffer)
            buffer.in_registers = True
            element = code.type(_stored(dtype), varying)
            code.entry.append(f"{buffer.pointer} = alloca [{size} x {element}]")
            return buffer
        self.in_scratch.append(buffer)
        return buffer

    def lay_out(self, buffers: list[Buffer] | None = None, base: str = "%scratch") -> int:
        """Place some buffers, by default all, after a pointer. This returns their room."""
        buffers = self.in_scratch if buffers is None else buffers
        total = self.room_for(buffers)
        self.code.entry += [
            f"{buffer.pointer} = getelementptr i8, ptr {base}, i64 {buffer.offset}"
            for buffer in buffers
        ]
        return total

    def room_for(self, buffers: list[Buffer]) -> int:
        """Give each buffer an offset that is free while it is in use. This returns the total."""
        for start, end in self.code.spans:  # what a loop reads must last through all its turns
            for buffer in buffers:
                if buffer.first <= start <= buffer.last:
                    buffer.last = max(buffer.last, end)
        total, placed = 0, list[Buffer]()
        for buffer in sorted(buffers, key=lambda buffer: buffer.first):
            placed, buffer.offset = [other for other in placed if other.last >= buffer.first], 0
            for other in sorted(placed, key=lambda other: other.offset):
                if buffer.offset + self.bytes(buffer) > other.offset:
                    end = other.offset + self.bytes(other)
                    buffer.offset = max(buffer.offset, end + -end % ALIGNMENT)
            placed.append(buffer)
            total = max(total, buffer.offset + self.bytes(buffer))
        return total

    def load(self, buffer: Buffer, index: Index, mask: Scalar | None = None) -> Scalar:
        """An element, or one for each lane. Lanes outside the mask are not read."""
        code, dtype = self.code, _stored(buffer.dtype)
        form, pointer = self._address(buffer, index, mask)
        kind = code.type(dtype, form != "scalar")
        if form in ("scalar", "vector"):
            instruction = f"load {kind}, {pointer}, align {dtype.itemsize}"
        else:
            name = self._masked("load" if form == "masked" else "gather", dtype)
            operands = (
                pointer,
                f"i32 {dtype.itemsize}",
                self._mask(mask),
                f"{kind} zeroinitializer",
            )
            instruction = code.call(name, kind, *operands)
        value = code.read(instruction, dtype, form != "scalar")
        return scalars.convert(code, value, BOOL) if buffer.dtype == BOOL else value

    def store(
        self, buffer: Buffer, index: Index, value: Scalar, mask: Scalar | None = None
    ) -> None:
        """Write an element, or one for each lane in the mask."""
        code, dtype = self.code, _stored(buffer.dtype)
        form, pointer = self._address(buffer, index, mask)
        assert value.dtype == buffer.dtype and not (value.wide and form == "scalar")
        operand = code.typed(code.widen(scalars.convert(code, value, dtype), form != "scalar"))
        # If LLVM 22 sees that only one lane changes, it forgets that an integer was narrowed, and
        # writes beyond the element. It does not look into a volatile store, or a hidden mask.
        at_risk = index.lane != 0 and dtype.kind != "f" and dtype.itemsize < 8
        # It also turns a choice between the old and a new vector into a masked store, which is
        # slow on AMD's processors. A buffer in registers needs no store at all.
        volatile = at_risk or (form == "vector" and (bool(index.terms) or not buffer.in_registers))
        if form in ("scalar", "vector"):
            code.do(f"store {'volatile ' * volatile}{operand}, {pointer}, align {dtype.itemsize}")
        else:
            if mask and form == "masked" and at_risk:
                mask = code.hidden(code.widen(mask))
            name = self._masked("store" if form == "masked" else "scatter", dtype)
            code.do(
                code.call(name, "void", operand, pointer, f"i32 {dtype.itemsize}", self._mask(mask))
            )

    def number(self, index: Index) -> Scalar:
        """An index as an integer in a register. A wide one has 32 bits, as gathers prefer."""
        code = self.code
        wide = index.is_scattered or index.lane != 0
        dtype = INT32 if wide else INT64
        parts = [code.lane_numbers(index.lane)] if index.lane else []
        for register, factor in sorted(index.terms, key=lambda term: term[0].wide):
            part = scalars.convert(code, register, dtype)
            parts.append(
                part if factor == 1 else scalars.mul(code, part, code.constant(factor, dtype))
            )
        if index.constant or not parts:
            parts.append(code.constant(index.constant, dtype))
        total, *others = parts
        for part in others:
            total = scalars.add(code, total, part)
        return total

    def _address(self, buffer: Buffer, index: Index, mask: Scalar | None) -> tuple[str, str]:
        """The form of an access, and its pointer: one for each lane, if they are scattered."""
        code, dtype = self.code, _stored(buffer.dtype)
        buffer.last = max(buffer.last, len(code.lines))
        if self.checked:
            self._check(buffer, index, mask)
        shared = tuple(term for term in index.terms if not term[0].wide)
        pointer, element = buffer.pointer, code.type(dtype, buffer.varying)
        # In two steps, so that the elements of a tile share the first.
        for part in (Index(0, shared), Index(index.constant)):
            if part != Index():
                step = f"getelementptr {element}, ptr {pointer}, i64 {self.number(part).text}"
                pointer = code.compute(step, INT64).text
        if index.is_scattered or index.lane not in (0, 1):
            own = Index(0, tuple(term for term in index.terms if term[0].wide), index.lane)
            if buffer.varying:
                own = Index(lane=1).plus([own], [code.lanes])
            steps = (
                f"getelementptr {code.type(dtype)}, ptr {pointer}, {code.typed(self.number(own))}"
            )
            return "scattered", f"<{code.lanes} x ptr> {code.compute(steps, INT64).text}"
        if index.lane:
            return "masked" if mask else "vector", f"ptr {pointer}"
        return "vector" if buffer.varying else "scalar", f"ptr {pointer}"

    def _check(self, buffer: Buffer, index: Index, mask: Scalar | None) -> None:
        code, place = self.code, self.number(index)
        low, high = (code.constant(limit, place.dtype) for limit in (0, buffer.size))
        outside = scalars.either(code, scalars.lt(code, place, low), scalars.ge(code, place, high))
        outside = code.any(scalars.both(code, outside, mask) if mask else outside)
        code.leave_unless(scalars.eq(code, outside, code.constant(False, BOOL)), "fault")

    def _masked(self, access: str, dtype: np.dtype) -> str:
        pointers = "p0" if access in ("load", "store") else f"v{self.code.lanes}p0"
        return f"llvm.masked.{access}.{self.code.suffix(dtype, True)}.{pointers}"

    def _mask(self, mask: Scalar | None) -> str:
        return self.code.typed(self.code.widen(mask or self.code.constant(True, BOOL)))


def _stored(dtype: np.dtype) -> np.dtype:
    return BYTE if dtype == BOOL else dtype
