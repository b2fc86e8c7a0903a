"""What the tests of a fit read: its normal scores, and their gradients.

Under the model the normal scores (Rosenblatt 1952) are independent standard normals,
at any step and however near a boundary. They come from the model's law, so nothing
here depends on the estimator.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.exceptions import DataError, ModelError
from eigenmef.laws import TransitionDensity, normal_scores
from eigenmef.models.multivariate import require_one_state
from eigenmef.results import FitResults

#: The mean of a standard normal's absolute value.
MEAN_ABS = float(np.sqrt(2 / np.pi))
#: Rows worked on at once, so that memory does not grow with the regressors.
BLOCK = 2**13
# Scores count up to this many typical deviations, so that none carries a regression.
_WINSOR = 5.0
# The search stops within this squared distance of the maximum, in standard errors.
_TOLERANCE, _ITERATIONS = 0.1, 30


def checked_fit(fit: object, fewest: int, purpose: str) -> FitResults:
    if not isinstance(fit, FitResults):
        raise ModelError(
            f"fit must be a fitted model, such as EigenMEF(CIR()).fit(data); got a "
            f"{type(fit).__name__}."
        )
    require_one_state(fit.diffusion, purpose)
    fit.sample.require(max(fewest, 10 * len(fit.free)), purpose)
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
        self._transitions = self.sample.start, self.sample.end, self.sample.steps
        errors = np.nan_to_num(fit.errors, nan=fit.eps / np.sqrt(fit.nobs))
        #: Steps for finite differences. Gradients are per step, so they have no unit.
        self._offsets = np.diag(np.maximum(1e-4 * errors, 1e-12 * np.abs(fit.point)))
        #: The parameters of the scores, and their gain in log-likelihood on the fit's.
        self.point, self.gain = fit.point, 0.0
        if fit.observed != "points" or self.model.needs_likelihood:
            # The filter's own likelihood is highest at the estimates.
            values = fit.standardized_resid.to_numpy(copy=True)
        else:
            if free:
                self._maximize(list(free))
            values = normal_scores(self.model, self.point, *self._transitions)
        self.values = np.clip(values, -1e12, 1e12, out=values)
        self.check_finite(values)
        names = self.model.point_names
        self.in_drift = [k for k in free if names[k] in self.model.drift_names]
        noise = *self.model.volatility_names, "eps"
        self.in_noise = [k for k in free if names[k] in noise]

    @cached_property
    def winsorized(self) -> FloatArray:
        limit = _WINSOR * np.abs(self.values).mean() / MEAN_ABS
        return np.clip(self.values, -limit, limit)

    def volatility(self, states: FloatArray) -> FloatArray:
        sigma = self.model.sigma(states, self.point)
        return self.point[-1] * sigma + np.zeros_like(states)

    def mean_gradients(self, rows: slice, parameters: list[int]) -> FloatArray:
        """How each parameter moves the mean of a step, in its deviations."""
        model, point, states = self.model, self.point, self._midpoints[rows]
        steps = np.broadcast_to(self.sample.steps, self.sample.nobs)[rows]
        drift, gradients = (
            model.b(states, point),
            np.empty((len(parameters), len(states))),
        )
        for row, offset in zip(gradients, self._offsets[parameters], strict=True):
            row[:] = model.b(states, point + offset) - drift
        return gradients * (np.sqrt(steps) / self.volatility(states))

    def scale_gradients(self, rows: slice, parameters: list[int]) -> FloatArray:
        """How each parameter moves the log of a step's deviation."""
        model, point, states = self.model, self.point, self._midpoints[rows]
        volatility = self.volatility(states)
        gradients = np.empty((len(parameters), len(states)))
        for row, moved in zip(
            gradients, point + self._offsets[parameters], strict=True
        ):
            row[:] = np.log(moved[-1] * model.sigma(states, moved) / volatility)
        return gradients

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
        start, half = self.sample.start, self.sample.steps / 2
        ends = self.sample.values.min(), self.sample.values.max()
        drift = self.model.b(start, self.point)
        euler = np.clip(start + drift * half, *ends)
        # The secant damps the move, so that a stiff drift does not overshoot.
        fall = np.nan_to_num(1 - np.divide(self.model.b(euler, self.point), drift))
        return start + (euler - start) / (1 + np.maximum(fall, 0))

    def _maximize(self, free: list[int]) -> None:
        """Berndt, Hall, Hall and Hausman's iteration, with Marquardt's damping."""
        density = TransitionDensity(self.model, self.point, *self._transitions)
        offsets, current, damping = self._offsets[free], density(self.point), 0.0
        scores = np.empty((len(free), len(current)))
        # A fit may lie outside the parameter space, and must be able to move there.
        outside = set(self.model.violations(self.point))
        for _ in range(_ITERATIONS):
            for row, offset in zip(scores, offsets, strict=True):
                np.subtract(density(self.point + offset), current, out=row)
            gradient, information = scores.sum(axis=1), scores @ scores.T
            if not np.isfinite(information).all():
                break
            if np.sum((gradient @ whitener(information)) ** 2) < _TOLERANCE:
                break
            while damping < 1e4:
                root = whitener(information + damping * np.diag(information.diagonal()))
                trial = self.point + root @ (gradient @ root) @ offsets
                if outside.issuperset(self.model.violations(trial)):
                    values = density(trial)
                    if values.sum() > current.sum():
                        break
                damping = max(4 * damping, 1e-3)
            else:
                break
            self.gain += values.sum() - current.sum()
            self.point, current, damping = trial, values, damping / 10


def whitener(gram: FloatArray) -> FloatArray:
    """The combinations of columns that are orthonormal; repeats are left out."""
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    kept = values > 1e-11
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
