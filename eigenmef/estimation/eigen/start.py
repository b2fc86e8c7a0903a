"""Starting values from the data alone: least squares on binned Euler steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.optimize import leastsq

from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.eigen.failures import noiseless
from eigenmef.estimation.problem import Problem
from eigenmef.exceptions import ModelError
from eigenmef.models import Model
from eigenmef.models.generic import generic_point

_BINS, _POOLS, _GUARDS = 64, 24, 33
_MOST_ROWS = 2**20
Curve = Callable[[FloatArray], FloatArray]


def starting_point(problem: Problem, given: Mapping[str, float]) -> FloatArray:
    """A point near the root. Known parameters, and those ``given``, are kept."""
    model, sample = problem.model, problem.sample
    values = {**given, **problem.known}
    point = np.array([values.get(name, 1.0) for name in model.point_names])
    unknown = [name for name in model.param_names if name not in values]
    in_drift = [model.point_names.index(n) for n in unknown if n in model.drift_names]
    own = set(model.volatility_names) - set(model.drift_names)
    in_noise = [model.point_names.index(n) for n in unknown if n in own]

    rows = slice(None, None, 1 + sample.nobs // _MOST_ROWS)
    x, y, steps = problem.transitions(rows)
    bins = _bin_numbers(x)
    sigma = 1.0
    if set(unknown).isdisjoint(model.volatility_names):
        sigma = _checked(problem, "volatility", model.sigma(x, point), rows)
    rates = (y - x) / steps
    means = _bin_means(bins, steps / sigma**2, x, rates)
    point[in_drift] = _fit_drift(model, point, in_drift, means)
    drift = _checked(problem, "drift", model.b(x, point), rows)
    squares = (rates - drift) ** 2 * steps
    if in_noise:
        spreads = _bin_spreads(bins, x, squares)
        point[in_noise] = _fit_noise(problem, point, in_noise, spreads)
    sigma = _checked(problem, "volatility", model.sigma(x, point), rows)
    if "eps" not in values:
        size = np.max(sigma)
        point[-1] = np.sqrt(np.mean(squares / (sigma / size) ** 2)) / size
        if not point[-1] > 0:
            raise noiseless()
    if isinstance(sample.steps, float) and len(in_drift) == len(model.param_names):
        explicit = model.explicit_root(x, y, sample.steps, point[-1])
        if explicit is not None and np.all(np.isfinite(explicit)):
            point[:-1] = explicit
    return point


def _checked(problem: Problem, role: str, values: Floats, rows: slice) -> Floats:
    """The values of a model's function, if they are usable at every state."""
    floor = 0 if role == "volatility" else -np.inf
    if floor < np.min(values) and np.max(values) < np.inf:
        return values
    sample = problem.sample
    positions = sample.positions[rows]
    values = np.broadcast_to(values, positions.shape)
    first = np.argmin(np.isfinite(values) & (values > floor))
    need = "positive and finite" if role == "volatility" else "finite"
    held = {name: v for name, v in problem.known.items() if name != "eps"}
    cure = f"change fixed={held}, " if held else ""
    raise ModelError(
        f"The {role} must be {need}, but is {values[first]:g} at x = "
        f"{sample.values[positions[first]]:g} ({sample.label(positions[first])}). "
        f"Correct the function, {cure}or pass start_params at which it is."
    )


def _bin_numbers(x: FloatArray) -> Floats:
    if len(x) <= _BINS:
        return np.arange(len(x))
    return ((x - x.min()) * (_BINS / (np.ptp(x) or 1))).astype(np.intp)


def _bin_means(bins: Floats, weights: Floats, x: FloatArray, y: FloatArray) -> Points:
    """Each occupied bin's mean state and mean ``y``, and the root of its weight."""
    weights = np.broadcast_to(weights, x.shape)
    totals, states, means = (np.bincount(bins, weights * v) for v in (1, x - x[0], y))
    used = totals > 0
    totals = totals[used]
    return Points(x[0] + states[used] / totals, means[used] / totals, np.sqrt(totals))


def _bin_spreads(bins: Floats, x: FloatArray, squares: FloatArray) -> Points:
    """The log of the root mean square, in pools of bins."""
    # The log of a few squares is biased, so thin bins are pooled.
    counts = np.bincount(bins)
    pools = ((counts.cumsum() - counts / 2) * min(_POOLS / len(x), 1 / 3)).astype(
        np.intp
    )
    states, variances, weights = _bin_means(pools[bins], 1.0, x, squares)
    moving = variances > 0
    if not moving.any():
        raise noiseless()
    # These weigh nothing, but the volatility must exist all over the range.
    guards = np.linspace(x.min(), x.max(), _GUARDS)
    return Points(
        np.append(states[moving], guards),
        np.append(np.log(variances[moving]) / 2, np.zeros(_GUARDS)),
        np.append(weights[moving], np.zeros(_GUARDS)),
    )


def _fit_drift(
    model: Model, point: FloatArray, unknown: list[int], means: Points
) -> FloatArray:
    """Fit ``b`` to the bins' mean change, in parameters free of the data's unit."""
    width, units = _units(model.b, 1, model, means.states)
    guesses = plain_guesses(len(unknown), means.states / width)
    return units[unknown] * fit_curve(
        lambda x, trial: model.b(x, trial * units),
        point / units,
        unknown,
        means,
        guesses,
    )


def _fit_noise(
    problem: Problem, point: FloatArray, unknown: list[int], spreads: Points
) -> FloatArray:
    """Fit ``log sigma`` to the bins' spread, up to a constant if ``eps`` is free."""
    states, weights = spreads.states, spreads.weights
    # The search runs on parameters made free of the data's unit.
    width, units = _units(problem.model.sigma, None, problem.model, states)
    point = point / units
    first = partial(plain_guesses, len(unknown), states / width)
    target = spreads.target - np.log(point[-1])
    share = weights**2 / (weights @ weights)

    def log_sigma(at: FloatArray, trial: FloatArray) -> FloatArray:
        return np.log(problem.model.sigma(at, trial * units))

    def shape(at: FloatArray, trial: FloatArray) -> FloatArray:
        logs = log_sigma(at, trial)
        return logs - np.sum(share * logs)

    def variance_ratio(at: FloatArray, trial: FloatArray) -> FloatArray:
        return np.exp(2 * (log_sigma(at, trial) - np.resize(target, len(at))))

    def shape_fit() -> FloatArray:
        centred = target - np.sum(share * target)
        return fit_curve(
            shape, point, unknown, Points(states, centred, weights), first()
        )

    if "eps" not in problem.known:
        return shape_fit() * units[unknown]
    guesses = first()
    if len(unknown) > 1:
        # In logs, a search for sqrt(a + b x) stalls long before a and b reach 1e-4.
        ones = Points(states, np.ones_like(target), weights)
        scaled = fit_curve(variance_ratio, point, unknown, ones, [shape_fit()])
        guesses = chain([scaled], guesses)
    return units[unknown] * fit_curve(
        log_sigma, point, unknown, Points(states, target, weights), guesses
    )


def _units(
    function: Callable[[FloatArray, FloatArray], Floats],
    degree: float | None,
    model: Model,
    states: FloatArray,
) -> tuple[float, FloatArray]:
    """The width of ``states``, and that to the power of each parameter's dimension.

    The dimensions solve Euler's identity for a function that is homogeneous of this
    ``degree``, or of any if None. Without a solution, every unit is 1.
    """
    size, (low, high) = len(model.point_names), model.support
    x, point = np.linspace(1.1, 2.0, size + 3), generic_point(model.point_names)
    if not (low < x[0] and x[-1] < high):
        return 1.0, np.ones(size)
    up, down = 1 + 1e-5, 1 - 1e-5
    nudges = 1e-5 * np.diag(point)
    # Each column is a derivative with respect to a logarithm.
    changes = [function(x, point + d) - function(x, point - d) + 0 * x for d in nudges]
    slopes, values = np.transpose(changes) / 2e-5, function(x, point) + 0 * x
    rest = (function(x * down, point) - function(x * up, point)) / 2e-5 + 0 * x
    if degree is None:
        slopes = np.column_stack([slopes, values])
    else:
        rest += degree * values
    if not np.isfinite([*slopes.T, rest]).all():
        return 1.0, np.ones(size)
    powers = np.linalg.lstsq(slopes, rest, 1e-8)[0]
    holds = np.abs(slopes @ powers - rest).max() <= 1e-7 * np.abs(values).max()
    width = float(holds * np.ptp(states)) or 1.0
    return width, width ** powers[:size].round(2)


class Points(NamedTuple):
    """What a curve should pass through; ``weights`` multiply its misses."""

    states: FloatArray
    target: FloatArray
    weights: FloatArray


def fit_curve(
    function: Callable[[FloatArray, FloatArray], Floats],
    point: FloatArray,
    unknown: list[int],
    data: Points,
    guesses: Iterable[FloatArray] | None = None,
) -> FloatArray:
    """The best ``point[unknown]`` over the guesses; it ends when two agree."""
    best, lowest = point[unknown], np.inf
    if not unknown:
        return best
    trial = point.copy()
    # Repeated rows change no fit, and MINPACK wants one for each parameter.
    size = max(len(data.states), len(unknown))
    states, target, weights = (np.resize(v, size) for v in data)
    weights = weights / (np.linalg.norm(weights * target) or 1)
    target = weights * target

    def curve(values: FloatArray) -> FloatArray:
        trial[unknown] = values
        return weights * function(states, trial)

    for guess in guesses or plain_guesses(len(unknown), states):
        if not np.isfinite(curve(guess)).all():
            continue
        found, cost = _descend(curve, target, guess)
        if np.allclose(found, best, rtol=1e-3, atol=0) and cost >= lowest * (1 - 1e-6):
            break
        if cost < lowest:
            best, lowest = found, cost
            if not guess.any() and _is_linear(curve, found):
                break
    return best


def _descend(curve: Curve, target: FloatArray, guess: FloatArray) -> Floats:
    def misfit(values: FloatArray) -> FloatArray:
        # A large misfit turns the search back from where the function is undefined.
        return np.fmin(np.fmax(curve(values) - target, -1e100), 1e100)

    def slopes(values: FloatArray) -> FloatArray:
        # Of the curve, not the misfit, in which a tiny term would be rounded away.
        offsets = 1e-7 * np.where(values == 0, 1, values)
        moved = np.array([curve(row) for row in values + np.diag(offsets)])
        return (moved - curve(values)) / offsets[:, None]

    found, _, report, *_ = leastsq(
        misfit,
        guess,
        Dfun=slopes,
        col_deriv=True,
        full_output=True,
        xtol=1e-15,
        maxfev=30,
    )
    return found, report["fvec"] @ report["fvec"]


def _is_linear(curve: Curve, found: FloatArray) -> bool:
    """Whether the parameters add up, so that the first minimum is the only one."""
    origin = curve(0 * found)
    halves = np.array([curve(row) - origin for row in np.diag(found / 2)])
    whole = curve(found) - origin
    error = np.abs(whole - 2 * halves.sum(axis=0)).max()
    return bool(halves.any(axis=1).all() and error <= 1e-9 * np.abs(whole).max())


def plain_guesses(count: int, states: FloatArray) -> Iterator[FloatArray]:
    """Zeros; then signs, with each parameter in turn tried as a level of the state."""
    yield np.zeros(count)
    middle = np.median(states)
    for level in (middle, None, -middle, states.min(), states.max()):
        for sign in (1.0, -1.0):
            for index in reversed(range(1 if level is None else count)):
                guess = np.full(count, sign)
                guess[index] = sign if level is None else level
                yield guess
