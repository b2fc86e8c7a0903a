"""The panels, labels and axes that the figures share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from eigenmef._types import FloatArray
from eigenmef.report.cells import as_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_DOTS = 5000
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE_LINE: dict[str, Any] = {"color": "0.35", "linewidth": 0.8, "linestyle": "--"}


def new_figure(
    width: float, height: float, rows: int = 1, columns: int = 1
) -> tuple[Figure, list[Axes]]:
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(
        rows, columns, figsize=(width, height), layout="constrained", squeeze=False
    )
    return figure, list(panels.flat)


def axis_times(index: pd.Index) -> np.ndarray:
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None).to_numpy()
    if isinstance(index, pd.TimedeltaIndex):
        return index.total_seconds().to_numpy()
    return index.to_numpy()


def plot_in_time(axes: Axes, series: pd.Series, **style: Any) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    times = axis_times(series.index)
    style.setdefault("linewidth", 0.8)
    axes.plot(times, series.to_numpy(float), **style)
    if times.dtype.kind == "M":
        locator = AutoDateLocator()
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def label_panel(
    axes: Axes, title: str, x: Any = None, y: Any = None, legend: bool = True
) -> None:
    """Set the texts and any legend; a user's name is never read as mathtext."""
    axes.set_title(title, **_AS_TYPED)
    axes.set_xlabel("" if x is None else as_label(x), **_AS_TYPED)
    axes.set_ylabel("" if y is None else as_label(y), **_AS_TYPED)
    if legend and axes.get_legend_handles_labels()[0]:
        # Naming the default stops matplotlib's warning that the search is slow.
        for text in axes.legend(loc="best", fontsize="small").get_texts():
            text.set(**_AS_TYPED)


def plot_quantiles(axes: Axes, residuals: FloatArray) -> None:
    count = len(residuals)
    ranks = np.arange(count)
    if count > MOST_DOTS:
        # Spaced geometrically from each end, so that every extreme is kept.
        low = np.geomspace(1, count / 2, MOST_DOTS // 2).astype(int) - 1
        ranks = np.union1d(low, count - 1 - low)
    normal = ndtri((ranks + 0.5) / count)
    axes.plot(normal, np.sort(residuals)[ranks], ".", markersize=4)
    axes.axline((0, 0), slope=1, **GUIDE_LINE)
    label_panel(axes, "Normal Q-Q", "Normal quantile", "Residual quantile")


def plot_autocorrelations(axes: Axes, residuals: FloatArray) -> None:
    from statsmodels.tsa.stattools import acf

    lags = np.arange(1, min(20, len(residuals) // 2) + 1)
    for shift, label, values in (
        (-0.2, "Residuals", residuals),
        (0.2, "Their absolute values", np.abs(residuals)),
    ):
        if np.ptp(values) > 0:
            axes.bar(lags + shift, acf(values, nlags=len(lags))[1:], 0.4, label=label)
    limit = ndtri(0.975) / np.sqrt(len(residuals))
    axes.axhline(limit, label="95% limits", **GUIDE_LINE)
    axes.axhline(-limit, **GUIDE_LINE)
    axes.locator_params("x", integer=True)
    label_panel(axes, "Autocorrelation", "Lag")
