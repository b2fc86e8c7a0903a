"""The estimates and their covariance, with names."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from eigenmef._types import FloatArray
from eigenmef.estimation.problem import Problem
from eigenmef.models import Model
from eigenmef.sample import Sample, SampleResults


@cache
def _labels(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(SampleResults):
    """A root of the estimating equations and its sandwich covariance.

    ``free`` says which entries of ``point`` were estimated. ``covariance``,
    ``jacobian`` and ``meat`` have a row and a column for each of them.
    """

    problem: Problem
    point: FloatArray
    free: tuple[int, ...]
    covariance: FloatArray
    jacobian: FloatArray
    meat: FloatArray
    cov_type: str
    lags: int

    @property
    def diffusion(self) -> Model:
        """The model that was fitted."""
        return self.problem.model

    @property
    def sample(self) -> Sample:
        return self.problem.sample

    @property
    def eps(self) -> float:
        """The noise level: as given, unless it was estimated or contradicted."""
        return float(self.point[-1])

    @property
    def names(self) -> tuple[str, ...]:
        """The labels of `params`."""
        model = self.diffusion
        return model.param_names if "eps" in self.problem.known else model.point_names

    @property
    def labels(self) -> pd.Index:
        return _labels(self.names).view()

    def labelled(self, values: FloatArray) -> pd.Series:
        """A fresh Series of the entries of a point-like array that `params` has."""
        labels = self.labels
        return pd.Series(values[: len(labels)].copy(), labels, copy=False)

    @property
    def params(self) -> pd.Series:
        """The estimates by name, with ``eps`` last when it was estimated."""
        return self.labelled(self.point)

    @property
    def errors(self) -> FloatArray:
        """The standard error of each entry of ``point``; NaN where it is fixed."""
        errors = np.full(len(self.point), np.nan)
        errors[list(self.free)] = np.sqrt(self.covariance.diagonal())
        return errors

    @property
    def bse(self) -> pd.Series:
        """The sandwich standard errors."""
        return self.labelled(self.errors)

    @property
    def tvalues(self) -> pd.Series:
        """``params / bse``."""
        return self.labelled(self.point / self.errors)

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
        return self._profiled[1] / self.eps**2

    @property
    def _profiled(self) -> tuple[FloatArray, FloatArray]:
        """The Jacobian and meat once an estimated ``eps`` is solved out of ``M``."""
        if len(self.point) - 1 not in self.free:
            return self.jacobian.copy(), self.meat
        mix = np.eye(len(self.free))[:-1]
        mix[:, -1] = -self.jacobian[:-1, -1] / self.jacobian[-1, -1]
        return (mix @ self.jacobian)[:, :-1], mix @ self.meat @ mix.T
