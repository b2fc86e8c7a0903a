"""What the tests of a fit read: its normal scores, and their gradients.

Under the model the normal scores (Rosenblatt 1952) are independent standard normals,
at any step and however near a boundary. They come from the model's law, so nothing
here depends on the estimator.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef._warnings import collected_warnings
from eigenmef.estimation import MaximumLikelihood
from eigenmef.exceptions import DataError, EstimationError, ModelError
from eigenmef.laws import normal_scores
from eigenmef.laws.closure import StepMoments
from eigenmef.models.multivariate import (
    Multivariate,
    one_state_error,
    require_one_state,
)
from eigenmef.results import FitResults
from eigenmef.results.transitions import require_known_law

#: The mean of a standard normal's absolute value.
MEAN_ABS = float(np.sqrt(2 / np.pi))
# Scores count up to this many typical deviations, so that none carries a regression.
_WINSOR = 5.0
# For differences of laws that are built anew, in standard errors.
_WIDE_STEP = 0.01


def checked_fit(
    fit: object, fewest: int, purpose: str, serves_time: bool = False
) -> FitResults:
    if not isinstance(fit, FitResults):
        raise ModelError(
            f"fit must be a fitted model, such as EigenMEF(CIR()).fit(data); got a "
            f"{type(fit).__name__}."
        )
    if serves_time:
        require_known_law(fit.diffusion, fit.sample, purpose)
    elif fit.diffusion.uses_time:
        raise one_state_error(fit.diffusion, purpose)
    else:
        require_one_state(fit.diffusion, purpose)
    fit.sample.require(max(fewest, 10 * len(fit.free)), purpose)
    return fit


def _likeliest_fit(fit: FitResults) -> FitResults:
    """`MaximumLikelihood` over the same parameters, or ``fit`` if that finds none."""
    if isinstance(fit.estimator, MaximumLikelihood) and not fit.source:
        return fit
    values = enumerate(zip(fit.diffusion.point_names, fit.point, strict=True))
    held = dict(pair for k, pair in values if k not in fit.free)
    try:
        with collected_warnings():
            return MaximumLikelihood(fit.diffusion).fit(fit.sample, fixed=held)
    except (DataError, EstimationError, ModelError):
        return fit


class NormalScores:
    """The normal scores where the likelihood is highest over the ``free`` parameters.

    The tests regress out the gradients, which removes a small error of estimation
    only. An estimator that is not efficient can make a large one, as where the
    steps near a boundary hold most of what the data say of the drift.
    """

    def __init__(self, fit: FitResults, free: tuple[int, ...]) -> None:
        self.model, self.sample = fit.diffusion, fit.sample
        self.observed = fit.observed
        self._fit, self._t = fit, self.sample.times[0] if self.model.uses_time else None
        self._transitions = self.sample.start, self.sample.end, self.sample.steps
        # A filter's residuals are the scores, and its likelihood is at its highest.
        self._is_filtered = (
            fit.observed != "points"
            or self.model.needs_likelihood
            or isinstance(self.model, Multivariate)
        )
        best = _likeliest_fit(fit) if free and not self._is_filtered else fit
        #: The parameters of the scores, and their gain in log-likelihood on the fit's.
        self.point, self.gain = best.point, 0.0 if best is fit else best.llf - fit.llf
        errors = np.nan_to_num(best.errors, nan=best.eps / np.sqrt(fit.nobs))
        #: Steps for finite differences. Gradients are per step, so they have no unit.
        self._offsets = np.diag(np.maximum(1e-4 * errors, 1e-12 * np.abs(self.point)))
        self.values = self._at(self.point)
        self.check_finite(self.values)
        names = self.model.point_names
        self.in_drift = [k for k in free if names[k] in self.model.drift_names]
        noise = *self.model.volatility_names, "eps"
        self.in_noise = [k for k in free if names[k] in noise]

    def _at(self, point: FloatArray) -> FloatArray:
        if not self._is_filtered:
            values = normal_scores(self.model, point, *self._transitions)
        else:
            fit = self._fit if point is self.point else replace(self._fit, point=point)
            values = fit.standardized_resid.to_numpy()
        return np.clip(values, -1e12, 1e12)

    @cached_property
    def winsorized(self) -> FloatArray:
        limit = _WINSOR * np.abs(self.values).mean() / MEAN_ABS
        return np.clip(self.values, -limit, limit)

    @cached_property
    def estimation_errors(self) -> FloatArray:
        """After `apply`, what each independent error of the estimates adds to them."""
        fit, free = self._fit, list(self._fit.free)
        if not (fit.source and free):
            return np.empty((0, fit.nobs))
        root = fit.covariance @ whitener(fit.covariance)
        steps = _WIDE_STEP * root.T @ np.eye(len(fit.point))[free]
        changes = [self._at(self.point + s) - self._at(self.point - s) for s in steps]
        is_inside = self.winsorized == self.values
        return np.nan_to_num(changes) * (is_inside / (2 * _WIDE_STEP))

    def volatility(self, states: FloatArray, t: Floats = None) -> FloatArray:
        """At the times ``t``, or else at the first, if it changes with time."""
        if t is None and self._t is not None:
            t = self._t[0]
        sigma = self.model.sigma(states, self.point, t)
        return self.point[-1] * sigma + np.zeros_like(states)

    def mean_gradients(self) -> FloatArray:
        """How each of the drift's parameters moves a step's mean, in its deviations."""
        model, states, t = self.model, self._midpoints, self._t
        drift = model.b(states, self.point, t) + np.zeros_like(states)
        moved = self.point + self._offsets[self.in_drift]
        changes = [model.b(states, each, t) - drift for each in moved]
        per_deviation = np.sqrt(self.sample.steps) / self.volatility(states, t)
        return np.reshape(changes, (-1, len(states))) * per_deviation

    def scale_gradients(self, parameters: list[int]) -> FloatArray:
        """How each parameter moves the log of a step's deviation."""
        model, states, t = self.model, self._midpoints, self._t
        old, moved = self.volatility(states, t), self.point + self._offsets[parameters]
        ratios = [each[-1] * model.sigma(states, each, t) / old for each in moved]
        return np.log(np.reshape(ratios, (-1, len(states))))

    def check_finite(self, *arrays: FloatArray) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            values = self.sample.values
            raise DataError(
                f"{self.model.name} has no transition law at these parameters over "
                f"all of the data's range, {values.min():.4g} to {values.max():.4g}, "
                "so it cannot be tested. Fit it to this data, or choose another model."
            )

    @cached_property
    def _midpoints(self) -> FloatArray:
        """Where the drift takes each state in half a step.

        Gradients taken there stay bounded where the volatility vanishes. At the
        maximum of the likelihood, their error costs the tests only its square.
        """
        start, half, t = self.sample.start, self.sample.steps / 2, self._t
        ends = self.sample.values.min(), self.sample.values.max()
        drift = self.model.b(start, self.point, t)
        euler = np.clip(start + drift * half, *ends)
        # The secant damps the move, so that a stiff drift does not overshoot.
        fall = np.nan_to_num(1 - np.divide(self.model.b(euler, self.point, t), drift))
        return start + (euler - start) / (1 + np.maximum(fall, 0))


class GaussianScores(NormalScores):
    """Those of a Gaussian model with ``t``, whose moments give the gradients."""

    @cached_property
    def _law(self) -> StepMoments:
        rows = self.sample.start, self.sample.steps, self.sample.times
        return StepMoments(self.model, self.point, *rows)

    def _changes(self, parameters: list[int]) -> FloatArray:
        """Of the mean, in deviations, and of the log of the deviation."""
        law = self._law
        changes = [law.change(self.point + step) for step in self._offsets[parameters]]
        units = np.array([np.sqrt(law.covariance), 2 * law.covariance])
        return np.reshape(changes, (-1, *units.shape)) / units

    def volatility(self, states: FloatArray, t: Floats = None) -> FloatArray:
        """Its root mean square over time."""
        rates = self._law.covariance / self.sample.steps
        return np.full(states.shape, np.sqrt(rates.mean()))

    def mean_gradients(self) -> FloatArray:
        return self._changes(self.in_drift)[:, 0]

    def scale_gradients(self, parameters: list[int]) -> FloatArray:
        return self._changes(parameters)[:, 1]


def whitener(gram: FloatArray) -> FloatArray:
    """The combinations of columns that are orthonormal; repeats are left out."""
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    kept = values > 1e-11
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
