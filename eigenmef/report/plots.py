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

from eigenmef._types import FloatArray
from eigenmef.report.panels import (
    GUIDE_LINE,
    MOST_DOTS,
    axis_times,
    label_panel,
    new_figure,
    plot_autocorrelations,
    plot_in_time,
    plot_quantiles,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SMALLEST_PVALUE = 1e-16
_BAND: dict[str, Any] = {"color": "C0", "linewidth": 0}


def series_with_jumps(series: pd.Series, jumps: pd.DataFrame) -> Figure:
    """The series, with a ring on each row whose label is in ``jumps.index``."""
    figure, (axes,) = new_figure(8, 4)
    plot_in_time(axes, series)
    marked = series[series.index.isin(jumps.index)]
    ring: dict[str, Any] = {"markerfacecolor": "none", "markersize": 5}
    label = f"Jumps ({len(marked)})"
    axes.plot(axis_times(marked.index), marked.to_numpy(), "C3o", label=label, **ring)
    label_panel(axes, "Detected jumps", y=series.name)
    return figure


def pvalue_by_bandwidth(diagnostics: pd.DataFrame) -> Figure:
    """The column ``pvalue`` against the column ``h``, on logarithmic axes."""
    figure, (axes,) = new_figure(6, 4)
    ordered = diagnostics.sort_values("h")
    widths, pvalues = ordered["h"].to_numpy(float), ordered["pvalue"].to_numpy(float)
    shown = np.maximum(pvalues, SMALLEST_PVALUE)
    off_scale = pvalues < SMALLEST_PVALUE
    axes.loglog(widths, shown, "o-", markevery=list(~off_scale))
    if off_scale.any():
        label = f"Below {SMALLEST_PVALUE:g}"
        axes.plot(widths[off_scale], shown[off_scale], "C0v", label=label)
    axes.axhline(0.05, label="5% level", **GUIDE_LINE)
    axes.set_ylim(np.nanmin([*shown, 0.01]) / 3, 1.5)
    axes.set_xticks(widths, [f"{width:.3g}" for width in widths])
    axes.set_xticks([], minor=True)
    label_panel(axes, "p-value by bandwidth", "Bandwidth", "p-value")
    return figure


def residual_diagnostics(
    standardized: pd.Series | pd.DataFrame, states: ArrayLike
) -> Figure:
    """Residuals in time, against the normal law, by lag and by starting state.

    The columns of a frame get a row of these panels each.
    """
    frame = pd.DataFrame(standardized)
    count = frame.shape[1]
    layout = (10, 7, 2, 2) if count == 1 else (14, 2.8 * count, count, 4)
    figure, panels = new_figure(*layout)
    if count > 1:
        # Measuring the labels of so many panels would take most of the time.
        figure.set_layout_engine(None)
        edge = 0.25 / count
        figure.subplots_adjust(0.06, edge, 0.99, 1 - edge / 2, wspace=0.25, hspace=0.55)
    starts = np.asarray(states, float).reshape(len(frame), count)
    for k, (name, series) in enumerate(frame.items()):
        in_time, quantiles, lags, sizes = panels[4 * k : 4 * k + 4]
        kept = np.isfinite(series.to_numpy(float))
        residuals = series.to_numpy(float)[kept]
        plot_in_time(in_time, series, linewidth=0.5)
        label_panel(in_time, "Standardized residuals", y=name if count > 1 else None)
        in_time.tick_params("x", labelrotation=45 * (count > 1))
        plot_quantiles(quantiles, residuals)
        plot_autocorrelations(lags, residuals)
        _plot_sizes(sizes, residuals, starts[kept, k])
    for axes in panels[4:]:
        axes.legend_ = None
    return figure


def forecast_fan(
    history: pd.Series | pd.DataFrame,
    mean: pd.Series | pd.DataFrame,
    bands: Mapping[float, tuple[Any, Any]],
) -> Figure:
    """The history, then the mean inside ``bands``: ``{0.95: (lower, upper), ...}``.

    The columns of frames get a panel each.
    """
    if isinstance(history, pd.Series):
        figure, (axes,) = new_figure(8, 4)
        _plot_fan(axes, history, mean, bands)
        label_panel(axes, "Forecast", y=history.name)
        return figure
    count = history.shape[1]
    figure, panels = new_figure(8, 1 + 2 * count, count)
    for k, (name, series) in enumerate(history.items()):
        own = {level: (low[name], high[name]) for level, (low, high) in bands.items()}
        _plot_fan(panels[k], series.dropna(), mean[name], own)
        label_panel(panels[k], "" if k else "Forecast", y=name, legend=not k)
    return figure


def _plot_fan(
    axes: Axes,
    history: pd.Series,
    mean: pd.Series,
    bands: Mapping[float, tuple[ArrayLike, ArrayLike]],
) -> None:
    plot_in_time(axes, history, color="0.2", label="Observed")
    times = np.concatenate([axis_times(history.index[-1:]), axis_times(mean.index)])

    def from_last_row(path: ArrayLike) -> FloatArray:
        return np.concatenate([history.to_numpy(float)[-1:], np.asarray(path, float)])

    axes.plot(times, from_last_row(mean), "C0", label="Mean")
    for depth, level in enumerate(sorted(bands, reverse=True), 1):
        lower, upper = map(from_last_row, bands[level])
        shade, label = 0.45 * depth / (len(bands) + 1), f"{_percent(level)} interval"
        axes.fill_between(times, lower, upper, alpha=shade, label=label, **_BAND)


def _plot_sizes(axes: Axes, residuals: FloatArray, states: FloatArray) -> None:
    stride = 1 + len(residuals) // (2 * MOST_DOTS)
    dots: dict[str, Any] = {"markersize": 3, "alpha": 0.3, "markeredgewidth": 0}
    axes.plot(states[::stride], np.abs(residuals[::stride]), "o", **dots)
    groups = np.array_split(np.argsort(states), np.clip(len(states) // 20, 1, 20))
    centres = [states[group].mean() for group in groups]
    spreads = [np.sqrt(np.mean(residuals[group] ** 2)) for group in groups]
    axes.plot(centres, spreads, "C3.-", label="Root mean square")
    axes.axhline(1, label="Under the model", **GUIDE_LINE)
    label_panel(axes, "Size against state", "State", "Absolute residual")


def _percent(level: float) -> str:
    return f"{100 * level:g}%"
