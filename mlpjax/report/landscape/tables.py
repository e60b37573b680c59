"""An exploration's tables, for the terminal, the page and a paper alike."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from mlpjax.report.tables import Cell, Grid, exact, tabulate, tally
from mlpjax.studies.exploration.findings import ENDINGS, SIDES
from mlpjax.studies.words import number

MOST_ROWS = 500  # on a page; the CSV files have all


def minima(summary: dict[str, Any], most: int | None = MOST_ROWS) -> Grid:
    """The minima, with the share of each method's starts that ends there."""

    def share(ends: dict[str, float]) -> Callable:
        return lambda p: exact(ends.get(f"minimum {p['place']}", 0), "{:.0%}".format)

    columns: dict[str, Callable] = {
        "minimum": _numbered,
        "loss": lambda p: _loss(p["loss"], 5),
        "climb to minimum 1": lambda p: exact(p["barrier"]) if p["place"] > 1 else "",
        "smallest λ": lambda p: exact(p["smallest"]),
        "largest λ": lambda p: exact(p["largest"]),
        "proof": lambda p: p["proof"],
        **{f"runs of {name}": share(m["ends"]) for name, m in summary["methods"].items()},
        "remarks": lambda p: "; ".join(p["idle_units"] + _zeros(p)),
    }
    numbered = [point | {"place": place} for place, point in enumerate(summary["minima"], start=1)]
    return _first(most, numbered, columns)


def saddles(summary: dict[str, Any], most: int | None = MOST_ROWS) -> Grid:
    """The saddles of index 1, and what they join."""
    columns: dict[str, Callable] = {
        "loss": lambda p: _loss(p["loss"], 5),
        "joins": _joined,
        "height above those minima": _heights,
        "negative λ": lambda p: exact(p["smallest"]),
        "proof": lambda p: p["proof"],
    }
    return _first(most, summary["saddles"], columns)


def points(summary: dict[str, Any], most: int | None = MOST_ROWS) -> Grid:
    """Every point of the census, with its proof or the reason why it has none."""
    columns: dict[str, Callable] = {
        "loss": lambda p: _loss(p["loss"], 5),
        "kind": lambda p: p["kind"],
        "index": lambda p: _count(p["index"]),
        "searches that ended there": lambda p: _count(p["count"]),
        "proof": lambda p: p["proof"],
        "radius of the proof's box": lambda p: (
            exact(p["radius"], "{:.1e}".format) if p["radius"] else ""
        ),
        "why it is not proved": lambda p: p["reason"] or "",
    }
    return _first(most, summary["points"], columns)


def kinds(summary: dict[str, Any]) -> Grid:
    """The census's points by kind. The searches in all are those that ended `critical`."""
    groups: dict[str, list[dict]] = {}
    for point in summary["points"]:
        kind = point["kind"]
        if kind == "saddle":
            kind += " of index 1" if point["index"] == 1 else " of higher index"
        groups.setdefault(kind, []).append(point)
    groups["in all"] = summary["points"]
    columns: dict[str, Callable] = {
        "kind": str,
        "points": lambda kind: _count(len(groups[kind])),
        "proved": lambda kind: _count(sum(p["proof"] == "proved" for p in groups[kind])),
        "found only once": lambda kind: _count(sum(p["sightings"] == 1 for p in groups[kind])),
        "searches that ended there": lambda kind: _count(sum(p["count"] for p in groups[kind])),
    }
    return tabulate(groups, columns)


def outcomes(summary: dict[str, Any]) -> Grid:
    """How the searches ended."""
    meanings = {
        "critical": "at a verified critical point",
        "gradient_flat": "stalled where the gradient is not zero, but lies along flat directions",
        "escaping": "on a plateau or in a channel that leads to infinite weights",
        "nonsmooth": "on a kink",
        "unfinished": "short of a gradient that is zero to rounding",
    }
    counts = summary["census"]["outcomes"]
    rows = [[name.replace("_", " "), _count(counts[name]), meanings[name]] for name in counts]
    return Grid(["outcome", "searches", "where they ended"], rows)


def methods(summary: dict[str, Any]) -> Grid:
    """How each method's runs ended."""
    columns: dict[str, Callable] = {
        "method": lambda m: m["name"],
        "median loss": lambda m: _loss(m["train_loss"], 4),
        "lowest loss": lambda m: _loss(m["best_loss"], 4),
        "why the runs stopped": lambda m: tally(m["statuses"]),
        "where they ended": lambda m: tally({ENDINGS[end]: n for end, n in m["verdicts"].items()}),
    }
    return _first(None, [m | {"name": name} for name, m in summary["methods"].items()], columns)


def escapes(summary: dict[str, Any]) -> Grid:
    """The ways in which runs go to infinity. One run may take several."""
    methods = summary["methods"]
    ways = sum((Counter(method["escapes"]) for method in methods.values()), Counter())
    rows = [
        [way, *(_count(method["escapes"].get(way, 0)) for method in methods.values())]
        for way, _ in ways.most_common()
    ]
    return Grid(["way to infinity", *methods], rows)


def _loss(value: float | None, digits: int) -> Cell:
    return Cell(number(value, digits), {"": value})


def _count(count: int) -> Cell:
    return exact(count, "{:,}".format)


def _pair(values: list) -> dict[str, Any]:
    return dict(zip(("first", "second"), values, strict=False))


def _numbered(minimum: dict[str, Any]) -> Cell:
    place, family = minimum["place"], minimum["family"]
    return Cell(f"{place} (a family)" if family else str(place), {"": place, "family": family})


def _heights(saddle: dict[str, Any]) -> Cell:
    texts = dict.fromkeys(number(height) for height in saddle["barriers"] if height is not None)
    return Cell(" and ".join(texts), _pair(saddle["barriers"]))


def _zeros(point: dict[str, Any]) -> list[str]:
    zeros = f"zero eigenvalues: {point['nullity']}, {point['forced_nullity']} forced by symmetry"
    return [zeros] if point["nullity"] else []


def _joined(saddle: dict[str, Any]) -> Cell:
    one, other = joins = saddle["joins"]
    places = SIDES | {"unknown": "no verified minimum"}
    names = [
        f"minimum {number}" if number else places.get(side, "a failed descent")
        for number, side in zip(joins, saddle["sides"], strict=True)
    ]
    if one is not None:
        text = f"{names[0]} to a copy of itself" if one == other else f"minima {one} and {other}"
    else:
        text = f"{names[0]} on both sides" if names[0] == names[1] else f"{names[1]} and {names[0]}"
    sides = dict(zip(("first side", "second side"), saddle["sides"], strict=True))
    return Cell(text, _pair(joins) | sides)


def _first(most: int | None, items: list[dict[str, Any]], columns: dict[str, Callable]) -> Grid:
    """A table of the first items, without the columns that are empty for all of them."""
    shown = items[:most]
    used = {name: cell for name, cell in columns.items() if any(str(cell(one)) for one in shown)}
    caption = f"The lowest {most} of {len(items)}." if len(shown) < len(items) else ""
    return tabulate(shown, used)._replace(caption=caption)
