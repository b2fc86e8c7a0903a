"""What the error of the estimates does to a forecast.

Intervals at the estimates are too narrow: the forecast's mean has an error, and the
rate of reversion is biased upwards. Both are sized on the straight line that best fits
the drift, and the model's own interval is widened to match. The variance is itself
estimated, which adds Student's tails.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtrit

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import EigenMEFWarning
from eigenmef.laws import Stretch, decayed_time, predictive
from eigenmef.results.estimate import Estimate, drift_gradient, small_offsets

_PROBES = 2048
# The rate's bias is about 4 / span, and at most this many of its standard errors,
# which takes it to nothing under small noise or a fixed rate.
_MOST_BIAS = 1.3


class ForecastOrigin(NamedTuple):
    """Where a forecast starts, and how a future row differs from the state.

    For several origins at once, each field may be an array with an entry an origin.

    Attributes
    ----------
    state, variance : float
        The mean and the variance of the starting state, given the data.
    shift : float
        Added to each horizon, which must stay positive.
    row_variance : float or ndarray
        Added to the state's variance at each horizon: positive for an error of
        measurement, and negative for a period's mean.
    """

    state: Floats
    variance: Floats = 0.0
    shift: Floats = 0.0
    row_variance: Floats = 0.0


def checked_alpha(alpha: Any) -> float:
    if not (isinstance(alpha, Real) and 1e-12 <= float(alpha) < 1):
        raise ValueError(f"alpha must be between 1e-12 and 1, got {alpha!r}.")
    return float(alpha)


def warn_if_explosive(fit: Estimate, horizon: float) -> None:
    """A negative rate is mostly sampling error, which a long forecast compounds."""
    with np.errstate(all="ignore"):
        line = drift_line(fit)
    rate, covariance = line.rate, line.covariance
    is_growth_model = len(fit.diffusion.drift_names) < 2
    if rate * horizon < -math.log(2) and covariance[1, 1] and not is_growth_model:
        warnings.warn(
            f"The fitted drift is explosive: it doubles deviations every "
            f"{fit.sample.duration(-math.log(2) / rate)}, and the forecast runs for "
            f"{fit.sample.duration(horizon)}. Take fewer steps, or fit "
            "BrownianMotion().",
            EigenMEFWarning,
            stacklevel=4,
        )


def forecast_bounds(
    fit: Estimate,
    origin: ForecastOrigin,
    times: FloatArray,
    alphas: Sequence[float],
    parameter_uncertainty: bool,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean; then the lower and upper bounds, with a row for each of ``alphas``."""
    model, times, tails = fit.diffusion, times + origin.shift, np.divide(alphas, 2)
    probabilities = [*tails, *(1 - tails), ndtr(-1), 0.5, ndtr(1)]
    mean, quantiles = predictive(model, fit.point, origin.state, times, probabilities)
    (lower, upper), (below, median, above) = np.split(quantiles[:-3], 2), quantiles[-3:]
    if not (parameter_uncertainty or origin.variance or np.any(origin.row_variance)):
        return mean, lower, upper
    with np.errstate(all="ignore"):
        wider = widening(
            fit, origin, times, below, median, above, parameter_uncertainty
        )
        return mean, *wider.bounds(lower, upper, ndtri(tails)[:, None])


def forecast_frames(
    dates: pd.Index, mean: FloatArray, lowers: FloatArray, uppers: FloatArray
) -> list[pd.DataFrame]:
    """What `FitResults.forecast` returns, for each row of the bounds."""
    return [
        pd.DataFrame({"mean": mean, "lower": lower, "upper": upper}, dates)
        for lower, upper in zip(lowers, uppers, strict=True)
    ]


class Widening(NamedTuple):
    """How each forecast's quantiles move away from its median."""

    support: tuple[float, float]
    median: FloatArray
    #: The variance of the forecast's error over the model's own.
    ratio: FloatArray
    dof: FloatArray

    def of(self, rows: Any) -> Widening:
        return Widening(
            self.support, self.median[rows], self.ratio[rows], self.dof[rows]
        )

    def stretch(self, sign: int) -> Stretch:
        """A quantile nears an end of the state space geometrically, never past it."""
        low, high = self.support
        ends = (low, math.inf) if sign < 0 else (-math.inf, high)
        medians: Floats = self.median
        return Stretch(*ends, medians)

    def factor(self, scores: Floats) -> FloatArray:
        """On the distance of the quantiles with these normal scores."""
        size, dof = np.maximum(np.abs(scores), 1e-3), np.minimum(self.dof, 1e14)
        # Where the tail would underflow, the score's square is a multiple of this log.
        far = np.sqrt(dof * np.expm1(np.minimum(size**2 / (dof - 0.5), 600)))
        student = np.where(size < 30, -stdtrit(dof, ndtr(-size)), far)
        return np.sqrt(self.ratio) * np.fmax(student / size, 1)

    def bounds(
        self, lower: FloatArray, upper: FloatArray, scores: Floats
    ) -> tuple[FloatArray, FloatArray]:
        down, up, factor = self.stretch(-1), self.stretch(1), self.factor(scores)
        moved = (
            down.inverse(factor * down.value(lower)),
            up.inverse(factor * up.value(upper)),
        )
        lower, upper = np.where(np.isfinite(moved), moved, (lower, upper))
        return lower, upper


def widening(
    fit: Estimate,
    origin: ForecastOrigin,
    times: Floats,
    below: FloatArray,
    median: FloatArray,
    above: FloatArray,
    parameter_uncertainty: bool,
) -> Widening:
    """From the model's quantiles at the normal scores -1, 0 and 1. Silence numpy."""
    variance, line = (above - below) ** 2 / 4, drift_line(fit)
    added = origin.variance * np.exp(-2 * line.rate * times) + origin.row_variance
    ratio, dof = 1 + added / variance, np.full(len(median), np.inf)
    if parameter_uncertainty:
        growth, dof = _estimation_error(fit, line, origin.state, times, variance)
        ratio += np.fmax(growth - 1, 0)
    return Widening(fit.diffusion.support, median, ratio, dof)


def _estimation_error(
    fit: Estimate, line: DriftLine, x0: Floats, times: Floats, variance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The variance of the forecast's error over ``variance``, the model's own.

    Also its degrees of freedom, by Satterthwaite's rule.
    """
    centre, height, rate, bias, _, covariance = line
    slower = max(rate - bias, min(rate, 0.0))
    # A complex step gives the derivative of the mean's change in the rate.
    tiny = 1e-20 / times
    moved: Floats = slower + 1j * tiny
    change = (height - moved * (x0 - centre)) * decayed_time(moved, times)
    by_height, by_rate = decayed_time(slower, times), change.imag / tiny
    error = by_height * (by_height * covariance[0, 0] + 2 * by_rate * covariance[0, 1])
    error += by_rate**2 * covariance[1, 1]
    noise = decayed_time(2 * moved, times)
    ratio = noise.real / decayed_time(2 * rate, times) + error / variance
    # The noise's variance is itself estimated, through the rate and through eps.
    slope = noise.imag / tiny / decayed_time(2 * rate, times) / ratio
    inverse_dof = slope**2 * covariance[1, 1] / 2
    if len(fit.point) - 1 in fit.free:
        inverse_dof += 1 / max(fit.nobs - len(fit.free) + 1, 1)
    return ratio, 1 / inverse_dof


class DriftLine(NamedTuple):
    """The straight line that best fits the drift, ``height - rate * (x - centre)``."""

    centre: float
    height: float
    rate: float
    #: By how much the rate is estimated too high.
    bias: float
    #: The derivatives of the height and the rate in the free parameters.
    slopes: FloatArray
    covariance: FloatArray


def drift_line(fit: Estimate) -> DriftLine:
    model, free = fit._in_the_mean, list(fit.free)
    states = fit.sample.start[:: fit.nobs // _PROBES + 1]
    weights = np.ones_like(states) / (fit.eps * model.sigma(states, fit.point)) ** 2
    weights /= weights.sum()
    centre = float(weights @ states)
    distances = centre - states
    spread = weights @ distances**2 or math.inf
    # Weighted least squares: these rows turn drifts into a height and a rate.
    reading = np.array([weights, weights * distances / spread])

    height, rate = reading @ np.broadcast_to(model.b(states, fit.point), states.shape)
    offsets = small_offsets(fit, free)
    slopes = reading @ drift_gradient(model, fit.point, states, free, offsets).T
    covariance = fit._covariance_of(slopes)
    bias = rate_bias(fit, covariance[1, 1])
    return DriftLine(centre, height, rate, bias, slopes, covariance)


def rate_bias(fit: Estimate, variance: float) -> float:
    """How far an estimated rate of reversion with this variance is too high."""
    return min(4 / fit.sample.span, _MOST_BIAS * abs(variance) ** 0.5)
