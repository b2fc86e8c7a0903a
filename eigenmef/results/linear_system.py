"""`LinearSystemResults`: a fit of `MultivariateOU`, with its modes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.inference.autoregression import ratio_pivot
from eigenmef.inference.cointegration import rank_pvalues
from eigenmef.inference.dependence import newey_west_lags
from eigenmef.inference.pivots import Pivot, Scaled, Student, Widest
from eigenmef.inference.serial import vector_lag_order
from eigenmef.inference.vector_bootstrap import slowest_drift, t_moments
from eigenmef.laws.linear_system import step_integrals
from eigenmef.models.linear_system import MultivariateOU
from eigenmef.report import Summary, Table
from eigenmef.results.inference import Pivots, drift_students
from eigenmef.results.multivariate import MultivariateResults
from eigenmef.results.results import FitResults
from eigenmef.results.transitions import transitions_of

_FACTS = ("rate", "half_life", "period", "pvalue")
# The bootstrap takes this many steps for each relaxation time, within these limits.
_STEPS_EACH, _FEWEST_STEPS, _MOST_STEPS = 4, 100, 400
# A simulated mode grows by at most this power of e.
_MOST_GROWTH = 8
_MODES_NOTE = (
    "The p-value of mode k is that of Johansen's trace test that fewer than k modes "
    "revert, which allows for the weights being estimated. Rates are as estimated, and "
    "a slow one is biased upwards."
)


class _Regression:
    """A fit's drift as coefficients on ``(x, 1)``, in units of the span and the moves.

    A state is counted from its ``mu`` where that is held, and its intercept is then
    taken as known.
    """

    def __init__(self, fit: LinearSystemResults) -> None:
        sample, size = fit.sample, len(fit.sample.names)
        is_held = ~np.isin(range(size**2 + size), fit.free)
        self.held = np.c_[is_held[:-size].reshape(size, size), is_held[-size:]]
        rates, mu, _ = fit.diffusion.matrices(fit.point)
        noise = fit.diffusion.moments(fit.point, rates, None, fit.dt)[1][0]
        # With the signs too, the draws are the same in any unit.
        signs = np.copysign(1, sample.end[-1] - sample.start[0])
        self.units = units = signs * np.sqrt(noise.diagonal() * sample.span / fit.dt)
        self.noise = noise / units / units[:, None] * sample.span / fit.dt
        origin = np.where(self.held[:, -1], mu, sample.start.mean(axis=0))
        rates = rates * units / units[:, None] * sample.span
        self.drift = np.c_[-rates, rates @ ((mu - origin) / units)]
        design = np.c_[(sample.start - origin) / units, np.ones(fit.nobs)]
        self.gram = design.T * (sample.steps / sample.span) @ design
        self.x0, self.nobs = design[0, :-1], fit.nobs

    @cached_property
    def laws(self) -> list[tuple[FloatArray, FloatArray]]:
        """That at the estimates, and that at the slowest drift which they allow."""
        slowest = slowest_drift(self.drift, self.gram, self.noise, self.held)
        return [self._law(self.drift), self._law(slowest)]

    def _law(self, drift: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean and deviation of the t statistic of each entry of ``K``."""
        rates = np.linalg.eigvals(-drift[:, :-1])
        steps = np.clip(_STEPS_EACH * np.abs(rates).max(), _FEWEST_STEPS, _MOST_STEPS)
        count = min(round(steps), self.nobs)
        # A trend that swamps the noise leaves the law normal, and the paths no digits.
        growth = max(-rates.real.min() - _MOST_GROWTH, 0)
        drift = drift - growth * np.eye(*drift.shape)
        gain, variance = step_integrals(-drift[:, :-1], self.noise, 1 / count)
        mean, spread = t_moments(
            gain[0] @ drift, variance[0], self.x0, count, self.held
        )
        signs = np.sign(self.units / self.units[:, None])
        return -(signs * mean[:, :-1]).ravel(), spread[:, :-1].ravel()


class OneModeResults(FitResults):
    """`Vasicek`'s results, with what those of several columns add."""

    @property
    def drift_matrix(self) -> pd.DataFrame:
        """``kappa``, as a frame."""
        return pd.DataFrame(self.point[0], self._columns, self._columns)

    @property
    def noise_covariance(self) -> pd.DataFrame:
        """``eps**2``, as a frame."""
        return pd.DataFrame(self.eps**2, self._columns, self._columns)

    def modes(self) -> pd.DataFrame:
        """The series itself, with the p-value of `reversion_test`."""
        pvalue = self.reversion_test().pvalue if 0 in self.free else np.nan
        return _modes(self.point[:1], np.ones((1, 1)), [pvalue], self._columns)


def _modes(rates: FloatArray, weights: Any, pvalues: Any, names: Any) -> pd.DataFrame:
    with np.errstate(divide="ignore"):
        lives = math.log(2) / np.maximum(rates.real, 0)
        periods = 2 * math.pi / np.abs(rates.imag)
    parts = np.where(rates.imag[:, None] < 0, -weights.imag, weights.real) + 0.0
    columns = list(_FACTS)
    for name in names:
        label = name
        while label in columns or (label != name and label in names):
            label += "_weight"
        columns.append(label)
    return pd.DataFrame(
        np.column_stack([rates.real, lives, periods, pvalues, parts]),
        pd.RangeIndex(1, len(rates) + 1, name="mode"),
        columns,
    )


@dataclass(frozen=True, eq=False, repr=False)
class LinearSystemResults(MultivariateResults):
    """`MultivariateResults` with `drift_matrix` and `modes`."""

    @property
    def diffusion(self) -> MultivariateOU:
        """The model that was fitted."""
        return cast(MultivariateOU, self.estimator.model)

    @property
    def drift_matrix(self) -> pd.DataFrame:
        """``K``: a row for the series that moves, a column for the one that pulls."""
        return self._by_series(self.diffusion.matrices(self.point)[0])

    def modes(self) -> pd.DataFrame:
        """Each eigenfunction ``w @ X``, fastest first, and whether it reverts.

        The p-value of mode ``k`` is that of Johansen's trace test that fewer than ``k``
        modes revert. It is no lower than those before it, is 1 where the rate is not
        positive, and is NaN if part of ``K`` was held.

        Returns
        -------
        DataFrame
            ``rate``, ``half_life`` and ``period`` in the fit's unit of time;
            ``pvalue``; and a column of weights for each series, of which the first
            that matters is 1. An oscillation has two rows, the real and the imaginary
            part of ``w``; any other mode's period is infinite.

        References
        ----------
        Johansen, S. (1991). Estimation and hypothesis testing of cointegration vectors
        in Gaussian vector autoregressive models. Econometrica 59.
        """
        fit = self.source or self
        return _modes(*fit._eigen, fit._mode_pvalues, fit._columns)

    @cached_property
    def _eigen(self) -> tuple[FloatArray, FloatArray]:
        """The eigenvalues of ``K``, and its left eigenvectors by row."""
        rates, weights = np.linalg.eig(self.diffusion.matrices(self.point)[0].T)
        order = np.lexsort((-rates.imag, -rates.real))
        rates, weights = rates[order], weights.T[order]
        shares = np.abs(weights) * np.asarray(self.eps)
        leads = (shares >= shares.max(axis=1, keepdims=True) / 4).argmax(axis=1)
        weights = weights / weights[range(len(rates)), leads, None]
        weights[range(len(rates)), leads] = 1
        return rates, weights

    @property
    def _is_rate_free(self) -> bool:
        return {*range(len(self.sample.names) ** 2)} <= {*self.free}

    @cached_property
    def _mode_pvalues(self) -> FloatArray:
        if not self._is_rate_free:
            return np.full(len(self.sample.names), np.nan)
        start, end, _, steps = transitions_of(self.diffusion, self.sample)
        lags = 0
        if self._is_serial:
            most = min(newey_west_lags(self.nobs), self.nobs // 8 // end.shape[1])
            lags = vector_lag_order(start, end, most)
        pvalues = rank_pvalues(start, end, steps, lags)
        return np.maximum.accumulate(np.where(self._eigen[0].real > 0, pvalues, 1))

    @cached_property
    def _regression(self) -> _Regression:
        return _Regression(self)

    @cached_property
    def _cautious_point(self) -> FloatArray:
        """``K`` at the middle of its intervals, with the mean drift kept."""
        point, size = self.point.copy(), len(self.sample.names)
        if not (entries := [k for k in self.free if k < size**2]):
            return self.point
        centre = self.sample.start.mean(axis=0)
        matrix, mu, _ = self.diffusion.matrices(point)
        drift = matrix @ (mu - centre)
        bias = np.mean([mean for mean, _ in self._regression.laws], axis=0)
        point[entries] -= bias[entries] * self.errors[entries]
        means = [k - size**2 for k in self.free if 0 <= k - size**2 < size]
        shortfall = (drift - matrix @ (mu - centre))[means]
        mu[means] += np.linalg.solve(matrix[np.ix_(means, means)], shortfall)
        return point

    def _drift_pivots(self, drift: list[int], dof: float) -> Pivots:
        """The bootstrap's for each entry of ``K``, and Fieller's for each ``mu``."""
        students = dict(zip(drift, drift_students(self, drift, dof), strict=True))
        count = len(self.sample.names) ** 2
        if drift[0] >= count:
            return Pivots(dict(students))
        pivots: dict[int, Pivot] = {
            k: Widest(
                tuple(
                    Student(t.estimate - mean[k] * t.error, spread[k] * t.error, dof)
                    for mean, spread in self._regression.laws
                )
            )
            if k < count
            else self._mean_pivot(k, students)
            for k, t in students.items()
        }
        return Pivots(pivots, "bootstrap")

    def _mean_pivot(self, k: int, students: dict[int, Student]) -> Pivot:
        """A ``mu`` as a ratio, over the distance of ``K`` from a singular matrix.

        That is its least singular value, from the states' spread to the noise's. Only
        the series that pull on this one count, and of those the means that are free.
        """
        fitted, size = self._regression, len(self.sample.names)
        matrix, own = -fitted.drift[:, :-1], k - size**2
        pulls = (matrix != 0) | np.eye(size, dtype=bool)
        rows = np.flatnonzero(np.linalg.matrix_power(pulls, size)[own])
        means = rows[~fitted.held[rows, -1]]
        whiten = np.linalg.inv(np.linalg.cholesky(fitted.noise[np.ix_(rows, rows)]))
        root = np.linalg.cholesky(fitted.gram[np.ix_(means, means)])
        block = np.ix_(rows, means)
        left, values, right = np.linalg.svd(whiten @ matrix[block] @ root, False)
        sign = np.linalg.slogdet(matrix[np.ix_(means, means)])[0] or 1
        slopes = np.zeros((size + 1, size))
        slopes[block] = np.outer(left[:, -1] @ whiten, root @ right[-1]) / values[-1]
        slopes[:-1] *= sign * fitted.units / fitted.units[:, None] * self.sample.span
        # In units of the errors, in which nothing overflows.
        free, errors = list(students), [each.error for each in students.values()]
        covariance = self._sandwich.covariance[: len(free), : len(free)]
        deviations = np.sqrt(covariance.diagonal())
        # The numerator is that value times the distance from the estimate.
        gradient = np.array([slopes.ravel()[free] * errors, sign * np.equal(free, k)])
        spread = gradient / deviations @ covariance @ (gradient / deviations).T
        if not spread[0, 0]:
            return students[k]
        ratio = ratio_pivot(np.array([sign, 0]), spread, students[k].dof, self.nobs, 1)
        return Scaled(ratio, students[k].error, self.point[k])

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit and its modes, as text, HTML, LaTeX or CSV.

        Parameters
        ----------
        alpha : float
            The probability that an interval misses, and the level of the tests.
        """
        summary, modes = super().summary(alpha), self.modes()
        facts = modes[list(_FACTS)].replace({"period": {math.inf: math.nan}})
        facts = facts.drop(columns="period") if facts["period"].isna().all() else facts
        labels = {"half_life": "half-life", "pvalue": "p-value"}
        tables = [Table.from_frame(facts.rename(columns=labels))]
        if len(modes) > 1:
            weights = modes.iloc[:, len(_FACTS) :].set_axis(self.sample.names, axis=1)
            weights = weights.rename(index="mode {}".format).T.rename_axis("weights")
            tables += [
                Table.from_frame(weights.iloc[:, some])
                for some in blocks(len(modes), 5)
            ]
        is_tested = bool(modes["pvalue"].notna().all())
        return replace(
            summary,
            body=[*summary.body, *tables],
            verdict=self._verdict(modes, alpha) if is_tested else summary.verdict,
            notes=[*summary.notes, *[_MODES_NOTE] * is_tested],
        )

    def _verdict(self, modes: pd.DataFrame, alpha: float) -> str:
        count, level = int((modes["pvalue"] < alpha).sum()), f"{100 * alpha:g}%"
        if not count:
            return (
                f"At the {level} level no combination of the series is shown to "
                "revert: they may all be random walks, with no long-run means."
            )
        sample = (self.source or self).sample
        # The test counts modes, and may stop between the two of an oscillation.
        splits = np.isfinite(modes["period"].iloc[:count]).sum() % 2
        verdict = (
            f"At the {level} level {'at least ' * splits}{count} of {len(modes)} modes "
            f"revert{'s' * (count == 1)}. In the fastest, half of a deviation is gone "
            f"in {sample.duration(modes['half_life'].iloc[0])}"
        )
        if (period := modes["period"].iloc[0]) < math.inf and count > 1:
            verdict += f", and it oscillates with a period of {sample.duration(period)}"
        if count < len(modes):
            verdict += ". The rest may wander, so long-run means may not exist"
        return f"{verdict}."
