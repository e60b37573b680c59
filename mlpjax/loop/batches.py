"""Minibatch order, as a pure function of the seed, the run's number and the step."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from mlpjax.base.errors import InputError

ROUNDS = 16
GOLDEN = np.uint32(0x9E3779B9)
"""2³² over the golden ratio, whose multiples are spread evenly."""


def steps_per_epoch(samples: int, batch_size: int) -> int:
    """How many batches it takes to see every sample."""
    return -(-samples // batch_size)


def batch_indices(
    seed: ArrayLike, run: ArrayLike, step: ArrayLike, samples: int, batch_size: int
) -> Int[Array, " batch_size"]:
    """The samples of one step. Each epoch visits all of them, in a new random order.

    If the batch size does not divide the samples, the last batch is filled from the first one.
    """
    if not 1 <= batch_size <= samples:
        raise InputError(f"batch_size must be from 1 to the {samples} samples, not {batch_size}.")
    seed, run, step = (jnp.asarray(number, jnp.uint32) for number in (seed, run, step))
    epoch, batch = jnp.divmod(step, steps_per_epoch(samples, batch_size))
    position = batch * batch_size + jnp.arange(batch_size, dtype=jnp.uint32)
    position = jnp.where(position < samples, position, position - samples)
    key = _hash(_hash(_hash(seed) + run) + epoch)
    return _shuffle(key, position, samples).astype(jnp.int32)


def independent_indices(
    seed: ArrayLike, run: ArrayLike, step: ArrayLike, samples: int, batch_size: int
) -> Int[Array, " batch_size"]:
    """The samples of one step, each drawn uniformly and with replacement."""
    seed, run, step = (jnp.asarray(number, jnp.uint32) for number in (seed, run, step))
    key = _hash(_hash(_hash(seed) + run) + _hash(step + GOLDEN))
    draws = _hash(key + jnp.arange(1, batch_size + 1, dtype=jnp.uint32) * GOLDEN)
    return (draws % samples).astype(jnp.int32)


ORDERS = {"reshuffled": batch_indices, "independent": independent_indices}
"""The values of `batches=`."""


def _shuffle(key: Array, index: Array, count: int) -> Array:
    """The swap-or-not permutation (Hoang, Morris and Rogaway, 2012).

    It says where one index goes without building the whole order, so a run stores nothing.
    Each round pairs up the indices around a random pivot, and a coin decides if a pair swaps.
    """
    keys = _hash(key + jnp.arange(ROUNDS, dtype=jnp.uint32) * GOLDEN)
    pivots = jax.lax.rem(keys, np.uint32(count))  # `%` hides from LLVM that this is a constant

    def swap_or_not(index: Array, drawn: tuple[Array, Array]) -> tuple[Array, None]:
        round_key, pivot = drawn
        partner = jnp.where(pivot >= index, pivot - index, pivot + count - index)
        coin = _hash(round_key ^ jnp.maximum(index, partner)) >> 31
        return jnp.where(coin == 1, partner, index), None

    # If it were fully unrolled, XLA would fuse this into the gather of rows, and not vectorise it.
    return jax.lax.scan(swap_or_not, index, (keys, pivots), unroll=ROUNDS // 2)[0]


def _hash(x: Array) -> Array:
    """MurmurHash3's finaliser: each bit of the input flips half the bits of the output."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
