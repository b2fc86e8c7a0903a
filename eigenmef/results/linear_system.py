"""`LinearSystemResults`: a fit of `MultivariateOU`, with its modes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.inference.autoregression import ratio_pivot
from eigenmef.inference.cointegration import rank_pvalues
from eigenmef.inference.dependence import newey_west_lags
from eigenmef.inference.pivots import Pivot, Scaled, Student
from eigenmef.inference.serial import vector_lag_order
from eigenmef.models.linear_system import MultivariateOU
from eigenmef.report import Summary, Table
from eigenmef.results.inference import Pivots, drift_students
from eigenmef.results.multivariate import MultivariateResults
from eigenmef.results.transitions import transitions_of

_FACTS = ("rate", "half_life", "period", "pvalue")
# Over the sample, a slower mode biases the estimates as one of this rate does.
_SLOWEST = 3.0
_MODES_NOTE = (
    "The p-value of mode k is that of Johansen's trace test that fewer than k modes "
    "revert, which allows for the weights being estimated. Rates are as estimated, and "
    "a slow one is biased upwards."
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
        rates, weights = fit._eigen
        with np.errstate(divide="ignore"):
            lives = math.log(2) / np.maximum(rates.real, 0)
            periods = 2 * math.pi / np.abs(rates.imag)
        parts = np.where(rates.imag[:, None] < 0, -weights.imag, weights.real) + 0.0
        names = [
            f"{name}_weight" if name in _FACTS else name for name in fit.sample.names
        ]
        return pd.DataFrame(
            np.column_stack([rates.real, lives, periods, fit._mode_pvalues, parts]),
            pd.RangeIndex(1, len(rates) + 1, name="mode"),
            [*_FACTS, *names],
        )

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

    @property
    def _is_drift_free(self) -> bool:
        return {*range(len(self.diffusion.drift_names))} <= {*self.free}

    @cached_property
    def _mode_pvalues(self) -> FloatArray:
        if not self._is_rate_free:
            return np.full(len(self.sample.names), np.nan)
        start, end, _, steps = transitions_of(self.diffusion, self.sample)
        lags = 0
        if self._is_serial:
            most = min(
                newey_west_lags(self.nobs), self.sample.nobs // 8 // end.shape[1]
            )
            lags = vector_lag_order(start, end, most)
        pvalues = rank_pvalues(start, end, steps, lags)
        return np.maximum.accumulate(np.where(self._eigen[0].real > 0, pvalues, 1))

    @cached_property
    def _spread(self) -> FloatArray:
        return np.atleast_2d(np.cov(self.sample.start.T))

    @cached_property
    def _cautious_point(self) -> FloatArray:
        """``K`` less Pope's (1990) bias at short steps, with the mean drift kept."""
        if not self._is_rate_free:
            return self.point
        (rates, weights), span = self._eigen, self.sample.span
        rates = np.maximum(rates.real, _SLOWEST / span) + 1j * rates.imag
        memory = 1.5 / rates + (1 / (rates + rates[:, None])).sum(axis=1)
        kernel = (weights.T * memory @ np.linalg.inv(weights.T)).real
        point, centre = self.point.copy(), self.sample.start.mean(axis=0)
        matrix, mu, noise = self.diffusion.matrices(point)
        drift = matrix @ (mu - centre)
        matrix -= np.linalg.solve(self._spread, (noise @ kernel).T).T / span
        if self._is_drift_free:
            mu[:] = centre + np.linalg.solve(matrix, drift)
        return point

    def _drift_pivots(self, drift: list[int], dof: float) -> Pivots:
        """Student's round the unbiased ``K``, and Fieller's for each ``mu``."""
        students, size = drift_students(self, drift, dof), len(self.sample.names)
        pivots: dict[int, Pivot] = {
            k: replace(each, estimate=self._cautious_point[k]) if k < size**2 else each
            for k, each in zip(drift, students, strict=True)
        }
        if self._is_drift_free:
            pivots |= self._mean_pivots(students, dof)
        return Pivots(pivots)

    def _mean_pivots(self, students: list[Student], dof: float) -> dict[int, Pivot]:
        """Each ``mu`` as a ratio, over the distance of ``K`` from a singular matrix.

        That is its least singular value, from the states' spread to the noise's.
        """
        matrix, size = self.diffusion.matrices(self.point)[0], len(self.sample.names)
        noise = self.diffusion.moments(self.point, matrix, None, self.dt)[1][0]
        whiten, root = (
            np.linalg.inv(np.linalg.cholesky(noise)),
            np.linalg.cholesky(self._spread),
        )
        left, values, right = np.linalg.svd(whiten @ matrix @ root)
        sign, count = np.linalg.slogdet(matrix)[0], size**2 + size
        slopes = sign / values[-1] * np.outer(left[:, -1] @ whiten, root @ right[-1])
        # In units of the errors, in which nothing overflows.
        covariance = self._sandwich.covariance[:count, :count]
        own = np.sqrt(covariance.diagonal())
        correlation = covariance / own / own[:, None]
        errors = np.array([student.error for student in students])
        slopes = np.append(slopes, np.zeros(size)) * errors
        pivots: dict[int, Pivot] = {}
        for k in range(size**2, count):
            # The numerator is that value times the distance from the estimate.
            gradient = np.array([slopes, sign * (np.arange(count) == k)])
            spread = gradient @ correlation @ gradient.T
            ratio = ratio_pivot(np.array([sign, 0]), spread, dof, self.nobs, 1.0)
            pivots[k] = Scaled(ratio, errors[k], self.point[k])
        return pivots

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
        verdict = (
            f"At the {level} level {count} of {len(modes)} modes "
            f"revert{'s' * (count == 1)}. In the fastest, half of a deviation is gone "
            f"in {sample.duration(modes['half_life'].iloc[0])}"
        )
        if (period := modes["period"].iloc[0]) < math.inf and count > 1:
            verdict += f", and it oscillates with a period of {sample.duration(period)}"
        if count < len(modes):
            verdict += ". The rest may wander, so long-run means may not exist"
        return f"{verdict}."
