"""The likelihood-ratio test, with the law that its null calls for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import chdtrc

from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import DataError, EstimationError, ModelError
from eigenmef.inference.absence import absence_pvalue
from eigenmef.laws import has_exact_law, log_density
from eigenmef.laws.closure import is_frequency
from eigenmef.models import Diffusion
from eigenmef.models.custom import MAX_PARAMETERS
from eigenmef.models.generic import generic_point
from eigenmef.models.multivariate import Multivariate
from eigenmef.models.system import Timed
from eigenmef.report import Summarized, Summary, Table
from eigenmef.results.estimate import Estimate
from eigenmef.sample import Sample

_PATHS, _STEPS = 4000, 200
# The rate of reversion times the span, from which on the chi-square law holds.
_MIXES_WELL = 50
# What a search may leave in a log-likelihood, and what a state space may change in it.
_SEARCH_ERROR, _SAME_LIKELIHOOD = 0.01, 0.1
# In standard errors.
_SAME_MOMENTS = 0.01
_NOTES = {
    "chi-square": "",
    "chi-bar-square": " The null lies on a bound, so the law is an even mixture of "
    "chi-squares (Self and Liang 1987).",
    "nonstandard": " Without its jumps or its stochastic volatility, "
    "the model's other parameters for them have no effect (Davies 1987). The law is "
    "then near a chi-square with 2 degrees of freedom for each such part.",
    "simulated": " The null restricts a drift that reverts slowly or not at all, so "
    "the law is of Dickey and Fuller's kind, and is simulated.",
}


class NotNestedError(ModelError):
    """The ratio of two maxima has no known law."""


@runtime_checkable
class Maximiser(Protocol):
    """An estimator whose fits are maxima of their ``llf``."""

    def bounds_met(self, fit: Any, other: Any) -> int | None: ...


@dataclass(frozen=True, eq=False, repr=False)
class LRTestResults(Summarized):
    """A likelihood-ratio test of ``df`` restrictions.

    Attributes
    ----------
    statistic : float
        Twice the log-likelihood that the restrictions cost.
    law : {"chi-square", "chi-bar-square", "simulated", "nonstandard"}
        What ``pvalue`` is a tail of.
    """

    hypothesis: str
    statistic: float
    df: int
    pvalue: float
    law: str

    @property
    def _shown_pvalue(self) -> float | str:
        """A bound where the draws cannot tell the p-value from zero."""
        is_floor = self.law == "simulated" and self.pvalue < 2 / (1 + _PATHS)
        return f"<{2 / _PATHS:.1e}" if is_floor else self.pvalue

    def summary(self) -> Summary:
        """The test as text, HTML, LaTeX or CSV."""
        cells: list[Any] = [self.statistic, self.df, self._shown_pvalue]
        return Summary(
            "Likelihood-Ratio Test",
            [f"Null: {self.hypothesis}"],
            [],
            [Table(["statistic", "df", "p-value"], [self.law], [cells])],
            f"At the 5% level, the null is {'not ' * (self.pvalue >= 0.05)}rejected.",
            [
                "The test takes the larger model to be true. Under heavy tails or "
                "clustering that it lacks, it rejects too often, and t_test does not."
                + _NOTES[self.law]
            ],
        )


def likelihood_ratio_test(
    fit: Any, restricted: Any, method: str | None
) -> LRTestResults:
    """What `FitResults.lr_test` returns."""
    if method not in (None, "chi2"):
        raise ValueError(f'method must be None or "chi2", got {method!r}.')
    _check_maximum(fit, "This fit")
    if isinstance(restricted, Estimate):
        null, hypothesis = _as_stated(restricted), _described(restricted)
    elif isinstance(restricted, Mapping | pd.Series):
        values = fit.diffusion.named_values(restricted, "restricted")
        null = _refitted(fit, values)
        hypothesis = ", ".join(f"{name} = {value:g}" for name, value in values.items())
    else:
        raise TypeError(
            "restricted must be a dict of values, as in lr_test({'gamma': 0.5}), or "
            f"the fit of a nested model; got a {type(restricted).__name__}."
        )
    bounds, lost = _bounds_met(fit, null), _lost_parts(fit, null)
    model, df = fit.diffusion, len(fit._estimated) - len(null._estimated)
    if model.needs_likelihood:
        null, gap = _under_the_filter(fit, null, lost)
    elif isinstance(model, Multivariate):
        null, gap = _as_system(null), 0.5
    else:
        gap = _gap_between_densities(fit, null)
    if null._maximum > fit._maximum + gap + _SEARCH_ERROR + 1e-6 * fit.nobs:
        raise EstimationError(
            f"The restricted fit has the higher llf, {null.llf:.2f} against "
            f"{fit.llf:.2f}, so the larger model's maximum is only a local one, or its "
            "density is too rough here. Fit it again with start_params near the "
            "restricted estimates."
        )
    statistic = max(2 * (fit._maximum - null._maximum), 0.0)
    law, pvalue = "chi-square", _tail(df, statistic)
    if method is None and lost:
        law = "nonstandard"
        pvalue = absence_pvalue(statistic, lost, df - sum(lost.values()))
    elif method is None and not (model.needs_likelihood and model.uses_time):
        with np.errstate(all="ignore"):
            drift_df, draws = _drift_law(fit, null)
        if len(draws):
            tails = _tail(df - drift_df, statistic - draws)
            law, pvalue = "simulated", (1 + tails.sum()) / (1 + len(tails))
        elif bounds:
            # Exact for one bound, and Kodde and Palm's (1986) upper limit for more.
            law, pvalue = "chi-bar-square", (pvalue + _tail(df - 1, statistic)) / 2
    return LRTestResults(hypothesis, statistic, df, float(pvalue), law)


def check_same_transitions(one: Sample, other: Sample, subject: str) -> None:
    """Refuse likelihoods that are densities of different data."""
    if not np.array_equal([one.start, one.end], [other.start, other.end]):
        raise DataError(
            f"{subject} are of different transitions ({one.nobs:,} and "
            f"{other.nobs:,}), so their likelihoods do not compare. Fit each model to "
            "the same rows in the same unit, as in "
            "MaximumLikelihood(model).fit(fit.sample)."
        )
    if not np.allclose(one.steps, other.steps, rtol=1e-9, atol=0):
        raise DataError(
            f"{subject} count time differently (steps of {one.dt:.4g} and "
            f"{other.dt:.4g}), so their estimates do not compare. Give them one dt."
        )


def _lost_parts(fit: Estimate, null: Estimate) -> dict[str, int]:
    """The jumps or variance that ``null`` lacks, and how many estimates each has."""
    parts, theirs = (getattr(each.diffusion, "parts", {}) for each in (fit, null))
    return {
        switch: sum(name not in fit.fixed for name in names)
        for switch, names in parts.items()
        if switch not in fit.fixed
        and (switch not in theirs or null.fixed.get(switch) == 0)
    }


def _under_the_filter(fit: Any, null: Any, lost: Iterable[str]) -> tuple[Any, float]:
    """The null with ``fit``'s kind of density, and by how much it may be the higher."""
    is_base = repr(null.diffusion) == repr(fit.diffusion.diffusion)
    if is_base and null._estimated:
        null = fit.refit_on(fit.sample, fixed=null.fixed | dict.fromkeys(lost, 0))
    # Where a part is not shown, its parameters' maximum is neither clear nor sought.
    is_clear = max(fit._absence.values(), default=0) < 0.001
    return null, 0.5 if is_clear and null.diffusion.needs_likelihood else np.inf


def _as_stated(null: Any) -> Estimate:
    """The null with the ``eps`` that was given, even if the data contradict it."""
    if not null.eps_contradicted or null.source is not None:
        return null
    return null.refit_on(null.sample, fixed=null.fixed)


def _as_system(null: Any) -> Any:
    """The null with a system's density, which is the normal law of its moments."""
    if isinstance(null.diffusion, Multivariate):
        return null
    estimator = replace(null.estimator, model=Timed(null.diffusion))
    return _as_stated(estimator.fit(null.sample, fixed=null.fixed))


def _check_maximum(fit: Estimate, subject: str) -> None:
    if fit.source is not None or not isinstance(fit.estimator, Maximiser):
        origin = "apply" if fit.source else type(fit.estimator).__name__
        raise ModelError(
            f"{subject} comes from {origin}, so its llf is not a maximum. Fit the "
            "model with MaximumLikelihood, or use t_test or wald_test."
        )


def _described(fit: Estimate) -> str:
    held = ", ".join(f"{name} = {value:g}" for name, value in fit.fixed.items())
    return fit.diffusion.name + (f" with {held}" if held else "")


def _refitted(fit: Any, values: dict[str, float]) -> Estimate:
    model, names = fit.diffusion, fit.diffusion.point_names
    estimated = [names[k] for k in fit._estimated]
    if not values or set(values) - set(estimated):
        raise ModelError(
            f"restricted names {list(values)}, but must name some of the parameters "
            f"that were estimated: {estimated}."
        )
    held = {n: fit.fixed[n] for n in model.level_names if n not in estimated} | values
    # Not at the estimates, where a term that matters may be lost in rounding.
    point = generic_point(names, fit.fixed | held)
    # With kappa = 0 there is no mu either: the null is one of no drift.
    drift = _in_drift(fit)
    with np.errstate(all="ignore"):
        slopes = _gradient(model, point, drift, *_sites(fit))
    for k, slope in zip(drift, slopes, strict=True):
        if not slope.any() and names[k] not in model.volatility_names:
            held = {names[k]: fit.point[k]} | held
    return fit.refit_on(fit.sample, fixed=held)


def _bounds_met(fit: Any, null: Estimate) -> int:
    """On how many of ``fit``'s bounds the null lies, once it is seen to be nested."""
    if null._estimated or null.source is not None:
        _check_maximum(null, "The restricted fit")
    check_same_transitions(fit.sample, null.sample, "The two fits")
    if (count := len(null._estimated)) >= len(fit._estimated):
        raise NotNestedError(
            f"{_described(null)} is not nested in {_described(fit)}: it estimates "
            f"{count} parameters against {len(fit._estimated)}. Call lr_test on the "
            "larger model's fit, or rank the two by bic."
        )
    for point in () if _loses_frequency(fit, null) else _guesses(fit, null):
        if len(fit.sample.names) > 1:
            bounds = 0 if _has_moments_of(fit, point, null) else None
        else:
            bounds = fit.estimator.bounds_met(replace(fit, point=point), null)
        if bounds is not None:
            return max(bounds - len(null.at_bound), 0)
    large = _described(fit)
    fault = f"is not nested in {large}, or only where a parameter has no effect"
    if null.diffusion is fit.diffusion and fit.fixed.items() <= null.fixed.items():
        fault = "leaves a parameter that has no effect"
    raise NotNestedError(
        f"{_described(null)} {fault}, so the ratio has no known law. Rank the two by "
        "bic."
    )


def _guesses(fit: Estimate, null: Estimate) -> tuple[FloatArray, FloatArray]:
    """Where the null may lie in the larger model: first, where their names agree."""
    values, names, point = null._values, fit.diffusion.point_names, fit.point.copy()
    for k in fit._estimated:
        point[k] = values.get(names[k], 0.0)
    return point, fit.point


def _loses_frequency(fit: Estimate, null: Estimate) -> bool:
    """Whether ``fit`` seeks a cycle's frequency, and ``null`` has no cycle."""
    if not fit.diffusion.uses_time:
        return False
    (x, t), model = _sites(fit), fit.diffusion
    now, then = (_field(null.diffusion, "b", null.point, x, s) for s in (t, t[::-1]))
    return np.array_equal(now, then) and any(
        is_frequency(model, fit.point, x.T, k) for k in _in_drift(fit)
    )


def _has_moments_of(fit: Any, point: FloatArray, null: Any) -> bool:
    """Whether at some point near this one the system moves as ``null`` does."""
    (x, t), free = _sites(fit), fit._estimated
    # Over a short step, whose moments need no sub-steps.
    step = x, np.array([t, t]), fit.dt / 100
    mean, covariance = null.diffusion.moments(null.point, *step)
    scale = np.sqrt(covariance.diagonal(0, 1, 2))[..., None]

    def gaps(values: FloatArray) -> FloatArray:
        """In standard errors."""
        point[free] = values
        ours = fit.diffusion.moments(point, *step)
        moved = 10 * (ours[0] - mean)[..., None] / scale
        both = np.append(moved, (ours[1] - covariance) / scale / scale.mT)
        return np.nan_to_num(both, nan=1e9) * np.sqrt(fit.nobs / len(x))

    point = point.copy()
    found = gaps(point[free])
    if np.linalg.norm(found) > _SAME_MOMENTS:
        found = least_squares(gaps, point[free], x_scale="jac", max_nfev=30).fun
    return bool(np.linalg.norm(found) <= _SAME_MOMENTS)


def _gap_between_densities(fit: Any, null: Any) -> float:
    """How far the null's ``llf`` moves under the larger model's kind of density.

    That is the numerical density's error, unless their state spaces make it so.
    """
    large, small, point, sample = fit.diffusion, null.diffusion, null.point, null.sample
    has_same_ends = (large.support, large.absorbing) == (small.support, small.absorbing)
    is_exact = has_exact_law(large, fit.point)
    if null.observed != "points" or (is_exact and large.support == small.support):
        return 0.0
    if has_same_ends and not has_exact_law(small, point):
        return 0.0
    moved = Diffusion(
        lambda x: small.b(x, point),
        lambda x: small.sigma(x, point),
        support=large.support,
    )
    logs = log_density(moved, point[-1:], sample.start, sample.end, sample.steps)
    gap = abs(float(logs.sum()) - null.llf)
    if not has_same_ends and not gap < _SAME_LIKELIHOOD:
        raise NotNestedError(
            f"{_described(null)} is not nested in {_described(fit)}: their state "
            f"spaces end differently, which changes the llf by {gap:.2f} on this "
            "data. Restrict the larger model itself with lr_test({...}), or rank the "
            "two by bic."
        )
    return gap


def _tail(df: int, statistic: Any) -> Any:
    """The chi-square's, which at no degrees of freedom is a mass at zero."""
    if df <= 0:
        return np.less_equal(statistic, 0).astype(float)
    return chdtrc(df, np.maximum(statistic, 0))


def _drift_law(fit: Estimate, null: Estimate) -> tuple[int, FloatArray]:
    """How many restrictions are the drift's, and draws of their part of the statistic.

    That part is the fall in the sum of squares when the null's shocks are regressed on
    the larger drift's gradient in place of the null's. There are no draws where it is
    chi-square.
    """
    model, point, span = null.diffusion, null.point, null.sample.span
    (x, t), free = _sites(fit), [_in_drift(fit), _in_drift(null)]
    levels, root = point[len(model.param_names) :][: x.shape[1]], np.eye(1)
    if isinstance(model, Multivariate):
        if not levels.all():
            return 0, np.empty(0)
        root = np.linalg.cholesky(model.noise_covariance(point)) / levels[:, None]

    def terms(x: FloatArray, t: Floats) -> list[FloatArray]:
        """The null's drift and noise, and each model's gradient over that noise."""
        noise = levels * _field(model, "sigma", point, x, t)
        found = [_field(model, "b", point, x, t), noise]
        for each, some in zip((fit, null), free, strict=True):
            gradient = _gradient(each.diffusion, each.point, some, x, t) / noise
            found.append(np.tensordot(gradient, np.linalg.inv(root).T, 1))
        return found

    drift, noise, wide, narrow = terms(x, t)
    # At one time, since a season would pass for a slope.
    heights = _field(model, "b", point, x, t[:1].repeat(len(t)))
    slopes = np.linalg.lstsq(x - x.mean(axis=0), heights)[0]
    modes = span * np.linalg.eigvals(-slopes)
    df, rates = len(wide) - len(narrow), modes.real + np.abs(modes.imag)
    if df <= 0 or min(rates) > _MIXES_WELL or np.ptp(wide) <= 1e-6 * abs(wide).max():
        return df, np.empty(0)
    if len(wide) > MAX_PARAMETERS:
        raise ModelError(
            f"The null reverts slowly, so its law is simulated, for at most "
            f"{MAX_PARAMETERS} parameters of the drift; got {len(wide)}. Use t_test."
        )
    # A fitted trend is often chance, and would hide the unit root. So a drift that one
    # estimate scales is taken at the end of its interval that is nearest zero.
    share = 1.0
    unscaled = point * ~np.isin(range(len(point)), free[1])
    if len(narrow) == 1 and not _field(model, "b", unscaled, x, t).any():
        share = max(1 - 2 / np.sqrt(span * np.mean((drift / noise) ** 2)), 0)

    rng, step, (low, high) = np.random.default_rng(0), span / _STEPS, model.support
    # Implicit steps keep a system's fast modes stable.
    is_stiff, x = rates.max() > _MIXES_WELL, np.tile(x[0], (_PATHS, 1))
    damping = np.linalg.inv(np.eye(len(root)) - is_stiff * slopes * step)
    # Even times could keep step with a season.
    shares = (np.arange(_STEPS) + np.arange(_STEPS) * 0.618 % 1) / _STEPS
    grams = [np.zeros((_PATHS, len(some), len(some))) for some in free]
    sums = [np.zeros((_PATHS, len(some))) for some in free]
    for now in t[0] + shares * np.ptp(t):
        drift, noise, *designs = terms(x, np.full(_PATHS, now))
        shocks = rng.standard_normal(x.shape)
        for gram, total, design in zip(grams, sums, designs, strict=True):
            gram += np.einsum("ink,jnk->nij", design, design)
            total += np.einsum("ink,nk->ni", design, shocks)
        move = share * drift * step + noise * np.sqrt(step) * shocks.dot(root.T)
        moved = x + move.dot(damping)
        x = np.where((low < moved) & (moved < high), moved, x)
    draws = _explained(grams[0], sums[0]) - _explained(grams[1], sums[1])
    return df, draws[np.isfinite(draws)]


def _explained(grams: FloatArray, sums: FloatArray) -> FloatArray:
    """Each regression's explained sum of squares; NaN where a path has overflowed."""
    sizes = np.sqrt(np.diagonal(grams, axis1=1, axis2=2))
    # A parameter that the null leaves without effect explains nothing.
    sizes = np.where(sizes == 0, 1, sizes)
    grams, sums = grams / sizes[:, None] / sizes[..., None], sums / sizes
    inverses = np.linalg.pinv(np.nan_to_num(grams), 1e-12, hermitian=True)
    return np.einsum("ni,nij,nj->n", sums, inverses, sums)


def _in_drift(fit: Estimate) -> list[int]:
    return [k for k in fit._estimated if k < len(fit.diffusion.drift_names)]


def _sites(fit: Estimate) -> tuple[FloatArray, FloatArray]:
    """Some rows by series, and their times. A stride could keep step with a season."""
    rows = np.unique(np.arange(512) * 0.618034 % 1 * fit.nobs).astype(int)
    t = fit.sample.times[0, rows] if fit.diffusion.uses_time else 0.0 * rows
    return fit.sample.start[rows].reshape(len(rows), -1), t


def _field(model: Any, name: str, point: FloatArray, x: Floats, t: Floats) -> Floats:
    """Any model's ``b`` or ``sigma``, at rows by series."""
    states = x if isinstance(model, Multivariate) else x[:, 0]
    values = getattr(model, name)(states, point, t)
    return np.full(states.shape, values).reshape(x.shape)


def _gradient(model: Any, point: FloatArray, some: list[int], *site: Floats) -> Floats:
    """The drift's derivatives there, in each of ``some`` entries."""
    moves = 1e-3 * np.diag(np.where(point == 0, 1, point))[some]
    drifts = np.array([_field(model, "b", p, *site) for p in (point, *point + moves)])
    return (drifts[1:] - drifts[0]) / moves.sum(axis=1)[:, None, None]
