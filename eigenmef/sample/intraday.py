"""Steps within a day: bars, nights and the length of a session."""

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, IntArray
from eigenmef.sample.calendars import (
    SATURDAY,
    SUNDAY,
    spread_sample,
    units_per_day,
    wall_stamps,
)
from eigenmef.sample.clock import JITTER, Clock

NIGHT_HOURS = 4


def intraday_clock(index: pd.DatetimeIndex, gaps: IntArray, usual: IntArray) -> Clock:
    """A trading day lasts as long as in daily data, and its bars share that time.

    ``usual`` is a sorted sample of ``gaps``.
    """
    hour = units_per_day(index) // 24
    bar, longest = _bar_and_longest_gap(usual, hour)
    odd = np.flatnonzero(gaps != bar)
    is_hole = gaps[odd] > longest
    holes, lengths = odd[is_hole], None
    if not is_hole.all():
        lengths = gaps / bar
        whole = np.rint(lengths[odd[~is_hole]])
        # Late stamps belong to their bar.
        if whole.all() and np.abs(lengths[odd[~is_hole]] - whole).max() <= JITTER:
            lengths = np.rint(lengths)
    session = _session(index.asi8, holes, bar, hour)
    dt, day = bar / (session * _trading_days(index)), 24 * hour
    return Clock("intraday", dt, bar / day, lengths, holes, session=session / day)


def day_slots(index: pd.DatetimeIndex, bar_days: float) -> IntArray:
    """Number the times of day from 0, in slots of one bar and at least a minute."""
    day = units_per_day(index)
    slots = wall_stamps(index) % day // max(round(bar_days * day), day // 1440)
    return (np.cumsum(np.bincount(slots) > 0) - 1)[slots]


def _bar_and_longest_gap(usual: IntArray, hour: int) -> tuple[int, int]:
    """The ordinary gap, and the longest that is not a hole."""
    quartile, median = int(usual[len(usual) // 4]), int(usual[(len(usual) - 1) // 2])
    alike = usual[np.abs(usual - quartile) <= 0.1 * quartile]
    share = len(alike) / len(usual)
    bar = int(alike[len(alike) // 2]) if share >= 0.3 else median
    if share >= 0.3 and alike[0] < alike[-1]:
        bar = _round_bar(bar, hour)
    # With a few bars a day, up to half of the gaps are nights.
    if share >= 0.6 or (share >= 0.45 and bar >= hour):
        return bar, min(5 * bar, max(6 * hour, 3 * bar // 2))
    # Trades and thin bars leave long gaps by chance.
    return bar, min(30 * median, max(6 * hour, 8 * median))


def _round_bar(bar: int, hour: int) -> int:
    """The whole hours, minutes or seconds that a jittered gap comes close to."""
    for unit in (hour, hour // 60, hour // 3600):
        if abs(bar - round(bar / unit) * unit) <= JITTER / 3 * bar:
            return round(bar / unit) * unit
    return bar


def _session(stamps: IntArray, holes: IntArray, bar: int, hour: int) -> int:
    """The usual trading time between two nights, or the whole day without nights."""
    closed = stamps[holes + 1] - stamps[holes]
    is_night = are_nights(stamps[holes + 1], closed, NIGHT_HOURS * hour, hour)
    nights = holes[is_night]
    if not len(nights):
        return 24 * hour
    opening, closing = stamps[np.append(0, nights + 1)], stamps[np.append(nights, -1)]
    breaks = np.bincount(is_night.cumsum(), closed * ~is_night, len(opening))
    usual_break = _upper_median(breaks[1:-1] if len(breaks) > 2 else breaks)
    session = usual_span(opening, closing, 24 * hour) - usual_break
    # A file of bars stamps only one end of the session: 09:30 to 15:55 is 6.5 hours.
    late = int(JITTER * bar)
    lacking = (late - session) % (hour // 2) - late
    if lacking <= (2 * bar if bar < hour // 2 else 0) + late:
        session += lacking
    return min(max(session, bar), 24 * hour)


def are_nights(ends: IntArray, gaps: IntArray, shortest: float, hour: int) -> BoolArray:
    """Which gaps, with these ends, close a day. Of two a day the shorter is a break."""
    nights = gaps >= shortest
    if np.count_nonzero(nights) > 2 and np.median(np.diff(ends[nights])) < 20 * hour:
        return gaps > np.quantile(gaps[nights], 0.25) + hour
    return nights


def usual_span(opens: IntArray, closes: IntArray, cycle: int) -> int:
    """The time from open to close, of two or more sessions that come once a ``cycle``.

    The sample's ends may cut the first and the last short, so those only bound it.
    """
    spans = closes - opens
    if len(spans) == 2:
        return int(max(*spans, (closes[0] - opens[1]) % cycle))
    whole, ends = spans[1:-1], spans[[0, -1]]
    return _upper_median(np.append(whole, ends[ends > _upper_median(whole)]))


def _upper_median(values: np.ndarray) -> int:
    return int(np.sort(values)[len(values) // 2])


def _trading_days(index: pd.DatetimeIndex) -> int:
    # Currencies trade on a part of Saturday or of Sunday, by zone, but not on both.
    some = index[spread_sample(np.arange(len(index)))] if index.tz else index
    weekdays = spread_sample(wall_stamps(some)) // units_per_day(index) % 7
    return 365 if (weekdays == SATURDAY).any() and (weekdays == SUNDAY).any() else 252
