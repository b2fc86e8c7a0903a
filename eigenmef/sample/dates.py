"""Read row labels as dates, as time itself, or as mere row numbers."""

import warnings

import numpy as np
import pandas as pd

from eigenmef.exceptions import DataError
from eigenmef.sample.day_first import is_dayfirst, is_monotonic
from eigenmef.sample.labels import quoted
from eigenmef.sample.numbers import SEPARATOR_CURE, clean_text

DATE_LIKE = (
    r"\d{1,4}[-/. ]\w{1,9}[-/. ]+\d{1,4}"  # 2024-01-31, 31 Jan 24
    r"|\d{4}-?[Qq]\d"  # 2024Q1
    r"|\d{4}[-/]\d\d?$"  # 2024-01
    r"|[A-Za-z]{3,9}[-., ]+\d"  # Jan 31, 2024
    r"|\d{8}$"  # 20240131
)
_DAY_AND_MONTH = r"^(\d\d?)[-/. ](\d\d?)[-/. ](\d{4}|\d\d)(?!\d)"
_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_OFFSET = r"(?<=:\d\d)(?:\.\d+)?\s?(Z|[-+]\d\d:?\d\d)$"


def is_undated(index: pd.Index) -> bool:
    """Whether labels that have been read are row numbers."""
    return index.dtype.kind in "iu"


def read_labels(index: pd.Index) -> pd.Index:
    """An index of dates, periods, durations, float times or integer row labels."""
    if isinstance(
        index, pd.DatetimeIndex | pd.RangeIndex | pd.PeriodIndex | pd.TimedeltaIndex
    ):
        return index
    if isinstance(index, pd.MultiIndex):
        raise DataError(
            f"data has an index of {index.nlevels} levels, {list(index.names)}; one is "
            "needed. Select one series with data.xs(...), or join a date and a time "
            "with pd.to_datetime(date + ' ' + time)."
        )
    if index.dtype.kind in "fiu":
        return _read_numeric(index)
    held = pd.Index(index.to_numpy(dtype=object), name=index.name).infer_objects()
    if held.dtype.kind in "fiuMm" or isinstance(held, pd.PeriodIndex):
        return read_labels(held)
    text = clean_text(index)
    numbers = pd.to_numeric(text, errors="coerce")
    are_years = text.str.fullmatch(r"[12]\d{3}").all()
    if (numbers.notna() | (text == "")).all() and not are_years:
        return _read_numeric(pd.Index(numbers, name=index.name))
    return _read_text(text).rename(index.name)


def compact_dates(numbers: pd.Index) -> pd.DatetimeIndex | None:
    """Numbers such as 20240131 or 202401 as dates, if every one of them is a date."""
    first = numbers[:20].dropna()
    if first.empty or not 180001 <= first[0] <= 22001231:
        return None
    present = numbers.dropna()
    low, high = present.min(), present.max()
    if low >= 18000101 and high <= 22001231:
        layout = "%Y%m%d"
    elif low >= 180001 and high <= 220012 and len(present) > 12:
        layout = "%Y%m"
    else:
        return None
    if np.any(present.to_numpy() % 1) or not np.all(present.to_numpy() % 100):
        return None
    text = numbers.astype("Int64").astype(str)
    dates = pd.to_datetime(text, format=layout, errors="coerce")
    return dates if dates.notna().sum() == len(present) else None


def _read_numeric(index: pd.Index) -> pd.Index:
    dates = compact_dates(index)
    if dates is not None:
        return dates
    if isinstance(index.dtype, np.dtype):
        return index
    if index.dtype.kind == "f":
        return pd.Index(index.to_numpy(float, na_value=np.nan), name=index.name)
    return pd.RangeIndex(len(index)) if index.hasnans else index.astype(np.int64)


def _read_text(text: pd.Series) -> pd.DatetimeIndex:
    fields = text.str.extract(_DAY_AND_MONTH).dropna()
    dayfirst = is_dayfirst(fields, text)
    offsets = text.str.extract(_OFFSET)[0].nunique()
    if offsets > 1:
        # Daily closes keep their local dates; intraday stamps need one clock.
        local = _parse(text.str.replace(_OFFSET, "", regex=True), dayfirst, False)
        if local.dropna().normalize().is_unique:
            return _checked(local, text)
    dates = _checked(_parse(text, dayfirst, offsets > 1), text)
    if (fields[2].str.len() == 2).any() and not is_monotonic(dates.dropna()):
        raise DataError(
            f"data's dates, such as {quoted(text[fields.index[0]])}, have two-digit "
            "years and come out of order, so the century or the order of the fields "
            "is in doubt. Parse them with pd.to_datetime(dates, format=...), or export "
            "the file with four-digit years."
        )
    return dates


def _parse(text: pd.Series, dayfirst: bool, utc: bool) -> pd.DatetimeIndex:
    # pandas would read 2020-01-02 as the first of February under dayfirst.
    if dayfirst:
        text = text.str.replace(_YEAR_FIRST, r"\3/\2/\1", regex=True)
    options = {"dayfirst": dayfirst, "utc": utc, "errors": "coerce"}
    with warnings.catch_warnings():
        # pandas warns when it has to parse the dates one by one.
        warnings.simplefilter("ignore", UserWarning)
        try:
            dates = pd.to_datetime(text, **options)
            if (dates.isna() & (text != "")).any():
                dates = pd.to_datetime(text, format="mixed", **options)
            return pd.DatetimeIndex(dates)
        except ValueError as error:
            raise DataError(
                "data's dates are not all in one time zone. Parse them with "
                "pd.to_datetime(dates, utc=True, format='mixed')."
            ) from error


def _checked(dates: pd.DatetimeIndex, text: pd.Series) -> pd.DatetimeIndex:
    # Text without a year, such as "Jan-20", is given the year 1.
    unread = ~(dates.year >= 1000) & (text != "").to_numpy()
    if not unread.any():
        return dates
    row = int(unread.argmax())
    first_date = int(dates.notna().argmax())
    if text[unread].iloc[:200].str.contains("[;\t]").any():
        cure = SEPARATOR_CURE
    elif row < first_date:
        cure = (
            f"The first {first_date} rows look like header rows: skip them with "
            f"read_csv's skiprows, as in skiprows={first_date}."
        )
    elif unread[row:].all() and row:
        cure = f"It looks like a footer: give read_csv skipfooter={len(text) - row}."
    else:
        cure = (
            "Mend it, or parse the dates with pd.to_datetime(dates, format=...). If "
            "the rows are undated and in time order, pass data.to_numpy()."
        )
    raise DataError(
        f"data has the label {quoted(text.iloc[row])} in row {row}, where a date is "
        f"needed ({unread.sum():,} such rows). {cure}"
    )
