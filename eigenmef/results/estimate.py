"""What a fit holds: the estimates, their covariance, residuals and likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from eigenmef._types import FloatArray, IntArray
from eigenmef.inference.sandwich import CovarianceChoice, Sandwich
from eigenmef.laws import Residuals
from eigenmef.models import Model
from eigenmef.sample import Sample, SampleResults


class Method(Protocol):
    """What results ask of the estimator that made them; see `Estimator`."""

    @property
    def model(self) -> Model: ...

    @property
    def title(self) -> str: ...

    @property
    def observed(self) -> str: ...

    def residuals(self, sample: Sample, point: FloatArray) -> Residuals: ...

    def forecast_origin(
        self, sample: Sample, point: FloatArray, rows: int | slice = -1
    ) -> Any: ...

    def facts(self) -> list[tuple[str, Any]]: ...

    def log_density(self, sample: Sample, point: FloatArray) -> FloatArray: ...

    def density_name(self, point: FloatArray) -> str: ...

    def refit(self, fit: Any, sample: Sample, fixed: Mapping[str, float]) -> Any: ...

    def one_step(self, fit: Any, order: int) -> Any: ...


@cache
def _labels(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(SampleResults):
    """A root of some estimating equations, and its sandwich covariance.

    ``point`` holds every parameter, then the noise's. ``free`` says which entries
    have an error, and `covariance` has a row and a column for each of those. `names`
    labels `params`. `estimator` made the fit from `sample`; after ``apply``, `source`
    is the fit that the parameters come from.
    """

    estimator: Method
    sample: Sample
    #: The labels of `params`.
    names: tuple[str, ...]
    point: FloatArray
    free: tuple[int, ...]
    #: The parameters whose estimate is an end of their range. They have no error.
    at_bound: tuple[str, ...]
    #: The fit that the parameters come from, in the result of `apply`.
    source: Self | None = None

    _known: Mapping[str, float]
    _choice: CovarianceChoice
    _jacobian: FloatArray
    #: ``Var M / eps**2``.
    _meat: FloatArray
    #: Over parameters in units of ``_scales``, so that no variance overflows.
    _sandwich: Sandwich
    _scales: FloatArray
    _mean_leverage: float
    _largest_leverage: float
    #: The few transitions that carry most of the weight, if any do.
    _influential: IntArray
    _euler_weights: bool
    #: Whether the residuals are serially correlated, whatever the covariance.
    _is_serial: bool
    _notes: tuple[str, ...]
    #: A factor on the upper bound of ``eps``, where the rows may be averages.
    _eps_reach: float = 1.0
    #: The entries of the noise that the data may overrule.
    _tested: tuple[str, ...] = ()
    #: The data's column labels that are numbers, by the sample's names for them.
    _numbers: Mapping[str, Any] = field(default_factory=dict)

    @property
    def diffusion(self) -> Model:
        """The model that was fitted."""
        return self.estimator.model

    @property
    def _in_the_mean(self) -> Any:
        """The model whose drift moves the mean of a forecast."""
        return self.diffusion

    @property
    def observed(self) -> str:
        """What the rows were taken for: "points", "noisy" or "averages"."""
        return self.estimator.observed

    @property
    def fixed(self) -> dict[str, float]:
        """The values that were given and not estimated, ``eps`` among them."""
        return dict(self._known)

    @property
    def eps_contradicted(self) -> bool:
        """Whether ``eps`` was given, but estimated because the data refute it."""
        model = self.diffusion
        given = (name for name in model.level_names if name in self._known)
        return any(model.point_names.index(name) in self.free for name in given)

    @property
    def _columns(self) -> list[Any]:
        """The label of each series, as the data had it."""
        return [self._numbers.get(name, name) for name in self.sample.names]

    @property
    def eps(self) -> float:
        """The noise level: as given, unless it was estimated or contradicted."""
        return float(self.point[-1])

    @property
    def _values(self) -> dict[str, float]:
        """The whole point, by name."""
        return dict(zip(self.diffusion.point_names, self.point, strict=True))

    @property
    def _drift_count(self) -> int:
        """How many of the drift's parameters have an error."""
        return sum(k < len(self.diffusion.drift_names) for k in self.free)

    @property
    def _index(self) -> pd.Index:
        return _labels(self.names).view()

    def _labelled(self, values: FloatArray) -> pd.Series:
        """A fresh Series of the entries of a point-like array that `params` has."""
        labels = self._index
        return pd.Series(values[: len(labels)].copy(), labels, copy=False)

    @property
    def params(self) -> pd.Series:
        """The estimates by name, with ``eps`` last when it was estimated."""
        params = self._labelled(self.point)
        # So that ``fixed=fit.params`` reads the rows as this fit did.
        params.attrs["observed"] = self.observed
        return params

    @property
    def errors(self) -> FloatArray:
        """The standard error of each entry of ``point``; NaN where it is fixed."""
        errors = np.full(len(self.point), np.nan)
        variances = self._sandwich.covariance.diagonal()
        errors[list(self.free)] = self._scales * np.sqrt(variances)
        return errors

    @property
    def cov_type(self) -> str:
        """The kind of covariance, as given or as the residuals chose it."""
        return "HAC" if self._sandwich.is_hac else self._sandwich.plain_type

    @property
    def covariance(self) -> FloatArray:
        """The covariance of the entries ``free`` of ``point``."""
        return self._covariance_of(np.eye(len(self.free)))

    def _covariance_of(self, gradient: FloatArray) -> FloatArray:
        """That of functions of the free parameters, a row of ``gradient`` each."""
        scaled = gradient * self._scales
        with np.errstate(over="ignore"):
            return scaled @ self._sandwich.covariance @ scaled.T

    @property
    def bse(self) -> pd.Series:
        """The sandwich standard errors."""
        return self._labelled(self.errors)

    @property
    def tvalues(self) -> pd.Series:
        """``params / bse``."""
        return self._labelled(self.point / self.errors)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`; a fixed parameter has zero variance."""
        full = np.zeros((len(self.point),) * 2)
        full[np.ix_(self.free, self.free)] = self.covariance
        names, size = list(self.names), len(self.names)
        return pd.DataFrame(full[:size, :size], names, names)

    @property
    def K(self) -> FloatArray:
        """``dM / dtheta``, over the estimated parameters other than ``eps``."""
        return self._profiled[0]

    @property
    def A(self) -> FloatArray:
        """``Var M / eps**2``: theta's covariance is ``eps**2 K^-1 A K^-T``."""
        return self._profiled[1]

    @property
    def _profiled(self) -> tuple[FloatArray, FloatArray]:
        """The Jacobian and meat once an estimated ``eps`` is solved out of ``M``."""
        kept = sum(k < len(self.diffusion.param_names) for k in self.free)
        noise = self._jacobian[:, kept:]
        mix = np.eye(len(self.free))[:kept]
        mix[:, kept:] = -noise[:kept] @ np.linalg.inv(noise[kept:])
        return (mix @ self._jacobian)[:, :kept], mix @ self._meat @ mix.T

    @cached_property
    def _residuals(self) -> Residuals:
        return self.estimator.residuals(self.sample, self.point)

    @property
    def resid(self) -> pd.Series:
        """Each value less its conditional mean, by the date it was observed."""
        return self._dated(self._residuals.raw, "resid")

    @property
    def fittedvalues(self) -> pd.Series:
        """Each value's conditional mean given those before."""
        return self._dated(self.sample.end - self._residuals.raw, "fitted")

    @property
    def standardized_resid(self) -> pd.Series:
        """`resid` over its conditional standard deviation."""
        return self._dated(self._residuals.standardized, "standardized")

    def _dated(self, values: FloatArray, name: str) -> pd.Series:
        dates = self.sample.end_index.view()
        if values.ndim > 1:
            return pd.DataFrame(values, dates, self._columns, copy=True)
        return pd.Series(values, dates, name=name, copy=True)

    @cached_property
    def _llf_obs(self) -> FloatArray:
        return self.estimator.log_density(self.sample, self.point)

    @property
    def llf_obs(self) -> pd.Series:
        """The log density of each transition, by the date on which it ends."""
        return self._dated(self._llf_obs, "llf")

    @property
    def llf(self) -> float:
        """The log-likelihood at the estimates, given the first value."""
        return float(self._llf_obs.sum())

    @property
    def _bounds_met(self) -> tuple[str, ...]:
        """Those of `at_bound` that a summary has to explain."""
        return self.at_bound

    @property
    def _maximum(self) -> float:
        """What the estimator maximised, if it maximises."""
        return self.llf

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * len(self._estimated) - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's information criterion."""
        return len(self._estimated) * float(np.log(self.nobs)) - 2 * self.llf

    @property
    def _estimated(self) -> list[int]:
        """Where the estimates stand in ``point``, those at a bound among them."""
        at_bound = map(self.diffusion.point_names.index, self.at_bound)
        return sorted([*self.free, *at_bound])


def drift_gradient(
    model: Model,
    point: FloatArray,
    x: FloatArray,
    indices: list[int],
    offsets: FloatArray,
) -> FloatArray:
    """The drift's derivatives at the states ``x``, a row a parameter."""
    moved = np.tile(point, (len(indices), 1))
    moved[range(len(indices)), indices] += offsets
    drift = model.b(x, point) + np.zeros_like(x)
    changes = np.reshape([model.b(x, other) - drift for other in moved], (-1, len(x)))
    return changes / offsets[:, None]


def small_offsets(
    fit: Estimate, indices: list[int], share_of_value: float = 1e-13
) -> FloatArray:
    """Steps for differences: small against the errors, and exact in floating point."""
    values = fit.point[indices]
    offsets = np.maximum(1e-4 * fit.errors[indices], share_of_value * np.abs(values))
    return values + offsets - values
