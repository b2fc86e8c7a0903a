"""Dates that a parser got wrong: day for month, the century, or the epoch's unit."""

import numpy as np
import pandas as pd

from eigenmef.exceptions import DataError
from eigenmef.sample.calendars import spread_sample, units_per_day
from eigenmef.sample.labels import label_text

_CENTURY_DAYS = 36_525
# Days from 1970 to the year 10000.
_LAST_DAY = 2_932_897


def refuse_swapped(index: pd.DatetimeIndex) -> None:
    """Refuse dates that make sense only with their day and month exchanged."""
    dates = index[:2000].dropna().tz_localize(None).to_numpy().astype("M8[D]")
    years, months = dates.astype("M8[Y]"), dates.astype("M8[M]")
    day, month = (dates - months).astype(int), (months - years).astype(int)
    either = (day < 12) & (day != month)
    if either.sum() < 3:
        return
    swapped = (years + day.astype("m8[M]")).astype("M8[D]") + month.astype("m8[D]")
    mended = np.where(either, swapped, dates)
    regains_order = is_monotonic(mended) and not is_monotonic(dates)
    loses_weekends = np.sum(~np.is_busday(dates)) >= 8 and np.is_busday(mended).all()
    # The firsts of the months come out as the first twelve days of each January.
    in_one_month = np.ptp(month) == 0 and day.max() < 12
    regains_months = in_one_month and 1 < len(set(years)) < len(set(dates)) / 1.5
    if (regains_order and len(dates) > 12) or loses_weekends or regains_months:
        row = either.argmax()
        raise DataError(
            "data's dates seem to have been parsed with day and month exchanged: "
            f"{dates[row]} fits the others only as {mended[row]}. Parse them again "
            "in the other order: give read_csv or to_datetime `dayfirst=True`, or take "
            "that away if it was given."
        )


def is_monotonic(dates: np.ndarray | pd.Index) -> bool:
    """Whether the dates run one way throughout."""
    earlier, later = dates[:-1], dates[1:]
    return bool(np.all(earlier <= later) or np.all(earlier >= later))


def in_one_century(
    dates: pd.DatetimeIndex, is_rising: bool = False
) -> pd.DatetimeIndex:
    """Move back a block of future dates that leads up to the rest a century earlier.

    A parser reads the years 62 to 09 as 2062 to 2068, and then 1969 to 2009.
    """
    stamps, day = dates.asi8, units_per_day(dates)
    first = stamps.item(0) if is_rising else int(dates.dropna().asi8.min())
    last = stamps.item(-1) if is_rising else int(stamps.max())
    # Such dates span a century, less one gap.
    if not 0 <= first // day + _CENTURY_DAYS - last // day < _CENTURY_DAYS // 9:
        return dates
    days = np.unique(dates.dropna().asi8 // day)
    if len(days) < 3:
        return dates
    gaps = np.diff(days)
    cut, joint = gaps.argmax(), days[0] + _CENTURY_DAYS - days[-1]
    is_future = days[cut + 1] > _today()
    if not (is_future and joint <= 2 * np.delete(gaps, cut).max() < gaps[cut]):
        return dates
    return dates.where(dates.asi8 // day <= days[cut], _century_earlier(dates))


def in_the_past(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Dates from years of two digits, in the centuries that end them by next year."""
    dates = in_one_century(dates)
    is_future = dates.asi8.max() // units_per_day(dates) > _today() + 365
    return _century_earlier(dates) if is_future else dates


def _century_earlier(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    wall = dates.tz_localize(None) - pd.DateOffset(years=100)
    return wall.tz_localize(dates.tz, ambiguous="NaT", nonexistent="shift_forward")


def _today() -> int:
    return int(np.datetime64("today").astype(np.int64))


def refuse_wrong_epoch(dates: pd.DatetimeIndex) -> None:
    """Refuse rising dates that are numbers converted in the wrong unit."""
    stamps, day = dates.asi8, units_per_day(dates)
    reach = max(-stamps.item(0), stamps.item(-1)) // day
    if 60 <= reach < _LAST_DAY:
        return
    gap = int(np.median(spread_sample(np.diff(stamps))))
    if reach < 60:
        is_meant = gap >= day or (stamps[0] == 0 and gap % (day // 86_400) == 0)
    else:
        is_meant = gap % day == 0 and gap < 1000 * day
    if not is_meant:
        raise DataError(
            f"data's dates run from {label_text(dates[0])} to {label_text(dates[-1])}, "
            "as numbers do when they are converted in the wrong unit. Give to_datetime "
            "the right unit, or pass the numbers themselves: "
            "`data.set_axis(data.index.asi8)`. If they are times since a start, pass "
            "`data.set_axis(data.index - data.index.min())`."
        )
