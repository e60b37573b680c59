"""Curves of critical points, followed by pseudo-arclength continuation (Keller, 1977).

A point z holds the weights and the parameter, both scaled to about 1. The equations g(z) = 0 leave
one dimension free, so their solutions are curves. A step goes along the tangent, and Newton's
method brings it back at right angles, which works as well where the parameter turns round.

A determinant would miss most of a net's branch points: several eigenvalues cross zero together,
and on a pitchfork's side branch none does. So we watch the index, and the parameter's heading.
Where two curves meet at a shallow angle, a step can pass from one to the other and change neither.
An eigenvalue shows that: it was due to cross zero within the step, and yet has kept its sign while
the curve bent along its eigenvector.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from mlpjax.base import programs
from mlpjax.base.precision import computing_in
from mlpjax.base.trees import Tree, flat, shaped_like
from mlpjax.landscape.points import equivalence
from mlpjax.landscape.surface import Surface, as_rows, as_vector
from mlpjax.problem import Problem

LONGEST, SHORTEST = 0.02, 1e-8
"""The bounds on a step. Two events that undo each other within one step go unseen."""
NEAR = 1e-3
"""An event is approached by steps of this length, and its branches are sought at this distance."""
CORNER = 2e-5
"""Rounding blurs curves that meet at a shallow angle, so the weights go this last way straight."""
STRAY = 0.1
"""A correction beyond this share of its step may have jumped to another curve."""
FAR = 10
"""A curve is given up once its weights are so many times longer than any that a census found."""
CORRECTIONS = 12
SETTLED, ROUNDING, FLAT = 1e-9, 1e-15, 1e-12
"""A last correction, a gradient that is noise, and an eigenvalue that counts as zero."""
CROSSING = 1e-7
"""At an event, an eigenvalue this small is one of those that cross zero there."""
TRIES = 8
"""Searches for the branches that leave an event, for each eigenvalue that crosses."""


class Node(NamedTuple):
    """A point z, with the gradient and its Jacobian in z, in units of the largest curvature."""

    z: np.ndarray
    loss: float
    gradient: np.ndarray
    jacobian: np.ndarray

    @property
    def eigenvalues(self) -> np.ndarray:
        return np.linalg.eigvalsh(self.jacobian[:, :-1])

    @property
    def index(self) -> int:  # type: ignore[override]
        return int(np.sum(self.eigenvalues < -FLAT))

    def solve(self, normal: np.ndarray, change: np.ndarray, distance: float) -> np.ndarray:
        """The shortest move that changes the gradient so, and goes so far along the normal."""
        matrix = np.vstack([self.jacobian, normal])
        return np.linalg.lstsq(matrix, np.append(change, distance), rcond=FLAT)[0]

    def tangent(self, heading: np.ndarray) -> np.ndarray:
        """The curve's direction, on the same side as the heading."""
        return _unit(self.solve(heading, 0 * self.gradient, 1))

    def bends(self, turn: np.ndarray) -> bool:
        """Whether a turn has a part along the softest eigenvector, where other curves would lie."""
        values, vectors = np.linalg.eigh(self.jacobian[:, :-1])
        return abs(turn[:-1] @ vectors[:, np.abs(values).argmin()]) > SETTLED


@dataclasses.dataclass(frozen=True)
class Family:
    """The problems `make(value)`, in terms of z: the weights over `length`, then a position.

    The position goes from 0 to 1 `between` two values, by equal ratios if both are positive.

    Attributes:
        surface: that of any one of the problems, for the weights' structure and symmetries.
        slope: a typical gradient, which is the unit where every curvature is less.
    """

    make: Callable[[float], Problem]
    between: tuple[float, float]
    surface: Surface
    length: float
    slope: float

    def position(self, value: Any) -> Any:
        """The inverse of `value_at`."""
        scale = np.log if min(self.between) > 0 else np.asarray
        first, last = scale(self.between)
        return (scale(value) - first) / (last - first)

    def z(self, params: Tree, value: Any) -> np.ndarray:
        """The point of a model at a value, or a row for each of a population and its values."""
        w = as_rows(params) if np.ndim(value) else as_vector(params)
        position = np.asarray(self.position(value))[..., None]
        return np.concatenate([w[..., self.surface.columns] / self.length, position], axis=-1)

    def weights(self, z: np.ndarray) -> np.ndarray:
        return z[..., :-1] * self.length

    def evaluate(self, z: np.ndarray) -> Node:
        with computing_in("float64"):
            loss, gradient, jacobian = map(np.asarray, self._derivatives(z))
        unit = max(np.abs(jacobian).max(), self.slope)
        return Node(z, float(loss), gradient / unit, jacobian / unit)

    def separation(self, z: np.ndarray, other: np.ndarray) -> float:
        """How far apart two points are, once the net's symmetries have brought them together."""
        pair = self.weights(np.array([z, other]))
        if equivalence.has_complete_signatures(self.surface):
            pair = equivalence.signatures(self.surface, pair)
        else:
            pair[1] = equivalence.nearest_copy(self.surface, *pair)
        return float(np.hypot(np.linalg.norm(pair[0] - pair[1]) / self.length, z[-1] - other[-1]))

    @functools.cached_property
    def _derivatives(self) -> Callable:
        """One program for every value, since the problem is made inside it."""

        def problem_at(position: jax.Array) -> Problem:
            return self.make(value_at(self.between, position)).carrying(self.surface.rest)

        def derivatives(z: jax.Array) -> tuple:
            params = shaped_like(self.surface.like, z[:-1] * self.length)

            def loss_and_gradient(position: jax.Array) -> tuple[jax.Array, Tree]:
                return problem_at(position).loss_and_gradient(params)

            (loss, gradient), (_, drift) = jax.jvp(loss_and_gradient, (z[-1],), (1.0,))
            hessian = problem_at(z[-1]).hessian(params)
            return loss, flat(gradient), jnp.column_stack([hessian * self.length, flat(drift)])

        return programs.guarded_jit(programs.prepared(derivatives, self.surface.version))


def value_at(between: tuple[float, float], position: Tree) -> Tree:
    """The parameter at a position from 0 to 1. The ends are exact."""
    first, last = between
    if min(between) > 0:
        return first ** (1 - position) * last**position
    return first * (1 - position) + last * position


def upwards(z: np.ndarray) -> np.ndarray:
    """The direction in which only the position grows."""
    return np.eye(len(z))[-1]


def correct(family: Family, guess: np.ndarray, normal: np.ndarray, reach: float) -> Node | None:
    """Newton's method for g = 0 in the plane through a guess. None if it fails within reach."""
    z, moved = guess, np.inf
    for _ in range(CORRECTIONS):
        node = family.evaluate(z)
        if not np.isfinite(node.gradient.sum() + node.jacobian.sum()):
            return None
        if moved <= SETTLED or np.linalg.norm(node.gradient) <= ROUNDING:
            return node
        move = node.solve(normal, -node.gradient, 0)
        z, moved = z + move, float(np.linalg.norm(move))
        if np.linalg.norm(z - guess) > reach:
            return None
    return None


def follow(family: Family, node: Node, sense: int) -> tuple[list[Node], str]:
    """The nodes from one to the end of its branch, as the position rises (1) or falls (−1).

    The end is the `edge` of the range, a `fold`, a `branch` point, or where the curve was `lost`.
    """
    nodes, step, index, wary = [node], NEAR / 3, node.index, False
    tangent, edge = node.tangent(sense * upwards(node.z)), max(sense, 0)
    while step >= SHORTEST and np.linalg.norm(node.z[:-1]) <= FAR:
        left = sense * (edge - node.z[-1])
        if left <= ROUNDING:
            return nodes, "edge"
        due = _distance_to_zero(nodes)
        # Once even a short step has slipped past a zero, no step may be able to cross it.
        if wary and due <= min(NEAR, left) and due * np.linalg.norm(tangent[:-1]) <= CORNER:
            corner = family.evaluate(node.z + due * tangent)
            if np.abs(corner.eigenvalues).min() <= CROSSING:
                return [*nodes, corner], "branch"
        last = left <= step * sense * tangent[-1]
        guess = node.z + tangent * (left / abs(tangent[-1]) if last else step)
        ahead = correct(family, guess, upwards(guess) if last else tangent, STRAY * step)
        if ahead is None:
            step /= 2
            continue
        heading = ahead.tangent(tangent)
        turned, crossed = sense * heading[-1] < 0, ahead.index - index
        if (turned or crossed) and step <= NEAR:
            nodes.append(_event(family, node, ahead))
            return nodes, "fold" if turned and abs(crossed) == 1 else "branch"
        if turned or crossed:
            step /= 2
        elif due < np.linalg.norm(ahead.z - node.z) and ahead.bends(heading - tangent):
            step, wary = step / 2, step <= NEAR
        else:
            node, tangent, step = ahead, heading, min(1.5 * step, LONGEST)
            nodes.append(node)
    return nodes, "lost"


def locate(family: Family, one: np.ndarray, other: np.ndarray, f: Callable[[Node], float]) -> Node:
    """Where f is zero on the curve between two close points; else the end where it is less."""
    chord = other - one

    @functools.cache
    def at(share: float) -> Node:
        guess = one + share * chord
        found = 0 < share < 1 and correct(family, guess, _unit(chord), float(np.linalg.norm(chord)))
        return found or family.evaluate(guess)

    if f(at(0)) * f(at(1)) >= 0:
        return min(at(0), at(1), key=lambda node: abs(f(node)))
    return at(scipy.optimize.brentq(lambda share: f(at(share)), 0, 1, xtol=SETTLED, disp=False))


def departures(
    family: Family, kind: str, nodes: list[Node], distance: float, rng: np.random.Generator
) -> Iterator[Node]:
    """Points on the curves that meet at the last node, about so far from it. Many are repeats."""
    before, event = nodes[-2:]
    directions = [event.tangent(event.z - before.z)] if kind == "fold" else [*_ways_out(event, rng)]
    for direction in [*directions, *np.negative(directions)]:
        node = correct(family, event.z + distance * direction, direction, 2 * distance)
        if node is not None and 0 <= node.z[-1] <= 1:
            yield node


def _ways_out(event: Node, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Directions in which curves may leave a branch point.

    Each is a mixture of the crossing eigenvectors, and of the way in which the other weights follow
    the parameter. Random mixtures need no knowledge of the symmetry.
    """
    values, vectors = np.linalg.eigh(event.jacobian[:, :-1])
    crossing = np.abs(values) <= max(CROSSING, np.abs(values).min())
    firm = vectors[:, ~crossing]
    onwards = _unit(np.append(-firm @ (firm.T @ event.jacobian[:, -1] / values[~crossing]), 1))
    yield onwards
    for _ in range(TRIES * crossing.sum()):
        aside = _unit(np.append(vectors[:, crossing] @ rng.normal(size=crossing.sum()), 0))
        yield _unit(aside + rng.normal() * onwards)


def _distance_to_zero(nodes: list[Node]) -> float:
    """How much further an eigenvalue would reach zero, if each went on as in the last step."""
    if len(nodes) < 2:
        return np.inf
    before, node = nodes[-2:]
    values = node.eigenvalues
    sizes, falls = np.abs(values), np.sign(values) * (before.eigenvalues - values)
    falling = (falls > 0) & (sizes > FLAT)
    steps = np.min(sizes[falling] / falls[falling], initial=np.inf)
    return float(steps * np.linalg.norm(node.z - before.z))


def _event(family: Family, before: Node, after: Node) -> Node:
    """Where the index changes between two nodes, or else where the position turns round."""
    if before.index == after.index:
        return locate(family, before.z, after.z, lambda node: node.tangent(after.z - before.z)[-1])
    first_to_cross = before.index - (after.index < before.index)
    return locate(family, before.z, after.z, lambda node: node.eigenvalues[first_to_cross] + FLAT)


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)
