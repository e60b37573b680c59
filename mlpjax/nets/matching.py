"""Which of a teacher's hidden units a student has learnt."""

import dataclasses

import numpy as np
import scipy

from mlpjax.base.errors import InputError
from mlpjax.base.precision import computing_in
from mlpjax.base.trees import record
from mlpjax.nets.alignment import as_matrices, can_flip
from mlpjax.nets.mlp import MLP, Layers, check_layers, student_of

NEGLIGIBLE = 1e-3
"""A unit is idle if its output varies this much less than that of the weakest teacher unit."""
TWINS = 1e-6
"""Units are twins if they are this close, for their length."""


@record
class Matching:
    """What became of each of a teacher's units. Units are numbered from 0.

    Attributes:
        states: for each teacher unit, `found` if one student unit copies it, `doubled` if several
            do, `averaged` if a student unit lies between it and others, and otherwise `missed`.
        students: for each teacher unit, those student units.
        distances: how far the nearest student unit that is not idle is from it, over its length.
        shares: how much of its outgoing weight its copies carry together; 1 is all of it.
        idle: the student units with a constant output, or one that their twins cancel.
        stray: the student units that are in none of these lists.
    """

    states: tuple[str, ...]
    students: tuple[tuple[int, ...], ...]
    distances: np.ndarray
    shares: np.ndarray
    idle: tuple[int, ...]
    stray: tuple[int, ...]

    def __str__(self) -> str:
        names = ("found", "doubled", "averaged", "missed")
        counts = ", ".join(f"{self.states.count(name)} {name}" for name in names)
        spare = f"{len(self.idle)} idle, {len(self.stray)} stray"
        return f"Teacher units: {counts}. Student units: {spare}."


def match_units(
    teacher: MLP, teacher_params: Layers, params: Layers, tolerance: float = 0.25
) -> Matching:
    """Match a student's hidden units to its teacher's, by their incoming weights and biases.

    Units are compared up to the net's symmetries: the scale of a ReLU, and the sign of a tanh.

    Args:
        teacher: an MLP with one hidden layer, whose inputs are about standard normal.
        teacher_params: its weights.
        params: those of one student: the same kind of net, of any width.
        tolerance: how far a copy may be from a teacher unit, as a share of the way to the next
            teacher unit, or to one at right angles if that is nearer.
    """
    if not (isinstance(teacher, MLP) and len(teacher.sizes) == 3):
        raise InputError(f"A teacher is an MLP with one hidden layer, not {teacher!r:.120}.")
    if not 0 < tolerance <= 0.5:
        raise InputError(f"tolerance must be above 0 and at most 0.5, not {tolerance!r}.")
    check_layers(teacher, teacher_params)
    student_of(teacher, params)
    goal, units = _units(teacher, teacher_params), _units(teacher, params)

    gaps = _offsets(teacher, goal, goal)[0]
    np.fill_diagonal(gaps, _right_angles(goal))
    if (gaps < TWINS).any() or not _strengths(teacher, goal).all():
        raise InputError("Matching needs a teacher whose units all differ, and none of them idle.")
    idle = _strengths(teacher, units) < NEGLIGIBLE * _strengths(teacher, goal).min()
    offsets, signs = _offsets(teacher, goal, units)
    offsets[:, idle] = np.inf
    copies = offsets < tolerance * gaps.min(axis=1, keepdims=True)

    states = [("missed", "found", "doubled")[min(count, 2)] for count in copies.sum(axis=1)]
    students, lost = copies.copy(), np.flatnonzero(~copies.any(axis=1))
    for unit in np.flatnonzero(~idle & ~copies.any(axis=0)):
        nearest = lost[np.argsort(offsets[lost, unit])]
        candidates = goal.incoming[nearest] * signs[nearest, unit, None]
        for averaged in nearest[: _mixed(candidates, units.incoming[unit], tolerance)]:
            states[averaged], students[averaged, unit] = "averaged", True

    carried = (copies * signs) @ units.outgoing
    return Matching(
        states=tuple(states),
        students=tuple(map(_numbers, students)),
        distances=offsets.min(axis=1),
        shares=np.sum(carried * goal.outgoing, axis=1) / np.sum(goal.outgoing**2, axis=1),
        idle=_numbers(idle),
        stray=_numbers(~idle & ~students.any(axis=0)),
    )


@dataclasses.dataclass(frozen=True)
class _Units:
    """A row for each hidden unit: its bias and incoming weights, and its outgoing weights."""

    incoming: np.ndarray
    outgoing: np.ndarray


def _units(net: MLP, params: Layers) -> _Units:
    """With incoming weights of length 1, if the activation lets them be scaled."""
    first, last = as_matrices(params)
    if not (np.isfinite(first).all() and np.isfinite(last).all()):
        raise InputError("Matching needs finite weights; leave out the runs that diverged.")
    lengths = np.linalg.norm(first, axis=0)[:, None]
    scales = np.where(lengths > 0, lengths, 1) if net.hidden.homogeneous else 1
    return _Units(first.T / scales, last[1:] * scales)


def _offsets(net: MLP, these: _Units, those: _Units) -> tuple[np.ndarray, np.ndarray]:
    """From each of these to each of those: the distance over its length, and the nearer sign."""
    signs = np.where(can_flip(net) & (these.incoming @ those.incoming.T < 0), -1, 1)
    apart = these.incoming[:, None] - signs[:, :, None] * those.incoming
    lengths = np.linalg.norm(these.incoming, axis=1, keepdims=True)
    return np.linalg.norm(apart, axis=2) / np.where(lengths > 0, lengths, 1), signs


def _right_angles(units: _Units) -> np.ndarray:
    """The offset of each unit from one with the same bias, and weights at right angles."""
    weights, lengths = (np.linalg.norm(units.incoming[:, first:], axis=1) for first in (1, 0))
    return np.sqrt(2) * weights / np.where(lengths > 0, lengths, 1)


def _strengths(net: MLP, units: _Units) -> np.ndarray:
    """The standard deviation of what each unit adds to the output, together with its twins."""
    z = scipy.special.ndtri(np.linspace(0.001, 0.999, 500))
    u = units.incoming[:, :1] + np.linalg.norm(units.incoming[:, 1:], axis=1)[:, None] * z
    with computing_in("float64"):
        values = np.asarray(net.hidden(u))
    offsets, signs = _offsets(net, units, units)
    together = ((offsets < TWINS) * signs) @ units.outgoing
    outgoing = np.linalg.norm([units.outgoing, together], axis=2).min(axis=0)
    return np.std(values - values[:, :1], axis=1) * outgoing


def _mixed(candidates: np.ndarray, unit: np.ndarray, tolerance: float) -> int:
    """How many of the first rows it takes to make the unit, in comparable shares; or else 0."""
    length = np.linalg.norm(unit)
    for count in range(2, len(candidates) + 1):
        shares = np.linalg.lstsq(candidates[:count].T, unit)[0]
        miss = np.linalg.norm(shares @ candidates[:count] - unit)
        # A unit that is much longer than all of them lies beyond them, and not between.
        between = length <= (1 + tolerance) * np.linalg.norm(candidates[:count], axis=1).max()
        if between and miss <= tolerance * length and shares.min() > tolerance * shares.max():
            return count
    return 0


def _numbers(chosen: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(chosen).tolist())
