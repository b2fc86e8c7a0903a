"""The innovations of noisy or averaged rows, from a banded Cholesky factor.

Each row less its regression on the one before is a moving average of order one, so
these differences have a tridiagonal covariance, and factoring it is Kalman's filter
(Ansley 1979). That is exact for a Gaussian model. Any other is linearised at each
state, in the coordinate that straightens its drift (Shoji and Ozaki 1998).

Nothing is assumed of the first state, so the rate of reversion may have either sign.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from eigenmef._types import FloatArray, Floats
from eigenmef.estimation.observed.kinds import NOISY
from eigenmef.laws import (
    IDENTITY,
    Coordinate,
    Residuals,
    decayed_time,
    linearizing_coordinate,
)
from eigenmef.models import Model
from eigenmef.results.forecasting import ForecastOrigin
from eigenmef.sample import Sample

_SERIES = [1 / math.factorial(k) for k in range(12, 2, -1)]
# In steps. Over a longer hole the filter starts afresh.
_LONGEST_BRIDGE = 20


class Innovations(NamedTuple):
    """Each row less its prediction from all before it, and that error's variance."""

    errors: FloatArray
    variances: FloatArray


class _Line(NamedTuple):
    """Over each transition: the rate, the drift at its first row, the variance rate."""

    rate: Floats
    drift: FloatArray
    variance_rate: FloatArray


class Filter:
    """The rows of a sample under a model, with the linearisation frozen at ``point``.

    It runs one row past the sample, which gives the forecast its start. For noisy
    rows the errors' deviation is ``point[-2]``.
    """

    def __init__(
        self, model: Model, observed: str, sample: Sample, point: FloatArray
    ) -> None:
        self.model, self.sample, self.is_noisy = model, sample, observed == NOISY
        self.coordinate = _coordinate(model, sample.values, point)
        self._rows = self.coordinate.value(sample.values)
        self._changes = np.append(np.diff(self._rows), 0.0)
        self._used = sample.positions if sample.left_out else slice(-1)
        self._steps, self._restarts = _steps_and_restarts(sample)
        self._periods = _periods(self._steps, sample.dt)
        self._linearise_at(sample.values, point)
        if self.is_noisy:
            self._linearise_at(self._filtered(point)[0], point)

    def _linearise_at(self, states: FloatArray, point: FloatArray) -> None:
        self._states, (low, high) = states, self.model.support
        self._levels = self.coordinate.value(states)
        # A row's own value must not set the variance of its error.
        before = np.append(states[0], states)
        self._error_scales = self.coordinate.slope(before) ** 2 + 0 * before
        # Differences over a step's spread, which smooths a kink as the step does.
        spread = point[-1] * self.model.sigma(states, point) * np.sqrt(self._steps)
        spread = np.fmax(spread, 1e-4 * np.ptp(states))
        self._spread = np.minimum(spread, np.minimum(states - low, high - states) / 2)

    def _line(self, point: FloatArray) -> _Line:
        model, coordinate, steps = self.model, self.coordinate, self._steps
        if coordinate is model.coordinate and (law := model.pearson(point)):
            variance = law.variance(self._levels, steps)
            variance_rate = variance / decayed_time(2 * law.rate, steps)
            return _Line(law.rate, law.drift(self._rows), variance_rate)
        x = self._states + np.array([[-1], [0], [1]]) * self._spread
        flat = np.zeros(x.size)
        drift, variance = coordinate.ito(
            x,
            (model.b(x.ravel(), point) + flat).reshape(x.shape),
            (point[-1] * model.sigma(x.ravel(), point) + flat).reshape(x.shape) ** 2,
        )
        widths = np.diff(coordinate.value(x), axis=0)
        (slope, bend), (rise, curve) = (
            _derivatives(f, widths) for f in (drift, variance)
        )
        at_row = drift[1] + slope * (self._rows - self._levels)
        # Each is its mean over the step, to first order, as the state spreads.
        spreading = variance[1] * steps / 4
        travel = decayed_time(-slope, steps) ** 2 / 2 / decayed_time(-2 * slope, steps)
        growth = rise * drift[1] * travel + curve * spreading
        variance_rate = variance[1] + np.maximum(growth, -variance[1] / 2)
        return _Line(-slope, at_row + bend * spreading, variance_rate)

    def innovations(self, point: FloatArray, noise_variance: float) -> Innovations:
        """Those of every transition, in the coordinate; NaN where there are none."""
        return Innovations(*self._factored(self._line(point), noise_variance)[:2])

    def _factored(self, line: _Line, noise_variance: float) -> tuple[Floats, ...]:
        """`innovations`; each one's share in the next difference; and the lags."""
        from scipy.linalg.lapack import dpttrf, dtbtrs

        if self.is_noisy:
            errors = noise_variance * self._error_scales
            lag, diagonal, beside = _noisy_bands(line, self._steps, errors)
        else:
            lag, diagonal, beside = _averaged_bands(line, self._steps, self._periods)
        differences = self._changes - line.drift * decayed_time(line.rate, lag)
        diagonal[self._restarts] = np.inf
        variances, gains, failed = dpttrf(diagonal, beside)
        if failed:
            return np.nan * diagonal, np.nan * diagonal, gains, lag
        factor = np.ones((2, len(variances)), order="F")
        factor[1, :-1] = gains
        return dtbtrs(factor, differences, "L", diag="U")[0], variances, gains, lag

    def _at(self, point: FloatArray) -> Innovations:
        return self.innovations(point, point[-2] ** 2 if self.is_noisy else 0.0)

    def log_density(
        self, point: FloatArray, noise_variance: float | None = None
    ) -> FloatArray:
        """The normal log density of each transition used, given all earlier rows."""
        errors, variances = (
            self._at(point)
            if noise_variance is None
            else self.innovations(point, noise_variance)
        )
        errors, variances = errors[self._used], variances[self._used]
        if self.coordinate is not IDENTITY:
            slope = self.coordinate.slope(self.sample.end)
            errors, variances = errors / slope, variances / slope**2
        terms = -(np.log(2 * np.pi * variances) + errors**2 / variances) / 2
        return terms if np.isfinite(terms.sum()) else np.full_like(terms, -np.inf)

    def residuals(self, point: FloatArray) -> Residuals:
        """The innovations of the transitions used, in the data's unit."""
        errors, variances = (values[self._used] for values in self._at(point))
        end, coordinate = self.sample.end, self.coordinate
        standardized = errors / np.sqrt(variances) * np.sign(coordinate.slope(end))
        if coordinate is IDENTITY:
            return Residuals(errors, standardized)
        centre = coordinate.inverse(coordinate.value(end) - errors)
        bend = coordinate.curvature(centre) / coordinate.slope(centre) ** 3
        return Residuals(end - centre + bend * variances / 2, standardized)

    def _filtered(self, point: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean of each state given the noisy rows up to it, and its variance."""
        errors, variances = self._at(point)
        noise = point[-2] ** 2 * self._error_scales[:-1]
        gains = np.nan_to_num(noise / np.append(np.inf, variances[:-1]))
        levels = self._rows - gains * np.nan_to_num(np.append(0, errors[:-1]))
        return self._state_of(levels), noise * (1 - gains)

    def _state_of(self, level: Floats) -> Floats:
        """At least half as far from an end of the state space as the rows are."""
        values, (low, high) = self.sample.values, self.model.support
        ends = (low + values.min()) / 2, (high + values.max()) / 2
        bounds = np.sort(self.coordinate.value(np.array(ends)))
        return self.coordinate.inverse(np.clip(level, *bounds))

    def forecast_origin(self, point: FloatArray, rows: int | slice) -> ForecastOrigin:
        """The state at ``rows``, and how the rows to come differ from states."""

        def at_rows(values: Floats) -> Floats:
            return values[rows] if np.ndim(values) else values

        if self.is_noisy:
            state, variance = map(at_rows, self._filtered(point))
            variance = variance / self.coordinate.slope(state) ** 2
            return ForecastOrigin(state, variance, 0.0, point[-2] ** 2)
        rate, drift, variance_rate = map(at_rows, self._line(point))
        error, variance = map(at_rows, self._at(point))
        period = self._periods[1:][rows] if np.ndim(self._periods) else self._periods
        # The next row is predicted as the state would be this far into its period.
        delay, own = _delay(rate, period), _from_own_period(rate, period)
        decay = np.exp(-rate * delay)
        move = (self._changes[rows] - error - drift * decayed_time(rate, delay)) / decay
        state = self._state_of(self._rows[rows] + move)
        per_state = self.coordinate.slope(state) ** -2.0
        return ForecastOrigin(
            state,
            (variance - variance_rate * own) / decay**2 * per_state,
            delay - at_rows(self._steps),
            variance_rate * (own - decayed_time(2 * rate, delay)) * per_state,
        )


def _coordinate(model: Model, values: FloatArray, point: FloatArray) -> Coordinate:
    found: Coordinate | None = model.coordinate
    if model.pearson(point) is None:
        states = np.linspace(values.min(), values.max(), 9)
        with np.errstate(all="ignore"):
            found = linearizing_coordinate(model, states, point)
    return found if found is not None and found.holds_weights else IDENTITY


def _steps_and_restarts(sample: Sample) -> tuple[Floats, FloatArray]:
    """The time from each row to the next, and the transitions that pass nothing on.

    A hole counts for nothing itself, but the row after it is filtered with those
    before: taken at face value, its error would pass for reversion.
    """
    clock, is_left = sample.clock, np.ones(len(sample.values), dtype=bool)
    is_left[sample.positions] = is_left[-1] = False
    if clock.lengths is None:
        return sample.dt, is_left
    lengths = np.append(clock.lengths, 1.0)
    is_left[clock.holes[lengths[clock.holes] <= _LONGEST_BRIDGE]] = False
    lengths[is_left] = 1
    return sample.dt * lengths, is_left


def _periods(steps: Floats, dt: float) -> Floats:
    """The time over which each row is a mean, with one more for the row to come.

    Where most steps are whole multiples of ``dt``, the longer ones skip rows.
    Otherwise each row is the mean since the one before.
    """
    if not np.ndim(steps):
        return steps
    since = np.append(steps[0], steps)
    if np.mean(np.abs(steps / dt - np.rint(steps / dt)) < 1e-6) < 0.5:
        return since
    return dt if steps.min() >= dt else np.minimum(since, dt)


def _derivatives(values: FloatArray, widths: FloatArray) -> tuple[Floats, Floats]:
    """The first and second, at the middle of three points."""
    left, right = np.diff(values, axis=0) / widths
    total = widths[0] + widths[1]
    return (left * widths[1] + right * widths[0]) / total, 2 * (right - left) / total


def _noisy_bands(line: _Line, steps: Floats, errors: FloatArray) -> Floats:
    """The time between rows; the differences' variances, and their covariances."""
    decay = np.exp(-line.rate * steps)
    carried = decay * errors[:-1]
    shocks = line.variance_rate * decayed_time(2 * line.rate, steps)
    return steps, shocks + errors[1:] + decay * carried, -carried[1:]


def _averaged_bands(line: _Line, steps: Floats, periods: Floats) -> Floats:
    """The same for means. A period's shocks reach its own difference and the next."""
    rate, variance_rate = line.rate, line.variance_rate
    first, second = (periods[:-1], periods[1:]) if np.ndim(periods) else (periods,) * 2
    gap, delay = steps - second, _delay(rate, second)
    lag = first + gap + delay - _delay(rate, first)
    # The slope of a row on the state at the end of the period before.
    reach, decays = np.exp(-rate * (gap + delay)), rate * first
    back = np.exp(-decays) * first / decayed_time(rate, first)
    own = _from_own_period(rate, second)
    own = own + np.exp(-2 * rate * delay) * decayed_time(2 * rate, gap)
    earlier = (reach * back) ** 2 * _from_own_period(-rate, first)
    shared = reach * back * first * (_cubic_rest(decays) + _cubic_rest(-decays)) / 2
    before = np.append(variance_rate[0], variance_rate[:-1])
    return lag, variance_rate * own + before * earlier, (before * shared)[1:]


def _delay(rate: Floats, period: Floats) -> Floats:
    """The time at which a decay equals its mean over the period; about half of it."""
    decays = rate * period
    rest = (_cubic_rest(decays / 2) + _cubic_rest(-decays / 2)) / 8
    excess = decays**2 * rest + 1e-200
    return period * (0.5 - decays * rest * np.log1p(excess) / excess)


def _from_own_period(rate: Floats, period: Floats) -> Floats:
    """A mean's variance given the state at its start, over the variance rate."""
    decays = rate * period
    return period * (4 * _cubic_rest(-2 * decays) - 2 * _cubic_rest(-decays))


def _cubic_rest(x: Floats) -> Floats:
    """``(exp(x) - 1 - x - x**2 / 2) / x**3``, without cancellation near zero."""
    is_small = np.abs(x) < 0.2
    series = np.polyval(_SERIES, x)
    if is_small.all():
        return series
    x = np.where(is_small, 1, x)
    return np.where(is_small, series, (np.expm1(x) - x - x * x / 2) / (x * x * x))
