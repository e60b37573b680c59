"""LLVM's intermediate language, as text: instructions, loops and branches."""

import collections
import contextlib
import dataclasses
import itertools
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlpjax.compiler.elements import BOOL, INT32, INT64


class Scalar(NamedTuple):
    """One number in a register or, if it is `wide`, one in each lane of a vector."""

    text: str
    dtype: np.dtype
    wide: bool = False


@dataclasses.dataclass
class Loop:
    """A counted loop. Its body replaces `carried` by the values for the next turn."""

    index: Scalar
    carried: list[Scalar]


class Assembly:
    """The body of one function, as it is being written.

    Attributes:
        entry: the lines that come before all others, so that what they define is seen everywhere.
        spans: for each loop that has ended, its first line and its last.
        depth: how many loops are open.
    """

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.entry: list[str] = []
        self.lines: list[str] = ["start:"]
        self.declarations: set[str] = set()
        self.spans: list[tuple[int, int]] = []
        self.depth = 0
        self._numbers, self._block = itertools.count(), "start"
        self._known: collections.ChainMap[str, Scalar] = collections.ChainMap()
        self._loaded: dict[str, Scalar] = {}

    def function(self, header: str) -> str:
        """The whole function."""
        body = ["entry:", *self.entry, "br label %start", *self.lines]
        return "\n".join([*sorted(self.declarations), f"define {header} {{", *body, "}", ""])

    def name(self, letter: str = "%v") -> str:
        """A name that is not yet taken."""
        return f"{letter}{next(self._numbers)}"

    def type(self, dtype: np.dtype, wide: bool = False) -> str:
        """LLVM's name for a type."""
        if dtype.kind == "f":
            element = "float" if dtype.itemsize == 4 else "double"
        else:
            element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
        return f"<{self.lanes} x {element}>" if wide else element

    def typed(self, value: Scalar) -> str:
        """An operand with its type before it."""
        return f"{self.type(value.dtype, value.wide)} {value.text}"

    def compute(self, instruction: str, dtype: np.dtype, wide: bool = False) -> Scalar:
        """The result of an instruction without side effects. It is not written twice."""
        if instruction not in self._known:
            self._known[instruction] = self.define(instruction, dtype, wide)
        return Scalar(self._known[instruction].text, dtype, wide)  # the text does not show a sign

    def read(self, instruction: str, dtype: np.dtype, wide: bool = False) -> Scalar:
        """The result of a load. It is not repeated before the next side effect or jump."""
        if instruction not in self._loaded:
            self._loaded[instruction] = self.define(instruction, dtype, wide)
        return Scalar(self._loaded[instruction].text, dtype, wide)

    def define(self, instruction: str, dtype: np.dtype, wide: bool = False) -> Scalar:
        """The result of an instruction that must be written here."""
        result = Scalar(self.name(), dtype, wide)
        self.lines.append(f"{result.text} = {instruction}")
        return result

    def do(self, instruction: str) -> None:
        """An instruction with a side effect and no result."""
        self.lines.append(instruction)
        self._loaded.clear()

    def interleave(self, first: int) -> None:
        """Put the lines from `first` on in order of their depth, so that long chains overlap."""
        lines, depths = self.lines[first:], dict[str, int]()
        if not all(line.startswith("%") for line in lines):
            return
        for line in lines:
            result, *operands = re.findall(r"%\w+", line)
            depths[result] = 1 + max((depths.get(name, 0) for name in operands), default=0)
        self.lines[first:] = sorted(lines, key=lambda line: depths[line.partition(" ")[0]])

    def call(self, function: str, result: str, *operands: str) -> str:
        """The text of a call to one of LLVM's intrinsics. Each operand comes with its type."""
        types = (
            text[: text.find(">") + 1] if text[0] == "<" else text.split()[0] for text in operands
        )
        self.declarations.add(f"declare {result} @{function}({', '.join(types)})")
        return f"call {result} @{function}({', '.join(operands)})"

    def suffix(self, dtype: np.dtype, wide: bool) -> str:
        """A type as it appears in the name of an intrinsic."""
        element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else self.type(dtype)
        return f"v{self.lanes}{element}" if wide else element

    def constant(self, value: Any, dtype: np.dtype = INT64) -> Scalar:
        """A number of some type."""
        if dtype.kind == "f":  # LLVM wants the bits of a double, even for a float
            return Scalar("0x" + struct.pack(">d", dtype.type(value)).hex(), dtype)
        if dtype.kind == "b":
            return Scalar("true" if value else "false", dtype)
        half = 1 << (8 * dtype.itemsize - 1)
        return Scalar(str((int(value) + half) % (2 * half) - half), dtype)

    def lane_numbers(self, step: int = 1) -> Scalar:
        """0, step, 2·step, ... across the lanes."""
        return _integers(lane * step for lane in range(self.lanes))

    def widen(self, value: Scalar, wide: bool = True) -> Scalar:
        """A number in every lane, if `wide`."""
        if value.wide or not wide:
            return value
        if not value.text.startswith("%"):
            return Scalar(f"splat ({self.typed(value)})", value.dtype, True)
        kind = self.type(value.dtype, True)
        first = self.compute(
            f"insertelement {kind} poison, {self.typed(value)}, i32 0", value.dtype
        )
        lanes = f"<{self.lanes} x i32> zeroinitializer"
        return self.compute(
            f"shufflevector {kind} {first.text}, {kind} poison, {lanes}", value.dtype, True
        )

    def shuffle(self, a: Scalar, b: Scalar, order: Sequence[int]) -> Scalar:
        """Some lanes of two vectors. Those of the second are numbered after those of the first."""
        operands = ", ".join(map(self.typed, (a, b, _integers(order))))
        return self.compute(f"shufflevector {operands}", a.dtype, True)

    def lane(self, vector: Scalar, number: int) -> Scalar:
        """The number in one lane."""
        return self.compute(f"extractelement {self.typed(vector)}, i32 {number}", vector.dtype)

    def any(self, condition: Scalar) -> Scalar:
        """Whether a condition holds in any lane."""
        if not condition.wide:
            return condition
        bits = self.compute(f"bitcast {self.typed(condition)} to i{self.lanes}", INT32)
        return self.compute(f"icmp ne i{self.lanes} {bits.text}, 0", BOOL)

    def hidden(self, mask: Scalar) -> Scalar:
        """The same mask, passed through empty assembly so that LLVM cannot know its value."""
        bits = self.compute(f"bitcast {self.typed(mask)} to i{self.lanes}", INT64)
        word = self.compute(f"zext i{self.lanes} {bits.text} to i64", INT64)
        word = self.compute(f'call i64 asm "", "=r,0"(i64 {word.text})', INT64)
        bits = self.compute(f"trunc i64 {word.text} to i{self.lanes}", INT64)
        kind = self.type(BOOL, True)
        return self.compute(f"bitcast i{self.lanes} {bits.text} to {kind}", BOOL, True)

    @contextlib.contextmanager
    def loop(self, stop: int | Scalar, carried: Sequence[Scalar] = ()) -> Iterator[Loop]:
        """Count from 0 up to `stop`: a number of at least 1, or a register, which may hold 0."""
        if stop == 1:
            yield Loop(self.constant(0), list(carried))
            return
        before, first = self._block, [self.constant(0), *carried]
        with self._repeated() as (top, end):
            place = len(self.lines)
            current = [self.define("", value.dtype, value.wide) for value in first]
            if isinstance(stop, Scalar):
                self.leave_unless(self._below(current[0], stop), end)
            yield (loop := Loop(current[0], current[1:]))
            following = self.compute(f"add nuw nsw i64 {loop.index.text}, 1", INT64)
            for line, (old, new) in enumerate(zip(first, [following, *loop.carried], strict=True)):
                sources = f"[{old.text}, %{before}], [{new.text}, %{self._block}]"
                self.lines[place + line] += f"phi {self.type(old.dtype, old.wide)} {sources}"
            if isinstance(stop, Scalar):
                loop.carried = current[1:]
                self.do(f"br label %{top}")
            else:
                again = self._below(following, self.constant(stop))
                self.do(f"br i1 {again.text}, label %{top}, label %{end}")

    def _below(self, a: Scalar, b: Scalar) -> Scalar:
        return self.compute(f"icmp slt i64 {a.text}, {b.text}", BOOL)

    @contextlib.contextmanager
    def forever(self) -> Iterator[str]:
        """An open loop. It yields the label that `leave_unless` takes."""
        with self._repeated() as (top, end):
            yield end
            self.do(f"br label %{top}")

    def leave_unless(self, condition: Scalar, label: str) -> None:
        """Jump to a label if a condition fails."""
        onwards = self.name("b")
        self.do(f"br i1 {condition.text}, label %{onwards}, label %{label}")
        self.label(onwards)

    @contextlib.contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        """Code that runs only if a condition holds."""
        end = self.name("b")
        self.leave_unless(condition, end)
        with self._scope():
            yield
        self.do(f"br label %{end}")
        self.label(end)

    def label(self, name: str) -> None:
        """Begin a basic block."""
        self.do(f"{name}:")
        self._block = name

    @contextlib.contextmanager
    def _repeated(self) -> Iterator[tuple[str, str]]:
        top, end, first = self.name("b"), self.name("b"), len(self.lines)
        self.do(f"br label %{top}")
        self.label(top)
        self.depth += 1
        with self._scope():
            yield top, end
        self.depth -= 1
        self.label(end)
        self.spans.append((first, len(self.lines)))

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        """What is computed inside is not known afterwards."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents


def _integers(numbers: Iterable[int]) -> Scalar:
    """A constant with one of these in each lane."""
    return Scalar(f"<{', '.join(f'i32 {number}' for number in numbers)}>", INT32, True)
