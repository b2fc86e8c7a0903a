"""Residuals, likelihood and forecasts from the moments of a `Multivariate` model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from eigenmef._blocks import blocks
from eigenmef._types import BoolArray, FloatArray, Floats
from eigenmef.exceptions import ModelError
from eigenmef.laws import Residuals
from eigenmef.laws.closure import StepMoments
from eigenmef.laws.gaussian import is_gaussian
from eigenmef.laws.process import steps_at
from eigenmef.models import Model
from eigenmef.models.generic import generic_point
from eigenmef.models.multivariate import Multivariate, one_state_error
from eigenmef.results.estimate import Estimate
from eigenmef.results.scored_forecasts import ScoredForecasts, elapsed
from eigenmef.sample import Sample

LONG_GAP = "gap too long for the model"
#: In ordinary steps. A shorter step is always kept.
_LONG = 5


class Transitions(NamedTuple):
    """Rows by series, with ``times`` and ``steps`` as `Multivariate.moments` takes."""

    start: FloatArray
    end: FloatArray
    times: Any
    steps: Floats


def transitions_of(model: Any, sample: Sample) -> Transitions:
    start, end = (each.reshape(sample.nobs, -1) for each in (sample.start, sample.end))
    times = sample.times if model.uses_time else None
    return Transitions(start, end, times, sample.steps)


def long_steps(sample: Sample) -> BoolArray:
    return np.broadcast_to(sample.steps, sample.nobs) > _LONG * sample.dt


def without_lost_steps(
    model: Multivariate, sample: Sample, point: FloatArray, extent: Floats
) -> Sample:
    """Drop each long step to which the model gives more spread than ``extent``."""
    if not (is_long := long_steps(sample)).any():
        return sample
    start, _, times, steps = transitions_of(model, sample)
    variances = model.moments(point, start, times, steps)[1].diagonal(0, 1, 2)
    is_lost = ~(np.abs(variances) < extent**2).all(axis=1)
    return sample.without(is_long & is_lost, LONG_GAP)


def _errors(
    model: Multivariate, sample: Sample, point: FloatArray
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """The residuals and their covariance, a block of rows at a time."""
    start, end, times, steps = transitions_of(model, sample)
    for rows in blocks(sample.nobs):
        during = None if times is None else times[:, rows]
        with np.errstate(all="ignore"):
            found = model.moments(point, start[rows], during, steps_at(steps, rows))
        yield end[rows] - found[0], found[1]


def normal_residuals(
    model: Multivariate, sample: Sample, point: FloatArray
) -> Residuals:
    """Each in the shape of the sample's values, and over its own series' deviation."""
    parts = [
        (raw, raw / np.sqrt(covariance.diagonal(0, 1, 2)))
        for raw, covariance in _errors(model, sample, point)
    ]
    raw, standardized = np.concatenate(parts, axis=1).reshape(2, *sample.end.shape)
    return Residuals(raw, standardized)


def whitened_residuals(
    model: Multivariate, sample: Sample, point: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Residuals with unit covariance, and the log of the volume that they lose."""
    shocks, volumes = [], []
    for raw, covariance in _errors(model, sample, point):
        deviations = np.sqrt(covariance.diagonal(0, 1, 2))
        correlation = covariance / deviations[:, None] / deviations[..., None]
        variances, axes = np.linalg.eigh(np.nan_to_num(correlation))
        with np.errstate(all="ignore"):
            turned = np.einsum("...i,...ij->...j", raw / deviations, axes)
            shocks.append(turned / np.sqrt(variances))
            volume = (np.log(deviations) + np.log(variances) / 2).sum(axis=1)
        volumes.append(np.broadcast_to(volume, len(raw)))
    return np.concatenate(shocks), np.concatenate(volumes)


def normal_log_density(
    model: Multivariate, sample: Sample, point: FloatArray
) -> FloatArray:
    shocks, volumes = whitened_residuals(model, sample, point)
    constant = shocks.shape[1] * np.log(2 * np.pi)
    return -(constant + np.vecdot(shocks, shocks)) / 2 - volumes


def last_state(
    model: Multivariate, sample: Sample, point: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The state at the last row, and deviations whose outer products sum to its doubt.

    Where the last rows lack some series, Kalman's filter infers them from the others.
    """
    state = np.atleast_1d(sample.values[-1])
    doubts = np.empty((0, len(state)))
    if (ragged := sample.ragged_end) is None:
        return state, doubts
    t = sample.time_of(sample.index[-1:].append(ragged.labels))
    steps = sample.dt * np.diff(ragged.offsets, prepend=0)
    for k, (row, step) in enumerate(zip(ragged.values, steps, strict=True)):
        starts, seen = np.vstack([state, state + doubts]), ~np.isnan(row)
        times = np.tile(t[k : k + 2, None], len(starts)) if model.uses_time else None
        means, covariances = model.moments(point, starts, times, float(step))
        carried = means[1:] - means[0]
        covariance = covariances[0] + carried.T @ carried
        # With the series that were seen first, Cholesky's factor is the regression.
        order, count = np.argsort(~seen, kind="stable"), seen.sum()
        root = np.linalg.cholesky(covariance[np.ix_(order, order)])
        news = np.linalg.solve(root[:count, :count], (row - means[0])[seen])
        root = root[order.argsort()]
        state, doubts = means[0] + root[:, :count] @ news, root[:, count:].T
    return state, doubts


def forecast_bands(
    fit: Estimate,
    origin: tuple[FloatArray, FloatArray],
    times: Any,
    steps: FloatArray,
    alphas: Sequence[float],
    cautious: FloatArray | None,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The mean; then the bounds, with a first axis for ``alphas``.

    The model's interval is widened for the doubt about the starting state. Given a
    ``cautious`` point, it is also widened to the squared error that it has if that
    point is true, and for the error of the estimates by the delta method.
    """
    model, (state, doubts), tails = fit.diffusion, origin, np.divide(alphas, 2)
    assert isinstance(model, Multivariate)
    mean, found = model.predictive(
        fit.point, state, times, steps, [0.5, *tails, *1 - tails]
    )
    median, bounds = found[0], found[1:].reshape(2, len(tails), *mean.shape)
    if cautious is None and not len(doubts):
        return mean, bounds[0], bounds[1]

    def moments(point: FloatArray, x0: FloatArray = state) -> tuple[Any, Any]:
        return model.forecast_moments(point, x0, times, steps)

    centre, variance = moments(fit.point)
    added = sum((moments(fit.point, state + each)[0] - centre) ** 2 for each in doubts)
    student: Floats = 1.0
    if cautious is not None:
        added, dof = with_estimation_error(
            fit, moments, cautious, centre, variance, added
        )
        student = (stdtrit(dof, tails) / ndtri(tails))[:, None, None]
    factor = student * np.fmax(np.sqrt(1 + added / variance), 1)
    lower, upper = np.clip(median + factor * (bounds - median), *model.support)
    # A series whose noise vanishes at zero stays above it, whatever the estimates are.
    t = None if times is None else np.full(len(state) + 1, times[0, 0])
    states = state * (1 - np.eye(len(state) + 1, len(state)))
    with suppress(ModelError):
        noise = model.sigma(states, fit.point, t) + 0 * states
        is_kept = (noise.diagonal() == 0) & (noise[-1] != 0) & (bounds[0] >= 0)
        lower = np.where(is_kept, np.maximum(lower, 0), lower)
    return mean, lower, upper


def with_estimation_error(
    fit: Estimate,
    moments: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
    cautious: FloatArray,
    centre: FloatArray,
    variance: FloatArray,
    added: Floats = 0.0,
) -> tuple[Floats, float]:
    """What is ``added`` to a forecast's variance, and the degrees of its noise."""
    model = fit.diffusion
    assert isinstance(model, Multivariate)
    theta = [k for k in fit.free if k < len(model.param_names)]
    reach, count = model.forecast_reach, len(theta)
    covariance = fit._sandwich.covariance[:count, :count]
    errors = np.sqrt(covariance.diagonal())
    shares, axes = np.linalg.eigh(covariance / errors / errors[:, None])
    moves = np.zeros((count, len(fit.point)))
    moves[:, theta] = (axes * np.sqrt(np.abs(shares))).T * fit.errors[theta]
    for move in reach * moves:
        above, below = moments(fit.point + move)[0], moments(fit.point - move)[0]
        added = added + np.nan_to_num((above - below) / (2 * reach)) ** 2
    if cautious is not fit.point:
        other, wider = moments(cautious)
        # A slower system carries the estimates' error further, as it does noise.
        growth = np.fmax(wider / variance, 1)
        added = growth * (variance + added) - variance + (other - centre) ** 2
    dof = max(fit.nobs - count / len(model.states), 1)
    return added, dof if count < len(fit.free) else np.inf


def has_known_law(model: Model, sample: Sample) -> bool:
    """False for a system, and for a model with ``t`` whose steps are not normal."""
    if not (isinstance(model, Multivariate) and model.uses_time):
        return not isinstance(model, Multivariate)
    generic = generic_point(model.point_names)
    return is_gaussian(model, generic, sample.start, sample.times)


def require_known_law(model: Model, sample: Sample, call: str) -> None:
    if has_known_law(model, sample):
        return
    if not model.uses_time:
        raise one_state_error(model, call)
    raise ModelError(
        f"{call} takes a model with t only if it has one state on the whole line, a "
        "drift that is linear in it and a volatility that is free of it. Fit such a "
        "model, to the logarithm if the volatility grows with the level."
    )


def gaussian_scores(
    fit: Estimate,
    cautious: FloatArray,
    sample: Sample,
    first: int,
    horizon: int,
    alpha: float,
) -> ScoredForecasts:
    """`forecast_bands` from each row, which for a Gaussian model is Student's law."""
    t, steps = sample.time_of(sample.index[first:]), elapsed(sample, first, horizon)
    start, end = sample.values[first:-horizon], sample.values[first + horizon :]
    times = np.array([t[:-horizon], t[horizon:]])
    moments = StepMoments(fit.diffusion, fit.point, start, steps, times)
    law = student_law(fit, moments, cautious, moments.mean, moments.covariance)
    return student_scores(law, end, alpha)


def student_law(
    fit: Estimate,
    moments: Callable[[FloatArray], tuple[FloatArray, FloatArray]],
    cautious: FloatArray,
    mean: FloatArray,
    variance: FloatArray,
) -> tuple[float, FloatArray, FloatArray]:
    """The degrees, centre and scale of normal forecasts with estimated parameters."""
    added, dof = with_estimation_error(fit, moments, cautious, mean, variance)
    return dof, mean, np.sqrt(variance + added)


def student_scores(
    law: tuple[float, FloatArray, FloatArray], end: FloatArray, alpha: float
) -> ScoredForecasts:
    from scipy.stats import t as student

    lower, upper = student.ppf([[alpha / 2], [1 - alpha / 2]], *law)
    return ScoredForecasts(
        law[1], lower, upper, student.cdf(end, *law), student.logpdf(end, *law)
    )
