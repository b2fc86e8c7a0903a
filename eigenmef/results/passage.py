"""A fit's first passage to a level, with intervals.

The errors of the estimates are turned into independent normal scores. An interval is
the range of the figure over the ball of scores whose radius is the normal quantile,
which for a likelihood is the profile interval. One score is the rate of reversion's,
and follows that rate's own law, with its bias.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri

from eigenmef._arguments import as_number
from eigenmef._types import FloatArray, Floats
from eigenmef.inference.pivots import Pivot, Student, normal_to_student
from eigenmef.laws import Process
from eigenmef.laws.passage import log_mean_passage_time, passage_probability
from eigenmef.laws.process import as_state
from eigenmef.models import Model
from eigenmef.results.estimate import small_offsets
from eigenmef.results.forecasting import checked_alpha, drift_line
from eigenmef.results.inference import Inference
from eigenmef.results.linear_drift import straight_line

#: The error that is let pass in a bound, and the most steps of the search for it.
_TOLERANCE, _MOST_STEPS = 2e-4, 6
_SMALLEST_CHANCE = 1e-14


def passage_table(
    fit: Inference, x0: Any, level: Any, horizon: Any, alpha: Any
) -> pd.DataFrame:
    """What `FitResults.first_passage` returns."""
    alpha = checked_alpha(alpha)
    model, horizon = fit.diffusion, as_number("horizon", horizon, positive=True)
    x0, level = as_state(model, x0), as_state(model, level, "level")
    table = np.array([[1.0] * 3, [-np.inf] * 3])
    with np.errstate(all="ignore"):
        if not math.isclose(x0, level, rel_tol=1e-13):
            table[0] = passage_probability(model, fit.point, x0, level, horizon)
            table[1] = log_mean_passage_time(model, fit.point, x0, level)
            if fit.free:
                bounds = _bounds(fit, x0, level, horizon, alpha)
                table[:, 1] = np.minimum(table[:, 0], bounds[:, 0])
                table[:, 2] = np.maximum(table[:, 0], bounds[:, 1])
        table[1] = np.exp(table[1])
    columns = ["estimate", "lower", "upper"]
    return pd.DataFrame(table, ["probability", "mean time"], columns)


def _bounds(
    fit: Inference, x0: float, level: float, horizon: float, alpha: float
) -> FloatArray:
    """Those of the probability, and those of the log of the mean time."""
    radius = -float(ndtri(alpha / 2))
    nearby = _Nearby(fit, radius)

    def log_odds(scores: FloatArray) -> float:
        model = nearby.at(scores)
        chance = passage_probability(model, fit.point, x0, level, horizon, _TOLERANCE)
        chance = min(max(chance, _SMALLEST_CHANCE), 1 - 1e-10)
        return math.log(chance / (1 - chance))

    def log_mean(scores: FloatArray) -> float:
        model = nearby.at(scores)
        return log_mean_passage_time(model, fit.point, x0, level, _TOLERANCE)

    odds, means = (_range(f, nearby.size, radius) for f in (log_odds, log_mean))
    chances = 1 / (1 + np.exp(-odds))
    chances[0] *= chances[0] > 2 * _SMALLEST_CHANCE
    return np.array([chances, means])


def _range(
    figure: Callable[[FloatArray], float], size: int, radius: float
) -> FloatArray:
    """The least and the greatest value on a sphere, by steps along the gradient."""
    poles = radius * np.vstack([np.eye(size), -np.eye(size)])
    at_poles = np.array([figure(pole) for pole in poles])
    ends = []
    for sign in (-1, 1):
        values = sign * at_poles
        best, scores = values.max(), poles[values.argmax()]
        slope = values[:size] - values[size:]
        for step in range(_MOST_STEPS if size > 1 and math.isfinite(best) else 0):
            if step or not np.isfinite(slope).all():
                moved = [figure(scores + 0.05 * axis) for axis in np.eye(size)]
                slope = np.nan_to_num(sign * np.array(moved) - best).clip(-1e9, 1e9)
            aim = radius * slope / (np.linalg.norm(slope) or 1)
            while np.linalg.norm(aim - scores) > 0.1 * radius:
                if (value := sign * figure(aim)) > best:
                    best, scores = value, aim
                    break
                aim = (aim + scores) * radius / np.linalg.norm(aim + scores)
            else:
                if step:
                    break
            if math.isinf(best):
                break
        ends.append(sign * best)
    return np.array(ends)


class _Nearby:
    """The models at given scores of the estimates' errors."""

    def __init__(self, fit: Inference, radius: float) -> None:
        self._fit, free = fit, list(fit.free)
        self.size = len(free)
        offsets = small_offsets(fit, free, share_of_value=1e-4)
        offsets = np.where(offsets == 0, 1.0, offsets)
        self._points = np.tile(fit.point, (self.size, 1))
        self._points[range(self.size), free] += offsets
        errors = fit.errors[free]
        sd = np.sqrt(fit._sandwich.covariance.diagonal())
        sd = np.where(sd > 0, sd, 1.0)
        variances, axes = np.linalg.eigh(fit._sandwich.covariance / np.outer(sd, sd))
        # A column is what one score does to the parameters.
        root = errors[:, None] * axes * np.sqrt(variances.clip(0))

        line = drift_line(fit)
        self._estimate, slopes = line.rate, line.slopes[1]
        self._rate: Pivot | None = fit._default_pivots.rate
        if self._rate and (straight := straight_line(fit)):
            self._estimate = straight.at(fit.point)[0]
            rates = np.array([straight.at(point)[0] for point in self._points])
            slopes = (rates - self._estimate) / offsets
        self._error = float(np.linalg.norm(slopes @ root))
        dof = max(fit.nobs - self.size, 1)
        if not self._error * fit.sample.span > 1e-8:
            self._rate = None
        else:
            # A lone parameter, such as a rate of growth, has next to no bias.
            has_level = fit._drift_count > 1
            unbiased = line.rate - line.bias * has_level
            self._rate = self._rate or Student(unbiased, self._error, dof)
            # The first score alone is to move the rate, and upwards.
            turn, corner = np.linalg.qr((slopes @ root)[:, None], "complete")
            root = root @ turn * np.sign(corner[0, 0])
        self._root = root / offsets[:, None]
        self._student = float(normal_to_student(radius, dof)) / radius

    def at(self, scores: FloatArray) -> Process:
        moves, fit = self._student * scores, self._fit
        if self._rate:
            # A rate that the data do not bound leaves nothing of a step's start.
            rate = min(self._rate.value(scores[0]), self._estimate + 20 / fit.dt)
            moves[0] = (rate - self._estimate) / self._error
        return cast(Process, _Tangent(fit.diffusion, self._points, self._root @ moves))


@dataclass(frozen=True)
class _Tangent:
    """A model whose drift and log volatility go on, by ``weights``, past ``points``.

    Their errors are nearly normal, where those of a ratio such as ``mu`` are not.
    """

    model: Model
    points: FloatArray
    weights: FloatArray

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def support(self) -> tuple[float, float]:
        return self.model.support

    def b(self, x: Floats, point: Floats) -> Floats:
        return self._extend(lambda at: self.model.b(x, at), point)

    def sigma(self, x: Floats, point: Floats) -> Floats:
        logs = self._extend(lambda at: np.log(at[-1] * self.model.sigma(x, at)), point)
        return np.exp(logs) / point[-1]

    def _extend(self, function: Callable[[Floats], Floats], point: Floats) -> Floats:
        value = function(point)
        pairs = zip(self.weights, self.points, strict=True)
        return value + sum(weight * (function(at) - value) for weight, at in pairs)
