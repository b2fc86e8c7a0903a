"""The rows of the diffusion test's size and power tables."""

from collections.abc import Callable
from functools import partial as p
from typing import Any

import numpy as np
from _test_designs import (
    CIR_DAILY_DEVIATION,
    at_random_rows,
    brownian,
    calm_years,
    cir,
    ckls,
    days_dropped,
    decimalized,
    double_well,
    euler,
    filled_holidays,
    forward_filled,
    garch,
    geometric,
    heston,
    intraday,
    log_volatility,
    long_closures,
    on_calendar,
    ornstein_uhlenbeck,
    outages,
    paper_volatility,
    peg,
    pure_jumps,
    random_times,
    regimes,
    rounded,
    shifted,
    stale,
    student,
    variance_gamma,
    volatility_break,
    with_holes,
    with_jumps,
)
from numpy.random import Generator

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
    "Exponential of Ornstein-Uhlenbeck, kappa = 50": lambda rng: np.exp(
        ornstein_uhlenbeck(rng, 50)
    ),
    "Double well, quarterly": p(double_well, sigma=1.0, n=2000, dt=0.25, substeps=10),
    "Geometric Brownian motion, volatility 100%": p(geometric, sigma=1.0),
    "Stale on one day in ten, rounded to 5 basis points": p(
        stale, share=0.1, base=p(rounded, tick=5e-4)
    ),
}
MONDAY_DOUBLED = (2, 1, 1, 1, 1)
CALENDARS: Designs = {
    "Every weekday alike": on_calendar,
    "Monday's variance doubled": p(on_calendar, variances=MONDAY_DOUBLED),
    "Monday's variance 1.6 times": p(on_calendar, variances=(1.6, 1, 1, 1, 1)),
    "4% of weekdays missing": p(on_calendar, missing=0.04),
    "Monday doubled, 4% missing": p(
        on_calendar, variances=MONDAY_DOUBLED, missing=0.04
    ),
    "Monday doubled, n = 250": p(on_calendar, variances=MONDAY_DOUBLED, n=250),
    "Holidays with no variance": p(on_calendar, holiday=0),
}
DECAY = p(cir, kappa=2, mu=1, sigma=1e-3, x0=5.0, n=500)
SMALL_NOISE: Designs = {
    "Small noise, 4% of weekdays missing": p(days_dropped, share=0.04, base=DECAY),
    "Small noise, 20% of weekdays missing": p(days_dropped, share=0.2, base=DECAY),
    "Small noise, uneven steps": p(at_random_rows, base=DECAY),
}
GROWTH = p(euler, drift=lambda x: 3 * x * (2 - x), sigma=0.003, x0=0.1, n=400)
HELD_OUT_SMALL_NOISE: Designs = {
    "Logistic growth, 10% of weekdays missing": p(days_dropped, share=0.1, base=GROWTH),
    "Logistic growth, uneven steps": p(at_random_rows, base=GROWTH, share=0.6),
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
# The designs named HELD_OUT had no part in choosing the method's constants.
HELD_OUT_CALENDARS: Designs = {
    "Calendar time: Monday tripled": p(on_calendar, variances=(3, 1, 1, 1, 1)),
    "Quiet Mondays, news on Fridays": p(on_calendar, variances=(0.5, 1, 1, 1, 3)),
    "Seven days, quiet weekends": p(on_calendar, variances=(1, 1, 1, 1, 1, 0.3, 0.3)),
    "Six days, a half-day on Saturday": p(
        on_calendar, variances=(1.5, 1, 1, 1, 1, 0.5)
    ),
    "Holidays with half a day's variance": p(on_calendar, holiday=0.5),
    "Holidays with two days' variance": p(on_calendar, holiday=2),
    "Idle holidays, 3% missing": p(on_calendar, holiday=0, missing=0.03),
    "0.5% of weekdays missing": p(on_calendar, missing=0.005),
    "7% of weekdays missing, n = 250": p(on_calendar, missing=0.07, n=250),
    "Monday doubled, 20% missing": p(
        on_calendar, variances=MONDAY_DOUBLED, missing=0.2
    ),
    "Four days shut, twice a year": long_closures,
    "Heston, Monday doubled, 4% missing": p(
        on_calendar,
        variances=MONDAY_DOUBLED,
        missing=0.04,
        base=p(heston, kappa=3, nu=1.5),
    ),
}
HELD_OUT_CONTINUOUS: Designs = {
    "Brownian motion, n = 50,000": p(brownian, n=50_000),
    "3/2 model": lambda rng: 1 / cir(rng, kappa=2, mu=20, sigma=3),
    "Target zone": lambda rng: np.sin(0.4 * ornstein_uhlenbeck(rng, 3)),
    "Ornstein-Uhlenbeck, monthly, n = 120": p(
        ornstein_uhlenbeck, kappa=1, n=120, dt=1 / 12
    ),
    "Heston, kappa = 2, nu = 1.2, rho = -0.9": p(heston, kappa=2, nu=1.2, rho=-0.9),
    "Heston, kappa = 3, nu = 1.5, n = 500": p(heston, kappa=3, nu=1.5, n=500),
    "Log-normal volatility, kappa = 2": p(log_volatility, kappa=2, spread=0.5),
    "GARCH(1, 1) with normal shocks": garch,
    "Two volatility regimes": regimes,
    "Tick from eighths to cents": decimalized,
    "Heston, stale on one day in five": p(
        stale, share=0.2, base=p(heston, kappa=3, nu=1.5)
    ),
    "Intraday, 250 days with pattern and bounce": p(
        intraday, days=250, bars=39, smile=3, news=2, spread=1, day_effect=0.3
    ),
    "Small noise, logistic growth": p(
        euler, drift=lambda x: x * (2 - x), sigma=0.003, x0=0.1, n=300, dt=0.02
    ),
}
HELD_OUT_JUMPS: Designs = {
    "CIR, one jump of 7 deviations": p(shifted, base=cir, size=7),
    "CIR, n = 250, one jump of 7 deviations": p(shifted, base=p(cir, n=250), size=7),
    "Heston, three jumps of 8 deviations": p(
        shifted, base=p(heston, kappa=3, nu=1.5), size=8, count=3
    ),
    "Intraday, one jump of 10 deviations": p(
        shifted, base=p(intraday, smile=2), size=10
    ),
    "Student moves, 4 degrees of freedom, n = 250": p(student, dof=4, n=250),
    "The paper's jumps, Monday doubled, 4% missing": p(
        on_calendar,
        variances=MONDAY_DOUBLED,
        missing=0.04,
        n=5000,
        base=p(paper_volatility, rate=0.2),
    ),
}
REPEATS: Designs = {
    "Stale on one day in twenty, rounded to 5 basis points": p(
        stale, share=0.05, base=p(rounded, tick=5e-4)
    ),
    "Stale on one day in fifty": p(stale, share=0.02),
    "Stale on one day in two": p(stale, share=0.5),
    "Stale on one day in ten, n = 250": p(stale, share=0.1, base=p(cir, n=250)),
    "Stale on one day in ten, n = 1,000": p(stale, share=0.1, base=p(cir, n=1000)),
    "Stale on one day in twenty, rounded to 1 basis point": p(
        stale, share=0.05, base=p(rounded, tick=1e-4)
    ),
    "Stale on one day in ten, tick of 1 daily deviation": p(
        stale, share=0.1, base=p(rounded, tick=CIR_DAILY_DEVIATION)
    ),
    "Holidays filled forward": filled_holidays,
    "Holidays filled forward, rounded to 5 basis points": p(
        filled_holidays, base=p(rounded, tick=5e-4)
    ),
    "One outage of 40 days filled forward": p(outages, count=1, length=40),
    "Ten outages of 20 days, rounded to 5 basis points": p(
        outages, count=10, length=20, base=p(rounded, tick=5e-4)
    ),
}
REPEATS_AND_JUMPS: Designs = {
    "Pure jumps, one day in five": p(pure_jumps, share=0.2),
    "Pure jumps, one day in five, n = 250": p(pure_jumps, share=0.2, n=250),
    "Pure jumps, one day in two": p(pure_jumps, share=0.5),
    "Pure jumps, one day in fifty": p(pure_jumps, share=0.02),
    "Pure jumps, one day in five, tick of a quarter": p(
        rounded, tick=0.25, base=p(pure_jumps, share=0.2)
    ),
    "A peg of 500 days ends by 40 deviations": p(peg, length=500, size=40),
    "A peg of 30 days ends by 25 deviations": p(peg, length=30, size=25),
}
# Continuous paths that strain the test.
BEYOND_REACH: Designs = {
    "Log-normal volatility, kappa = 25": p(log_volatility, kappa=25, spread=0.5),
    "Start beside a pole of the drift, n = 100": p(
        euler, drift=lambda x: 2 / x - x, sigma=0.1, x0=0.1, n=100, dt=0.01
    ),
}
