"""An exploration's results in plain words."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from mlpjax.data.words import counted, joined
from mlpjax.landscape import Escape, IdleUnit
from mlpjax.landscape.points.escapes import MANNERS
from mlpjax.studies.words import number

ENDINGS = {
    "minimum": "at a minimum",
    "near_minimum": "nearly at a minimum",
    "escaping": "on the way to infinity",
    "saddle": "at a saddle",
    "maximum": "at a maximum",
    "degenerate": "at a degenerate point",
    "nonsmooth": "on a kink",
    "gradient_flat": "on a flat slope",
    "not_stationary": "still on a slope",
}
"""Where a run has ended, for each key of a method's `verdicts`."""
SIDES = {
    "escaping": "infinity",
    "saddle": "another saddle",
    "degenerate": "a degenerate point",
    "nonsmooth": "a kink",
}
"""Where a descent from a saddle has led, if it found no minimum and yet did not fail."""
MOST_NAMED = 3  # of more idle units, only the number is given
TIE = 1e-12
"""Two minima tie if their losses differ by this share of the highest critical point's."""
NO_BARRIER = 1e-6
"""A rise below this share of the rise before alignment is rounding."""


def finding(summary: dict[str, Any]) -> list[str]:
    """A few sentences, the most important first."""
    parts = (
        _minima,
        _lower,
        _sides,
        _proofs,
        _methods,
        _endings,
        _completeness,
        _morse,
        _curvature,
        _barriers,
        _transition,
    )
    return [sentence for part in parts if (sentence := part(summary))]


def idle_phrases(units: Sequence[IdleUnit]) -> list[str]:
    """Idle units by name, numbered from 1."""
    return [
        f"unit {unit.unit + 1}"
        + (f" of layer {unit.layer + 1}" if unit.layer else "")
        + (f" is {unit.state}" if unit.twin is None else f" duplicates unit {unit.twin + 1}")
        for unit in units
    ]


def escape_phrases(escapes: Sequence[Escape]) -> list[str]:
    """How a run goes to infinity, with its layers and units numbered from 1."""

    def phrase(escape: Escape) -> str:
        if escape.layer is None:
            return str(escape)
        units = joined([str(unit + 1) for unit in escape.units])
        noun = "unit" if len(escape.units) == 1 else "units"
        return f"{noun} {units} of layer {escape.layer + 1}: {MANNERS[escape.manner]}"

    return list(map(phrase, escapes))


def _inventory(summary: dict[str, Any]) -> str:
    """Every point of the census, by kind."""
    kinds = Counter(point["kind"] for point in summary["points"])
    passes = sum(p["kind"] == "saddle" and p["index"] == 1 for p in summary["points"])
    phrases = {
        "minimum": counted(kinds["minimum"], "minimum", "distinct minima"),
        "saddle": f"{counted(kinds['saddle'], 'saddle')} ({passes} of index 1)",
        "maximum": counted(kinds["maximum"], "maximum", "maxima"),
        "degenerate": counted(kinds["degenerate"], "degenerate point"),
    }
    parts = [phrase for kind, phrase in phrases.items() if kinds[kind]]
    parts += [] if kinds["saddle"] else ["no saddles"]
    copies = ", counting symmetric copies once" if summary["net"]["sizes"] else ""
    return f"The search found {joined(parts)}{copies}."


def _tied(summary: dict[str, Any]) -> int:
    """How many minima share the lowest loss, to rounding."""
    scale, minima = max(abs(point["loss"]) for point in summary["points"]), summary["minima"]
    return sum(minimum["loss"] - minima[0]["loss"] <= TIE * scale for minimum in minima)


def _minima(summary: dict[str, Any]) -> str:
    minima, lowest = summary["minima"], summary["lowest"]
    if not minima:
        there = f", and it ended {ENDINGS[lowest['kind']]}" if lowest["kind"] else ""
        where = f"The best run reached a loss of {number(lowest['loss'], 4)}{there}."
        if summary["census"] is None:
            return where
        cause = ""
        if summary["net"]["activation"] in ("relu", "leaky_relu"):
            cause = " A ReLU net's minima usually lie on kinks, where the gradient is not zero."
        elif summary["net"]["l2"] == 0:
            cause = " Without weight decay the loss can go on falling as weights grow for ever."
        found = f" {_inventory(summary)}" if summary["points"] else ""
        return f"No minimum could be verified.{cause}{found} {where}"

    text = f"{_inventory(summary)} "
    if len(minima) == 1:
        text += f"The minimum has a loss of {number(minima[0]['loss'], 4)}."
        if climbs := [s["barriers"][0] for s in summary["saddles"] if s["joins"] == [1, 1]]:
            text += f" The lowest saddle between two copies of it is {number(climbs[0])} higher."
        return text
    if _tied(summary) == len(minima):
        return f"{text}Each minimum has a loss of {number(minima[0]['loss'], 4)}, to rounding."
    text += (
        f"The lowest minimum has a loss of {number(minima[0]['loss'], 4)}, "
        f"and the {'other' if len(minima) == 2 else 'highest'} {number(minima[-1]['loss'], 4)}."
    )
    climbs = [minimum["barrier"] for minimum in minima[1:] if minimum["barrier"] is not None]
    if climbs:
        who = "each" if len(climbs) == len(minima) - 1 else len(climbs)
        text += (
            f" From {who} of the other minima a path over saddles leads to the lowest, and on it "
            f"the loss rises by at most {number(max(climbs))}."
        )
    if len(climbs) < len(minima) - 1:
        text += f" From {len(minima) - 1 - len(climbs)} of them, no way to the lowest was found."
    return text


def _lower(summary: dict[str, Any]) -> str:
    """The lowest minimum need not be the best that a net can do."""
    minima, lowest = summary["minima"], summary["lowest"]
    if not minima or lowest["kind"] in (None, "minimum") or lowest["loss"] >= minima[0]["loss"]:
        return ""
    return f"Training reached a lower loss, {number(lowest['loss'], 4)}, {ENDINGS[lowest['kind']]}."


def _sides(summary: dict[str, Any]) -> str:
    """Where the descents from the saddles led, unless all reached a minimum."""
    sides = Counter(side for saddle in summary["saddles"] for side in saddle["sides"])
    if sides.keys() <= {"minimum"} or "unknown" in sides:
        return ""
    places = {"minimum": "a minimum"} | SIDES
    parts = [f"{sides[side]:,} led to {place}" for side, place in places.items() if sides[side]]
    if failed := sum(count for side, count in sides.items() if side not in places):
        parts.append(f"{failed:,} failed")
    return f"Of the {sides.total():,} descents from the saddles of index 1, {joined(parts)}."


def _proofs(summary: dict[str, Any]) -> str:
    points = summary["points"]
    states = Counter(point["proof"] for point in points)
    if not states["proved"]:
        reason = next((point["reason"] for point in points if point["reason"]), None)
        return f"No point could be proved. {reason}" if reason else ""
    total = counted(len(points), "point")
    text = (
        f"Ball arithmetic proves {states['proved']:,} of the {total}: "
        "each is the only critical point in a tiny box, and has the index given."
    )
    others = {
        "singular": "cannot be proved because of a zero eigenvalue",
        "failed": "failed the test",
        "not tried": "went untried to save time",
    }
    parts = [f"{states[state]:,} {what}" for state, what in others.items() if states[state]]
    return f"{text} Of the rest, {joined(parts)}." if parts else text


def _methods(summary: dict[str, Any]) -> str:
    methods, runs = summary["methods"], summary["settings"]["runs"]
    if not summary["minima"]:
        losses = [f"{number(m['train_loss'], 4)} for {name}" for name, m in methods.items()]
        return f"From {runs} random starts, the median final loss is {joined(losses)}."
    best = [f"minimum {place + 1}" for place in range(_tied(summary))]
    where = "the lowest minimum" if len(best) == 1 else f"one of the {len(best)} lowest minima"
    shares = [
        f"{sum(method['ends'].get(end, 0) for end in best):.0%} for {name}"
        for name, method in methods.items()
    ]
    return f"Of {runs} random starts, the share that ends at {where} is {joined(shares)}."


def _endings(summary: dict[str, Any]) -> str:
    """The methods whose runs did not all end at a minimum, and the commonest way to infinity."""
    sentences, escapes = [], Counter[str]()
    for name, method in summary["methods"].items():
        escapes.update(method["escapes"])
        if method["verdicts"].keys() - {"minimum"}:
            parts = [f"{count:,} ended {ENDINGS[end]}" for end, count in method["verdicts"].items()]
            sentences.append(f"Of {name}'s runs, {joined(parts)}.")
    for phrase, count in escapes.most_common(1):
        sentences.append(f"The commonest way to infinity, in {counted(count, 'run')}: {phrase}.")
    return " ".join(sentences)


def _completeness(summary: dict[str, Any]) -> str:
    census, points = summary["census"], summary["points"]
    if not points:
        return ""
    verified = census["outcomes"]["critical"]
    where = counted(len(points), "verified point", "distinct verified points")
    sentences = [f"Of {census['searches']:,} searches, {verified:,} ended at {where}."]
    sought, missing = summary["minima"] + summary["saddles"], sum(census["missing"].values())
    once = sum(point["sightings"] == 1 for point in sought)
    unlisted = any("unlisted minimum" in method["ends"] for method in summary["methods"].values())
    if once:
        # While much is missing the estimate is too low, since searches start from known points.
        roughly = "about" if missing < len(sought) / 10 else "at least"
        sentences.append(
            f"Of the {len(sought):,} minima and saddles of index 1, {once:,} turned up only once, "
            f"which suggests that a longer search would find {roughly} {missing:,.0f} more."
        )
    elif sought and not unlisted:
        sentences.append(
            "Each minimum and saddle of index 1 turned up again, so a longer search is unlikely "
            "to add one."
        )
    if unlisted:
        sentences.append("Training also reached a minimum that the census missed.")
    if census["morse_sum"] is None and any(point["index"] > 1 for point in points):
        sentences.append("Points of higher index are listed only as they turned up.")
    return " ".join(sentences)


def _morse(summary: dict[str, Any]) -> str:
    total = summary["census"] and summary["census"]["morse_sum"]
    if total is None:
        return ""
    text = f"The Morse sum, of (−1)^index over all points and their symmetric copies, is {total:,}"
    if total == 1:
        return f"{text}, as it must be if none is missing."
    return (
        f"{text}. It would be 1 for a complete list, so a point of some index was still missing "
        "when the rounds ran out."
    )


def _curvature(summary: dict[str, Any]) -> str:
    lowest = summary["lowest"]
    text = (
        f"At the lowest point the Hessian's eigenvalues run from {number(lowest['smallest'])} "
        f"to {number(lowest['largest'])}."
    )
    if lowest["kind"] is None:
        error = number(max(lowest["smallest_error"], lowest["largest_error"]), 2)
        text += (
            f" These are Lanczos estimates: each is within {error} of an eigenvalue, "
            "and the true range can only be wider."
        )
    if len(idle := lowest["idle_units"]) > MOST_NAMED:
        units = sum(summary["net"]["sizes"][1:-1])
        return f"{text} Of {units} hidden units, {len(idle)} are dead, saturated or duplicates."
    return f"{text} There, {joined(idle)}." if idle else text


def _barriers(summary: dict[str, Any]) -> str:
    if not summary["barriers"] or len(summary["net"]["sizes"] or ()) <= 2:
        return ""
    pairs = summary["barriers"]
    before = statistics.median(pair["before"] for pair in pairs)
    left = [pair["after"] for pair in pairs if pair["after"] > NO_BARRIER * before]
    after = "no barrier is left"
    if left:
        after = (
            f"a barrier is left in {len(left)} of {counted(len(pairs), 'pair')}, "
            f"typically of {number(statistics.median(left))}"
        )
    return (
        "On the straight line between two trained nets the loss typically rises by "
        f"{number(before)}. Once their hidden units are aligned, {after}."
    )


def _transition(summary: dict[str, Any]) -> str:
    if not (path := summary["transition"]):
        return ""
    if not path["connected"]:
        return "A short search for a chain of saddles between two trained nets did not join them."
    return (
        f"Two trained nets are joined over {counted(len(path['saddles']), 'saddle')}, "
        f"with a rise of {number(path['barrier'])} above the higher minimum. That is an upper "
        "bound on their barrier, since a lower way may exist."
    )
