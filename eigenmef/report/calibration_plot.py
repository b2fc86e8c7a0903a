"""A backtest's figure, from plain arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from eigenmef._types import FloatArray
from eigenmef.report.panels import (
    GUIDE_LINE,
    MOST_DOTS,
    label_panel,
    new_figure,
    plot_in_time,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BINS = 20


def calibration(
    errors: pd.Series,
    lower: pd.Series,
    upper: pd.Series,
    pit: FloatArray,
    band: str,
    overlap: int,
) -> Figure:
    """``overlap`` neighbouring values of ``pit`` are worth at least one on its own."""
    figure, (in_time, histogram, tails) = new_figure(13, 3.8, columns=3)
    in_time.get_gridspec().set_width_ratios([3, 2, 2])  # type: ignore[union-attr]
    plot_in_time(in_time, errors, linewidth=0.4)
    plot_in_time(in_time, lower, color="0.2", label=band)
    plot_in_time(in_time, upper, color="0.2")
    missed = errors[(errors < lower) | (errors > upper)]
    plot_in_time(in_time, missed, color="C3", linestyle="", marker=".", markersize=2)
    label_panel(in_time, f"Forecast errors of {errors.name}", y="Observed less mean")

    reach = ndtri(0.975) * np.sqrt((_BINS - 1) * overlap / len(pit))
    limits = "95% limits if calibrated"
    histogram.axhspan(max(1 - reach, 0), 1 + reach, color="0.87", label=limits)
    histogram.hist(
        pit, _BINS, range=(0, 1), density=True, histtype="step", linewidth=1.5
    )
    histogram.set_ylim(top=1.2 * histogram.get_ylim()[1])
    label_panel(histogram, "Probability integral transform", "pit", "Density")

    # Even on the normal scale, so that thinning spares the tails.
    places = (np.arange(len(pit)) + 0.5) / len(pit)
    normal = ndtri(places)
    shown = np.unique(
        normal.searchsorted(np.linspace(normal[0], normal[-1], MOST_DOTS))
    )
    scores = ndtri(np.sort(pit)[shown].clip(2**-53, 1 - 2**-53))
    tails.plot(normal[shown], scores, ".", markersize=3)
    tails.axline((0, 0), slope=1, **GUIDE_LINE)
    label_panel(tails, "Tails", "Normal quantile", "Normal score of pit, within ±8.2")
    return figure
