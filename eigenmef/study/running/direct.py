"""Sums over windows, term by term: exact, and quickest where they are short."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.study.running.regression import (
    Line,
    Points,
    Transitions,
    regression_terms,
)


class DirectWindows:
    """The transitions ``first[i]:stop[i]`` of each window, side by side."""

    def __init__(self, data: Transitions, first: IntArray, stop: IntArray) -> None:
        self.size = stop - first
        self.trusted = np.ones(len(first), dtype=bool)
        longest = self.size.max()
        self._inside = None
        if self.size.min() < longest:
            self._inside = np.arange(longest) < self.size[:, None]

        def gathered(values: FloatArray) -> FloatArray:
            if self._inside is None:
                return sliding_window_view(values, longest)[first]
            rows = first[:, None] + np.arange(longest)
            return values[np.minimum(rows, stop[:, None] - 1)]

        self.origin = data.z[first]
        weight = gathered(data.weight) if data.shape.c1 else data.weight[0]
        level = gathered(data.z) - self.origin[:, None]
        self.points = Points(level, gathered(data.change), weight)
        self.line = Line.from_sums(self.totals(*regression_terms(self.points)))

    def totals(self, *terms: Floats) -> list[FloatArray]:
        """Each window's sum of each term, given at `points`."""
        inside = self._inside
        weights = np.ones(self.points.level.shape[1]) if inside is None else inside
        return [np.vecdot(term, weights) for term in terms]

    def sequences(self, *terms: FloatArray) -> DirectSequences:
        """The terms, given at `points`, in their order in time."""
        values = np.stack(terms, axis=1) if len(terms) > 1 else terms[0][:, None]
        if self._inside is not None:
            values = values * self._inside[:, None]
        return DirectSequences(values)


@dataclass(frozen=True)
class DirectSequences:
    """Values by window, term and transition; zero past a window's end."""

    values: FloatArray

    def products(self, lag: int) -> FloatArray:
        """The sum of each term times each, ``lag`` transitions later."""
        later = self.values[..., lag:]
        return np.vecdot(self.values[:, :, None, : later.shape[-1]], later[:, None])

    def batches(self, starts: IntArray) -> FloatArray:
        """The first term's sums from each of a window's ``starts`` to the next."""
        values = self.values[:, 0]
        flat = starts + values.shape[1] * np.arange(len(values))[:, None]
        return np.add.reduceat(values.ravel(), flat.ravel()).reshape(starts.shape)

    def kernel(self, lags: int) -> FloatArray:
        """Newey and West's sum."""
        sums = np.pad(self.values, ((0, 0), (0, 0), (lags + 1, lags))).cumsum(axis=-1)
        moving = sums[..., lags + 1 :] - sums[..., : -lags - 1]
        return DirectSequences(moving).products(0) / (lags + 1)
