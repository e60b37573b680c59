"""Every primitive's rule against XLA, at the edges of its types, shapes and indices."""

import functools
import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import jaxprs_in_params
from jax.extend.random import threefry_2x32

from mlpjax.base.trees import only_if
from mlpjax.compiler import Unsupported, definitions, flattening, lowering, program, rules, scalars
from mlpjax.compiler.elementary import ELEMENTARY
from tests.compiler.harness import LAYOUTS, RUNS, Bundle, Case, kernel_for

RANDOM = np.random.default_rng(0)
TYPES = ["bool", "float32", "float64"] + [f"{u}int{n}" for n in (8, 16, 32, 64) for u in ("", "u")]


def normal(*shape, dtype=np.float64):
    return RANDOM.normal(size=(RUNS, *shape)).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return RANDOM.integers(low, high, (RUNS, *shape)).astype(dtype)


def each(*values, dtype=np.int32):
    """A value for each run."""
    return np.array(values, dtype)


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.5, 1, 2.5, 300, 2.0**31, 2.0**63, info.max, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    near = [0, 1, 2, 7, info.bits - 1, info.bits, info.bits + 1, info.max - 1, info.max]
    return np.array(near + ([-1, -7, info.min + 1, info.min] if info.min else []), dtype)


def edge_pairs(dtype):
    """Every pair of edges, in another order for each run, and a third operand."""
    pairs = np.array(list(itertools.product(edges(dtype), repeat=2)), dtype)
    a, b = np.moveaxis([RANDOM.permutation(pairs) for _ in range(RUNS)], -1, 0)
    return a, b, np.roll(a, 1, 1)


def named(names, *operands, rounding=0):
    return {name: Case(getattr(lax, name), operands, rounding) for name in names.split()}


def elementwise(dtype):
    a, b, c = edge_pairs(dtype)
    cases = named("eq ne lt le gt ge max min", a, b)
    cases["select"] = Case(lambda a, b, c: lax.select(a < b, b, c), [a, b, c])
    cases["select of three"] = Case(lax.select_n, [integers(0, 3, a.shape[1]), a, b, c])
    cases |= {f"to {new}": Case(lambda a, new=new: a.astype(new), [a]) for new in TYPES}
    if dtype.kind != "f":
        cases |= named("bitwise_and bitwise_or bitwise_xor", a, b) | named("bitwise_not", a)
    if dtype.kind in "iu":
        cases |= named("shift_left shift_right_logical shift_right_arithmetic", a, b)
        cases |= named("clz population_count", a)
    if dtype.kind != "b":
        cases |= named("add sub mul div rem", a, b) | named("neg sign square", a)
        cases["clamp"] = Case(lax.clamp, [a, b, c])
        cases["by a number"] = Case(lambda a, b: (a * b[3], b[5] - a), [a, b])
        for y in (0, 1, 3, 4) + (-2,) * (dtype.kind == "f"):
            cases[f"power {y}"] = Case(partial(lax.integer_pow, y=y), [a])
        for new in ("uint8", f"int{8 * dtype.itemsize}"):
            cases[f"bits as {new}"] = Case(partial(lax.bitcast_convert_type, new_dtype=new), [a])
    if dtype.kind in "if":
        cases |= named("abs", a)
    if dtype.kind == "f":
        cases |= named("sqrt floor ceil round is_finite", a) | named("nextafter", a, b)
        cases["round to even"] = Case(jnp.round, [a])
        cases["rsqrt"] = Case(lambda a: 1 / (1 + lax.rsqrt(a)), [a], 4)
        for primitive in (lax.eq_to_p, lax.le_to_p, lax.lt_to_p):
            cases[primitive.name] = Case(primitive.bind, [a, b])
    return cases


def elementary(dtype):
    """Their accuracy has tests of its own. Here they go through the compiler."""
    a, b = (RANDOM.uniform(-1.2, 1.2, (RUNS, 11)).astype(dtype) for _ in range(2))
    a[:, :4] = [np.nan, np.inf, -np.inf, -0.0]
    cases = named(" ".join(ELEMENTARY.keys() - {"pow", "atan2"}), a, rounding=30)
    cases |= named("pow atan2", a, b, rounding=30)
    cases["pow of an integer"] = Case(lax.pow, [b, integers(-3, 4, 11)], 30)
    for y in (-3, -1.5, -0.5, 0, 0.5, 1, 2, 3.5, 4, 4.5):
        cases[f"pow of {y}"] = Case(lambda a, y=y: lax.pow(a, a.dtype.type(y)), [a], 8)
    cases["slope of a root"] = Case(jax.grad(lambda b: jnp.sum(abs(b) ** 1.5 + b**2.0)), [b], 30)
    huge = b * np.array([1, 1e30, 1], dtype)[:, None] ** (np.arange(11) % 2).astype(dtype)
    cases["sin of a huge angle in some lanes"] = Case(jnp.sin, [huge], 30)
    cases["slopes"] = Case(jax.grad(lambda b: jnp.sum(jnp.tanh(b) * b)), [b], 30)
    return dict(sorted(cases.items()))


def movements():
    x, long, empty, one = normal(3, 4, 7), normal(37), normal(0, 3), normal()
    pads = [(1, 2, 0), (-1, 0, 1), (2, -3, 2)]
    functions = {
        "broadcast": lambda x: lax.broadcast_in_dim(x[:, :1], (3, 2, 5, 7), (0, 2, 3)),
        "transpose": lambda x: x.transpose(2, 0, 1),
        "reshape": lambda x: (x.reshape(6, 14), x.transpose(1, 0, 2).reshape(2, 42)),
        "reshape in another order": lambda x: lax.reshape(x, (7, 12), (2, 1, 0)),
        "reshape of a slice": lambda x: x[:, ::2, 1:].reshape(3, 2, 3, 2),
        "squeeze": lambda x: jnp.squeeze(x[1:2]),
        "rev": lambda x: lax.rev(x, (0, 2))[1:, :, ::3],
        "split": lambda x: lax.split(x, (2, 0, 5), 2),
        "concatenate": lambda x: jnp.concatenate([x, -x[:, :1], jnp.ones_like(x)], 1),
        "pad": lambda x: lax.pad(x, x[0, 0, 0], pads),
        "pad that leaves only filler": lambda x: lax.pad(x[0, 0], 2.0, [(-9, 5, 0)]),
        "iota": lambda x: x + lax.broadcasted_iota(x.dtype, x.shape, 2),
        "stack": lambda x: jnp.stack(jnp.unstack(x, axis=1)[::-1], 2),
        "tile": lambda x: jnp.tile(x, (2, 1, 2)),
        "constants": lambda x: x + np.arange(7.0).reshape(1, 1, 7),
        "bytes joined": lambda x: lax.bitcast_convert_type((x[..., :4] > 0).astype("u1"), "u4"),
        "identities": lambda x: lax.stop_gradient(lax.optimization_barrier(jnp.copy(x))),
        "more identities": lambda x: checkpoint_name(jax.device_put(x), "x"),
        "the same twice": lambda x: (x, x),
    }
    return {name: Case(function, [x]) for name, function in functions.items()} | {
        "long": Case(lambda a, b: (a[1:] - a[:-1], a[::-1], jnp.append(a, b)), [long, one]),
        "empty": Case(lambda e: (e.T, -e, jnp.pad(e, 1), jnp.vstack([e, e])), [empty]),
        "pad of a number": Case(lambda a: lax.pad(a, 0.0, []), [one]),
    }


def indexing():
    x, rows, row, empty = normal(5, 9), normal(7, 9), normal(9), integers(0, 1, 0)
    wild = integers(-8, 12, 7)
    wild[0, :2], wild[1, 2:4] = (-(2**31), 2**31 - 1), (1, 1)
    start, far = each(-3, 2, 2**31 - 1), each(2**32 + 1, -(2**40), 1, dtype=np.int64)
    cut = partial(lax.dynamic_slice, allow_negative_indices=False)
    paste = partial(lax.dynamic_update_slice, allow_negative_indices=False)
    starts = [start, far, each(255, 1, 0, dtype="u1"), each(2**32 - 1, 2, 0, dtype="u4")]
    cases = {}
    for k in starts:
        cases[f"slice at {k.dtype}"] = Case(lambda x, k: cut(x, (k, k), (2, 7)), [x, k])
        cases[f"update at {k.dtype}"] = Case(lambda x, k: paste(x, -x[:2, 1:8], (k, k)), [x, k])
        if k is not far:  # JAX looks at only the lower 32 bits here
            cases[f"take at {k.dtype}"] = Case(lambda x, k: jnp.take(x, k[None], 0), [x, k])
    for mode in ("fill", "clip"):
        cases[f"rows, {mode}"] = Case(lambda x, k, m=mode: x.at[k].get(mode=m), [x, wild])
        cases[f"columns, {mode}"] = Case(lambda x, k, m=mode: x.at[:, k].get(mode=m), [x, wild])
        cases[f"pairs, {mode}"] = Case(lambda x, k, m=mode: x.at[k, -k].get(mode=m), [x, wild])
        for name in ("add", "subtract", "multiply", "min", "max"):
            cases[f"{name}, {mode}"] = Case(
                lambda x, k, new, n=name, m=mode: getattr(x.at[k], n)(new, mode=m),
                [x, wild, rows],
                8,
            )
    window = lax.ScatterDimensionNumbers((1,), (), (0,))
    return cases | {
        "set": Case(lambda x, k: x.at[k].set(1.5), [x, wild]),
        "set from itself": Case(lambda x, k: x.at[k + lax.iota("i4", 5)].set(x[::-1]), [x, start]),
        "windows partly outside": Case(
            lambda x, k, new: lax.scatter_add(x, k[:, None], new[:, :3], window),
            [row, wild, rows],
            8,
        ),
        "along an axis": Case(lambda x, k: jnp.take_along_axis(x, k[:, None], 1), [rows, wild]),
        "batched": Case(jax.vmap(lambda x, k: x.at[k].add(x[k - 1])), [rows, wild]),
        "of a gather": Case(lambda x, k: x[k][k][:, k], [x, wild]),
        "of a formula": Case(lambda x, k: cut((x > 0).sum(0), (k,), (7,)), [x, start]),
        "of a count": Case(lambda k: (cut(jnp.arange(9), (k,), (7,)), jnp.arange(4)[k]), [start]),
        "of a single element": Case(lambda x, k: (x[:1][k], x[:1].at[k].add(1.0)), [row, wild], 8),
        "of booleans": Case(lambda x, k: ((x > 0)[k], (x > 0).at[k].set(True)), [row, wild]),
        "no indices": Case(lambda x, k: (x[k], x.at[k].add(1.0)), [x, empty]),
        "an empty update": Case(lambda x, k: paste(x, x[:0], (k,)), [row, start]),
    }


def sums():
    x, empty, long = normal(3, 5, 19), normal(0, 3), abs(normal(2500, dtype=np.float32))
    x[1, 0, 0, :3], x[2, 1, 2, 18] = (np.inf, -np.inf, 0), np.nan
    whole, ties = integers(-(2**31), 2**31, 4, 19), integers(0, 3, 4, 19).astype(float)
    ties[0, 0, [3, 9]], ties[1, 1, 4], ties[2, 2] = np.nan, -0.0, -np.inf
    cases = {}
    for name, axes in itertools.product(("sum", "prod", "max", "min"), [(0,), (2,), (0, 2)]):
        cases[f"{name} {axes}"] = Case(partial(getattr(lax, f"reduce_{name}"), axes=axes), [x], 8)
    for name in ("sum", "prod", "max", "min", "and", "or", "xor"):
        cases[f"integer {name}"] = Case(partial(getattr(lax, f"reduce_{name}"), axes=[1]), [whole])
    for name, axis in itertools.product(("argmax", "argmin"), (0, 1)):
        cases[f"{name} {axis}"] = Case(partial(getattr(jnp, name), axis=axis), [ties])
    for k, name in enumerate(("cumsum", "cumprod", "cummax", "cummin")):
        cases[name] = Case(partial(getattr(lax, name), axis=k % 3, reverse=k > 1), [x], 16)
    a, b, tall = normal(7, 23), normal(23, 21), normal(13, 11)
    return cases | {
        "any and all": Case(lambda x: ((x > 2).any(2), (x > -2).all(2), (x > 2).max()), [x]),
        "arg of others": Case(lambda k: (k.argmax(1), (k > 0).argmin(1)), [whole]),
        "of nothing": Case(lambda e: (e.sum(0), e.prod(0), e.T @ e, e.cumsum(0), e.any()), [empty]),
        "of one": Case(lambda a: (a[:1].sum(0), a[:1].cumsum(0), a[:1].argmax(0)), [a]),
        "of sums": Case(lambda a: (a - a.sum(1, keepdims=True)).sum(0), [a], 16),
        "long": Case(lambda v: (v.sum(), v @ v[::-1], v.reshape(2, -1)[:, 1:].sum()), [long], 100),
        "long in several parts": Case(
            lambda v: (v[:301].max(), v[:1030].reshape(2, -1).sum(1), v[:67] @ v[1:68]),
            [long.astype(float)],
            100,
        ),
        "long products": Case(lambda v: (lambda a: a.T @ a)(v[:2400].reshape(-1, 8)), [long], 100),
        "product": Case(jnp.matmul, [a, b], 16),
        "transposed product": Case(lambda a, b: b.T @ a.T, [a, b], 16),
        "with vectors": Case(lambda a, b: (a @ b[:, 0], a[0] @ b, a[0] @ a[1]), [a, b], 16),
        "outer product": Case(lambda a, b: jnp.einsum("i,j->ij", a[0], b[0]), [a, b], 1),
        "batched product": Case(lambda x: jnp.einsum("bik,bjk->bij", x, x), [x], 16),
        "product over two axes": Case(lambda x: jnp.einsum("ibk,ick->cb", x, x), [x], 16),
        "symmetric product": Case(lambda a: (a.T @ a, a @ a.T), [tall], 16),
        "mixed product": Case(
            lambda a, b: jnp.dot(a.astype("f4"), b.astype("f4"), preferred_element_type="f8"),
            [a, b],
            16,
        ),
        "integer product": Case(lambda k: k @ k.T, [whole]),
        "widening product": Case(lambda k: lax.mul(k, k, out_dtype=np.int64), [whole]),
    }


def orders():
    values = np.array([RANDOM.permutation(np.tile(edges(np.dtype("f4")), 2)) for _ in range(RUNS)])
    values[0, 0] = -np.nan
    keys, rows = integers(0, 3, 42), normal(4, 7, dtype="f4").round()
    return {
        "sort": Case(lambda v: (jnp.sort(v), jnp.argsort(v, descending=True)), [values]),
        "two keys": Case(lambda k, v: lax.sort((k, v, jnp.arange(42)), num_keys=2), [keys, values]),
        "along axes": Case(lambda x: (x.sort(0), x.argsort(1), (x > 0).argsort(1)), [rows]),
        "short": Case(lambda x: (x[:1].sort(0), x[:0].sort(0)), [rows]),
        "top": Case(lambda v, x: (lax.top_k(v, 30), lax.top_k(x, 3)), [values, rows]),
        "search": Case(lambda x, v: jnp.searchsorted(x[0].sort(), v), [rows, values]),
    }


def random_numbers():
    seed, words = each(0, -5, 2**40 + 3, dtype=np.int64), integers(0, 2**32, 2, dtype="u4")
    random, data = jax.random, jax.random.key_data
    functions = {
        "split": lambda key: data(jax.vmap(random.split)(random.split(key, 3))),
        "fold in": lambda key: data(jax.vmap(random.fold_in, (None, 0))(key, jnp.arange(9))),
        "bits": lambda key: [random.bits(key, (2, 5), f"uint{n}") for n in (8, 16, 32, 64)],
        "clone": lambda key: (random.uniform(random.clone(key)), key == random.key(0)),
        "constant key": lambda key: random.bits(random.fold_in(KEY, data(key)[0]), (3,)),
    }
    cases = {
        name: Case(lambda words, f=function: f(random.wrap_key_data(words)), [words])
        for name, function in functions.items()
    }
    return cases | {
        "seed": Case(lambda s: (data(random.key(s)), data(random.key(s.astype("i4")))), [seed]),
        "normal": Case(lambda words: random.normal(words, (9,)), [words], 100),
        "permutation": Case(lambda words: random.permutation(words, 9), [words]),
        "hash": Case(threefry_2x32, [words, integers(0, 2**32, 7, dtype="u4")]),
    }


KEY = jax.random.key(7)


def factorisations():
    square, tall, right, large = normal(5, 5), normal(7, 4), normal(5, 5), normal(35, 35)
    triangle, linalg = square + 4 * np.eye(5), lax.linalg
    definite = large @ large.mT + 35 * np.eye(35)
    definite[1, 20, 20] = -1
    cases = {
        "cholesky": Case(linalg.cholesky, [definite]),
        "cholesky of several": Case(lambda a: linalg.cholesky(a[:2, None, None] ** 2), [normal(2)]),
        "eigh": Case(partial(linalg.eigh, symmetrize_input=False), [square]),
        "upper eigh": Case(lambda a: linalg.eigh(a, lower=False, symmetrize_input=False), [square]),
        "eigh of one number": Case(lambda a: linalg.eigh(a[:1, :1]), [square]),
        "qr": Case(lambda a: (*jnp.linalg.qr(a), *jnp.linalg.qr(a, "complete")), [tall]),
        "wide qr": Case(lambda a: jnp.linalg.qr(a.T), [tall]),
        "qr of a zero column": Case(lambda a: jnp.linalg.qr(a.at[:, 0].set(0)), [square]),
        "lu": Case(lambda a: (*linalg.lu(a), *linalg.lu(a.T)), [tall]),
        "singular lu": Case(lambda a: linalg.lu(a.at[:, 1].set(0)), [square]),
        "solve": Case(jnp.linalg.solve, [triangle, right]),
    }
    for flags in itertools.product((False, True), repeat=3):
        options = dict(zip(("left_side", "lower", "transpose_a"), flags, strict=True))
        solve = partial(linalg.triangular_solve, unit_diagonal=sum(flags) == 2, **options)
        cases[f"triangular {options}"] = Case(solve, [triangle, right])
        cases[f"triangular in panels {options}"] = Case(solve, [large / 8 + np.eye(35), large])
    return {name: case._replace(rounding=1000) for name, case in cases.items()}


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, slope: (2 * slope,))


def control():
    x, rows, count = normal(9), normal(32, 3), each(0, 5, 2)

    def turn(total, row):
        return total / 2 + row, total

    def add(total, row):
        return total + lax.while_loop(lambda r: r @ r > 0.5, lambda r: r / 2, row), None

    def swap(_, pair):
        return pair[1], pair[0] - pair[1][::-1]

    def countdown(x, n):
        return lax.fori_loop(0, n + (3 * x[0]).astype(n.dtype), swap, (x, x))

    branches = [jnp.negative, jnp.flip, jnp.zeros_like]
    functions = {
        "calls": lambda x, n: jax.checkpoint(jax.nn.relu)(jax.jit(doubled)(x)),
        "gradient of calls": lambda x, n: jax.grad(lambda x: jax.checkpoint(jnp.vdot)(x, x))(x),
        "while": lambda x, n: lax.fori_loop(0, n, swap, (x, x)),
        "while under vmap": lambda x, n: jax.vmap(countdown, (0, None))(x.reshape(3, 3), n),
        "switch": lambda x, n: lax.switch(n - 1, branches, x),
        "only if": lambda x, n: only_if(n > 2, lambda: -x, x),
        "by platform": lambda x, n: lax.platform_dependent(x, cpu=jnp.flip, default=jnp.negative),
        "empty carry": lambda x, n: lax.fori_loop(0, n, lambda k, c: (-c[0], -c[1]), (x[:0], x)),
    }
    scans = {
        "scan": lambda rows: lax.scan(turn, rows[0], rows),
        "backwards": lambda rows: lax.scan(turn, rows[0], rows, reverse=True),
        "short scans": lambda rows: [lax.scan(turn, rows[0], rows[:n]) for n in (0, 1)],
        "dealt sums": lambda rows: [lax.scan(add, rows[0], rows[:n])[0] for n in (8, 31, 32)],
        "dealt constants": lambda rows: lax.scan(lambda t, _: (t + 1, None), rows[0], rows)[0],
        "a sum that is kept": lambda rows: lax.scan(lambda t, r: (t + r, t), rows[0], rows),
        "gradient of a scan": jax.grad(
            jax.checkpoint(lambda rows: (lax.scan(turn, rows[0], rows * rows)[1] ** 2).sum())
        ),
    }
    cases = {name: Case(function, [x, count], 16) for name, function in functions.items()}
    return cases | {name: Case(function, [rows], 16) for name, function in scans.items()}


GROUPS = {
    group.__name__: group
    for group in (movements, indexing, sums, orders, random_numbers, factorisations, control)
}
GROUPS |= {name: partial(elementwise, np.dtype(name)) for name in TYPES}
GROUPS |= {f"elementary {name}": partial(elementary, name) for name in ("float32", "float64")}
RARE = {"int8", "int16", "uint16", "uint32", "int64", "uint64", "elementary float32"}


@functools.cache
def bundle(group):
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state
    return Bundle(GROUPS[group](), "float32" if "32" in group else "float64")


def marked(group, layout):
    mixes = "shared" in layout and group not in ("indexing", "control")
    return pytest.param(group, layout, marks=[pytest.mark.slow] * (group in RARE or mixes))


@pytest.mark.parametrize(("group", "layout"), [marked(g, way) for g in GROUPS for way in LAYOUTS])
def test_rules_agree_with_xla(group, layout):
    bundle(group).check(layout)


def primitives_in(jaxpr):
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for inner in jaxprs_in_params(equation.params):
            yield from primitives_in(inner)


def test_every_rule_has_a_case(monkeypatch):
    used = set()

    def definition_of(name, *rest):  # this name arises only while a program is flattened
        used.update({name} & {"power_in_halves"})
        return definitions.definition_of(name, *rest)

    monkeypatch.setattr(flattening, "definition_of", definition_of)
    for group in GROUPS.keys() - RARE:
        jaxpr, _ = bundle(group).traced
        flat = flattening.flatten(jaxpr, [False] * len(jaxpr.in_avals), sum_lanes=8)
        used |= {*primitives_in(jaxpr.jaxpr), *(op.name for op in program.operations(flat))}
    tables = (rules.RULES, scalars.ELEMENTWISE, lowering.ON_ELEMENTS, definitions.DEFINITIONS)
    unused = set().union(*tables, flattening.CALLS, flattening.IDENTITIES) - used
    assert unused <= {"closed_call", "eval_jaxpr", "one_minus_square"}  # not every jax makes these


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a: jnp.linalg.svd(a), "uses svd"),
        (lambda a: a.astype(jnp.bfloat16).astype(float), "computes with bfloat16"),
        (lambda a: jnp.fft.fft(a).real, "computes with complex"),
        (lambda a: a.at[0].apply(jnp.sin), "function of its own"),
        (lambda a: lax.linalg.qr(a, pivoting=True), "pivoting"),
        (lambda a: jnp.linalg.eigh(jnp.tile(a, (40, 40))), "LAPACK is faster at eigh"),
        (lambda a: jnp.tile(a[0], 200).sort(), "sorts over"),
        (lambda a: a + jax.random.uniform(jax.random.key(0, impl="rbg")), "key<rbg>"),
        (lambda a: (jax.debug.print("{}", a), a)[1], "side effect"),
    ],
)
def test_what_is_left_to_xla_says_why(function, reason):
    with pytest.raises(Unsupported, match=reason):
        kernel_for(function, [], [normal(3, 3)])


def test_the_older_random_bits_are_left_to_xla():
    with jax.threefry_partitionable(False), pytest.raises(Unsupported, match="partitionable"):
        kernel_for(jax.random.uniform, [], [integers(0, 9, 2, dtype="u4")])
