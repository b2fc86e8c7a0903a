"""Simulated series for the study of the diffusion test.

A design is a function from a random generator to one series. None of them uses the
library, so the test is checked against paths that it had no hand in.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from pandas.tseries.holiday import USFederalHolidayCalendar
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


def filled_holidays(rng: Generator, base: Any = cir) -> pd.Series:
    """Every weekday has a row, and those of US federal holidays are filled."""
    path = base(rng)
    return pd.Series(path, _trading_days()[: len(path)]).asfreq("B").ffill()


@cache
def _trading_days() -> pd.DatetimeIndex:
    days = pd.bdate_range("2000-01-03", "2024-12-31")
    return days.difference(USFederalHolidayCalendar().holidays(days[0], days[-1]))


def on_calendar(
    rng: Generator,
    variances: Sequence[float] = (1, 1, 1, 1, 1),
    missing: float = 0.0,
    holiday: float | None = None,
    n: int = 2520,
    base: Any = brownian,
) -> pd.Series:
    """A walk whose days, from Monday on, have these variances; five skip the weekend.

    The share ``missing`` of its rows is lost. If ``holiday`` is given, US federal
    holidays have no row, and that multiple of their weekday's variance.
    """
    days = pd.date_range("2000-01-03", periods=2 * n + 7)
    days = days[days.day_of_week < len(variances)][: n + 1]
    scale = np.array(variances, dtype=float)[days.day_of_week]
    kept = rng.random(n + 1) >= missing
    if holiday is not None:
        is_open = days.isin(_trading_days())
        scale[~is_open] *= holiday
        kept &= is_open
    return pd.Series(walk(np.sqrt(scale[1:]) * np.diff(base(rng, n=n))), days)[kept]


def long_closures(rng: Generator, length: int = 4, n: int = 2520) -> pd.Series:
    """Twice a year the market shuts for ``length`` weekdays, and news goes on."""
    return on_weekdays(brownian(rng, n))[(np.arange(n + 1) + 50) % 126 >= length]


def outages(rng: Generator, count: int, length: int, base: Any = cir) -> FloatArray:
    """The last quote stands in for ``length`` days, ``count`` times."""
    path = base(rng)
    is_fresh = np.ones(len(path), dtype=bool)
    is_fresh[rng.integers(1, len(path) - length, (count, 1)) + np.arange(length)] = 0
    return path[np.maximum.accumulate(np.arange(len(path)) * is_fresh)]


def pure_jumps(rng: Generator, share: float, n: int = DAYS) -> FloatArray:
    """A path that moves only by normal jumps, on this share of the days."""
    return walk((rng.random(n) < share) * rng.standard_normal(n))


def peg(rng: Generator, length: int, size: float) -> FloatArray:
    """A rate floats, is pegged, and floats again from ``size`` deviations away."""
    moves, first = rng.standard_normal(2000), rng.integers(2000 - length)
    moves[first : first + length + 1] = np.append(np.zeros(length), size)
    return walk(moves)


def with_holes(rng: Generator, count: int = 10, length: int = 40) -> pd.Series:
    series = on_weekdays(cir(rng))
    missing = rng.integers(1, DAYS - length, (count, 1)) + np.arange(length)
    return series[~np.isin(np.arange(len(series)), missing)]


def days_dropped(rng: Generator, share: float = 0.5, base: Any = cir) -> pd.Series:
    path = base(rng)
    return on_weekdays(path)[rng.random(len(path)) >= share]


def at_random_rows(rng: Generator, base: Any, share: float = 0.5) -> pd.Series:
    """This share of the rows, labelled by their time."""
    path = base(rng)
    rows = np.flatnonzero(rng.random(len(path)) < share)
    return pd.Series(path[rows], rows * DAY)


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


def garch(rng: Generator, alpha: float = 0.08, beta: float = 0.9) -> FloatArray:
    shocks = rng.standard_normal(DAYS)
    factors = (beta + alpha * shocks[:-1] ** 2).tolist()
    variances = accumulate(factors, lambda v, f: 1 - alpha - beta + f * v, initial=1.0)
    return walk(np.sqrt(list(variances)) * shocks)


def regimes(rng: Generator, factor: float = 2.5, stay: int = 100) -> FloatArray:
    """Volatility that switches between two values, every ``stay`` days on average."""
    is_high = (rng.random(DAYS) < 1 / stay).cumsum() % 2
    return walk(factor**is_high * rng.standard_normal(DAYS))


def decimalized(rng: Generator) -> FloatArray:
    """A share price quoted in eighths, and in cents from half way."""
    prices = geometric(rng) / 5
    ticks = np.where(np.arange(DAYS + 1) < DAYS // 2, 0.125, 0.01)
    return np.round(prices / ticks) * ticks
