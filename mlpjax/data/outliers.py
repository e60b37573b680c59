"""Wild values: far from the rest, explained by no other column, and enough to spoil a fit.

Such a value may be a slipped decimal point or a discovery, and only the user knows which. So this
module finds them and says where they are. It never leaves a row out.
"""

import shlex

import numpy as np
import scipy

from mlpjax.base.errors import InputError
from mlpjax.data.encoding import mean_and_scale
from mlpjax.data.roles import gap_marker
from mlpjax.data.table import Column, Table
from mlpjax.data.words import listing, numbered

FEWEST_ORDINARY = 8  # fewer values do not show what is ordinary
TAIL = 20  # the values from which a tail's length is estimated
SURPRISE = 5  # a tail leaves a gap that counts as far once in e⁵, or 150, tables
LEAST_RATIO = 2  # however short the tail, a far value is twice as far out as those below it
FEW_LEVELS = 40  # values such as 1, 2, 5, 20 have no tail, so they need this ratio over their count
SKEW = 100  # a skewed column has many values far out, so each 1% of the rows adds 1 to the ratio
APART = 3  # a net tells rows apart at no cost with this many standard deviations between them
COMMONER = 4  # a chance split may make far values a little commoner in a leaf, but not this much
MOST_LEAVES = 64  # a larger tree is slow to grow, and nearly all of it is pruned
NEIGHBOURS = 8  # the rows around one on a grid in two dimensions
HARMFUL_WIDENING = {"target": 1.05, "input": 2.0}
"""Of a column's standard deviation. A net chases a far target, but a far input only squeezes the
others together when it is standardised."""
MOST_LISTED = 1000  # more lines would not fit in a command


def refuse_wild_values(table: Table) -> None:
    """Stop at wild values, with the options that keep them and that leave them out."""
    if not (wild := wild_values(table)):
        return
    keep = " ".join(f"--keep {shlex.quote(column.name)}" for column in wild)
    lines = lines_of(table, wild)
    skip = f"--skip-lines {','.join(map(str, lines[:MOST_LISTED]))}"
    if len(lines) > MOST_LISTED:
        skip += f" for the first {MOST_LISTED:,}"
    for marker in sorted(filter(None, set(map(gap_marker, wild)))):
        skip = f"--missing {marker:.10g} if that marks a gap, or {skip}"  # the lines may be many
    if all(column.role == "input" for column in wild):
        keep += ", or --drop for a column of no use"
    raise InputError(
        f"{where_they_are(table, wild)} If such values are right, give {keep}. "
        f"If not, mend them or give {skip}."
    )


def where_they_are(table: Table, wild: dict[Column, np.ndarray]) -> str:
    """A sentence that names the columns and the lines."""
    return (
        f"In {numbered(table.unit, lines_of(table, wild))}, a value of "
        f"{listing(column.name for column in wild)} is so far from the others that it would spoil "
        "the fit, and no other column explains it."
    )


def lines_of(table: Table, wild: dict[Column, np.ndarray]) -> list[int]:
    """The numbers by which the user knows the rows with wild values."""
    rows = np.flatnonzero(np.any(list(wild.values()), axis=0))
    return (rows + 1 if table.lines is None else table.lines[rows]).tolist()


def wild_values(table: Table) -> dict[Column, np.ndarray]:
    """The columns that have wild values, each with a mask of those rows."""
    inputs, targets, weights = table.input_columns, table.target_columns, table.weights
    far, found = {}, {}
    for columns in (targets, inputs):
        for column in columns:
            if column.kind != "category" and column.name not in table.kept:
                counted = np.where(weights > 0, column.values, np.nan)
                far[column] = beyond_the_tail(counted, len(columns))
    far = {column: rows for column, rows in far.items() if rows.any()}
    # A row in the wrong unit has several far inputs, which must not vouch for each other.
    witnesses = {"target": inputs, "input": targets + [c for c in inputs if c not in far]}

    def spoils(column: Column, wild: np.ndarray) -> bool:
        ordinary = ~far[column] & ~np.isnan(column.values) & (weights > 0)
        with_them, without = (
            mean_and_scale(column.values[rows], weights[rows])[1]
            for rows in (ordinary | wild, ordinary)
        )
        return with_them > HARMFUL_WIDENING[column.role] * without

    for column, rows in far.items():
        if spoils(column, rows):
            # A failed sensor writes -999 in every column, which is no explanation.
            marked = column.values == gap_marker(column)
            wild = rows & (marked | ~explained(column, rows, witnesses[column.role]))
            if spoils(column, wild):
                found[column] = wild
    return found


def beyond_the_tail(values: np.ndarray, columns: int = 1) -> np.ndarray:
    """The values, up to half of them, that the tail below them is unlikely to reach.

    In a tail with Hill's index ξ, the log of the ratio between its last two values is exponential
    with mean ξ. So a long tail, such as that of incomes, needs a far wider gap than a short one.
    The tail is tried without its largest value, without its two largest, and so on. Three quarters
    of those left out must be beyond the gap, so that a few stragglers cannot bridge it.
    """
    filled = values[~np.isnan(values)]
    distances = np.abs(values - np.median(filled)) if len(filled) else values
    levels, counts = (a[::-1] for a in np.unique(distances[distances > 0], return_counts=True))
    logs, rows_above, rows = np.log(levels), np.cumsum(counts), counts.sum()
    above = 1 + np.flatnonzero(rows_above <= min(rows / 2, rows - FEWEST_ORDINARY))
    below = len(levels) - above
    length, sums = np.minimum(TAIL, below // 3 + 1), np.append(0, np.cumsum(logs))
    index = (sums[above + length] - sums[above]) / length - logs[above + length - 1]
    least = LEAST_RATIO + np.maximum(FEW_LEVELS / below, SKEW * rows_above[above - 1] / rows)
    limits = logs[above] + np.maximum(np.log(least), (SURPRISE + np.log(columns)) * index)
    limit = limits[logs[3 * above // 4] > limits].min(initial=np.inf)
    return distances >= levels[logs > limit].min(initial=np.inf)


def explained(column: Column, far: np.ndarray, witnesses: list[Column]) -> np.ndarray:
    """Which of the far rows the other columns single out.

    A decision tree looks for them, and a branch is kept only if it saves more bits than it takes
    to state. A far target must be the rule in its leaf. For a far input it is enough to be
    much commoner there, as huge payments are among frauds.
    """
    from sklearn.tree import DecisionTreeClassifier

    ranks = np.column_stack([np.unique(c.values, return_inverse=True)[1] for c in witnesses])
    cost = np.log2(ranks.size) / len(far)  # the bits that state a column and a cut
    size = {"max_leaf_nodes": MOST_LEAVES, "min_samples_leaf": 2, "ccp_alpha": cost}
    tree = DecisionTreeClassifier(criterion="entropy", random_state=0, **size).fit(ranks, far)
    least = 0.5 if column.role == "target" else min(0.5, COMMONER * far.mean())
    found = far & (tree.predict_proba(ranks)[:, 1] > least)
    if found.any() and (rest := far & ~found).any():  # a leaf is a box, but a peak is round
        points = (ranks / ranks.max(axis=0).clip(min=1))[:, tree.feature_importances_ > 0]
        nearest = scipy.spatial.KDTree(points).query(points[rest], NEIGHBOURS)[1]
        found[rest] = found[nearest].any(axis=1)
    return found | np.any([stands_apart(witness, ~far) for witness in witnesses], axis=0)


def stands_apart(column: Column, ordinary: np.ndarray) -> np.ndarray:
    """Which rows have a label, a flag or a size that no ordinary row comes near."""
    usual = column.values[ordinary & ~np.isnan(column.values)]
    if column.kind == "category" or not len(usual):
        return ~np.isin(column.values, usual) & ~np.isnan(column.values)
    margin = APART * mean_and_scale(column.filled, np.ones_like(column.filled))[1]
    return (column.values < usual.min() - margin) | (column.values > usual.max() + margin)
