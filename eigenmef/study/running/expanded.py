"""Sums over long, overlapping windows, from running sums that they all share.

A term of the fit, such as a score, depends on the window through its estimates, so
it has no running sum of its own. But it is a quadratic in the residual and a smooth
function of the level. So it is a Chebyshev series: the coefficients belong to the
window, and the features, which are summed once, belong to the transition.
"""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np
from numpy.polynomial import chebyshev

from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.study.running.outward import outward_forms, outward_sums
from eigenmef.study.running.regression import (
    Line,
    Points,
    Transitions,
    regression_terms,
)

# Shares of a term's size: parts below the first are dropped, and a window whose
# series may be out by more than the second is not trusted.
_NEGLIGIBLE, _TOLERANCE = 3e-8, 1e-6
_MOST_DEGREES = 48


class ExpandedWindows:
    """Windows that move forward and all hold the last one's first transition.

    Sums run outward from that pivot, so that none is a difference of larger ones.
    Terms are given at `points`, which are the nodes of the series.
    """

    def __init__(self, data: Transitions, first: IntArray, stop: IntArray) -> None:
        data = data.rows(first[0], stop[-1])
        self.first, self.stop = first - first[0], stop - first[0]
        self.size, self.pivot = stop - first, int(self.first[-1])
        self.trusted = np.ones(len(first), dtype=bool)
        self.origin = data.z[self.pivot]
        rows = Points(data.z - self.origin, data.change, data.weight)
        sums = outward_sums(np.array(regression_terms(rows)), self.pivot)
        self.line = Line.from_sums((sums[self.stop] - sums[self.first]).T)
        level, weight = self._level_nodes(rows, data.shape.c1)
        self.points = Points(level, self._change_nodes(rows, level, weight), weight)

    def _level_nodes(self, rows: Points, c1: float) -> tuple[FloatArray, FloatArray]:
        # Weights are powers of the distance from the floor, so smooth in its log.
        weight = rows.weight[self.pivot]
        growth = c1 * weight
        place = np.log1p(growth * rows.level) if c1 else rows.level
        middle, half = (place.max() + place.min()) / 2, np.ptp(place) / 2
        # Leverage, which falls with the length, and a wide range need more degrees.
        wanted = 9 + 100 / np.sqrt(self.size[0]) + (4 * half if c1 else 0)
        self._degrees = int(np.fmin(wanted, _MOST_DEGREES))
        self._polynomials = _Polynomials((place - middle) / half)
        nodes = middle + half * chebyshev.chebpts1(self._degrees).repeat(3)
        if not c1:
            return nodes, weight
        return np.expm1(nodes) / growth, weight * np.exp(-nodes)

    def _change_nodes(self, rows: Points, level: Floats, weight: Floats) -> FloatArray:
        """On the middle window's line, and one ordinary residual to either side."""
        line = Line(*(field[len(field) // 2] for field in self.line))

        def fitted(level: FloatArray) -> FloatArray:
            return line.mean_change + line.slope * (level - line.centre)

        residual = (rows.change - fitted(rows.level)) * np.sqrt(rows.weight)
        size = np.sqrt(np.mean(residual**2))
        residual /= size
        self._powers = np.array([np.ones(len(residual)), residual, residual**2])
        self._sizes = np.tile(np.sqrt(np.mean(self._powers**2, axis=1)), self._degrees)
        return fitted(level) + size * np.tile([-1, 0, 1], self._degrees) / weight**0.5

    def totals(self, *terms: Floats) -> list[FloatArray]:
        """Each window's sum of each term."""
        return list(self._expansion(terms)[0].totals().T)

    def sequences(self, *terms: FloatArray) -> ExpandedSequences:
        """The terms in their order in time."""
        sequences, error = self._expansion(terms)
        squares = sequences.products(0).diagonal(axis1=1, axis2=2)
        size = np.sqrt(squares / self.size[:, None])
        self.trusted &= (error <= _TOLERANCE * size).all(axis=1)
        return sequences

    def _expansion(self, terms: tuple[Floats, ...]) -> tuple[ExpandedSequences, Floats]:
        """The series of each term in each window, and the size of its error."""
        coefficients = np.stack(terms) @ _to_coefficients(self._degrees)
        parts = np.abs(coefficients)
        whole, tail = parts @ self._sizes, parts[..., -6:] @ self._sizes[-6:]
        self.trusted &= (tail <= _TOLERANCE * whole).all(axis=0)
        # Over a wide range of levels, the whole can be far above a term's usual size.
        negligible = _NEGLIGIBLE * min(1, (12 / self._degrees) ** 4)
        shares = np.where(self.trusted, 1 / whole, 0)
        largest = np.fmax.reduce(parts * shares[..., None], axis=(0, 1))
        kept = np.flatnonzero(largest * self._sizes > negligible)
        degrees, powers = np.divmod(kept, 3)
        features = self._polynomials.of(degrees) * self._powers[powers]
        kept_coefficients = coefficients.transpose(1, 0, 2).take(kept, axis=2)
        sequences = ExpandedSequences(self, kept_coefficients, features)
        return sequences, (tail + negligible * whole).T


class _Polynomials:
    """Chebyshev's polynomials at some places, up to the highest degree asked for."""

    def __init__(self, places: FloatArray) -> None:
        self._places = places
        self._table: Floats = np.empty((0, len(places)))

    def of(self, degrees: IntArray) -> FloatArray:
        if (highest := degrees.max(initial=0)) >= len(self._table):
            self._table = chebyshev.chebvander(self._places, highest).T
        return self._table[degrees]


@cache
def _to_coefficients(degrees: int) -> FloatArray:
    """From the values at the nodes; feature ``3 j + p`` is ``T_j * residual**p``."""
    polynomials = chebyshev.chebvander(chebyshev.chebpts1(degrees), degrees - 1)
    powers = np.vander([-1.0, 0.0, 1.0], increasing=True)
    return np.linalg.inv(np.kron(polynomials, powers)).T.copy()


class ExpandedSequences:
    """``coefficients @ features``, with the methods of `DirectSequences`."""

    def __init__(
        self, windows: ExpandedWindows, coefficients: FloatArray, features: FloatArray
    ) -> None:
        self.windows, self.coefficients, self.features = windows, coefficients, features

    @cached_property
    def _sums(self) -> FloatArray:
        return outward_sums(self.features, self.windows.pivot)

    @cached_property
    def _squares(self) -> FloatArray:
        return self._forms(self.features, self.features, 0)

    def totals(self) -> FloatArray:
        sums = self._sums[self.windows.stop] - self._sums[self.windows.first]
        return np.vecdot(self.coefficients, sums[:, None])

    def products(self, lag: int) -> FloatArray:
        if not lag:
            return self._squares
        return self._forms(self.features[:, :-lag], self.features[:, lag:], lag)

    def batches(self, starts: IntArray) -> FloatArray:
        edges = np.column_stack([starts, self.windows.size])
        return np.diff(self._running(self.windows.first, edges)[..., 0])

    def kernel(self, lags: int) -> FloatArray:
        """The squares of whole moving sums, and of those that the ends cut short."""
        moving = (self._sums[lags + 1 :] - self._sums[: -lags - 1]).T
        total = self._forms(moving, moving, lags)
        for end, inward in ((self.windows.first, 1), (self.windows.stop, -1)):
            running = self._running(end, inward * np.arange(lags + 1))
            partial = running[:, 1:] - running[:, :1]
            total = total + partial.mT @ partial
        return total / (lags + 1)

    def _running(self, rows: IntArray, offsets: IntArray) -> FloatArray:
        """Each window's running sum of each term, at these offsets from its row."""
        return self._sums.take(rows[:, None] + offsets, axis=0) @ self.coefficients.mT

    def _forms(self, left: FloatArray, right: FloatArray, lost: int) -> FloatArray:
        """The sums of products over each window but its last ``lost`` transitions."""
        windows, pivot = self.windows, self.windows.pivot
        after = outward_forms(
            self.coefficients,
            left[:, pivot:],
            right[:, pivot:],
            windows.stop - lost - pivot,
        )
        before = outward_forms(
            self.coefficients[::-1],
            left[:, :pivot][:, ::-1],
            right[:, :pivot][:, ::-1],
            pivot - windows.first[::-1],
        )
        return after + before[::-1]
