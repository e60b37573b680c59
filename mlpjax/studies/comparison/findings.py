"""A comparison's result in plain words. Each sentence claims only what a test supports."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from mlpjax.data import held_out
from mlpjax.data.words import counted, joined
from mlpjax.studies.comparison.races import RACE
from mlpjax.studies.comparison.statistics import Rank, fewest_replicates
from mlpjax.studies.words import number, percent

NOTABLE_PENALTY = 0.1
"""From this share of the best training loss, the finding says how much of it is weight penalty."""
NOTABLE_OVERFITTING = 1.1
"""From this ratio of the last test error to that of an early stop, the finding gives both."""
TOO_FEW = "Those are too few for a test."


def of_comparison(
    summary: dict[str, Any], ranks: dict[str, Rank], budgets: dict[float, Rank]
) -> list[str]:
    """The finding on one task, as a paragraph for each question."""
    losses, speeds = ranks["optimiser"], ranks["fastest"]
    if not losses.leaders:
        return ["Every method diverged in at least half of its runs, so none can be ranked."]
    best, deciding = losses.leaders[0], ranks.get("metric", losses)
    if deciding.leaders:
        lowest = [*_families(summary, deciding), *_lowest(summary, deciding)]
    else:
        lowest = [
            f"For every method, at least half of the runs have no finite {summary['ranked_name']}, "
            "so none can be ranked by it."
        ]
    lowest += _penalty(summary["methods"][best])
    speed = [*_speed(summary, speeds), *_budgets(budgets)]
    if deciding.leaders and not losses.testable:
        lowest.append(_remedy(summary))
    elif speeds.leaders and not speeds.testable:
        speed.append(_remedy(summary))
    prediction = _predictor(summary, ranks["predictor"], best) if "predictor" in ranks else ()
    paragraphs = map(" ".join, [lowest, speed, prediction, _end_points(summary)])
    return list(filter(None, paragraphs))


def of_survey(
    tables: list[dict[str, Any]], profile: dict[str, Any], mean_ranks: dict[str, float]
) -> list[str]:
    """The finding over several tasks."""
    best = max(profile, key=lambda name: profile[name]["2"])
    first, place = next(iter(mean_ranks.items()))
    sentences = [
        f"With equal work, {first} has the best mean rank: {place:.1f} out of {len(mean_ranks)}.",
        f"{best} is quick most often: in {profile[best]['2']:.0%} of its tuning runs it reaches "
        "the target with at most twice the work of the quickest method.",
    ]
    questions = {"metric": "the metric", "optimiser": "training loss", "predictor": "test loss"}
    for question, figure in questions.items():
        asked = [marked(table, question) for table in tables if question in table["leaders"]]
        if counts := Counter(name for leaders in asked for name in leaders):
            listed = joined([f"{name} leads on {count}" for name, count in counts.most_common()])
            sentences.append(f"Of {counted(len(asked), 'task')} ranked by {figure}, {listed}.")
    return sentences


def marked(summary: dict[str, Any], question: str) -> list[str]:
    """The leaders to put in bold. Without a test, nothing shows that the others keep up."""
    leaders = summary["leaders"][question]
    return leaders if summary["testable"][question] else leaders[:1]


def _families(summary: dict[str, Any], rank: Rank) -> Iterator[str]:
    """The best Newton-type method against the best first-order one."""
    methods, key = summary["methods"], summary["ranked_by"]
    bests: dict[str, str] = {}
    for name in rank.order:
        if methods[name]["family"] != "other":
            bests.setdefault(methods[name]["family"], name)
    if len(bests) < 2:
        return
    (family, winner), (other, loser) = bests.items()
    if (loser, winner) in rank.clear:
        (other, loser), (family, winner) = bests.items()
    ahead, behind = f"{winner}, the best {family} method", f"{loser}, the best {other} one"
    score = f"{loser} {_score(rank, winner, loser)} of {_contests(summary, rank)}"
    if not rank.testable:
        yield f"Between {ahead}, and {behind}, {score}."
    elif (winner, loser) not in rank.clear:
        yield f"There is no clear difference between {ahead}, and {behind}: {score}."
    else:
        # A method of neither family may still be ahead of both.
        verb = "wins here" if winner == rank.order[0] else f"beats the {other} ones"
        yield (
            f"A {family} method {verb}. With equal work, {winner} beat {loser}, the best {other} "
            f"method, on {rank.won[winner, loser]} of {_contests(summary, rank)}, with a median "
            f"{summary['ranked_name']} of {_against(methods[winner][key], methods[loser][key])}."
        )


def _contests(summary: dict[str, Any], rank: Rank) -> str:
    """`16 replicates`: what one method wins or loses against another."""
    return counted(rank.replicates, "replicate" if summary["replicates"] > 1 else "start")


def _lowest(summary: dict[str, Any], rank: Rank) -> Iterator[str]:
    if rank.leaders:
        best, key = rank.leaders[0], summary["ranked_by"]
        value = number(summary["methods"][best][key])
        figure = summary["ranked_name"]
        yield f"Of all the methods {best} comes first, with a median {figure} of {value}."
        yield from _rivals(summary, rank)


def _rivals(summary: dict[str, Any], rank: Rank) -> Iterator[str]:
    """How the other leaders fared against the first."""
    best, *rivals = rank.leaders
    by_score = defaultdict(list)
    for name in sorted(rivals, key=lambda name: rank.won[best, name]):
        by_score[_score(rank, best, name)].append(name)
    scores = "; ".join(f"{joined(names)} {score}" for score, names in by_score.items())
    against = f"Against {best} in {_contests(summary, rank)}, {scores}."
    if not rank.testable:
        yield f"{against} {TOO_FEW}"
    elif len(rivals) == len(rank.medians) - 1 > 0:
        yield f"No other method is clearly worse. {against}"
    elif rivals:
        yield f"The others are clearly worse, except {joined(rivals)}. {against}"
    elif len(rank.medians) > 1:
        yield "Every other method is clearly worse."


def _score(rank: Rank, best: str, rival: str) -> str:
    """`lost 9`, or `won 1, tied 2 and lost 9`."""
    won, lost = rank.won[rival, best], rank.won[best, rival]
    counts = {"won": won, "tied": rank.replicates - won - lost, "lost": lost}
    return joined([f"{verb} {count}" for verb, count in counts.items() if count])


def _remedy(summary: dict[str, Any]) -> str:
    methods = len(summary["methods"])
    needed = fewest_replicates(methods)
    runs = f"--runs {needed} " if summary["settings"]["runs"] < needed else ""
    return f"A test among {methods} methods needs at least {runs}--replicates {needed}."


def _penalty(method: dict[str, Any]) -> Iterator[str]:
    whole, data = method["train_loss"], method["data_loss"]
    if 0 <= data < (1 - NOTABLE_PENALTY) * whole:
        yield (
            f"Of the lowest training loss, {1 - data / whole:.0%} is the weight penalty; "
            f"the loss on the data alone is {number(data)}."
        )


def _budgets(budgets: dict[float, Rank]) -> Iterator[str]:
    """Where the lead changes hands. A method keeps it until it is clearly worse than another."""
    leader, leads = None, []
    for work, rank in budgets.items():
        if rank.leaders and leader not in rank.leaders:
            leader = rank.leaders[0]
            leads.append(f"{leader} after {number(work)} gradients")
    if len(leads) > 1:
        yield f"The budget matters: in training loss, the leader is {', then '.join(leads)}."


def _speed(summary: dict[str, Any], rank: Rank) -> Iterator[str]:
    if not rank.leaders:
        return
    races = {name: method["targets"][RACE] for name, method in summary["methods"].items()}
    best, target = rank.leaders[0], number(summary["targets"][RACE]["loss"])
    # Format version 1 kept no curves of the trials, so there the final runs stand in.
    runs = "tuning runs" if "replicates" in summary["settings"] else "runs"
    yield (
        f"In the {runs}, {best} is the quickest to a loss of {target}: it needs the work of "
        f"{number(races[best]['work'])} gradients, or about {number(races[best]['seconds'], 2)} s."
    )
    yield from _rivals(summary, rank)
    if never := [name for name, figures in races.items() if figures["reached"] <= 0.5]:
        yield f"At least half the {runs} of {joined(never)} never get there."


def _predictor(summary: dict[str, Any], rank: Rank, optimizer: str) -> Iterator[str]:
    if summary["data"]["exhaustive"]:
        return
    error = percent if summary["data"]["classes"] else number
    methods, best, measure = summary["methods"], rank.leaders[0], summary["error_measure"]
    stopped = "If each run is stopped at its lowest validation loss,"
    linear = f"a linear model gets {error(summary['linear_error'])}"
    if rank.testable and len(rank.leaders) == len(methods) > 1:
        errors = [method["best_test_error"] for method in methods.values()]
        yield (
            f"{stopped} no method predicts clearly best. The test {measure} is "
            f"{error(min(errors))} to {error(max(errors))}, where {linear}."
        )
    else:
        yield (
            f"{stopped} {best} predicts best: its test {measure} is "
            f"{error(methods[best]['best_test_error'])}, where {linear}."
        )
        yield from _rivals(summary, rank)
    if parts := summary["held_out"]:
        if parts["headline"] == "unseen":
            yield f"These test rows lie in {held_out.UNSEEN[parts['dependence']]}."
        each = [error(methods[best][f"{kind}_error"]) for kind in held_out.KINDS]
        yield held_out.both_figures(parts, *(f"an {measure} of {one} with {best}" for one in each))
    early, late = (methods[optimizer][key] for key in ("best_test_error", "test_error"))
    if methods[optimizer]["intervals"]["test_error"][0] > NOTABLE_OVERFITTING * early:
        yield (
            f"{optimizer} has the lowest training loss, and overfits: its test {measure} is "
            f"{error(late)} at its last step, against {error(early)} if it is stopped early."
        )


def _end_points(summary: dict[str, Any]) -> Iterator[str]:
    methods = summary["methods"]
    failed = {name: m["statuses"].get("diverged", 0) for name, m in methods.items()}
    if any(failed.values()):
        listed = joined([f"{count} of {name}" for name, count in failed.items() if count])
        yield f"Runs that diverged count as the worst: {listed}."
    kinds = sum((Counter(method["verdicts"]) for method in methods.values()), Counter())
    if not kinds:
        return
    at_minima = [name for name, method in methods.items() if "minimum" in method["verdicts"]]
    by = f" (by {joined(at_minima)})" if at_minima else ""
    yield (
        f"Of {counted(kinds.total(), 'final run')}, {kinds['minimum'] or 'none'} ended at a "
        f"verified minimum{by}, and {kinds['saddle'] or 'none'} at a saddle."
    )
    if moving := kinds["not_stationary"] + kinds["gradient_flat"]:
        yield f"{moving} had not reached a critical point."


def _against(ours: float, theirs: float) -> str:
    """Two figures, with enough digits to tell them apart."""
    if not math.isfinite(theirs):
        return f"{number(ours)}, while at least half of the other's runs failed"
    digits = next((n for n in range(3, 17) if number(ours, n) != number(theirs, n)), 3)
    return f"{number(ours, digits)} against {number(theirs, digits)}"
