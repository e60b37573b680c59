"""Proofs for the points that an exploration lists."""

import dataclasses
from collections.abc import Callable

from mlpjax.landscape import Atlas, CriticalPoint, certify_many
from mlpjax.landscape.proofs.files import proofs_text
from mlpjax.landscape.surface import as_vector
from mlpjax.problem import Problem

SEARCHES_FOR_A_PROOF = 12
"""A proof costs about as much as five searches, so proofs stay a small share of a census."""
FEWEST_PROOFS = 100
BATCH = 25


def prove(problem: Problem, atlas: Atlas, progress: Callable[[float], None]) -> Atlas:
    """The atlas with its points' proofs.

    If there are too many points, the minima go first, and then the lowest indices and losses.
    """
    isolated = sorted(filter(is_isolated, atlas.census), key=lambda point: point.index)
    chosen = isolated[: max(atlas.census.searches // SEARCHES_FOR_A_PROOF, FEWEST_PROOFS)]
    proofs = []
    for start in range(0, len(chosen), BATCH):
        proofs += certify_many(problem, [point.params for point in chosen[start : start + BATCH]])
        progress(len(proofs) / len(chosen))

    # A stored atlas holds each minimum twice, so a point is known by its weights.
    by_weights = {_key(point): proof for point, proof in zip(chosen, proofs, strict=True)}

    def marked(points: tuple[CriticalPoint, ...]) -> tuple[CriticalPoint, ...]:
        return tuple(dataclasses.replace(p, proof=by_weights.get(_key(p))) for p in points)

    census = dataclasses.replace(atlas.census, points=marked(atlas.census.points))
    return dataclasses.replace(
        atlas, minima=marked(atlas.minima), saddles=marked(atlas.saddles), census=census
    )


def file_of_proofs(problem: Problem, atlas: Atlas) -> str | None:
    """The text of `write_proofs` for the proved points, if there are any. It holds the data."""
    proofs = [point.proof for point in atlas.census if point.proof and point.proof.proved]
    return proofs_text(problem, proofs) if proofs else None


def is_isolated(point: CriticalPoint) -> bool:
    """Whether no eigenvalue is zero. Only then can a box hold exactly one critical point."""
    return point.kind != "degenerate" and not point.nullity


def proof_state(point: CriticalPoint) -> str:
    """`proved`, `failed`, `not covered`, `singular` or `not tried`."""
    if point.proof is None:
        return "not tried" if is_isolated(point) else "singular"
    if point.proof.proved:
        return "proved"
    # Without a centre no box was tested, since the problem itself is beyond the proofs.
    return "not covered" if point.proof.centre is None else "failed"


def _key(point: CriticalPoint) -> bytes:
    return as_vector(point.params).tobytes()
