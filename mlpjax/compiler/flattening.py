"""A jaxpr as a flat program.

On the way, calls are inlined, primitives with a definition in JAX are replaced by it, equal
operations are done once, and what a loop does not change is moved out of it.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from mlpjax.compiler.definitions import definition_of, traced
from mlpjax.compiler.elements import BOOL, Unsupported, element_type, plain_array
from mlpjax.compiler.factorisations import FACTORISATIONS
from mlpjax.compiler.program import Block, Op, Var, analyse
from mlpjax.compiler.substitution import IN_VECTORS, Panel

CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "remat2": "jaxpr",
}
"""Primitives that only call a jaxpr, and the parameter that holds it."""
IDENTITIES = {"copy", "stop_gradient", "optimization_barrier", "name", "device_put"}
HALVES = {halves / 2 for halves in range(-6, 9)}
"""The exponents that need no logarithm. Longer products would lose more than a few ulps."""


def flatten(
    jaxpr: Any,
    varying: Iterable[bool],
    sum_lanes: int = 1,
    pieces: int = 1,
    panel: Panel = IN_VECTORS,
) -> Block:
    """A closed jaxpr as a program, given which of its inputs differ between lanes.

    If `sum_lanes` is more than 1, a scan that only adds up is dealt out to that many lanes.
    With `pieces`, it is first cut into that many, which a team of threads may share.
    Factorisations work on a `panel` at a time.
    """
    program = Block([Var(aval.shape, element_type(aval.dtype)) for aval in jaxpr.in_avals])
    for param, varies in zip(program.params, varying, strict=True):
        param.varying = varies
    program.results = _Flattener(program, sum_lanes, pieces, panel).inline(jaxpr, program.params)
    analyse(program)
    return program


class _Flattener:
    def __init__(self, program: Block, sum_lanes: int, pieces: int, panel: Panel) -> None:
        self.open, self.sum_lanes, self.pieces, self.panel = [program], sum_lanes, pieces, panel
        self.literals: dict[tuple, Var] = {}

    def inline(self, closed: Any, inputs: Sequence[Var]) -> list[Var]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        known |= zip(jaxpr.constvars, map(self.constant, constants), strict=True)

        def read(atom: Any) -> Var:
            if isinstance(atom, Literal):
                aval: Any = atom.aval
                return self.constant(atom.val, aval.dtype)
            return known[atom]

        for equation in jaxpr.eqns:
            if equation.effects:
                raise Unsupported(f"{_cause_of_effect(equation)} has a side effect")
            results = self.apply(equation, list(map(read, equation.invars)))
            known |= zip(equation.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def constant(self, given: Any, dtype: Any = None) -> Var:
        value = plain_array(given, dtype)
        fresh = Var(value.shape, element_type(value.dtype), value=value)
        return self.literals.setdefault((value.dtype, value.shape, value.tobytes()), fresh)

    def apply(self, equation: Any, inputs: list[Var]) -> list[Var]:
        name, params = equation.primitive.name, equation.params
        types = [(var.aval.shape, element_type(var.aval.dtype)) for var in equation.outvars]
        if name in IDENTITIES or (
            name == "convert_element_type" and inputs[0].dtype == types[0][1]
        ):
            return inputs
        if not any(math.prod(shape) for shape, _ in types):
            return [self.add("zeros", [], [kind])[0] for kind in types]
        if name in ("mul", "dot_general"):  # these may give a wider type than they take
            inputs = [self._converted(var, types[0][1]) for var in inputs]
        if name == "custom_vmap_call" and params["call"].jaxpr.debug_info.func_name == "anywhere":
            return self.add("anywhere", inputs, types)
        if name in CALLS:
            return self.inline(params[CALLS[name]], inputs)
        if name == "call_hi_primitive":  # since jax 0.12, `searchsorted` and others unfold late
            unfold = functools.partial(equation.primitive.to_lojax, **params)
            return self.inline(traced(unfold, [(var.shape, var.dtype) for var in inputs]), inputs)
        if name == "custom_linear_solve":
            sizes = params["const_lengths"]
            first = sizes.matvec + sizes.vecmat
            operands = inputs[first : first + sizes.solve] + inputs[sum(sizes) :]
            return self.inline(params["jaxprs"].solve, operands)
        if name in ("while", "scan", "cond"):
            return getattr(self, f"_{name}")(inputs, types, **params)
        if name == "sub" and types[0][1].kind == "f" and all(v.number in HALVES for v in inputs):
            # The derivative of a power subtracts 1 from its exponent.
            return [self.constant(inputs[0].number - inputs[1].number, types[0][1])]
        if name == "pow" and (exponent := inputs[1].number) in HALVES:
            name, params, inputs = "power_in_halves", {"halves": int(2 * exponent)}, inputs[:1]
        if name in FACTORISATIONS:
            params = params | {"panel": self.panel}
        if defined := definition_of(name, params, [(var.shape, var.dtype) for var in inputs]):
            return self.inline(defined, inputs)
        return self.add(name, inputs, types, params)

    def add(self, name: str, inputs: list[Var], types: list, params: Any = None) -> list[Var]:
        """An operation's results. It goes before the outermost loop that does not change them."""
        innermost = len(self.open) - 1
        earliest = max((var.depth for var in inputs), default=0)
        loops = (depth for depth in range(earliest, innermost) if self.open[depth + 1].repeats)
        # `anywhere` also depends on which lanes are at work, so it stays where it is.
        depth = innermost if name == "anywhere" else next(loops, innermost)
        key = (name, *inputs, repr(params), *types)
        if name.startswith("scatter"):  # its parameters hold a jaxpr, whose text is slow to make
            key = (object(),)
        for block in self.open[innermost if name == "anywhere" else 0 : depth + 1]:
            if key in block.known:
                return block.known[key]
        outputs = [Var(shape, dtype, depth, inputs) for shape, dtype in types]
        self.open[depth].ops.append(Op(name, inputs, outputs, params or {}))
        self.open[depth].known[key] = outputs
        return outputs

    def _converted(self, var: Var, dtype: np.dtype) -> Var:
        if var.dtype == dtype:
            return var
        params = {"new_dtype": dtype}
        return self.add("convert_element_type", [var], [(var.shape, dtype)], params)[0]

    def _reshaped(self, var: Var, shape: tuple[int, ...]) -> Var:
        return var if var.shape == shape else self.add("reshape", [var], [(shape, var.dtype)])[0]

    def _broadcast(self, var: Var, shape: tuple[int, ...]) -> Var:
        axes = {"broadcast_dimensions": tuple(range(len(var.shape)))}
        return self.add("broadcast_in_dim", [var], [(shape, var.dtype)], axes)[0]

    def _where(self, holds: Var, new: Var, old: Var) -> Var:
        """A choice along the leading axes."""
        each = self._broadcast(holds, old.shape)
        return self.add("select_n", [each, old, new], [(old.shape, old.dtype)])[0]

    def _block(self, params: list[Var], repeats: bool, body: Callable[[], list[Var]]) -> Block:
        self.open.append(Block(params, repeats))
        results = body()
        self.open[-1].results = results
        return self.open.pop()

    def _nest(
        self, name: str, inputs: list, types: list, blocks: list, needs: list, **params: Any
    ) -> list[Var]:
        depth = len(self.open) - 1
        outputs = [
            Var(shape, dtype, depth, need)
            for (shape, dtype), need in zip(types, needs, strict=True)
        ]
        self.open[-1].ops.append(Op(name, inputs, outputs, params, blocks))
        return outputs

    def _cond(self, inputs: list[Var], types: list, branches: Any, **params: Any) -> list[Var]:
        index, *operands = inputs
        if platforms := params.get("branches_platforms"):
            usable = (k for k, names in enumerate(platforms) if names is None or "cpu" in names)
            return self.inline(branches[next(usable)], operands)
        blocks = [self._block([], False, lambda b=b: self.inline(b, operands)) for b in branches]  # type: ignore[misc]
        needs = [[index, *each] for each in zip(*(block.results for block in blocks), strict=True)]
        return self._nest("cond", [index], types, blocks, needs)

    def _while(self, inputs: list[Var], types: list, **params: Any) -> list[Var]:
        tested, fixed, first = _split(inputs, params["cond_nconsts"], params["body_nconsts"])
        carry = [Var(var.shape, var.dtype, len(self.open)) for var in first]
        # Under `vmap` the test is an array: the loop lasts while any holds, and only those change.
        axes = tuple(range(params["cond_jaxpr"].out_avals[0].ndim))

        def any_going() -> list[Var]:
            going = self.inline(params["cond_jaxpr"], tested + carry)
            return self.add("reduce_or", going, [((), BOOL)], {"axes": axes}) if axes else going

        def one_turn() -> list[Var]:
            results = self.inline(params["body_jaxpr"], fixed + carry)
            if not axes:
                return results
            (going,) = self.inline(params["cond_jaxpr"], tested + carry)
            return [self._where(going, *pair) for pair in zip(results, carry, strict=True)]

        test, body = self._block(carry, True, any_going), self._block(carry, True, one_turn)
        for var, *sources in zip(carry, first, body.results, strict=True):
            var.needs = [*sources, *test.results]
        return self._nest("while", first, types, [test, body], [[var] for var in carry])

    def _scan(self, inputs: list[Var], types: list, jaxpr: Any, length: int, **params: Any) -> list:
        fixed, first, xs = _split(inputs, *_scan_counts(params))

        def body(carry: list[Var], rows: list[Var]) -> list[Var]:
            return self.inline(jaxpr, fixed + carry + rows)

        lanes = self.sum_lanes
        if not (lanes > 1 and xs and length % lanes == 0 and _only_adds(jaxpr, len(fixed), types)):
            return self._loop(body, first, xs, types, turns=length, reverse=params["reverse"])
        in_pieces = self.pieces > 1 and length % (lanes * self.pieces) == 0
        sums = (self._sum_in_pieces if in_pieces else self._sum_in_lanes)(body, xs, types)
        pairs = zip(first, sums, types, strict=True)
        return [self.add("add", [start, total], [kind])[0] for start, total, kind in pairs]

    def _sum_in_lanes(self, body: Callable, xs: list[Var], types: list) -> list[Var]:
        lanes = self.sum_lanes
        turns = xs[0].shape[0] // lanes
        dealt = [self.add("deal", [x], [((turns, *x.shape[1:]), x.dtype)])[0] for x in xs]
        # Adding to −0 changes no number, so LLVM leaves it out.
        zeros = [self._broadcast(self.constant(-0.0, dtype), shape) for shape, dtype in types]
        self.sum_lanes = 1  # the lanes are taken
        sums = self._loop(body, zeros, dealt, types, turns=turns)
        self.sum_lanes = lanes
        return [self.add("sum_lanes", [x], [(x.shape, x.dtype)])[0] for x in sums]

    def _sum_in_pieces(self, body: Callable, xs: list[Var], types: list) -> list[Var]:
        """The pieces' sums are stacked and then added, so it does not matter who found which."""

        def one_piece(_: list[Var], rows: list[Var]) -> list[Var]:
            return self._sum_in_lanes(body, rows, types)

        lead = (self.pieces, xs[0].shape[0] // self.pieces)
        pieces = [self._reshaped(x, (*lead, *x.shape[1:])) for x in xs]
        stacked = [((self.pieces, *shape), dtype) for shape, dtype in types]
        stacks = self._loop(one_piece, [], pieces, stacked, turns=self.pieces, team=True)
        pairs = zip(stacks, types, strict=True)
        return [self.add("reduce_sum", [x], [kind], {"axes": (0,)})[0] for x, kind in pairs]

    def _loop(self, body: Callable, first: list, xs: list, types: list, **params: Any) -> list[Var]:
        def one_turn(carry: list[Var], turn: Var) -> list[Var]:
            return body(
                carry, [self.add("row", [x, turn], [(x.shape[1:], x.dtype)])[0] for x in xs]
            )

        if params["turns"] == 1:
            results = zip(one_turn(first, self.constant(np.int64(0))), types, strict=True)
            return [self._reshaped(var, shape) for var, (shape, _) in results]
        carry = [Var(var.shape, var.dtype, len(self.open)) for var in first]
        turn = Var((), np.dtype("int64"), len(self.open))
        block = self._block([*carry, turn], True, lambda: one_turn(carry, turn))
        for var, *sources in zip(carry, first, block.results, strict=False):
            var.needs = sources
        needs = [[var] for var in carry + block.results[len(carry) :]]
        return self._nest("scan", first, types, [block], needs, **params)


def _cause_of_effect(equation: Any) -> str:
    inner = [e for jaxpr in jaxprs_in_params(equation.params) for e in jaxpr.eqns if e.effects]
    return _cause_of_effect(inner[0]) if inner else equation.primitive.name


def _split(items: list[Var], first: int, second: int) -> tuple[list[Var], list[Var], list[Var]]:
    return items[:first], items[first : first + second], items[first + second :]


def _scan_counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are fixed, and how many are carried."""
    if "ft_in" in params:  # since jax 0.11
        fixed, carried, _ = params["ft_in"].unpack()
        return len(fixed), len(carried)
    return params["num_consts"], params["num_carry"]


def _only_adds(closed: Any, fixed: int, types: list) -> bool:
    """Whether all that a scan's body does with its carry is to add floats to it."""
    jaxpr = closed.jaxpr
    reads = [atom for equation in jaxpr.eqns for atom in equation.invars] + list(jaxpr.outvars)
    uses = collections.Counter(map(id, reads))
    sums = {id(e.outvars[0]): e.invars[0] for e in jaxpr.eqns if e.primitive.name == "add"}
    return len(jaxpr.invars) >= fixed + len(types) and all(
        shape == old.aval.shape
        and dtype.kind == "f"
        and sums.get(id(new)) is old
        and uses[id(old)] == uses[id(new)] == 1
        for old, new, (shape, dtype) in zip(
            jaxpr.invars[fixed:], jaxpr.outvars, types, strict=False
        )
    )
