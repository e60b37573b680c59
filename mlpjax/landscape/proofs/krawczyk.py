"""`certify`: Krawczyk's test on the gradient, which here gives the index too.

Let g be the gradient, B the box of radius r around c, and C = QΛ⁻¹Qᵀ for any real Q and diagonal Λ.
Suppose that in each row i, |Cg(c)|ᵢ + r·Σⱼ|I − CH|ᵢⱼ < r for every Hessian H in B. Then:

1. w → w − Cg(w) maps B into itself and contracts it, so it has exactly one fixed point there.
2. ‖I − CH‖ < 1, so C and Q are invertible, and the fixed points are the critical points.
3. The same holds for each (1 − t)C⁻¹ + tH with 0 ≤ t ≤ 1. These matrices are symmetric and
   invertible, so no eigenvalue changes sign between C⁻¹ and H. By Sylvester's law of inertia, H has
   as many negative eigenvalues as Λ.

Floats only suggest Q, Λ and r. A poor suggestion fails the test, which is made in balls.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from flint import arb, ctx

from mlpjax.base.trees import Tree, record
from mlpjax.engine import Run
from mlpjax.landscape.proofs.balls import as_balls, as_matrix, product
from mlpjax.landscape.proofs.enclosures import BallLoss
from mlpjax.landscape.proofs.statement import obstacle, statement_of
from mlpjax.landscape.surface import EPS, Surface, as_vector, surface_of
from mlpjax.nets.mlp import check_layers
from mlpjax.problem import Problem
from mlpjax.problem.base import require_problem

BITS = 96
LARGEST_RADIUS = 1e-6
POLISH_STEPS = 5
POLISH_REACH = 1e-2
"""A longer step of Newton's method might end at another critical point."""
MARGIN = 8
"""The test must pass with this much to spare, since `check_proofs.py` has wider balls."""


@record
class Proof:
    """What `certify` has proved of a point, or why it could not.

    Attributes:
        proved: whether the box holds exactly one critical point. If not, nothing is claimed.
        index: how many negative eigenvalues the Hessian has, everywhere in the box. None is zero,
            so index 0 is a strict local minimum.
        radius: the box reaches this far from the centre in each weight.
        reason: why there is no proof; empty if there is one.
        centre: the weights, as given or as polished; a vector in the order of `ravel_pytree`.
        subject: a digest of the problem that the proof is about.
    """

    proved: bool
    index: int | None = None
    radius: float | None = None
    reason: str = ""
    centre: Any = None
    subject: str = ""

    def __repr__(self) -> str:
        if self.proved:
            return f"Proof(proved=True, index={self.index}, radius={self.radius!r})"
        return f"Proof(proved=False, reason={self.reason!r})"


def certify(problem: Problem, params: Tree, *, polish: bool = False) -> Proof:
    """Prove that a tiny box around these weights holds exactly one critical point, and its index.

    The proof is made in ball arithmetic. It may fail, with a reason, but it is never wrong. Each
    float64 in the problem stands for its exact value, so `l2=0.1` is the float nearest to 0.1.
    A degenerate point is never proved, and that includes all of `cross_entropy` without decay.
    The limits are 500 parameters, and 5,000,000 for rows × parameters × the widest layer.

    Args:
        problem: from `supervised`, with an MLP, built-in smooth activations and a built-in loss.
        params: the weights, or a `Run`. The box around them has a radius of at most 1e-6.
        polish: whether to move the box first, by a few short steps of Newton's method. Training
            often ends too far away for a deep or ill-conditioned net, or in float32.
    """
    return certify_many(problem, [params], polish=polish)[0]


def certify_many(problem: Problem, points: Iterable[Tree], *, polish: bool = False) -> list[Proof]:
    """`certify` for each of a list of weights. The data are prepared once."""
    require_problem(problem)
    points = [point.params if isinstance(point, Run) else point for point in points]
    if (reason := obstacle(problem)) or not points:
        return [Proof(False, reason=str(reason)) for _ in points]
    statement = statement_of(problem)
    for params in points:
        check_layers(problem.net, params)  # type: ignore[attr-defined]
    surface = surface_of(problem, points[0])
    with ctx.workprec(BITS):
        loss = BallLoss(statement)
        return [_prove(surface, loss, as_vector(params), polish) for params in points]


def _polished(surface: Surface, loss: BallLoss, w: np.ndarray) -> np.ndarray:
    """The gradient in balls has more digits than that in floats, so the box can be smaller."""
    with contextlib.suppress(np.linalg.LinAlgError):
        for _ in range(POLISH_STEPS):
            step = np.linalg.solve(surface.hessian(w), loss.gradient(as_balls(w)).astype(float))
            if not 2 * EPS * np.abs(w).max() < np.abs(step).max() <= POLISH_REACH:
                break
            w = w - step
    return w


def _prove(surface: Surface, loss: BallLoss, centre: np.ndarray, polish: bool) -> Proof:
    centre = _polished(surface, loss, centre) if polish else centre
    advice = "" if polish else " Perhaps it needs polish=True."

    def failure(reason: str) -> Proof:
        return Proof(False, reason=reason, centre=centre)

    guess = surface.hessian(centre)
    if not (np.isfinite(centre).all() and np.isfinite(guess).all()):
        return failure("The weights or their Hessian hold NaN or infinity.")
    values, vectors = np.linalg.eigh(guess)
    least = np.abs(values).min()
    if least <= len(values) * EPS * np.abs(values).max():
        return failure("The Hessian is singular to rounding, so the point is degenerate.")
    q = as_balls(vectors)
    inverse = as_matrix(product(as_matrix(q / as_balls(values)), q.T))

    step = np.abs(product(inverse, loss.gradient(as_balls(centre))))
    length = np.max([float(ball.upper()) for ball in step])
    radius = float(max(2 * length, EPS * np.abs(centre).max(), EPS))
    if not radius <= LARGEST_RADIUS:
        return failure(
            f"Newton's step from these weights is {length:.1e} long, and a proof needs under "
            f"{LARGEST_RADIUS / 2:.0e}: they are not at a critical point, or it is degenerate."
            f"{advice if length <= POLISH_REACH else ''}"
        )

    error = as_balls(np.eye(len(centre))) - product(inverse, loss.hessian(as_balls(centre, radius)))
    reach = step + np.abs(error).sum(axis=1) * (MARGIN * arb(radius))
    if not all(ball < arb(radius) for ball in reach):  # true only if true of the whole ball
        return failure(
            f"The Hessian has an eigenvalue of size {least:.1e}, too small for a box of radius "
            f"{radius:.1e}: the point is nearly degenerate.{advice}"
        )
    return Proof(True, int(np.sum(values < 0)), radius, centre=centre, subject=loss.subject)
