"""What was predicted for each held-out row, and the summaries that are kept of it."""

from typing import Any, NamedTuple

import numpy as np
import scipy

from mlpjax.data import Encoding
from mlpjax.surrogate.predictions import Predictions

LEVEL = 0.05
FEWEST_IN_BIN = 4  # a bin of fewer rows would give their true values away
MOST_BINS = 24


class Outcomes(NamedTuple):
    """Held-out rows: as (rows, targets) in the targets' units, or as class codes. Never stored.

    Attributes:
        linear: what ridge or logistic regression predicted.
        covered: for regression, whether each true value lay in its interval.
    """

    true: np.ndarray
    predicted: np.ndarray
    linear: Any
    weights: np.ndarray
    covered: Any
    log_likelihoods: Any = None

    @classmethod
    def of(cls, found: Predictions, true: np.ndarray, weights: np.ndarray) -> "Outcomes":
        """Predictions beside their (rows, targets) true values, with no linear model yet."""
        if found.classes:
            codes = found.probabilities.argmax(axis=1)
            return cls(true[:, 0], codes, None, weights, None, found.log_likelihoods)
        values, lower, upper = np.reshape(
            [found.values, found.lower, found.upper], (3, *true.shape)
        )
        covered = (lower <= true) & (true <= upper)
        return cls(true, values, None, weights, covered, found.log_likelihoods)

    def only(self, rows: np.ndarray) -> "Outcomes":
        """Some of the rows."""
        fields: list[Any] = [None if field is None else field[rows] for field in self]
        return Outcomes(*fields)

    def figures(self, encoding: Encoding) -> dict[str, Any]:
        """The number of rows, the net's errors, its intervals' coverage and its likelihood."""
        found = {"rows": len(self.true)} | self.errors(self.predicted, encoding)
        if self.covered is not None:
            found["coverage"] = np.average(self.covered.mean(axis=1), weights=self.weights)
        if self.log_likelihoods is not None:
            found["log_likelihood"] = np.average(self.log_likelihoods, weights=self.weights)
        return found

    def errors(self, guess: np.ndarray, encoding: Encoding) -> dict[str, Any]:
        """RMSE, over all targets and for each; or accuracy, over all rows and for each class."""
        if not (classes := encoding.classes):
            unit = np.max(encoding.target_scale)  # so that squaring cannot overflow
            squares = np.average(((guess - self.true) / unit) ** 2, axis=0, weights=self.weights)
            each = dict(zip(encoding.targets, unit * np.sqrt(squares), strict=True))
            return {"rmse": unit * np.sqrt(squares.mean()), "rmse_by_target": each}
        right = guess == self.true
        recall = {
            classes[code]: np.average(right, weights=self.weights * (self.true == code))
            for code in np.intersect1d(self.true, range(len(classes))).astype(int)
        }
        return {
            "accuracy": np.average(right, weights=self.weights),
            "balanced_accuracy": np.mean([*recall.values()] or 0),
            "recall": recall,
        }

    def losses(self, guess: np.ndarray, encoding: Encoding) -> np.ndarray:
        """Each row's standardised squared error, or 1 for a wrong class."""
        if encoding.classes:
            return np.where(guess == self.true, 0.0, 1.0)
        return np.sum(((guess - self.true) / encoding.target_scale) ** 2, axis=1)

    def against_linear(self, encoding: Encoding, units: np.ndarray) -> str:
        """By a paired one-sided t-test at 5%, in which the rows of a unit count as one case."""
        gains = self.losses(self.linear, encoding) - self.losses(self.predicted, encoding)
        gains = np.bincount(np.unique(units, return_inverse=True)[1], gains * self.weights)
        if gains.mean() <= 0:
            return "no better"
        cases = len(gains)
        noise = scipy.stats.t.ppf(1 - LEVEL, cases - 1) * gains.std() / np.sqrt(max(cases - 1, 1))
        return "better" if gains.mean() > noise else "not clearly better"

    def confusion(self, classes: int) -> np.ndarray:
        """How many rows of each class were taken for each."""
        counts = np.zeros((classes, classes), np.int32)
        np.add.at(counts, (self.true.astype(int), self.predicted), 1)
        return counts

    def binned(self, guess: np.ndarray) -> np.ndarray | None:
        """The mean guess, the mean residual and the residuals' spread, as (targets, 3, bins).

        None if there are too few rows for a summary to hide them.
        """
        if not (bins := min(len(guess) // FEWEST_IN_BIN, int(np.sqrt(len(guess))), MOST_BINS)):
            return None

        def moments(guess: np.ndarray, misses: np.ndarray, rows: np.ndarray) -> list[float]:
            shares = self.weights[rows] / self.weights[rows].sum()
            mean = shares @ misses[rows]
            spread = np.hypot.reduce(np.sqrt(shares) * (misses[rows] - mean))  # cannot overflow
            return [shares @ guess[rows], mean, spread]

        found = [
            [moments(one, true - one, rows) for rows in np.array_split(np.argsort(one), bins)]
            for one, true in zip(guess.T, self.true.T, strict=True)
        ]
        return np.swapaxes(found, 1, 2)
