"""The clock of any labels: the calendar that they keep, and the steps counted in it."""

import cmath
from dataclasses import replace

import numpy as np
import pandas as pd

from eigenmef._types import BoolArray, FloatArray, IntArray
from eigenmef.sample.calendars import (
    DAYS_PER_MONTH,
    EVERY_DAY,
    MONDAY_TO_FRIDAY,
    as_dates,
    day_numbers,
    open_days_until,
    open_weekdays,
    spread_sample,
    units_per_day,
)
from eigenmef.sample.clock import (
    IRREGULAR_HOLE,
    Clock,
    elapsed_clock,
    find_holes,
    typical_gap,
)
from eigenmef.sample.intraday import intraday_clock
from eigenmef.sample.misparsed import refuse_swapped
from eigenmef.sample.ordering import two_values_error

# Japan and China, with the most holidays, close on up to 8% of weekdays.
MOST_HOLIDAYS = 0.08
_DAYS_A_YEAR = {5: 252, 6: 312, 7: 365}
# The mean resultant length of dates that stray a sixth of their period either way.
_ON_SCHEDULE = 0.7


def clock_of(
    index: pd.Index, stride: float | None = None, like: Clock | None = None
) -> Clock:
    """The clock of two or more rising labels.

    ``stride`` is the ordinary gap of integer labels, if known. Daily dates keep to
    the trading week and step of ``like`` where they can.
    """
    if index.dtype.kind in "iu":
        return _row_clock(index, stride, like)
    if index.dtype.kind == "f":
        clock, times = elapsed_clock(index.to_numpy()), index.to_numpy()
        if clock.lengths is None or (np.diff(times) % 1).any():
            return clock
        days = _day_number_clock(np.floor(times).astype(np.int64), like)
        return replace(days, frequency="timed", dt=days.spacing) if days else clock
    if isinstance(index, pd.TimedeltaIndex):
        clock = elapsed_clock(index.asi8 / units_per_day(index))
        return replace(clock, frequency="elapsed", dt=clock.dt / 365)
    dates = as_dates(index)
    clock = _date_clock(dates, like)
    # Exchanged days and months scatter the rows over all seven days of the week.
    if clock.lengths is not None or len(clock.holes):
        week = 0 if clock.open_days is None else np.count_nonzero(clock.open_days)
        if week > 5 or clock.frequency == "irregular":
            refuse_swapped(dates)
    return clock


def _day_number_clock(days: IntArray, like: Clock | None) -> Clock | None:
    """Day numbers, such as a spreadsheet's, skip the same two in every seven."""
    week = None if like is None or like.in_years else like.open_days
    if week is not None and week[days % 7].all():
        return _daily_clock(days, week)
    if len(days) > 30 and np.count_nonzero(np.bincount(days % 7)) == 5:
        return _daily_clock(days, open_weekdays(days))
    return None


def _row_clock(index: pd.Index, stride: float | None, like: Clock | None) -> Clock:
    if isinstance(index, pd.RangeIndex) and stride in (None, index.step):
        return Clock("undated", 1.0, index.step)
    labels = index.to_numpy(np.int64)
    gaps = np.diff(labels)
    if (days := _day_number_clock(labels, like)) and stride in (None, days.spacing):
        return replace(days, frequency="undated", dt=1.0)
    stride = stride or typical_gap(gaps)
    # Months, counted in days, differ by a tenth.
    ordinary = gaps[np.abs(gaps - stride) <= 0.15 * stride]
    stride = float(ordinary.mean()) if len(ordinary) else stride
    lengths = gaps / stride
    whole = np.maximum(np.rint(lengths), 1)
    lengths = whole if np.abs(lengths - whole).max() <= 0.15 else lengths
    return Clock("undated", 1.0, stride, lengths, find_holes(whole))


def _date_clock(index: pd.DatetimeIndex, like: Clock | None) -> Clock:
    stamps, day = index.asi8, units_per_day(index)
    gaps = stamps[1:] - stamps[:-1]
    week = None if like is None else like.open_days
    if week is None and (clock := _plain_daily_clock(index, gaps, day)):
        return clock
    usual = np.sort(spread_sample(gaps))
    median = int(usual[(len(usual) - 1) // 2]) / day
    if median < 0.75 or _is_twice_daily(usual, day):
        return intraday_clock(index, gaps, usual)
    if median > 4.5 and (clock := _periodic_clock(stamps / day, usual / day, like)):
        return clock
    days = day_numbers(index)
    apart = days[1:] - days[:-1]
    shared = np.count_nonzero(apart == 0) / len(apart)
    is_even = usual[0] == usual[-1] and usual[0] % day
    is_patchy = shared or np.count_nonzero(apart == 1) < 0.7 * len(apart)
    if shared > 0.05 or is_even or (is_patchy and _comes_at_any_hour(index)):
        return _irregular_clock(gaps / day)
    if shared:
        raise two_values_error(index[apart.argmin()].normalize())
    if like is not None and week is not None and week[days % 7].all():
        return _daily_clock(days, week, int(like.spacing))
    clock = _daily_clock(days, open_weekdays(days))
    is_uneven = clock.lengths is not None and np.mean(clock.lengths != 1) > 0.5
    return _irregular_clock(gaps / day) if median >= 14 and is_uneven else clock


def _is_twice_daily(usual: IntArray, day: int) -> bool:
    """Whether a short gap recurs. With two rows a day the median may be a night."""
    low, high = usual[len(usual) // 8], usual[3 * len(usual) // 8]
    return bool(len(usual) >= 8 and low == high < 0.75 * day)


def _daily_clock(days: IntArray, is_open: BoolArray, stride: int = 0) -> Clock:
    """Rows every so many trading days; ``stride`` is the number to try first."""
    week = int(is_open.sum())
    # A stray row on a closed day is a step like any other.
    counts = np.maximum(np.diff(open_days_until(days, is_open)), 1)
    least = int(counts.min())
    for k in (stride, least) if 0 < stride < least else (least,):
        inside = counts[counts <= week * k]
        # Holidays lengthen a few steps by a day or two; lost rows, by whole steps.
        has_holidays = week < 7 and (k == 1 or (inside % k).any())
        if has_holidays and _only_holidays_lack(k * len(inside), int(inside.sum())):
            lengths = None if k <= 2 else (counts // k).astype(float)
            holes = find_holes(np.where(counts > week * k, counts / k, 1))
            if len(holes) + len(inside) == len(counts):
                break
    else:
        k = int(typical_gap(counts))
        lengths, holes = counts / k, find_holes(counts / k, week)
    return Clock("daily", k / _DAYS_A_YEAR[week], k, lengths, holes, is_open)


def _plain_daily_clock(
    index: pd.DatetimeIndex, gaps: IntArray, day: int
) -> Clock | None:
    """A short cut for every day, or Monday to Friday less holidays, without holes."""
    if not day // 2 < gaps.item(0) < 8 * day:
        return None
    shortest, longest = gaps.item(gaps.argmin()), gaps.item(gaps.argmax())
    hour = day // 24
    if abs(shortest - day) > hour or longest > 7 * day + hour:
        return None
    if longest <= day + hour and len(gaps) >= 5:
        return _CALENDAR_DAYS
    stamps = index.asi8
    weekday = index[0].weekday() if index.tz else (int(stamps[0]) // day + 3) % 7
    # Days since the Monday of the first week; an hour of summer time rounds away.
    monday = int(stamps[0]) - weekday * day - day // 2
    last = (int(stamps[-1]) - monday) // day
    # Monday's remainder, since a span of centuries overflows in nanoseconds.
    in_week = (spread_sample(stamps) - monday % (7 * day)) % (7 * day)
    open_days = last - 2 * (last // 7) - weekday
    if in_week.max() < 5 * day and _only_holidays_lack(len(gaps), open_days):
        return _BUSINESS_DAYS
    return None


_CALENDAR_DAYS = Clock("daily", 1 / 365, open_days=EVERY_DAY)
_BUSINESS_DAYS = Clock("daily", 1 / 252, open_days=MONDAY_TO_FRIDAY)


def _comes_at_any_hour(index: pd.DatetimeIndex) -> bool:
    """Whether the stamps are instants; a daily close keeps to half of the clock."""
    day = units_per_day(index)
    times = np.unique(spread_sample(index.asi8) % day)
    return bool(2 * np.diff(times, append=times[0] + day).max() <= day)


def _only_holidays_lack(days_seen: int, open_days: int) -> bool:
    # The three spare days let a short sample hold Christmas.
    return open_days - days_seen <= MOST_HOLIDAYS * open_days + 3


def _periodic_clock(
    days: FloatArray, usual: FloatArray, like: Clock | None
) -> Clock | None:
    """Dates that keep their place in a period of months or weeks."""
    quartile = usual[len(usual) // 4]
    low, high = usual.searchsorted((0.65 * quartile, 1.35 * quartile))
    gap = float(usual[low:high].sum() / (high - low))
    months, weeks = max(round(gap / DAYS_PER_MONTH), 1), max(round(gap / 7), 1)
    periods = [
        ("monthly", months * DAYS_PER_MONTH, months / 12),
        ("twice a month", DAYS_PER_MONTH / 2, 1 / 24),
        ("weekly", weeks * 7.0, weeks / 52),
    ]
    turns = 2j * np.pi * spread_sample(days)
    phases = [
        complex(np.exp(turns / period).sum()) / len(turns)
        if abs(gap / period - 1) < 0.2
        else 0j
        for _, period, _ in periods
    ]
    # Months differ in length, so they never keep time as exactly as weeks do.
    favoured = "monthly" if like is None else like.frequency
    best = max(
        range(3), key=lambda k: abs(phases[k]) + 0.04 * (periods[k][0] == favoured)
    )
    if abs(phases[best]) < _ON_SCHEDULE:
        return None
    frequency, period, years = periods[best]
    numbers = np.rint(days / period - cmath.phase(phases[best]) / (2 * np.pi))
    lengths = numbers[1:] - numbers[:-1]
    if lengths.min() < 1:
        return None
    if numbers[-1] - numbers[0] == len(lengths):
        return Clock(frequency, years, period)
    return Clock(frequency, years, period, lengths, find_holes(lengths))


def _irregular_clock(gaps: FloatArray) -> Clock:
    median = float(np.median(gaps))
    holes = np.flatnonzero(gaps > IRREGULAR_HOLE * median)
    return Clock("irregular", median / 365, median, gaps / median, holes)
