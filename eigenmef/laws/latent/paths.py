"""Paths with jumps or a hidden variance.

The variance has exact steps. Its mean over each is drawn given both ends, as the filter
has it, and scales the noise of the diffusion's own scheme.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats
from eigenmef.laws.coordinates import Stretch
from eigenmef.laws.latent.jumps import Jumps
from eigenmef.laws.latent.process import LatentProcess
from eigenmef.laws.latent.variance import Variance, mean_over_step
from eigenmef.laws.process import Process
from eigenmef.laws.recursion import solve_nonlinear
from eigenmef.laws.scheme import MAX_SUBSTEPS, Scheme, count_substeps, failure

_BLOCK = 2**15
# Over a sub-step: the most reversion, and the most variance of log V.
_SHORT = 0.1


@dataclass(frozen=True)
class _AtTime:
    """A model with its ``t`` filled in, for a scheme that knows no time."""

    model: Process
    t: Floats

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def b(self, x: Floats, point: Floats) -> Floats:
        return self.model.b(x, point, self.t)

    def sigma(self, x: Floats, point: Floats) -> Floats:
        return self.model.sigma(x, point, self.t)


class Paths:
    """Some paths, which `advance` takes forward. Silence numpy round it.

    Attributes
    ----------
    state, level : ndarray
        Each path's ``X`` and ``V``, now. By default ``V`` starts in its long-run law.
    """

    def __init__(
        self,
        model: LatentProcess,
        point: FloatArray,
        state: FloatArray,
        rng: np.random.Generator,
        level: FloatArray | None = None,
    ) -> None:
        self.model, self.point = model.diffusion, model.diffusion_point(point)
        self.jumps, self.law = model.jumps(point), model.variance(point)
        self.state, self.rng = state, rng
        if level is None:
            level = self.law.stationary(len(state), rng) if self.law else 1 + 0 * state
        self.level = level

    def advance(self, steps: FloatArray, times: FloatArray) -> FloatArray:
        """The states after each step; ``times`` holds ``t`` at both its ends."""
        values = np.empty((len(steps), len(self.state)))
        scheme, longest = self._scheme(times[0, 0]), float(steps.max())
        count = self._count_substeps(scheme, longest)
        for rows in blocks(len(steps), max(_BLOCK // (count * len(self.state)), 1)):
            (first, last), shares = times[:, rows], (np.arange(count) + 0.5) / count
            middles = np.c_[first] + np.outer(last - first, shares)
            lengths = np.repeat(steps[rows] / count, count)
            fine = self._substeps(scheme, np.c_[lengths], middles.reshape(-1, 1))
            if not np.isfinite(fine[-1]).all():
                k = np.isfinite(fine).all(axis=1).argmin()
                raise failure(scheme, fine[k - 1][~np.isfinite(fine[k])], longest)
            values[rows], self.state = fine[count::count], fine[-1]
        return values

    def _scheme(self, t: Floats, level: Floats = 1.0) -> Scheme:
        point: Floats = [*self.point[:-1], self.point[-1] * np.sqrt(level)]
        model: Any = _AtTime(self.model, t)
        return Scheme(model, point)

    def _count_substeps(self, scheme: Scheme, step: float) -> int:
        # Where the paths are, and where they may soon be.
        spread = 3 * scheme.outcomes(self.state[:1], scheme.step(self.state[:1], step))
        soon = (spread[1:-1] - 2 * self.state[0]).clip(*scheme.bounds)
        states = np.append(self.state, soon)
        count = count_substeps(scheme, states[np.isfinite(states)], step)
        growth = scheme.step(self.state[:1], step / count).growth[0]
        rates = [abs(np.log(growth)) * count]
        if self.law:
            rates += [self.law.kappa * step, self.law.eps**2 * step]
        return min(max(count, math.ceil(np.nanmax([0, *rates]) / _SHORT)), MAX_SUBSTEPS)

    def _substeps(
        self, scheme: Scheme, lengths: FloatArray, t: FloatArray
    ) -> FloatArray:
        shape = len(lengths), len(self.state)
        noise, levels = self.rng.standard_normal(shape), np.ones_like(lengths)
        if self.law:
            levels = self._draw_variance(self.law, lengths, noise)
        # Half of a sub-step's jumps come before its move, and half after.
        before, after = (_sums(self.jumps, lengths / 2, shape, self.rng) for _ in "ba")
        stretch = Stretch.central(*self.model.support)

        def jumped(x: FloatArray, sizes: FloatArray) -> FloatArray:
            x, where = x.copy(), np.nonzero(sizes)
            moved = stretch.inverse(stretch.value(x[where]) + sizes[where])
            x[where] = moved.clip(*scheme.bounds)
            return x

        def transition(x: FloatArray, rows: int | slice) -> FloatArray:
            x = jumped(x, before[rows]) if self.jumps else x
            step = self._scheme(t[rows], levels[rows]).step(x, lengths[rows])
            x = scheme.draw(x, step, noise[rows])
            return jumped(x, after[rows]) if self.jumps else x

        path = np.vstack([self.state, noise])
        sigma = scheme.coefficients(self.state[:1])[1][0]
        size = self.point[-1] * sigma * math.sqrt(lengths.max())
        solve_nonlinear(transition, path, scheme.bounds, size)
        return path

    def _draw_variance(
        self, law: Variance, lengths: FloatArray, noise: FloatArray
    ) -> FloatArray:
        """The mean of ``V`` over each sub-step. The leverage goes into ``noise``."""
        path = np.vstack([self.level, noise])
        shocks = law.fill(path, lengths, self.rng)
        np.maximum(path, 1e-100, out=path)
        mean, dispersion = law.bridge(path[:-1], path[1:], lengths)
        spread = np.log1p(dispersion)
        normals = self.rng.standard_normal(mean.shape)
        mean *= np.exp(np.sqrt(spread) * normals - spread / 2)
        shocks *= np.sqrt(mean_over_step(law.kappa, path[:-1], lengths) / mean)
        noise *= math.sqrt(1 - law.rho**2)
        noise += law.rho * shocks
        self.level = path[-1]
        return mean


def _sums(
    jumps: Jumps | None,
    lengths: FloatArray,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> FloatArray:
    """Of the jumps in each length of time, on each path."""
    sums = np.zeros(shape)
    if jumps:
        counts = rng.poisson(jumps.intensity * lengths[:, 0] * shape[1])
        rows = np.repeat(np.arange(shape[0]), counts)
        paths = rng.integers(shape[1], size=len(rows))
        np.add.at(sums, (rows, paths), jumps.draw(len(rows), rng))
    return sums
