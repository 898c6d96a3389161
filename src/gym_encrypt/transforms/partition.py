"""Disjoint groups of at least k rows, and a tree that finds the group of any other row."""

from typing import Any

import numpy as np

from gym_encrypt.transforms.base import Array

# So many rows of a cell choose the feature to cut, which bounds the work on pictures.
_SAMPLED_ROWS = 256
# Below so many rows, a walk in Python for each is quicker than NumPy's calls for all.
_FEW_ROWS = 48


def _ranks(rows: Array) -> Array:
    """Twice each value's middle rank in its column. Neither a unit nor an outlier changes it."""
    ranks = np.empty(rows.shape, np.min_scalar_type(2 * len(rows)))
    for feature, column in enumerate(rows.T):
        _, positions, counts = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, feature] = (2 * counts.cumsum() - counts)[positions]
    return ranks


def _cut_position(values: Array, k: int) -> int:
    """Where to cut sorted values: between two that differ, and near the middle multiple of ``k``."""
    allowed = np.flatnonzero(values[1:] != values[:-1]) + 1
    target = len(values) // (2 * k) * k
    return int(allowed[abs(allowed - target).argmin()])


def _threshold(below: Any, above: Any) -> Any:
    """A value of the same dtype, halfway if there is one, that ``above`` reaches and ``below`` does not."""
    if not isinstance(below, np.floating):
        return (int(below) + int(above) + 1) // 2
    halfway = below / 2 + above / 2
    return halfway if below < halfway <= above else above


class Partition:
    """A k-d tree over distinct rows. Each cut halves a cell along the feature whose ranks vary most.

    Equal values stay on one side, so every row leads to its own group. A cut can therefore leave a cell of
    fewer than ``k`` rows, which joins the cells that follow it.

    Args:
        rows: At least ``k`` rows, of which no two are equal.
        k: The least size of a group.

    Attributes:
        groups: The indices of each group's rows.
    """

    def __init__(self, rows: Array, k: int) -> None:
        self.groups: list[Array] = []
        # A cut's two children are the indices of further cuts, or ~g for the group g.
        self._cuts: list[tuple[int, Any, list[int]]] = []
        self._root = self._grow(rows, k)
        self._features = np.array([feature for feature, _, _ in self._cuts], np.intp)
        self._thresholds = np.array([threshold for _, threshold, _ in self._cuts], rows.dtype)
        self._children = np.array([children for _, _, children in self._cuts], np.intp)

    def _grow(self, rows: Array, k: int) -> int:
        """Make the cuts and the groups, and return the root."""
        varying = np.flatnonzero(rows.min(axis=0) != rows.max(axis=0))
        ranks = _ranks(rows[:, varying])
        root = [0]
        # Each cell comes with its parent's list of children, and its own place in that.
        cells = [(np.arange(len(rows)), root, 0)]
        ungrouped: list[int] = []
        while cells:
            members, siblings, side = cells.pop()
            if len(members) < 2 * k:
                siblings[side] = ~len(self.groups)
                ungrouped += members.tolist()
                if len(ungrouped) >= k:
                    self.groups.append(np.array(ungrouped))
                    ungrouped = []
                continue
            sample = members[:: len(members) // _SAMPLED_ROWS + 1]
            feature = int(varying[ranks[sample].var(axis=0).argmax()])
            members = members[rows[members, feature].argsort(kind="stable")]
            values = rows[members, feature]
            position = _cut_position(values, k)
            threshold = _threshold(values[position - 1], values[position])
            children = [0, 0]
            siblings[side] = len(self._cuts)
            self._cuts.append((feature, np.asarray(threshold).item(), children))
            halves = [(members[:position], children, 0), (members[position:], children, 1)]
            # The larger half has k rows or more. It is visited last, so that no rows are left ungrouped.
            cells += sorted(halves, key=lambda half: len(half[0]), reverse=True)
        return root[0]

    def group_of(self, row: Array) -> int:
        """The group of one row, which may have any shape."""
        cuts = self._cuts
        value_at = row.item
        node = self._root
        while node >= 0:
            feature, threshold, children = cuts[node]
            node = children[value_at(feature) >= threshold]
        return ~node

    def groups_of(self, rows: Array) -> Array:
        """The group of each flat row."""
        if len(rows) < _FEW_ROWS:
            return np.array([self.group_of(row) for row in rows], np.intp)
        nodes = np.full(len(rows), self._root)
        while (walking := np.flatnonzero(nodes >= 0)).size:
            cuts = nodes[walking]
            is_above = rows[walking, self._features[cuts]] >= self._thresholds[cuts]
            nodes[walking] = self._children[cuts, is_above.astype(np.intp)]
        return ~nodes
