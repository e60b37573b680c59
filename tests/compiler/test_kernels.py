"""What holds of every kernel: its bits, its targets, its memory, and how it is stopped."""

import itertools
import os
import re
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import mlpjax as mj
from mlpjax.compiler import Rows, cpu, cpu_launch, memory, rules
from mlpjax.compiler.flattening import flatten
from mlpjax.curvature.chunks import small_chunks, sum_over_chunks
from tests.compiler.harness import difference, kernel_for
from tests.compiler.test_programs import random_case

RANDOM = np.random.default_rng(0)
X, STARTS = RANDOM.normal(size=(512, 7)), RANDOM.normal(size=(37, 7))


def wander(x, w):
    """A sum over samples in a loop, whose length and branches differ between runs."""

    def step(w):
        total, _ = lax.scan(lambda t, row: (t + jnp.tanh(row @ w) * row, None), jnp.zeros(7), x)
        w = w.at[jnp.argmax(abs(w))].multiply(0.5) - 0.3 * total / len(x)
        return lax.cond(w[0] > 0, jnp.sin, lambda w: w[::-1] * 0.9, w)

    return lax.while_loop(lambda w: w @ w > 0.1, step, w)


def by_xla(starts):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(lambda ws: lax.map(lambda w: wander(X, w), ws))(starts))


@pytest.mark.parametrize("layout", ["lanes", "one run", "team"])
def test_bits_depend_on_neither_neighbours_nor_threads(layout):
    def function(x, w):
        return wander(x, w), lax.scan(lambda t, row: (t + row * w, None), w, x)[0]

    kernel = kernel_for(function, [X], [STARTS], layout == "lanes", team=layout == "team")
    assert kernel.launch.in_teams == (layout == "team")
    hostile = np.concatenate([STARTS, np.repeat([[np.nan], [1e300], [0]], 7, 1)])

    def ends(rows, threads):
        found = [np.zeros_like(hostile) for _ in range(2)]
        kernel([X], [Rows(hostile, rows)], [Rows(array, rows) for array in found], threads)
        return np.stack(found, 1)

    runs = np.arange(4 if layout == "team" else 37)
    alone = sum(ends(runs[k : k + 1], 1) for k in runs)[runs]
    np.testing.assert_allclose(alone[:, 0], by_xla(STARTS)[runs], atol=1e-12)
    np.testing.assert_allclose(alone[:, 1], STARTS[runs] * (1 + X.sum(0)), atol=1e-11)
    for threads in (1, 2, 5):
        rows = RANDOM.permutation([*runs, 37, 38, 39])
        assert ends(rows, threads)[runs].tobytes() == alone.tobytes()


def test_results_may_overwrite_their_inputs_and_leave_other_rows_alone():
    rows, array = np.array([30, 2, 5, 7, 11, 13, 17, 19, 23, 29]), STARTS.copy()
    kernel_for(jnp.flip, [], [STARTS])([], [Rows(array, rows)], [Rows(array, rows)], threads=2)
    expected = np.where(np.isin(np.arange(37), rows)[:, None], STARTS[:, ::-1], STARTS)
    np.testing.assert_array_equal(array, expected)


def test_denormals_are_flushed_only_inside_a_kernel():
    tiny = np.full(2, np.finfo(float).tiny)
    assert not kernel_for(lambda x: x / 3, [], [tiny]).results([], [tiny])[0].any()
    assert np.all(tiny / 3 > 0)


@pytest.mark.parametrize("many", [True, False])
def test_a_million_terms_add_up_in_float32(many):
    def sums(x):
        return x.sum(), x @ jnp.ones_like(x), sum_over_chunks(jnp.vdot, x, jnp.ones_like(x))

    x = np.stack([np.full(10**6 + 3, 0.1), RANDOM.uniform(size=10**6 + 3)]).astype(np.float32)
    with small_chunks(1 if many else 16):
        kernel = kernel_for(sums, [], [x], many, x.dtype)
    for found in kernel.results([], [x]):  # one after another, they would be 1% out
        np.testing.assert_allclose(found, x.sum(1, float), rtol=1e-5)


@pytest.mark.parametrize("setting", ["avx2", "sse", "checked"])
def test_every_setting_gives_the_same_answers(setting, use_native):
    use_native(setting)
    for many in (True, False):
        kernel = kernel_for(wander, [X], [STARTS], many)
        assert not difference(kernel.results([X], [STARTS])[0], by_xla(STARTS), 1000)
    lanes = {"avx2": 4, "sse": 2, "checked": cpu.this_processor().vector_bytes // 8}
    assert kernel_for(jnp.abs, [], [X]).width == lanes[setting]


@pytest.mark.parametrize("many", [True, False])
@pytest.mark.parametrize(
    "access", [lambda x, k: x[k], lambda x, k: x.at[k[None]].add(1.0)], ids=["read", "write"]
)
def test_checked_mode_catches_an_access_outside_a_buffer(access, many, use_native, monkeypatch):
    use_native("checked")
    monkeypatch.setattr(rules, "_clamped", lambda code, index, *_, **__: index)
    kernel = kernel_for(access, [], [STARTS, np.arange(37)], many)
    kernel.results([], [STARTS, np.arange(37) % 7])
    for outside in (7, -8):
        with pytest.raises(IndexError, match="outside one of its buffers"):
            kernel.results([], [STARTS, np.where(np.arange(37) == 21, outside, 0)])


def is_for_aarch64(code):
    return code[:4] == b"\x7fELF" and int.from_bytes(code[18:20], "little") == 183


def test_it_emits_code_for_aarch64(monkeypatch):
    arm = cpu.PROCESSORS["aarch64"]
    with jax.enable_x64(True):
        jaxpr = jax.make_jaxpr(wander)(X, STARTS[0])
    for runs in (1, 2):
        program = flatten(jaxpr, [False, runs > 1], 2 // runs)
        assert is_for_aarch64(cpu.build(program, 1, arm, 2, runs, False).code)
    drivers = []
    monkeypatch.setattr(cpu, "this_processor", lambda: arm)
    monkeypatch.setattr(cpu, "loaded", lambda code, name: drivers.append(code) or {name: 0})
    cpu_launch._driver.__wrapped__()
    assert is_for_aarch64(*drivers)


@pytest.mark.parametrize("seed", range(4))
def test_buffers_that_are_in_use_at_once_never_overlap(seed, monkeypatch):
    """One is in use up to the last line that names it, or to the end of a later loop that does."""
    laid_out, lay_out = [], memory.Memory.lay_out
    monkeypatch.setattr(memory.Memory, "lay_out", lambda m: laid_out.append(m) or lay_out(m))
    monkeypatch.setattr(memory, "REGISTER_ELEMENTS", 0)
    function, operands, _ = random_case(seed)
    total = kernel_for(function, [], operands, seed % 2).launch.binary.scratch_bytes
    (plan,) = laid_out
    uses = []
    for buffer in plan.in_scratch:
        name = re.compile(re.escape(buffer.pointer) + r"\b")
        lines = [buffer.first] + [k for k, line in enumerate(plan.code.lines) if name.search(line)]
        for start, end in plan.code.spans:
            if buffer.first <= start and any(start <= line <= end for line in lines):
                lines.append(end - 1)
        uses.append((min(lines), max(lines) + 1, buffer.offset, buffer.offset + plan.bytes(buffer)))
        assert buffer.offset % memory.ALIGNMENT == 0 and uses[-1][-1] <= total
    for a, b in itertools.combinations(uses, 2):
        assert max(a[0], b[0]) >= min(a[1], b[1]) or max(a[2], b[2]) >= min(a[3], b[3])
    assert len({buffer.offset for buffer in plan.in_scratch}) < len(uses)  # so room is used again


def test_ctrl_c_stops_the_threads_in_the_middle_of_a_round(monkeypatch, request):
    # A shell's background job ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    runs, net, launch, launches = 2048, mj.MLP([7, 4, 1]), cpu_launch.Launcher.__call__, []

    def interrupted(self, shared, own, results, threads):
        launches.append(results)
        if len(own[0].which) == runs and len(launches[-2][0].which) == runs:  # the second round
            launches.append([rows.array.copy() for rows in results])
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        launch(self, shared, own, results, 2)

    monkeypatch.setattr(cpu_launch.Launcher, "__call__", interrupted)
    many = mj.init(jax.random.key(0), net, runs=runs)
    with pytest.raises(KeyboardInterrupt):
        mj.train_many(mj.supervised(net, X, X[:, 0] ** 2), mj.optim.sgd(1e-3), many, 10**8)
    pairs = zip(*launches[-2:], strict=True)
    advanced = np.any([(new.array != old).reshape(runs, -1).any(1) for new, old in pairs], 0)
    assert advanced.mean() < 0.5


def test_a_callback_goes_to_xla_with_its_reason():
    seen = []

    def loss(w):
        jax.debug.callback(seen.append, w)
        return w @ w

    runs = mj.train_many(mj.objective(loss), mj.optim.sgd(0.25), STARTS[:8], 3)
    assert "XLA" in runs.computed_on and "callback" in runs.computed_on
    np.testing.assert_allclose(runs.params, STARTS[:8] / 8)
    assert seen


@pytest.mark.parametrize("layout", ["lanes", "one run", "team"])
def test_ctrl_c_stops_a_run_that_would_never_end(layout, request):
    def forever(x, w):
        def step(w):
            return lax.scan(lambda total, row: (total + row * w, None), 0 * w, x)[0] % 1

        return lax.while_loop(lambda w: w[0] < 9, step, w)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    kernel = kernel_for(forever, [X], [STARTS], layout == "lanes", team=layout == "team")
    kernel.results([X], [STARTS[:1] + 20])  # this ends at once, and leaves nothing to compile
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        kernel.results([X], [STARTS[:1]])
