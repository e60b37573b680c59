"""Sums over samples, a chunk at a time, so that their memory does not grow with the table.

XLA wants large chunks. The compiler wants a few samples at a time, which keeps a step in the first
cache. Differentiate inside a sum, never through it: a term returns its loss, gradient or matrix.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from mlpjax.base.trees import Tree, take, zeros_like

T = TypeVar("T")

CHUNK_NUMBERS = 2**20
"""How many intermediate numbers a chunk may hold. More spills out of a CPU's cache."""
VECTOR_TILE, MATRIX_TILE = 8, 32
"""The compiler's samples in a chunk. A matrix takes more, as adding it to the total costs more."""
MOST_TURNS = 1024
"""More tiles than this are added up in groups, or their rounding errors would pile up."""

small_chunks: Any = jax.make_user_context(0)
"""`with small_chunks(lanes)`, sums are traced for the compiler, in a multiple of `lanes` chunks."""
fixed_tile: Any = jax.make_user_context(0)
"""`with fixed_tile(samples)`, those chunks are of this size, as a GPU's layout asks."""


def default_chunk_size(numbers_per_sample: int) -> int:
    """As many samples as fit a chunk, yet enough to keep the matrix products efficient."""
    return max(256, CHUNK_NUMBERS // numbers_per_sample)


def sum_over_chunks(
    term: Callable[[Any, Array], T],
    rows: Tree,
    share: Array,
    chunk_size: int | None = None,
    tile: int = VECTOR_TILE,
) -> T:
    """Add up `term(rows, share)` over slices of the samples, the leading axis of all the arrays.

    `term` must weigh each sample by its share, since samples may be repeated with a share of zero.
    XLA takes `chunk_size` at a time, by default all, and the compiler takes up to `tile`.
    """
    if lanes := small_chunks.value:
        with small_chunks(0):
            return _sum_of_tiles(term, rows, share, fixed_tile.value or tile, lanes)
    # If the samples are spread over devices, a chunk takes a slice from each.
    devices = math.gcd(jax.sharding.get_abstract_mesh().size or 1, len(share))
    samples = len(share) // devices
    chunks = -(-samples // (chunk_size or samples))
    if chunks == 1:
        return term(rows, share)
    size = -(-samples // chunks)

    def chunk_term(chunk: Array | int) -> T:
        start = jnp.minimum(chunk * size, samples - size)  # the last moves back to end with them

        def cut(array: Array) -> Array:
            shards = array.reshape(devices, samples, *array.shape[1:])
            return jax.lax.collapse(jax.lax.dynamic_slice_in_dim(shards, start, size, 1), 0, 2)

        fresh = start + jnp.arange(size, dtype=start.dtype) >= chunk * size
        return term(jax.tree.map(cut, rows), jnp.where(jnp.tile(fresh, devices), cut(share), 0))

    def add(chunk: Array, total: T) -> T:
        return jax.tree.map(jnp.add, total, chunk_term(chunk))

    return jax.lax.fori_loop(0, chunks, add, zeros_like(jax.eval_shape(chunk_term, 0)))


def _sum_of_tiles(
    term: Callable[[Any, Array], T], rows: Tree, share: Array, tile: int, lanes: int
) -> T:
    """A scan that only adds, which the compiler may deal out to its lanes."""
    turns = -(-len(share) // (lanes * tile))
    group = math.isqrt(turns)
    grid = (lanes * turns,) if turns <= MOST_TURNS else (lanes * -(-turns // group), group)
    chunks = math.prod(grid)
    if chunks == 1 or len(share) == 1:
        return term(rows, share)
    size = -(-len(share) // chunks)

    def in_chunks(array: Array, filler: Any) -> Array:
        if missing := chunks * size - len(array):
            array = jnp.concatenate([array, jnp.broadcast_to(filler, (missing, *array.shape[1:]))])
        return array.reshape(*grid, size, *array.shape[1:])

    tiles = (
        jax.tree.map(lambda a: in_chunks(a, a[0]), rows),
        in_chunks(share, jnp.zeros_like(share[0])),
    )
    once = jax.jit(term)  # so that finding the total's shape does not trace it a second time
    zeros = zeros_like(once.eval_shape(*take(tiles, (0,) * len(grid))))

    def summed(tiles: tuple) -> T:
        if tiles[1].ndim == 1:
            return once(*tiles)

        def add(total: T, part: tuple) -> tuple[T, None]:
            return jax.tree.map(jax.lax.add, total, summed(part)), None

        return jax.lax.scan(add, zeros, tiles)[0]

    return summed(tiles)
