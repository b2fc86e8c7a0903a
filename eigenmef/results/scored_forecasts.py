"""Forecasts from many rows at once, each scored by the row that came.

`forecast` has a band for every ``alpha``, and so a whole distribution. The probability
integral transform and the log score are that distribution's.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.laws import log_density, normal_scores
from eigenmef.laws.exact import normal_log_density
from eigenmef.laws.origins import (
    increasing_roots,
    predictive_from_each,
    score_tolerance,
)
from eigenmef.laws.process import steps_at
from eigenmef.results.estimate import Estimate
from eigenmef.results.forecasting import ForecastOrigin, Widening, widening
from eigenmef.sample import Sample


class ScoredForecasts(NamedTuple):
    """By origin: the forecast, and the predictive law at the row that was forecast."""

    mean: FloatArray
    lower: FloatArray
    upper: FloatArray
    #: The distribution function.
    pit: FloatArray
    #: The log density, in the data's unit.
    log_score: FloatArray


def elapsed(sample: Sample, first: int, horizon: int) -> Floats:
    """The time from each row, from ``first`` on, to that ``horizon`` rows later."""
    if sample.clock.lengths is None:
        return horizon * sample.dt
    clock = np.append(0, sample.clock.lengths[first:].cumsum())
    return sample.dt * (clock[horizon:] - clock[:-horizon])


def scored_forecasts(
    fit: Estimate, sample: Sample, first: int, horizon: int, alpha: float
) -> ScoredForecasts:
    """What `FitResults._scored_forecasts` returns."""
    observed = sample.values[first + horizon :]
    table = np.empty((len(ScoredForecasts._fields), len(observed)))
    with np.errstate(all="ignore"):
        rows = slice(first, -horizon)
        origins = fit.estimator.forecast_origin(sample, fit.point, rows)
        times = elapsed(sample, first, horizon) + origins.shift
        for rows in blocks(len(observed), 2**13):
            origin = ForecastOrigin(*(steps_at(field, rows) for field in origins))
            time = steps_at(times, rows)
            table[:, rows] = _scored(fit, origin, time, observed[rows], alpha)
    return ScoredForecasts(*table)


def _scored(
    fit: Estimate,
    origin: ForecastOrigin,
    times: Floats,
    observed: FloatArray,
    alpha: float,
) -> ScoredForecasts:
    scores = np.array([ndtri(alpha / 2), -ndtri(alpha / 2), -1, 0, 1])
    mean, (lower, upper, below, median, above) = predictive_from_each(
        fit.diffusion, fit.point, origin.state, times, scores
    )
    wider = widening(fit, origin, times, below, median, above, True)
    pit, log_score = np.empty((2, len(observed)))
    for sign, rows in (-1, observed < median), (1, observed >= median):
        if rows.any():
            some = wider.of(rows)
            pit[rows], log_score[rows] = _at_observed(
                fit,
                some,
                sign,
                origin.state[rows],
                steps_at(times, rows),
                observed[rows],
            )
    return ScoredForecasts(mean, *wider.bounds(lower, upper, scores[1]), pit, log_score)


def _at_observed(
    fit: Estimate,
    wider: Widening,
    sign: int,
    start: FloatArray,
    times: Floats,
    observed: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """For rows on one side of the median, from the states that widen to them."""
    model, point, stretch = fit.diffusion, fit.point, wider.stretch(sign)
    distance = np.maximum(np.abs(stretch.value(observed)), 1e-300)

    def scores_at(shrinkage: FloatArray, rows: IntArray) -> tuple[FloatArray, ...]:
        inner = wider.of(rows).stretch(sign)
        states = inner.inverse(sign * distance[rows] * np.exp(shrinkage))
        time = steps_at(times, rows)
        return normal_scores(model, point, start[rows], states, time), states

    def miss(shrinkage: FloatArray, rows: IntArray) -> FloatArray:
        return shrinkage + np.log(wider.of(rows).factor(scores_at(shrinkage, rows)[0]))

    guesses = -np.log(wider.factor(1.0))
    shrinkage = increasing_roots(miss, guesses, score_tolerance(model, point))
    scores, states = scores_at(shrinkage, np.arange(len(start)))
    density, slopes = log_density(model, point, start, states, times), stretch.slope
    # The factor grows with the score, which thins the density further.
    size = np.maximum(np.abs(scores), 1e-2)
    larger, smaller = (wider.factor(size * np.exp(step)) for step in (1e-3, -1e-3))
    growth = np.log(larger / smaller) / 2e-3
    rise = np.exp(density - normal_log_density(scores, 1.0) + shrinkage)
    elasticity = np.nan_to_num(rise * distance / slopes(states) / size).clip(0, 10)
    jacobian = slopes(observed) / slopes(states) / (1 + growth * elasticity)
    return ndtr(scores), density + shrinkage + np.log(jacobian)
