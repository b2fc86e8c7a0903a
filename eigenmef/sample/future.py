"""The labels that come after the last row."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from eigenmef._types import BoolArray, IntArray
from eigenmef.sample.calendars import (
    DAY_NAMES,
    DAYS_PER_MONTH,
    SATURDAY,
    as_dates,
    day_numbers,
    open_weekdays,
)
from eigenmef.sample.clock import JITTER, Clock
from eigenmef.sample.intraday import NIGHT_HOURS, are_nights, usual_span

_RECENT_ROWS = 200_000
_HOUR = 3_600_000_000
_DAY = 24 * _HOUR
_WEEK = 7 * _DAY


def following(
    index: pd.Index, count: int, clock: Clock, sessions: pd.Index
) -> pd.Index:
    """The ``count`` labels after ``index``, an ordinary step apart.

    Intraday bars keep the trading hours that the labels ``sessions`` show.
    """
    ahead, spacing = np.arange(1, count + 1), clock.spacing
    if isinstance(index, pd.PeriodIndex):
        dates = following(index.to_timestamp(), count, clock, sessions)
        return dates.to_period(index.freq)
    if isinstance(index, pd.DatetimeIndex):
        if clock.frequency == "intraday":
            dates = _following_bars(index, count, spacing, as_dates(sessions))
        else:
            dates = _following_dates(index, count, clock)
        return dates.rename(index.name)
    if isinstance(index, pd.TimedeltaIndex):
        return index[-1] + pd.to_timedelta(ahead * round(spacing * 86_400e9), unit="ns")
    if clock.open_days is not None:
        today = int(index[-1] // 1)
        days = _open_days(today, ahead * round(spacing), clock.open_days)
        return pd.Index(index[-1] + (days - today), name=index.name)
    if index.dtype.kind == "f":
        return pd.Index(index[-1] + ahead * spacing, name=index.name)
    last, stride = int(index[-1]), round(spacing)
    stop = last + (count + 1) * stride
    return pd.RangeIndex(last + stride, stop, stride, name=index.name)


def _following_dates(
    index: pd.DatetimeIndex, count: int, clock: Clock
) -> pd.DatetimeIndex:
    # Microseconds reach far beyond 2262, where nanoseconds end.
    wall = index[-1000:].as_unit("us").tz_localize(None)
    last, days = wall[-1], clock.spacing
    if clock.open_days is not None:
        today = int(day_numbers(wall)[-1])
        ahead = np.arange(1, count + 1) * round(days)
        ahead = _open_days(today, ahead, clock.open_days) - today
        dates = pd.DatetimeIndex((wall.asi8[-1] + ahead * _DAY).view("M8[us]"))
    elif clock.frequency == "monthly":
        dates = _following_months(wall, count, round(days / DAYS_PER_MONTH))
    elif clock.frequency == "twice a month":
        halves = wall[::-2][::-1], wall[-2::-2][::-1]
        first, second = (_following_months(half, count + 1, 1) for half in halves)
        dates = first.union(second)
        dates = dates[dates > last][:count]
    else:
        if clock.frequency == "weekly":
            # The last row may have been moved off its weekday by a holiday.
            usual = np.bincount(wall.day_of_week).argmax()
            last += pd.Timedelta(days=(usual - last.day_of_week + 3) % 7 - 3)
        step = pd.Timedelta(days=max(round(days), 1))
        dates = pd.date_range(last, periods=count + 1, freq=step, unit="us")[1:]
    return _in_zone(dates, index.tz)


def _in_zone(wall: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    summer = np.ones(len(wall), dtype=bool)
    return wall.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")


def _open_days(today: int, ahead: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """The day numbers that lie these many trading days ahead."""
    weekmask = " ".join(DAY_NAMES[is_open])
    start = np.datetime64(today, "D")
    return np.busday_offset(start, ahead, "backward", weekmask).view(np.int64)


def _following_months(
    wall: pd.DatetimeIndex, count: int, months: int
) -> pd.DatetimeIndex:
    last = wall[-1]
    for anchor in map(to_offset, ("MS", "ME", "BMS", "BME")):
        # Holidays move a few business month-ends, so most rows are enough.
        if np.mean([anchor.is_on_offset(date) for date in wall[-24:]]) >= 0.85:
            first, step = anchor.rollforward(last.replace(day=1)), months * anchor
            return pd.date_range(first, periods=count + 1, freq=step, unit="us")[1:]
    ahead = range(months, months * count + 1, months)
    return pd.DatetimeIndex([last + pd.DateOffset(months=k) for k in ahead])


def _following_bars(
    index: pd.DatetimeIndex, count: int, days: float, sessions: pd.DatetimeIndex
) -> pd.DatetimeIndex:
    """Bars repeat the latest full session: a day's, or for currencies a week's."""
    bar = round(days * _DAY)
    recent = sessions[-_RECENT_ROWS:].as_unit("us")
    if recent.tz is not None and index.tz is not None:
        recent = recent.tz_convert(index.tz)
    stamps = recent.tz_localize(None).asi8
    stamps = stamps - _lateness(stamps, bar)
    last = index[-1:].as_unit("us").tz_localize(None).asi8[0]
    late = int(_lateness(last, bar))
    cycle, closures = _closures(stamps, np.diff(recent.asi8), bar)
    if not bar or not closures.any():
        step = pd.Timedelta(round(days * 86_400e9), "ns")
        first = index[-1] - pd.Timedelta(late, "us")
        return pd.date_range(first, periods=count + 1, freq=step)[1:]
    opens = _sessions(stamps, closures)[0]
    times = _full_session(stamps, closures, cycle, bar)
    # Stamps in another zone move by an hour when summer time comes or goes.
    shift = (opens[-1] - times[0] + cycle // 2) % cycle - cycle // 2
    times += shift * (abs(shift) == _HOUR)
    cycles = (last - times[0]) // cycle + np.arange(2 * (count // len(times)) + 7)
    if cycle == _DAY:
        seen = opens[1:] // _DAY
        if (is_open := open_weekdays(seen)).all():
            # Under two weeks: a day of the week that passed with no session is closed.
            passed = np.arange(opens[0] // _DAY + 1, seen[-1])
            is_open[np.setdiff1d(passed % 7, seen % 7)] = False
        cycles = cycles[is_open[(times[0] // _DAY + cycles) % 7]]
    wall = np.add.outer(cycles * cycle, times).ravel()
    wall = wall[wall > last - late][:count]
    return _in_zone(pd.DatetimeIndex(wall.view("M8[us]")), index.tz)


def _closures(stamps: IntArray, gaps: IntArray, bar: int) -> tuple[int, BoolArray]:
    """Whether sessions come daily or weekly, and the gaps that end one."""
    shortest = max(NIGHT_HOURS * _HOUR, 1.5 * bar)
    nights = are_nights(stamps[1:], gaps, shortest, _HOUR)
    if not nights.any() or (
        usual_span(*_sessions(stamps, nights), _DAY) <= _DAY - shortest
    ):
        return _DAY, nights
    # A market without nights closes for weekends. Other gaps are holidays or outages.
    saturdays = (stamps - SATURDAY * _DAY - _DAY // 2) // _WEEK
    weekends = (gaps > _DAY) & (np.diff(saturdays) > 0)
    return _WEEK, weekends & (2 * weekends.sum() > saturdays[-1] - saturdays[0])


def _sessions(stamps: IntArray, closures: BoolArray) -> tuple[IntArray, IntArray]:
    """The first and the last stamp of each."""
    return stamps[np.append(True, closures)], stamps[np.append(closures, True)]


def _full_session(
    stamps: IntArray, closures: BoolArray, cycle: int, bar: int
) -> IntArray:
    """The bars of the latest session of the usual length, less its breaks."""
    opens, closes = _sessions(stamps, closures)
    span = usual_span(opens, closes, cycle)
    full = np.flatnonzero(np.abs(closes - opens - span) <= bar / 2)
    start = opens[full[-1] if len(full) else -1]
    # A break comes at the same time on many days; a missing bar does not.
    pauses = np.flatnonzero((np.diff(stamps) > 1.5 * bar) & ~closures)
    since = opens[np.maximum(closures.cumsum()[pauses], 1)]
    since += (stamps[pauses] - since) // _DAY * _DAY
    edges = np.array([stamps[pauses], stamps[pauses + 1]]) - since
    edges, counts = np.unique(edges, axis=1, return_counts=True)
    days, is_long = len(np.unique(stamps // _DAY)), edges[1] - edges[0] >= _HOUR
    breaks = edges[:, (3 * counts >= days) & ((counts > 1) | is_long & (cycle == _DAY))]
    breaks = np.add.outer(np.arange(0, span, _DAY), breaks.T).reshape(-1, 2)
    pieces = np.concatenate([[0], *breaks[breaks[:, 1] <= span], [span]]).reshape(-1, 2)
    return start + np.unique(np.hstack([np.arange(a, b + 1, bar) for a, b in pieces]))


def _lateness(stamps: np.ndarray, bar: int) -> np.ndarray:
    """How far each stamp is from a whole bar or hour, where that is only jitter."""
    grid = max(min(bar, _HOUR), 1)
    late = (stamps + grid // 2) % grid - grid // 2
    return late * (np.abs(late) <= JITTER * bar)
