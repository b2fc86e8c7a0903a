"""A fit's intervals and tests, and which pivot each parameter gets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from eigenmef.exceptions import ModelError
from eigenmef.inference.autoregression import Rate
from eigenmef.inference.contrasts import (
    FTestResults,
    ReversionTestResults,
    TTestResults,
    WaldTestResults,
    linearize_function,
    parse_restrictions,
    wald_statistic,
)
from eigenmef.inference.pivots import (
    Deviation,
    NoiseLevel,
    Pivot,
    Scaled,
    Stretched,
    Student,
    interval,
    pvalue,
    t_statistic,
)
from eigenmef.inference.serial import serial_inflation
from eigenmef.laws import Stretch
from eigenmef.results.estimate import Estimate
from eigenmef.results.linear_drift import FittedLine, LinearDrift, straight_line
from eigenmef.results.profile import Profile

_TEXTBOOK = "textbook ones, from the normal law"
_LAWS = {
    "table": "invert each statistic's real law, which holds near a unit root",
    "bootstrap": "invert each statistic's simulated law, which allows for slow mixing",
    "student": "use each statistic's small-sample law",
}
_BOUNDS = pd.Index([0, 1])
_REVERSION_COLUMNS = pd.Index(["estimate", "lower", "upper"])
_REVERSION_ROWS = {
    name: pd.Index([f"{name}, median-unbiased", "half-life"])
    for name in ("kappa", "rate")
}


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Estimate):
    """An estimate with its intervals and tests."""

    @cached_property
    def _default_pivots(self) -> Pivots:
        source = self.source
        return source._default_pivots if source else default_pivots(self)

    def _drift_pivots(self, drift: list[int], dof: float) -> Pivots:
        return _drift_pivots(self, drift, dof)

    def _findings(self, alpha: float) -> Iterator[str]:
        """Sentences for the summary's verdict, on the parts that a model adds."""
        return iter(())

    def _pivots(self, method: str | None) -> Pivots:
        if method is None:
            return self._default_pivots
        if isinstance(method, str) and method.lower() == "wald":
            return textbook_pivots(self)
        raise ValueError(
            f'method must be None, for the real law, or "wald", for the textbook '
            f"normal law; got {method!r}."
        )

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of zero, which agree with `conf_int` at every level.

        A fixed parameter has none, nor has ``eps``. They come from each statistic's
        real law, so they are not the normal tails of `tvalues`. For the one-sided
        test of no reversion, see `reversion_test`.
        """
        values = np.full(len(self.point), np.nan)
        for index, pivot in self._default_pivots.by_index.items():
            if self.diffusion.point_names[index] not in self.diffusion.level_names:
                values[index] = pvalue(pivot, 0.0)
        return self._labelled(values)

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Intervals that cover with probability ``1 - alpha``.

        The default inverts the test of ``(estimate - value) / error`` at simulated
        finite-sample quantiles, which hold near a unit root. A ratio such as ``mu``
        gets Fieller's interval, and ``eps`` a chi-square one.

        Parameters
        ----------
        alpha : float
            The probability of a miss.
        method : {None, "wald"}
            A default interval need not be symmetric, and is infinite where the data
            set no bound. "wald" gives the textbook ``params +- z * bse``.

        Returns
        -------
        DataFrame
            The lower bounds in column 0 and the upper in 1; NaN for a fixed parameter.

        References
        ----------
        Fieller, E. C. (1954). Some problems in interval estimation. Journal of the
        Royal Statistical Society B 16.

        Hansen, B. E. (1999). The grid bootstrap and the autoregressive model. Review of
        Economics and Statistics 81.

        Examples
        --------
        >>> from eigenmef import EigenMEF
        >>> from eigenmef.models import Vasicek
        >>> walk = np.random.default_rng(0).standard_normal(2500).cumsum()
        >>> EigenMEF(Vasicek()).fit(walk, dt=1 / 252).conf_int().loc["mu"].tolist()
        [-inf, inf]
        """
        names = self._index
        bounds = np.full((len(self.point), 2), np.nan)
        for index, pivot in self._pivots(method).by_index.items():
            bounds[index] = interval(pivot, alpha)
        return pd.DataFrame(bounds[: len(names)], names, _BOUNDS.view(), copy=False)

    def reversion(self, alpha: float = 0.05) -> pd.DataFrame:
        """The median-unbiased rate of reversion and the half-life, with intervals.

        The frame is empty unless the drift is linear and its rate was estimated. The
        half-life is infinite where the rate is not positive.

        Parameters
        ----------
        alpha : float
            The probability that an interval misses.

        Returns
        -------
        DataFrame
            The rate and the half-life, ``log(2) / rate``, in the fit's unit of time;
            columns ``estimate``, ``lower`` and ``upper``.

        References
        ----------
        Andrews, D. W. K. (1993). Exactly median-unbiased estimation of first order
        autoregressive/unit root models. Econometrica 61.

        Examples
        --------
        >>> from eigenmef import EigenMEF
        >>> from eigenmef.models import Vasicek
        >>> path = Vasicek().simulate([0.7, 3], eps=0.5, x0=3, nobs=9999, dt=1, rng=0)
        >>> float(EigenMEF(Vasicek()).fit(path).reversion()["estimate"].iloc[1].round())
        1.0
        """
        pivots = self._default_pivots
        if pivots.rate is None:
            return pd.DataFrame(columns=_REVERSION_COLUMNS.view(), dtype=float)
        rate, (lower, upper) = pivots.rate.value(0.0), interval(pivots.rate, alpha)
        lives = [math.log(2) / r if r > 0 else math.inf for r in (rate, upper, lower)]
        rows = _REVERSION_ROWS[pivots.rate_name]
        values = np.array([[rate, lower, upper], lives])
        return pd.DataFrame(values, rows.view(), _REVERSION_COLUMNS.view(), copy=False)

    def reversion_test(self) -> ReversionTestResults:
        """Dickey and Fuller's one-sided test of no reversion, under this model.

        The statistic is minus the share of a deviation that one step removes, over its
        error. Its law is theirs, given the series' trend. The p-value is below
        ``alpha`` exactly when ``reversion(2 * alpha)`` bounds the rate above zero.

        Returns
        -------
        ReversionTestResults
            With ``statistic`` and ``pvalue``.

        References
        ----------
        Dickey, D. A. and Fuller, W. A. (1979). Distribution of the estimators for
        autoregressive time series with a unit root. Journal of the American Statistical
        Association 74.

        Examples
        --------
        >>> from eigenmef import EigenMEF
        >>> from eigenmef.models import Vasicek
        >>> path = Vasicek().simulate([1, 3], eps=0.5, x0=3, nobs=500, dt=0.1, rng=0)
        >>> EigenMEF(Vasicek()).fit(path).reversion_test().pvalue < 0.01
        True
        """
        if (rate := self._default_pivots.rate) is None:
            raise ModelError(
                "reversion_test needs a linear drift whose rate was estimated, and "
                f"this fit of {self.diffusion.name} has none. Fit Vasicek() or CIR(), "
                "or test a parameter with t_test."
            )
        statistic = t_statistic(rate.adjustment, 0.0)
        return ReversionTestResults(statistic, float(ndtr(rate.score(0.0))))

    @property
    def _interval_note(self) -> str:
        """A sentence for the summary on how the intervals were made."""
        return (
            f"Intervals {_LAWS[self._default_pivots.law]}; "
            'conf_int(method="wald") gives the textbook ones.'
        )

    def t_test(self, r_matrix: Any, method: str | None = None) -> TTestResults:
        """Test linear restrictions one at a time.

        Each statistic is ``(r params - q) / sqrt(r cov_params() r')``, for a row ``r``.

        Parameters
        ----------
        r_matrix : str, dict, array_like or tuple
            As in statsmodels: ``"kappa = 0.1, mu = 4"``, a matrix ``R`` with a column
            for each of `params`, or ``(R, q)`` for ``R params = q``.
        method : {None, "wald"}
            By default a restriction on one parameter agrees with `conf_int` and
            `pvalues`. One on several is textbook, as all are under "wald".

        Returns
        -------
        TTestResults

        References
        ----------
        Hansen, B. E. (1999). The grid bootstrap and the autoregressive model. Review of
        Economics and Statistics 81.

        Examples
        --------
        >>> from eigenmef import EigenMEF
        >>> from eigenmef.models import Vasicek
        >>> path = Vasicek().simulate([1, 3], eps=0.5, x0=3, nobs=500, dt=0.1, rng=0)
        >>> fit = EigenMEF(Vasicek()).fit(path)
        >>> upper = fit.conf_int().loc["kappa", 1]
        >>> float(fit.t_test({"kappa": upper}).pvalue.round(6))
        0.05
        """
        own = self._pivots(method).by_index
        matrix, values, labels = parse_restrictions(
            r_matrix, list(self.names), self.free
        )
        effect = matrix @ self.point[list(self.free)]
        sd = self._errors_of(matrix)
        involved = [np.flatnonzero(row) for row in matrix]
        pivots = [
            Scaled(own[self.free[used[0]]], row[used[0]])
            if len(used) == 1
            else Student(estimate, error)
            for row, used, estimate, error in zip(
                matrix, involved, effect, sd, strict=True
            )
        ]
        note = f"Intervals and p-values are {_TEXTBOOK}."
        if method is None and any(len(used) == 1 for used in involved):
            note = f"Tests of one parameter {_LAWS[self._default_pivots.law]}."
            if any(len(used) > 1 for used in involved):
                note += f" Tests of several are {_TEXTBOOK}."
        return TTestResults(labels, effect, sd, values, pivots, note)

    def wald_test(self, r_matrix: Any, *, scalar: bool = True) -> WaldTestResults:
        """The textbook chi-square test of several linear restrictions at once.

        The statistic is ``g' (R cov_params() R')^-1 g``, with ``g = R params - q``.

        Parameters
        ----------
        r_matrix : str, dict, array_like or tuple
            As in `t_test`.
        scalar : bool
            The statistic is always a scalar; this lets calls for statsmodels run.

        Returns
        -------
        WaldTestResults

        References
        ----------
        Wald, A. (1943). Tests of statistical hypotheses concerning several parameters
        when the number of observations is large. Transactions of the AMS 54.

        Examples
        --------
        >>> from eigenmef import EigenMEF
        >>> from eigenmef.models import Vasicek
        >>> path = Vasicek().simulate([1, 3], eps=0.5, x0=3, nobs=500, dt=0.1, rng=0)
        >>> EigenMEF(Vasicek()).fit(path).wald_test("kappa = 1, mu = 3").df
        2
        """
        matrix, values, labels = parse_restrictions(
            r_matrix, list(self.names), self.free
        )
        gaps = matrix @ self.point[list(self.free)] - values
        statistic = wald_statistic(gaps, self._covariance_of(matrix))
        parts = (f"{label} = {v:g}" for label, v in zip(labels, values, strict=True))
        return WaldTestResults(", ".join(parts), statistic, len(values))

    def f_test(self, r_matrix: Any) -> FTestResults:
        """`wald_test` in its F form: the statistic over the number of restrictions.

        Parameters
        ----------
        r_matrix : str, dict, array_like or tuple
            As in `t_test`.

        Returns
        -------
        FTestResults
            With ``fvalue``, ``pvalue``, ``df_num`` and ``df_denom``. The last is the
            number of transitions less that of the drift's estimated parameters.

        References
        ----------
        Wald, A. (1943). Tests of statistical hypotheses concerning several parameters
        when the number of observations is large. Transactions of the AMS 54.

        Examples
        --------
        >>> from eigenmef import EigenMEF
        >>> from eigenmef.models import Vasicek
        >>> path = Vasicek().simulate([1, 3], eps=0.5, x0=3, nobs=500, dt=0.1, rng=0)
        >>> test = EigenMEF(Vasicek()).fit(path).f_test("kappa = 1, mu = 3")
        >>> test.df_num, test.df_denom
        (2, 498)
        """
        wald = self.wald_test(r_matrix)
        df_denom = (self.source or self).sample.end.size - self._drift_count
        return FTestResults(
            wald.hypothesis, wald.statistic / wald.df, wald.df, df_denom
        )

    def delta_method(self, func: Callable[[pd.Series], Any]) -> TTestResults:
        """Estimates, errors and textbook intervals of functions of the parameters.

        Their covariance is ``G cov_params() G'``, with ``G`` the function's gradient.

        Parameters
        ----------
        func : callable
            Takes `params` and returns a number, a sequence, or a dict by name.

        Returns
        -------
        TTestResults

        References
        ----------
        Oehlert, G. W. (1992). A note on the delta method. The American Statistician 46.

        Examples
        --------
        >>> from eigenmef import EigenMEF
        >>> from eigenmef.models import Vasicek
        >>> path = Vasicek().simulate([2, 3], eps=2, x0=3, nobs=9999, dt=0.1, rng=0)
        >>> fit = EigenMEF(Vasicek()).fit(path)
        >>> fit.delta_method(lambda p: p.eps**2 / (2 * p.kappa)).effect.round()
        array([1.])
        """
        free = list(self.free)
        values, gradient = linearize_function(
            func, self.params, free, self.errors[free]
        )
        effect, sd = values.to_numpy(), self._errors_of(gradient)
        labels = [
            name if isinstance(name, str) else f"f{name}" for name in values.index
        ]
        pivots = list(map(Student, effect, sd))
        note = f"Errors are the delta method's, and intervals {_TEXTBOOK}."
        return TTestResults(labels, effect, sd, np.zeros_like(sd), pivots, note)

    def _errors_of(self, gradient: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(self._covariance_of(gradient).diagonal(), 0))


class Pivots(NamedTuple):
    """A pivot for each free entry of the point, and one for the rate of reversion.

    ``law`` is "table", "bootstrap" or "student": what the drift's pivots rest on.
    """

    by_index: dict[int, Pivot]
    law: str = "student"
    rate: Rate | None = None
    rate_name: str = "rate"


def textbook_pivots(fit: Estimate) -> Pivots:
    errors = fit.errors
    return Pivots({i: Student(fit.point[i], errors[i]) for i in fit.free})


def default_pivots(fit: Inference) -> Pivots:
    model, last, errors = fit.diffusion, len(fit.point) - 1, fit.errors
    drift = [i for i in fit.free if model.point_names[i] in model.drift_names]
    first, series = len(model.param_names), len(model.level_names)
    residual_dof = max(fit.nobs - sum(i < first for i in fit.free) / series, 1)
    squares = fit._sandwich.squares
    noise_dof = min(residual_dof, np.min(squares.dof))
    # Those of the drift are replaced below.
    errors = errors * np.sqrt(fit._sandwich.beyond_lags)
    pivots: dict[int, Pivot] = {
        i: Student(fit.point[i], errors[i], noise_dof) for i in fit.free
    }
    for i in (i for i in fit.free if i >= first and errors[i] > 0):
        value, error = fit.point[i], errors[i]
        if i < first + series:
            own = squares.of(i - first)
            pivots[i] = NoiseLevel(value, error, residual_dof, own, fit._eps_reach)
        else:
            z = Student(0.0, 2 * fit.errors[i] / (1 - value**2), noise_dof)
            pivots[i] = Stretched(z, Stretch(-1, 1, value))
    if fit.observed == "noisy" and last - 1 in fit.free:
        noise, error = fit.point[last - 1], errors[last - 1]
        pivots[last - 1] = Deviation(Student(noise**2, 2 * noise * error, noise_dof))
    if not (drift and errors[drift].all()):
        return Pivots(pivots)
    with np.errstate(all="ignore"):
        dof = residual_dof if fit.free[-1] >= first else math.inf
        found = fit._drift_pivots(drift, dof)
    return found._replace(by_index=pivots | found.by_index)


def drift_students(fit: Estimate, drift: list[int], dof: float) -> list[Student]:
    """Student's pivots, with errors that allow for leverage and serial correlation."""
    rows = [
        fit.free.index(i)
        for i in drift
        if fit.diffusion.point_names[i] not in fit.diffusion.volatility_names
    ]
    variances = fit._sandwich.shrunk(fit._mean_leverage).diagonal()
    errors = fit._scales * np.sqrt(serial_inflation(fit._sandwich, rows) * variances)
    return [Student(fit.point[i], errors[fit.free.index(i)], dof) for i in drift]


def _drift_pivots(fit: Estimate, drift: list[int], dof: float) -> Pivots:
    if len(drift) <= 2 and (line := straight_line(fit)) is not None:
        linear = LinearDrift(FittedLine(fit, line, drift), dof)
        if tabulated := linear.pivots():
            rate = linear.fitted.pair[0]
            is_kappa = math.isclose(fit._values.get("kappa", 0), rate, rel_tol=1e-6)
            name = "kappa" if is_kappa else "rate"
            return Pivots(tabulated, "table", linear.rate, name)
    return profile_pivots(Profile(fit, drift, drift_students(fit, drift, dof)))


def profile_pivots(profile: Profile) -> Pivots:
    if profiled := profile.pivots():
        return Pivots(profiled, "bootstrap" if profile.is_simulated else "student")
    return Pivots(dict(zip(profile.indices, profile.students, strict=True)))
