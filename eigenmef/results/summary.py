"""What the summary of a fit says."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from eigenmef.inference.concentrated import boundary_influence
from eigenmef.inference.dependence import is_serially_correlated
from eigenmef.inference.pivots import NoiseLevel
from eigenmef.report import Summary, Table
from eigenmef.results.inference import Inference
from eigenmef.results.linear_drift import straight_line
from eigenmef.sample import Sample

_HEAVY_KURTOSIS = 6
# A few rows decide a verdict if they move the rate by this share of its upper bound.
_DECISIVE = 1 / 3
_TEST_NOTE = (
    "The test of no reversion is Dickey and Fuller's, with this fit's weights and "
    "error. Its p-value allows for the series' trend and for uneven volatility, so it "
    "differs from their tables."
)


def summarize(fit: Inference, alpha: float) -> Summary:
    model, estimated = fit.diffusion, fit.source or fit
    bounds = [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    values, errors = fit.point[: len(fit.names)], fit.errors[: len(fit.names)]
    intervals = estimated.conf_int(alpha).to_numpy()
    rows = np.column_stack([values, errors, intervals]).tolist()
    tables = [Table(["coef", "std err", *bounds], fit.names, rows)]
    reversion = Inference.reversion(estimated, alpha)
    method = estimated._interval_note if fit.free else "Nothing was estimated."
    notes = [*_cautions(fit), *_noise_cautions(estimated, alpha)]
    notes += [*fit.sample.notes(), method]
    if len(reversion):
        (rate, life), (rates, lives) = reversion.index, reversion.to_numpy()
        factor, unit = _unit_of(estimated, lives)
        cells = [rates.tolist(), (factor * lives).tolist()]
        tables.append(Table(["estimate", *bounds], [rate, f"{life}, {unit}"], cells))
        tables.append(Inference.reversion_test(estimated)._table())
        notes.append(_TEST_NOTE)
    verdict = _verdict(estimated, reversion, bool(np.isinf(intervals).any()), alpha)
    if findings := list(estimated._findings(alpha)):
        verdict = " ".join(findings + [verdict] * bool(len(reversion)))
    return Summary(
        fit.estimator.title,
        [f"{model.name}: {model.equation}"],
        [*fit.sample.facts(), *_facts(fit)],
        tables,
        verdict,
        notes,
    )


def _unit_of(fit: Inference, lives: np.ndarray) -> tuple[float, str]:
    """The unit that suits a half-life, or its lower bound where it is infinite."""
    return fit.sample.readable(lives[0] if lives[0] < np.inf else lives[1])


def _levels(values: list[float]) -> str:
    """The noise levels, or the one that all series share."""
    shown = values if len(set(values)) > 1 else values[:1]
    return ", ".join(f"{value:.4g}" for value in shown)


def _facts(fit: Inference) -> list[tuple[str, str | float]]:
    eps = "estimated"
    levels = _levels(fit.diffusion.pick(fit.diffusion.level_names, fit.point))
    if fit.eps_contradicted:
        eps = f"{levels} (from the data)"
    elif fit.fixed.keys() >= set(fit.diffusion.level_names):
        eps = f"{levels} (given)"
    covariance = fit.cov_type
    if covariance == "HAC":
        covariance += f", {fit._sandwich.lags} lags"
    return [
        ("eps", eps),
        *fit.estimator.facts(),
        ("Covariance", covariance),
        ("Log-likelihood", fit.llf),
        ("AIC", fit.aic),
        ("BIC", fit.bic),
        ("Density", fit.estimator.density_name(fit.point)),
    ]


def _verdict(
    fit: Inference, reversion: pd.DataFrame, is_unbounded: bool, alpha: float
) -> str:
    level = f"{100 * (1 - alpha):g}%"
    if not len(reversion):
        values = ", ".join(f"{name} = {v:.4g}" for name, v in fit.params.items())
        return f"The fitted {fit.diffusion.name} model has {values}."
    (rate, lowest, highest), lives = reversion.to_numpy()
    factor, unit = _unit_of(fit, lives)
    life, shortest, longest = factor * lives
    if withheld := withheld_verdict(fit, highest):
        return withheld
    if Inference.reversion_test(fit).pvalue < alpha:
        verdict = (
            f"Under this model the series reverts to its mean: half of a deviation is "
            f"gone in {life:.3g} {unit}"
        )
        if lowest > 0:
            return f"{verdict} ({level} interval {shortest:.3g} to {longest:.3g})."
        return (
            f"{verdict}. The evidence is slight: it passes the one-sided test at "
            f"{100 * alpha:g}%, but the two-sided {level} interval reaches zero."
        )
    if highest < 0:
        return (
            f"No mean reversion is found under this model: at {level} confidence the "
            "rate is negative, so the series trends away, and a long-run mean is not "
            "identified."
        )
    found = (
        "No mean reversion is found"
        if rate <= 0
        else "Mean reversion is not established"
    )
    verdict = (
        f"{found} under this model: at {level} confidence the rate of reversion may "
        "be zero or less"
    )
    if 0 < shortest < np.inf:
        verdict += f", and the half-life is at least {shortest:.3g} {unit}"
    if is_unbounded:
        return f"{verdict}. The long-run mean is not identified."
    return f"{verdict}. A long-run mean exists only if the series does revert."


def withheld_verdict(fit: Inference, highest: float) -> str | None:
    """Why there is no verdict, if a few rows where the volatility vanishes set it."""
    sample, line = fit.sample, straight_line(fit)
    # Errors of measurement bias a plain regression, most where the volatility is low.
    if line is None or fit.observed == "noisy":
        return None
    start, end = line.coordinate.value(sample.start), line.coordinate.value(sample.end)
    with np.errstate(all="ignore"):
        rates = line.variance_rate(fit.point, start)
        found = boundary_influence(start, end, sample.steps, rates)
    if found is None:
        return None
    rows, with_them, without = found
    if not abs(without - with_them) > _DECISIVE * abs(highest):
        return None
    states, (first, last) = sample.start[rows], _dates(sample, rows[[0, -1]])
    return (
        f"No verdict on mean reversion: under this model it rests on the {len(rows):,} "
        f"transitions of least volatility, at levels of {states.min():.3g} to "
        f"{states.max():.3g}, between {first} and {last}. A weighted regression's rate "
        f"is {with_them:.2g} with them and {without:.2g} without. Compare a model "
        "whose volatility does not vanish, such as Vasicek()."
    )


def _dates(sample: Sample, transitions: Any) -> list[str]:
    return [sample.label(row + 1) for row in sample.positions[np.sort(transitions)]]


def _noise_cautions(fit: Inference, alpha: float) -> Iterator[str]:
    clustered = [
        pivot
        for pivot in fit._default_pivots.by_index.values()
        if isinstance(pivot, NoiseLevel) and np.isfinite(pivot.shape.dof)
    ]
    if not clustered:
        return
    note = "The volatility clusters, so eps is an average. Its interval allows for it"
    if fit._sandwich.beyond_lags > 2:
        note += ", which the few lags of its standard error do not"
    if any(pivot.is_at_widest(alpha) for pivot in clustered):
        note += (
            ". The sample spans few such spells, so another era's eps can lie outside"
        )
    yield f"{note}."


def _cautions(fit: Inference) -> Iterator[str]:
    """Sentences on whatever undermines the fit."""
    model = fit.diffusion
    if fit.source is not None:
        origin = dict(fit.source.sample.facts())
        yield (
            f"The parameters and their errors were estimated on {origin['Series']}, "
            f"{origin['Sample']}, and are applied to this data unchanged."
        )
    if fit.source is not None or not fit.free:
        size = np.sqrt(np.mean(fit._residuals.standardized**2))
        if not 1 / 2 < size < 2:
            yield (
                f"The residuals are {size:.3g} times their size in the model. Check "
                "that this data has the unit and the step of the fitted data."
            )
    if fit.eps_contradicted:
        yield mismatch_note(fit.source or fit)
    yield from fit._notes
    for name in fit._bounds_met:
        yield (
            f"{name} is at its bound, {fit.point[model.point_names.index(name)]:g}, so "
            "it has no standard error. The other errors take it as known."
        )
    given = model.noise_names if model.holds_noise(fit.fixed) else ()
    if fixed := [name for name in fit.fixed if name not in given]:
        yield f"Held fixed: {', '.join(fixed)}."
    if failed := model.violations(fit.point):
        yield (
            f"The estimates lie outside {model.name}'s parameter space, which needs "
            f"{' and '.join(failed)}. They are reported as found, not clipped."
        )
    yield from _residual_cautions(fit)
    yield from _tick_cautions(fit)
    yield from _influence_cautions(fit.source or fit)


def _influence_cautions(fit: Inference) -> Iterator[str]:
    if len(largest := fit._influential):
        cure = ' weights="optimal" spreads it.' * fit._euler_weights
        yield (
            "A few observations carry most of the weight: the leverage reaches "
            f"{fit._largest_leverage:.2f}, and is highest on the steps to "
            f"{', '.join(_dates(fit.sample, largest))}.{cure}"
        )


def _residual_cautions(fit: Inference) -> Iterator[str]:
    """Of several series, the one that departs most is named."""
    sample = fit.sample
    resid = fit._residuals.standardized.reshape(fit.nobs, -1).T
    squares = resid**2
    total = squares.sum(axis=1)
    if not total.min() > 0:
        return
    whose = [f" of {name}" * (len(resid) > 1) for name in sample.names]
    # Those of several means are not filtered, so their correlation is no fault.
    is_expected = len(resid) > 1 and fit.observed != "points"
    if (is_serial := is_serially_correlated(resid)).any() and not is_expected:
        correlations = np.vecdot(resid[:, 1:], resid[:, :-1]) / total
        k = np.where(is_serial, np.abs(correlations), -1).argmax()
        allowed = "allow" if fit.cov_type == "HAC" else "do not allow"
        note = (
            f"The residuals{whose[k]} are serially correlated ({correlations[k]:.2f}"
            f" at lag one), which no diffusion's are. The errors {allowed} for it."
        )
        if fit.source is None and fit._is_serial and fit._default_pivots.law == "table":
            note += " The drift's intervals and the half-life are freed of its bias."
        yield note
    kurtosis = fit.nobs * ((squares / total[:, None]) ** 2).sum(axis=1)
    if kurtosis[k := kurtosis.argmax()] > _HEAVY_KURTOSIS:
        yield (
            f"The residuals{whose[k]} have heavy tails (kurtosis {kurtosis[k]:.0f}; "
            "normal shocks have 3), so the likelihood and forecast bands are rough. "
            f"The largest is on {_dates(sample, [squares[k].argmax()])[0]}."
        )


def _tick_cautions(fit: Inference) -> Iterator[str]:
    names = fit.sample.names if fit.observed != "noisy" else ()
    for sample in (fit.sample[name] for name in names):
        moves, whose = np.abs(sample.end - sample.start), f" of {sample.name}"
        if moves.mean() < 2 * sample.tick:
            yield (
                f"Quotes{whose * (len(names) > 1)} move in ticks of {sample.tick:.3g}, "
                f"as large as the moves ({np.mean(moves == 0):.0%} are zero), which "
                "inflates eps."
            )
            return


def mismatch_note(fit: Inference) -> str:
    sample, model = fit.sample, fit.diffusion
    given = _levels([fit.fixed[name] for name in model.level_names])
    shown = ", ".join(
        f"{name} = {value:.4g}"
        for name, value in zip(
            model.noise_names[:6], fit.point[len(model.param_names) :], strict=False
        )
    )
    return (
        f"The data contradict eps = {given}: with dt = {sample.dt:.4g} "
        f"({sample.time_unit}) they show {shown}. The errors and forecasts use the "
        "data's eps. Check the unit of the data, and dt."
    )
