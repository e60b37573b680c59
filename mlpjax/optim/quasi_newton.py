"""BFGS and its kin: Newton's direction, estimated from steps s and changes y in the gradient."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mlpjax.base.errors import require_count
from mlpjax.base.trees import record, select, static
from mlpjax.nets.backpropagation import product
from mlpjax.optim.line_search import Point
from mlpjax.optim.method import Hyperparameter
from mlpjax.optim.searching import Searching


@record
class BFGS(Searching):
    """d = −Mg, and M ← (I − ρsyᵀ)M(I − ρysᵀ) + ρssᵀ (Nocedal and Wright, 2006, §6.1).

    ρ = 1/sᵀy. M starts as a multiple of I that the first step measures; SciPy's starts as I, and
    so depends on the scale of the loss. The memory is M and the last decrease.
    """

    curvature: Hyperparameter = 0.9
    first_step: Hyperparameter = 1.0
    name: ClassVar[str] = "bfgs"
    dense: ClassVar[bool] = True

    def init_memory(self, zero: Array) -> tuple:
        return jnp.outer(zero, zero), zero[0]

    def direction(self, memory: tuple, gradient: Array) -> tuple[Array, Array]:
        inverse, decrease = memory
        direction = -jnp.where(decrease > 0, product(inverse, gradient), gradient)
        # Try 1, unless that promises more than the last step gave (their equation 3.60).
        return direction, jnp.minimum(1, -2.02 * decrease / jnp.sum(direction * gradient))

    def update(self, memory: tuple, before: Point, after: Point, direction: Array) -> tuple:
        s, y, rho, usable = _secant(before, after, direction)
        inverse = _inverse(memory, s, rho)
        my = product(inverse, y)
        u = rho * ((1 + rho * jnp.sum(y * my)) / 2 * s - my)
        inverse += jnp.outer(s, u) + jnp.outer(u, s)
        return select(usable, (inverse, after.decrease), memory)

    def overhead(self, size: int) -> float:
        return 8.0 * size**2


@record
class LBFGS(Searching):
    """BFGS from the last `memory` pairs alone (Nocedal and Wright, 2006, §7.2).

    The memory is s, y and ρ, newest first, with ρ = 0 for an empty slot.
    """

    memory: int = static(default=10)
    curvature: Hyperparameter = 0.9
    first_step: Hyperparameter = 1.0
    name: ClassVar[str] = "lbfgs"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("memory", self.memory)

    def init_memory(self, zero: Array) -> tuple:
        pairs = jnp.zeros((self.memory, len(zero)), zero.dtype)
        return pairs, pairs, pairs[:, 0]

    def direction(self, memory: tuple, gradient: Array) -> tuple[Array, float]:
        """The two-loop recursion."""

        def newest_to_oldest(q: Array, pair: tuple) -> tuple[Array, Array]:
            s, y, rho = pair
            alpha = rho * jnp.sum(s * q)
            return q - alpha * y, alpha

        def oldest_to_newest(r: Array, pair: tuple) -> tuple[Array, None]:
            s, y, rho, alpha = pair
            return r + (alpha - rho * jnp.sum(y * r)) * s, None

        _, changes, rho = memory
        q, alphas = jax.lax.scan(newest_to_oldest, gradient, memory)
        curvature = rho[0] * jnp.sum(changes[0] ** 2)  # yᵀy / sᵀy
        r = q / jnp.where(curvature > 0, curvature, 1)
        return -jax.lax.scan(oldest_to_newest, r, (*memory, alphas), reverse=True)[0], 1.0

    def update(self, memory: tuple, before: Point, after: Point, direction: Array) -> tuple:
        s, y, rho, usable = _secant(before, after, direction)
        pushed = jax.tree.map(
            lambda new, old: jnp.concatenate([new[None], old[:-1]]), (s, y, rho), memory
        )
        return select(usable, pushed, memory)

    def overhead(self, size: int) -> float:
        return 8.0 * self.memory * size


@record
class SSBFGS(BFGS):
    """Self-scaled BFGS: M is divided by τ = min(1, 1/b) before each update.

    b = sᵀM⁻¹s / sᵀy is the curvature that M expected along the step, over the one that was found.
    This follows Al-Baali (1998), in the form that Urbán, Stefanou and Pons (2025) found best for
    physics-informed nets, whose curvature keeps falling as the fit improves.
    """

    name: ClassVar[str] = "ssbfgs"

    def coefficients(self, b: Array, h: Array, size: int) -> tuple[Array | float, Array]:
        """φ, which is 1 for BFGS and 0 for DFP, and τ."""
        return 1.0, jnp.minimum(1, 1 / b)

    def update(self, memory: tuple, before: Point, after: Point, direction: Array) -> tuple:
        """M ← (M − MyyᵀM/c + φc·vvᵀ)/τ + ρssᵀ, with c = yᵀMy and v = ρs − My/c."""
        s, y, rho, usable = _secant(before, after, direction)
        inverse, known = _inverse(memory, s, rho), memory[1] > 0
        my = product(inverse, y)
        c = jnp.sum(y * my)
        b = jnp.where(known, -after.t * rho * jnp.sum(s * before.gradient), 1)  # M⁻¹s is −tg
        phi, tau = self.coefficients(b, rho * c, len(s))
        v = rho * s - my / c
        # Reciprocals, since a division for each entry would be much of a step's time.
        inverse += phi * c * jnp.outer(v, v) - (1 / c) * jnp.outer(my, my)
        inverse = (1 / tau) * inverse + rho * jnp.outer(s, s)
        usable &= (c > 0) & (tau > 0) & jnp.isfinite(phi * c / tau)
        return select(usable, (inverse, after.decrease), memory)

    def overhead(self, size: int) -> float:
        return 11.0 * size**2


@record
class SSBroyden(SSBFGS):
    """Self-scaled Broyden: each step also chooses its own member θ of Broyden's family.

    θ is 0 for BFGS and 1 for DFP. It is (1 − b)/b, within bounds that keep M positive definite.
    """

    name: ClassVar[str] = "ssbroyden"

    def coefficients(self, b: Array, h: Array, size: int) -> tuple[Array, Array]:
        a = jnp.maximum(b * h - 1, jnp.finfo(b.dtype).eps)  # zero if My is parallel to s
        # The paper's h(1 − √(a/(1 + a))), without its cancellation.
        least = jnp.minimum(1, h / (1 + a + jnp.sqrt(a * (1 + a))))
        theta = jnp.maximum((least - 1) / a, jnp.minimum(1 / least, (1 - b) / b))
        sigma = jnp.maximum(1 + a * theta, least)
        q, shrink = sigma ** (-1 / max(size - 1, 1)), jnp.minimum(1, 1 / b)
        tau = jnp.where(
            theta > 0, shrink * jnp.minimum(q, 1 / theta), jnp.minimum(shrink * q, sigma)
        )
        return (1 - theta) / sigma, tau


def _inverse(memory: tuple, s: Array, rho: Array) -> Array:
    """M. While the memory is empty, it is the multiple of I that this step has measured."""
    first = rho * jnp.sum(s * s) * jnp.eye(len(s), dtype=s.dtype)
    return jnp.where(memory[1] > 0, memory[0], first)


def _secant(before: Point, after: Point, direction: Array) -> tuple[Array, Array, Array, Array]:
    """s, y, ρ, and whether they show positive curvature."""
    s, y = after.t * direction, after.gradient - before.gradient
    rho = 1 / jnp.sum(s * y)
    return s, y, rho, (rho > 0) & jnp.isfinite(rho)
