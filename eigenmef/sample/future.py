"""The labels that come after the last row."""

from typing import Any

import numpy as np
import pandas as pd

from eigenmef.sample.calendars import DAY_NAMES, DAYS_PER_MONTH, open_weekdays

_RECENT_ROWS = 20_000


def following(index: pd.Index, count: int, frequency: str, spacing: float) -> pd.Index:
    """The ``count`` labels after ``index``, an ordinary step of ``spacing`` apart."""
    ahead = np.arange(1, count + 1)
    if isinstance(index, pd.PeriodIndex):
        dates = following(index.to_timestamp(), count, frequency, spacing)
        return dates.to_period(index.freq)
    if isinstance(index, pd.DatetimeIndex):
        return _following_dates(index, count, frequency, spacing).rename(index.name)
    if isinstance(index, pd.TimedeltaIndex):
        return index[-1] + pd.to_timedelta(ahead * spacing, unit="D")
    if index.dtype.kind == "f":
        return pd.Index(index[-1] + ahead * spacing, name=index.name)
    strides = np.diff(index[-_RECENT_ROWS:].to_numpy(np.int64))
    stride = int(strides[0]) if len(set(strides)) == 1 and strides[0] else 1
    first = int(index[-1]) + stride
    return pd.RangeIndex(first, first + count * stride, stride, name=index.name)


def _following_dates(
    index: pd.DatetimeIndex, count: int, frequency: str, days: float
) -> pd.DatetimeIndex:
    # Microseconds reach far beyond 2262, where nanoseconds end.
    recent = index[-_RECENT_ROWS:].as_unit("us")
    if frequency == "intraday":
        bar = pd.Timedelta(days=days).round("us")
        if bar:
            return _following_bars(recent, count, bar)
        bar = pd.Timedelta(round(days * 86_400e9), "ns")
        return pd.date_range(index[-1], periods=count + 1, freq=bar)[1:]
    wall = recent.tz_localize(None)
    last = wall[-1]
    if frequency.endswith("daily"):
        dates = _open_days(wall, np.arange(1, count + 1) * round(days))
        dates += last - last.normalize()
    elif days > 29 and frequency != "irregular" and not frequency.endswith("weeks"):
        dates = _following_months(wall, count, round(days / DAYS_PER_MONTH))
    else:
        if frequency == "weekly":
            # The last row may have been moved off its weekday by a holiday.
            usual = np.bincount(wall.day_of_week).argmax()
            last += pd.Timedelta(days=(usual - last.day_of_week + 3) % 7 - 3)
        step = pd.Timedelta(days=max(round(days), 1))
        dates = pd.date_range(last, periods=count + 1, freq=step)[1:]
    return _in_zone(dates, index.tz)


def _in_zone(wall: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    summer = np.ones(len(wall), dtype=bool)
    return wall.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")


def _open_days(wall: pd.DatetimeIndex, ahead: Any) -> pd.DatetimeIndex:
    days = wall.to_numpy().astype("datetime64[D]")
    weekmask = " ".join(DAY_NAMES[open_weekdays(days.view(np.int64))])
    dates = np.busday_offset(days[-1], ahead, roll="backward", weekmask=weekmask)
    return pd.DatetimeIndex(dates).as_unit("us")


def _following_months(
    wall: pd.DatetimeIndex, count: int, months: int
) -> pd.DatetimeIndex:
    last = wall[-1]
    offsets = pd.offsets
    for kind in (
        offsets.MonthBegin,
        offsets.MonthEnd,
        offsets.BMonthBegin,
        offsets.BMonthEnd,
    ):
        # Holidays move a few business month-ends, so most rows are enough.
        if np.mean([kind().is_on_offset(date) for date in wall[-24:]]) >= 0.85:
            anchor = kind().rollforward(last.replace(day=1))
            return pd.date_range(anchor, periods=count + 1, freq=kind(months))[1:]
    ahead = range(months, months * count + 1, months)
    return pd.DatetimeIndex([last + pd.DateOffset(months=k) for k in ahead])


def _following_bars(
    recent: pd.DatetimeIndex, count: int, bar: pd.Timedelta
) -> pd.DatetimeIndex:
    """Bars continue at the times of day, and on the weekdays, seen so far."""
    wall = recent.tz_localize(None)
    times = (wall - wall.normalize()).unique().sort_values()
    nonstop = (recent[1:] - recent[:-1]).max() < pd.Timedelta(hours=4)
    if nonstop or 2 * len(times) > len(wall):
        return pd.date_range(recent[-1], periods=count + 1, freq=bar)[1:]
    days = _open_days(wall, np.arange(count // len(times) + 3))
    stamps = pd.DatetimeIndex(np.add.outer(days.to_numpy(), times.to_numpy()).ravel())
    return _in_zone(stamps[stamps > wall[-1]][:count], recent.tz)
