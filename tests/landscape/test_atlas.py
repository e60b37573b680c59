"""f(x, y) = p(u) + q(v), in turned coordinates: the roots of p′ and q′ list every point."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import Polynomial

import mlpjax as mj
from mlpjax import landscape
from mlpjax.landscape.census.catalogue import Catalogue
from mlpjax.landscape.points.searches import searcher_for

ROOTS = ([-2, -1.2, 0.1, 0.9, 2.1], [-1.3, 0.2, 1])
P, Q = (Polynomial.fromroots(roots).integ() for roots in ROOTS)
TURN = np.array([[0.8, -0.6], [0.6, 0.8]])
STARTS = np.random.default_rng(0).uniform(-2.5, 2.5, (32, 2))


def terraces(w):
    u, v = jnp.asarray(TURN, w.dtype) @ w
    return sum(
        float(c) * z**k for z, poly in ((u, P), (v, Q)) for k, c in enumerate(poly.coef) if k
    )


PROBLEM = mj.objective(terraces)


def cell(w):
    """Which root of p′ and which of q′ a point lies at. Even places are minima."""
    misses = [np.abs(np.array(roots) - z) for roots, z in zip(ROOTS, TURN @ w, strict=True)]
    assert max(miss.min() for miss in misses) < 1e-10
    return tuple(int(miss.argmin()) for miss in misses)


@pytest.fixture(scope="module")
def atlas():
    return landscape.atlas(PROBLEM, STARTS)


def test_the_census_has_every_point_once_with_its_index(atlas):
    found = sorted((cell(point.params), point.index) for point in atlas.census)
    assert found == [((i, j), i % 2 + j % 2) for i, j in itertools.product(range(5), range(3))]
    assert atlas.census.coverage == 1 and atlas.census.estimated_total == 15
    assert sum(point.count for point in atlas.census) == atlas.census.outcomes["critical"]


def test_each_saddle_joins_its_two_neighbours(atlas):
    assert (len(atlas.minima), len(atlas.saddles)) == (6, 7)
    for saddle, joins, barriers in zip(atlas.saddles, atlas.joins, atlas.barriers, strict=True):
        i, j = cell(saddle.params)
        ends = [cell(atlas.minima[number].params) for number in joins]
        assert sorted(ends) == [(i - i % 2, j - j % 2), (i + i % 2, j + j % 2)]
        heights = [P(ROOTS[0][a]) + Q(ROOTS[1][b]) for a, b in [(i, j), *ends]]
        np.testing.assert_allclose(barriers, heights[0] - np.array(heights[1:]))


def test_the_passes_are_the_lowest_ways_to_the_best_minimum(atlas):
    ways = np.full((6, 6), np.inf)
    for saddle, (one, other) in zip(atlas.saddles, atlas.joins, strict=True):
        ways[one, other] = ways[other, one] = saddle.loss
    for via in range(6):
        ways = np.minimum(ways, np.maximum(ways[:, [via]], ways[[via]]))
    np.testing.assert_array_equal(atlas.passes()[1:], ways[0, 1:])
    with pytest.raises(mj.InputError, match="6 minima"):
        atlas.passes(6)


@pytest.mark.parametrize(("index", "count"), [(0, 6), (1, 7), (2, 2)])
def test_eigenvector_following_finds_the_index_that_it_is_asked_for(index, count):
    points = landscape.critical_points(PROBLEM, STARTS, index)
    assert [sum(place % 2 for place in cell(point.params)) for point in points] == [index] * count


def ledge(w, fall):
    """A minimum at (1, 0) and a pass at (3, 0). Beyond it the loss levels off, or falls."""
    u = w[0] - 1
    return 1 + u**2 * jnp.where(fall > 0, 3 - u, jnp.exp(-u * (1 - fall))) + w[1] ** 2


@pytest.mark.parametrize("fall", [0.0, 1.0])
def test_a_side_that_leads_to_infinity_is_told_from_a_descent_that_failed(fall, monkeypatch):
    problem, starts = mj.objective(ledge, (fall,)), np.array([[1.3, 0.1], [2.9, 0.2]])
    found = landscape.atlas(problem, starts, rounds=0)
    np.testing.assert_allclose(found.saddles[0].params, [3, 0], atol=1e-12)
    assert (found.joins.tolist(), found.sides.tolist()) == ([[-1, 0]], [["escaping", "minimum"]])

    for limit in ("FLOW_STEPS", "POLISH_STEPS"):
        monkeypatch.setattr(f"mlpjax.landscape.points.searches.{limit}", 1)
    assert landscape.atlas(problem, starts, rounds=0).sides.tolist() == [["unfinished"] * 2]


def test_runs_on_their_way_to_infinity_have_a_basin_of_their_own():
    problem, starts = mj.objective(ledge, (0.0,)), np.array([[1.3, 0.1], [2.9, 0.2], [40, 0]])
    minima = landscape.atlas(problem, starts[:2], rounds=0).minima
    runs = mj.train_many(problem, mj.optim.sgd(0.2), starts, 300)
    first, second, third = landscape.basins(problem, runs, minima).ends
    assert first == second == 0 and landscape.OTHER_ENDS[third] == "escaping"


def eggbox(w):
    """In each of three coordinates three wells and two passes: 27 minima and 54 saddles."""
    wells = sum(float(c) * w**k for k, c in enumerate(P.coef) if k)
    return jnp.sum(wells + 0.01 * np.sqrt([2, 3, 5]) * w)


@pytest.mark.slow
def test_a_census_grows_from_one_start():
    found = landscape.atlas(mj.objective(eggbox), np.full((1, 3), 1.5), rounds=16)
    assert (len(found.minima), len(found.saddles)) == (27, 54) and sum(found.missing) < 1
    assert any(point.sightings < point.count for point in found.saddles)


@pytest.mark.slow
def test_a_short_census_estimates_what_it_has_missed():
    ratios = []
    for seed in range(10, 15):
        starts = np.random.default_rng(seed).uniform(-2.5, 2.5, (16, 3))
        found = landscape.atlas(mj.objective(eggbox), starts, rounds=2, seed=seed)
        ratios.append(found.missing[1] / (54 - len(found.saddles)))
    assert 1 / 2 < np.median(ratios) < 2


def test_points_that_lead_to_each_other_are_sighted_only_as_often_as_the_way_in():
    searcher, _ = searcher_for(PROBLEM, STARTS, 1, None)
    catalogue, points = Catalogue(searcher), np.array([[u, 1] for u in ROOTS[0]]) @ TURN
    catalogue.add(points[[0, 0, 0, 0, 0, 1, 2, 2, 2, 3, 3]], [-1, -2, -3, -3, -3, 0, 1, 1, 1, 0, 0])
    catalogue.add(points[[1, 1, 4]], [1, 2, 3])
    assert catalogue.sightings() == [3, 1, 1, 2, 1]
    assert catalogue.sightings(certain=[(3, 4)]) == [3, 1, 1, 2, 2]


def test_the_basins_of_the_flow_are_the_cells_between_the_ridges(atlas):
    plane = landscape.Plane(np.zeros(2), TURN, ("u", "v"))
    found = landscape.basin_map(PROBLEM, mj.optim.gradient_flow(), plane, atlas.minima, 2.4, 6)
    for (i, j), end in np.ndenumerate(found.ends):
        u, v = found.ticks[0][i], found.ticks[1][j]
        expected = 2 * int(u > -1.2) + 2 * int(u > 0.9), 2 * int(v > 0.2)
        assert cell(atlas.minima[end].params) == expected
    assert sum(found.shares.values()) == pytest.approx(1)


def test_runs_that_reach_no_listed_minimum_are_counted_apart(atlas):
    starts = np.array([atlas.saddles[0].params, atlas.minima[5].params, [2.5, 0.3], [1e80, 0]])
    runs = mj.train_many(PROBLEM, mj.optim.gradient_flow(), starts, 0, block_size=1)
    ends = landscape.basins(PROBLEM, runs, atlas.minima[:2]).ends
    names = ["saddle or flat point", "unlisted minimum", "not settled", "diverged"]
    assert [landscape.OTHER_ENDS[end] for end in ends] == names
    with pytest.raises(mj.InputError, match="not bare weights"):
        landscape.basins(PROBLEM, runs, starts)
    with pytest.raises(mj.InputError, match="result of train_many"):
        landscape.basins(PROBLEM, starts, atlas.minima)


def test_a_point_that_one_start_reaches_again_and_again_is_sighted_once():
    minima = np.array([[-2, 1], [0.1, 1], [2.1, 1]]) @ TURN
    found = landscape.atlas(PROBLEM, minima, rounds=0)
    assert all(point.count > 1 and point.sightings == 1 for point in found.minima[:3])
    assert found.missing[0] >= 1


def test_few_searches_admit_that_points_are_missing():
    census = landscape.critical_points(PROBLEM, STARTS[:8], rounds=0)
    assert census.searches == 8 and census.coverage < 1 and census.estimated_total > len(census)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"index": 3}, "2 parameters"), ({"rounds": -1}, "rounds"), ({"steps": 0}, "steps")],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(mj.InputError, match=cause):
        landscape.critical_points(PROBLEM, STARTS, **options)
