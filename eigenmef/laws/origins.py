"""The law ahead of many starting states at once, as a backtest needs it.

`predictive` carries one state's law through many times. Here each state has one time,
and its quantiles come from inverting `normal_scores`. Silence numpy around the calls.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from eigenmef._types import FloatArray, Floats, IntArray
from eigenmef.laws.coordinates import Stretch
from eigenmef.laws.density import normal_scores
from eigenmef.laws.exact import GaussianLaw, exact_law
from eigenmef.laws.forecast import drift_as_line
from eigenmef.laws.pearson import decayed_time
from eigenmef.laws.process import Process, coefficients, steps_at

_MOST_STEPS = 60


def predictive_from_each(
    model: Process,
    point: FloatArray,
    start: FloatArray,
    times: Floats,
    scores: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """The mean from each ``start``, and a row of quantiles for each normal score."""
    quantiles = _quantiles(model, point, start, times, scores)
    exact, line = exact_law(model, point), model.linear_drift(point)
    if not (exact or line):
        line = drift_as_line(model, point, np.append(start, quantiles))
    if line:
        return start + line.mean_change(start, times), quantiles
    # A numerical law is not to be trusted at the far nodes of a longer rule.
    nodes, weights = hermegauss(16 if exact else 5)
    values = _quantiles(model, point, start, times, nodes)
    return sum(map(np.multiply, weights / weights.sum(), values)), quantiles


def score_tolerance(model: Process, point: FloatArray) -> float:
    """How closely it is worth solving for a normal score."""
    return 1e-10 if exact_law(model, point) else 1e-4


def _quantiles(
    model: Process,
    point: FloatArray,
    start: FloatArray,
    times: Floats,
    scores: FloatArray,
) -> FloatArray:
    law = exact_law(model, point)
    if law and isinstance(law.inner, GaussianLaw):
        return law.quantile(start, times, scores[:, None])  # type: ignore[arg-type]
    # The first guess is normal, from the drift's tangent.
    stretch = Stretch(*model.support, start[0])
    here, slope = stretch.value(start), stretch.slope(start)
    drift, sigma = coefficients(model, point, start)
    largest = 1 if stretch.has_end else np.inf
    noise = point[-1] * sigma * slope
    beside = stretch.inverse(here + np.minimum(noise * np.sqrt(times), largest) / 100)
    rate = np.fmax((drift - model.b(beside, point)) / (beside - start), 0)
    shift = drift * slope * decayed_time(rate, times)
    centre = here + np.clip(shift, -largest, largest)
    sd = np.minimum(noise * np.sqrt(decayed_time(2 * rate, times)), largest)

    def miss(guesses: FloatArray, which: IntArray) -> FloatArray:
        kinds, rows = np.divmod(which, len(start))
        positions = centre[rows] + sd[rows] * guesses
        # An end that absorbs may hold the quantile.
        ok = stretch.has_digits(positions)
        misses, some = np.zeros(len(which)), rows[ok]
        if len(some):
            end, time = stretch.inverse(positions[ok]), steps_at(times, some)
            found = normal_scores(model, point, start[some], end, time)
            misses[ok] = found - scores[kinds[ok]]
        return misses

    guesses = scores.repeat(len(start))
    roots = increasing_roots(miss, guesses, score_tolerance(model, point))
    return stretch.inverse(centre + sd * roots.reshape(len(scores), -1))


def increasing_roots(
    function: Callable[[FloatArray, IntArray], FloatArray],
    guesses: FloatArray,
    tolerance: float,
) -> FloatArray:
    """By the secant method within brackets, for slopes of about one.

    ``function(x, which)`` gives the values of the equations ``which``. scipy's solver
    needs its brackets first, which doubles the calls.
    """
    roots, which = guesses.astype(float), np.arange(len(guesses))
    x, values, slopes = roots.copy(), function(roots, which), np.ones(len(roots))
    low, high, reach = -np.inf * slopes, np.inf * slopes, slopes
    for _ in range(_MOST_STEPS):
        low, high = np.where(values < 0, x, low), np.where(values > 0, x, high)
        open_ = (np.abs(values) > tolerance) & (high - low > tolerance / 100)
        if not open_.any():
            break
        which, kept = which[open_], np.array([x, values, slopes, low, high, reach])
        x, values, slopes, low, high, reach = kept[:, open_]
        moves = (values / slopes).clip(-reach, reach)
        reach = np.maximum(reach, 2 * np.abs(moves))
        is_inside = (low < x - moves) & (x - moves < high)
        roots[which] = after = np.where(is_inside, x - moves, (low + high) / 2)
        found = function(after, which)
        secants = (found - values) / (after - x)
        slopes = np.where((secants > 0) & np.isfinite(secants), secants, slopes / 4)
        x, values = after, found
    return roots
