"""`train_many` against the same steps under stock `jit(vmap(scan))`, on one core and on all.

Each side runs in a process of its own, so that its first calls pay for all that they compile.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

RATE, BLOCK = 1e-3, 32


class Work(NamedTuple):
    """A row. The target is the ratio on one core."""

    model: str
    rule: str
    sizes: tuple[int, ...]
    samples: int
    runs: int
    steps: int
    target: float
    activation: str = "tanh"

    @property
    def is_first_order(self) -> bool:
        """Whether optax has the rule."""
        return self.rule == "adam" or self.rule.startswith("optax.")

    @property
    def dtype(self) -> str:
        """Equations and Newton-type methods need their digits."""
        return "float32" if self.is_first_order and self.model != "PINN" else "float64"

    def __str__(self) -> str:
        net = f"{self.model} {'-'.join(map(str, self.sizes))}"
        net += f" ({self.activation})" * (self.activation != "tanh")
        counts = f"{self.samples:,} samples, {self.runs:,} runs, {self.steps:,} steps"
        return f"`{self.rule}`, {net}, {counts}"


WORK = [
    Work("MLP", "adam", (2, 2, 1), 4, 4096, 1000, 8),
    Work("MLP", "optax.lion", (2, 4, 1), 8, 2048, 1000, 8),
    Work("Flax", "optax.adam", (5, 10, 1), 320, 128, 400, 6),
    Work("Flax", "adam", (6, 20, 12, 1), 704, 32, 300, 4),
    Work("MLP", "adam", (8, 32, 1), 1024, 32, 300, 4),
    Work("MLP", "adam", (2, 16, 16, 1), 512, 32, 300, 4, "sine"),
    Work("PINN", "adam", (1, 8, 1), 64, 128, 500, 4),
    Work("Flax", "lm", (2, 3, 1), 16, 2048, 15, 8),
    Work("Flax", "damped_newton", (2, 3, 1), 16, 2048, 15, 8),
    Work("Flax", "lbfgs", (1, 5, 1), 40, 1024, 40, 6),
    Work("Flax", "lm", (5, 10, 1), 320, 64, 20, 4),
    Work("MLP", "adam", (784, 64, 10), 1000, 2, 100, 0.9, "relu"),
]
TINY = WORK[:2]
"""The rows on which runs laid along the last axis by hand are the stronger peer."""
LONG = [WORK[0]._replace(runs=32_768, steps=2000), WORK[2]._replace(runs=512, steps=1000)]
"""Jobs of about a second on one core, which should gain 1.8 from two, with under 3% in Python."""


def build(work: Work) -> tuple[Any, Callable, Any, tuple]:
    """mlpjax's problem, the same loss in plain JAX, the starts, and the data."""
    import flax.linen as nn
    import jax
    import jax.numpy as jnp

    import mlpjax as mj

    random, (inputs, *_, outputs) = np.random.default_rng(0), work.sizes
    x = random.normal(size=(work.samples, inputs)).astype(work.dtype)
    y = np.sin(2 * x @ random.normal(size=(inputs, outputs)) / inputs**0.5).astype(work.dtype)
    activation = {"tanh": jnp.tanh, "sine": jnp.sin, "relu": jax.nn.relu}[work.activation]
    model: Any = mj.MLP(work.sizes, work.activation)

    def apply(layers: Any, x: Any) -> Any:
        *hidden, last = layers
        for layer in hidden:
            x = activation(x @ layer["kernel"] + layer["bias"])
        return x @ last["kernel"] + last["bias"]

    def equation(u: Callable, z: Any) -> Any:
        return jax.jacfwd(jax.jacfwd(u))(z)[0, 0, 0] + u(z)[0] - jnp.sin(3 * z[0])

    def loss(w: Any) -> Any:
        if work.model != "PINN":
            return jnp.mean(jnp.sum((apply(w, x) - y) ** 2, axis=1))
        at_point = functools.partial(equation, lambda z: apply(w, z[None])[0])
        return jnp.mean(jax.vmap(at_point)(x) ** 2)

    if work.model == "Flax":
        dense = [nn.Dense(units, param_dtype=x.dtype) for units in work.sizes[1:]]
        module = nn.Sequential([part for layer in dense for part in (layer, activation)][:-1])
        keys = jax.random.split(jax.random.key(0), work.runs)
        many, model = jax.vmap(module.init, (0, None))(keys, x), module.apply
        apply = model
    else:
        many = mj.init(jax.random.key(0), model, runs=work.runs)
    is_equation = work.model == "PINN"
    problem = mj.collocation(model, [(equation, x)]) if is_equation else mj.supervised(model, x, y)
    return problem, loss, jax.tree.map(lambda w: np.asarray(w, work.dtype), many), (x, y)


def contender(side: str, work: Work) -> Callable[[], Any]:
    """A function that trains every run, and returns their final losses."""
    import jax
    import jax.numpy as jnp
    import optax

    import mlpjax as mj

    jax.config.update("jax_enable_x64", work.dtype == "float64")
    problem, loss, many, (x, y) = build(work)
    if work.is_first_order:
        rule = getattr(optax, work.rule.removeprefix("optax."))(RATE)
        method = mj.optim.adam(RATE) if work.rule == "adam" else mj.optim.from_optax(rule)
    else:
        method = getattr(mj.optim, work.rule)()
    if side in ("ours", "long"):
        return lambda: mj.train_many(problem, method, many, work.steps, dtype=work.dtype).loss

    def by_optax(loss: Callable, w: Any) -> Any:
        def step(carry: tuple, _: None) -> tuple[tuple, None]:
            w, state = carry
            updates, state = rule.update(jax.grad(lambda w: loss(w).sum())(w), state, w)
            return (optax.apply_updates(w, updates), state), None

        return loss(jax.lax.scan(step, (w, rule.init(w)), length=work.steps)[0][0])

    def by_own_step(w: Any) -> Any:  # no other library has quite these methods
        def step(state: Any, _: None) -> tuple[Any, None]:
            return method.step(problem, state)[0], None

        return loss(jax.lax.scan(step, method.init(problem, w), length=work.steps)[0].params)

    def losses_with_runs_last(layers: Any) -> Any:
        a = x[:, :, None]
        for depth, layer in enumerate(layers):
            a = jnp.tanh(a) if depth else a
            a = jnp.sum(a[:, :, None] * layer["kernel"][None], axis=1) + layer["bias"][None]
        return jnp.mean(jnp.sum((a - y[:, :, None]) ** 2, axis=1), axis=0)

    def in_blocks(many: Any) -> Any:
        blocks = jax.tree.map(lambda w: w.reshape(-1, BLOCK, *w.shape[1:]), many)
        blocks = jax.tree.map(lambda w: jnp.moveaxis(w, 1, -1), blocks)
        return jax.lax.map(functools.partial(by_optax, losses_with_runs_last), blocks)

    one_run = functools.partial(by_optax, loss) if work.is_first_order else by_own_step
    return functools.partial(jax.jit(in_blocks if side == "by hand" else jax.vmap(one_run)), many)


def time_side(side: str, calls: int, quick: bool) -> list[dict[str, float]]:
    """For each row: the first call, the fastest of the others, and the median loss.

    Kernels have threads of their own, so this thread's time in the last call is Python's.
    """
    found = []
    for work in TINY if side == "by hand" or quick else LONG if side == "long" else WORK:
        train, seconds = contender(side, work._replace(steps=20) if quick else work), []
        for _ in range(calls):
            began, busy = time.perf_counter(), time.thread_time()
            loss = float(np.median(train()))
            seconds.append(time.perf_counter() - began)
        warm, python = min(seconds[1:] or seconds), (time.thread_time() - busy) / seconds[-1]
        found.append({"first": seconds[0], "warm": warm, "python": python, "loss": loss})
    return found


def in_process(side: str, calls: int, one_core: bool, quick: bool, cache: str = "") -> list[dict]:
    """`time_side` in a new process, with a compilation cache only if a folder is given."""
    settings = {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_ENABLE_COMPILATION_CACHE": str(bool(cache)),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def pin() -> None:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    command = [sys.executable, __file__, json.dumps([side, calls, quick])]
    before = pin if one_core and hasattr(os, "sched_setaffinity") else None
    output = subprocess.check_output(command, env=os.environ | settings, preexec_fn=before)
    return json.loads(output)


def main(quick: bool = False) -> None:
    """Print the table, and fail if a loss differs from the peer's."""
    ours, peer, hand = (in_process(s, 6, True, quick) for s in ("ours", "peer", "by hand"))
    with tempfile.TemporaryDirectory() as cache:
        ours_on_all = in_process("ours", 6, False, quick, cache)
        from_disk = in_process("ours", 1, True, quick, cache)
    peer_on_all = in_process("peer", 6, False, quick)
    print("| work | bits | ours, s | one core | target | all cores | first call | from disk |")
    print("|---" * 8 + "|")
    for k, (work, mine, theirs) in enumerate(zip(WORK, ours, peer, strict=False)):
        if abs(mine["loss"] - theirs["loss"]) > 0.1 * theirs["loss"] + 1e-6:
            sys.exit(f"The losses differ for {work}: {mine['loss']} and {theirs['loss']}.")
        ratio = theirs["warm"] / mine["warm"]
        beside = f" ({hand[k]['warm'] / mine['warm']:.1f})" if work in TINY else ""
        cells = [
            f"{work} | {work.dtype[-2:]} | {mine['warm']:.3g} | **{ratio:.1f}**{beside}",
            f"{work.target:g}{', missed' * (ratio < work.target)}",
            f"{peer_on_all[k]['warm'] / ours_on_all[k]['warm']:.1f}",
            f"{theirs['first'] / mine['first']:.1f}",
            f"{theirs['first'] / from_disk[k]['first']:.1f}",
        ]
        print(f"| {' | '.join(cells)} |")
    if not quick:
        print_scaling()


def print_scaling() -> None:
    """What a longer job gains from all the cores, and how much of it is Python."""
    one, every = (in_process("long", 6, one_core, False) for one_core in (True, False))
    print(f"\n| work | one core, s | all cores, times as fast | Python's share |\n{'|---' * 4}|")
    for work, alone, shared in zip(LONG, one, every, strict=True):
        gain = alone["warm"] / shared["warm"]
        print(f"| {work} | {alone['warm']:.2f} | {gain:.2f} | {alone['python']:.1%} |")


if __name__ == "__main__":
    if sys.argv[1:] in ([], ["--quick"]):
        main(quick=bool(sys.argv[1:]))
    else:
        print(json.dumps(time_side(*json.loads(sys.argv[1]))))
