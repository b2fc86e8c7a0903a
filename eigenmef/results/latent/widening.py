"""What the error of the estimates does to a forecast with fat tails."""

from __future__ import annotations

from typing import cast

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.laws import Stretch, decayed_time
from eigenmef.models.latent import Latent
from eigenmef.results.estimate import Estimate, small_offsets
from eigenmef.results.forecasting import ForecastOrigin, Widening, widening


def error_widening(
    fit: Estimate,
    x0: Floats,
    times: Floats,
    mean: FloatArray,
    sd: FloatArray,
    first_sd: Floats,
) -> Widening:
    """About the mean, by one factor, so that the tails keep the model's shape."""
    model = fit.diffusion
    if model.uses_time:
        # No line stands for such a drift, so each estimate costs as in a regression.
        ratio = 1 + fit._drift_count / fit.nobs * (sd / first_sd) ** 2
    else:
        spread = mean - sd, mean, mean + sd
        ratio = widening(fit, ForecastOrigin(x0), times, *spread, True).ratio
    ratio = ratio * (1 + _variance_error(fit, times))
    return Widening(model.support, mean, ratio, np.full(len(mean), np.inf))


def narrowed(wider: Widening, observed: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The value that ``wider`` moves to ``observed``, and the log of its slope."""
    factor, found = np.sqrt(wider.ratio), []
    for stretch in wider.stretch(-1), wider.stretch(1):
        end = stretch.inverse(stretch.value(observed) / factor)
        slope = stretch.slope(observed) / (factor * stretch.slope(end))
        found.append([end, np.log(slope)])
    end, log_slope = np.where(observed < wider.median, *found)
    return end, log_slope


def _variance_error(fit: Estimate, times: Floats) -> Floats:
    """The variance of the log of the variance over these times, by the delta method.

    An estimated variance widens a forecast by this share, as in Student's law.
    """
    model, free, sample = cast(Latent, fit.diffusion), list(fit.free), fit.sample
    x, t = sample.values[-1], sample.times[1, -1] if model.uses_time else None
    slope, times = Stretch.central(*model.support).slope(x), np.atleast_1d(times)
    law, fitted_jumps = model.variance(fit.point), model.jumps(fit.point)
    # Today's volatility is filtered, so only the long-run level is an estimate.
    today = decayed_time(law.kappa, times) / times if law else 0 * times
    # Jumps bear on a band only as far as one is likely within it.
    chance = -np.expm1(-fitted_jumps.intensity * times) if fitted_jumps else 0

    def rate(point: FloatArray) -> float:
        return (point[-1] * model.sigma(x, point, t) * slope) ** 2

    def log_variance(point: FloatArray) -> FloatArray:
        variance = today * rate(fit.point) + (1 - today) * rate(point)
        if jumps := model.jumps(point):
            sizes, weights = jumps.quadrature()
            variance += chance * jumps.intensity * (weights @ sizes**2)
        return np.log(variance)

    offsets = np.c_[small_offsets(fit, free)]
    moved = fit.point + np.eye(len(fit.point))[free] * offsets
    logs = np.reshape([log_variance(point) for point in moved], (-1, len(times)))
    slopes = (logs - log_variance(fit.point)) / offsets
    return np.minimum((slopes * (fit.covariance @ slopes)).sum(axis=0), 1)
