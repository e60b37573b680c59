"""One run, from its start to its result: `start`, then `step` and `observe` in turn, then `finish`.

All of it is pure. `advance` repeats the two in a while loop, which is what `train` compiles.
`scan` repeats them a fixed number of times, so that `mj.run` can be differentiated.

A step reports the loss and the gradient where it began. On the full batch that report is by default
the check, and `job.checks_each_step` is true. Otherwise the run is evaluated for each check.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mlpjax.base.keys import fold_into_keys, pack_keys, unpack_keys
from mlpjax.base.trees import (
    Tree,
    anywhere,
    cast_like,
    dtype_of,
    is_floating,
    norm,
    only_if,
    select,
    take,
)
from mlpjax.curvature.chunks import small_chunks
from mlpjax.loop import stopping
from mlpjax.loop.convergence import has_converged
from mlpjax.loop.history import Entry, with_row
from mlpjax.loop.job import Job
from mlpjax.loop.stopping import AT_REST, BUDGET, CONVERGED, RUNNING, STALLED, LoopState
from mlpjax.optim import Info, Method, State
from mlpjax.optim.method import distance


def start(job: Job, given: Tree | State) -> LoopState:
    """A run before its first step, from weights or from a method's state.

    The run's key is folded into those of a fresh state, so that each run has its own noise. The
    loop holds keys as whole numbers.
    """
    if isinstance(given, State):
        state = job.method.resume(job.problem, _with_floats(job, given))
    else:
        state = fold_into_keys(job.method.init(job.problem, given), job.key)
    count, zero = jnp.zeros((), jnp.int32), jnp.zeros((), dtype_of(state.params))
    return LoopState(
        state=pack_keys(state),
        status=count + RUNNING,
        steps=count,
        work=zero,
        first_loss=zero,
        first_gradient_norm=zero,
        first_weight_norm=norm(state.params),
        best_score=zero + jnp.inf,
        best_params=state.params,
        best_step=count,
        waited=count,
        moved=jnp.zeros((), bool),
        checked_params=None if job.checks_each_step else state.params,
    )


def is_active(job: Job, loop: LoopState) -> Array:
    """Whether a run takes another step."""
    return (loop.status == RUNNING) & (loop.steps < job.steps)


def step(job: Job, loop: LoopState, fingerprint: Array) -> tuple[LoopState, Entry]:
    """One step, and its report as an entry. A run that has ended, or ends now, keeps its state.

    The problem's `fingerprint` is how a method that caches a gradient notices other data.
    """
    before, active = loop.state, is_active(job, loop)
    if job.is_stochastic:
        # Each draw gets a fingerprint of its own, without the cost of hashing its data. Adding
        # an even number keeps it odd, and so never 0, which means that nothing is cached.
        fingerprint += 2 * (job.draw_at(before.count).astype(fingerprint.dtype) + 1)
    batch = job.batch_at(before.count).known_as(fingerprint, not job.is_stochastic, active)
    after, info = job.method.step(batch, unpack_keys(before))
    after = cast_like(pack_keys(after), before)

    entry = _entry(loop, info.loss, info.gradient_norm)
    if job.checks_each_step:
        entry |= _validation_loss(job, before.params)
        loop = stopping.noting_start(loop, entry)
        loop = stopping.check(
            job.rules, loop, entry, _is_last(job, loop, entry, after, info), active
        )
    elif not (job.is_stochastic or job.method.single_gradient):
        at_rest = active & _is_last(job, loop, entry, after, info)
        loop = replace(loop, status=jnp.where(at_rest, AT_REST, loop.status))

    work = _add_work(loop, info.work * job.share)
    overdrawn = is_active(job, loop) & (work > stopping.most_work(job.rules, work.dtype))
    loop = replace(loop, status=jnp.where(overdrawn, BUDGET, loop.status))
    taken = is_active(job, loop)
    loop = replace(
        loop,
        state=select(taken, after, before),
        steps=jnp.where(taken, loop.steps + 1, loop.steps),
        work=jnp.where(taken, work, loop.work),
        moved=loop.moved | (taken & info.accepted),
    )
    return loop, entry


def evaluate(job: Job, loop: LoopState) -> Entry:
    """The run as it stands, on all the data."""
    loss, gradient = job.problem.loss_and_gradient(loop.state.params)
    entry = _entry(loop, loss, norm(gradient)) | _validation_loss(job, loop.state.params)
    return entry | job.recorded(loop.state)


def observe(job: Job, loop: LoopState, entry: Entry, clock: Array) -> LoopState:
    """Apply the stopping rules to an evaluation, if a check is due at this step."""
    if job.checks_each_step:
        return loop
    loop = stopping.noting_start(loop, entry)
    due = is_active(job, loop) & (clock % job.check_every == 0)
    # The distance since the last check serves as the step's length. On the full batch it counts
    # only if a step was accepted, since a few rejected trials in a row are normal.
    length = distance(loop.state.params, loop.checked_params)
    stepped = loop.moved if job.batch_size is None else ~(loop.steps == 0)
    stepped &= job.batches != "independent"  # such draws may cancel once, and not the next time
    at_rest = stepped & stopping.is_at_rest(loop, entry, length, accepted=True)
    at_rest = _unless_leaving_saddle(job, at_rest, loop.checked_params, loop.state.params)
    loop = stopping.check(job.rules, loop, entry, at_rest, due)
    return replace(loop, checked_params=select(due, loop.state.params, loop.checked_params))


def advance(
    job: Job, loop: LoopState, history: Entry, logged: Array, clock: Array, until: Array
) -> tuple[LoopState, Entry]:
    """Train from step `clock` to step `until`. Row k of the history is for step `logged[k]`.

    Runs that are computed together share the clock, so what is not due is skipped, not masked.
    """
    # A method that sets its own decay reports another loss than the problem's.
    use_reports = job.checks_each_step and type(job.method).minimised is Method.minimised
    train = _train_on_reports if use_reports else _train_between_evaluations
    loop, history, last = train(_until(job, until), loop, history, logged, clock)
    # The last entry also fills the later rows, where it stays if the run has ended.
    return loop, jax.vmap(lambda step, old: select(step >= loop.steps, last, old))(logged, history)


def _train_on_reports(
    job: Job, loop: LoopState, history: Entry, logged: Array, clock: Array
) -> tuple[LoopState, Entry, Entry]:
    """Each step's own report is its entry in the history, so no gradient is taken twice."""
    fingerprint = job.problem.fingerprint()

    def step_and_log(carry: tuple) -> tuple:
        loop, history, clock, row = carry
        after, entry = step(job, loop, fingerprint)
        due = logged[row] == clock
        if job.record is not None:
            blank = {name: old[0] for name, old in history.items() if name not in entry}
            entry |= lax.cond(due, lambda: job.recorded(loop.state), lambda: blank)
        return after, with_row(history, row, entry), clock + 1, jnp.where(due, row + 1, row)

    first = (loop, history, clock, _next_row(logged, clock))
    loop, history, _, _ = _while_active(job, step_and_log, first)
    last = evaluate(job, loop)
    # A run with no step to take would otherwise know its start only if its neighbours took one.
    return stopping.noting_start(loop, last), history, last


def _train_between_evaluations(
    job: Job, loop: LoopState, history: Entry, logged: Array, clock: Array
) -> tuple[LoopState, Entry, Entry]:
    """Evaluate the run at each check and logged step, and step from one of those to the next."""
    fingerprint = job.problem.fingerprint()

    def observe_and_step(carry: tuple) -> tuple:
        loop, history, _, clock, _ = carry
        entry = evaluate(job, loop)
        loop = observe(job, loop, entry, clock)
        history = with_row(history, _next_row(logged, clock), entry)
        stride = logged[_next_row(logged, clock + 1)] - clock
        if not job.checks_each_step:
            stride = jnp.minimum(stride, job.check_every - clock % job.check_every)
        going, part = anywhere(is_active(job, loop)), _until(job, clock + stride)
        (loop,) = _while_active(part, lambda c: (step(part, c[0], fingerprint)[0],), (loop,))
        return loop, history, entry, clock + stride, going

    first = (loop, history, take(history, 0), clock, True)
    return lax.while_loop(lambda carry: carry[-1], observe_and_step, first)[:3]


def _while_active(job: Job, body: Callable[[tuple], tuple], carry: tuple) -> tuple:
    """Repeat a step while the run, which is the first thing in the carry, is active."""

    def burst(carry: tuple) -> tuple:
        return lax.fori_loop(0, job.burst, lambda _, carry: body(carry), carry)

    return lax.while_loop(
        lambda c: anywhere(is_active(job, c[0])), burst if _in_bursts(job) else body, carry
    )


def _in_bursts(job: Job) -> bool:
    """Whether each test or branch would wait for the host, as XLA's do on a GPU."""
    return job.burst > 1 and not small_chunks.value


def scan(job: Job, loop: LoopState, clocks: Array, logged: Array) -> tuple[LoopState, Entry]:
    """`advance` in a fixed number of turns, one for each of `clocks`, as reverse mode needs."""
    fingerprint = job.problem.fingerprint()

    @jax.checkpoint  # or the backward pass would keep every step's activations
    def observe_and_step(carry: tuple, clock: Array) -> tuple[tuple, None]:
        loop, entry, history = carry
        row = jnp.searchsorted(logged, clock)
        wanted = logged[row] == clock
        if not job.checks_each_step:
            wanted |= clock % job.check_every == 0
        outdated = (clock == 0) | (entry["step"] != loop.steps)
        entry = only_if(wanted & outdated, lambda: evaluate(job, loop), entry)
        loop = observe(job, loop, entry, clock)
        loop = only_if(is_active(job, loop), lambda: step(job, loop, fingerprint)[0], loop)
        return (loop, entry, with_row(history, row, entry)), None

    blank = blank_entry(job, loop)
    history = jax.tree.map(lambda zero: jnp.broadcast_to(zero, (len(logged), *zero.shape)), blank)
    loop, _, history = lax.scan(observe_and_step, (loop, blank, history), clocks)[0]
    return loop, history


def blank_entry(job: Job, loop: LoopState) -> Entry:
    """An entry of zeros."""
    entry = _entry(loop, loop.work, loop.work)
    entry |= {"validation_loss": loop.work} if job.validation else {}
    entry |= jax.eval_shape(job.recorded, loop.state) if job.record else {}
    return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), entry)


def finish(rules: stopping.Rules, loop: LoopState, last: Entry) -> LoopState:
    """Check the point where a budget ran out, as no further step will."""
    spent = (loop.status == RUNNING) | (loop.status == BUDGET)
    loop = replace(loop, status=jnp.where(spent, BUDGET, loop.status))
    return stopping.check(rules, loop, last, False, spent)


def converged_or_stalled(job: Job, loop: LoopState) -> Array:
    """The status of a run that has come to rest."""
    problem = job.problem
    if job.method is not None:  # the engine leaves out a method that minimises the problem itself
        problem = job.method.minimised(problem, unpack_keys(loop.state))
    return jnp.where(has_converged(problem, loop), CONVERGED, STALLED).astype(loop.status.dtype)


def _is_last(job: Job, loop: LoopState, entry: Entry, after: State, info: Info) -> Array:
    """Whether a step has left the run at rest, with nothing else for the method to try."""
    at_rest = stopping.is_at_rest(loop, entry, info.step_norm, info.accepted)
    at_rest = _unless_leaving_saddle(job, at_rest, loop.state.params, after.params)
    return (at_rest | info.done) & jnp.logical_not(info.pending)


def _unless_leaving_saddle(job: Job, at_rest: Array, before: Tree, after: Tree) -> Array:
    """`at_rest`, but for a run whose small weights grow. Few steps need that test."""

    def stays() -> Array:
        return ~stopping.small_weights_grow(before, after)

    return at_rest & stays() if _in_bursts(job) else only_if(at_rest, stays, at_rest)


def _with_floats(job: Job, state: State) -> State:
    """Floats wherever the method keeps floats. A caller's whole 0 would round every update."""
    fresh = jax.tree.leaves(jax.eval_shape(job.method.init, job.problem, state.params))
    leaves, structure = jax.tree.flatten(state)
    leaves = [
        jnp.asarray(leaf, like.dtype) if is_floating(like) else leaf
        for leaf, like in zip(leaves, fresh, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)


def _until(job: Job, stop: Array) -> Job:
    """The same job, ending at this step at the latest."""
    return replace(job, steps=jnp.minimum(job.steps, stop))


def _add_work(loop: LoopState, cost: Array) -> Array:
    """The work after a step. While all cost the same it is a product, so no rounding piles up."""
    total = loop.work + cost
    product = (loop.steps + 1).astype(total.dtype) * cost
    return jnp.where(jnp.abs(total - product) <= 4 * jnp.finfo(total).eps * total, product, total)


def _entry(loop: LoopState, loss: Array, gradient_norm: Array) -> Entry:
    return {"step": loop.steps, "work": loop.work, "loss": loss, "gradient_norm": gradient_norm}


def _validation_loss(job: Job, params: Tree) -> Entry:
    return {"validation_loss": job.validation.data_loss(params)} if job.validation else {}


def _next_row(logged: Array, clock: Array) -> Array:
    """The first row of the history for this step or a later one, or else the last row."""
    return jnp.sum(logged[:-1] < clock, dtype=jnp.int32)
