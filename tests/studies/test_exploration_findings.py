"""The counts in an exploration's words and tables agree with its census and with each other."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

import mlpjax as mj
from mlpjax.landscape import Atlas, Census, Escape, Proof
from mlpjax.report.landscape import tables

STORED = Path(__file__).parents[1] / "released" / "version_1" / "exploration.npz"


@pytest.fixture(scope="module")
def study():
    return mj.load(STORED)


def with_census(study, rows):
    """The study with a census of (kind, index, count) rows, and four searches that failed."""
    model = study.atlas.minima[0]
    points = [
        dataclasses.replace(model, kind=kind, index=index, count=count, sightings=count)
        for kind, index, count in rows
    ]
    outcomes = {"critical": sum(point.count for point in points), "escaping": 4}
    minima = tuple(point for point in points if point.kind == "minimum")
    atlas = Atlas(minima, (), *np.zeros((2, 0, 2), int), Census(tuple(points), outcomes))
    return dataclasses.replace(study, atlas=atlas, idle=[()] * len(minima)).summary()


OTHERS = [("saddle", 1, 2), ("saddle", 2, 1), ("maximum", 7, 1), ("degenerate", 1, 1)]
OTHERS += [("degenerate", 0, 1)] * 5


def test_degenerate_points_are_counted_as_such_and_never_as_minima(study):
    summary = with_census(study, [("minimum", 0, 9), ("minimum", 0, 1), *OTHERS])
    text = " ".join(summary["finding"])
    assert "2 distinct minima, 2 saddles (1 of index 1), 1 maximum and 6 degenerate points" in text
    assert "Of 24 searches, 20 ended at 11 distinct verified points." in text
    assert "Of the 2 minima and saddles of index 1, 1 turned up only once" in text
    assert [list(map(str, row)) for row in tables.kinds(summary).rows] == [
        ["minimum", "2", "0", "1", "10"],
        ["saddle of index 1", "1", "0", "0", "2"],
        ["saddle of higher index", "1", "0", "1", "1"],
        ["maximum", "1", "0", "1", "1"],
        ["degenerate", "6", "0", "6", "6"],
        ["in all", "11", "0", "9", "20"],
    ]


def test_without_a_minimum_the_other_points_are_still_accounted_for(study):
    text = " ".join(with_census(study, OTHERS)["finding"])
    assert "found 2 saddles (1 of index 1), 1 maximum and 6 degenerate points" in text
    assert "9 distinct verified points" in text and "only once" not in text


def test_every_descent_from_a_saddle_is_accounted_for(study):
    sides = [["escaping", "minimum"], ["unfinished", "minimum"], ["escaping", "escaping"]]
    joins, saddles = np.array([[-1, 0], [-1, 0], [-1, -1]]), study.atlas.saddles[:1] * 3
    atlas = dataclasses.replace(study.atlas, saddles=saddles, joins=joins, sides=np.array(sides))
    summary = dataclasses.replace(study, atlas=atlas).summary()
    assert [saddle["sides"] for saddle in summary["saddles"]] == sides
    assert (
        "Of the 6 descents from the saddles of index 1, 2 led to a minimum, 3 led to infinity and "
        "1 failed."
    ) in summary["finding"]
    assert [str(row[1]) for row in tables.saddles(summary).rows] == [
        "minimum 1 and infinity",
        "minimum 1 and a failed descent",
        "infinity on both sides",
    ]


def test_every_point_without_a_proof_is_accounted_for(study):
    proved, failed = Proof(True, 0, 1e-14), Proof(False, reason="Too flat.", centre=np.ones(7))
    changes = [{"proof": proved}] * 2 + [{"proof": failed}, {"nullity": 1}, {}]
    points = tuple(dataclasses.replace(study.atlas.minima[0], **change) for change in changes)
    atlas = dataclasses.replace(study.atlas, census=Census(points, {"critical": 9}))
    summary = dataclasses.replace(study, atlas=atlas).summary()
    text = " ".join(summary["finding"])
    assert "proves 2 of the 5 points" in text
    assert "1 cannot be proved because of a zero eigenvalue, 1 failed the test and 1 went" in text
    assert [point["reason"] for point in summary["points"]] == [None, None, "Too flat.", None, None]


def test_a_problem_beyond_the_proofs_has_not_failed_them(study):
    proof = mj.certify(mj.objective(np.sum), np.zeros(2))
    point = dataclasses.replace(study.atlas.minima[0], proof=proof)
    atlas = dataclasses.replace(study.atlas, census=Census((point,), {"critical": 9}))
    (listed,) = dataclasses.replace(study, atlas=atlas).summary()["points"]
    assert (listed["proof"], listed["reason"]) == ("not covered", proof.reason)


def test_runs_that_reach_no_minimum_are_told_apart_and_their_units_named(study):
    channel = (Escape("merging", 0, (0, 2)),)
    changes = [
        {"kind": "escaping", "escapes": channel},
        {"kind": "escaping", "escapes": channel},
        {"kind": "not_stationary", "excess_loss": 1e-9},
        {"kind": "not_stationary"},
    ]
    name = next(iter(study.descents))
    verdicts = {name: [dataclasses.replace(study.centre.verdict, **change) for change in changes]}
    summary = dataclasses.replace(study, verdicts=verdicts).summary()
    counts = {"escaping": 2, "near_minimum": 1, "not_stationary": 1}
    assert summary["methods"][name]["verdicts"] == counts
    text = " ".join(summary["finding"])
    assert "1 ended nearly at a minimum and 1 ended still on a slope" in text
    assert "in 2 runs: units 1 and 3 of layer 1: the incoming weights merge" in text


def test_a_loss_below_every_minimum_is_reported(study):
    verdict = dataclasses.replace(study.centre.verdict, kind="escaping")
    centre = dataclasses.replace(study.centre, loss=1e-7, verdict=verdict)
    sentence = "Training reached a lower loss, 1e-07, on the way to infinity."
    assert sentence in dataclasses.replace(study, centre=centre).summary()["finding"]
    assert "lower loss" not in " ".join(study.summary()["finding"])


def test_the_counts_of_a_real_study_add_up(study):
    summary = study.summary()
    text = " ".join(summary["finding"])
    inventory = re.sub(r"\(.*?\)", "", re.search(r"found (.*?), counting", text)[1])
    searches, verified, points = map(
        int, re.search(r"Of (\d+) searches, (\d+) ended at (\d+)", text).groups()
    )
    assert sum(map(int, re.findall(r"\d+", inventory))) == points == len(study.atlas.census)
    assert sum(point.count for point in study.atlas.census) == verified
    assert sum(int(str(row[1])) for row in tables.outcomes(summary).rows) == searches
    assert f"({len(tables.saddles(summary).rows)} of index 1)" in text
    for method in summary["methods"].values():
        assert sum(method["ends"].values()) == pytest.approx(1)
        assert sum(method["statuses"].values()) == summary["settings"]["runs"]


@pytest.mark.parametrize(("total", "words"), [(1, "is 1, as it must be"), (-7, "still missing")])
def test_the_morse_sum_is_reported_where_there_is_one(study, total, words):
    assert "Morse" not in " ".join(study.summary()["finding"])  # the stored census has none
    census = dataclasses.replace(study.atlas.census, morse_sum=total)
    atlas = dataclasses.replace(study.atlas, census=census)
    summary = dataclasses.replace(study, atlas=atlas).summary()
    assert summary["census"]["morse_sum"] == total
    assert words in " ".join(summary["finding"])


@pytest.mark.parametrize(("gap", "tied"), [(1e-15, True), (1e-9, False)])
def test_minima_that_differ_by_rounding_are_tied(study, gap, tied):
    first = study.atlas.minima[0]
    minima = (first, dataclasses.replace(first, loss=first.loss * (1 + gap)))
    atlas = Atlas(minima, (), *np.zeros((2, 0, 2), int), Census(minima, {"critical": 2}))
    text = " ".join(dataclasses.replace(study, atlas=atlas, idle=[(), ()]).summary()["finding"])
    assert ("Each minimum has a loss of" in text) == ("one of the 2 lowest minima" in text) == tied
