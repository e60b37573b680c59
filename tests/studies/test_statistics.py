"""What a comparison calls clear."""

import numpy as np
import pytest
import scipy.stats

from mlpjax.studies.comparison import statistics
from mlpjax.studies.comparison.statistics import fewest_replicates, rank

EACH_ITS_OWN = np.arange(16)


def test_the_sign_test_is_scipys():
    for won, lost in [(16, 0), (12, 3), (5, 5), (0, 4)]:
        expected = scipy.stats.binomtest(won, won + lost, alternative="greater").pvalue
        assert statistics.sign_test(won, lost) == pytest.approx(expected)


@pytest.mark.parametrize(("replicates", "each"), [(1, 16), (8, 1), (16, 1), (12, 3)])
def test_making_the_loser_worse_never_weakens_the_evidence(replicates, each):
    rng, runs, clear = np.random.default_rng(replicates), replicates * each, 0
    replicate = np.arange(runs) % replicates
    for _ in range(60):
        shift = rng.choice([0, -5])  # a metric may be negative
        figures = {name: rng.lognormal(2 * k, 1, runs) + shift for k, name in enumerate("abc")}
        loser = rng.choice(list(figures))
        harm = rng.choice([0, 0.01, 1, 1e12, np.inf], runs, p=rng.dirichlet(np.ones(5)))
        before = rank(figures, replicate)
        after = rank(figures | {loser: figures[loser] + harm}, replicate)
        for other in figures.keys() - {loser}:
            assert after.won[other, loser] >= before.won[other, loser]
            assert after.won[loser, other] <= before.won[loser, other]
        lost = {pair for pair in before.clear if pair[1] == loser}
        assert lost <= after.clear
        assert loser in before.leaders or loser not in after.leaders
        clear += len(lost)
    assert clear >= 10


@pytest.mark.parametrize(
    ("copies", "replicates", "each"), [(2, 6, 1), (2, 17, 1), (2, 12, 4), (4, 8, 2)]
)
def test_copies_whose_tuning_differs_by_luck_are_rarely_told_apart(copies, replicates, each):
    """A test over the runs alone would call most of those with several runs different."""
    rng, replicate = np.random.default_rng(5), np.arange(replicates * each) % replicates

    def copy():
        return np.exp(3 * rng.normal(size=replicates)[replicate] + rng.normal(size=len(replicate)))

    told = [bool(rank({n: copy() for n in range(copies)}, replicate).clear) for _ in range(600)]
    assert scipy.stats.binomtest(sum(told), len(told), 0.05, "greater").pvalue > 0.01


@pytest.mark.parametrize("methods", [2, 3, 8, 12])
@pytest.mark.parametrize("replicates", [4, 6, 11, 16, 25])
def test_the_exact_chance_of_a_false_difference_is_within_the_level(methods, replicates):
    """Between copies each replicate is a fair coin, and the pairs' chances at most add up."""

    def is_clear(won):
        others = {n: np.full(replicates, 2.0) for n in range(1, methods)}
        figures = {0: np.where(np.arange(replicates) < won, 1.0, 3.0)} | others
        return (0, 1) in rank(figures, np.arange(replicates)).clear

    least = replicates + 1
    while is_clear(least - 1):
        least -= 1
    assert methods * (methods - 1) * scipy.stats.binom.sf(least - 1, replicates, 0.5) <= 0.05
    assert (least <= replicates) == (replicates >= fewest_replicates(methods))


def test_a_steady_difference_is_clear_unless_it_is_negligible():
    base = np.random.default_rng(2).lognormal(size=16)
    assert rank({"a": base, "b": 1.009 * base}, EACH_ITS_OWN).clear == set()
    assert rank({"a": base, "b": 1.011 * base}, EACH_ITS_OWN).clear == {("a", "b")}


def test_a_method_that_mostly_ties_is_not_clearly_worse():
    starts = np.arange(40)
    for lost, clear in [(20, set()), (21, {("a", "b")})]:
        assert rank({"a": np.ones(40), "b": 1.0 + (starts < lost)}, starts).clear == clear


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_failed_runs_count_as_the_worst(dtype):
    good, failing = np.ones(16, dtype), np.where(EACH_ITS_OWN < 2, 0.5, np.inf).astype(dtype)
    assert rank({"failing": failing, "good": good}, EACH_ITS_OWN).leaders == ["good"]
    assert statistics.median_interval(failing) == [np.inf, np.inf]
    assert rank({"a": failing, "b": failing}, EACH_ITS_OWN).leaders == []


def test_losing_by_widely_different_factors_is_clear():
    good = np.full(8, 1e-4)
    assert rank({"a": good, "b": good * np.geomspace(23, 5100, 8)}, np.arange(8)).leaders == ["a"]


def test_a_lower_median_does_not_make_up_for_losing_nearly_every_start():
    winner = np.r_[np.arange(1.0, 8), np.arange(100.0, 109)]
    loser = np.r_[1.1 * winner[:-1], 0.5]
    found = rank({"loser": loser, "winner": winner}, np.zeros(16, int))
    assert found.medians["loser"] < found.medians["winner"]
    assert (found.order, found.leaders) == (["winner", "loser"], ["winner"])


def test_a_predictor_that_is_better_on_one_test_row_is_not_clearly_better():
    losses = 1 + 0.01 * np.random.default_rng(3).random((16, 40))
    lucky = losses * np.where(np.arange(40) == 0, 0.0, 1.0)
    samples = {"plain": losses, "lucky": lucky, "better": 0.8 * losses}
    found = statistics.rank_predictors(samples, np.zeros(16, int)).clear
    assert ("better", "plain") in found
    assert ("lucky", "plain") not in found


def test_the_interval_covers_the_true_median():
    rng = np.random.default_rng(4)
    intervals = [statistics.median_interval(rng.normal(size=16)) for _ in range(200)]
    assert 0.88 <= np.mean([low <= 0 <= high for low, high in intervals]) <= 0.99


def test_a_metric_may_be_negative_or_zero():
    base = np.random.default_rng(7).uniform(-0.95, -0.9, 16)
    figures = {"zero": np.zeros(16), "worse": base + 0.2, "better": base, "tiny": np.full(16, 1e-9)}
    found = rank(figures, EACH_ITS_OWN)
    assert (found.order, len(found.clear)) == (["better", "worse", "zero", "tiny"], 6)


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (3, 7), (15, 16), (16, 16), (600, 1100)])
def test_the_interval_of_a_share_is_scipys(hits, count):
    expected = scipy.stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert statistics.share_interval(np.arange(count) < hits) == pytest.approx(list(expected))
