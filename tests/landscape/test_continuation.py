"""Bifurcation diagrams against closed forms, and against censuses that they have not seen."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import mlpjax as mj
from mlpjax.report.landscape import plot_bifurcations

STARTS = np.random.default_rng(0).normal(size=(16, 2))
SIGNAL = 1.5


def product(w, l2):
    return (SIGNAL - jnp.prod(w)) ** 2 + l2 * jnp.sum(w**2)


def decayed(l2):
    return mj.objective(product, (l2,))


def events(diagram):
    return [event.kind for event in diagram.events], [event.value for event in diagram.events]


@pytest.fixture(scope="module")
def pitchfork():
    """The only census sees the origin alone, so the side branches come from the branch point."""
    return mj.continuation(decayed, STARTS, (3, 0.01), censuses=1, rounds=0)


@pytest.mark.slow
def test_a_product_of_two_weights_has_a_pitchfork_where_the_decay_equals_the_signal(pitchfork):
    assert events(pitchfork) == (["branch"], [pytest.approx(SIGNAL, rel=1e-9)])
    assert sorted(branch.index for branch in pitchfork.branches) == [0, 0, 0, 1]
    for l2 in (0.01, 0.7, SIGNAL - 1e-7):
        side = (SIGNAL - l2) ** 0.5
        found = sorted((*point.params, point.index) for point in pitchfork.at(l2))
        np.testing.assert_allclose(
            found, [(-side, -side, 0), (0, 0, 1), (side, side, 0)], atol=1e-9
        )
    assert [len(pitchfork.at(l2)) for l2 in (3, pitchfork.events[0].value)] == [1, 1]


@pytest.mark.slow
def test_a_diagram_is_saved_and_drawn(pitchfork, tmp_path):
    again = mj.load(mj.save(pitchfork, tmp_path / "diagram.npz"))
    assert (repr(again), events(again)) == (repr(pitchfork), events(pitchfork))
    with pytest.raises(mj.InputError, match="make"):
        again.at(0.5)
    with pytest.raises(mj.InputError, match="outside"):
        again.at(4, decayed)
    assert [point.loss for point in again.at(0.5, decayed)] == pytest.approx([1.25, 1.25, 2.25])

    ax = plot_bifurcations(Figure().subplots(), again, lambda w: w[0])
    assert ax.get_legend_handles_labels()[1] == ["minimum", "index 1", "branch point"]
    assert len({line.get_color() for line in ax.lines[:3]}) == 1
    assert max(line.get_ydata().max() for line in ax.lines) == pytest.approx(1.49**0.5)


@pytest.mark.slow
def test_a_pitchfork_is_found_from_its_side_branch_too():
    diagram = mj.continuation(decayed, np.ones((1, 2)), (0.01, 3), censuses=1, rounds=0)
    assert events(diagram) == (["branch"], [pytest.approx(SIGNAL, rel=1e-9)])
    assert len(diagram.branches) == 4


@pytest.mark.slow
def test_a_product_of_three_weights_has_folds():
    starts = np.random.default_rng(0).normal(size=(32, 3))
    diagram = mj.continuation(decayed, starts, (2, 0.1), censuses=2)
    fold = 3 * (SIGNAL / 4) ** (4 / 3)
    assert events(diagram) == (["fold"] * 4, [pytest.approx(fold, rel=1e-9)] * 4)  # four signs
    np.testing.assert_allclose(np.abs(diagram.events[0].params), (SIGNAL / 4) ** (1 / 3), rtol=1e-6)
    jump = diagram.at((SIGNAL / 2) ** (4 / 3))
    assert [point.loss for point in jump if point.index == 0] == pytest.approx([SIGNAL**2] * 5)


def normal_form(w, t, shape):
    """In w[0], the gradient is zero on a circle, on two lines, on a hyperbola, or on a line."""
    x = w[0]
    forms = jnp.array([x**3 / 3 + (t**2 - 1) * x, x**3 / 3 - t * x**2 / 2, t * x**2 / 2 - x, 0 * x])
    return jnp.sum(shape * forms) + (w[1] - x) ** 2


def normal(which, between, **options):
    shape = np.eye(4)[which]
    return mj.continuation(
        lambda t: mj.objective(normal_form, (t, shape)), STARTS, between, **options
    )


@pytest.mark.slow
def test_a_closed_curve_is_found_by_a_census_within_it_and_followed_once():
    assert normal(0, (-2, 2), censuses=2, rounds=0).at(0) == ()
    diagram = normal(0, (-2, 2), censuses=3, rounds=0)
    assert events(diagram) == (["fold"] * 2, pytest.approx([-1, 1], abs=1e-9))
    assert [branch.ends for branch in diagram.branches] == [("fold", "fold")] * 2
    assert [point.params[0] for point in diagram.at(0.6)] == pytest.approx([0.8, -0.8])


@pytest.mark.slow
def test_two_curves_that_cross_exchange_their_index():
    diagram = normal(1, (-1, 1), censuses=3, rounds=0)  # one census falls on the crossing itself
    assert events(diagram) == (["branch"], [pytest.approx(0, abs=1e-7)])
    assert diagram.left_out == 0
    for t, expected in ((-0.5, [0, -0.5]), (0.5, [0.5, 0])):
        assert [point.params[0] for point in diagram.at(t)] == pytest.approx(expected, abs=1e-9)


def cusp(w, depth, tilt):
    return w[0] ** 4 / 4 - depth * w[0] ** 2 / 2 + tilt * w[0] + (w[1] - w[0]) ** 2


@pytest.mark.slow
def test_each_point_is_listed_once_at_an_edge_and_at_a_branch_point():
    tilted = mj.continuation(lambda tilt: mj.objective(cusp, (1.0, tilt)), STARTS, (0, 1))
    (saddle,) = [branch for branch in tilted.branches if branch.index]
    saddle.values[0] = 1e-20  # as rounding may leave it
    assert sorted(point.params[0] for point in tilted.at(0)) == pytest.approx([-1, 0, 1], abs=1e-9)
    split = mj.continuation(lambda depth: mj.objective(cusp, (depth, 0.0)), STARTS, (-1, 2))
    assert [point.params[0] for point in split.at(0)] == pytest.approx([0], abs=1e-6)


def well(w, depth):
    return w**4 / 4 - depth * w**2 / 2


def wells(reach):
    return mj.continuation(lambda a: mj.objective(well, (a,)), np.array([0.5]), (-reach, reach))


@pytest.mark.slow
@pytest.mark.parametrize("reach", [1e-4, 1e-5])
def test_a_side_branch_ends_at_a_pitchfork_that_it_meets_at_a_shallow_angle(reach):
    diagram = wells(reach)
    assert events(diagram) == (["branch"], [pytest.approx(0, abs=1e-4 * reach)])
    ends = sorted(branch.ends for branch in diagram.branches)
    assert ends == [("branch", "edge")] * 3 + [("edge", "branch")]


@pytest.mark.slow
def test_an_eigenvalue_that_only_nears_zero_is_no_event_and_hides_none():
    def loss(w, a):
        return jnp.sum(w**4) / 4 + ((a * a + 1e-8) * w[0] ** 2 - (a + 0.002) * w[1] ** 2) / 2

    start = np.array([[0.5, 0.1]])
    diagram = mj.continuation(lambda a: mj.objective(loss, (a,)), start, (-1, 1), censuses=1)
    assert events(diagram) == (["branch"], [pytest.approx(-0.002)])
    assert [point.kind for point in diagram.at(0.5)] == ["minimum", "minimum", "saddle"]


@pytest.mark.slow
def test_a_tiny_weight_is_not_taken_for_zero():
    def loss(w, a):
        return (w[0] - 1) ** 2 / 2 + 1e-7 * (w[1] - 1e-7 * (a + 2) * jnp.log(w[1]))

    diagram = mj.continuation(lambda a: mj.objective(loss, (a,)), np.array([[1, 1e-7]]), (-1, 1))
    (point,) = diagram.at(0)
    np.testing.assert_allclose(point.params, [1, 2e-7])


@pytest.mark.slow
def test_a_degenerate_point_at_zero_is_listed():
    assert [(point.kind, point.params) for point in wells(1).at(0)] == [("degenerate", 0)]


@pytest.mark.slow
def test_what_cannot_be_followed_is_owned_up_to():
    (branch,) = normal(2, (1, 0), censuses=1, rounds=0).branches
    assert branch.ends == ("edge", "lost")  # on the way to infinity
    np.testing.assert_allclose(branch.params[:, 0], 1 / branch.values)
    line = normal(3, (1, 0), censuses=1, rounds=0)
    assert (line.branches, line.left_out) == ((), 1)


@pytest.mark.slow
def test_a_tanh_net_branches_at_the_singular_value_and_has_all_that_a_fresh_census_finds():
    net, x = mj.MLP([1, 2, 1]), np.linspace(-2, 2, 20)
    y = np.sin(x) + 0.3 * np.sin(4 * x) + 0.3 * (x**2 - np.mean(x**2))

    def make(l2):
        return mj.supervised(net, x, y, l2=l2)

    diagram = mj.continuation(make, mj.init(jax.random.key(0), net, runs=32), (2, 1e-3))
    assert diagram.events[0].value == pytest.approx(np.mean(x * y), rel=1e-9)
    for l2 in (0.5, 0.04, 0.003):
        census = mj.critical_points(make(l2), mj.init(jax.random.key(1), net, runs=32), seed=1)
        points = diagram.at(l2)
        assert census.morse_sum == 1
        assert [point.index for point in points] == [point.index for point in census]
        np.testing.assert_allclose([p.loss for p in points], [p.loss for p in census], rtol=1e-10)


@pytest.mark.parametrize(
    ("make", "between", "words"),
    [
        (decayed(1.0), (1, 2), "a function"),
        (lambda t: product, (1, 2), "Expected a problem"),
        (decayed, 1.0, "two numbers"),
        (decayed, ("a", "b"), "two numbers"),
        (decayed, (1, 1), "different finite"),
        (decayed, (1, np.inf), "different finite"),
        (lambda t: decayed(float(t)), (1, 2), "jax.numpy"),
    ],
)
def test_bad_input_is_named(make, between, words):
    with pytest.raises(mj.InputError, match=words):
        mj.continuation(make, STARTS, between)


@pytest.mark.slow
def test_a_ring_of_minima_that_leaves_a_branch_point_is_left_out():
    def hat(w, a):
        return (w @ w) ** 2 / 4 - a * (w @ w) / 2

    starts = np.array([[0.3, 0.5]])
    diagram = mj.continuation(lambda a: mj.objective(hat, (a,)), starts, (-1, 1), rounds=0)
    assert [branch.index for branch in diagram.branches] == [0, 2]
    assert diagram.left_out
