"""`transition_path`: a chain of minima and saddles of index 1 from one minimum to another."""

import dataclasses
import itertools
from collections import Counter
from typing import Any

import numpy as np
import scipy

from mlpjax.base.errors import InputError, require_count
from mlpjax.base.trees import Tree, record
from mlpjax.engine import Run
from mlpjax.landscape.census.catalogue import BLIND, SAME_LOSS, SAME_PLACE
from mlpjax.landscape.paths.strings import IMAGES, descend, humps_and_dips
from mlpjax.landscape.points import matrix_free
from mlpjax.landscape.points.equivalence import nearest_copy, share_a_family
from mlpjax.landscape.points.refinement import LARGEST_DENSE, CriticalPoint, refine_rows
from mlpjax.landscape.proofs import certify_many
from mlpjax.landscape.surface import EPS, Surface, as_vector, require_one_surface, surface_of
from mlpjax.problem import Problem

NUDGE = 1e-3
"""How far a descent starts from its saddle, as a share of the reach of a hop."""
FEW_WEIGHTS = 100
"""Up to this size a string and its saddles take a fraction of a second, and beyond it seconds."""
PATIENCE = 2
DISCOURAGED = 4
"""Each string that has failed to bridge a gap makes it count so many times more."""


@record
class TransitionPath:
    """A way from one minimum to another. Descents from saddle i reach minima i and i + 1.

    For an MLP that holds up to its symmetries, and each point is the copy nearest to the last.

    Attributes:
        connected: whether the chain arrives. If not, it ends at the known minimum nearest the goal.
        strings: how many strings were relaxed.
    """

    minima: tuple[CriticalPoint, ...]
    saddles: tuple[CriticalPoint, ...]
    connected: bool
    strings: int

    @property
    def points(self) -> tuple[CriticalPoint, ...]:
        """The minima and the saddles, in the order in which they are passed."""
        return (self.minima[0], *itertools.chain(*zip(self.saddles, self.minima[1:], strict=True)))

    @property
    def barrier(self) -> float:
        """How far the highest saddle lies above the higher end; inf if they are not connected.

        It is an upper bound on the barrier between the ends, since a lower way may exist.
        """
        ends = max(self.minima[0].loss, self.minima[-1].loss)
        return max(point.loss for point in self.points) - ends if self.connected else np.inf


def transition_path(
    problem: Problem,
    a: Tree,
    b: Tree,
    *,
    strings: int = 30,
    detours: int | None = None,
    prove: bool = True,
    seed: int = 0,
) -> TransitionPath:
    """Join two minima by a chain of saddles of index 1 and minima, as low as can be found.

    An MLP's units are first aligned. A string is relaxed between the ends, each of its humps is
    refined to a saddle, and both sides of that are descended. Further strings bridge the gaps that
    are left, and then look for a way round the highest saddle. Beyond 1,000 weights only gradients
    and Hessian products are used. The loss must be smooth and its minima finite, so a net
    usually needs weight decay and an activation without kinks.

    A descent is by L-BFGS, so it may end in another minimum than the gradient flow would. Its hops
    grow to a ninth of the distance between the ends, and may miss a far thinner ridge.

    Args:
        problem: the loss.
        a, b: weights, or runs. Each is first taken down to its minimum.
        strings: the most strings with which to close the chain.
        detours: the most further strings with which to lower it: by default 20 for up to 100
            weights, and 2 for more. They end once two in a row have found no new saddle.
        prove: whether to give each point the `proof` of `certify`.
        seed: fixes how a string is bent when a gap is tried again.
    """
    require_count("strings", strings)
    network = _network_of_ends(problem, a, b, seed)
    if detours is None:
        detours = 20 if network.surface.size <= FEW_WEIGHTS else 2
    require_count("detours", detours, 0)

    while network.top() == np.inf and network.tries.total() < strings:
        network.bridge()
    connected, fruitless = bool(network.top() < np.inf), 0
    for _ in range(detours if connected and network.goal else 0):
        fruitless = 0 if network.bridge() else fruitless + 1
        if fruitless == PATIENCE:
            break

    points = network.chain()
    if prove:
        proofs = certify_many(problem, [point.params for point in points])
        points = [dataclasses.replace(p, proof=q) for p, q in zip(points, proofs, strict=True)]
    return TransitionPath(tuple(points[::2]), tuple(points[1::2]), connected, network.tries.total())


@dataclasses.dataclass
class Network:
    """The minima found so far, of which the first is the start, and the saddles between them.

    Attributes:
        reach: the longest hop of a descent.
        passes: for a pair of minima, in ascending order, the lowest saddle that joins them.
        distances, tries: for such a pair, how far apart they are, and the strings between them.
    """

    surface: Surface
    reach: float
    rng: np.random.Generator
    goal: int = 0
    minima: list[CriticalPoint] = dataclasses.field(default_factory=list)
    saddles: list[CriticalPoint] = dataclasses.field(default_factory=list)
    passes: dict[tuple[int, int], CriticalPoint] = dataclasses.field(default_factory=dict)
    distances: dict[tuple[int, int], float] = dataclasses.field(default_factory=dict)
    tries: Counter[tuple[int, int]] = dataclasses.field(default_factory=Counter)

    def bridge(self) -> int:
        """Relax a string across the next gap, add what lies along it, and count the new saddles."""
        one, other = self.next_gap()
        start = self.weights(self.minima[one])
        # The same string would fail again. A further one is bent, and may aim at another copy.
        again = self.tries[one, other] > 0
        aim = start + again * self.random_step(3 * np.linalg.norm(start))
        end = nearest_copy(self.surface, aim, self.weights(self.minima[other]))
        bend = again * self.random_step(np.linalg.norm(end - start) / 2)
        self.tries[one, other] += 1

        corners = np.array([start, (start + end) / 2 + bend, end])
        humps, dips = humps_and_dips(self.surface, corners)
        known = len(self.saddles)
        for saddle in refine_rows(self.surface, humps, 1):
            if saddle and self.find(self.weights(saddle), self.saddles) is None:
                self.saddles.append(saddle)
        self.join(self.saddles[known:])
        if self.top() == np.inf:
            self.minima_below(list(dips))
        return len(self.saddles) - known

    def join(self, saddles: list[CriticalPoint]) -> None:
        """Descend both sides of each. A little noise keeps a descent off a symmetric ridge."""
        starts, length = [], NUDGE * self.reach
        for w in map(self.weights, saddles):
            step = length * _lowest_eigenvector(self.surface, w) + self.random_step(NUDGE * length)
            starts += [w + step, w - step]
        ends = self.minima_below(starts)
        for saddle, one, other in zip(saddles, ends[::2], ends[1::2], strict=True):
            if one is not None and other is not None and one != other:
                rival = self.passes.setdefault(pair := (min(one, other), max(one, other)), saddle)
                self.passes[pair] = min(rival, saddle, key=lambda point: point.loss)

    def minima_below(self, starts: list[np.ndarray]) -> list[int | None]:
        """The number of the minimum below each start, or None if the descent finds none."""
        numbers = []
        for start in starts:
            w = descend(self.surface, start, self.reach)
            number = self.find(w, self.minima)
            if number is None and (minimum := refine_rows(self.surface, w[None], 0)[0]):
                number = self.number(minimum)
            numbers.append(number)
        return numbers

    def number(self, minimum: CriticalPoint) -> int:
        """A minimum's place in the list, which it joins unless it, or its family, is there."""
        surface, w = self.surface, self.weights(minimum)
        copies = [nearest_copy(surface, w, self.weights(old)) for old in self.minima]
        for old, copy in enumerate(copies):
            if np.linalg.norm(copy - w) <= self.close(w) or self.are_level(minimum, w, copy):
                return old
        for old, copy in enumerate(copies):
            self.distances[old, len(copies)] = float(np.linalg.norm(copy - w))
        self.minima.append(minimum)
        return len(copies)

    def are_level(self, minimum: CriticalPoint, w: np.ndarray, other: np.ndarray) -> bool:
        """Whether a level floor leads from a minimum to other weights."""
        if not minimum.nullity or self.surface.size > LARGEST_DENSE:
            return False
        noise = SAME_LOSS * abs(minimum.loss) + EPS * minimum.eigenvalues[-1] * self.reach**2
        if abs(self.surface.loss(other) - minimum.loss) > noise:
            return False
        return share_a_family(self.surface, w, other, BLIND * self.close(w), noise)

    def find(self, w: np.ndarray, among: list[CriticalPoint]) -> int | None:
        """Which of some points is at w, or has a symmetric copy there."""
        for place, point in enumerate(among):
            copy = nearest_copy(self.surface, w, self.weights(point))
            if np.linalg.norm(copy - w) <= self.close(w):
                return place
        return None

    def close(self, w: np.ndarray) -> float:
        """The distance within which a point is the one at w."""
        return SAME_PLACE * max(float(np.linalg.norm(w)), self.reach)

    def top(self) -> float:
        """The highest loss on the lowest known chain to the goal; inf if there is none."""
        levels = sorted([self.minima[0].loss, *(saddle.loss for saddle in self.passes.values())])
        return next((level for level in levels if self.goal in self.routes(level)), np.inf)

    def routes(self, level: float) -> dict[int, list[int]]:
        """To each minimum that can be reached without rising above a level, the fewest passes."""
        return self.shortest({pair: 1 for pair, s in self.passes.items() if s.loss <= level})

    def next_gap(self) -> tuple[int, int]:
        """The widest gap on the most promising route below the top (Carr et al., 2005).

        A gap costs its squared length, so that several short ones are preferred to a long one.
        """
        top = self.top()
        costs = {
            pair: distance**2 * DISCOURAGED ** self.tries[pair]
            for pair, distance in self.distances.items()
            if max(self.minima[number].loss for number in pair) < top
        }
        costs |= {pair: 0 for pair, saddle in self.passes.items() if saddle.loss < top}
        return max(_links(self.shortest(costs)[self.goal]), key=costs.__getitem__)

    def shortest(self, costs: dict[tuple[int, int], float]) -> dict[int, list[int]]:
        """The cheapest route from the start to each minimum that it can reach."""
        matrix = np.full((len(self.minima),) * 2, np.inf)
        for pair, cost in costs.items():
            matrix[pair] = cost
        graph = scipy.sparse.csgraph.csgraph_from_dense(matrix, null_value=np.inf)
        totals, previous = scipy.sparse.csgraph.dijkstra(
            graph, directed=False, indices=0, return_predecessors=True
        )

        def route(to: int) -> list[int]:
            return [*route(int(previous[to])), to] if to else [0]

        return {to: route(to) for to in np.flatnonzero(totals < np.inf).tolist()}

    def chain(self) -> list[CriticalPoint]:
        """The lowest chain to the goal, or else as near to it as the passes lead."""
        routes = self.routes(self.top())
        last = min(routes, key=lambda n: self.distances.get(_links([n, self.goal])[0], 0))
        points = [self.minima[0]]
        for link, number in zip(_links(routes[last]), routes[last][1:], strict=True):
            for point in (self.passes[link], self.minima[number]):
                w = nearest_copy(self.surface, self.weights(points[-1]), self.weights(point))
                points.append(dataclasses.replace(point, params=self.surface.model(w)))
        return points

    def weights(self, point: CriticalPoint) -> np.ndarray:
        """A point as a flat vector."""
        return as_vector(point.params)[self.surface.columns]

    def random_step(self, length: Any) -> np.ndarray:
        """A vector of this length, in any direction."""
        direction = self.rng.normal(size=self.surface.size)
        return length * direction / np.linalg.norm(direction)


def _network_of_ends(problem: Problem, a: Tree, b: Tree, seed: int) -> Network:
    a, b = (end.params if isinstance(end, Run) else end for end in (a, b))
    surface = surface_of(problem, a)
    start, end = as_vector(surface.like), as_vector(surface_of(problem, b).like)
    if len(start) != len(end):
        raise InputError(f"a has {len(start):,} weights and b has {len(end):,}; they must agree.")
    if not np.isfinite([start, end]).all():
        raise InputError("A path needs finite weights; did one of the runs diverge?")
    require_one_surface(a, b)

    reach = float(np.linalg.norm(end - start) or np.linalg.norm(start) or 1) / (IMAGES + 1)
    network = Network(surface, reach, np.random.default_rng(seed))
    for name, number in zip("ab", network.minima_below([start, end]), strict=True):
        if number is None:
            raise InputError(
                f"Descent from {name} reaches no smooth minimum; mj.diagnose says what is there. "
                "A net usually needs weight decay, and an activation without kinks."
            )
        network.goal = number
    if network.goal:  # the given weights may be far from their minima, or not aligned
        network.reach = network.distances[0, 1] / (IMAGES + 1)
    return network


def _links(route: list[int]) -> list[tuple[int, int]]:
    return [(min(pair), max(pair)) for pair in itertools.pairwise(route)]


def _lowest_eigenvector(surface: Surface, w: np.ndarray) -> np.ndarray:
    if surface.size > LARGEST_DENSE:
        return matrix_free.lowest_eigenvector(surface, w)
    return np.linalg.eigh(surface.hessian(w))[1][:, 0]
