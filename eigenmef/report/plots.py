"""Figures from plain arrays and Series.

Each function returns a pyplot figure, so ``plt.show()``, ``savefig`` and notebooks
all work. matplotlib is imported on first use.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from eigenmef._types import FloatArray
from eigenmef.report.cells import as_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_DOTS = 5000
SMALLEST_PVALUE = 1e-16
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
_GUIDE: dict[str, Any] = {"color": "0.35", "linewidth": 0.8, "linestyle": "--"}
_BAND: dict[str, Any] = {"color": "C0", "linewidth": 0}


def series_with_jumps(series: pd.Series, jumps: pd.DataFrame) -> Figure:
    """The series, with a ring on each row whose label is in ``jumps.index``."""
    figure, (axes,) = _figure(8, 4)
    _plot_in_time(axes, series)
    marked = series[series.index.isin(jumps.index)]
    ring: dict[str, Any] = {"markerfacecolor": "none", "markersize": 5}
    label = f"Jumps ({len(marked)})"
    axes.plot(_times(marked.index), marked.to_numpy(), "C3o", label=label, **ring)
    _label(axes, "Detected jumps", y=series.name)
    return figure


def pvalue_by_bandwidth(diagnostics: pd.DataFrame) -> Figure:
    """The column ``pvalue`` against the column ``h``, on logarithmic axes."""
    figure, (axes,) = _figure(6, 4)
    ordered = diagnostics.sort_values("h")
    widths, pvalues = ordered["h"].to_numpy(float), ordered["pvalue"].to_numpy(float)
    shown = np.maximum(pvalues, SMALLEST_PVALUE)
    off_scale = pvalues < SMALLEST_PVALUE
    axes.loglog(widths, shown, "o-", markevery=list(~off_scale))
    if off_scale.any():
        label = f"Below {SMALLEST_PVALUE:g}"
        axes.plot(widths[off_scale], shown[off_scale], "C0v", label=label)
    axes.axhline(0.05, label="5% level", **_GUIDE)
    axes.set_ylim(np.nanmin([*shown, 0.01]) / 3, 1.5)
    axes.set_xticks(widths, [f"{width:.3g}" for width in widths])
    axes.set_xticks([], minor=True)
    _label(axes, "p-value by bandwidth", "Bandwidth", "p-value")
    return figure


def kernel_curves(
    curves: Mapping[str, pd.DataFrame], level: float, name: str, model_name: str = ""
) -> Figure:
    """A panel for each titled frame of ``estimate``, ``lower`` and ``upper`` by state.

    A frame's column ``model``, if it has one, is drawn over the band.
    """
    figure, panels = _figure(3.8 * len(curves), 3.8, columns=len(curves))
    for axes, (title, curve) in zip(panels, curves.items(), strict=True):
        states = curve.index.to_numpy(float)
        axes.plot(states, curve["estimate"], label="Kernel estimate")
        band = f"{_percent(level)} pointwise band"
        axes.fill_between(
            states, curve["lower"], curve["upper"], alpha=0.2, label=band, **_BAND
        )
        if "model" in curve:
            label = f"Fitted {as_label(model_name) or 'model'}"
            axes.plot(states, curve["model"], "C3--", label=label)
        if curve["lower"].min() < 0 < curve["upper"].max():
            axes.axhline(0, color="0.35", linewidth=0.5)
        _keep_in_view(axes, curve.drop(columns=["lower", "upper"]).to_numpy(float))
        _label(axes, title, x=name, legend=axes is panels[0])
    return figure


def residual_diagnostics(standardized: pd.Series, states: ArrayLike) -> Figure:
    """Residuals in time, against the normal law, by lag and by starting state."""
    figure, (in_time, quantiles, lags, sizes) = _figure(10, 7, rows=2, columns=2)
    kept = np.isfinite(standardized.to_numpy(float))
    residuals = standardized.to_numpy(float)[kept]
    _plot_in_time(in_time, standardized, linewidth=0.5)
    _label(in_time, "Standardized residuals")
    _plot_quantiles(quantiles, residuals)
    _plot_autocorrelations(lags, residuals)
    _plot_sizes(sizes, residuals, np.asarray(states, float)[kept])
    return figure


def forecast_fan(
    history: pd.Series,
    mean: pd.Series,
    bands: Mapping[float, tuple[ArrayLike, ArrayLike]],
) -> Figure:
    """The history, then the mean inside ``bands``: ``{0.95: (lower, upper), ...}``."""
    figure, (axes,) = _figure(8, 4)
    _plot_in_time(axes, history, color="0.2", label="Observed")
    times = np.concatenate([_times(history.index[-1:]), _times(mean.index)])

    def from_last_row(path: ArrayLike) -> FloatArray:
        return np.concatenate([history.to_numpy(float)[-1:], np.asarray(path, float)])

    axes.plot(times, from_last_row(mean), "C0", label="Mean")
    for depth, level in enumerate(sorted(bands, reverse=True), 1):
        lower, upper = map(from_last_row, bands[level])
        shade, label = 0.45 * depth / (len(bands) + 1), f"{_percent(level)} interval"
        axes.fill_between(times, lower, upper, alpha=shade, label=label, **_BAND)
    _label(axes, "Forecast", y=history.name)
    return figure


def _keep_in_view(axes: Axes, curves: FloatArray) -> None:
    """Crop a band so wide in one tail that it would flatten the curves."""
    low, high = np.nanmin(curves), np.nanmax(curves)
    room = 2 * max(abs(low), abs(high))
    bottom, top = axes.dataLim.intervaly
    if room and (bottom < low - room or top > high + room):
        axes.set_ylim(max(bottom, low - room), min(top, high + room))


def _plot_quantiles(axes: Axes, residuals: FloatArray) -> None:
    count = len(residuals)
    ranks = np.arange(count)
    if count > MOST_DOTS:
        # Spaced geometrically from each end, so that every extreme is kept.
        low = np.geomspace(1, count / 2, MOST_DOTS // 2).astype(int) - 1
        ranks = np.union1d(low, count - 1 - low)
    normal = ndtri((ranks + 0.5) / count)
    axes.plot(normal, np.sort(residuals)[ranks], ".", markersize=4)
    axes.axline((0, 0), slope=1, **_GUIDE)
    _label(axes, "Normal Q-Q", "Normal quantile", "Residual quantile")


def _plot_autocorrelations(axes: Axes, residuals: FloatArray) -> None:
    from statsmodels.tsa.stattools import acf

    lags = np.arange(1, min(20, len(residuals) // 2) + 1)
    for shift, label, values in (
        (-0.2, "Residuals", residuals),
        (0.2, "Their absolute values", np.abs(residuals)),
    ):
        if np.ptp(values) > 0:
            axes.bar(lags + shift, acf(values, nlags=len(lags))[1:], 0.4, label=label)
    limit = ndtri(0.975) / np.sqrt(len(residuals))
    axes.axhline(limit, label="95% limits", **_GUIDE)
    axes.axhline(-limit, **_GUIDE)
    axes.locator_params("x", integer=True)
    _label(axes, "Autocorrelation", "Lag")


def _plot_sizes(axes: Axes, residuals: FloatArray, states: FloatArray) -> None:
    stride = 1 + len(residuals) // (2 * MOST_DOTS)
    dots: dict[str, Any] = {"markersize": 3, "alpha": 0.3, "markeredgewidth": 0}
    axes.plot(states[::stride], np.abs(residuals[::stride]), "o", **dots)
    groups = np.array_split(np.argsort(states), np.clip(len(states) // 20, 1, 20))
    centres = [states[group].mean() for group in groups]
    spreads = [np.sqrt(np.mean(residuals[group] ** 2)) for group in groups]
    axes.plot(centres, spreads, "C3.-", label="Root mean square")
    axes.axhline(1, label="Under the model", **_GUIDE)
    _label(axes, "Size against state", "State", "Absolute residual")


def _figure(
    width: float, height: float, rows: int = 1, columns: int = 1
) -> tuple[Figure, list[Axes]]:
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(
        rows, columns, figsize=(width, height), layout="constrained", squeeze=False
    )
    return figure, list(panels.flat)


def _times(index: pd.Index) -> np.ndarray:
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None).to_numpy()
    if isinstance(index, pd.TimedeltaIndex):
        return index.total_seconds().to_numpy()
    return index.to_numpy()


def _plot_in_time(axes: Axes, series: pd.Series, **style: Any) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    times = _times(series.index)
    style.setdefault("linewidth", 0.8)
    axes.plot(times, series.to_numpy(float), **style)
    if times.dtype.kind == "M":
        locator = AutoDateLocator()
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _label(
    axes: Axes, title: str, x: Any = None, y: Any = None, legend: bool = True
) -> None:
    axes.set_title(title, **_AS_TYPED)
    axes.set_xlabel("" if x is None else as_label(x), **_AS_TYPED)
    axes.set_ylabel("" if y is None else as_label(y), **_AS_TYPED)
    if legend and axes.get_legend_handles_labels()[0]:
        # Naming the default stops matplotlib's warning that the search is slow.
        for text in axes.legend(loc="best", fontsize="small").get_texts():
            text.set(**_AS_TYPED)


def _percent(level: float) -> str:
    return f"{100 * level:g}%"
