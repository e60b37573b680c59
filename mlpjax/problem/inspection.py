"""What the trace of a loss shows about a user's model. Nothing here computes a loss."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from mlpjax.base.errors import InputError
from mlpjax.base.keys import is_raw_key
from mlpjax.base.models import Rest, Slot, places, possible_weights, slots_of, split
from mlpjax.base.programs import equations, holds_user_code, trace
from mlpjax.base.trees import Tree, dtype_of, is_floating, is_key
from mlpjax.problem import advancing
from mlpjax.problem.indices import refuse_past_the_end


def split_for(
    problem: Any, model: Tree, dtype: Any = None, many: bool = False, training: bool = False
) -> tuple[Tree, Rest | None, ClosedJaxpr | None]:
    """`split`, by what a problem does with the model, or with each of `many` models.

    The trace of the data loss that showed this comes third, or None if the user wrote none of it.

    An array that the loss reads only through `stop_gradient` is no weight. A key that the loss
    draws from is noise, which training renews at each step. For `training`, a model is refused if
    some of it is meant to change and would not.
    """
    weights, rest = split(model)
    if not holds_user_code(problem, rest):
        return weights, rest, None
    if training:
        question_start(problem, model, many)
    arguments = (*_shapes(weights, rest, dtype, many), problem)
    program = trace(_data_loss, *arguments)
    refuse_past_the_end(program, jax.tree.leaves(arguments))
    if not hasattr(problem, "rest"):
        return weights, rest, program

    slots = slots_of(model)
    order = _traced_leaves(slots)
    read = _needed(program.jaxpr)
    operations = {equation.primitive.name for equation in equations(program.jaxpr)}
    if "random_bits" in operations:
        for i, leaf, is_read in zip(order, jax.tree.leaves(arguments), read, strict=False):
            if is_read and (is_key(leaf) or is_raw_key(leaf)):
                slots[i] = Slot.NOISE
    if "stop_gradient" in operations:
        reached = _with_gradient(program, weights)
        for i, is_reached, is_read in zip(order, reached, read, strict=False):
            if is_read and not is_reached and any(reached):
                slots[i] = Slot.ARRAY
    if training:
        inputs = list(zip(order, program.jaxpr.invars, strict=False))
        trained = [variable for i, variable in inputs if slots[i] is Slot.WEIGHT]
        kinds = list(places(model))
        for i, variable in inputs:
            if kinds[i] == "state" and is_floating(variable.aval):
                advancing.refuse_running_statistic(_name(model, i), program.jaxpr, variable)
            if kinds[i] in ("state", "collection") and "stop_gradient" in operations:
                advancing.refuse_power_iteration(_name(model, i), program.jaxpr, variable, trained)
        if Slot.NOISE not in slots and not problem.redraw_every:
            advancing.refuse_fixed_mask(program.jaxpr)
    return *split(model, slots), program


def question_start(problem: Any, model: Tree, many: bool = False) -> None:
    """Speak up if the loss has a gradient in a leaf that is carried along only by a convention."""
    for index in possible_weights(model, many):
        if not _would_be_trained(problem, model, index, many):
            continue
        name, fixed = _name(model, index), "read it through jax.lax.stop_gradient"
        if not is_floating(jax.tree.leaves(model)[index]):
            raise InputError(
                f"{name} has whole numbers, so it could be a weight or a constant. To train it, "
                f"write it with floats; to hold it fixed, {fixed}."
            )
        warnings.warn(
            f"{name} is taken for one of Flax's collections, and is not trained. To train it, "
            f"move it under 'params'; if it is meant to stay fixed, {fixed}.",
            stacklevel=3,
        )
        return


def _data_loss(weights: Tree, rest: Rest | None, problem: Any) -> jax.Array:
    return problem.carrying(rest).data_loss(weights)


def _with_gradient(loss: ClosedJaxpr, weights: Tree) -> list[bool]:
    """For each array of weights, whether the derivative of a traced `_data_loss` reaches it."""
    count = len(jax.tree.leaves(weights))
    types = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in loss.in_avals]

    def slope(direction: list, inputs: list) -> list:
        def of_weights(*weights: Any) -> list:
            return jaxpr_as_fun(loss)(*weights, *inputs[count:])

        return jax.jvp(of_weights, inputs[:count], direction)[1]

    return _needed(trace(slope, types[:count], types).jaxpr)[:count]


def _would_be_trained(problem: Any, model: Tree, index: int, many: bool) -> bool:
    """Whether a leaf would have a gradient as a weight. An index or a counter would not."""
    slots = slots_of(model)
    slots[index] = Slot.WEIGHT
    try:
        weights, rest = _shapes(*split(model, slots), jnp.result_type(float), many)
        reached = _with_gradient(trace(_data_loss, weights, rest, problem), weights)
    except (TypeError, ValueError, IndexError):  # floats cannot serve as indices
        return False
    return reached[slots[:index].count(Slot.WEIGHT)]


def _shapes(weights: Tree, rest: Rest | None, dtype: Any, many: bool) -> tuple[Tree, Rest | None]:
    """Stand-ins for one model's weights, in the precision of the loss, and for its rest."""
    dtype, lead = dtype or dtype_of(weights), int(many)

    def traced(leaf: Any) -> Any:  # in its 32-bit mode, JAX takes NumPy's int64 as int32
        return jax.dtypes.canonicalize_dtype(leaf.dtype, allow_extended_dtype=True)

    return (
        jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf)[lead:], dtype), weights),
        jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[lead:], traced(leaf)), rest),
    )


def _traced_leaves(slots: list) -> list[int]:
    """For each of the first inputs of a traced `_data_loss`, which leaf of the model it is."""
    return [i for kind in (Slot.WEIGHT, Slot.ARRAY) for i, slot in enumerate(slots) if slot is kind]


def _needed(jaxpr: Any) -> list[bool]:
    """Which inputs the one output depends on."""
    return dce_jaxpr(jaxpr, [True])[1]


def _name(model: Tree, index: int) -> str:
    return f"params{jax.tree_util.keystr(jax.tree.leaves_with_path(model)[index][0])}"
