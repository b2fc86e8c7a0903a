"""`Profile` for a typed system, or a model with ``t``.

The drifts are compared at the sample's states and times. The grid bootstrap serves a
Gaussian model, whose exact law gives its coarse paths.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from eigenmef._types import FloatArray, IntArray
from eigenmef.laws.closure import dynamics_of
from eigenmef.laws.gaussian import Chain, is_gaussian
from eigenmef.results.estimate import small_offsets
from eigenmef.results.forecasting import rate_bias
from eigenmef.results.profile import (
    FAST_MIXING,
    MOST_STATES,
    RANKS,
    Profile,
    coarse_steps,
    last_statistics,
    normal_draws,
)


@dataclass(frozen=True, eq=False)
class SystemProfile(Profile):
    def _rows(self, count: int) -> IntArray:
        """One transition from each stretch; a stride could keep step with a season."""
        edges = np.unique(np.linspace(0, self.fit.nobs, count + 1).astype(int))
        return np.append(0, np.random.default_rng(0).integers(edges[1:-1], edges[2:]))

    @cached_property
    def _sites(self) -> tuple[FloatArray, Any, FloatArray]:
        """Some states, their times, and the size of the noise there."""
        fit, rows = self.fit, self._rows(MOST_STATES)
        sample, (raw, standardized) = fit.sample, fit._residuals
        x, deviations = (
            each[rows].reshape(len(rows), -1).T
            for each in (sample.start, raw / standardized)
        )
        t = sample.times[0, rows] if fit.diffusion.uses_time else None
        noise = deviations / np.sqrt(np.broadcast_to(sample.steps, fit.nobs)[rows])
        return x, t, np.nan_to_num(noise, nan=np.inf)

    def _drift(self, point: FloatArray) -> FloatArray:
        x, t, noise = self._sites
        return np.ravel(dynamics_of(self.fit.diffusion, point).drift(x, t) / noise)

    @cached_property
    def _centre(self) -> FloatArray:
        return self._drift(self.fit.point)

    def _gaps(self, point: FloatArray) -> FloatArray:
        return self._drift(point) - self._centre

    @cached_property
    def _moves(self) -> FloatArray:
        """A small change of the point for each parameter."""
        offsets = small_offsets(self.fit, self.indices)
        return np.eye(len(self.fit.point))[self.indices] * offsets[:, None]

    @cached_property
    def _design(self) -> FloatArray:
        gaps = np.array([self._gaps(self.fit.point + move) for move in self._moves])
        return gaps * (self._errors / self._moves.sum(axis=1))[:, None]

    @cached_property
    def _relaxations(self) -> float:
        """``kappa * T``; infinite for a model that is not Gaussian."""
        fit, (x, t, _) = self.fit, self._sites
        if t is None or not is_gaussian(fit.diffusion, fit.point, x, t[None]):
            return math.inf
        return self._rate(fit.point) * fit.sample.span

    def _rate(self, point: FloatArray) -> float:
        """A Gaussian model's rate of reversion, on average over time."""
        (x, t, _), reach = self._sites, np.ptp(self.fit.sample.values)
        drift = dynamics_of(self.fit.diffusion, point).drift
        return np.mean(drift(x, t) - drift(x + reach, t)) / reach

    def cautious_point(self) -> FloatArray:
        """That of the nearest drift whose rate is the fit's less its bias."""
        fit = self.fit
        if not (self.indices and self.is_simulated):
            return fit.point
        rate = self._rate(fit.point)
        changes = [self._rate(fit.point + move) - rate for move in self._moves]
        slopes = changes / self._moves.sum(axis=1)
        j = int(np.abs(slopes * self._errors).argmax())
        error = slopes[j] * self._errors[j]
        if not abs(error) * fit.sample.span > 1e-3:
            return fit.point
        # At a rate of zero, a mean or an amplitude would be infinite.
        cut = min(max(0.99 * rate, 0), rate_bias(fit, error**2))
        point = fit.point.copy()
        point[self.indices[j]] -= cut / slopes[j]
        return self._nearest(point, j)

    @cached_property
    def is_simulated(self) -> bool:
        return self._relaxations < FAST_MIXING

    def _draws(self, points: FloatArray, j: int) -> FloatArray:
        rows = self._rows(coarse_steps(self.fit.nobs, self._relaxations))
        return np.array([self._statistics(point, rows, j) for point in points])

    def _statistics(self, point: FloatArray, rows: IntArray, j: int) -> FloatArray:
        model, sample = self.fit.diffusion, self.fit.sample
        elapsed = np.append(0, np.broadcast_to(sample.steps, sample.nobs).cumsum())
        t = np.append(sample.times[0, rows], sample.times[1, -1])
        steps, times = np.diff(elapsed[np.append(rows, -1)]), np.array([t[:-1], t[1:]])
        if (chain := Chain.of(model, point, sample.start[:1], times, steps)) is None:
            return RANKS
        normals, t = normal_draws()[: len(rows)], t[:-1, None]
        x = sample.start[0] + np.pad(chain.moves(normals)[:-1], [(1, 0), (0, 0)])
        moved = [point, *(point + np.roll(self._moves, -1 - j, axis=0))]
        drifts = np.array([dynamics_of(model, p).drift(x[None], t)[0] for p in moved])
        design = (drifts[1:] - drifts[0]) * steps[:, None] / np.sqrt(chain.variance)
        design /= np.abs(design).max(axis=(1, 2), keepdims=True)
        design = design.swapaxes(0, 1).T
        if not np.isfinite(design).all():
            return RANKS
        scores = (design @ normals.T[..., None])[..., 0]
        return last_statistics(design @ design.mT, scores)
