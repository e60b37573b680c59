"""Lines and planes in weight space, along which a loss can be drawn."""

from collections.abc import Sequence

import jax
import numpy as np

from mlpjax.base.errors import InputError
from mlpjax.base.models import pick, weights_of
from mlpjax.base.trees import Tree, record
from mlpjax.landscape.surface import as_rows, as_tree, as_vector, require_one_surface, surface_of
from mlpjax.landscape.views.eigenvalues import estimate_spectrum, spectrum
from mlpjax.problem import Problem

LARGEST_EXACT = 2000
"""Beyond this many parameters, the two extreme eigenvectors come from Lanczos."""


@record
class Plane:
    """The points origin + Σ cᵢ·axes[i]. With one axis it is a line.

    Attributes:
        origin: weights, in their own structure.
        axes: a flat vector in each row.
        labels: what each axis is.
    """

    origin: Tree
    axes: np.ndarray
    labels: tuple[str, ...]

    def at(self, coordinates: Sequence[float] | np.ndarray) -> Tree:
        """The weights at these coordinates; a population, if they have a leading axis."""
        return as_tree(self.origin, as_vector(self.origin) + np.asarray(coordinates) @ self.axes)

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For flat vectors, the coordinates of the plane's nearest points, and the distances."""
        if rows.shape[-1] != self.axes.shape[1]:
            raise InputError(
                f"The plane has {self.axes.shape[1]} parameters, but the path {rows.shape[-1]}."
            )
        offsets = rows - as_vector(self.origin)
        coordinates = offsets @ np.linalg.pinv(self.axes)
        return coordinates, np.linalg.norm(offsets - coordinates @ self.axes, axis=-1)


def random_plane(params: Tree, dimensions: int = 2, seed: int = 0) -> Plane:
    """Random directions, in which each unit's part is as long as its own incoming weights.

    That is the filter normalisation of Li et al. (2018). A unit's bias counts as a weight. Units
    are known in a dense layer laid out as an `MLP`'s. Any other array is scaled as a whole.
    """
    if dimensions not in (1, 2):
        raise InputError(f"dimensions must be 1 or 2, not {dimensions!r}.")
    params, rng = _origin(params), np.random.default_rng(seed)

    def draw(part: Tree) -> Tree:
        noise = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), part)
        factors = _unit_lengths(part) / _unit_lengths(noise)
        return jax.tree.map(lambda leaf: leaf * factors, noise)

    weights = weights_of(params)
    axes = [
        as_vector(jax.tree.map(draw, weights, is_leaf=_is_dense_layer)) for _ in range(dimensions)
    ]
    labels = tuple(f"random direction {number + 1}" for number in range(dimensions))
    return Plane(params, np.array(axes), labels)


def eigen_plane(problem: Problem, params: Tree, which: Sequence[int] = (0, -1)) -> Plane:
    """Along eigenvectors of the Hessian, counted from the smallest eigenvalue; −1 is the last."""
    columns = surface_of(problem, params).columns
    size = len(columns)
    listed = np.shape(which) in ((1,), (2,)) and np.asarray(which).dtype.kind in "iu"
    if not listed or not all(-size <= place < size for place in which):
        raise InputError(
            f"which must list one or two of the {size} eigenvectors, as (0,) does, not {which!r}."
        )
    if size > LARGEST_EXACT and set(which) <= {0, -1}:
        found = estimate_spectrum(problem, params, probes=2)
        values, vectors = np.array([found.smallest, found.largest]), found.extremes
    else:
        exact = spectrum(problem, params)
        values, vectors = exact.values, exact.vectors.T
    labels = tuple(f"eigenvector with λ = {values[place]:.3g}" for place in which)
    axes = np.zeros((len(which), len(as_vector(params))))
    axes[:, columns] = vectors[list(which)]
    return Plane(_origin(params), axes, labels)


def principal_plane(path: Tree) -> Plane:
    """The plane through the end of a path that lies closest to it. `path` is a population."""
    rows = as_rows(path)
    if min(rows.shape) < 2 or not np.isfinite(rows).all() or not np.ptp(rows, axis=0).any():
        raise InputError("A principal plane needs a finite path that moves, in 2 or more weights.")
    _, sizes, axes = np.linalg.svd(rows - rows[-1], full_matrices=False)
    shares = sizes**2 / np.sum(sizes**2)
    labels = tuple(f"principal direction {i + 1} ({shares[i]:.0%} of the path)" for i in (0, 1))
    return Plane(_origin(pick(path, -1)), axes[:2], labels)


def plane_through(first: Tree, second: Tree, third: Tree | None = None) -> Plane:
    """The plane through three nets, or the line through two. Coordinates are distances."""
    nets = [net for net in (first, second, third) if net is not None]
    start, *others = map(as_vector, nets)
    if any(len(other) != len(start) for other in others):
        raise InputError("The nets differ in size, so no plane goes through them.")
    require_one_surface(*nets)
    offsets = np.array(others) - start
    basis, triangle = np.linalg.qr(offsets.T)
    heights = np.diag(triangle)
    if len(heights) < len(others) or not np.all(np.abs(heights) > 1e-12 * np.abs(offsets).max()):
        raise InputError("The nets coincide or lie on one line, so they span no plane.")
    labels = ("towards the second net", "across, towards the third")[: len(others)]
    return Plane(_origin(first), basis.T * np.sign(heights)[:, None], labels)


def _origin(model: Tree) -> Tree:
    """A model with its weights as float64 NumPy arrays."""
    return as_tree(model, as_vector(model))


def _is_dense_layer(node: Tree) -> bool:
    """Whether a node has a matrix with a column for each unit, and at most their biases too."""
    if not isinstance(node, dict):
        return False
    shapes = {name: getattr(leaf, "shape", ()) for name, leaf in node.items()}
    kernel = shapes.pop("kernel", ())
    return len(kernel) == 2 and shapes in ({}, {"bias": kernel[1:]})


def _unit_lengths(part: Tree) -> np.ndarray:
    """The length of each unit's weights in a dense layer, or that of any other array."""
    if _is_dense_layer(part):
        return np.linalg.norm(np.vstack(list(part.values())), axis=0)
    return np.linalg.norm(np.ravel(part))  # type: ignore[return-value]
