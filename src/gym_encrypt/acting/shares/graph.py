"""A network in real numbers, built up from the operations of a model. It needs no torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gym_encrypt.acting.shares.plan import Activation, Kind
from gym_encrypt.transforms import Array, Floats


class Values(NamedTuple):
    """An array of a model's values, each of which is ``scale`` times a cell, plus ``shift``."""

    cells: Array
    scale: Floats
    shift: Floats

    @classmethod
    def of(cls, first: int, shape: Sequence[int]) -> Values:
        """The cells from ``first`` on, as they are."""
        return cls(first + np.arange(math.prod(shape)).reshape(shape), np.ones(shape), np.zeros(shape))

    @classmethod
    def constant(cls, numbers: Floats) -> Values:
        """Numbers that do not depend on the observation."""
        return cls(np.zeros(numbers.shape, np.int64), np.zeros(numbers.shape), numbers)

    def rearranged(self, how: Callable[[Array], Array]) -> Values:
        """The same values, moved about by ``how``."""
        return Values(*map(how, self))

    def affine(self, factor: Any = 1.0, term: Any = 0.0) -> Values:
        """The values times ``factor``, plus ``term``."""
        return Values(*np.broadcast_arrays(self.cells, self.scale * factor, self.shift * factor + term))

    def windows(
        self, size: Sequence[int], stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
    ) -> Values:
        """The windows over the last axes, which are padded with zeros, on new last axes."""
        axes = tuple(range(-len(size), 0))
        spans = [(length - 1) * gap + 1 for length, gap in zip(size, dilation, strict=True)]
        margins = [(0, 0)] * (self.cells.ndim - len(size)) + [(margin, margin) for margin in padding]
        steps: Any = [slice(None, None, step) for step in (*stride, *dilation)]
        return self.rearranged(lambda x: sliding_window_view(np.pad(x, margins), spans, axes)[..., *steps])


@dataclass(eq=False)
class Node:
    """One layer: each row of ``inputs`` times ``matrix``, plus ``bias``, and then the activation.

    A diagonal layer has one input in each row, and a pooling layer has a window. Neither has a matrix. The
    activations that clip do so at 1.
    """

    kind: Kind
    inputs: Values
    activation: Activation
    matrix: Floats = field(default_factory=lambda: np.ones((1, 1)))
    bias: Floats = field(default_factory=lambda: np.zeros(1))
    slope: float = 0.0
    first: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        """Its outputs, by row."""
        return len(self.inputs.cells), self.matrix.shape[1]

    @property
    def cells(self) -> Array:
        """The cells of its outputs."""
        return np.arange(self.first, self.first + math.prod(self.shape))


class Graph:
    """Collects layers. A step that only moves or scales values makes none."""

    def __init__(self, features: int) -> None:
        self.features = features
        self.nodes: list[Node] = []
        self._cells = 1 + features

    def _add(self, node: Node) -> Values:
        node.first = self._cells
        self._cells += math.prod(node.shape)
        self.nodes.append(node)
        return Values.of(node.first, node.shape)

    def linear(self, x: Values, matrix: Floats, bias: Any = 0.0) -> Values:
        """The last axis of ``x`` times ``matrix``."""
        rows = x.rearranged(lambda array: array.reshape(-1, len(matrix)))
        outputs = self._add(Node("matrix", rows, "rescale", matrix, np.zeros(matrix.shape[1])))
        return outputs.rearranged(lambda array: array.reshape(*x.cells.shape[:-1], -1)).affine(term=bias)

    def _source(self, x: Values) -> Node | None:
        """The layer that gives all of ``x``, if one does. Constants count with any."""
        cells = x.cells[x.cells > 0]
        sources = [node for node in self.nodes if cells.size and node.first <= cells.min()]
        return sources[-1] if sources and cells.max() <= sources[-1].cells[-1] else None

    def activate(self, x: Values, activation: Activation, slope: float = 0.0) -> Values:
        """Apply an activation. If ``x`` comes straight from a matrix, the two become one layer."""
        flat = x.rearranged(np.ravel)
        node = Node("diagonal", flat.rearranged(lambda array: array[:, None]), activation, slope=slope)
        order = np.arange(flat.cells.size)
        source = self._source(x)
        if source and source.kind == "matrix" and source.activation == "rescale":
            if source.shape[0] == 1:
                columns = np.maximum(flat.cells - source.first, 0)
                matrix = source.matrix[:, columns] * flat.scale
                node = Node("matrix", source.inputs, activation, matrix, flat.shift, slope)
            elif activation not in ("box", "choice") and np.array_equal(np.sort(flat.cells), source.cells):
                by_cell = flat.rearranged(lambda array: array[flat.cells.argsort()].reshape(source.shape))
                if (by_cell.scale == by_cell.scale[0]).all():
                    matrix = source.matrix * by_cell.scale[0]
                    node = Node("matrix", source.inputs, activation, matrix, by_cell.shift, slope)
                    order = flat.cells - source.first
        return self._add(node).rearranged(lambda array: array.ravel()[order].reshape(x.cells.shape))

    def clip(self, x: Values, low: Any, high: Any, activation: Activation = "clip") -> Values:
        """Clip each value to a finite range."""
        middle = (high + low) / 2
        half_width = (high - low) / 2
        inside = x.affine(term=-middle).affine(1 / np.where(half_width > 0, half_width, np.inf))
        return self.activate(inside, activation).affine(half_width, middle)

    def settle(self, x: Values) -> Values:
        """``x`` as the plain outputs of one layer, in units that are the same throughout a channel."""
        source = self._source(x)
        is_plain = (x.scale == 1).all() and not x.shift.any()
        if is_plain and source and source.activation in ("relu", "square", "clip", "tanh"):
            return x
        return self.activate(x, "rescale")

    def pool(self, windows: Values, kind: Kind, axes: int) -> Values:
        """The sum or the maximum over the last ``axes`` axes of ``windows`` of settled values."""
        shape = windows.cells.shape[:-axes]
        rows = windows.rearranged(lambda array: array.reshape(math.prod(shape), -1))
        if kind == "max":
            # Padding must never win, so it repeats a cell of its window.
            cells = np.where(rows.cells > 0, rows.cells, rows.cells.max(axis=1, keepdims=True))
            rows = rows._replace(cells=cells)
        return self._add(Node(kind, rows, "none")).rearranged(lambda array: array.reshape(shape))

    def needed(self) -> list[Node]:
        """The layers on which the last one depends, in order."""
        is_read = np.zeros(self._cells, bool)
        is_read[-1] = True
        kept = []
        for node in reversed(self.nodes):
            if is_read[node.cells].any():
                is_read[node.inputs.cells] = True
                kept.append(node)
        return kept[::-1]
