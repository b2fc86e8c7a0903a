"""Simulated series for the study of the diffusion test.

A design is a function from a random generator to one series. None of them uses the
library, so the test is checked against paths that it had no hand in.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

from eigenmef._types import FloatArray, Floats

DAY = 1 / 252
DAYS = 5000
CIR_DAILY_DEVIATION = 0.06 * math.sqrt(0.09 * DAY)


def walk(moves: FloatArray) -> FloatArray:
    return np.append(0.0, moves.cumsum())


def brownian(rng: Generator, n: int = DAYS) -> FloatArray:
    return walk(rng.standard_normal(n))


def geometric(rng: Generator, sigma: float = 0.2, n: int = DAYS) -> FloatArray:
    return 100 * np.exp(
        0.05 * DAY * np.arange(n + 1) + sigma * DAY**0.5 * brownian(rng, n)
    )


def ornstein_uhlenbeck(
    rng: Generator, kappa: float, n: int = DAYS, dt: float = DAY, scale: Floats = 1.0
) -> FloatArray:
    """Exact, and with unit variance where ``scale``, the shocks' size, is one."""
    decay = math.exp(-kappa * dt)
    shocks = rng.standard_normal(n + 1) * scale
    shocks[1:] *= math.sqrt(1 - decay**2)
    return lfilter([1.0], [1.0, -decay], shocks)


def cir(
    rng: Generator,
    kappa: float = 0.6,
    mu: float = 0.09,
    sigma: float = 0.06,
    n: int = DAYS,
    dt: float = DAY,
    x0: float | None = None,
) -> FloatArray:
    """Exact, from the stationary law unless ``x0`` is given."""
    decay, dof = math.exp(-kappa * dt), 4 * kappa * mu / sigma**2
    scale = sigma**2 * (1 - decay) / (4 * kappa)
    normals = (math.sqrt(scale) * rng.standard_normal(n)).tolist()
    rests = (scale * rng.chisquare(dof - 1, n)).tolist()
    x = rng.gamma(dof / 2, 2 * mu / dof) if x0 is None else x0
    path = [x]
    for normal, rest in zip(normals, rests, strict=True):
        x = (normal + (decay * x) ** 0.5) ** 2 + rest
        path.append(x)
    return np.array(path)


def euler(
    rng: Generator,
    drift: Callable[[float], float],
    sigma: float,
    x0: float,
    n: int = DAYS,
    dt: float = DAY,
    substeps: int = 2,
) -> FloatArray:
    """A path with constant volatility; other models are transforms of one."""
    step = dt / substeps
    shocks = (sigma * math.sqrt(step) * rng.standard_normal(n * substeps)).tolist()
    path = accumulate(shocks, lambda x, shock: x + drift(x) * step + shock, initial=x0)
    return np.array(list(path)[::substeps])


def ckls(rng: Generator, sigma: float = 0.8, **grid: Any) -> FloatArray:
    """Reversion 0.6 to 0.09 with volatility ``sigma x**1.5``, through ``x**-0.5``."""
    pull = 3 * sigma**2 / 8
    roots = euler(
        rng, lambda y: 0.3 * y * (1 - 0.09 * y * y) + pull / y, sigma / 2, 3.3, **grid
    )
    return roots**-2


def double_well(
    rng: Generator, sigma: float = 0.7, x0: float = 1.0, **grid: Any
) -> FloatArray:
    return euler(rng, lambda x: x - x * x * x, sigma, x0, **grid)


def heston(
    rng: Generator, kappa: float, nu: float, rho: float = -0.5, n: int = DAYS
) -> FloatArray:
    """Unit mean variance, which is drawn exactly four times a day."""
    variance = cir(rng, kappa, 1.0, nu, 4 * n, DAY / 4, x0=1.0)
    total = (variance[1:] + variance[:-1]).reshape(n, 4).sum(axis=1) * DAY / 8
    shared = (np.diff(variance[::4]) - kappa * (DAY - total)) / nu
    own = np.sqrt((1 - rho**2) * total) * rng.standard_normal(n)
    return walk(rho * shared + own)


def paper_volatility(rng: Generator, n: int = DAYS, rate: float = 0.0) -> FloatArray:
    """Kanaya's section 6: slow stochastic volatility, and ``rate`` jumps a year."""
    variance = cir(rng, 0.01, 1.0, 0.1, n, 1 / 250, x0=1.0)
    jumps = 0.5 * rng.poisson(rate / 250, n)
    return walk(np.sqrt(variance[1:] / 250 + jumps) * rng.standard_normal(n))


def log_volatility(rng: Generator, kappa: float, spread: float) -> FloatArray:
    """The log of the volatility is Ornstein-Uhlenbeck with deviation ``spread``."""
    logs = spread * ornstein_uhlenbeck(rng, kappa, 4 * DAYS - 1, DAY / 4)
    total = np.exp(2 * logs).reshape(DAYS, 4).mean(axis=1)
    return walk(np.sqrt(total) * rng.standard_normal(DAYS))


def volatility_break(rng: Generator, factor: float, kappa: float = 0.6) -> FloatArray:
    later = np.arange(DAYS + 1) > rng.integers(DAYS // 4, 3 * DAYS // 4)
    return ornstein_uhlenbeck(rng, kappa, scale=np.where(later, factor, 1.0))


def rounded(rng: Generator, tick: float, base: Any = cir) -> FloatArray:
    return np.round(base(rng) / tick) * tick


def calm_years(rng: Generator) -> FloatArray:
    """Moves of five ticks, but of a third of a tick in the middle third."""
    scale = np.where(np.abs(np.arange(DAYS) - DAYS / 2) < DAYS / 6, 1 / 3, 5.0)
    return np.round(walk(scale * rng.standard_normal(DAYS))) / 100


def stale(rng: Generator, share: float, base: Any = cir) -> FloatArray:
    path = base(rng)
    is_fresh = rng.random(len(path)) >= share
    return path[np.maximum.accumulate(np.arange(len(path)) * is_fresh)]


def on_weekdays(path: FloatArray) -> pd.Series:
    days = np.busday_offset("2000-01-03", np.arange(len(path)))
    return pd.Series(path, pd.DatetimeIndex(days))


def forward_filled(rng: Generator, base: Any = cir) -> pd.Series:
    return on_weekdays(base(rng)).asfreq("D").ffill()


def with_holes(rng: Generator, count: int = 10, length: int = 40) -> pd.Series:
    series = on_weekdays(cir(rng))
    missing = rng.integers(1, DAYS - length, (count, 1)) + np.arange(length)
    return series[~np.isin(np.arange(len(series)), missing)]


def days_dropped(rng: Generator, share: float = 0.5) -> pd.Series:
    return on_weekdays(cir(rng))[rng.random(DAYS + 1) >= share]


def random_times(rng: Generator, noise: float = 0.0) -> pd.Series:
    steps = rng.exponential(size=DAYS)
    path = walk(np.sqrt(steps) * rng.standard_normal(DAYS))
    return pd.Series(path + noise * rng.standard_normal(DAYS + 1), walk(steps * DAY))


def intraday(
    rng: Generator,
    days: int = 64,
    bars: int = 78,
    smile: float = 0.0,
    news: float = 1.0,
    spread: float = 0.0,
    day_effect: float = 0.0,
) -> pd.Series:
    """Five-minute bars, with a night that moves the price by five bars' deviations.

    ``smile`` raises the volatility at the open and the close, ``news`` multiplies it
    in one bar a day, and trades fall at random on either side of ``spread``.
    """
    clock = np.linspace(0, 1, bars + 1)
    shape = 1 + smile * (np.exp(-10 * clock) + 0.5 * np.exp(-10 * (1 - clock)))
    shape[0], shape[bars // 3] = 5.0, news * shape[bars // 3]
    levels = np.exp(day_effect * ornstein_uhlenbeck(rng, 25.0, days - 1))
    moves = np.outer(levels, shape) * rng.standard_normal((days, bars + 1))
    prices = moves.cumsum() + spread * (rng.integers(2, size=moves.size) - 0.5)
    opens = np.busday_offset("2020-01-06", np.arange(days)) + np.timedelta64(0, "m")
    times = opens[:, None] + np.timedelta64(5, "m") * np.arange(bars + 1)
    return pd.Series(1000 + prices, pd.DatetimeIndex(times.ravel()))


def with_jumps(
    rng: Generator, share: float, mean: float = 0.0, spread: float = 0.0, n: int = DAYS
) -> FloatArray:
    jumps = (rng.random(n) < share) * rng.normal(mean, spread, n)
    return walk(rng.standard_normal(n) + jumps)


def student(rng: Generator, dof: float, n: int = DAYS) -> FloatArray:
    return walk(rng.standard_t(dof, n))


def variance_gamma(rng: Generator, shape: float = 2.0) -> FloatArray:
    return walk(np.sqrt(rng.gamma(shape, size=DAYS)) * rng.standard_normal(DAYS))


def shifted(rng: Generator, base: Any, size: float, count: int = 1) -> Any:
    """``base`` with ``count`` jumps, each ``size`` times the typical move."""
    path = base(rng)
    jumps = np.zeros(len(path))
    jumps[rng.integers(1, len(path), count)] = rng.choice([-size, size], count)
    return path + np.diff(path).std() * jumps.cumsum()


p = partial
Designs = dict[str, Callable[[Generator], Any]]

CONTINUOUS: Designs = {
    "CIR (0.6, 0.09, 0.06), the paper's null": cir,
    "CIR, weekly, n = 1,500": p(cir, n=1500, dt=1 / 52),
    "CIR, monthly, n = 600": p(cir, n=600, dt=1 / 12),
    "CIR, quarterly, n = 200": p(cir, n=200, dt=1 / 4),
    "CIR, n = 250": p(cir, n=250),
    "CIR, n = 100": p(cir, n=100),
    "CIR, n = 50": p(cir, n=50),
    "CIR rounded to 1 basis point": p(rounded, tick=1e-4),
    "CIR rounded to 5 basis points": p(rounded, tick=5e-4),
    "CIR near zero (0.5, 0.03, 0.15)": p(cir, kappa=0.5, mu=0.03, sigma=0.15),
    "Ornstein-Uhlenbeck, kappa = 5": p(ornstein_uhlenbeck, kappa=5),
    "Ornstein-Uhlenbeck, kappa = 50": p(ornstein_uhlenbeck, kappa=50),
    "CKLS, gamma = 1.5": ckls,
    "Double well": double_well,
    "Geometric Brownian motion": geometric,
    "The paper's stochastic volatility": paper_volatility,
}
AWKWARD: Designs = {
    "Heston, kappa = 3, nu = 1.5": p(heston, kappa=3, nu=1.5),
    "Heston, kappa = 5, nu = 2.5": p(heston, kappa=5, nu=2.5),
    "Volatility triples": p(volatility_break, factor=3),
    "Volatility falls tenfold, kappa = 20": p(volatility_break, factor=0.1, kappa=20),
    "Tick of 1 daily deviation": p(rounded, tick=CIR_DAILY_DEVIATION),
    "Tick of 3 daily deviations": p(rounded, tick=3 * CIR_DAILY_DEVIATION),
    "Tick of 9 daily deviations": p(rounded, tick=9 * CIR_DAILY_DEVIATION),
    "Coarse tick in a third of the sample": calm_years,
    "CIR near zero, rounded to 1 basis point": p(
        rounded, tick=1e-4, base=p(cir, kappa=0.2, mu=0.01, sigma=0.07)
    ),
    "Stale on one day in ten": p(stale, share=0.1),
    "Weekends filled forward": forward_filled,
    "Ten holes of 40 days": with_holes,
    "Half of the days dropped": days_dropped,
    "Exponential steps": random_times,
    "Intraday, U-shaped volatility": p(intraday, smile=2),
    "Intraday, daily news bar": p(intraday, smile=2, news=4, day_effect=0.4),
    "Intraday, ten days": p(intraday, days=10, bars=280, smile=2, news=3),
    "Intraday, bid-ask bounce": p(intraday, spread=2),
    "Small noise, double well": p(double_well, sigma=1e-3, x0=3.0, n=500, dt=0.01),
    "Small noise, CIR": p(cir, kappa=2, mu=1, sigma=1e-3, x0=5.0, n=100, dt=0.05),
    "Fast CIR (5, 0.05, 0.4), weekly": p(
        cir, kappa=5, mu=0.05, sigma=0.4, n=2000, dt=1 / 52
    ),
}
JUMPS: Designs = {
    "The paper's jump design": p(paper_volatility, rate=0.2),
    "The paper's jump design, n = 2,500": p(paper_volatility, n=2500, rate=0.2),
    "Normal jumps of 1.5 deviations, one day in ten": p(
        with_jumps, share=0.1, spread=1.5
    ),
    "Upward jumps of 2 deviations, one day in twenty": p(
        with_jumps, share=0.05, mean=2
    ),
    "Student moves, 10 degrees of freedom": p(student, dof=10),
    "Student moves, 20 degrees of freedom": p(student, dof=20),
    "Variance gamma": variance_gamma,
}
