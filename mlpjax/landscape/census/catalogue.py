"""The register of a search: it verifies end points, merges equal ones, and counts the rest.

A point is listed if its gradient is all but zero and its verdict is one of `CRITICAL`. Two points
are merged if their losses and their aligned weights agree. Each weight must also agree as closely
as its own effect on the loss can place it, so that one in small units is not overlooked. Points
with zero eigenvalues are merged into a family if a walk along critical points joins them.
"""

import bisect
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy

from mlpjax.landscape.points import equivalence
from mlpjax.landscape.points.quadratic import Quadratic, batches, length, quadratic
from mlpjax.landscape.points.searches import POLISHED, Searcher
from mlpjax.landscape.points.verdicts import CRITICAL, Verdict, judge

ESCAPING, UNFINISHED = -2, -4
FAILURES = {-1: "gradient_flat", ESCAPING: "escaping", -3: "nonsmooth", UNFINISHED: "unfinished"}
_KEYS = {name: key for key, name in FAILURES.items()}

BOTTOMLESS = 1e12
"""A search whose loss has fallen by so many times a typical change is falling for ever."""
SAME_LOSS, SAME_PLACE = 1e-9, 1e-5
"""Two points may be one only if their losses, and their weights, agree to these shares."""
BLIND = 100
"""Along a direction without curvature, rounding fixes a place so many times less closely."""
MOST_WALKS = 3


@dataclasses.dataclass
class Entry:
    """One distinct critical point, and the searches that have ended at it.

    Attributes:
        tolerance: how far each entry of a twin's signature may be from this one's.
        origins: for each parent, how many of the searches from there ended here.
    """

    w: np.ndarray
    signature: np.ndarray
    tolerance: np.ndarray
    verdict: Verdict
    hessian: np.ndarray
    origins: Counter[int] = dataclasses.field(default_factory=Counter)
    family: bool = False

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        """The Hessian's eigenvectors, for the searches that start here."""
        return np.linalg.eigh(self.hessian)[1]


@dataclasses.dataclass
class Catalogue:
    """The distinct critical points found so far. An entry's number never changes."""

    searcher: Searcher
    entries: list[Entry] = dataclasses.field(default_factory=list)
    outcomes: Counter[str] = dataclasses.field(default_factory=Counter)
    _by_loss: list[tuple[float, int]] = dataclasses.field(default_factory=list)

    def add(self, ends: np.ndarray, parents: Any = -1) -> np.ndarray:
        """File the ends of searches. A search's parent is the entry that it started beside, or
        −1 − i if it came from the caller's start i.

        Returns each one's entry number, or a negative key of `FAILURES`.
        """
        numbers = np.zeros(len(ends), int)
        for rows in batches(self.searcher.surface, len(ends)):
            numbers[rows] = self._add(ends[rows])
        parents = np.broadcast_to(parents, len(ends)).tolist()
        for number, parent in zip(numbers.tolist(), parents, strict=True):
            self.outcomes[FAILURES.get(number, "critical")] += 1
            if number >= 0:
                self.entries[number].origins[parent] += 1
        return numbers

    def sightings(self, certain: Iterable[tuple[int, int]] = ()) -> list[int]:
        """For each entry, the fewest searches without which it would not have been found.

        A search from a point often falls back to it, and close points lead to each other again and
        again. Neither shows that they are easy to find, as an estimate of what is missing must
        know. So this is the maximum flow from the caller's starts, with each start and each search
        as one unit of capacity. Where finding one entry is `certain` to find another, the capacity
        is unlimited. So is that of a lone start, or every point would count as found only once.
        """
        source, unlimited = len(self.entries), self.outcomes["critical"]
        starts = {parent for entry in self.entries for parent in entry.origins if parent < 0}
        # The entries come first, then the source. Negative numbers count from the end.
        graph = scipy.sparse.dok_array((source + 1 - min(starts, default=0),) * 2, dtype=np.int32)
        for start in starts:
            graph[source, start] = 1 if len(starts) > 1 else unlimited
        for number, entry in enumerate(self.entries):
            for parent, count in entry.origins.items():
                graph[parent, number] = count
        for link in certain:
            graph[link] = unlimited
        graph = graph.tocsr()
        return [
            len(entry.origins)
            if len(starts) > 1 and max(entry.origins) < 0
            else int(scipy.sparse.csgraph.maximum_flow(graph, source, number).flow_value)
            for number, entry in enumerate(self.entries)
        ]

    def numbers(self, kind: str | None = None, index: int | None = None) -> list[int]:
        """The entries of a kind or an index, lowest loss first."""
        verdicts = [(number, self.entries[number].verdict) for _, number in self._by_loss]
        return [n for n, v in verdicts if kind in (None, v.kind) and index in (None, v.index)]

    def close(self, w: np.ndarray) -> float:
        """The distance from w within which weights may be the same."""
        return SAME_PLACE * max(float(np.linalg.norm(w)), self.searcher.length)

    def _add(self, ends: np.ndarray) -> np.ndarray:
        searcher, numbers = self.searcher, np.full(len(ends), UNFINISHED)
        losses, gradients = searcher.surface.loss_and_gradient(ends)
        with np.errstate(all="ignore"):  # a search that blew up has neither
            polished = (length(gradients) <= POLISHED * searcher.slope) & np.isfinite(losses)
            signatures = equivalence.signatures(searcher.surface, ends)

        # Most searches repeat a known point, and need no Hessian.
        for row in np.flatnonzero(polished):
            numbers[row] = self._find_twin(losses[row], signatures[row])
        rows = np.flatnonzero((numbers < 0) & np.isfinite(losses))
        model = quadratic(searcher.surface, ends[rows])
        for place, (row, verdict) in enumerate(zip(rows, judge(model), strict=True)):
            numbers[row] = _KEYS.get(verdict.kind, UNFINISHED)
            if polished[row] and (twin := self._find_twin(losses[row], signatures[row])) >= 0:
                numbers[row] = twin
            elif polished[row] and verdict.kind in CRITICAL:
                numbers[row] = self._file(model[np.array([place])], signatures[row], verdict)
        # The verdict `escaping` is for a loss that levels off. One may also fall for ever.
        falling = losses < -BOTTOMLESS * searcher.slope * searcher.length
        distant = np.abs(ends).max(axis=1) > BOTTOMLESS**0.5 * searcher.length
        numbers[(numbers < 0) & falling & distant] = ESCAPING
        return numbers

    def _level(self, loss: float) -> list[int]:
        """The entries with this loss."""
        margin = SAME_LOSS * abs(loss) + 1e-14 * self.searcher.slope * self.searcher.length
        low = bisect.bisect_left(self._by_loss, (loss - margin, 0))
        high = bisect.bisect_right(self._by_loss, (loss + margin, len(self.entries)))
        return [number for _, number in self._by_loss[low:high]]

    def _find_twin(self, loss: float, signature: np.ndarray) -> int:
        for number in self._level(loss):
            entry = self.entries[number]
            if _within(entry.signature - signature, entry.tolerance, self.close(signature)):
                return number
        return UNFINISHED

    def _file(self, model: Quadratic, signature: np.ndarray, verdict: Verdict) -> int:
        """Merge a verified point with one that it is equivalent to, or else list it."""
        surface, w, close = self.searcher.surface, model.w[0], self.close(model.w)
        # Each weight is known as closely as its own effect on the loss allows, whatever its units.
        noise = 100 * (model.negligible()[0] + model.gains(model.slopes).sum())
        tolerance = np.minimum(model.scales[0] * np.sqrt(noise), close)
        signature_tolerance = equivalence.signature_tolerance(surface, w, tolerance)

        rivals = []
        for number in self._level(verdict.loss):
            old = self.entries[number]
            if _within(old.signature - signature, signature_tolerance, self.close(signature)):
                return number
            if not equivalence.has_complete_signatures(surface):
                copy = equivalence.nearest_copy(surface, w, old.w)
                rivals.append((float(np.linalg.norm(copy - w)), number, copy))
        for distance, number, copy in sorted(rivals, key=lambda rival: rival[0])[:MOST_WALKS]:
            old = self.entries[number]
            if _within(copy - w, tolerance, close):
                return number
            flat = verdict.nullity and old.verdict.nullity
            if flat and equivalence.share_a_family(surface, w, copy, BLIND * close, noise):
                old.family |= distance > BLIND * close
                return number

        entry = Entry(w, signature, signature_tolerance, verdict, model.hessian[0])
        self.entries.append(entry)
        bisect.insort(self._by_loss, (verdict.loss, len(self.entries) - 1))
        return len(self.entries) - 1


def _within(difference: np.ndarray, tolerance: np.ndarray, close: float) -> bool:
    return bool(np.linalg.norm(difference) <= close and np.all(np.abs(difference) <= tolerance))
