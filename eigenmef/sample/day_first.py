"""Day-first or month-first: settle it for text, and catch dates parsed wrongly."""

import numpy as np
import pandas as pd

from eigenmef.exceptions import DataError
from eigenmef.sample.labels import quoted

_ORDER_CURE = (
    "State the order: read_csv(..., parse_dates=True, dayfirst=True), or "
    "pd.to_datetime(dates, format='%d/%m/%Y') with the file's own format, which is "
    "'%m/%d/%Y' for month-first."
)


def is_dayfirst(fields: pd.DataFrame, text: pd.Series) -> bool:
    """The order that the first two ``fields`` of the dates in ``text`` allow."""
    first, second = fields[0].astype(int), fields[1].astype(int)
    if first.max() > 12 and second.max() > 12:
        raise DataError(
            f"data's dates mix day-first, as in {quoted(text[first.idxmax()])}, with "
            f"month-first, as in {quoted(text[second.idxmax()])}. Write them all one "
            "way, or parse them with pd.to_datetime(dates, format=...)."
        )
    if first.max() <= 12 and second.max() <= 12 and (first != second).any():
        raise DataError(
            f"data's dates, such as {quoted(text[(first != second).idxmax()])}, read "
            f"both day-first and month-first, with different results. {_ORDER_CURE}"
        )
    return bool(first.max() > 12)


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
            f"{dates[row]} fits the others only as {mended[row]}. {_ORDER_CURE}"
        )


def is_monotonic(dates: np.ndarray | pd.Index) -> bool:
    """Whether the dates run one way throughout."""
    earlier, later = dates[:-1], dates[1:]
    return bool(np.all(earlier <= later) or np.all(earlier >= later))
