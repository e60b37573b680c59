"""A flat program of operations on arrays, in which only loops and branches nest."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(eq=False)
class Var:
    """An array in a program.

    Attributes:
        depth: how many loops and branches enclose its definition.
        needs: the variables that its value depends on directly.
        value: its numbers, if it is a constant.
        varying: whether it differs between the lanes of a vector.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    depth: int = 0
    needs: Sequence["Var"] = ()
    value: np.ndarray | None = None
    varying: bool = False

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return math.prod(self.shape)

    @property
    def number(self) -> float:
        """Its value, if it is a single constant; otherwise NaN."""
        return math.nan if self.shape or self.value is None else self.value.item()


@dataclasses.dataclass(eq=False)
class Block:
    """A whole program, the body or the test of a loop, or a branch."""

    params: list[Var]
    repeats: bool = False
    ops: list["Op"] = dataclasses.field(default_factory=list)
    results: list[Var] = dataclasses.field(default_factory=list)
    known: dict[Any, list[Var]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(eq=False)
class Op:
    """A primitive at work. Its blocks read outer variables directly: those are `captured`.

    A `while` has a test and a body, whose parameters are the carry. The body of a `scan` takes the
    carry and then the turn's number, and returns the carry and then the rows to stack.
    """

    name: str
    inputs: list[Var]
    outputs: list[Var]
    params: dict[str, Any]
    blocks: Sequence[Block] = ()
    captured: Sequence[Var] = ()


def analyse(program: Block) -> None:
    """Drop what no result needs, and mark what differs between the lanes."""
    live = _reachable(program.results, lambda var: var.needs)
    _prune(program, live)
    _mark_varying(program, live)


def _reachable(roots: Iterable[Var], neighbours: Callable[[Var], Iterable[Var]]) -> set[Var]:
    found, waiting = set(), list(roots)
    while waiting:
        if (var := waiting.pop()) not in found:
            found.add(var)
            waiting += neighbours(var)
    return found


def _prune(block: Block, live: set[Var]) -> list[Var]:
    """Drop what no result depends on. This returns the outer variables that the block reads."""
    block.ops = [op for op in block.ops if not live.isdisjoint(op.outputs)]
    for op in block.ops:
        if op.blocks:
            _drop_dead_results(op, live)
            op.captured = list(dict.fromkeys(v for inner in op.blocks for v in _prune(inner, live)))
    defined = {*block.params, *(var for op in block.ops for var in op.outputs)}
    reads = [var for op in block.ops for var in (*op.inputs, *op.captured)] + block.results
    return [var for var in reads if var not in defined]


def _drop_dead_results(op: Op, live: set[Var]) -> None:
    carried = 0 if op.name == "cond" else len(op.inputs)
    keep = [var in live for var in op.blocks[-1].params[:carried] + op.outputs[carried:]]

    def kept(variables: list[Var], count: int) -> list[Var]:
        return [var for k, var in enumerate(variables) if k >= count or keep[k]]

    op.inputs, op.outputs = kept(op.inputs, carried), kept(op.outputs, len(keep))
    for block in op.blocks:
        block.params = kept(block.params, carried)
        if not (op.name == "while" and block is op.blocks[0]):
            block.results = kept(block.results, len(keep))


def _mark_varying(program: Block, live: set[Var]) -> None:
    """Whatever depends on a varying variable varies, unless it is gathered from all the lanes."""
    ops = list(operations(program))
    gathered = {op.outputs[0] for op in ops if op.name in ("anywhere", "sum_lanes")}
    users = collections.defaultdict(list)
    for var in live - gathered:
        for needed in var.needs:
            users[needed].append(var)
    sources = [var for var in program.params if var.varying]
    sources += [op.outputs[0] for op in ops if op.name == "deal"]
    for var in _reachable(sources, users.__getitem__):
        var.varying = True


def operations(block: Block) -> Iterable[Op]:
    """Every operation of a block, those in its loops and branches too."""
    for op in block.ops:
        yield op
        for inner in op.blocks:
            yield from operations(inner)
