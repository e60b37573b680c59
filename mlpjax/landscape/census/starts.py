"""Good starts for new searches, made from the points that earlier ones found."""

import numpy as np

from mlpjax.landscape.census.catalogue import Catalogue, Entry
from mlpjax.landscape.points.finders import ANY_INDEX
from mlpjax.landscape.points.searches import Searcher
from mlpjax.landscape.surface import as_vector
from mlpjax.nets.alignment import as_layers, as_matrices


def along_paths(
    searcher: Searcher, starts: np.ndarray, steps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A point on the descent from each start, which took so many steps.

    Training paths pass close to saddles. Fresh weights mostly do not.
    """
    partway = steps ** rng.uniform(size=len(starts))
    return searcher.follow(starts, 0, partway.astype(int)).w


def as_parents(starts: np.ndarray) -> np.ndarray:
    """The numbers by which a catalogue knows the caller's starts."""
    return -1 - np.arange(len(starts))


def choose_parents(
    catalogue: Catalogue, index: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """The numbers of entries to start from, in a search for points of one index or of any.

    A point lies between those whose index differs by one, so the three nearest indices take equal
    shares. Within each, the points seldom found lie where the search has seldom been.
    """
    entries = catalogue.entries
    arrivals = np.array([e.origins.total() - e.origins[n] for n, e in enumerate(entries)])
    weights = 1 / (2 + arrivals)
    if index != ANY_INDEX:
        indices = np.array([entry.verdict.index for entry in entries])
        distances = np.abs(indices - index)
        weights /= np.bincount(indices, weights)[indices]
        weights[distances > max(distances.min(), 1)] = 0
    return rng.choice(len(entries), count, p=weights / weights.sum())


def step_off(
    searcher: Searcher, parent: Entry, share: float, rng: np.random.Generator
) -> np.ndarray:
    """A point this share of its length from a critical point, mostly along soft eigenvectors.

    Each eigenvector's share goes as a power of |λ|, between −1/2, with which all change the loss
    alike, and −1, with which all change the gradient alike. Flat ones count as the softest others.
    """
    sizes = np.abs(parent.verdict.eigenvalues)
    firm = sizes[sizes > parent.verdict.threshold]
    stiffness = np.maximum(sizes, firm.min() if len(firm) else 1)
    direction = parent.vectors @ (rng.normal(size=len(sizes)) / stiffness ** rng.uniform(0.5, 1))
    size = max(float(np.linalg.norm(parent.w)), searcher.length)
    return parent.w + size * share * direction / np.linalg.norm(direction)


def rewire(searcher: Searcher, parent: Entry, rng: np.random.Generator) -> np.ndarray:
    """A net with one unit silenced, drawn anew, or replaced by half of another.

    Gradients keep a silent unit silent and twins alike, so these starts find the critical points
    of smaller nets, which are critical in this one too.
    """
    net = searcher.surface.net
    if net is None or len(net.sizes) == 2:
        return step_off(searcher, parent, rng.uniform(), rng)
    layers = as_matrices(searcher.surface.tree(parent.w))
    depth = rng.integers(len(layers) - 1)
    incoming, outgoing = layers[depth].T, layers[depth + 1][1:]
    unit, other = rng.permutation(len(incoming))[[0, -1]]
    move = rng.choice(["silence", "redraw", "split"])
    if move == "split" and unit != other:
        # Weight decay is least when twins share equally; without it every share is as good.
        share = 0.5 if searcher.surface.rigid else rng.uniform(-0.5, 1.5)
        incoming[unit], outgoing[unit] = incoming[other], (1 - share) * outgoing[other]
        outgoing[other] *= share
    else:
        size = 0 if move == "silence" else searcher.length / len(parent.w) ** 0.5
        incoming[unit] = 2 * size * rng.normal(size=incoming.shape[1])
        outgoing[unit] = size * rng.normal(size=outgoing.shape[1])
    return as_vector(as_layers(net, layers))
