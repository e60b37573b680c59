"""From stored runs to the figures of a comparison. `Comparison.summary` defines them."""

import functools
from collections import Counter
from typing import Any

import numpy as np
import scipy

from mlpjax.data.words import counted
from mlpjax.studies.comparison import findings, races, statistics
from mlpjax.studies.comparison.races import RACE, TARGET_SHARES, Race, Scale
from mlpjax.studies.comparison.statistics import Rank, median_interval, rank

BUDGET_SHARES = (0.01, 0.03, 0.1, 0.3)
FEW_STEPS = 10  # a method that gets fewer has not shown what it can do
LEAST_PENALTY = 1e-4  # a smaller share of the loss would not show in a table's four digits
PROFILE_FACTORS = (1, 2, 4, 10)


def of_comparison(study: Any) -> dict[str, Any]:
    """Everything that is said about one task."""
    entries, scale, data = study.entries, races.scale_of(study), study.subject["data"]
    targets = [scale.targets(share) for share in TARGET_SHARES]
    raced = {name: [races.race(entry, each) for each in targets] for name, entry in entries.items()}
    first = next(iter(entries.values()))
    starts = next(iter(raced.values()))[RACE].replicate
    losses = {name: scale.positive(entry.loss) for name, entry in entries.items()}
    ranks = {
        "optimiser": rank(losses, first.replicate),
        "fastest": rank({name: found[RACE].work for name, found in raced.items()}, starts),
    }
    if first.metric is not None:
        ranks["metric"] = rank({name: e.metric for name, e in entries.items()}, first.replicate)
    if first.best_test_losses is not None:
        rows = {name: entry.best_test_losses for name, entry in entries.items()}
        ranks["predictor"] = statistics.rank_predictors(rows, first.replicate)
    budgets = _budgets(study, scale, starts) | {study.settings["work"]: ranks["optimiser"]}
    summary = study.subject | {
        "settings": study.settings,
        "provenance": study.provenance,
        "replicates": len(first.tunings),
        "tuning_runs": len(starts),
        "penalised": not np.allclose(first.data_loss, first.loss, LEAST_PENALTY, scale.floor),
        "timed_runs": study.timed_runs,
        "error_measure": _error_measure(data),
        "linear_error": study.linear_error,
        "held_out": study.held_out,
        "targets": [
            {"share": s, "loss": np.median(t)} for s, t in zip(TARGET_SHARES, targets, strict=True)
        ],
        "methods": {name: _of_entry(entry, raced[name]) for name, entry in entries.items()},
        "ranked_by": "metric" if "metric" in ranks else "train_loss",
        "ranked_name": data.get("metric", "metric") if "metric" in ranks else "training loss",
        "ranking": ranks.get("metric", ranks["optimiser"]).order,
        "leaders": {question: found.leaders for question, found in ranks.items()},
        "testable": {question: found.testable for question, found in ranks.items()},
        "budgets": [
            {"work": work, "leaders": found.leaders, "testable": found.testable}
            | {"train_loss": {name: scale.loss(loss) for name, loss in found.medians.items()}}
            for work, found in budgets.items()
        ],
        "notes": [*data["notes"], *study.notes, *_cautions(study)],
    }
    return summary | {"finding": findings.of_comparison(summary, ranks, budgets)}


def of_survey(study: Any) -> dict[str, Any]:
    """Each task's summary, the methods' mean ranks, and their performance profile."""
    tables = [of_comparison(comparison) for comparison in study.comparisons]
    profile = {
        name: {str(factor): np.mean(ratios <= factor) for factor in PROFILE_FACTORS}
        | {"solved": np.mean(ratios < np.inf)}
        for name, ratios in races.performance_ratios(study).items()
    }
    figures = [[one["methods"][name][one["ranked_by"]] for name in profile] for one in tables]
    places = scipy.stats.rankdata(figures, axis=1).mean(axis=0)
    ranking = dict(sorted(zip(profile, places, strict=True), key=lambda item: item[1]))
    return {
        "settings": study.settings,
        "tables": tables,
        "profile": profile,
        "mean_ranks": ranking,
        "finding": findings.of_survey(tables, profile, ranking),
    }


def _error_measure(data: dict[str, Any]) -> str | None:
    if "classes" not in data:
        return None
    return "error rate" if data["classes"] else "RMSE"


def _budgets(study: Any, scale: Scale, replicate: np.ndarray) -> dict[float, Rank]:
    """The ranking at some smaller budgets, with each method tuned for each."""

    def rank_within(budget: float) -> Rank:
        losses = {name: races.losses_within(entry, budget) for name, entry in study.entries.items()}
        return rank({name: scale.positive(each) for name, each in losses.items()}, replicate)

    budgets = [share * study.settings["work"] for share in BUDGET_SHARES]
    return {budget: rank_within(budget) for budget in budgets if budget >= FEW_STEPS}


def _medians(**figures: Any) -> dict[str, Any]:
    known = {name: values for name, values in figures.items() if values is not None}
    medians = dict.fromkeys(figures) | {name: np.median(values) for name, values in known.items()}
    return medians | {"intervals": {name: median_interval(v) for name, v in known.items()}}


def _with_seconds(figures: dict[str, Any], work: np.ndarray, timings: np.ndarray) -> dict[str, Any]:
    """Add the seconds. Their interval reaches from the quickest timing to the slowest."""
    low, middle, high = work * np.quantile(timings, [0, 0.5, 1], axis=1)
    figures["intervals"]["seconds"] = [median_interval(low)[0], median_interval(high)[1]]
    return figures | {"seconds": np.median(middle)}


def _of_race(race: Race) -> dict[str, Any]:
    figures = _with_seconds(_medians(steps=race.steps, work=race.work), race.work, race.timings)
    figures["intervals"]["reached"] = statistics.share_interval(race.work < np.inf)
    return {"reached": np.mean(race.work < np.inf), "chosen": race.settings} | figures


def _of_entry(entry: Any, raced: list[Race]) -> dict[str, Any]:
    rows, mean = entry.best_test_losses, functools.partial(np.nanmean, axis=1, dtype=float)
    figures = _medians(
        train_loss=entry.loss,
        data_loss=entry.data_loss,
        metric=entry.metric,
        test_loss=entry.test_loss,
        test_error=entry.test_error,
        best_test_loss=None if rows is None else mean(rows),
        best_test_error=entry.best_test_error,
        unseen_error=entry.unseen_error,
        scattered_error=entry.scattered_error,
        steps=entry.steps,
        work=entry.work,
    )
    timings = np.array([tuning.timings[0] for tuning in entry.tunings])[entry.replicate]
    return _with_seconds(figures, entry.work, timings) | {
        "family": entry.family,
        "runs": len(entry.loss),
        "trials": len(entry.trials),
        "chosen": entry.chosen,
        "chosen_by_replicate": [tuning.chosen for tuning in entry.tunings],
        "usual": _usual_choice(entry),
        "statuses": dict(Counter(entry.status.tolist()).most_common()),
        "verdicts": dict(Counter(verdict.kind for verdict in entry.verdicts).most_common()),
        "seconds_per_work": np.median(entry.seconds_per_work),
        "targets": [_of_race(race) for race in raced],
    }


def _usual_choice(entry: Any) -> dict[str, Any]:
    """The settings that tuning chose most often, with the costs of the runs that had them."""
    choices = [tuning.chosen for tuning in entry.tunings]
    usual = max(choices, key=choices.count)
    runs = np.array([choice == usual for choice in choices])[entry.replicate]
    costs = {
        "steps": entry.steps,
        "work": entry.work,
        "seconds": entry.work * entry.seconds_per_work,
        "seconds_per_work": entry.seconds_per_work,
    }
    medians = {name: np.median(values[runs]) for name, values in costs.items()}
    return {"chosen": usual, "replicates": choices.count(usual)} | medians


def _cautions(study: Any) -> list[str]:
    notes, replicates = [], len(next(iter(study.entries.values())).tunings)
    if replicates == 1:
        notes.append("With one split and one tuning, a lead may not survive another seed.")
    for name, entry in study.entries.items():
        steps = entry.steps[entry.status == "budget"]
        if len(steps) and steps.max() < FEW_STEPS:
            notes.append(
                f"The budget pays for only {counted(steps.max(), 'step')} of {name}; "
                "more work would show what it can do."
            )
        metrics = np.zeros(0) if entry.metric is None else entry.metric[entry.status != "diverged"]
        if lost := np.isinf(metrics).sum():
            notes.append(f"Runs with no finite metric count as the worst: {lost} of {name}.")
        if 2 * sum(map(_rate_is_at_an_edge, entry.tunings)) > replicates:
            notes.append(
                f"{name}'s best rate is at the edge of those tried; allow more trials, "
                "or a wider range."
            )
    if study.subject["data"].get("exhaustive"):
        notes.append("This truth table has no rows to hold out: test errors are training errors.")
    return notes


def _rate_is_at_an_edge(tuning: Any) -> bool:
    rates = [trial.get("learning_rate") for trial in tuning.trials]
    numeric = all(isinstance(rate, float) for rate in rates)
    return numeric and len(set(rates)) > 1 and rates[0] in (min(rates), max(rates))
