"""`continuation`: how the critical points move, meet and split as a number in the problem changes.

Censuses give the first points. Each one that lies on no known branch is followed both ways, up to
an event, and each new event gives further points to follow.
"""

import dataclasses
import itertools
import numbers
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from mlpjax.base.errors import InputError, require_count
from mlpjax.base.models import pick
from mlpjax.base.precision import computing_in
from mlpjax.base.trees import Tree, record
from mlpjax.landscape.census.listing import Census, critical_points
from mlpjax.landscape.paths import curves
from mlpjax.landscape.paths.curves import FLAT, NEAR, Family, Node
from mlpjax.landscape.points.equivalence import has_complete_signatures
from mlpjax.landscape.points.refinement import STEPS, CriticalPoint, refine_rows
from mlpjax.landscape.points.searches import searcher_for, searcher_on
from mlpjax.landscape.surface import Surface, as_rows, as_vector, surface_and_starts, surface_of
from mlpjax.problem import Problem

SAME_POINT, SAME_EVENT = 1e-6, 1e-4
"""The separations up to which two are one. Seen from a side branch, an event's weights are soft."""
MOST_RETAKES = 3


@record
class Branch:
    """A curve of critical points of one index, from one event or edge to the next.

    Attributes:
        values, loss, params: the parameter, the loss and the weights at each step along it.
        ends: how it ends on each side: at the `edge` of the range, a `fold` or a `branch` point; or
            `lost`, on a kink or on the way to infinity.
    """

    index: int
    values: np.ndarray
    loss: np.ndarray
    params: Tree
    ends: tuple[str, str]


@record
class Bifurcation:
    """A `fold`, where two points meet and vanish, or a `branch` point, where curves cross."""

    kind: str
    value: float
    loss: float
    params: Tree


@record
class Diagram:
    """A bifurcation diagram. Symmetric copies are listed once, as in a census.

    Attributes:
        events: the folds and branch points, in the order of `between`.
        left_out: how many of the censuses' points were not followed, for a zero eigenvalue.
    """

    between: tuple[float, float]
    branches: tuple[Branch, ...]
    events: tuple[Bifurcation, ...]
    left_out: int
    _family: ClassVar[Family | None] = None  # it holds code, so it is no field and is not stored

    def __repr__(self) -> str:
        counts = Counter(event.kind for event in self.events)
        return (
            f"Diagram(between={self.between}, branches={len(self.branches)}, "
            f"folds={counts['fold']}, branch_points={counts['branch']}, left_out={self.left_out})"
        )

    def at(self, value: float, make: Callable | None = None) -> tuple[CriticalPoint, ...]:
        """The critical points at one value, lowest loss first.

        A file holds no code, so a diagram that was loaded needs its `make` again.
        """
        if not min(self.between) <= value <= max(self.between):
            raise InputError(f"{value} is outside this diagram's range, {self.between}.")
        if not self.branches:
            return ()
        family = self._family if make is None else self._family_of(make)
        if family is None:
            raise InputError("A file holds no code, so give this diagram's at() its make again.")
        position = family.position(value)
        paths = [family.z(branch.params, branch.values) for branch in self.branches]
        crossings = [_crossing(family, path, position) for path in paths if _spans(path, position)]
        surface = surface_of(_problem(family.make, value), pick(self.branches[0].params, 0))
        points = refine_rows(surface, family.weights(np.array(crossings)))
        # A degenerate point at zero has no scale, so Newton's method never arrives at it.
        if missed := [z for z, point in zip(crossings, points, strict=True) if not point]:
            zeroed = np.where(np.abs(missed) > SAME_POINT, missed, 0)
            points += refine_rows(surface, family.weights(zeroed))
        found: list[CriticalPoint] = []
        for point in filter(None, points):
            z = family.z(point.params, value)  # at an event, several branches give one point
            if all(family.separation(z, family.z(p.params, value)) > SAME_POINT for p in found):
                found.append(point)
        return tuple(sorted(found, key=lambda point: point.loss))

    def _family_of(self, make: Callable) -> Family:
        rows = np.concatenate([as_rows(branch.params) for branch in self.branches])
        problem = _problem(make, curves.value_at(self.between, 0.5))
        surface = surface_and_starts(problem, self.branches[0].params)[0]
        searcher = searcher_on(surface, rows[:, surface.columns], STEPS)
        return Family(make, self.between, surface, searcher.length, searcher.slope)


def continuation(
    make: Callable[[Any], Problem],
    many: Tree,
    between: tuple[float, float],
    *,
    censuses: int = 4,
    rounds: int = 12,
    seed: int = 0,
) -> Diagram:
    """Follow every known critical point as a number in the problem changes.

    Curves are followed round folds and through branch points, where the other curves are taken up
    too. One that meets no known curve is missed unless a census finds it. Points with a zero
    eigenvalue are left out, unless a linear net's symmetry forces it.

    Args:
        make: gives the problem for a value, as `lambda l2: supervised(net, x, y, l2=l2)` does. It
            is differentiated, so it must use the value through `jax.numpy`. Pass the value in an
            objective's `args`, and nothing is compiled again for each census.
        many: starts for the censuses, along a leading axis.
        between: the first value and the last. If both are positive, steps go by ratios.
        censuses: at how many evenly spaced values to take one, from the first value on. One that
            missed points of the diagram is taken again, from those points too.
        rounds: the most rounds of each, as in `critical_points`.
        seed: fixes the censuses, and the searches around each event.
    """
    between = _checked(make, between)
    require_count("censuses", censuses)
    values = curves.value_at(between, np.linspace(0, 1, censuses)).tolist()
    middle = _problem(make, curves.value_at(between, 0.5))
    searcher, starts = searcher_for(middle, many, STEPS, None)
    surface = searcher.surface
    _require_traceable(make, surface)

    def census_at(value: float, rows: np.ndarray, seed: int) -> Census:
        return critical_points(_problem(make, value), surface.model(rows), rounds=rounds, seed=seed)

    taken = {value: census_at(value, starts, seed) for value in values}
    sizes = [np.linalg.norm(as_vector(p.params)) for census in taken.values() for p in census]
    family = Family(make, between, surface, np.max(sizes, initial=searcher.length), searcher.slope)
    tracer = Tracer(family, np.random.default_rng(seed))
    for value, census in taken.items():
        tracer.take_up(census, value)
    # A census that missed points of the diagram has probably missed whole curves too.
    for attempt, value in itertools.product(range(1, MOST_RETAKES + 1), values):
        branches = tracer.spanning(position := family.position(value))
        if len(branches) > len(taken[value]):
            known = [family.weights(_crossing(family, b.path, position)) for b in branches]
            taken[value] = census_at(value, np.vstack([*known, starts]), seed + attempt)
            tracer.take_up(taken[value], value)

    left_out = sum(
        tracer.nearest_event(family.z(point.params, value)) > NEAR
        for value, census in taken.items()
        for point in census
        if not tracer.can_follow(point)
    )
    diagram = Diagram(between, *tracer.results(), left_out)
    vars(diagram)["_family"] = family
    return diagram


@dataclasses.dataclass(frozen=True)
class Followed:
    """A branch, with a z in each row of its path. The position rises along it."""

    index: int
    path: np.ndarray
    loss: np.ndarray
    ends: tuple[str, str]


@dataclasses.dataclass
class Tracer:
    """The branches and events found so far."""

    family: Family
    rng: np.random.Generator
    branches: list[Followed] = dataclasses.field(default_factory=list)
    events: list[tuple[str, Node]] = dataclasses.field(default_factory=list)

    def can_follow(self, point: CriticalPoint) -> bool:
        """Whether a point is isolated, or its whole family is known by one signature."""
        known = has_complete_signatures(self.family.surface)
        return point.nullity == (point.forced_nullity if known else 0)

    def is_flat(self, nodes: list[Node]) -> bool:
        """Whether a branch mostly has a zero eigenvalue, which no known symmetry forces."""
        flat = np.median([np.abs(node.eigenvalues).min() for node in nodes]) <= FLAT
        return bool(flat) and not has_complete_signatures(self.family.surface)

    def take_up(self, census: Census, value: float) -> None:
        """Add the branches of a census's points."""
        for point in filter(self.can_follow, census):
            self.spread_from(self.family.evaluate(self.family.z(point.params, value)))

    def spread_from(self, start: Node) -> None:
        """Add the branch of a point, and all those that events join to it."""
        waiting = deque([start])
        while waiting:
            node = waiting.popleft()
            if self.knows(node):
                continue
            (down, first), (up, last) = (curves.follow(self.family, node, s) for s in (-1, 1))
            if self.is_flat(down + up):  # an event can give off a whole ring of points
                continue
            path, loss, *_ = map(np.array, zip(*down[:0:-1], *up, strict=True))
            self.branches.append(Followed(node.index, path, loss, (first, last)))
            for kind, nodes in ((first, down), (last, up)):
                room = self.nearest_event(nodes[-1].z)
                if kind in ("fold", "branch") and room > SAME_EVENT:
                    self.events.append((kind, nodes[-1]))
                    distance = min(NEAR, room / 3)  # short of the next event
                    waiting += curves.departures(self.family, kind, nodes, distance, self.rng)

    def spanning(self, position: float) -> list[Followed]:
        """The branches that have a point at a position."""
        return [branch for branch in self.branches if _spans(branch.path, position)]

    def knows(self, node: Node) -> bool:
        """Whether a point, or a copy of it, lies on a known branch. The likeliest go first."""
        index, position = node.index, node.z[-1]
        rivals = [branch for branch in self.spanning(position) if branch.index == index]
        rivals.sort(key=lambda b: abs(np.interp(position, b.path[:, -1], b.loss) - node.loss))
        points = (_crossing(self.family, branch.path, position) for branch in rivals)
        return any(self.family.separation(node.z, z) <= SAME_POINT for z in points)

    def nearest_event(self, z: np.ndarray) -> float:
        """How far a point is from any known event, or inf if none is even near in position."""
        near = [end.z for _, end in self.events if abs(end.z[-1] - z[-1]) <= curves.LONGEST]
        return min((self.family.separation(z, other) for other in near), default=np.inf)

    def results(self) -> tuple[tuple[Branch, ...], tuple[Bifurcation, ...]]:
        """The branches and the events, in the problem's own terms."""

        def values(z: np.ndarray) -> Any:
            return curves.value_at(self.family.between, z[..., -1])

        def params(z: np.ndarray) -> Tree:
            return self.family.surface.model(self.family.weights(z))

        branches = sorted(self.branches, key=lambda branch: (branch.index, branch.loss.min()))
        events = sorted(self.events, key=lambda event: event[1].z[-1])
        return (
            tuple(
                Branch(b.index, values(b.path), b.loss, params(b.path), b.ends) for b in branches
            ),
            tuple(Bifurcation(kind, float(values(e.z)), e.loss, params(e.z)) for kind, e in events),
        )


def _spans(path: np.ndarray, position: float) -> bool:
    """Whether a branch has a point at a position. Its ends are rounded."""
    return bool(path[0, -1] - FLAT <= position <= path[-1, -1] + FLAT)


def _crossing(family: Family, path: np.ndarray, position: float) -> np.ndarray:
    """The point of a branch at a position."""
    after = min(int(np.searchsorted(path[:, -1], position)), len(path) - 1)
    before = max(after - 1, 0)
    return curves.locate(family, path[before], path[after], lambda node: node.z[-1] - position).z


def _problem(make: Callable, value: float) -> Problem:
    with computing_in("float64"):
        return make(float(value))


def _checked(make: Any, between: Any) -> tuple[float, float]:
    if not callable(make):
        raise InputError("continuation needs a function that makes the problem from one number.")
    ends = list(between) if np.ndim(between) == 1 else []
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) for end in np.array(ends).tolist()):
        raise InputError(f"between must be two numbers, not {between!r}.")
    if ends[0] == ends[1] or not np.isfinite(ends).all():
        raise InputError(f"between must be two different finite numbers, not {between!r}.")
    return float(ends[0]), float(ends[1])


def _require_traceable(make: Callable, surface: Surface) -> None:
    try:
        with computing_in("float64"):
            jax.eval_shape(lambda value: make(value).carrying(surface.rest).loss(surface.like), 1.0)
    except jax.errors.JAXTypeError as error:
        raise InputError(
            "continuation differentiates the problem in its parameter, so make must use that "
            "number only through jax.numpy: not in NumPy, float() or an if."
        ) from error
