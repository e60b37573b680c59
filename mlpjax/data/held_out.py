"""Which test rows give the headline where rows depend on each other, and how that is said."""

from typing import Any

import numpy as np
import scipy

from mlpjax.data.splits import Rows
from mlpjax.data.table import Table
from mlpjax.data.words import counted

KINDS = ("unseen", "scattered")
CLEAR_RATIO = 1.5  # a smaller ratio of two mean losses, 1.22 of two RMSEs, hardly matters
LEVEL = 0.1  # lenient, since missing a real difference flatters the model
UNSEEN = {
    "sweeps": "whole sweeps",
    "groups": "whole groups",
    "series": "unseen stretches of the series",
}


def headline(
    table: Table, rows: Rows, losses: np.ndarray
) -> tuple[np.ndarray, dict[str, Any] | None]:
    """Which test rows the headline is on, given each one's loss, and a summary's `held_out`."""
    every = np.ones(len(rows.test), bool)
    if not rows.dependence or rows.unseen.all():
        return every, None
    stated = bool(table.groups or table.times)
    apart = stated or clearly_differ(losses[rows.unseen], losses[~rows.unseen])
    about = {
        "dependence": rows.dependence,
        "stated": stated,
        "headline": "unseen" if apart else "all",
    }
    return rows.unseen if apart else every, about


def clearly_differ(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two sets of losses differ by a ratio that matters, and by Mann and Whitney's test."""
    low, high = sorted([a.mean(), b.mean()])
    return bool(high > CLEAR_RATIO * low and scipy.stats.mannwhitneyu(a, b).pvalue < LEVEL)


def headline_rows(count: int, held_out: dict[str, Any] | None) -> str:
    """`60 held-out rows`, and where they lie if they are not scattered."""
    rows = counted(count, "held-out row")
    if held_out and held_out["headline"] == "unseen":
        return f"{rows} in {UNSEEN[held_out['dependence']]}"
    return rows


def both_figures(held_out: dict[str, Any], unseen: str, scattered: str) -> str:
    """A sentence that puts the figure on scattered rows beside that on unseen ones."""
    where = UNSEEN[held_out["dependence"]]
    cause = "" if held_out["stated"] else "Neighbouring rows depend on each other. "
    if held_out["headline"] == "unseen":
        return f"{cause}Scattered rows, which lie between training rows, give {scattered}."
    return (
        f"{cause}Rows in {where} give {unseen} and scattered rows {scattered}: no clear difference."
    )
