"""Which differences are clear, and intervals. A failed run is infinite, not missing.

Two methods are compared by the sign test: it counts the replicates that each one wins. It ignores
by how much, so making the loser worse can never weaken the evidence against it, as it can in a
t-test, where a wild run inflates the variance.
"""

import itertools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import scipy.special  # scipy.stats would take most of a second to import

RESAMPLES = 2000
LEVEL = 0.05
"""The most often that any of a study's methods may be called different when all are the same."""
NEGLIGIBLE = 0.01
"""A smaller relative difference is a tie, however steady it is: it would decide nothing."""


class Rank(NamedTuple):
    """How the methods stand on one figure.

    Attributes:
        medians: each method's, over all its runs.
        replicates: how many independent contests each pair of methods had.
        won: for each pair (a, b), how many of those a won.
        clear: the pairs (a, b) in which a is clearly better.
    """

    medians: dict[str, float]
    replicates: int
    won: dict[tuple[str, str], int]
    clear: set[tuple[str, str]]

    @property
    def leaders(self) -> list[str]:
        """The methods with the fewest clear defeats, by their medians; none if all have failed.

        A lower median thus does not make up for losing nearly every replicate.
        """
        if min(self.medians.values()) == np.inf:
            return []
        defeats = Counter(loser for _, loser in self.clear)
        fewest = min(defeats[name] for name in self.medians)
        return [name for name in self._by_median() if defeats[name] == fewest]

    @property
    def order(self) -> list[str]:
        """The first of the leaders, and then the others by their medians."""
        best = self.leaders[:1]
        return best + [name for name in self._by_median() if name not in best]

    @property
    def testable(self) -> bool:
        """Whether winning every replicate would be a clear difference."""
        return self.replicates >= fewest_replicates(len(self.medians))

    def _by_median(self) -> list[str]:
        """Of two with the same median, the one that has won more comes first."""
        wins = {
            name: sum(n for (a, _), n in self.won.items() if a == name) for name in self.medians
        }
        return sorted(self.medians, key=lambda name: (self.medians[name], -wins[name]))


def rank(figures: dict[str, np.ndarray], replicate: np.ndarray) -> Rank:
    """Rank methods by a figure for each of the same starts. Lower is better.

    The runs of a replicate share its split and its tuning, so only the replicates are independent,
    and each goes to the method that wins more of its starts. If there is only one replicate, each
    start counts on its own.
    """
    if not replicate.any():
        replicate = np.arange(len(replicate))
    count, pairs = int(replicate.max()) + 1, list(itertools.permutations(figures, 2))
    ahead = {(a, b): np.bincount(replicate, _is_ahead(figures[a], figures[b])) for a, b in pairs}
    won = {(a, b): int(np.sum(ahead[a, b] > ahead[b, a])) for a, b in pairs}
    # The winner is picked after the fact, so every pair gets an equal share of the level
    # (Bonferroni). Holm's shares would let one pair's verdict hang on the results of the others.
    clear = {
        (a, b)
        for a, b in pairs
        if won[a, b] > count / 2 and sign_test(won[a, b], won[b, a]) <= LEVEL / len(pairs)
    }
    medians = {name: float(np.median(values)) for name, values in figures.items()}
    return Rank(medians, count, won, clear)


def rank_predictors(losses: dict[str, np.ndarray], replicate: np.ndarray) -> Rank:
    """Rank losses of shape (runs, test rows). On a single split a winner must win the rows too."""
    by_run = rank({n: np.nanmean(v, axis=1, dtype=float) for n, v in losses.items()}, replicate)
    if replicate.any():
        return by_run
    rows = {name: values.mean(axis=0, dtype=float) for name, values in losses.items()}
    by_row = rank(rows, np.arange(len(next(iter(rows.values())))))
    return by_run._replace(clear=by_run.clear & by_row.clear)


def sign_test(won: int, lost: int) -> float:
    """The chance that a fair coin wins at least so often. Ties are left out."""
    return float(scipy.special.bdtrc(won - 1, won + lost, 0.5))


def fewest_replicates(methods: int) -> int:
    """With fewer, even winning every one would not make a difference clear."""
    return math.ceil(math.log2(math.perm(methods, 2) / LEVEL)) if methods > 1 else 0


def median_interval(values: np.ndarray) -> list[float]:
    """A 95% bootstrap interval for the median."""
    draws = np.random.default_rng(0).choice(values, (RESAMPLES, len(values)))
    return np.quantile(np.median(draws, axis=1), [0.025, 0.975], method="nearest").tolist()


def share_interval(hits: np.ndarray) -> list[float]:
    """Wilson's 95% interval for a share. A bootstrap's would have no width at none or all."""
    n, k, z = len(hits), int(hits.sum()), float(scipy.special.ndtri(0.975))
    centre, reach = k + z * z / 2, z * math.sqrt(k * (n - k) / n + z * z / 4)
    low, high = (centre - reach) / (n + z * z), (centre + reach) / (n + z * z)
    return [low if k else 0.0, high if k < n else 1.0]


def _is_ahead(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a = np.asarray(a, float)
    return a + NEGLIGIBLE * np.abs(a) < b
