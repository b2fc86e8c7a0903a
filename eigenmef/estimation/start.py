"""Starting values from the data alone: least squares on binned Euler steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from scipy.optimize import leastsq

from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.root import noiseless
from eigenmef.exceptions import ModelError

_BINS, _POOLS = 64, 24
_MOST_ROWS = 2**20

Curve = Callable[[FloatArray], FloatArray]


def starting_point(problem: Problem, given: Mapping[str, float]) -> FloatArray:
    """A point near the root. Known parameters, and those ``given``, are kept."""
    model, sample = problem.model, problem.sample
    values = {**given, **problem.known}
    point = np.array([values.get(name, 1.0) for name in model.point_names])
    unknown = [name for name in model.param_names if name not in values]
    in_drift = [model.point_names.index(n) for n in unknown if n in model.drift_names]
    in_noise = [
        model.point_names.index(n) for n in unknown if n not in model.drift_names
    ]

    rows = slice(None, None, 1 + sample.nobs // _MOST_ROWS)
    x, y, steps = problem.transitions(rows)
    bins = _bin_numbers(x)
    sigma = 1.0
    if set(unknown).isdisjoint(model.volatility_names):
        sigma = _checked(problem, "volatility", model.sigma(x, point), rows)
    rates = (y - x) / steps
    point[in_drift] = _fit_curve(
        model.b, point, in_drift, *_bin_means(bins, steps / sigma**2, x, rates)
    )
    drift = _checked(problem, "drift", model.b(x, point), rows)
    squares = (rates - drift) ** 2 * steps
    if in_noise:
        point[in_noise] = _fit_noise(problem, point, in_noise, bins, x, squares)
    sigma = _checked(problem, "volatility", model.sigma(x, point), rows)
    if "eps" not in values:
        point[-1] = np.sqrt(np.mean(squares / sigma**2))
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
    raise ModelError(
        f"The {role} must be {need}, but is {values[first]:g} at x = "
        f"{sample.values[positions[first]]:g} ({sample.label(positions[first])}). "
        "Correct the function, or pass start_params at which it is."
    )


def _bin_numbers(x: FloatArray) -> Floats:
    if len(x) <= _BINS:
        return np.arange(len(x))
    return ((x - x.min()) * (_BINS / (np.ptp(x) or 1))).astype(np.intp)


def _bin_means(
    bins: Floats, weights: Floats, x: FloatArray, y: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each occupied bin's mean state and mean ``y``, and the root of its weight."""
    weights = np.broadcast_to(weights, x.shape)
    totals, states, means = (np.bincount(bins, weights * v) for v in (1, x - x[0], y))
    used = totals > 0
    totals = totals[used]
    return x[0] + states[used] / totals, means[used] / totals, np.sqrt(totals)


def _fit_noise(
    problem: Problem,
    point: FloatArray,
    unknown: list[int],
    bins: Floats,
    x: FloatArray,
    squares: FloatArray,
) -> FloatArray:
    """Fit ``log sigma`` to the bins' spread, up to a constant if ``eps`` is free."""
    # The log of a few squares is biased, so thin bins are pooled.
    counts = np.bincount(bins)
    pools = ((counts.cumsum() - counts / 2) * min(_POOLS / len(x), 1 / 3)).astype(
        np.intp
    )
    states, variances, weights = _bin_means(pools[bins], 1.0, x, squares)
    moving = variances > 0
    if not moving.any():
        raise noiseless()
    # The extremes weigh nothing, but the volatility must exist there.
    states = np.append(states[moving], (x.min(), x.max()))
    weights, variances = (
        np.append(weights[moving], (0, 0)),
        np.append(variances[moving], (1, 1)),
    )
    share = weights**2 / (weights @ weights) * ("eps" not in problem.known)

    def centred(values: Floats) -> FloatArray:
        return values - np.sum(share * values)

    def log_sigma(at: FloatArray, trial: FloatArray) -> FloatArray:
        return centred(np.log(problem.model.sigma(at, trial)))

    target = centred(np.log(variances) / 2 - np.log(point[-1]))
    return _fit_curve(log_sigma, point, unknown, states, target, weights)


def _fit_curve(
    function: Callable[[FloatArray, FloatArray], Floats],
    point: FloatArray,
    unknown: list[int],
    states: FloatArray,
    target: FloatArray,
    weights: FloatArray,
) -> FloatArray:
    """The best least-squares fit over several starts; it ends when two agree."""
    best, lowest = point[unknown], np.inf
    if not unknown:
        return best
    trial = point.copy()
    # Repeated rows change no fit, and MINPACK wants one for each parameter.
    size = max(len(states), len(unknown))
    states, target, weights = (np.resize(v, size) for v in (states, target, weights))
    weights = weights / (np.linalg.norm(weights * target) or 1)
    target = weights * target

    def curve(values: FloatArray) -> FloatArray:
        trial[unknown] = values
        return weights * function(states, trial)

    for guess in _guesses(len(unknown), states):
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


def _guesses(count: int, states: FloatArray) -> Iterator[FloatArray]:
    """Zeros; then signs, with each parameter in turn tried as a level of the state."""
    yield np.zeros(count)
    middle = np.median(states)
    for level in (middle, None, -middle, states.min(), states.max()):
        for sign in (1.0, -1.0):
            for index in reversed(range(1 if level is None else count)):
                guess = np.full(count, sign)
                guess[index] = sign if level is None else level
                yield guess
