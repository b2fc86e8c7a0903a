"""Find the columns of levels, and their labels, in what the user passed."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eigenmef.exceptions import DataError
from eigenmef.sample.calendars import spread_sample
from eigenmef.sample.codes import coded_dates
from eigenmef.sample.dates import DATE_LIKE, read_labels
from eigenmef.sample.labels import quoted
from eigenmef.sample.numbers import SEPARATOR_CURE, clean_text

_UNNAMED = "x"
_WHOLE_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+[ T\d:.]*")


class Columns(NamedTuple):
    """Columns of levels and their labels; none is read or copied yet."""

    levels: list[Any]
    names: list[Any]
    labels: pd.Index
    # The name of the column that gave the labels, if the index did not.
    date_column: Any = None


def unpack(data: Any, several: bool) -> Columns:
    """The columns in ``data``, of which there may be ``several`` or only one."""
    if not isinstance(data, pd.Series):
        data = _as_pandas(data)
    if isinstance(data, np.ndarray):
        return Columns([data], [_UNNAMED], pd.RangeIndex(len(data)))
    index = data.index
    refuse_lost_header(index.name)
    if isinstance(data, pd.Series):
        if data.dtype.kind == "f" or not _is_inverted(data):
            name = data.name
            return Columns([data], [_UNNAMED if name is None else name], index)
        data = data.to_frame()
    found = _split(data, keep_empty=False)
    if len(found.levels) > 1 and (not several or _misread_cure(found)):
        raise _columns_error(found)
    return found


def matching_columns(
    names: Sequence[str], states: Sequence[str]
) -> tuple[list[int], tuple[str, ...]]:
    """Each state's column, by name or else by position, and what it is then called."""
    if all(names.count(state) == 1 for state in states):
        return [names.index(state) for state in states], tuple(states)
    folded, wanted = ([name.casefold() for name in each] for each in (names, states))
    if all(folded.count(state) == wanted.count(state) == 1 for state in wanted):
        return [folded.index(state) for state in wanted], tuple(states)
    is_crossed = any(
        name in states and name != state
        for name, state in zip(names, states, strict=False)
    )
    if len(names) != len(states) or is_crossed:
        raise DataError(
            f"data has the columns {list(names[:50])}, and one is needed for each of "
            f"{list(states)}. Select them, and name them so, as in "
            f"`data.set_axis({list(states)}, axis=1)`."
        )
    places = list(range(len(names)))
    is_unnamed = list(names) in ([_UNNAMED], list(map(str, places)))
    return places, tuple(states if is_unnamed else names)


def as_panel(data: Any) -> pd.DataFrame:
    """A frame with a column of levels for each series, and its labels read.

    Examples
    --------
    >>> panel = as_panel({"day": ["2024-07-01", "2024-07-02"], "a": [1, 2]})
    >>> list(panel.columns), panel.index[0].year
    (['a'], 2024)
    """
    frame = pd.DataFrame(_as_pandas(data))
    refuse_lost_header(frame.index.name)
    found = _split(frame, keep_empty=True)
    levels = frame.loc[:, frame.columns.isin(found.names)]
    return levels.set_axis(read_labels(found.labels, found.levels[0]))


def _as_pandas(data: Any) -> Any:
    """A Series, a frame or a vector."""
    if isinstance(data, pd.Series | pd.DataFrame):
        return data
    if isinstance(data, dict):
        try:
            has_columns = any(np.ndim(each) for each in data.values())
            return pd.DataFrame(data) if has_columns else pd.Series(data)
        except ValueError as error:
            raise DataError(
                f"data cannot be read as a table ({error}). Pass a DataFrame with a "
                "column for each series."
            ) from error
    if not isinstance(data, np.ndarray | list | tuple):
        import narwhals.stable.v1 as narwhals

        held = narwhals.from_native(data, pass_through=True, allow_series=True)
        if isinstance(held, narwhals.Series):
            return _from_arrow(held)
        if isinstance(held, narwhals.DataFrame | narwhals.LazyFrame):
            frame = held.lazy().collect()
            return pd.DataFrame(
                {name: _from_arrow(frame[name]) for name in frame.columns}
            )
    return _as_array(data)


def _from_arrow(column: Any) -> pd.Series:
    """A narwhals series by way of numpy, since polars' to_pandas needs pyarrow."""
    series = pd.Series(column.to_numpy(), name=column.name or None)
    zone = getattr(column.dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series


def _as_array(data: Any) -> np.ndarray | pd.DataFrame:
    if isinstance(data, str | bytes | os.PathLike):
        raise DataError(
            f"data is the text {quoted(data)}; a series is needed. To use a file, pass "
            "`pd.read_csv(data, index_col=0, parse_dates=True)`."
        )
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "fiu":
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError(
            "data has rows of different lengths; one number a row is needed."
        ) from error
    if array.ndim == 0:
        raise DataError(
            f"data is of type {type(data).__name__}; a Series, a frame, an "
            "array or a list of levels is needed."
        )
    if array.size in (0, max(array.shape)):
        return array.reshape(-1)
    if array.ndim > 2:
        raise DataError(
            f"data has shape {array.shape}; a row for each time and a column for each "
            "series is needed."
        )
    return pd.DataFrame(array)


def _split(frame: pd.DataFrame, keep_empty: bool) -> Columns:
    columns = [column for _, column in frame.items()]
    if len(columns) == 1 and _is_inverted(columns[0]):
        levels, dates = frame.index, columns[0]
        name = _UNNAMED if levels.name is None else levels.name
        return Columns([levels.to_series()], [name], pd.Index(dates), dates.name)
    dated = []
    if len(columns) > 1:
        # A trailing comma in a file leaves a column with nothing in it.
        columns = [column for column in columns if keep_empty or column.notna().any()]
        dated = [column for column in columns if _holds_dates(column)]
    found = [c for c in columns if not any(c is each for each in dated)]
    if not found or (keep_empty and not len(frame)):
        raise DataError(
            f"data is a frame of shape {frame.shape} with no values. Check the dates "
            f"and columns selected. {SEPARATOR_CURE}"
        )
    names = pd.Index([column.name for column in found], tupleize_cols=False).tolist()
    is_timed = frame.index.dtype.kind in "Mm" or isinstance(frame.index, pd.PeriodIndex)
    if is_timed or not dated:
        return Columns(found, names, frame.index)
    if len(dated) > 1:
        raise DataError(
            f"data has {len(dated)} columns of dates "
            f"({', '.join(quoted(c.name) for c in dated[:10])}); one is needed. Choose "
            f"it, as in `data.drop(columns={[c.name for c in dated[1:]]!r})`."
        )
    refuse_lost_header(dated[0].name)
    date_column = pd.Index([dated[0].name]).tolist()[0]
    return Columns(found, names, pd.Index(dated[0]), date_column)


def _is_inverted(column: pd.Series) -> bool:
    """Whether the dates are the column, and the levels its index."""
    index = column.index
    if index.dtype.kind != "f" and (index.name is None or index.nlevels > 1):
        return False
    return _holds_dates(column) and not _holds_dates(index.to_series())


def _holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "Mm" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    if column.dtype.kind in "fiu":
        numbers = pd.Index(column.to_numpy(float, na_value=np.nan))
        if re.search("date|time", str(column.name), re.IGNORECASE):
            return read_labels(numbers, column).dtype.kind == "M"
        return coded_dates(numbers) is not None
    text = clean_text(column.iloc[spread_sample(np.arange(len(column)))])
    text = text[text != ""]
    return 2 * text.str.match(DATE_LIKE).sum() > len(text)


def _misread_cure(found: Columns) -> str:
    """The cure, if the columns show that the file was not read as it was meant."""
    if any(re.search("[;\t]", str(name)) for name in found.names):
        return SEPARATOR_CURE
    for name, column in zip(found.names, found.levels, strict=True):
        if len(column) and re.fullmatch(r"\d\d?:[\d:.]+", str(column.iloc[-1])):
            date = found.date_column
            dates = "data.index" if date is None else f"data[{date!r}]"
            return (
                "One holds the time of day. Join it to the date: "
                f"`data.set_index(pd.to_datetime({dates}.astype(str) + ' ' + "
                f"data[{name!r}].astype(str)))[{_likeliest(found)!r}]`. If the file "
                "has no header, give read_csv the columns' names."
            )
    return ""


def _likeliest(found: Columns) -> Any:
    kinds = ["fi".find(column.dtype.kind) % 3 for column in found.levels]
    return found.names[kinds.index(min(kinds))]


def _columns_error(found: Columns) -> DataError:
    example, date = _likeliest(found), found.date_column
    cure = _misread_cure(found)
    if not cure and date is not None:
        cure = f"Select one, as in `data[[{date!r}, {example!r}]]`."
    elif not cure:
        cure = (
            f"Select one, as in `pd.DataFrame(data)[{example!r}]`; if another holds "
            "the time, make it the index first with set_index."
        )
    if any(str(name).startswith("Unnamed: ") for name in found.names[1:]):
        cure += " If the file has a title above its header, give read_csv skiprows."
    return several_columns_error(found.names, cure)


def several_columns_error(names: list[Any], cure: str) -> DataError:
    listed = ", ".join(quoted(name, 120) for name in names[:50])
    return DataError(
        f"data has {len(names)} value columns ({listed}{', ...' * (len(names) > 50)}); "
        f"one is needed. {cure}"
    )


def refuse_lost_header(name: Any) -> None:
    if isinstance(name, str) and _WHOLE_DATE.fullmatch(name):
        raise DataError(
            f"data's dates are headed {quoted(name)}, which is itself a date: the "
            "file's first row was taken for a header. Give read_csv `header=None`, or "
            "the columns' names."
        )
