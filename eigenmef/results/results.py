"""`FitResults`: what a user does with a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from eigenmef._types import FloatArray, Floats, Seed
from eigenmef.exceptions import DataError
from eigenmef.inference.contrasts import ReversionTestResults
from eigenmef.laws import simulate
from eigenmef.laws.process import as_state
from eigenmef.models import Model
from eigenmef.models.multivariate import Multivariate
from eigenmef.report import Summarized, Summary, plots
from eigenmef.results.forecasting import (
    ForecastOrigin,
    checked_alpha,
    forecast_bounds,
    forecast_frames,
    warn_if_explosive,
)
from eigenmef.results.inference import Inference
from eigenmef.results.likelihood_ratio import LRTestResults, likelihood_ratio_test
from eigenmef.results.passage import passage_table
from eigenmef.results.scored_forecasts import ScoredForecasts, scored_forecasts
from eigenmef.results.summary import summarize, withheld_verdict
from eigenmef.sample import Sample, on_clock_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class FitResults(Summarized, Inference):
    """A fitted diffusion, as every estimator's ``fit`` returns it.

    The names follow statsmodels: `params`, `bse`, `pvalues`, `conf_int`,
    `cov_params`, `llf`, `resid`, `summary`. Anything costly is computed on first use.

    Examples
    --------
    >>> from eigenmef import EigenMEF
    >>> from eigenmef.models import Vasicek
    >>> truth = {"kappa": 5.0, "mu": 3.0, "eps": 0.5}
    >>> path = Vasicek().simulate(truth, x0=3.0, nobs=50_000, dt=0.1, rng=0)
    >>> fit = EigenMEF(Vasicek()).fit(path)
    >>> fit.params[["mu", "eps"]].round(1).to_dict()
    {'mu': 3.0, 'eps': 0.5}
    >>> list(fit.forecast(3).columns)
    ['mean', 'lower', 'upper']
    """

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit as text, HTML, LaTeX or CSV, with ``1 - alpha`` intervals.

        Parameters
        ----------
        alpha : float
            The probability that an interval misses.
        """
        return summarize(self, alpha)

    def reversion_test(self) -> ReversionTestResults:
        """The one-sided test of no reversion, as `Inference.reversion_test` has it.

        Its verdict is withheld where the summary's is.
        """
        fit = self.source or self
        test, highest = Inference.reversion_test(fit), fit.reversion().iloc[0, -1]
        return replace(test, withheld=withheld_verdict(fit, highest))

    @property
    def model(self) -> SimpleNamespace:
        """The names that statsmodels' table tools read; the model is `diffusion`."""
        return SimpleNamespace(
            endog_names=self.sample.name, exog_names=list(self.names)
        )

    def drift(self, x: Floats) -> FloatArray:
        """The fitted drift at the states ``x``.

        Parameters
        ----------
        x : float or array_like
            States, in the data's unit.
        """
        x = np.asarray(x, dtype=float)
        return self.diffusion.b(x, self.point) + np.zeros_like(x)

    def volatility(self, x: Floats) -> FloatArray:
        """The fitted volatility, ``eps * sigma``, at the states ``x``.

        Parameters
        ----------
        x : float or array_like
            States, in the data's unit.
        """
        x = np.asarray(x, dtype=float)
        return self.eps * self.diffusion.sigma(x, self.point) + np.zeros_like(x)

    def refit_on(
        self, sample: Sample, *, fixed: Mapping[str, float] | None = None
    ) -> FitResults:
        """The same estimator, with the same options, on a clean sample.

        Parameters
        ----------
        sample : Sample
            Such as ``fit.sample.window(0, 500)``.
        fixed : dict, optional
            More parameters to hold. An ``eps`` among them is held whatever the data
            say, as a test of its value needs.
        """
        return self.estimator.refit(self, sample, {} if fixed is None else fixed)

    def lr_test(
        self, restricted: Mapping[str, float] | FitResults, method: str | None = None
    ) -> LRTestResults:
        """The likelihood-ratio test of a restriction, for `MaximumLikelihood` fits.

        The statistic is ``2 * (llf - restricted.llf)``.

        Parameters
        ----------
        restricted : dict or FitResults
            Values to hold, or the fit of a nested model to the same transitions.
        method : {None, "chi2"}
            By default the statistic's law allows for a restriction on a bound, and
            for one on the drift near a unit root. "chi2" is the textbook law.

        Returns
        -------
        LRTestResults
            With ``statistic``, ``df``, ``pvalue`` and ``summary()``.

        References
        ----------
        Self, S. G. and Liang, K.-Y. (1987). Asymptotic properties of maximum likelihood
        estimators and likelihood ratio tests under nonstandard conditions. Journal of
        the American Statistical Association 82.

        Examples
        --------
        >>> from eigenmef import MaximumLikelihood
        >>> from eigenmef.models import CIR, CKLS
        >>> path = CIR().simulate([1, 5, 1], x0=5, nobs=2000, dt=1 / 52, rng=0)
        >>> test = MaximumLikelihood(CKLS()).fit(path).lr_test({"gamma": 1})
        >>> test.df, test.pvalue < 0.001
        (1, True)
        """
        return likelihood_ratio_test(self, restricted, method)

    def one_step(self, order: int = 1) -> FitResults:
        """One Newton step on the optimal estimating function of this ``order``.

        It is as efficient, in large samples, as solving that function.

        The step is ``-J^-1 M``, with the function ``M`` and its Jacobian ``J`` at these
        estimates, which must be `EigenMEF`'s.

        Parameters
        ----------
        order : int
            How many eigenfunctions the weights combine, at most 4.

        Returns
        -------
        FitResults

        References
        ----------
        Kessler, M. and Sørensen, M. (1999). Estimating equations based on
        eigenfunctions for a discretely observed diffusion process. Bernoulli 5.
        """
        return self.estimator.one_step(self, order)

    def apply(self, new_data: Any, *, dt: float | None = None) -> FitResults:
        """These parameters on other data: its residuals, likelihood and forecasts.

        Errors and intervals stay those of the original fit. The data is read as the
        fit's was and keeps its clock; a ``dt`` is in the fit's unit of time.

        Parameters
        ----------
        new_data : Series, DataFrame or array_like
            Levels, in the unit of the fitted data.
        dt : float, optional
            Their ordinary step, if it is neither the fit's nor given by dates.

        Returns
        -------
        FitResults
        """
        sample = on_clock_of(self.sample, new_data, dt)
        sample.require(1, "apply")
        if self.diffusion.uses_time and sample.is_dated != self.sample.is_dated:
            raise DataError(
                f"{self.diffusion.name} takes t, and only one of the fitted data and "
                "this data has dates, so t would be out of phase. Index this data as "
                "the fitted data was."
            )
        check_support(self.diffusion, sample)
        source = self.source or self
        # The notes are findings on the fitted data.
        return replace(self, sample=sample, source=source, _notes=())

    def simulate(
        self,
        nobs: int | None = None,
        *,
        x0: float | None = None,
        dt: float | None = None,
        paths: int | None = None,
        rng: Seed = None,
    ) -> pd.Series | pd.DataFrame:
        """Paths indexed by time; by default with the sample's first value and steps.

        Parameters
        ----------
        nobs : int, optional
            The number of steps.
        x0 : float, optional
            The state at time 0.
        dt : float, optional
            The length of a step.
        paths : int, optional
            The number of paths.
        rng : int or numpy.random.Generator, optional
            The seed or source of the random numbers.

        Returns
        -------
        Series or DataFrame
            ``nobs + 1`` rows; with ``paths``, a column a path.
        """
        sample, model = self.sample, self.diffusion
        steps = sample.steps if nobs is None else self.dt
        return simulate(
            model,
            model.point(self.point),
            sample.values[0] if x0 is None else x0,
            self.nobs if nobs is None else nobs,
            steps if dt is None else dt,
            paths,
            rng,
            *self._time_line,
        )

    @property
    def _time_line(self) -> tuple[float, float]:
        """A model's ``t`` at the first row, and what it gains in a unit of time."""
        if not self.diffusion.uses_time:
            return 0.0, 1.0
        times = self.sample.times
        return times[0, 0], np.diff(times, axis=0).sum() / self.sample.span

    def forecast(
        self,
        steps: int,
        alpha: float = 0.05,
        *,
        x0: float | None = None,
        parameter_uncertainty: bool = True,
    ) -> pd.DataFrame:
        """The mean and a ``1 - alpha`` interval for each of the next ``steps`` dates.

        The mean is the model's at the estimates. The interval is the model's, widened
        for the error of the estimates and for the bias of the rate of reversion.

        Parameters
        ----------
        steps : int
            The number of dates ahead.
        alpha : float
            The probability that an interval misses.
        x0 : float, optional
            The state to start from, in place of the last value.
        parameter_uncertainty : bool
            Whether to allow for the error of the estimates. False gives the model's
            law at the estimates.

        Returns
        -------
        DataFrame
            ``mean``, which is ``E[X(t + h) | X(t)]``, and the quantiles ``lower`` and
            ``upper``, by date.
        """
        alphas = [checked_alpha(alpha)]
        return self._forecasts(steps, alphas, x0, parameter_uncertainty)[0]

    def _forecast_origin(self) -> ForecastOrigin:
        return self.estimator.forecast_origin(self.sample, self.point)

    def _forecasts(
        self,
        steps: int,
        alphas: list[float],
        x0: float | None,
        parameter_uncertainty: bool,
    ) -> list[pd.DataFrame]:
        """A frame for each of ``alphas``, from one run of the model's law."""
        fit, origin = self.source or self, self._forecast_origin()
        if x0 is not None:
            origin = origin._replace(state=as_state(self.diffusion, x0), variance=0.0)
        dates, times = self.sample.future_index(steps), self.sample.horizons(steps)
        warn_if_explosive(fit, times[-1])
        bands = forecast_bounds(fit, origin, times, alphas, parameter_uncertainty)
        return forecast_frames(dates, *bands)

    def _scored_forecasts(
        self, sample: Sample, first: int, horizon: int, alpha: float
    ) -> ScoredForecasts:
        """`forecast` from each row ``first, ..., len(sample.values) - 1 - horizon``.

        Each sees the rows up to its own, and is scored by that ``horizon`` rows later.
        """
        return scored_forecasts(self.source or self, sample, first, horizon, alpha)

    def plot_forecast(
        self, steps: int, *, x0: float | None = None, parameter_uncertainty: bool = True
    ) -> Figure:
        """The recent history, then the forecast with 50%, 80% and 95% bands.

        Parameters
        ----------
        steps : int
            The number of dates ahead.
        x0 : float, optional
            The state to start from, in place of the last value.
        parameter_uncertainty : bool
            Whether to allow for the error of the estimates. False gives the model's
            law at the estimates.

        Returns
        -------
        matplotlib.figure.Figure
        """
        levels = (0.5, 0.8, 0.95)
        alphas = [1 - level for level in levels]
        forecasts = self._forecasts(steps, alphas, x0, parameter_uncertainty)
        frames = dict(zip(levels, forecasts, strict=True))
        bands = {level: (f["lower"], f["upper"]) for level, f in frames.items()}
        return plots.forecast_fan(
            self._recent(max(4 * steps, 50)), frames[0.5]["mean"], bands
        )

    def _history(self) -> pd.Series | pd.DataFrame:
        return pd.Series(self.sample.values, self.sample.index, name=self.sample.name)

    def _recent(self, count: int) -> pd.Series | pd.DataFrame:
        return self._history().tail(count)

    def first_passage(
        self,
        level: float,
        horizon: float,
        *,
        x0: float | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The chance of reaching ``level`` within ``horizon``, and the mean time to it.

        The path is watched at all times, and not only at the data's steps. Both figures
        solve the backward equation at the estimates. The intervals allow for the error
        of the estimates and for the bias of the rate of reversion.

        Parameters
        ----------
        level : float
            The state to reach, above or below the start.
        horizon : float
            The time allowed, in the fit's unit: years, for dated data.
        x0 : float, optional
            The state to start from, in place of the last value.
        alpha : float
            The probability that an interval misses.

        Returns
        -------
        DataFrame
            Rows ``probability`` and ``mean time``; columns ``estimate``, ``lower`` and
            ``upper``. The mean time has no horizon, and is infinite where a path may
            never arrive, or is as slow to as a random walk.

        References
        ----------
        Darling, D. A. and Siegert, A. J. F. (1953). The first passage problem for a
        continuous Markov process. Annals of Mathematical Statistics 24.

        Abate, J. and Whitt, W. (1995). Numerical inversion of Laplace transforms of
        probability distributions. ORSA Journal on Computing 7.

        Examples
        --------
        >>> from eigenmef import EigenMEF
        >>> from eigenmef.models import BrownianMotion
        >>> held = {"mu": 0.5, "eps": 1.0}
        >>> fit = EigenMEF(BrownianMotion()).fit([0.3, 0.1, 0.0], dt=1, fixed=held)
        >>> fit.first_passage(1.0, horizon=2.0)["estimate"].round(4).to_dict()
        {'probability': 0.7138, 'mean time': 2.0}
        """
        start = self._forecast_origin().state if x0 is None else x0
        return passage_table(self.source or self, start, level, horizon, alpha)

    def plot_diagnostics(self) -> Figure:
        """The standardized residuals: in time, against the normal, by lag, by state."""
        return plots.residual_diagnostics(self.standardized_resid, self.sample.start)


def check_support(model: Model, sample: Sample) -> None:
    """Refuse values outside the model's open state space."""
    values, (low, high) = sample.values, model.support
    is_above = low == -np.inf or values.min() > low
    if is_above and (high == np.inf or values.max() < high):
        return
    outside = np.flatnonzero((values <= low) | (values >= high))
    row, cure = outside[0] // len(sample.names), "Vasicek() takes any value"
    if isinstance(model, Multivariate):
        cure = "Mend those rows, or widen the model's support"
    elif high == np.inf:
        floor = np.floor(values.min() - np.ptp(values) / 100)
        cure += f", and ShiftedCIR(floor={floor:g}) any above its floor"
    raise DataError(
        f"{model.name} lives on ({low:g}, {high:g}), but {len(outside):,} of the "
        f"values lie outside, the first on {sample.label(row)} "
        f"({values.flat[outside[0]]:g}). {cure}."
    )
