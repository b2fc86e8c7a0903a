"""A sample as the filter reads it: with its holes, and with care for tied quotes."""

from __future__ import annotations

import numpy as np
import pandas as pd

from eigenmef._threads import one_thread
from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.laws import Residuals
from eigenmef.laws.latent import Filter, Posterior, Rows
from eigenmef.models.latent import Latent
from eigenmef.sample import Sample

_TOLERANCE = 1e-8
# Moves over which the tick is read, and the share of ties that draws no estimate to it.
_RECENT, _HARMLESS = 250, 0.02


def rows_of(model: Latent, sample: Sample) -> Rows:
    """Every transition, whether it is used or not.

    A tied quote is read as a move of the size that rounding hides on average. An exact
    zero would let a vanishing volatility take the likelihood to infinity (Honoré 1998).
    """
    start, end = sample.values[:-1], sample.values[1:]
    if (is_tied := _is_tied(sample)).any():
        ticks = _ticks(sample)
        # Either way, by the parity of the quote, so that ties add no drift.
        signs = np.rint(end / np.where(ticks, ticks, np.inf)) % 2 * 2 - 1
        moved, (low, high) = end + is_tied * signs * ticks / 12**0.5, model.support
        end = np.where((low < moved) & (moved < high), moved, end)
    is_seen = np.zeros(len(start), bool)
    is_seen[sample.positions] = True
    times = None
    if model.uses_time:
        t = sample.time_of(sample.index)
        times = np.array([t[:-1], t[1:]])
    return Rows(start, end, sample.dt * _lengths(sample), times, is_seen)


def _lengths(sample: Sample) -> FloatArray:
    """In ordinary steps. The dates tell how long the variance had to move in a hole."""
    clock, index = sample.clock, sample.index
    lengths = np.ones(len(index) - 1) if clock.lengths is None else clock.lengths.copy()
    is_dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
    if is_dated and clock.frequency != "intraday" and len(holes := clock.holes):
        years = sample.time_of(index[holes + 1]) - sample.time_of(index[holes])
        lengths[holes] = np.maximum(years / clock.dt, 1)
    return lengths


def _is_tied(sample: Sample) -> BoolArray:
    return np.abs(np.diff(sample.values)) <= 1e-14 * np.abs(sample.values[1:])


def _ticks(sample: Sample) -> FloatArray:
    """The least of the recent moves. Unlike ``sample.tick``, it looks only back."""
    moves = pd.Series(np.abs(np.diff(sample.values)))
    least = moves[~_is_tied(sample)].rolling(_RECENT, min_periods=1).min()
    return least.reindex(moves.index).ffill().fillna(0).to_numpy()


def excess_ties(sample: Sample) -> IntArray:
    """The rows of tied quotes that rounding does not explain, if they are many.

    Rounding gives no more ties than it gives moves of one tick.
    """
    used = sample.positions
    ties = used[_is_tied(sample)[used]]
    if len(ties) <= (harmless := _HARMLESS * sample.nobs):
        return ties[:0]
    sizes = np.abs(sample.end - sample.start)
    is_one_tick = ~_is_tied(sample)[used] & (sizes < 1.5 * _ticks(sample)[used])
    explained = int(is_one_tick.sum())
    if len(ties) - explained <= harmless:
        return ties[:0]
    # Those that are kept are spread evenly.
    return ties[np.diff(np.arange(len(ties) + 1) * explained // len(ties)) == 0]


def posterior_of(model: Latent, rows: Rows, point: FloatArray) -> Posterior:
    """The filter, at the accuracy of the figures that are reported."""
    return Posterior(Filter(model, rows, point, _TOLERANCE), point)


def latent_log_density(model: Latent, sample: Sample, point: FloatArray) -> FloatArray:
    """Of each transition used, given the rows before."""
    with np.errstate(all="ignore"), one_thread():
        density = posterior_of(model, rows_of(model, sample), point).filter
        return next(density.log_densities(point[None]))[sample.positions]


def latent_residuals(model: Latent, sample: Sample, point: FloatArray) -> Residuals:
    """Each row less its mean, and its normal score."""
    rows = rows_of(model, sample)
    with np.errstate(all="ignore"), one_thread():
        found = [
            ((end := rows.end[each.rows]) - each.mean, each.normal_scores(end))
            for each in posterior_of(model, rows, point).predictions()
        ]
    raw, scores = np.hstack(found)
    raw += sample.values[1:] - rows.end
    return Residuals(raw[sample.positions], scores[sample.positions])
