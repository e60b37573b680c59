import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import mlpjax as mj
from mlpjax import landscape
from mlpjax.landscape.surface import as_tree
from mlpjax.report.landscape import plot_basin_map, plot_off_plane, plot_shadow_losses, plot_slice


def bowl(w, stiffness):
    return jnp.sum(stiffness * w**2)


ROUND = mj.objective(bowl, (np.ones(3),))


def test_a_projection_shows_the_true_loss_the_loss_in_the_plane_and_the_distance():
    plane = landscape.Plane(np.zeros(3), np.eye(3)[:2], ("first", "second"))
    shadow = landscape.project(ROUND, plane, np.array([[1.0, 0, 2]]))
    np.testing.assert_allclose([shadow.loss, shadow.plane_loss, shadow.distance], [[5], [1], [2]])
    np.testing.assert_allclose(shadow.coordinates, [[1, 0]])
    losses, distance = (
        plot(Figure().subplots(), shadow) for plot in (plot_shadow_losses, plot_off_plane)
    )
    assert [line.get_ydata()[0] for line in [*losses.lines, *distance.lines]] == [5, 1, 2]


def test_random_directions_are_scaled_unit_by_unit_and_the_centre_is_the_model():
    x, y = np.random.default_rng(0).normal(size=(2, 5, 2))
    first, second = np.array([[3.0, 0, 1], [4, 0, 0]]), np.ones((3, 2))
    params = [{"kernel": k, "bias": np.zeros(k.shape[1])} for k in (first, second)]
    plane = landscape.random_plane(params)
    for layer in (as_tree(params, axis)[0] for axis in plane.axes):
        np.testing.assert_allclose(np.hypot(np.hypot(*layer["kernel"]), layer["bias"]), [5, 0, 1])
    grid = landscape.loss_slice(mj.supervised(mj.MLP([2, 3, 2]), x, y), plane, size=11)
    for (i, j), w in (((5, 5), params), ((0, 7), plane.at((-1, 0.4)))):
        output = np.tanh(x @ w[0]["kernel"] + w[0]["bias"]) @ w[1]["kernel"] + w[1]["bias"]
        assert grid.loss[i, j] == pytest.approx(np.sum((output - y) ** 2) / 5, rel=1e-13)


def test_an_eigenvector_plane_shows_the_extreme_curvatures():
    problem = mj.objective(bowl, (np.array([2.0, -1, 5]),))
    plane = landscape.eigen_plane(problem, np.zeros(3))
    grid = landscape.loss_slice(problem, plane, [(-1, 2), (0, 1)], size=4)
    np.testing.assert_allclose(grid.loss, -(grid.ticks[0][:, None] ** 2) + 5 * grid.ticks[1] ** 2)


def test_planes_through_nets_and_through_a_flat_path_hold_them():
    nets = np.random.default_rng(0).normal(size=(3, 3))
    path = np.random.default_rng(1).dirichlet(np.ones(3), size=9) @ nets
    for plane in (landscape.plane_through(*nets), landscape.principal_plane(path)):
        np.testing.assert_allclose(plane.at(plane.locate(nets)[0]), nets, atol=1e-12)
    length = np.linalg.norm(nets[1] - nets[0])
    line = landscape.loss_slice(ROUND, landscape.plane_through(*nets[:2]), (0, length), size=2)
    np.testing.assert_allclose(line.loss, np.sum(nets[:2] ** 2, axis=1))
    (curve,) = plot_slice(Figure().subplots(), line).lines
    np.testing.assert_allclose(curve.get_data(), [(0, length), line.loss])


def test_a_basin_map_along_a_line_is_refused_as_such():
    line = landscape.Basins(np.zeros(3, int), landscape.random_plane(np.ones(3), 1), (np.ones(3),))
    with pytest.raises(mj.InputError, match="on a line"):
        plot_basin_map(Figure().subplots(), line)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: landscape.plane_through(np.zeros(3), np.ones(3), 2 * np.ones(3)), "one line"),
        (lambda: landscape.plane_through(np.zeros(3), np.ones(4)), "differ in size"),
        (
            lambda: landscape.barrier(mj.objective(jnp.sum), np.ones(3), np.ones(4)),
            "differ in size",
        ),
        (lambda: landscape.principal_plane(np.ones((5, 3))), "path that moves"),
        (lambda: landscape.eigen_plane(ROUND, np.ones(3), (0, 3)), "3 eigenvectors"),
        (lambda: landscape.eigen_plane(ROUND, np.ones(3), 0), "must list"),
        (lambda: landscape.loss_slice(ROUND, landscape.random_plane(np.ones(3)), -1), "extent"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(mj.InputError, match=cause):
        mistake()


def test_no_axis_of_another_layout_is_taken_for_the_units():
    draw = np.random.default_rng(0).normal
    params = {
        "transposed": {"weight": draw(size=(3, 2)) * [1, 0], "bias": draw(size=3)},
        "attention": {"kernel": draw(size=(2, 3, 4)), "bias": draw(size=(3, 4))},
        "rows": {"kernel": draw(size=(3, 2)), "bias": draw(size=3)},
        "scaled": {"kernel": draw(size=(2, 2)), "gain": np.array(2.0)},
    }
    direction = as_tree(params, landscape.random_plane(params).axes[0])
    for own, drawn in zip(*map(jax.tree.leaves, (params, direction)), strict=True):
        assert np.linalg.norm(drawn) == pytest.approx(np.linalg.norm(own)) and drawn.all()


def test_a_run_is_not_taken_for_its_weights():
    bowl = mj.objective(lambda w: w @ w)
    runs = mj.train_many(bowl, mj.optim.sgd(), np.ones((2, 2)), 0)
    for function, given in ((mj.landscape.spectrum, runs[0]), (mj.critical_points, runs)):
        with pytest.raises(mj.InputError, match=r"give its \.params"):
            function(bowl, given)
