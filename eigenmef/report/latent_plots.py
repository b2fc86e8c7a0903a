"""Figures of what a filter infers: jumps, and the volatility."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from eigenmef.report.panels import GUIDE_LINE, label_panel, new_figure, plot_in_time

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def jump_panels(series: pd.Series, probability: pd.Series) -> Figure:
    """The series with a ring on each row that more likely than not jumped."""
    figure, (levels, chances) = new_figure(8, 5.5, rows=2)
    likely = series[series.index.isin(probability.index[probability > 0.5])]
    plot_in_time(levels, series, color="0.2")
    ring = {"linestyle": "", "marker": "o", "markerfacecolor": "none", "markersize": 5}
    label = f"Probability over 1/2 ({len(likely)})"
    plot_in_time(levels, likely, color="C3", label=label, **ring)
    label_panel(levels, "Likely jumps", y=series.name)
    plot_in_time(chances, probability, linewidth=0.6)
    chances.set(ylim=(0, 1.02), xlim=levels.get_xlim())
    label_panel(chances, "Probability of a jump")
    return figure


def spot_volatility(volatility: pd.DataFrame, eps: float) -> Figure:
    figure, (axes,) = new_figure(8, 4)
    plot_in_time(axes, volatility["filtered"], color="C0", alpha=0.45, label="Filtered")
    plot_in_time(axes, volatility["smoothed"], color="0.1", label="Smoothed")
    axes.axhline(eps, label="Long-run level, eps", **GUIDE_LINE)
    axes.set_ylim(bottom=0)
    label_panel(axes, "Spot volatility", y="eps sqrt(V)")
    return figure
