"""A program as code: its operations one after another, with its loops and branches.

Lanes may disagree on a loop's length or on a branch. The code then runs while any lane needs it,
and only the `active` lanes keep its results.
"""

import collections
import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from mlpjax.compiler import arrays, rules, scalars
from mlpjax.compiler.arrays import Array, Map
from mlpjax.compiler.assembly import Assembly, Scalar
from mlpjax.compiler.definitions import traced
from mlpjax.compiler.elementary import ELEMENTARY
from mlpjax.compiler.elements import BOOL, INT64, Unsupported
from mlpjax.compiler.flattening import flatten
from mlpjax.compiler.memory import Buffer, Index
from mlpjax.compiler.nests import Nests
from mlpjax.compiler.program import Block, Op, Var, operations
from mlpjax.compiler.randomness import threefry
from mlpjax.compiler.teams import Team

Values = dict[Var, Array]
ON_ELEMENTS = ELEMENTARY | {"threefry": threefry}
"""Elementwise primitives that are written in JAX, for a single element."""
MOST_REPEATED = 10
"""Up to this many instructions, computing an element again is cheaper than storing it."""


class Lowering:
    """Writes the code of blocks. `constant` finds a place for an array of known numbers.

    `each_turn` writes what an open loop does before every turn.
    """

    def __init__(
        self,
        nests: Nests,
        constant: Callable[[np.ndarray], Array],
        each_turn: Callable = lambda: None,
    ) -> None:
        self.nests, self.code, self.constant = nests, nests.code, constant
        self.each_turn = each_turn
        self.active: Scalar | None = None

    def run(self, block: Block, given: Values, owned: Collection[Buffer] = ()) -> list[Array]:
        """A block's results. It may overwrite the `owned` buffers, and those that it makes."""
        start, uses = len(self.code.lines), collections.Counter(block.results)
        read_whole = set(block.results)
        for op in block.ops:
            uses.update((*op.inputs, *op.captured))
            if op.name not in scalars.ELEMENTWISE:
                read_whole.update((*op.inputs, *op.captured))
        values = {
            var: self._known(var) for var in uses if var.value is not None and var not in given
        }

        def bind(var: Var, array: Array) -> None:
            # What is read once stays a formula, and so becomes part of its reader's loop nest.
            # So does a cheap array that is only read element by element.
            if uses[var]:
                stays = uses[var] == 1 or (var not in read_whole and _is_cheap(array, uses[var]))
                values[var] = array if stays and var.size != 1 else self.nests.stored(array)

        def writable(var: Var, varying: bool) -> Array:
            buffer = arrays.whole_buffer(values[var])
            ours = (
                buffer and (buffer in owned or buffer.first >= start) and buffer.varying == varying
            )
            if not (ours and uses[var] == 1 and self._release(var, values)):
                return self.nests.copy(values[var], varying)
            return values[var]

        for var, array in given.items():
            bind(var, array)
        for op in block.ops:
            for var, array in zip(op.outputs, self._apply(op, values, writable), strict=True):
                bind(var, array)
            for var in (*op.inputs, *op.captured):
                uses[var] -= 1
                if not uses[var]:
                    del values[var]
        return [values[var] for var in block.results]

    def _known(self, var: Var) -> Array:
        assert var.value is not None
        first = var.value.flat[0] if var.size else np.zeros((), var.dtype)
        if var.value.tobytes() == first.tobytes() * var.size:
            return Array(var.shape, var.dtype, self.code.constant(first, var.dtype))
        return self.constant(var.value)

    def _release(self, var: Var, values: Values) -> bool:
        """Copy whatever else still reads a variable's buffer, unless that saves nothing."""
        buffer = arrays.whole_buffer(values[var])
        others = [v for v, x in values.items() if v is not var and arrays.reads(x.formula, buffer)]
        if sum(other.size for other in others) >= var.size:
            return False
        values.update({other: self.nests.copy(values[other]) for other in others})
        return True

    def _apply(self, op: Op, values: Values, writable: Callable) -> Sequence[Array]:
        nests, name, out = self.nests, op.name, op.outputs[0]
        if not any(var.size for var in op.outputs):
            return [rules.RULES["zeros"](nests, var) for var in op.outputs]
        if op.blocks:
            values.update({var: nests.stored(values[var]) for var in op.captured})
            if name == "cond":
                return self._cond(op, nests.scalar(values[op.inputs[0]]), values)
            pairs = zip(op.inputs, op.blocks[0].params, strict=False)
            carry = [writable(var, param.varying) for var, param in pairs]
            outer = {var: values[var] for var in op.captured}
            return (self._while if name == "while" else self._scan)(op, carry, outer)
        overwritten = [writable(op.inputs[0], out.varying)] if name in rules.IN_PLACE else []
        operands = overwritten + [values[var] for var in op.inputs[len(overwritten) :]]
        if name in scalars.ELEMENTWISE:
            options = {key: op.params[key] for key in scalars.OPTIONS if key in op.params}
            function = functools.partial(scalars.ELEMENTWISE[name], **options)
            return [rules.elementwise(nests, out, operands, function)]
        if name in ON_ELEMENTS:
            cost = len(list(operations(_elementary(name, out.dtype, (False,) * len(operands)))))
            function = functools.partial(self._elementary, name, out.dtype)
            return [rules.elementwise(nests, out, operands, function, cost)]
        if name == "anywhere":
            return [Array((), BOOL, self._anywhere(out, *operands))]
        if name not in rules.RULES:
            raise Unsupported(f"it uses {name}")
        results = rules.RULES[name](nests, out, *operands, **op.params)
        return results if isinstance(results, list) else [results]

    def _elementary(self, name: str, dtype: np.dtype, code: Assembly, *operands: Scalar) -> Scalar:
        program = _elementary(name, dtype, tuple(operand.wide for operand in operands))
        given = (Array((), dtype, scalars.convert(code, operand, dtype)) for operand in operands)
        # In a spread nest the lanes are elements, of which the inactive runs' mask says nothing.
        active, self.active = self.active, None
        (result,) = self.run(program, dict(zip(program.params, given, strict=True)))
        self.active = active
        return self.nests.scalar(result)

    def _anywhere(self, out: Var, condition: Array) -> Scalar:
        everything = range(len(condition.shape))
        holds = self.nests.scalar(rules.RULES["reduce_or"](self.nests, out, condition, everything))
        return self.code.any(self._among_active(holds))

    def _among_active(self, condition: Scalar) -> Scalar:
        return scalars.both(self.code, condition, self.active) if self.active else condition

    def _cond(self, op: Op, index: Scalar, values: Values) -> list[Array]:
        code, outer = self.code, self.active
        results = [self.nests.new(var, var.varying) for var in op.outputs]
        for number, branch in enumerate(op.blocks):
            chosen = scalars.eq(code, index, code.constant(number, index.dtype))
            self.active = self._among_active(chosen) if chosen.wide else outer
            # The first branch fills all lanes, so that none is left undefined.
            needed = code.any(self.active) if chosen.wide and self.active else chosen
            if chosen.wide and number == 0:
                for result in results:
                    self.nests.write(result, rules.RULES["zeros"](self.nests, result))
            with code.when(needed):
                found = self.run(branch, {var: values[var] for var in op.captured})
                self._assign(results, found, self.active if chosen.wide else None)
            self.active = outer
        return results

    def _while(self, op: Op, carry: list[Array], outer: Values) -> list[Array]:
        (test, body), code, active = op.blocks, self.code, self.active
        given = outer | dict(zip(body.params, carry, strict=True))
        with code.forever() as end:
            self.each_turn()
            going = self.nests.scalar(self.run(test, given)[0])
            if going.wide:
                self.active = going = self._among_active(going)
            code.leave_unless(code.any(going), end)
            # A lane that has left the loop keeps its carry, so that must not be overwritten.
            results = self.run(body, given, () if going.wide else _buffers(carry))
            self._assign(carry, results, going if going.wide else None)
        self.active = active
        return carry

    def _scan(self, op: Op, carry: list[Array], outer: Values) -> list[Array]:
        (body,), code, turns = op.blocks, self.code, op.params["turns"]
        team = Team(self.nests) if op.params.get("team") else None
        stacks = [self.nests.new(var, var.varying, bool(team)) for var in op.outputs[len(carry) :]]
        if turns == 0:
            return carry + stacks
        with code.loop(team.turns if team else turns) as loop:
            turn = scalars.add(code, team.first, loop.index) if team else loop.index
            if op.params.get("reverse"):
                turn = scalars.sub(code, code.constant(turns - 1), turn)
            given = zip(body.params, [*carry, Array((), INT64, turn)], strict=True)
            results = self.run(body, outer | dict(given), _buffers(carry))
            for stack, row in zip(stacks, results[len(carry) :], strict=True):
                place = arrays.moved(
                    stack, row.shape, [None, *range(len(row.shape))], [Index.of(turn)]
                )
                self.nests.write(place, row)
            self._assign(carry, results[: len(carry)])
        if team:
            team.exchange(_buffers(stacks))
        return carry + stacks

    def _assign(
        self, targets: list[Array], results: list[Array], lanes: Scalar | None = None
    ) -> None:
        """Write all the results as if at once, although they may read the targets."""
        waiting: dict[Buffer | None, tuple[Array, Array]] = {}
        for target, result in zip(targets, results, strict=True):
            buffer, old, new = arrays.whole_buffer(target), target.formula, result.formula
            if new == old:
                continue
            if any(view.buffer is buffer and view != old for view in arrays.views(new)):
                result = self.nests.copy(result)
            if lanes:
                result = result._replace(formula=Map(scalars.where, (lanes, result.formula, old)))
            waiting[buffer] = target, result
        sources = {
            buffer: {view.buffer for view in arrays.views(result.formula)} - {buffer}
            for buffer, (_, result) in waiting.items()
        }
        while waiting:
            needed = set().union(*(sources[buffer] for buffer in waiting))
            if unread := [buffer for buffer in waiting if buffer not in needed]:
                for buffer in unread:
                    self.nests.write(*waiting.pop(buffer))
            else:  # they read each other in a circle, which a copy breaks
                buffer = next(buffer for buffer in waiting if sources[buffer] & waiting.keys())
                target, result = waiting[buffer]
                waiting[buffer], sources[buffer] = (target, self.nests.copy(result)), set()


def _is_cheap(array: Array, readers: int) -> bool:
    repeated = (readers - 1) * arrays.cost(array.formula)
    return repeated <= MOST_REPEATED and not arrays.has_reduce(array.formula)


def _buffers(carry: list[Array]) -> list[Buffer]:
    return [buffer for buffer in map(arrays.whole_buffer, carry) if buffer]


@functools.cache
def _elementary(name: str, dtype: np.dtype, varying: tuple[bool, ...]) -> Block:
    return flatten(traced(ON_ELEMENTS[name], [((), dtype)] * len(varying)), varying)
