"""Records, arithmetic on pytrees, and precision."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from mlpjax import InputError
from mlpjax.base import trees
from mlpjax.base.precision import call_detached, computing_in, float_type

TREE = {"b": (np.float32(3), np.float32([[4, 0]])), "a": np.float32([12])}


def test_a_record_is_frozen_and_only_its_data_are_leaves():
    @trees.record
    class Pair:
        number: float
        label: str = trees.static(default="one")

    doubled = jax.tree.map(lambda leaf: 2 * leaf, Pair(1.0, "two"))
    assert (doubled.number, doubled.label) == (2.0, "two")
    with pytest.raises(dataclasses.FrozenInstanceError):
        doubled.number = 3.0


def test_flat_has_the_order_of_ravel_pytree_and_an_inverse():
    @jax.jit
    def measure(tree):
        vector = trees.flat(tree)
        return vector, ravel_pytree(tree)[0], trees.shaped_like(tree, vector), trees.norm(tree)

    vector, expected, back, length = measure(TREE)
    np.testing.assert_array_equal(vector, expected)
    jax.tree.map(np.testing.assert_array_equal, back, TREE)
    assert (length, trees.size_of(TREE)) == (13, 4)


def test_the_squared_norm_has_a_gradient_at_zero():
    assert jax.jit(jax.grad(trees.squared_norm))(np.zeros(2)).tolist() == [0, 0]


def test_whole_numbers_do_not_choose_the_float_type(x64):
    assert trees.dtype_of([np.arange(2), np.ones(1, np.float32), 1.0]) == np.float32
    assert trees.dtype_of(np.arange(2)) == np.float64


def test_only_if_chooses_for_each_run():
    choose = jax.vmap(lambda w: trees.only_if(w > 0, lambda: 2 * w, w))
    assert jax.jit(choose)(np.float32([-1, 3])).tolist() == [-1, 6]


def test_computing_in_restores_the_mode_after_an_error():
    with pytest.raises(KeyError), computing_in("float64"):
        assert jnp.result_type(float) == np.float64
        raise KeyError
    assert jnp.result_type(float) == np.float32


def test_a_detached_closure_works_in_one_precision_after_the_other():
    constant = np.array([0.1, 0.7])
    shifted = jax.jit(lambda w: call_detached(lambda w: {"w": w + constant}, w))
    for dtype in ("float32", "float64", "float32"):
        with computing_in(dtype):
            found = np.asarray(shifted(np.zeros(2, dtype))["w"])
        np.testing.assert_array_equal(found, constant.astype(dtype), strict=True)


def test_only_two_float_types_are_offered():
    assert [float_type(given) for given in (jnp.float32, "float64", float)] == ["f4", "f8", "f8"]
    with pytest.raises(InputError, match="float32 or float64"):
        float_type("float16")
