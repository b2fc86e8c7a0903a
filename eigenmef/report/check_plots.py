"""Figures for the checks of a fitted model, from plain arrays and Series."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from eigenmef._types import FloatArray
from eigenmef.report.cells import as_label, show
from eigenmef.report.panels import (
    GUIDE_LINE,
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


def specification_panels(
    scores: FloatArray, states: FloatArray, name: str, pvalues: Mapping[str, float]
) -> Figure:
    """The scores' mean and size by state, their quantiles and their autocorrelation.

    ``pvalues`` gives the four panels their titles, in that order.
    """
    figure, panels = new_figure(10, 7, rows=2, columns=2)
    groups = np.array_split(np.argsort(states), np.clip(len(states) // 25, 2, 15))
    centres = np.array([states[group].mean() for group in groups])
    reach = ndtri(0.975) / np.sqrt([len(group) for group in groups])
    means = np.array([scores[group].mean() for group in groups])
    sizes = np.array([np.sqrt(np.mean(scores[group] ** 2)) for group in groups])
    spreads = np.array([np.std(scores[group] ** 2) for group in groups])
    _plot_groups(panels[0], centres, means, reach * sizes, 0)
    _plot_groups(panels[1], centres, sizes, reach * spreads / (2 * sizes + 1e-100), 1)
    label_panel(panels[0], "", name, "Mean shock")
    label_panel(panels[1], "", name, "Root mean square shock", legend=False)
    plot_quantiles(panels[2], scores)
    plot_autocorrelations(panels[3], scores)
    for axes, (title, pvalue) in zip(panels, pvalues.items(), strict=True):
        axes.set_title(f"{title.capitalize()}: p = {show(pvalue, 'p-value')}")
    return figure


def break_panels(
    series: pd.Series,
    row: int | None,
    paths: pd.DataFrame,
    critical_values: Mapping[str, float],
) -> Figure:
    """The series, marked at ``row``, over a panel for each column of ``paths``."""
    figure, (top, *panels) = new_figure(8, 2.8 + 2 * paths.shape[1], 1 + paths.shape[1])
    plot_in_time(top, series, color="0.2")
    if row is not None:
        label = f"Break at {as_label(series.index[row])}"
        top.axvline(axis_times(series.index[[row]])[0], color="C3", label=label)
    label_panel(top, "Break test", y=series.name)
    for axes, name in zip(panels, paths, strict=True):
        plot_in_time(axes, paths[name], linewidth=1.5)
        axes.axhline(critical_values[name], label="5% critical value", **GUIDE_LINE)
        axes.set(xlim=top.get_xlim(), ylim=(0, None))
        label_panel(axes, name.capitalize(), y="Statistic", legend=axes is panels[0])
    return figure


def _plot_groups(
    axes: Axes, states: FloatArray, values: FloatArray, reach: FloatArray, null: float
) -> None:
    axes.errorbar(states, values, reach, fmt="o", markersize=4, label="95% interval")
    axes.axhline(null, label="Under the model", **GUIDE_LINE)
