"""The pivots of a drift that is a straight line in some coordinate ``Z``.

A line is a *pair*: its rate of reversion, and its value at the first state. Holding one
parameter at a value traces a straight path in the plane of pairs. If the paths of
different values are parallel, the parameter stands for the rate, or the rate plus
something normal. If they meet, it stands for a ratio, as a long-run mean does. So a
typed model gets the catalogue's intervals, however it is parametrised.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.inference.autoregression import (
    Autoregression,
    Rate,
    RatePlusNormal,
    adjustment_pivot,
    ratio_pivot,
    step_variance,
)
from eigenmef.inference.concentrated import concentrated_covariance, is_concentrated
from eigenmef.inference.pivots import Pivot, Reparametrized, Student, Unidentified
from eigenmef.inference.serial import augmented_regression, lag_inflation
from eigenmef.laws import IDENTITY, Coordinate, decayed_time, linearizing_coordinate
from eigenmef.models import Model
from eigenmef.results.estimate import Estimate, small_offsets

#: Takes a pair to the quantity that a parameter stands for.
Reading = Callable[[FloatArray], float]

# Paths that meet more standard errors away than this, and well beyond the pair of
# zeros, are as good as parallel.
_FARTHEST_MEETING = 1e3
# Keeps a variance that rounding has cancelled above zero.
_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Line:
    """Reads the pair off a model, at the lowest and highest ``states``."""

    model: Model
    coordinate: Coordinate
    states: FloatArray
    origin: float

    def at(self, point: FloatArray) -> FloatArray:
        drift = self.model.b(self.states, point) + np.zeros(2)
        if self.coordinate is not IDENTITY:
            variance = (point[-1] * self.model.sigma(self.states, point)) ** 2
            drift = self.coordinate.ito(self.states, drift, variance)[0]
        first, second = self.coordinate.value(self.states)
        rate = (drift[0] - drift[1]) / (second - first)
        return np.array([rate, drift[0] - rate * (self.origin - first)])

    def variance_rate(self, point: FloatArray, z: FloatArray) -> FloatArray:
        x = self.coordinate.inverse(z)
        noise = point[-1] * self.model.sigma(x, point) * self.coordinate.slope(x)
        return noise**2 + np.zeros_like(z)


def straight_line(fit: Estimate) -> Line | None:
    """The fit's line, if it has one and the weights are those of a regression."""
    model, values = fit.diffusion, fit.sample.values
    ends = np.array([values.min(), values.max()])
    coordinate: Coordinate | None = model.coordinate
    if model.pearson(fit.point) is None:
        coordinate = linearizing_coordinate(
            model, np.linspace(ends[0], ends[1], 9), fit.point
        )
    if coordinate is None or not (coordinate is IDENTITY or coordinate.holds_weights):
        return None
    return Line(model, coordinate, ends, float(coordinate.value(fit.sample.start[0])))


class FittedLine:
    """The pair and its covariance, where the drift has free entries at ``indices``.

    Attributes
    ----------
    pair, estimate : ndarray
        The pair at the fit's parameters; and freed of any serial correlation's bias.
    covariance, modelled : ndarray
        That of ``estimate``, by the fit's ``cov_type``; and as the model has it.
    moves : ndarray
        How the pair moves when a parameter moves a little; a row a parameter.
    seen : float
        The share of the series' variance that came outside holes.
    own_share : float
        The share of the rate's bias that remains when part of the path is in holes,
        or part of the error comes from a few transitions.
    """

    def __init__(self, fit: Estimate, line: Line, indices: list[int]) -> None:
        self.fit, self.line, self.indices = fit, line, indices
        self.step = fit.sample.span / fit.nobs
        self.errors = fit.errors[indices]
        # Under a small noise, steps as small as the errors would drown in rounding.
        self._offsets = small_offsets(fit, indices, share_of_value=1e-4)
        self.pair = self.estimate = line.at(fit.point)
        self.moves = np.array([self.moved([j]) for j in range(len(indices))])
        rows = [fit.free.index(index) for index in indices]
        slopes = self.moves * (fit._scales[rows] / self._offsets)[:, None]
        self.covariance, self.modelled = (
            slopes.T @ matrix[rows][:, rows] @ slopes
            for matrix in (
                fit._sandwich.shrunk(fit._mean_leverage),
                fit._sandwich.modelled,
            )
        )
        self.seen = self._share_outside_holes()
        self.own_share = math.sqrt(self.seen)
        if fit.diffusion.needs_likelihood:
            self.own_share *= self._score_correlation()
        if (
            len(indices) == 2
            and fit._euler_weights
            and is_concentrated(fit.nobs, fit._mean_leverage)
        ):
            self._allow_for_concentration()
        if not (fit._is_serial and self._allow_for_serial_correlation()):
            self.covariance = self.covariance * lag_inflation(fit._sandwich, rows)

    def moved(self, which: list[int]) -> FloatArray:
        """How the pair moves when these parameters move a little, together."""
        point = self.fit.point.copy()
        for j in which:
            point[self.indices[j]] += self._offsets[j]
        return self.line.at(point) - self.pair

    def per_step(
        self, pair: FloatArray, covariance: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """``pair`` over one step, where a fit is a regression, and its covariance."""
        jacobian = self._per_step_jacobian(pair)
        return jacobian[1, 1] * pair, jacobian @ covariance @ jacobian.T

    def _per_step_jacobian(self, pair: FloatArray) -> FloatArray:
        decay = min(self.pair[0] * self.step, 700)
        growth = 1 / math.expm1(decay) - 1 / decay if abs(decay) > 1e-6 else -0.5
        first, second = growth * self.step * pair
        duration = decayed_time(self.pair[0], self.step)
        return duration * np.array([[1 + first, 0], [second, 1]])

    @cached_property
    def transitions(self) -> tuple[FloatArray, FloatArray]:
        """``Z`` at the start and at the end of each transition."""
        sample, value = self.fit.sample, self.line.coordinate.value
        return value(sample.start), value(sample.end)

    def _share_outside_holes(self) -> float:
        sample = self.fit.sample
        if not sample.left_out:
            return 1.0
        used, every = sample.end - sample.start, np.diff(sample.values)
        return float(used @ used / (every @ every))

    def _score_correlation(self) -> float:
        """That of the shocks with their scores: the error over least squares' own.

        Under jumps or a changing volatility it is below one, and the unit root's law is
        so much nearer the normal (Lucas 1995).
        """
        fit, (start, _) = self.fit, self.transitions
        weights = fit.sample.steps / self.line.variance_rate(fit.point, start)
        raw = fit._residuals.raw * self.line.coordinate.slope(fit.sample.start)
        dispersion = np.mean((raw / fit.sample.steps) ** 2 * weights)
        spread = weights @ (start - np.average(start, weights=weights)) ** 2
        return min(math.sqrt(self.modelled[0, 0] * spread / dispersion), 1)

    def _allow_for_concentration(self) -> None:
        found = concentrated_covariance(
            *self.transitions,
            self.fit.sample.steps,
            partial(self.line.variance_rate, self.fit.point),
            self.line.origin,
        )
        if found is not None:
            back = self.step * np.linalg.inv(self._per_step_jacobian(self.pair))
            self.covariance = self.modelled = back @ found[0] @ back.T
            self.own_share *= found[1]

    def _allow_for_serial_correlation(self) -> bool:
        """Move to the augmented regression's line; whether there is one."""
        fit, start = self.fit, self.transitions[0]
        (adjustment, shift), modelled = self.per_step(self.pair, self.modelled)
        # At the centre, the fitted change is uncorrelated with the adjustment.
        offset = modelled[0, 1] / modelled[0, 0]
        distances = start - self.line.origin - offset
        shift = shift - offset * adjustment
        rates = self.line.variance_rate(fit.point, start)
        variances = rates * step_variance(adjustment)
        weights = np.sqrt(fit.sample.steps / variances) / self.step
        sign = np.sign(self.line.coordinate.slope(fit.sample.start[0]))
        moves = sign * fit._residuals.standardized
        moves += weights * (shift - adjustment * distances)
        design = np.array([-weights * distances, weights])[: len(self.indices)]
        found = augmented_regression(moves, design) if np.isfinite(offset) else None
        if found is None or not found.slope < 1:
            return False
        rate, centred = -math.log1p(-found.slope) / self.step, np.eye(2)
        per_step = np.array([found.slope, shift + offset * found.slope])
        self.estimate = per_step / decayed_time(rate, self.step)
        centred[1, 0] = -offset
        change = (
            np.linalg.inv(centred @ self._per_step_jacobian(self.estimate))
            @ np.diag(np.sqrt(found[1:]))
            @ centred
            @ self._per_step_jacobian(self.pair)
        )
        self.covariance = change @ self.covariance @ change.T
        self.modelled = change @ self.modelled @ change.T
        return True


@dataclass(frozen=True, eq=False)
class LinearDrift:
    """Pivots for a line with one or two free parameters."""

    fitted: FittedLine
    dof: float

    @property
    def _trusts_eps(self) -> bool:
        return math.isinf(self.dof)

    @cached_property
    def rate(self) -> Rate | None:
        """The rate's pivot, where the rate is free and the table holds its law."""
        fitted, nobs = self.fitted, self.fitted.fit.nobs
        (adjustment, shift), ((variance, both), (_, other)) = fitted.per_step(
            fitted.estimate, fitted.modelled
        )
        # A rate that no free parameter moves has only the error of rounding.
        if not (variance * nobs**2 > 1e-20 and other >= 0):
            return None
        # At the centre, the fitted change is uncorrelated with the adjustment.
        error, start = math.sqrt(variance), -both / variance
        centre, shift = fitted.line.origin - start, shift + start * adjustment
        has_level = len(fitted.indices) == 2
        if has_level:
            unit = math.sqrt(max(other + start * both, _ROUNDING * other))
        else:
            distances = fitted.transitions[0] - centre
            unit = error * math.sqrt(distances @ distances / nobs)
            if abs(shift) > unit / 4 or _is_an_edge(fitted.line, centre, unit / error):
                return None
        regression = Autoregression(
            nobs=nobs,
            dof=self.dof,
            adjustment=adjustment,
            error=error,
            start=start / unit,
            shift=shift / unit,
            has_level=has_level,
            trusts_eps=self._trusts_eps,
            own_share=fitted.own_share,
            seen=fitted.seen,
            spread=math.sqrt(fitted.covariance[0, 0] / fitted.modelled[0, 0]),
        )
        return Rate(adjustment_pivot(regression), fitted.step)

    def pivots(self) -> dict[int, Pivot]:
        """By index in the point; empty where the table does not apply."""
        indices = self.fitted.indices
        if self.rate is None:
            return {}
        if len(indices) == 1:
            return {indices[0]: self._parameter(0, self.rate, itemgetter(0))}
        corner = self.fitted.moved([0, 1])
        return {
            index: self._parameter(j, *self._quantity(self.rate, j, corner))
            for j, index in enumerate(indices)
        }

    def _quantity(
        self, rate: Rate, j: int, corner: FloatArray
    ) -> tuple[Pivot, Reading]:
        """What parameter ``j`` of two stands for."""
        fitted = self.fitted
        path, across = fitted.moves[1 - j], fitted.moves[j]
        covariance = fitted.covariance
        gap, turn = _cross(across, corner - across), _cross(path, corner - across)
        length, size = np.sqrt(
            np.array([path, fitted.pair]) ** 2 @ (1 / covariance.diagonal())
        )
        if length * abs(gap) < max(_FARTHEST_MEETING, 3 * size) * abs(turn):
            meeting = fitted.pair + path * gap / turn
            return self._ratio(rate, meeting), partial(_slope_from, meeting)
        normal = np.array([path[1], -path[0]])
        weight = normal @ covariance[0] / covariance[0, 0]
        rest = normal - (weight, 0)
        variance = rest @ covariance @ rest
        if variance <= 1e-10 * weight**2 * covariance[0, 0]:
            return rate, itemgetter(0)
        student = Student(rest @ fitted.estimate, math.sqrt(variance), self.dof)
        return RatePlusNormal(rate, weight, student), partial(np.dot, normal)

    def _ratio(self, rate: Rate, meeting: FloatArray) -> Pivot:
        fitted, factor = self.fitted, 1.0
        pair, covariance = fitted.per_step(fitted.estimate - meeting, fitted.covariance)
        if self._trusts_eps and fitted.fit.cov_type == "model":
            # The fitted rate is biased up, and the variance that eps implies down.
            adjustment = -math.expm1(-fitted.estimate[0] * fitted.step)
            cautious = min(max(rate.adjustment.value(-1.0), 0), adjustment)
            factor *= step_variance(cautious) / step_variance(adjustment)
        nobs = fitted.fit.nobs
        return ratio_pivot(pair, factor * covariance, self.dof, nobs, fitted.own_share)

    def _parameter(self, j: int, pivot: Pivot, read: Reading) -> Pivot:
        fitted = self.fitted
        point, index = fitted.fit.point, fitted.indices[j]
        parameter = Reparametrized(
            pivot,
            partial(_read_with, fitted.line, point, index, read),
            float(point[index]),
            float(fitted.errors[j]),
            read(fitted.pair + fitted.moves[j]) - read(fitted.pair),
        )
        if parameter.is_straight:
            return parameter
        # Beyond a pole, the estimate's branch says nothing of the one that reverts.
        is_astray = fitted.pair[0] <= 0 or fitted.line.model.violations(point)
        return Unidentified() if is_astray else parameter


def _read_with(
    line: Line, point: FloatArray, index: int, read: Reading, value: float
) -> float:
    moved = point.copy()
    moved[index] = value
    with np.errstate(all="ignore"):
        return float(read(line.at(moved)))


def _slope_from(meeting: FloatArray, pair: FloatArray) -> float:
    return (pair[1] - meeting[1]) / (pair[0] - meeting[0])


def _cross(left: FloatArray, right: FloatArray) -> float:
    return left[0] * right[1] - left[1] * right[0]


def _is_an_edge(line: Line, level: float, scale: float) -> bool:
    """Whether a known level is an end of the state space, as a growth model's is."""
    edges = line.coordinate.value(np.array(line.model.support))
    return bool((np.abs(edges - level) < 1e-6 * scale).any())
