"""Regressions of the normal scores, and of their absolute values, on the past.

Under the model nothing predicts either. Each includes the gradients in the estimated
parameters, which takes the effect of estimation out of its F tests (Wooldridge 1990).
"""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np
from scipy.special import chdtrc

from eigenmef._types import FloatArray, Floats
from eigenmef.hypothesis.lamperti import Lamperti
from eigenmef.hypothesis.normal_scores import MEAN_ABS, NormalScores, whitener

# Below this p-value the model is rejected anyway, and what follows only places blame.
_CLEAR = 1e-3


class Regression:
    """From the Gram matrix of: gradients, powers of the state, lags, the response.

    After `apply`, ``errors`` has the columns' products with what each independent
    error of the estimates adds to the response (West 1996).

    Attributes
    ----------
    state, lags : ndarray
        Each block's t statistics, made uncorrelated. They are given the gradients, and
        given the other block if that clearly matters. To be given it always would
        bias both in short or persistent samples.
    directions : ndarray
        Columns that combine the orthonormal powers: first those most like the
        gradients, which estimation absorbs, then those that ``state`` tests.
    df_resid : int
    """

    def __init__(
        self,
        gram: FloatArray,
        gradients: int,
        degree: int,
        nobs: int,
        errors: FloatArray,
    ) -> None:
        self.gram, self.degree, self._errors = gram, degree, errors
        stop, identity = gradients + degree + 1, np.eye(len(gram))
        nuisance = identity[:, :gradients] @ whitener(gram[:gradients, :gradients])
        powers = gram[gradients:stop, gradients:stop]
        # The ridge serves data with fewer distinct levels than there are powers.
        ridge = np.diag(1e-9 * powers.diagonal() + 1e-18 * powers[0, 0])
        root = np.linalg.inv(np.linalg.cholesky(powers + ridge)).T
        orthonormal = identity[:, gradients:stop] @ root
        overlap = orthonormal.T @ gram @ nuisance
        self.directions = np.linalg.eigh(overlap @ overlap.T)[1][:, ::-1]
        state = orthonormal @ self.directions[:, nuisance.shape[1] :]
        lags = identity[:, stop:-1]
        design = np.hstack([nuisance, state, lags])
        self.df_resid = nobs - design.shape[1]
        left = max(self._given(design, gram)[-1, -1], 1e-12 * gram[-1, -1], 1e-100)
        self._deviation = math.sqrt(left / self.df_resid)
        self.state = self._scores(state, nuisance)
        self.lags = self._scores(lags, nuisance)
        pvalues = [chdtrc(len(t), t @ t) for t in (self.state, self.lags)]
        #: Whether a block predicts the response so clearly that it takes the blame.
        self.is_predictable = min(pvalues) < _CLEAR
        excess = [t @ t - len(t) for t in (self.state, self.lags)]
        if self.is_predictable and excess[0] > excess[1]:
            self.lags = self._scores(lags, np.hstack([nuisance, state]))
        elif self.is_predictable:
            self.state = self._scores(state, np.hstack([nuisance, lags]))

    def _given(self, columns: FloatArray, products: FloatArray) -> FloatArray:
        """What is left of ``products`` once ``columns`` are regressed out."""
        basis = columns @ whitener(columns.T @ self.gram @ columns)
        return products - (self.gram @ basis) @ (basis.T @ products)

    def _scores(self, columns: FloatArray, others: FloatArray) -> FloatArray:
        """The symmetric root keeps each score in the direction of its column."""
        gram, errors = (self._given(others, m) for m in (self.gram, self._errors))
        values, vectors = np.linalg.eigh(columns.T @ gram @ columns)
        roots = np.sqrt(np.where(values > 1e-9 * values[-1] + 1e-100, values, np.inf))
        to_scores = columns @ (vectors / roots) @ vectors.T / self._deviation
        return allowing_for(gram[-1] @ to_scores, to_scores.T @ errors)


def allowing_for(scores: FloatArray, errors: FloatArray) -> FloatArray:
    """Scores of unit variance, where each column of ``errors`` adds to it."""
    values, vectors = np.linalg.eigh(errors @ errors.T)
    return vectors @ (scores @ vectors / np.sqrt(1 + np.maximum(values, 0)))


class Regressors:
    """The columns of the regression for the mean, and of that for the scale."""

    def __init__(self, scores: NormalScores, lamperti: Lamperti) -> None:
        self.scores, sample, z = scores, scores.sample, scores.winsorized
        self.counts = len(scores.in_drift), len(scores.in_noise)
        self.degrees = max(3, self.counts[0] + 1), max(2, self.counts[1] + 1)
        # The lags of each regression are sums between these ages, as in Corsi's HAR.
        self.ages = 0, 1, 5, min(max(10, math.isqrt(sample.nobs)), 100)
        lags, size_lags = _lag_sums(z, self.ages[:3]), _lag_sums(np.abs(z), self.ages)
        drifts = lamperti.drifts(sample, slice(None), self.degrees[0])
        unrounded = z + _rounding_autocorrelation(scores) * lags[0]
        self.mean = np.vstack([scores.mean_gradients(), drifts, *lags, unrounded])
        gradients = scores.scale_gradients(scores.in_noise)
        powers = lamperti.powers(sample.start, self.degrees[1])
        self.scale = np.vstack([gradients, powers, *size_lags, np.abs(z) - MEAN_ABS])

    def for_mean(self, deviations: Floats = 1.0) -> Regression:
        """By weighted least squares, given the scores' ``deviations``."""
        columns = self.mean / deviations
        self.scores.check_finite(gram := columns @ columns.T)
        errors = columns @ (self.scores.estimation_errors / deviations).T
        return Regression(gram, self.counts[0], self.degrees[0], len(columns.T), errors)

    def for_scale(self) -> Regression:
        scores, columns, nobs = self.scores, self.scale, self.scores.sample.nobs
        scores.check_finite(gram := columns @ columns.T)
        # Each fitted volatility parameter lowers every autocorrelation of |z| by 1 / n,
        # so that is added back. The scores need no such correction: they drive the
        # state, which about cancels it.
        bias = max(self.counts[1], 1) * gram[-1, -1] / nobs
        gram[-len(self.ages) : -1, -1] += bias * np.diff(self.ages)
        gram[-1] = gram[:, -1]
        errors = columns @ (scores.estimation_errors * np.sign(scores.values)).T
        return Regression(gram, self.counts[1], self.degrees[1], nobs, errors)

    def deviations(self, scale: Regression) -> FloatArray:
        """Each score's deviation, as the regression for the scale predicts it."""
        root = whitener(scale.gram[:-1, :-1])
        fitted = 1 + root @ (scale.gram[-1, :-1] @ root) @ self.scale[:-1] / MEAN_ABS
        return np.maximum(fitted, fitted.mean() / 4)


def _rounding_autocorrelation(scores: NormalScores) -> Floats:
    """Minus the autocorrelation that rounding to the tick gives the scores."""
    sample = scores.sample
    # A fit that allows for noise has taken rounding for a part of it.
    if not sample.tick or scores.observed == "noisy":
        return 0.0
    ratios = (sample.local_tick / scores.volatility(sample.start)) ** 2 / sample.steps
    ratios[1:] *= sample.start[1:] == sample.end[:-1]
    # Under a tick wider than the moves, the error is no longer independent noise.
    return np.minimum(ratios, 1.0) / 12


def _lag_sums(values: FloatArray, ages: tuple[int, ...]) -> list[FloatArray]:
    """For each value, the sums of earlier ones between the ages, all centred."""
    totals = np.append(np.zeros(ages[-1] + 1), np.cumsum(values - values.mean()))
    before = [totals[-len(values) - 1 - age : -1 - age] for age in ages]
    return [recent - older for recent, older in pairwise(before)]
