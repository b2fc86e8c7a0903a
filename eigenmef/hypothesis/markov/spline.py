"""Fits of a linear spline in the level, in linear time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigenmef._types import BoolArray, FloatArray, Floats, IntArray

_WIDE_GAP = 0.62
_SCALE_STEPS = 4
# No row counts for more than this many times the scale at its level.
SCALE_CAP = 4
_SLIVER = 1e-3
_TINY = 1e-100


def quantile_knots(levels: FloatArray, count: int) -> FloatArray:
    """Quantiles at Chebyshev's spacing, so closer in the tails, where curves bend.

    A level that holds two of them, as a floor does, gets its neighbours as knots too,
    so that the spline may break there. So do the two sides of a gap that fills most
    of a cell, lest a far level set the slope for the near ones.
    """
    ordered = np.sort(levels)
    last, blur = len(ordered) - 1, 1e-10 * (ordered[-1] - ordered[0])
    ranks = last * (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    knots = np.interp(ranks, np.arange(last + 1), ordered)
    atoms = knots[1:][np.diff(knots) <= blur]
    below = np.maximum(ordered.searchsorted(atoms - blur) - 1, 0)
    above = np.minimum(ordered.searchsorted(atoms + blur), last)
    cells = knots[1:-1].searchsorted((ordered[1:] + ordered[:-1]) / 2)
    gaps = np.flatnonzero(np.diff(ordered) > _WIDE_GAP * np.diff(knots)[cells] + blur)
    edges = ordered[np.concatenate([below, above, gaps, gaps + 1])]
    knots = np.sort(np.append(knots, edges))
    return knots[np.diff(knots, prepend=-np.inf) > blur]


@dataclass(frozen=True, eq=False)
class Spline:
    """A basis of ``size`` hats: each row's cell, and its weights on the cell's ends."""

    size: int
    cells: IntArray
    lower: FloatArray
    upper: FloatArray

    @classmethod
    def at(cls, levels: FloatArray, knots: FloatArray) -> Spline:
        cells = knots[1:-1].searchsorted(levels)
        upper = ((levels - knots[cells]) / np.diff(knots)[cells]).clip(0, 1)
        return cls(len(knots), cells, 1 - upper, upper)

    def times(self, factors: Floats) -> Spline:
        return Spline(self.size, self.cells, self.lower * factors, self.upper * factors)

    def __call__(self, heights: FloatArray) -> FloatArray:
        return self.lower * heights[self.cells] + self.upper * heights[1:][self.cells]

    def totals(self, values: Floats) -> FloatArray:
        """The inner product of ``values`` with each hat."""
        totals = np.bincount(self.cells, self.lower * values, self.size)
        totals[1:] += np.bincount(self.cells, self.upper * values, self.size - 1)
        return totals.astype(float, copy=False)

    def products(self, other: Spline) -> FloatArray:
        """The inner products of these hats with another basis's on the same rows."""
        width = self.size - 1
        pairs, matrix = self.cells * width + other.cells, np.zeros((self.size,) * 2)
        for i, ours in enumerate((self.lower, self.upper)):
            for j, theirs in enumerate((other.lower, other.upper)):
                sums = np.bincount(pairs, ours * theirs, width**2)
                matrix[i : i + width, j : j + width] += sums.reshape(width, width)
        return matrix

    @cached_property
    def whitener(self) -> FloatArray:
        """Columns that combine the hats into functions orthonormal over the rows."""
        gram = self.products(self)
        # A hat that no row reaches, but for rounding, is left out.
        is_held = gram.diagonal() > 1e-9 * gram.sum(axis=1)
        norms = np.where(is_held, np.sqrt(gram.diagonal()), np.inf)
        values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
        kept = values > 1e-9
        return vectors[:, kept] / np.sqrt(values[kept]) / norms[:, None]

    def residuals(self, values: FloatArray) -> FloatArray:
        """What least squares leaves of ``values``."""
        return values - self(self.whitener @ (self.totals(values) @ self.whitener))

    def scale(self, sizes: FloatArray, counted: BoolArray) -> FloatArray:
        """The typical size of the counted rows at each level: positive and robust."""
        some = self.times(counted)
        # A sliver of a row gives a level that has none the scale of the rest.
        mass, roots = some.totals(1.0) + _SLIVER, some.totals(np.sqrt(sizes))
        heights = ((roots + _SLIVER * roots.sum() / mass.sum()) / mass) ** 2 + _TINY
        for _ in range(_SCALE_STEPS):
            ratios = np.minimum(sizes / self(heights), SCALE_CAP)
            heights *= (some.totals(ratios) + _SLIVER) / mass
        return self(heights)

    def eigenvalues(self, later: Spline) -> np.ndarray:
        """Of the regression of the same hats, a move later, on these. One is 1."""
        values = np.linalg.eigvals(
            self.whitener.T @ self.products(later) @ self.whitener
        )
        return values / np.maximum(np.abs(values), 1)
