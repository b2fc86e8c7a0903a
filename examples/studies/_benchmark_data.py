"""The benchmark's series: dated simulations, and the ECB's exchange rates."""

from functools import cache
from typing import Any, NamedTuple

import currency_converter
import numpy as np
import pandas as pd

from eigenmef import models

DT = 1 / 252
CIR_POINT, WELL_POINT = (0.6, 0.09, 0.06), (1.0, 1.0, 0.7)
TYPED_WELL = models.Diffusion(lambda x, a, b: a * x - b * x**3)
TYPED_CIR = models.Diffusion(
    lambda x, kappa, mu: kappa * (mu - x), lambda x: np.sqrt(x)
)
SEASONAL = models.Diffusion(
    lambda x, t, kappa, mu, swing: kappa * (mu + swing * np.sin(2 * np.pi * t) - x)
)
VAN_DER_POL = models.System(
    lambda x, y, a: (y, a * (1 - x**2) * y - x), states=["x", "y"]
)
VAN_DER_POL_STEP = 0.1
LOGNORMAL = models.StochasticVolatility(models.GeometricBrownianMotion())

# With this drift a price stays within a float's range for a million days.
PRICE = {"mu": 0.02, "eps": 0.2}
JUMPS = {"intensity": 12, "jump_mean": 0, "jump_sd": 0.04}
TWO_SIDED = {"intensity": 25, "p_up": 0.5, "mean_up": 0.03, "mean_down": 0.03}
VARIANCE = {"vol_kappa": 3, "vol_eps": 1.8, "rho": -0.5}
KRONE = "NOK / GBP"
CURRENCIES = ["NOK", "SEK", "GBP", "USD", "JPY", "CHF", "AUD", "CAD", "NZD", "PLN"]


class Design(NamedTuple):
    """``real`` is an expression in the ECB's columns, or a list of them."""

    model: Any
    truth: Any
    x0: Any
    real: str | list[str] | None = None
    #: The deviation of the errors of measurement.
    noise: float = 0.0
    #: Dates are weekdays at `DT`, and every day otherwise. A System has its own clock.
    dt: float = DT


def linear_system(size: int) -> Design:
    rates = 4 * np.eye(size) - 2 * np.eye(size, k=1)
    truth = {"K": rates, "mu": np.zeros(size), "S": 0.3 + np.eye(size)}
    names = CURRENCIES[:size]
    return Design(models.MultivariateOU(), truth, dict.fromkeys(names, 0), names)


DESIGNS = {
    "CIR": Design(models.CIR(), CIR_POINT, CIR_POINT[1], KRONE),
    "well": Design(models.DoubleWell(), WELL_POINT, 1),
    "noisy": Design(models.Vasicek(), (10, 2, 1), 2, KRONE, noise=0.04),
    "Merton": Design(models.Merton(), PRICE | JUMPS, 1, KRONE),
    "Kou": Design(models.Kou(), PRICE | TWO_SIDED, 1, KRONE),
    "Heston": Design(models.Heston(), PRICE | VARIANCE, 1, KRONE),
    "lognormal": Design(LOGNORMAL, PRICE | VARIANCE, 1, KRONE),
    "Bates": Design(models.Bates(), PRICE | VARIANCE | JUMPS, 1, KRONE),
    "two series": linear_system(2),
    "ten series": linear_system(10),
    "Van der Pol": Design(
        VAN_DER_POL, {"a": 1, "eps": 0.3}, [2, 0], dt=VAN_DER_POL_STEP
    ),
    "seasonal": Design(SEASONAL, (60, 10, 8, 30), 10, dt=1 / 365.2425),
}


@cache
def simulated(kind: str, rows: int) -> Any:
    design = DESIGNS[kind]
    path = design.model.simulate(
        design.truth, x0=design.x0, nobs=rows - 1, dt=design.dt, rng=1
    )
    if design.model is VAN_DER_POL:
        return path
    path += design.noise * np.random.default_rng(2).normal(size=path.shape)
    week = "1111100" if design.dt == DT else "1111111"
    days = np.busday_offset("2001-01-01", np.arange(rows), weekmask=week)
    return path.set_axis(pd.DatetimeIndex(days.astype("datetime64[s]")))


@cache
def per_euro() -> pd.DataFrame:
    file = currency_converter.CURRENCY_FILE
    rates = pd.read_csv(file, index_col=0, parse_dates=True)
    return rates.sort_index().loc["1999":"2023"]


def real(kind: str, rows: int) -> Any:
    """The first rows from 1999, or None if the design has no such series."""
    columns, rates = DESIGNS[kind].real, per_euro().iloc[:rows]
    if columns is None or len(rates) < rows:
        return None
    return rates.eval(columns) if isinstance(columns, str) else np.log(rates[columns])
