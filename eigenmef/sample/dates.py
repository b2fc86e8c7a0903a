"""Read row labels as dates, as time itself, or as row numbers."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from eigenmef.exceptions import DataError
from eigenmef.sample.calendars import spread_sample
from eigenmef.sample.codes import coded_dates, epoch_dates, year_last
from eigenmef.sample.labels import quoted
from eigenmef.sample.misparsed import in_the_past, is_monotonic
from eigenmef.sample.numbers import SEPARATOR_CURE, clean_text

DATE_LIKE = (
    r"\d{1,4}[-/. ]\w{1,9}[-/. ]+\d{1,4}"  # 2024-01-31, 31 Jan 24
    r"|\d{4}[-:. ]?[QqMm]\d|[Qq]\d[-/ ]?\d{4}"  # 2024Q1, 2024M01, Q1 2024
    r"|\d{4}[-/:]\d\d?$|\d\d?[-/]\d{4}$"  # 2024-01, 01/2024
    r"|[A-Za-z]{3,9}[-., ]+\d"  # Jan 31, 2024
    r"|\d{1,2}[A-Za-z]{3}\d{2,4}$"  # 31jan2024
    r"|\d{8}$"  # 20240131
)
_DAY_AND_MONTH = r"^(\d\d?)[-/. ](\d\d?)[-/. ](\d{4}|\d\d)(?!\d)"
_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_OFFSET = r"(?<=:\d\d)(?:\.\d+)?\s?(Z|[-+]\d\d:?\d\d)$"
# Periods, which parsers do not all know, as their first day.
_PERIODS: dict[str, Any] = {
    r"^[Qq]([1-4])[-/ ]?(\d{4})$": r"\2Q\1",
    r"^(\d{4})[-:. ]?[Qq]([1-4])$": lambda m: f"{m[1]}-{3 * int(m[2]) - 2:02}-01",
    r"^(\d{4})(?:[-. ]?[Mm]|:)(\d\d?)$": r"\1-\2-01",
    r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$": r"\1",
    r"^([A-Za-z]{3,9})[-/ ](\d\d)$": r"01-\1-\2",
}


def is_undated(index: pd.Index) -> bool:
    """Whether labels that have been read are row numbers."""
    return index.dtype.kind in "iu"


def read_labels(index: pd.Index, cells: Any) -> pd.Index:
    """An index of dates, periods, durations, float times or integer row labels.

    ``cells`` is a column beside the labels, which shows what a header row holds.
    """
    if isinstance(
        index, pd.DatetimeIndex | pd.RangeIndex | pd.PeriodIndex | pd.TimedeltaIndex
    ):
        return index
    if isinstance(index, pd.MultiIndex):
        varying = [k for k in range(index.nlevels) if len(index.unique(k)) > 1]
        if len(varying) == 1:
            return read_labels(index.get_level_values(varying[0]), cells)
        raise DataError(
            f"data has an index of {index.nlevels} levels, {list(index.names)}; one is "
            "needed. Select one series with data.xs, or join the parts of the date "
            "with pd.to_datetime. If the rows are one series at equal steps, in time "
            "order, pass `data.reset_index(drop=True)`."
        )
    if index.dtype.kind in "fiu":
        return _read_numeric(index, cells).rename(index.name)
    held = pd.Index(index.to_numpy(dtype=object), name=index.name).infer_objects()
    if held.dtype.kind in "fiuMm" or isinstance(held, pd.PeriodIndex):
        return read_labels(held, cells)
    text = clean_text(index)
    numbers = pd.to_numeric(text, errors="coerce")
    are_years = text.str.fullmatch(r"[12]\d{3}").all()
    if (numbers.notna() | (text == "")).all() and not are_years:
        return _read_numeric(pd.Index(numbers), cells).rename(index.name)
    return _read_text(text, cells).rename(index.name)


def _read_numeric(index: pd.Index, cells: Any) -> pd.Index:
    if not isinstance(index.dtype, np.dtype):
        plain = np.int64 if index.dtype.kind in "iu" and not index.hasnans else float
        index = pd.Index(index.to_numpy(plain, na_value=np.nan if index.hasnans else 0))
    dates = coded_dates(index)
    if dates is not None:
        return _as_quarters(dates)
    if (text := year_last(index)) is not None:
        return _read_text(text, cells)
    # An empty row makes floats of whole numbers.
    some = spread_sample(index.to_numpy())
    is_whole = len(some) and not (some[np.isfinite(some)] % 1).any()
    dates = epoch_dates(index) if is_whole else None
    return index if dates is None else dates


def _as_quarters(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Years whose periods run from 01 to 04 have quarters, not months."""
    known = dates[:1000].dropna()
    if set(known.month) != {1, 2, 3, 4} or len(known) < 5 or (known.day > 1).any():
        return dates
    months = dates.to_numpy().astype("M8[M]")
    return pd.DatetimeIndex(months + 2 * (months - months.astype("M8[Y]"))).as_unit("s")


def _read_text(given: pd.Series, cells: Any) -> pd.DatetimeIndex:
    text, some = given, given.iloc[spread_sample(np.arange(len(given)))]
    for pattern, first_day in _PERIODS.items():
        if some.str.match(pattern).any():
            text = text.str.replace(pattern, first_day, regex=True)
            some = text[some.index]
    fields = text.str.extract(_DAY_AND_MONTH).dropna()
    if (
        (fields[2].str.len() == 2).all()
        and _comes_back(fields[2])
        and not _comes_back(fields[0])
    ):
        # A year does not come back, so it is first. Its century is settled below.
        text = text.str.replace(_DAY_AND_MONTH, r"20\1-\2-\3", regex=True)
        fields = fields[:0]
    dayfirst = _is_dayfirst(fields, text)
    offsets = text.str.extract(_OFFSET)[0].nunique()
    if offsets > 1:
        # Daily closes keep their local dates; intraday stamps need one clock.
        local = _parse(text.str.replace(_OFFSET, "", regex=True), dayfirst, False)
        if local.dropna().normalize().is_unique:
            return _checked(local, given, cells)
    dates = _checked(_parse(text, dayfirst, offsets > 1), given, cells)
    example = given[dates.notna()].iloc[0]
    if _has_century(example):
        return _as_quarters(dates) if len(example) <= 7 else dates
    dates = in_the_past(dates)
    years = dates.dropna().year % 100
    may_be_days = years.is_unique and years.min() >= 1 and years.max() <= 31
    is_plain = re.match(r"\d\d?\W?[A-Za-z]", example) and not may_be_days
    if not is_plain and (may_be_days or not is_monotonic(dates.dropna())):
        parse = "`data.set_axis(pd.to_datetime(data.index, format='mixed', "
        raise DataError(
            f"data's dates, such as {quoted(example)}, have two-digit years that come "
            "out of order or may be days, so the order of the fields is in doubt. "
            f"Parse them in the file's own layout, as with {parse}yearfirst=True))` or "
            f"{parse}dayfirst={dayfirst}))`."
        )
    return dates


def _comes_back(field: pd.Series) -> bool:
    return bool((field != field.shift()).sum() > field.nunique())


def _is_dayfirst(fields: pd.DataFrame, text: pd.Series) -> bool:
    """The order that the first two ``fields`` of the dates in ``text`` allow."""
    first, second = fields[0].astype(int), fields[1].astype(int)
    if first.max() > 12 and second.max() > 12 and _has_century(text[first.idxmax()]):
        raise DataError(
            f"data's dates mix day-first, as in {quoted(text[first.idxmax()])}, with "
            f"month-first, as in {quoted(text[second.idxmax()])}. Write them all one "
            "way."
        )
    if first.max() <= 12 and second.max() <= 12 and (first != second).any():
        # Year after year, it is the day that stays the same and not the month.
        is_day = first.nunique() == 1
        if is_day != (second.nunique() == 1) and fields[2].nunique() > 2:
            return bool(is_day)
        parse = "`data.set_axis(pd.to_datetime(data.index, format='mixed', dayfirst="
        raise DataError(
            f"data's dates, such as {quoted(text[(first != second).idxmax()])}, read "
            "both day-first and month-first, with different results. If the day comes "
            f"first, pass {parse}True))`; if the month, {parse}False))`; if the year, "
            f"{parse}False, yearfirst=True))`."
        )
    return bool(first.max() > 12)


def _parse(text: pd.Series, dayfirst: bool, utc: bool) -> pd.DatetimeIndex:
    # pandas would read 2020-01-02 as the first of February under dayfirst.
    if dayfirst:
        text = text.str.replace(_YEAR_FIRST, r"\3/\2/\1", regex=True)
    # With a layout named, pandas has nothing to warn of.
    example = text.iloc[len(text) // 2]
    layout = _has_century(example) and guess_datetime_format(example, dayfirst=dayfirst)
    options = {"dayfirst": dayfirst, "utc": utc, "errors": "coerce"}
    try:
        dates = pd.to_datetime(text, format=layout or "mixed", **options)
        if layout and (dates.isna() & (text != "")).any():
            dates = pd.to_datetime(text, format="mixed", **options)
        return pd.DatetimeIndex(dates)
    except ValueError as error:
        raise DataError(
            "data's dates are not all in one time zone. Pass "
            "`data.set_axis(pd.to_datetime(data.index, format='mixed', utc=True))`."
        ) from error


def _has_century(date: str) -> bool:
    return bool(
        re.search(r"\d{4}", re.sub(r"(?<!\d)\d\d?:\d\d\S*( [-+]\d+)?", "", date))
    )


def _checked(dates: pd.DatetimeIndex, text: pd.Series, cells: Any) -> pd.DatetimeIndex:
    # A parser gives "Jan 5" the year 1, and takes "2024-01-31;19" for an hour.
    is_date = (dates.year >= 1000) & ~text.str.contains("[;\t]").to_numpy()
    unread = ~is_date & (text != "").to_numpy()
    if not unread.any():
        return dates
    row, first_date = int(unread.argmax()), int(is_date.argmax())
    beside = clean_text(pd.Series(cells))
    if text[unread].iloc[:200].str.contains("[;\t]").any():
        cure = SEPARATOR_CURE
    elif row < first_date:
        # The columns' names are in the last of these rows, or else above them all.
        skip = first_date if beside[first_date - 1] else [*range(1, first_date + 1)]
        cure = (
            f"The first {first_date} rows look like header rows: give read_csv "
            f"`skiprows={skip}`."
        )
    elif len(text) - row < row and not is_date[row:].any():
        cure = (
            "It looks like a footer: give read_csv "
            f"`skipfooter={len(text) - row}, engine='python'`."
        )
    else:
        cure = (
            "Mend it, or parse the dates in their own format with pd.to_datetime. If "
            "the rows are undated and in time order, pass `data.to_numpy()`."
        )
    raise DataError(
        f"data has the label {quoted(text.iloc[row])} in row {row}, where a date is "
        f"needed ({unread.sum():,} such rows). {cure}"
    )
