"""Newton's method with step halving, and an active set for bounds at zero."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.estimation.chart import Chart, Curves

#: Takes a point to each transition's log density.
Density = Callable[[FloatArray], FloatArray]

_MOST_STEPS, _MOST_HALVINGS = 60, 14
# In standard errors. Newton's last step leaves an error of about its square.
_DIFFERENCE, _TOLERANCE = 0.02, 0.02
# A curvature this far below its usual 1 is rounding.
_FLAT = 1e-6


class Summit(NamedTuple):
    """Where a search ended. Without a ``hessian`` that is no maximum.

    The derivatives are over the entries ``free``, with ``eps`` in logs.
    """

    llf: float
    point: FloatArray
    #: The entries that were moving; the others are held, or at their bounds.
    free: list[int]
    #: The last step, to first order, as a share of each entry of the point.
    heading: FloatArray
    hessian: FloatArray | None = None
    scores: FloatArray | None = None
    #: The entries that have no effect of their own there.
    idle: Sequence[int] = ()

    @property
    def restless(self) -> list[int]:
        """The entries that were changing fastest."""
        rates = np.abs(np.nan_to_num(self.heading))
        return [int(k) for k in np.flatnonzero(rates > rates.max() / 4)]


@dataclass(frozen=True)
class Search:
    """A likelihood to climb.

    Attributes
    ----------
    density_near, curves_near : callable
        Take a point to functions that are accurate, and well scaled, round it.
    free : sequence of int
        The entries of a point that are estimated.
    signs : dict
        The sign of each free entry that is bounded by zero.
    """

    density_near: Callable[[FloatArray], Density]
    curves_near: Callable[[FloatArray], Curves]
    free: Sequence[int]
    signs: Mapping[int, float]

    def run(self, point: FloatArray) -> Summit:
        """`climb`; and where a parameter runs away, the height that it runs towards."""
        summit = self.climb(point)
        if summit.hessian is not None or not summit.restless:
            return summit
        others = [k for k in self.free if k != min(summit.restless)]
        limit = replace(self, free=others).climb(summit.point)
        again = self.climb(limit.point)
        return again if again.heading.any() else summit._replace(llf=limit.llf)

    def climb(self, point: FloatArray) -> Summit:
        density, heading = self.density_near(point), np.zeros_like(point)
        llf, idle = density(point).sum(), []
        for _ in range(_MOST_STEPS):
            free = [k for k in self.free if k not in self.signs or point[k] != 0]
            if not free:
                hessian, scores, peak = np.empty((0, 0)), np.empty((0, 0)), point
            else:
                chart = Chart(self.curves_near(point), point, free)
                if (idle := chart.idle) or not llf > -np.inf:
                    break
                scores, hessian = _derivatives(density, chart, llf)
                if not np.isfinite(hessian).all():
                    break
                step, is_last = _newton_step(scores, hessian)
                heading = np.zeros_like(point)
                heading[free] = np.linalg.solve(chart.slopes, step)
                heading[:-1] /= np.where(point == 0, np.inf, point)[:-1]
                if not (is_last and self.is_inside(peak := chart.point(step))):
                    if not (higher := self._line_search(density, chart, step, llf)):
                        break
                    point, density, llf = higher
                    continue
                slopes = chart.slopes_at(peak)
                hessian, scores = slopes.T @ hessian @ slopes, slopes.T @ scores
            if not (higher := self._leave_a_bound(peak, free)):
                return Summit(llf, peak, free, heading, hessian, scores)
            point, density, llf = higher
        return Summit(llf, point, free, heading, idle=idle)

    def _line_search(
        self, density: Density, chart: Chart, step: FloatArray, llf: float
    ) -> tuple[FloatArray, Density, float] | None:
        """The first higher point as the step is halved; it stops at a bound."""
        for _ in range(_MOST_HALVINGS):
            trial, origin = chart.point(step), chart.origin
            crossed = [k for k, sign in self.signs.items() if sign * trial[k] < 0]
            if crossed:
                share, k = min((origin[k] / (origin[k] - trial[k]), k) for k in crossed)
                step = share * step
                trial = chart.point(step)
                trial[k] = 0
            if self.is_inside(trial):
                near = self.density_near(trial) if step @ step > 1 else density
                if (value := near(trial).sum()) > llf:
                    return trial, near, value
            step = step / 2
        return None

    def _leave_a_bound(
        self, point: FloatArray, free: list[int]
    ) -> tuple[FloatArray, Density, float] | None:
        """A higher point just inside one of the bounds that hold, if there is one."""
        for k in (k for k in self.free if k not in free):
            # The last coordinate moves this entry, with the others making up for it.
            chart = Chart(self.curves_near(point), point, [*free, k])
            trial = chart.point(
                np.append(np.zeros(len(free)), self.signs[k] * _TOLERANCE)
            )
            if self.is_inside(trial):
                density = self.density_near(trial)
                if (value := density(trial).sum()) > density(point).sum():
                    return trial, density, value
        return None

    def is_inside(self, point: FloatArray) -> bool:
        has_signs = all(sign * point[k] >= 0 for k, sign in self.signs.items())
        return has_signs and bool(np.isfinite(point).all())


def _derivatives(
    density: Density, chart: Chart, llf: float
) -> tuple[FloatArray, FloatArray]:
    """Each transition's scores, and the Hessian, by differences along the chart."""

    def terms(move: FloatArray) -> FloatArray:
        point = chart.point(move)
        return density(point) if np.isfinite(point).all() else np.full(1, np.nan)

    moves = _DIFFERENCE * np.eye(len(chart.free))
    scores, hessian = [], np.empty_like(moves)
    for i, move in enumerate(moves):
        above, below = terms(move), terms(-move)
        scores.append((above - below) / (2 * _DIFFERENCE))
        hessian[i, i] = above.sum() + below.sum() - 2 * llf
    for i, j in combinations(range(len(moves)), 2):
        both = moves[i] + moves[j]
        joint = terms(both).sum() + terms(-both).sum() - 2 * llf
        hessian[i, j] = hessian[j, i] = (joint - hessian[i, i] - hessian[j, j]) / 2
    return np.array(np.broadcast_arrays(*scores)), hessian / _DIFFERENCE**2


def _newton_step(scores: FloatArray, hessian: FloatArray) -> tuple[FloatArray, bool]:
    """The step, turned uphill (Greenstadt 1967), and whether it ends at a maximum."""
    gradient, (curvatures, axes) = scores.sum(axis=1), np.linalg.eigh(-hessian)
    step = axes @ (gradient @ axes / np.maximum(np.abs(curvatures), _FLAT))
    if not (curvatures[0] > _FLAT and gradient @ step < _TOLERANCE**2):
        return step, False
    # Towards a limit that is never reached the gains die out, but Rao's score
    # statistic does not.
    rao = gradient @ np.linalg.solve(scores @ scores.T - _FLAT * hessian, gradient)
    return step, bool(rao < _TOLERANCE)
