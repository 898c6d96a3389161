"""Disjoint groups of at least k rows, and a tree that finds the group of any other row."""

from array import array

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


def _threshold(below: float, above: float) -> float:
    """A value, halfway if there is one, that ``above`` reaches and ``below`` does not."""
    halfway = below / 2 + above / 2
    return halfway if below < halfway <= above else above


class Partition:
    """A k-d tree over distinct rows. Each cut halves a cell along the feature whose ranks vary most.

    Equal values stay on one side, so every row leads to its own group. A cut can therefore leave a cell of
    fewer than ``k`` rows, which joins the cells that follow it.

    Args:
        rows: At least ``k`` rows, of which no two are equal. A float64 must hold each value exactly.
        k: The least size of a group.

    Attributes:
        groups: The indices of each group's rows.
    """

    def __init__(self, rows: Array, k: int) -> None:
        self.groups: list[Array] = []
        # Plain arrays stay in the CPU's cache, where a tree of objects would not.
        self._features = array("i")
        self._thresholds = array("d")
        # Place 0 holds the root, and places 2c + 1 and 2c + 2 the children of the cut c.
        # Each is the index of a further cut, or ~g for the group g.
        self._nodes = array("i", [0])
        self._grow(rows, k)

    def _grow(self, rows: Array, k: int) -> None:
        """Make the cuts and the groups."""
        varying = np.flatnonzero(rows.min(axis=0) != rows.max(axis=0))
        ranks = _ranks(rows[:, varying])
        # Each cell comes with its place among the nodes.
        cells = [(np.arange(len(rows)), 0)]
        ungrouped: list[int] = []
        while cells:
            members, place = cells.pop()
            if len(members) < 2 * k:
                self._nodes[place] = ~len(self.groups)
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
            cut = len(self._features)
            self._nodes[place] = cut
            self._nodes.extend([0, 0])
            self._features.append(feature)
            self._thresholds.append(_threshold(float(values[position - 1]), float(values[position])))
            halves = [(members[:position], 2 * cut + 1), (members[position:], 2 * cut + 2)]
            # The larger half has k rows or more. It is visited last, so that no rows are left ungrouped.
            cells += sorted(halves, key=lambda half: len(half[0]), reverse=True)

    def group_of(self, row: Array) -> int:
        """The group of one row, which may have any shape."""
        features = self._features
        thresholds = self._thresholds
        nodes = self._nodes
        value_at = row.item
        node = nodes[0]
        while node >= 0:
            is_above = value_at(features[node]) >= thresholds[node]
            node = nodes[2 * node + 2] if is_above else nodes[2 * node + 1]
        return ~node

    def groups_of(self, rows: Array) -> Array:
        """The group of each flat row."""
        if len(rows) < _FEW_ROWS:
            return np.array([self.group_of(row) for row in rows], np.intp)
        features = np.asarray(self._features)
        thresholds = np.asarray(self._thresholds)
        nodes = np.asarray(self._nodes)
        reached = np.full(len(rows), nodes[0], np.intp)
        while (walking := np.flatnonzero(reached >= 0)).size:
            cuts = reached[walking]
            is_above = rows[walking, features[cuts]] >= thresholds[cuts]
            reached[walking] = nodes[2 * cuts + 1 + is_above]
        return ~reached
