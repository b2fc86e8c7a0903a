"""The summary of a kernel fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.nonparametric.reversion import Reversion
from eigenmef.report import Summary, Table
from eigenmef.report.cells import show

if TYPE_CHECKING:
    from eigenmef.nonparametric.kernel_results import KernelDiffusionResults

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
NOTABLE_DRIFT_SHARE = 0.1


def summarize(
    results: KernelDiffusionResults,
    states: FloatArray,
    bands: Mapping[str, FloatArray],
    reversion: Reversion | None,
) -> Summary:
    """``bands`` holds each curve's rows of estimate, lower and upper at ``states``."""
    sample, drift, volatility = results.sample, bands["drift"], bands["volatility"][0]
    return Summary(
        "Kernel Diffusion Estimates",
        ["dX = drift(X) dt + volatility(X) dW, with no model for either function"],
        [
            *sample.facts(),
            ("Kernel", "normal"),
            ("Bandwidth", results.bandwidth),
            ("Bandwidth rule", "given" if results.bandwidth_was_given else "plug-in"),
        ],
        [_table(curve, states, band) for curve, band in bands.items()],
        _verdict(drift, volatility),
        [*sample.notes(), *_cautions(reversion, drift[0], volatility, sample.dt)],
    )


def _table(curve: str, states: FloatArray, band: FloatArray) -> Table:
    labels = [f"{quantile:.0%}" for quantile in QUANTILES]
    rows = np.column_stack([states, *band]).tolist()
    return Table(["state", curve, "[0.025", "0.975]"], labels, rows, corner="quantile")


def _verdict(drift_band: FloatArray, volatility: FloatArray) -> str:
    _, lower, upper = drift_band
    clear = int(((lower > 0) | (upper < 0)).sum())
    low, high = (show(float(v)) for v in np.sort(volatility)[[0, -1]])
    return (
        f"At these {len(lower)} states the volatility runs from {low} to {high}, and "
        f"the drift's band excludes zero at {clear or 'none'} of them."
    )


def _cautions(
    reversion: Reversion | None, drift: FloatArray, volatility: FloatArray, dt: float
) -> list[str]:
    notes = [
        "Bands are pointwise, and allow for volatility that clusters in time. Jumps "
        "that were not left out count as volatility."
    ]
    if reversion:
        mended = " The volatility's band allows for that." if reversion.has_rate else ""
        notes.append(
            f"One step undoes {reversion.share:.0%} of the distance to the mean. At "
            "such long steps the curves describe one-step moves, and understate the "
            f"instantaneous drift and volatility.{mended}"
        )
    if (drift**2 * dt > NOTABLE_DRIFT_SHARE * volatility**2).any():
        notes.append(
            "At some states the drift makes over a tenth of the squared moves, which "
            "overstates the volatility there."
        )
    return notes
