"""`MultivariateResults`: a fit of several series, or of a model with time in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from eigenmef._types import FloatArray, Floats, Seed
from eigenmef.exceptions import ModelError
from eigenmef.models.multivariate import Multivariate, one_state_error
from eigenmef.models.system import Integrated
from eigenmef.results.inference import Pivots, drift_students, profile_pivots
from eigenmef.results.results import FitResults
from eigenmef.results.scored_forecasts import ScoredForecasts
from eigenmef.results.system_profile import SystemProfile
from eigenmef.results.transitions import (
    forecast_bands,
    gaussian_scores,
    last_state,
    student_law,
    student_scores,
    without_lost_steps,
)
from eigenmef.sample import Sample


@dataclass(frozen=True, eq=False, repr=False)
class MultivariateResults(FitResults):
    """`FitResults` in which whatever is by date has a column for each series.

    ``forecast(steps)["mean"]`` is such a frame, as are ``"lower"`` and ``"upper"``. A
    model of one state gives Series, as a one-dimensional model does.
    """

    @property
    def diffusion(self) -> Multivariate:
        """The model that was fitted."""
        return cast(Multivariate, self.estimator.model)

    @property
    def eps(self) -> Any:
        """The noise level where it is common to all series, and else each one's."""
        levels = self.point[self.diffusion.levels].copy()
        if len(set(levels)) == 1:
            return float(levels[0])
        return pd.Series(levels, self._columns, name="eps")

    @property
    def noise_covariance(self) -> pd.DataFrame:
        """The covariance of the noises over a unit of time: ``S S'`` in ``S dW``."""
        return self._by_series(self.diffusion.noise_covariance(self.point))

    def _by_series(self, matrix: FloatArray) -> pd.DataFrame:
        return pd.DataFrame(matrix, self._columns, self._columns, copy=True)

    def _drift_pivots(self, drift: list[int], dof: float) -> Pivots:
        return profile_pivots(
            SystemProfile(self, drift, drift_students(self, drift, dof))
        )

    def drift(self, x: Floats, t: Floats = None) -> FloatArray:
        """The fitted drift at the states ``x``, in their shape.

        Parameters
        ----------
        x : array_like
            A state, or rows by series.
        t : float or array_like, optional
            The time or date, or each row's, for a model that takes it.
        """
        return self._at(self.diffusion.b, x, t)

    def volatility(self, x: Floats, t: Floats = None) -> FloatArray:
        """Each series' fitted volatility, with its level, at the states ``x``.

        Parameters
        ----------
        x : array_like
            A state, or rows by series.
        t : float or array_like, optional
            The time or date, or each row's, for a model that takes it.
        """
        return self._at(self.diffusion.sigma, x, t) * np.asarray(self.eps)

    def _at(self, function: Any, x: Floats, t: Floats) -> FloatArray:
        model, x = self.diffusion, np.asarray(x, dtype=float)
        if model.uses_time and t is None:
            raise ModelError(f"{model.name} changes with time, so pass t as well.")
        if t is not None and np.asarray(t).dtype.kind not in "iuf":
            if not self.sample.is_dated:
                raise ModelError(f"The data has no dates, so t is a number; got {t!r}.")
            dates = pd.DatetimeIndex(np.ravel(t))
            t = self.sample.time_of(dates).reshape(np.shape(t))
        x = x[..., None] if len(model.states) == 1 else x
        if x.shape[-1:] != (len(model.states),):
            raise ModelError(
                f"x has shape {x.shape}, and needs a column for each of "
                f"{list(model.states)}."
            )
        shape = np.broadcast_shapes(x.shape[:-1], np.shape(t))
        rows = np.broadcast_to(x, (*shape, x.shape[-1])).reshape(-1, x.shape[-1])
        t = None if t is None else np.broadcast_to(t, shape).ravel()
        values = function(rows, self.point, t) + np.zeros_like(rows)
        return values.reshape(shape + self.sample.values.shape[1:])

    def apply(self, new_data: Any, *, dt: float | None = None) -> FitResults:
        """`FitResults.apply`. A gap too long for a typed model is a hole, as in a fit.

        Parameters
        ----------
        new_data, dt
            As for one series.
        """
        fit = super().apply(new_data, dt=dt)
        if not isinstance(self.diffusion, Integrated):
            return fit
        samples = (self.source or self).sample, fit.sample
        extent = np.maximum(*(np.ptp(each.values, axis=0) for each in samples))
        sample = without_lost_steps(self.diffusion, fit.sample, self.point, extent)
        sample.require(1, "apply")
        return replace(fit, sample=sample)

    def simulate(
        self,
        nobs: int | None = None,
        *,
        x0: Any = None,
        dt: float | None = None,
        paths: int | None = None,
        rng: Seed = None,
    ) -> pd.Series | pd.DataFrame:
        """Paths as the model's ``simulate`` gives them, from the sample's first row.

        Parameters
        ----------
        nobs, dt, paths, rng
            As for one series.
        x0 : sequence, dict or Series, optional
            The first state.
        """
        sample, model = self.sample, self.diffusion
        if dt is None:
            dt = sample.steps if nobs is None else self.dt  # type: ignore[assignment]
        x0 = sample.values[0] if x0 is None else self._state(x0)
        nobs = self.nobs if nobs is None else nobs
        frame = model.simulated(self.point, x0, nobs, dt, paths, rng, *self._time_line)
        if len(model.states) == 1:
            return frame
        return frame.rename(columns=dict(zip(model.states, self._columns, strict=True)))

    def _state(self, x0: Any) -> FloatArray:
        """By the data's names, or by the model's."""
        if isinstance(x0, Mapping | pd.Series):
            states = dict(zip(self.sample.names, self.diffusion.states, strict=True))
            x0 = {states.get(str(name), name): value for name, value in x0.items()}
        return self.diffusion.as_state(x0)

    @property
    def _cautious_point(self) -> FloatArray:
        """The estimates, freed of any bias that would narrow a forecast's interval."""
        drift = [k for k in self.free if k < len(self.diffusion.drift_names)]
        students = drift_students(self, drift, np.inf) if drift else []
        return SystemProfile(self, drift, students).cautious_point()

    def _forecasts(
        self, steps: int, alphas: list[float], x0: Any, parameter_uncertainty: bool
    ) -> list[pd.DataFrame]:
        fit, sample, model = self.source or self, self.sample, self.diffusion
        dates, ragged = sample.future_index(steps), sample.ragged_end
        origin = last_state(model, sample, self.point)
        if x0 is not None:
            origin = self._state(x0), origin[1][:0]
        seen = sample.dt * round(ragged.offsets[-1]) if ragged else 0
        with np.errstate(all="ignore"):
            mean, *bounds = forecast_bands(
                fit,
                origin,
                sample.future_times(steps) if model.uses_time else None,
                np.diff(sample.horizons(steps), prepend=seen),
                alphas,
                fit._cautious_point if parameter_uncertainty else None,
            )
        columns: Any = ["mean", "lower", "upper"]
        if len(sample.names) > 1:
            columns = pd.MultiIndex.from_product([columns, self._columns])
        return [
            pd.DataFrame(np.hstack([mean, lower, upper]), dates, columns)
            for lower, upper in zip(*bounds, strict=True)
        ]

    def _scored_forecasts(
        self, sample: Sample, first: int, horizon: int, alpha: float
    ) -> ScoredForecasts:
        fit = self.source or self
        return gaussian_scores(fit, fit._cautious_point, sample, first, horizon, alpha)

    def _recent(self, count: int) -> pd.Series | pd.DataFrame:
        """The last complete rows, with all that is known since the first of them."""
        sample = self.sample
        if len(sample.names) == 1:
            return super()._recent(count)
        rows = pd.DataFrame(sample.values, sample.index, self._columns).tail(count)
        if sample.partial is None:
            return rows
        partial = sample.partial.following(
            len(sample.values) - count, len(sample.values)
        )
        others = pd.DataFrame(partial.values, partial.labels, rows.columns)
        return pd.concat([rows, others]).sort_index() if len(others) else rows

    def reversion(self, *args: Any, **kwargs: Any) -> Any:
        """Refused: it is for one series."""
        raise one_state_error(self.diffusion, "reversion")

    def reversion_test(self) -> Any:
        """Refused: it is for one series."""
        raise one_state_error(self.diffusion, "reversion_test")

    def first_passage(self, *args: Any, **kwargs: Any) -> Any:
        """Refused: it is for one series."""
        raise one_state_error(self.diffusion, "first_passage")


@dataclass(frozen=True, eq=False, repr=False)
class FilteredResults(MultivariateResults):
    """Those of a Gaussian model with ``t``, whose rows are noisy or averages."""

    def _law(self, is_estimated: bool, *rows: Any) -> tuple[float, Any, Any]:
        """Student's law of forecasts of such rows."""
        fit, moments = (
            self.source or self,
            cast(Any, self.estimator)._row_forecasts(*rows),
        )
        with np.errstate(all="ignore"):
            mean, variance = moments(fit.point)
            if not is_estimated:
                return np.inf, mean, np.sqrt(variance)
            return student_law(fit, moments, fit._cautious_point, mean, variance)

    def _forecasts(
        self, steps: int, alphas: list[float], x0: Any, parameter_uncertainty: bool
    ) -> list[pd.DataFrame]:
        dates = self.sample.future_index(steps)
        x0 = None if x0 is None else self._state(x0)[0]
        dof, mean, sd = self._law(parameter_uncertainty, self.sample, None, steps, x0)
        return [
            pd.DataFrame({"mean": mean, "lower": mean + q, "upper": mean - q}, dates)
            for q in stdtrit(dof, np.divide(alphas, 2))[:, None] * sd
        ]

    def _scored_forecasts(
        self, sample: Sample, first: int, horizon: int, alpha: float
    ) -> ScoredForecasts:
        origins = slice(first, len(sample.values) - horizon)
        law = self._law(True, sample, origins, horizon, None)
        return student_scores(law, sample.values[first + horizon :], alpha)
