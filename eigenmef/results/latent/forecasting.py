"""Forecasts from the filtered variance: exact for one step, and simulated beyond."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp, ndtr

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.exceptions import ModelError
from eigenmef.laws.latent import Filter, Paths, Posterior, Prediction, Rows
from eigenmef.laws.latent.variance import mean_over_step
from eigenmef.models.latent import Latent
from eigenmef.results.estimate import Estimate
from eigenmef.results.latent.rows import posterior_of, rows_of
from eigenmef.results.latent.widening import error_widening, narrowed
from eigenmef.results.scored_forecasts import ScoredForecasts
from eigenmef.sample import Sample

MOST_STEPS = 10_000
# For one forecast, and for each of a backtest's.
_PATHS, _PATHS_EACH = 2**15, 2**11
# A bound needs this many paths beyond it.
_FEWEST_BEYOND = 10


def forecast_bands(
    fit: Estimate,
    model: Latent,
    sample: Sample,
    x0: float,
    steps: int,
    alphas: Sequence[float],
    parameter_uncertainty: bool,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean; then the lower and upper bounds, with a row for each of ``alphas``."""
    _check_request(steps, min(alphas), _PATHS)
    horizons, tails = sample.horizons(steps), np.divide(alphas, 2)
    lengths, probabilities = np.diff(horizons, prepend=0), [*tails, *(1 - tails)]
    times = sample.future_times(steps) if model.uses_time else np.zeros((2, steps))
    rows = rows_of(model, sample).then(x0, lengths[0], times[:, 0])
    posterior = posterior_of(model, rows, fit.point)
    (first,) = posterior.predictions(len(rows.start) - 1)
    # The mean, the deviation, then the quantiles.
    table = np.empty((2 + len(probabilities), steps))
    if steps > 1:
        paths = _paths(posterior, first, 0, _PATHS)
        for some in blocks(steps, 32):
            values = paths.advance(lengths[some], times[:, some])
            table[:, some] = _summary(values, probabilities)
    table[:, :1] = first.mean, first.sd, *first.quantiles(probabilities)
    mean, sd, bounds = table[0], table[1], np.split(table[2:], 2)
    if not parameter_uncertainty:
        return mean, bounds[0], bounds[1]
    wider = error_widening(fit, x0, horizons, mean, sd, sd[0])
    return mean, *wider.bounds(bounds[0], bounds[1], 1.0)


def scored_forecasts(
    fit: Estimate, model: Latent, sample: Sample, first: int, horizon: int, alpha: float
) -> ScoredForecasts:
    """What `LatentResults._scored_forecasts` returns."""
    _check_request(horizon, alpha, _PATHS_EACH)
    rows = rows_of(model, sample)
    posterior = posterior_of(model, rows, fit.point)
    score = _one_step if horizon == 1 else _simulated
    parts = [
        score(fit, each, horizon, [alpha / 2, 1 - alpha / 2])
        for each in posterior.predictions(first)
    ]
    return ScoredForecasts(*np.hstack(parts))


def _one_step(
    fit: Estimate, prediction: Prediction, _: int, probabilities: list[float]
) -> FloatArray:
    density, which, sd = prediction.posterior.filter, prediction.rows, prediction.sd
    rows = density.rows.at(which)
    wider = error_widening(fit, rows.start, rows.steps, prediction.mean, sd, sd)
    end, log_slope = narrowed(wider, rows.end)
    lower, upper = prediction.quantiles(probabilities)
    pit = ndtr(prediction.normal_scores(end))
    log_score = prediction.log_density(end) + log_slope
    return np.array([prediction.mean, *wider.bounds(lower, upper, 1.0), pit, log_score])


def _simulated(
    fit: Estimate, prediction: Prediction, horizon: int, probabilities: list[float]
) -> FloatArray:
    """The density is that of the horizon's last quarter, averaged over the paths."""
    posterior, density = prediction.posterior, prediction.posterior.filter
    origins = prediction.rows[prediction.rows + horizon <= density.count]
    table, cut = np.empty((5, len(origins))), horizon - max(horizon // 4, 1)
    for k, origin in enumerate(origins):
        rows = density.rows.at(slice(origin, origin + horizon))
        times = np.zeros((2, horizon)) if rows.times is None else rows.times
        paths = _paths(posterior, prediction, k, _PATHS_EACH)
        paths.advance(rows.steps[:cut], times[:, :cut])
        start, level = paths.state, paths.level
        values = paths.advance(rows.steps[cut:], times[:, cut:])[-1:]
        mean, sd, lower, upper = _summary(values, probabilities)
        wider = error_widening(
            fit, rows.start[0], rows.steps.sum(), mean, sd, prediction.sd[k]
        )
        end, log_slope = narrowed(wider, rows.end[-1:])

        ones, length = np.ones(len(start)), rows.steps[cut:].sum()
        span = np.outer([times[0, cut], times[1, -1]], ones)
        last = Rows(start, end * ones, length * ones, span, ones > 0)
        rest, jumps = Filter(density.model, last, fit.point, 1e-3), paths.jumps
        if paths.law:
            level = mean_over_step(paths.law.kappa, level, length)
        logs = rest.outcome(fit.point, slice(None)).log_density(jumps, level, rest.most)
        pit = np.clip(np.mean(values <= end), 0.5 / len(start), 1 - 0.5 / len(start))
        log_score = logsumexp(logs, b=1 / len(logs)) + log_slope
        table[:, k] = np.hstack(
            [mean, *wider.bounds(lower, upper, 1.0), pit, log_score]
        )
    return table


def _check_request(steps: int, alpha: float, paths: int) -> None:
    if steps > MOST_STEPS:
        raise ModelError(
            f"This model's forecasts are simulated, for at most {MOST_STEPS:,} steps; "
            f"got {steps:,}. Ask for fewer."
        )
    if steps > 1 and alpha * paths < 2 * _FEWEST_BEYOND:
        raise ModelError(
            f"Beyond one step this model's bands come from {paths:,} paths, which "
            f"cannot show alpha = {alpha:g}. Take {2 * _FEWEST_BEYOND / paths:.1g} or "
            "more, or one step."
        )


def _paths(posterior: Posterior, prediction: Prediction, k: int, count: int) -> Paths:
    """From the start of row ``k``, seeded by that row's number."""
    row, density, level = prediction.rows[k], posterior.filter, None
    if posterior.chain and prediction.law is not None:
        shares = (np.arange(count) + 0.5) / count
        nodes = prediction.law[k].cumsum()[:-1].searchsorted(shares)
        level = posterior.chain[0].variance[nodes]
    state = np.full(count, density.rows.start[row])
    rng = np.random.Generator(np.random.SFC64(row))
    return Paths(density.model, posterior.point, state, rng, level)


def _summary(values: FloatArray, probabilities: list[float]) -> FloatArray:
    """Over the paths at each step: the mean, the deviation and the quantiles."""
    ordered = np.sort(values, axis=1)
    shares = np.array([ndtr(-1), ndtr(1), *probabilities])
    ranks = np.ceil(shares * values.shape[1]).astype(int) - 1
    below, above, *quantiles = ordered[:, ranks].T
    return np.array([ordered.mean(axis=1), (above - below) / 2, *quantiles])
