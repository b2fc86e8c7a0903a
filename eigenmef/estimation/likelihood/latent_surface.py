"""A likelihood with jumps or stochastic volatility, in coordinates that suit a search.

The diffusion's parameters take those of a `Chart`. Each of the others is stretched
onto the line, and is bounded where the step can no longer show it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from eigenmef._types import FloatArray
from eigenmef.estimation.chart import Chart, curves_near
from eigenmef.estimation.likelihood.bhhh import Box, Height, climb
from eigenmef.estimation.problem import Problem
from eigenmef.laws import Stretch
from eigenmef.laws.latent import Filter, Rows
from eigenmef.models.latent import Latent
from eigenmef.sample import Sample

MOST_LEVERAGE = 0.95
_TOLERANCE, _KEPT = 1e-3, 8
# Differences: for a score, in coordinates; for the Hessian, in standard errors.
_FIRST, _SECOND = 2e-5, 1e-2


class Peak(NamedTuple):
    """Where a search ended. ``free`` is less the entries that are ``at_bound``."""

    llf: float
    point: FloatArray
    free: list[int]
    at_bound: list[int]


def limits(sample: Sample, move: float) -> dict[str, tuple[float, float]]:
    """What each parameter may be, given the usual move in a step."""
    step, sizes = sample.span / sample.nobs, (0.2 * move, np.inf)
    return {
        # From a twentieth of a jump in all, to so many that their sum is normal.
        "intensity": (0.05 / sample.span, 2 / step),
        "p_up": (1e-3, 1 - 1e-3),
        "jump_sd": sizes,
        "mean_up": sizes,
        "mean_down": sizes,
        # From a half-life of 700 steps, which the grid can resolve, to one step's.
        "vol_kappa": (1e-3 / step, 0.7 / step),
        "vol_eps": (1e-3 / step**0.5, 2 / step**0.5),
        "rho": (-MOST_LEVERAGE, MOST_LEVERAGE),
    }


class Filters:
    """One fit's filters. Nearby points share one, so that no step meets a seam."""

    def __init__(self, model: Latent, rows: Rows) -> None:
        self._model, self._rows, self._kept = model, rows, list[Filter]()

    def near(self, point: FloatArray) -> Filter:
        fresh = Filter(self._model, self._rows, point, _TOLERANCE)
        self._kept = [*self._kept[-_KEPT:], fresh]
        found = next(each for each in self._kept if each.serves_as(fresh))
        if found is not fresh:
            self._kept.pop()
        return found


class Surface:
    """The likelihood over the entries ``free``, round ``origin``.

    ``move`` is the usual size of a step's move, in the scale in which jumps add.
    """

    def __init__(
        self,
        problem: Problem,
        filters: Filters,
        origin: FloatArray,
        free: Sequence[int],
        move: float,
    ) -> None:
        assert isinstance(model := problem.model, Latent)
        self.model, self.origin, self.free = model, origin, list(free)
        self._filters = filters
        names, sample = model.point_names, problem.sample
        ranges = {k: sorted([0, sign * np.inf]) for k, sign in problem.signs.items()}
        ranges |= {names.index(name): list(ends) for name, ends in model.ranges.items()}
        self.added = [k for k in free if k in ranges]
        self.charted = [k for k in free if k not in ranges]
        #: The entry of the point that each coordinate moves.
        self._order = self.charted + self.added
        curves = curves_near(model, sample, origin)
        self.chart = Chart(curves, origin, self.charted) if self.charted else None
        ranges[len(names) - 1] = [0, np.inf]
        self.stretches = {
            k: Stretch(ranges[k][0], ranges[k][1], origin[k])
            for k in free
            if k in ranges
        }
        bounds = limits(sample, move)
        ends = [
            self.stretches[k].value(np.array(bounds.get(names[k], ranges[k])))
            for k in self.added
        ]
        low, high = np.array([(-np.inf, np.inf)] * len(self.charted) + ends).T
        reach = np.where(np.arange(len(free)) < len(self.charted), np.inf, 1.0)
        if "jump_mean" in model.ranges:
            is_mean = [names[k] == "jump_mean" for k in self._order]
            reach[is_mean] = np.hypot(1, origin[names.index("jump_sd")] / move) / 2
        self.box = Box(low, high, reach)
        self.move = move
        self.units = np.where([names[k] == "jump_mean" for k in self.added], move, 1)

    def peak(self) -> Peak:
        start = self._height(np.zeros(len(self.free)).clip(self.box.low, self.box.high))
        if not start.llf > -np.inf:
            return Peak(-np.inf, self.origin, self.free, [])
        top = climb(self._height, start, self.box)
        at_bound = list(compress(self._order, self.box.holds(top.coordinates)))
        free = [k for k in self.free if k not in at_bound]
        return Peak(top.llf, self._point(top.coordinates), free, at_bound)

    def derivatives(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """At ``origin``: the scores, the Hessian, and their unit of each parameter."""
        point, count = self.origin, len(self.free)
        # With the diffusion's coordinates last, most points share its step.
        scores = self._height(np.zeros(count)).scores[::-1]
        # Along axes on which the likelihood is about round, no digits cancel.
        root = np.linalg.cholesky(scores @ scores.T + 0.1 * np.eye(count))
        axes = solve_triangular(root, self._tangents(point)[::-1], lower=True)
        pairs = np.array(np.tril_indices(count))
        moves = _SECOND * np.vstack([0 * axes[0], axes, axes[pairs].sum(axis=0)])
        density = self._filters.near(point)
        centre, *others = (
            logs.sum() for logs in density.log_densities(self._moved(point, moves))
        )
        once, twice = np.split(np.subtract(others, centre), [count])
        hessian = np.empty((count, count))
        hessian[*pairs] = hessian[*pairs[::-1]] = twice - once[pairs].sum(axis=0)
        back = np.linalg.inv(axes[:, self.free])
        scores = back @ np.linalg.inv(root) @ scores
        scales = np.array(
            [
                1 / self.stretches[k].slope(point[k]) if k in self.stretches else 1.0
                for k in self.free
            ]
        )
        return scores, back @ hessian @ back.T / _SECOND**2, scales

    def _point(self, coordinates: FloatArray) -> FloatArray:
        first, rest = np.split(coordinates, [len(self.charted)])
        point = self.origin.copy()
        if self.chart and first.any():
            point = self.chart.point(first)
        for k, value in zip(self.added, rest * self.units, strict=True):
            point[k] = self.stretches[k].inverse(value)
        return point

    def _tangents(self, point: FloatArray) -> FloatArray:
        """How the stretched point moves with each coordinate, a row each."""
        tangents, count = np.zeros((len(self.free), len(point))), len(self.charted)
        if self.chart:
            slopes = self.chart.slopes_at(point)
            tangents[:count, self.charted] = np.linalg.inv(slopes).T
        tangents[range(count, len(self.free)), self.added] = self.units
        return tangents

    def _moved(self, point: FloatArray, moves: FloatArray) -> FloatArray:
        points = point + moves
        for k, stretch in self.stretches.items():
            points[:, k] = stretch._replace(origin=point[k]).inverse(moves[:, k])
        return points

    def _height(self, coordinates: FloatArray) -> Height:
        point = self._point(coordinates)
        nowhere = Height(coordinates, -np.inf, *np.empty((2, 0)))
        if not np.isfinite(point).all():
            return nowhere
        try:
            moves = _FIRST * np.vstack([0 * point, self._tangents(point)])
            logs = self._filters.near(point).log_densities(self._moved(point, moves))
            centre = next(logs)
        except np.linalg.LinAlgError:
            return nowhere
        scores = np.array([(each - centre) / _FIRST for each in logs])
        if not np.isfinite(scores.sum()):
            return nowhere
        return Height(coordinates, float(centre.sum()), scores, self._floor(point))

    def _floor(self, point: FloatArray) -> FloatArray:
        """About the information on the jumps that one of them gives."""
        names = self.model.point_names
        sd = point[names.index("jump_sd")] if "jump_sd" in names else 0.0
        noise = self.move**2 / (self.move**2 + sd**2)
        floors = {"jump_mean": noise, "jump_sd": 2 * (1 - noise) ** 2, "p_up": 0.25}
        floors |= {"mean_up": 1.0, "mean_down": 1.0}
        return np.array([floors.get(names[k], 0) + 1e-2 for k in self._order])
