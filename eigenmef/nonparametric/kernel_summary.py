"""The summary of a kernel fit."""

from collections.abc import Callable

import numpy as np

from eigenmef._types import FloatArray
from eigenmef.report import Summary, Table
from eigenmef.report.cells import show
from eigenmef.sample import Sample

QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
NOTABLE_REVERSION = 0.05
NOTABLE_DRIFT_SHARE = 0.1


def summarize(
    sample: Sample,
    bandwidth: float,
    was_given: bool,
    band: Callable[[str, FloatArray, float], FloatArray],
) -> Summary:
    states = np.quantile(sample.start, QUANTILES, method="nearest")
    drift, volatility, density = (
        band(curve, states, 0.05) for curve in ("drift", "volatility", "density")
    )
    return Summary(
        "Kernel Diffusion Estimates",
        ["dX = drift(X) dt + volatility(X) dW, with no model for either function"],
        [
            *sample.facts(),
            ("Kernel", "normal"),
            ("Bandwidth", bandwidth),
            ("Bandwidth rule", "given" if was_given else "plug-in"),
        ],
        [
            _table("drift", states, drift),
            _table("volatility", states, volatility),
            _table("density", states, density),
        ],
        _verdict(drift, volatility[0]),
        [*sample.notes(), *_cautions(sample, drift[0], volatility[0])],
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


def _cautions(sample: Sample, drift: FloatArray, volatility: FloatArray) -> list[str]:
    notes = [
        "Bands are pointwise, and allow for volatility that clusters in time. Jumps "
        "that were not left out count as volatility."
    ]
    moves = sample.end - sample.start
    centred = sample.start - sample.start.mean()
    pull, spread = -(centred @ (moves - moves.mean())), centred @ centred
    if pull > NOTABLE_REVERSION * spread:
        notes.append(
            f"One step undoes {pull / spread:.0%} of the distance to the mean. At such "
            "long steps the curves describe one-step moves, and understate the "
            "instantaneous drift and volatility."
        )
    drift_part = drift**2 * sample.dt
    if (drift_part > NOTABLE_DRIFT_SHARE * volatility**2).any():
        notes.append(
            "At some states the drift makes over a tenth of the squared moves, which "
            "overstates the volatility there."
        )
    return notes
