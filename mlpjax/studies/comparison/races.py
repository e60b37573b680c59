"""Common targets and smaller budgets, with each method tuned for them by its trials' curves."""

from typing import Any, NamedTuple

import numpy as np

TARGET_SHARES = (0.5, 0.9, 0.99)
RACE = 1
"""Which of the targets decides who is fastest."""
ROUNDINGS = 1000
"""Losses that differ by fewer rounding errors than this count as equal."""
TINY = 1e-300
"""The floor where every loss is zero, so that ratios still exist."""


class Scale(NamedTuple):
    """Losses are compared by their ratios, counted from `origin`, which is usually zero.

    Attributes:
        floor: smaller distances from the origin are rounding, and count as equal.
        first: on each replicate, the median loss at the starts.
        best: on each replicate, the lowest of the methods' median final losses.
    """

    origin: float
    floor: float
    first: np.ndarray
    best: np.ndarray

    def positive(self, losses: np.ndarray) -> np.ndarray:
        """Losses as distances from the origin. One that is not a number is infinite."""
        losses = np.asarray(losses, float)
        return np.where(np.isnan(losses), np.inf, np.maximum(losses - self.origin, self.floor))

    def loss(self, distance: Any) -> Any:
        """The inverse of `positive`."""
        return self.origin + (distance - TINY)

    def targets(self, share: float) -> np.ndarray:
        """On each replicate, the loss a share of the way from first to best, on a log scale."""
        first = self.positive(self.first)
        return self.loss(first * np.minimum(self.positive(self.best) / first, 1) ** share)


class Race(NamedTuple):
    """What a target costs a method, from each tuning start. The cost of a miss is infinite.

    Attributes:
        timings: for each start, the measurements of the seconds for a unit of work.
        settings: the quickest trial's, on each replicate.
    """

    steps: np.ndarray
    work: np.ndarray
    timings: np.ndarray
    replicate: np.ndarray
    settings: list[dict[str, Any]]


def scale_of(study: Any) -> Scale:
    """The scale of a comparison's losses."""
    entries = list(study.entries.values())
    groups = [entries[0].replicate == number for number in range(len(entries[0].tunings))]
    first = np.array([np.median(entries[0].history["loss"][group, 0]) for group in groups], float)
    first = np.where(np.isfinite(first), first, 1.0)
    best = np.min([[np.median(entry.loss[group]) for group in groups] for entry in entries], axis=0)
    losses = np.concatenate([entry.loss for entry in entries])
    lowest, size = float(losses[np.isfinite(losses)].min(initial=0)), float(np.abs(first).max())
    rounding = ROUNDINGS * float(np.finfo(study.settings["dtype"]).eps)
    if lowest < 0:
        return Scale(lowest, rounding * max(size, -lowest), first, best)
    # A user's function may hold a large constant, beside which every difference would be small.
    least = float(losses.min())
    if study.subject["net"]["loss"] is None and least < size < 2 * least:
        return Scale(least - (size - least), rounding * size, first, best)
    return Scale(0.0, size * rounding**2 + TINY, first, best)


def cost_to_reach(runs: Any, target: float, what: str) -> np.ndarray:
    """Each run's `step` or `work` at the first entry with a loss that low; infinite if none."""
    return _cost(runs.history, target, what)


def race(entry: Any, targets: np.ndarray) -> Race:
    """On each replicate, the runs of the trial that reaches its target with the least work."""
    parts, settings = [], []
    for number, (tuning, target) in enumerate(zip(entry.tunings, targets, strict=True)):
        steps, work = (_cost(tuning.curves, target, what) for what in ("step", "work"))
        best, seeds = int(np.argmin(np.median(work, axis=1))), work.shape[1]
        timings = np.tile(tuning.timings[best], (seeds, 1))
        parts.append((steps[best], work[best], timings, np.full(seeds, number)))
        settings.append(tuning.settings(best))
    steps, work, timings, replicate = map(np.concatenate, zip(*parts, strict=True))
    return Race(steps, work, timings, replicate, settings)


def losses_within(entry: Any, budget: float) -> np.ndarray:
    """From each tuning start, the loss after so much work, in the trial where that is lowest."""
    found = []
    for tuning in entry.tunings:
        last = np.sum(tuning.curves["work"] <= budget, axis=2, keepdims=True) - 1
        losses = np.take_along_axis(tuning.curves["loss"], last, axis=2)[..., 0].astype(float)
        losses = np.where(np.isfinite(losses), losses, np.inf)
        found.append(losses[np.argmin(np.median(losses, axis=1))])
    return np.concatenate(found)


def performance_ratios(survey: Any, share: float = TARGET_SHARES[RACE]) -> dict[str, np.ndarray]:
    """For each task and start, a method's work to the target over the least that any needed."""
    names = list(survey.comparisons[0].entries)

    def works_on(study: Any) -> list[np.ndarray]:
        targets = scale_of(study).targets(share)
        return [race(study.entries[name], targets).work for name in names]

    works = np.maximum(np.hstack([works_on(study) for study in survey.comparisons]), 1e-9)
    least = works.min(axis=0)
    return dict(zip(names, works / np.where(least < np.inf, least, 1), strict=True))


def _cost(history: dict[str, np.ndarray], target: float, what: str) -> np.ndarray:
    return np.where(history["loss"] <= target, history[what], np.inf).min(axis=-1)
