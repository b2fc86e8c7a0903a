"""The options of a fit, checked before any data is read."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import pandas as pd

from eigenmef._arguments import as_number
from eigenmef.estimation.families import family_of
from eigenmef.estimation.observed.kinds import (
    NOISY,
    OBSERVED,
    POINTS,
    noise_name,
    with_noise,
    without_noise,
)
from eigenmef.exceptions import DataError, ModelError
from eigenmef.inference.sandwich import COV_TYPES, CovarianceChoice
from eigenmef.models.base import Model, Params
from eigenmef.models.multivariate import Multivariate
from eigenmef.results import FitResults
from eigenmef.sample import Sample, one_series, several_series


class Plan(NamedTuple):
    """The parameters held (``eps`` among them if given), the start, the covariance."""

    known: dict[str, float]
    start: dict[str, float]
    choice: CovarianceChoice
    #: The labels of the results' ``params``.
    names: tuple[str, ...]
    #: None leaves it to the estimator.
    observed: str | None
    model: Model
    #: The entries of the noise that are known, unless the data refute them.
    tested: tuple[str, ...]

    @property
    def eps_known(self) -> bool:
        return self.model.holds_noise(self.known)

    @property
    def fewest(self) -> int:
        """The transitions that a fit needs: one more than a series has parameters."""
        free = len(self.model.point_names) - len(self.known)
        series = len(self.model.level_names)
        if self.model.needs_likelihood:
            # Jumps and a hidden variance show only in the shape of many moves.
            return max(10 * free, 1)
        return -(-free // series) + series // 2 + 1 if free else 1

    def read(self, data: Any, dt: float | None) -> Sample:
        """The sample; undated data needs ``dt``, or ``eps`` and Uchida's [0, 1]."""
        sample = read_for(self.model, data, dt, 1.0 if self.eps_known else None)
        if not (sample.has_clock or self.eps_known):
            raise DataError(
                "The data has no dates, so its time step is unknown. Pass the step, "
                "as in fit(data, dt=1/252), or keep its dates as the index. Or, if eps "
                "is known and the data spans [0, 1], as in Uchida's paper, pass that, "
                "as in fit(data, eps=0.05)."
            )
        return sample


def read_for(
    model: Model, data: Any, dt: float | None, span: float | None = None
) -> Sample:
    """The series that ``model`` describes."""
    if isinstance(model, Multivariate) and len(model.states) != 1:
        return several_series(data, dt, span, model.states)
    return one_series(data, dt, span)


def make_plan(
    model: Model,
    eps: float | None = None,
    cov_type: str | None = None,
    cov_kwds: Mapping[str, Any] | None = None,
    start_params: Params | None = None,
    fixed: Mapping[str, float] | None = None,
    observed: str | None = None,
) -> Plan:
    if fixed is not None and not hasattr(fixed, "items"):
        raise ModelError(f"fixed must be a dict by name, got {fixed!r}.")
    model = without_noise(model)
    noise = noise_name(model)
    observed = _checked_kind(observed, noise, fixed)
    if observed not in (None, POINTS, *family_of(model).corrects):
        raise ModelError(
            f'observed="{observed}" is for one series, and {model.name} takes '
            "no such rows. Leave observed out."
        )
    if observed == NOISY:
        model = with_noise(model)
    elif isinstance(start_params, Mapping | pd.Series):
        start_params = {k: v for k, v in start_params.items() if k != noise}
    known = {} if fixed is None else model.named_values(fixed, "fixed")
    if known.get(noise, 0) < 0:
        raise ModelError(f"{noise} must be zero or more, got {known[noise]:g}.")
    tested: tuple[str, ...] = ()
    if eps is not None:
        eps = as_number("eps", eps, positive=True)
        levels = {name: known[name] for name in model.level_names if name in known}
        if len(levels) == len(model.level_names) and {*levels.values()} != {eps}:
            raise ModelError(
                f"eps is {eps:g}, but fixed holds {levels}. Leave out one or the other."
            )
        tested = tuple(name for name in model.noise_names if name not in known)
        known = model.noise_at(eps) | known
    # One series' eps means the same, whichever argument gives it.
    if "eps" in known:
        tested = ("eps",)
    start = {}
    if start_params is not None:
        # A bare sequence lists the model's own parameters.
        is_named = isinstance(start_params, Mapping | pd.Series)
        named = model if is_named else without_noise(model)
        start = named.named_values(start_params, "start_params")
    # Stored params, passed as fixed, come back whole.
    is_stored = eps is None and len(known) == len(model.point_names)
    is_whole = is_stored or not model.holds_noise(known)
    names = model.point_names if is_whole else model.param_names
    choice = _covariance_choice(cov_type, cov_kwds or {})
    return Plan(known, start, choice, names, observed, model, tested)


def plan_of(fit: FitResults) -> Plan:
    """The options that gave ``fit``, less its start."""
    return Plan(
        fit.fixed, {}, fit._choice, fit.names, fit.observed, fit.diffusion, fit._tested
    )


def _checked_kind(observed: Any, noise: str, fixed: Any) -> str | None:
    """A noise that is held says that the rows are noisy."""
    if not (observed is None or isinstance(observed, str) and observed in OBSERVED):
        raise ValueError(
            f'observed must be None, "points", "noisy" or "averages", got {observed!r}.'
        )
    if fixed is None or noise not in fixed:
        return observed
    if observed not in (None, NOISY):
        raise ModelError(
            f'fixed holds {noise}, which only observed="noisy" has; got {observed!r}.'
        )
    return NOISY


def _covariance_choice(cov_type: Any, cov_kwds: Mapping[str, Any]) -> CovarianceChoice:
    if cov_type is not None:
        spellings = {name.lower(): name for name in COV_TYPES}
        if str(cov_type).lower() not in spellings:
            raise ValueError(f"cov_type must be one of {COV_TYPES}, got {cov_type!r}.")
        cov_type = spellings[cov_type.lower()]
    if cov_kwds:
        lags = cov_kwds.get("maxlags")
        if cov_type != "HAC" or len(cov_kwds) > 1 or not isinstance(lags, Integral):
            raise ValueError(
                f'cov_kwds takes only {{"maxlags": a whole number}}, with '
                f'cov_type="HAC"; got {dict(cov_kwds)} with {cov_type!r}.'
            )
        if not 0 <= int(lags) <= 10_000:
            raise ValueError(f"maxlags must be from 0 to 10,000, got {lags}.")
    return CovarianceChoice(cov_type, dict(cov_kwds))
