"""The compiler's own cases in a GPU's layouts, on the emulator and against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mlpjax.compiler import Unsupported, gpu_launch
from mlpjax.compiler.gpu import GpuTarget
from mlpjax.engine import cards
from tests.compiler import harness, test_primitives, test_programs
from tests.gpu import assembler, mock_driver
from tests.gpu.emulator import BARRIER, ORDERS

RANDOM = np.random.default_rng(0)
slow = pytest.mark.slow


def kernel_for(function, shared, own, threads, room=mock_driver.H100_SHARED_BYTES):
    with jax.enable_x64(True):
        jaxpr = jax.make_jaxpr(function)(*shared, *(array[0] for array in own))
    # A thread's accesses are those of the CPU's nests, whose own tests check them.
    target = GpuTarget("mock", room, threads, checked=threads > 1)
    return gpu_launch.GpuKernel(jaxpr, len(shared), target, lambda: None, cards.local_cards()[0])


@pytest.fixture
def check(driver, monkeypatch):
    """Assert that a bundle of cases agrees with XLA, in each order of the threads."""

    def run(bundle, threads, orders=ORDERS, **options):
        made = []

        def once(function, shared, own, *_):
            made.append(made[0] if made else kernel_for(function, shared, own, threads, **options))
            return made[0]

        monkeypatch.setattr(harness, "kernel_for", once)
        monkeypatch.setattr("mlpjax.compiler.gpu.MOST_LOCAL_BYTES", 2**22)
        for driver.order in orders if threads > 1 else orders[:1]:
            bundle.check("first shared")
        return made[0]

    return run


@slow
@pytest.mark.parametrize(
    ("group", "threads"),
    # A thread runs the CPU's own nests, so a few groups will do for it.
    [(group, 64) for group in test_primitives.GROUPS]
    + [(group, 1) for group in ("movements", "indexing", "orders", "control")],
)
def test_every_rule_agrees_with_xla_and_assembles(check, group, threads):
    whole = test_primitives.bundle(group)
    cases = {name: case for name, case in whole.cases.items() if not takes_a_remainder(case)}
    kernel = check(harness.Bundle(without_denormals(cases), whole.dtype), threads, ["shuffled"])
    if assembler.find_ptxas():
        assert assembler.assemble(kernel.launch.binary.code, "sm_75").registers <= 255


def takes_a_remainder(case):
    with jax.enable_x64(True):
        jaxpr = jax.make_jaxpr(case.function)(*(array[0] for array in case.operands)).jaxpr
    floats = any(array.dtype.kind == "f" for array in case.operands)
    return floats and "rem" in test_primitives.primitives_in(jaxpr)


def without_denormals(cases):
    """XLA flushes them on a CPU, and a GPU does not."""

    def normal(array):
        if array.dtype.kind != "f":
            return array
        denormal = abs(array) < np.finfo(array.dtype).tiny
        return np.where(denormal, np.copysign(0, array), array).astype(array.dtype)

    arrays = {id(a): normal(a) for case in cases.values() for a in case.operands}
    return {
        name: case._replace(operands=[arrays[id(a)] for a in case.operands])
        for name, case in cases.items()
    }


@pytest.mark.parametrize("seed", [pytest.param(k, marks=[slow] * (k >= 1)) for k in range(8)])
def test_a_random_program_agrees_with_xla(check, seed):
    bundle = harness.Bundle({"program": test_programs.random_case(seed)})
    check(bundle, 1)
    check(bundle, 32 if seed % 2 else 64)


def test_what_shared_memory_cannot_hold_goes_to_global_memory(check, driver, monkeypatch):
    bundle = harness.Bundle({"layers": harness.Case(layers, [normal(3, 9, 9)] * 2, 64)})
    roomy, tight = (check(bundle, 32, room=room).launch.binary for room in (2**16, 2**13))
    assert roomy.scratch_bytes == 0 < tight.scratch_bytes
    assert 0 < tight.shared_bytes <= 2**13 // 8 < roomy.shared_bytes

    monkeypatch.setattr(gpu_launch, "LAUNCH_SCRATCH", 2 * tight.scratch_bytes)
    check(bundle, 32, room=2**13)
    assert [blocks for _, blocks, _ in driver.launched[-2:]] == [2, 1]


@pytest.mark.parametrize("threads", [32, 256])
def test_tiles_that_overlap_add_to_a_matrix_once(check, threads):
    def accumulated(a, b):
        return jax.lax.fori_loop(0, 2, lambda k, total: total + (a + k).T @ b, a.T @ b)

    sides = [(5, 7), (23, 29), (37, 33), (67, 61), (1, 300)]
    cases = {
        f"{m} by {n}": harness.Case(accumulated, [normal(3, 4, m), normal(3, 4, n)], 16)
        for m, n in sides
    }
    check(harness.Bundle(cases), threads)


def test_updates_for_one_place_are_made_by_one_thread(check):
    """Each thread of the emulator runs alone between barriers, so only the order can show this."""

    def last_wins(x):
        return x.at[jnp.zeros(len(x), int)].set(x)

    check(harness.Bundle({"scatter": harness.Case(last_wins, [normal(3, 40)])}), 64)


def normal(*shape):
    return RANDOM.normal(size=shape)


def layers(a, b):
    """Each array is read across the threads that wrote it, and takes the place of an older one."""
    for _ in range(3):
        a = jnp.tanh(a.T @ b)
        a = a + a.T[::-1]
    return a


def test_every_barrier_between_two_nests_is_missed_when_it_is_removed(driver, x64):
    a = normal(1, 9, 9)
    kernel, expected = kernel_for(layers, [], [a, a], 32), layers(a[0], a[0])

    def agrees():
        found = []
        for driver.order in ORDERS:
            found.append(kernel.results([], [a, a])[0][0])
        return np.allclose(found, expected, rtol=1e-12)

    assert agrees()
    parts = mock_driver.TEXTS[kernel.launch.binary.code].split(BARRIER)
    # The first has nothing before it, and the last nothing after. Between the two before the last
    # stands only the search for the result's address, so either of them would do.
    assert len(parts) == 12
    for k in range(2, 9):
        driver.edit = lambda _, k=k: BARRIER.join(parts[:k]) + BARRIER.join(parts[k:])
        assert not agrees(), f"barrier {k}"


def test_threads_that_part_ways_are_noticed(driver):
    a = normal(1, 9, 9)
    kernel = kernel_for(layers, [], [a, a], 32)
    early = """%me = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        %leaves = icmp eq i32 %me, 5
        br i1 %leaves, label %idle, label %stays
        stays:
        """
    driver.edit = lambda text: text.replace(BARRIER, early + BARRIER, 1)
    with pytest.raises(mock_driver.Misuse, match="different barriers"):
        kernel.results([], [a, a])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_denormal_is_kept_but_counts_as_zero_where_its_exponent_is_read(driver, dtype):
    x = np.array([[1, -1]], dtype) * (np.finfo(dtype).tiny / 4)

    def functions(x):
        return x * 2, jnp.tanh(x), jnp.log(x), x ** x.dtype.type(0.3), jnp.cbrt(x)

    doubled, tanh, log, root, cube_root = kernel_for(functions, [], [x], 1).results([], [x])
    assert np.array_equal(doubled, 2 * x) and np.allclose(tanh, x, rtol=1e-3, atol=0)
    assert np.all(log == -np.inf) and np.all(root == 0) and np.all(cube_root == 0)


def test_the_ptx_neither_flushes_nor_approximates(driver):
    x = np.ones((1, 3), "float32")
    code = kernel_for(lambda x: jnp.sqrt(x) / (x + 1), [], [x], 1).launch.binary.code
    assert b"sqrt.rn.f32" in code and b"div.rn.f32" in code
    assert b".ftz" not in code and b".approx" not in code


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda x: x % 3, "remainder"), (lambda x: jnp.tile(x, 999).cumsum()[::999], "would need")],
)
def test_what_a_thread_leaves_to_others_says_why(driver, function, reason):
    with pytest.raises(Unsupported, match=reason):
        kernel_for(function, [], [normal(1, 3)], 1)
