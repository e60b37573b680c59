"""Training changes only weights. A model whose other state would have to advance is refused."""

import enum
from collections.abc import Iterator
from typing import Any

from jax.extend.core import Var, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from mlpjax.base.errors import InputError
from mlpjax.base.programs import equations


class Source(enum.Enum):
    """What a value in a trace may come from."""

    STATE = enum.auto()
    WEIGHTS = enum.auto()
    STOPPED_WEIGHTS = enum.auto()  # through `stop_gradient`
    PRODUCT = enum.auto()  # of a matrix of weights with the state
    OTHER_INPUT = enum.auto()  # such as the data


def refuse_running_statistic(name: str, jaxpr: Any, state: Var) -> None:
    """Refuse a loss that adds to `state`, which is one of its inputs."""
    if _is_updated(jaxpr, state):
        raise InputError(
            f"The model updates {name}, but training changes only its weights, so "
            "the trained model would be wrong in evaluation mode. Use LayerNorm in place of "
            "BatchNorm, or keep the statistics fixed with use_running_average=True "
            "(inference=True in Equinox)."
        )


def refuse_power_iteration(name: str, jaxpr: Any, state: Var, weights: list[Var]) -> None:
    """Refuse a loss that multiplies `state` by weights to get its next value, with no gradient."""
    sources = {variable: {Source.OTHER_INPUT} for variable in jaxpr.invars}
    sources |= {variable: {Source.WEIGHTS} for variable in weights} | {state: {Source.STATE}}
    _trace_sources(jaxpr, sources)
    iterated = {Source.STATE, Source.STOPPED_WEIGHTS, Source.PRODUCT}
    shapes = [var.aval.shape for var, found in sources.items() if found == iterated]  # type: ignore[attr-defined]
    if state.aval.shape in shapes:  # type: ignore[attr-defined]
        raise InputError(
            f"The model refines {name} from its weights at each step, as SpectralNorm does. But "
            "training changes only the weights, so that estimate would never improve. Compute "
            "the quantity itself: for a spectral norm, divide by jnp.linalg.norm(kernel, 2)."
        )


def refuse_fixed_mask(jaxpr: Any) -> None:
    """Refuse a loss with dropout, for a model that holds no key."""
    if any(equation.params.get("name") == "_bernoulli" for equation in equations(jaxpr)):
        raise InputError(
            "The model draws a dropout mask from a fixed key, so every step would get the same "
            "mask. Put the key among the parameters, as in {'net': weights, 'key': key}, and "
            "each step gets a new one; or give a mask that is to stay as an array."
        )


def _is_updated(jaxpr: Any, state: Var) -> bool:
    """Whether a program takes a moving average of an input, or adds to it and drops the sum."""
    pruned = dce_jaxpr(jaxpr, [True], instantiate=True)[0]
    place = jaxpr.invars.index(state)
    sums, used = (list(_sums(each, [each.invars[place]])) for each in (jaxpr, pruned))
    return any(sums) or len(used) < len(sums)


def _sums(jaxpr: Any, derived: list[Var]) -> Iterator[bool]:
    """For each sum that has an array's shape and comes from it, whether it is one of products."""
    shape, products = derived[0].aval.shape, list[Var]()  # type: ignore[attr-defined]
    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, equation.invars
        products += equation.outvars if name == "mul" else []
        if not any(operand in derived for operand in operands):
            continue
        derived += [result for result in equation.outvars if result.aval.shape == shape]
        if name == "add" and equation.outvars[0] in derived:
            yield all(operand in products for operand in operands)
        for inner in jaxprs_in_params(equation.params):
            pairs = zip(reversed(operands), reversed(inner.invars), strict=False)
            if inside := [variable for operand, variable in pairs if operand in derived]:
                yield from _sums(inner, inside)


def _trace_sources(jaxpr: Any, sources: dict[Var, set[Source]]) -> None:
    """Note what each value comes from, given that for the inputs."""

    def of(atom: Any) -> set[Source]:
        return sources.get(atom, set()) if isinstance(atom, Var) else set()

    for equation in jaxpr.eqns:
        found = set().union(*map(of, equation.invars))
        if equation.primitive.name == "stop_gradient" and Source.WEIGHTS in found:
            found = found - {Source.WEIGHTS} | {Source.STOPPED_WEIGHTS}
        if equation.primitive.name == "dot_general" and {Source.STATE} in map(of, equation.invars):
            found.add(Source.PRODUCT)
        sources |= dict.fromkeys(equation.outvars, found)
        for inner in jaxprs_in_params(equation.params):
            sources |= zip(reversed(inner.invars), map(of, reversed(equation.invars)), strict=False)
            _trace_sources(inner, sources)
            sources |= zip(equation.outvars, map(of, inner.outvars), strict=False)
