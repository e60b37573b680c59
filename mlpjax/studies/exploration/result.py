"""What an exploration stores."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from mlpjax.base.trees import Tree, record
from mlpjax.curvature import SpectrumEstimate
from mlpjax.landscape import (
    OTHER_ENDS,
    Atlas,
    Barrier,
    Basins,
    CriticalPoint,
    IdleUnit,
    Shadow,
    Slice,
    TransitionPath,
    Verdict,
)
from mlpjax.studies.exploration import findings
from mlpjax.studies.exploration.proving import proof_state
from mlpjax.studies.metadata import plain


@record
class Descents:
    """One method's runs from the common starts.

    Attributes:
        loss, status, params: how and where each run ended.
        path: the weights of the first run, in rows.
        history: that run's `step` and `loss` at each row.
    """

    loss: np.ndarray
    status: np.ndarray
    params: Tree
    path: np.ndarray
    history: dict[str, np.ndarray]


@record
class View:
    """A slice, the paths that are drawn on it, and named points that lie in it."""

    grid: Slice
    shadows: dict[str, Shadow]
    marks: dict[str, np.ndarray]


@record
class Centre:
    """The lowest point that was found, and its curvature. A large net has no verdict."""

    params: Tree
    loss: float
    verdict: Verdict | None
    estimate: SpectrumEstimate
    idle: tuple[IdleUnit, ...]


@record
class Exploration:
    """A landscape as `explore` mapped it. Without a census, `atlas` is None.

    Attributes:
        idle: the idle units of each of the atlas's minima.
        basins, maps: by method, where the common starts end, and where those on a plane do.
        sharpness: by method, the Hessian's extremes along the first run.
        views: slices, by the name of their plane.
        barriers: between pairs of separately trained nets.
        verdicts: by method, on the end of each run, unless the net is too large.
        proofs: on request, the JSON of `write_proofs`: the proved points, the net and the data.
        transition: without a census, a chain of saddles between two trained nets.
    """

    settings: dict[str, Any]
    subject: dict[str, Any]
    provenance: dict[str, Any]
    left_out: list[str]
    descents: dict[str, Descents]
    atlas: Atlas | None
    idle: list[tuple[IdleUnit, ...]]
    basins: dict[str, Basins]
    maps: dict[str, Basins]
    centre: Centre
    sharpness: dict[str, dict[str, np.ndarray]]
    views: dict[str, View]
    barriers: list[Barrier]
    verdicts: dict[str, list[Verdict]] = dataclasses.field(default_factory=dict)
    proofs: str | None = None
    transition: TransitionPath | None = None

    def summary(self) -> dict[str, Any]:
        """The results in a form that JSON can hold. Minima are numbered from 1, lowest first.

        `points` has every critical point, with its `proof`: `proved`, `failed`, `singular` if it
        has a zero eigenvalue, `not covered` if `certify` cannot take this problem, or `not tried`.
        `minima` adds the `barrier` on the way to the lowest, and `saddles`, for those of index 1,
        their `joins`, `sides` and `barriers`. `census` counts the searches, estimates what is
        `missing`, and has the `morse_sum`. `methods` says where each one's runs ended, `lowest`
        describes the lowest point, and `barriers` has heights `before` and `after` alignment.
        `transition` has the losses along that chain, and its `barrier`, an upper bound. `finding`
        and `left_out` are sentences.
        """
        estimate, verdict = self.centre.estimate, self.centre.verdict
        curvature = {
            name + part: getattr(estimate, name + part)
            for name in ("smallest", "largest", "trace")
            for part in ("", "_error")
        }
        if verdict is not None:
            values = verdict.eigenvalues
            exact = {"smallest": values[0], "largest": values[-1], "trace": values.sum()}
            curvature = dict.fromkeys(curvature, 0.0) | exact
        summary = {part: self.subject[part] for part in ("data", "net")} | self._landscape()
        summary |= {
            "settings": self.settings,
            "lowest": {"loss": self.centre.loss, "kind": verdict and verdict.kind} | curvature,
            "methods": {name: self._method(name) for name in self.descents},
            "barriers": [
                {"before": b.heights[0], "after": b.heights[1], "distances": b.distances}
                for b in self.barriers
            ],
            "transition": self.transition and _transition(self.transition),
            "left_out": self.left_out,
        }
        summary["lowest"]["idle_units"] = findings.idle_phrases(self.centre.idle)
        summary = plain(summary)
        return summary | {"finding": findings.finding(summary)}

    def _landscape(self) -> dict[str, Any]:
        if self.atlas is None:
            return {"points": [], "minima": [], "saddles": [], "census": None}
        atlas, census = self.atlas, self.atlas.census
        passes = atlas.passes() if atlas.minima else np.zeros(0)
        return {
            "points": [_point(point) for point in census],
            "minima": [
                _point(point)
                | {"smallest": point.eigenvalues[0], "largest": point.eigenvalues[-1]}
                | {"barrier": height - point.loss, "idle_units": findings.idle_phrases(idle)}
                for point, height, idle in zip(atlas.minima, passes, self.idle, strict=True)
            ],
            "saddles": [
                _point(point)
                | {"smallest": point.eigenvalues[0], "barriers": barriers, "sides": sides.tolist()}
                | {"joins": [None if number < 0 else number + 1 for number in joins]}
                for point, joins, sides, barriers in zip(
                    atlas.saddles, atlas.joins, atlas.sides, atlas.barriers, strict=True
                )
            ],
            "census": {
                "searches": census.searches,
                "outcomes": census.outcomes,
                "morse_sum": census.morse_sum,
                "coverage": census.coverage,
                "estimated_total": census.estimated_total,
                "missing": dict(zip(("minima", "saddles"), atlas.missing, strict=True)),
            },
        }

    def _method(self, name: str) -> dict[str, Any]:
        descents = self.descents[name]
        losses = np.where(descents.status == "diverged", np.inf, descents.loss)
        shares = self.basins[name].shares if name in self.basins else {}
        verdicts = self.verdicts.get(name, ())
        escapes = Counter(p for v in verdicts for p in findings.escape_phrases(v.escapes))
        return {
            "runs": len(losses),
            "chosen": self.subject.get("tuned", {}).get(name),
            "train_loss": np.median(losses),
            "best_loss": losses.min(),
            "statuses": dict(Counter(descents.status.tolist()).most_common()),
            "ends": {OTHER_ENDS.get(end, f"minimum {end + 1}"): s for end, s in shares.items()},
            "verdicts": dict(Counter(map(_ending, verdicts)).most_common()),
            "escapes": dict(escapes.most_common()),
        }


def _point(point: CriticalPoint) -> dict[str, Any]:
    names = ("kind", "loss", "index", "count", "sightings", "nullity", "forced_nullity", "family")
    return {name: getattr(point, name) for name in names} | {
        "proof": proof_state(point),
        "radius": point.proof and point.proof.radius,
        "reason": (point.proof and point.proof.reason) or None,
    }


def _transition(path: TransitionPath) -> dict[str, Any]:
    return {
        "connected": path.connected,
        "barrier": path.barrier,
        "minima": [point.loss for point in path.minima],
        "saddles": [point.loss for point in path.saddles],
    }


def _ending(verdict: Verdict) -> str:
    """A run's verdict, with those nearly at a minimum apart from the other `not_stationary`."""
    return verdict.kind if verdict.excess_loss is None else "near_minimum"
