"""Kernel estimates and their bands, on bare arrays."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.nonparametric import kernel_bands
from eigenmef.nonparametric.bandwidth import nearest_neighbours
from eigenmef.nonparametric.binning import KERNEL_AREA, Lattice, Smoother, ratio, smooth
from eigenmef.nonparametric.changes import Changes
from eigenmef.nonparametric.operators import Function

CLUSTERING_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class KernelSums:
    """Nadaraya-Watson ratios of ``changes`` over the time spent under the kernel."""

    changes: Changes
    bandwidth: float
    is_adaptive: bool

    def estimate(
        self, curve: str, points: FloatArray, f: Function | None = None
    ) -> FloatArray:
        if curve == "density":
            (time,) = self._lattice.read(smooth(self._totals[:1]), points)
            return time / (KERNEL_AREA * self.bandwidth * self._totals[0].sum())
        if curve == "drift":
            return ratio(*self._lattice.read(self._sums[1::-1], points))
        if curve == "volatility":
            # A correction may overshoot where the volatility vanishes.
            squares = ratio(*self._lattice.read(self._sums[::-2], points))
            return np.sqrt(np.maximum(squares, 0))
        return self._per_time(self.changes, curve, points, f)

    def band(
        self, curve: str, points: FloatArray, alpha: float, f: Function | None = None
    ) -> FloatArray:
        """Rows of the estimate and of the band's ends, stretched to hold it."""
        estimate = self.estimate(curve, points, f)
        if curve == "density":
            sums, count = smooth(self._totals[::2]), len(self.changes.states)
            lower, upper = estimate * kernel_bands.density_factors(
                self._lattice, sums, count, points, alpha
            )
        elif curve == "volatility":
            lower, upper = kernel_bands.root_band(self._line(curve, points, f), alpha)
        else:
            lower, upper = kernel_bands.mean_band(self._line(curve, points, f), alpha)
        floor = 0.0 if curve in ("volatility", "density") else -np.inf
        lower = np.where(np.isnan(lower), floor, np.minimum(lower, estimate))
        upper = np.where(np.isnan(upper), np.inf, np.maximum(upper, estimate))
        return np.array([estimate, lower, upper])

    @cached_property
    def smoother(self) -> Smoother:
        if not self.is_adaptive:
            return Smoother(self._lattice)
        count = len(self.changes.states)
        return nearest_neighbours(self._lattice, self._totals[0], count)

    @cached_property
    def _lattice(self) -> Lattice:
        return Lattice.covering(self.changes.states, self.bandwidth)

    @cached_property
    def _totals(self) -> FloatArray:
        """The time, moves and squared moves at each node."""
        changes, totals = self.changes, self._lattice.zeros(3)
        for rows in blocks(len(changes.states)):
            weights = [changes.lengths(rows), *changes.moments(rows)]
            self._lattice.add(totals, changes.states[rows], weights)
        return totals

    @cached_property
    def _sums(self) -> FloatArray:
        return self.smoother.sums(self._totals)

    def _per_time(
        self, changes: Changes, curve: str, points: FloatArray, f: Function | None
    ) -> FloatArray:
        weights = [changes.of(curve, f), changes.steps]
        sums = self.smoother.sums(self._lattice.totals(changes.states, weights))
        return ratio(*self._lattice.read(sums, points))

    def _line(
        self, curve: str, points: FloatArray, f: Function | None
    ) -> kernel_bands.LocalLine:
        changes, head = self.changes, slice(CLUSTERING_ROWS)
        values = changes.of(curve, f)
        weights = kernel_bands.line_weights(values, changes.steps)
        totals = self._lattice.totals(changes.states, weights)
        fit = kernel_bands.local_line if f is None else kernel_bands.debiased_line
        line = fit(self.smoother, totals, points)
        variance = line.variance * kernel_bands.clustering_factor(
            self.smoother,
            totals,
            changes.states[head],
            values[head],
            changes.lengths(head),
        )
        others = [self._per_time(c, curve, points, f) for c in changes.replicates()]
        if others:
            variance += (len(others) - 1) * np.nan_to_num(np.var(others, axis=0))
        return line._replace(variance=variance)
