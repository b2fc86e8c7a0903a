"""Designs with jumps and stochastic volatility, and a simulator of their own.

It shares no code with the package: Heun's steps, 32 to a row, with the square-root
variance drawn from its noncentral chi-square law.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from eigenmef.models import (
    CIR,
    Bates,
    BrownianMotion,
    GeometricBrownianMotion,
    Heston,
    JumpDiffusion,
    Kou,
    Merton,
    Model,
    StochasticVolatility,
    Vasicek,
)

SUBSTEPS = 32


class Design(NamedTuple):
    """The fitted model, and the truth. A part that the truth lacks is absent."""

    model: Model
    truth: Mapping[str, float]
    base: str = "geometric"
    variance: str = "lognormal"
    nobs: int = 5000
    dt: float = 1 / 252
    #: Its share of the paths that a study is asked for; slow fits get fewer.
    share: float = 1.0


# The drift and the volatility of X on the line, and of log X on the half-line.
Coefficients = Callable[[np.ndarray, Mapping[str, float]], tuple]
BASES: dict[str, Coefficients] = {
    "brownian": lambda y, p: (p["mu"], 1.0),
    "vasicek": lambda y, p: (p["kappa"] * (p["mu"] - y), 1.0),
    "geometric": lambda y, p: (p["mu"], 1.0),
    "cir": lambda y, p: (p["kappa"] * (p["mu"] * np.exp(-y) - 1), np.exp(-y / 2)),
}


def simulate(design: Design, paths: int, rng: np.random.Generator) -> np.ndarray:
    """A column a path."""
    truth, step = design.truth, design.dt / SUBSTEPS
    in_logs, rho = design.base in ("geometric", "cir"), truth.get("rho", 0.0)
    start = truth["mu"] if "kappa" in truth else 1.0
    y = np.full(paths, math.log(start) if in_logs else start)
    rows, variances = [y], _variances(design, paths, step, rng)
    for _ in range(design.nobs):
        noises = rng.standard_normal((SUBSTEPS, paths)) * math.sqrt(1 - rho**2)
        for noise, jump in zip(noises, _jumps(truth, step, paths, rng), strict=True):
            integral, martingale = next(variances)
            drift, sigma = BASES[design.base](y, truth)
            sigma = sigma * truth["eps"]
            shock = rho * martingale + np.sqrt(integral) * noise
            y = y + sigma * (shock - in_logs * sigma * integral / 2) + jump
            # Heun's step: Euler's would overstate the noise under fast reversion.
            y = y + step * (drift + BASES[design.base](y + drift * step, truth)[0]) / 2
        rows.append(y)
    return np.exp(rows) if in_logs else np.array(rows)


def _variances(design: Design, paths: int, step: float, rng: np.random.Generator):  # noqa: ANN202
    """For each sub-step, the integrals of V dt and of sqrt(V) dB."""
    kappa, eps = (design.truth.get(name, 0) for name in ("vol_kappa", "vol_eps"))
    while not eps:
        yield step, 0.0
    spread, decay = eps**2 / (2 * kappa), math.exp(-kappa * step)
    if design.variance == "lognormal":
        log = rng.normal(0, spread**0.5, paths)
        while True:
            integral, shock = (
                np.exp(log - spread / 2) * step,
                rng.standard_normal(paths),
            )
            yield integral, np.sqrt(integral) * shock
            log = decay * log + math.sqrt(spread * (1 - decay**2)) * shock
    scale = spread * (1 - decay) / 2
    # A variance that hardly reverts starts at its mean, as in Kanaya's paper.
    now = rng.gamma(1 / spread, spread, paths) if kappa > 0.1 else np.ones(paths)
    while True:
        after = scale * rng.noncentral_chisquare(2 / spread, now * decay / scale)
        integral = (now + after) / 2 * step
        yield integral, (after - now - kappa * (step - integral)) / eps
        now = after


def _jumps(
    truth: Mapping[str, float], step: float, paths: int, rng: np.random.Generator
) -> np.ndarray:
    sums = np.zeros(SUBSTEPS * paths)
    count = rng.poisson(truth.get("intensity", 0) * step * len(sums))
    if "p_up" in truth:
        means = np.where(
            rng.random(count) < truth["p_up"], truth["mean_up"], -truth["mean_down"]
        )
        sizes = means * rng.exponential(size=count)
    else:
        sizes = rng.normal(truth.get("jump_mean", 0), truth.get("jump_sd", 0), count)
    np.add.at(sums, rng.integers(len(sums), size=count), sizes)
    return sums.reshape(SUBSTEPS, paths)


def normal(intensity: float, mean: float, sd: float) -> dict[str, float]:
    return {"intensity": intensity, "jump_mean": mean, "jump_sd": sd}


def hidden(kappa: float, eps: float, rho: float) -> dict[str, float]:
    return {"vol_kappa": kappa, "vol_eps": eps, "rho": rho}


PRICE = {"mu": 0.05, "eps": 0.2}
RATE = {"kappa": 2.0, "mu": 5.0, "eps": 0.5}
KANAYA = {"mu": 0.0, "eps": 1.0} | normal(0.2, 0.0, 0.5**0.5)
KOU = {"intensity": 20.0, "p_up": 0.3, "mean_up": 0.03, "mean_down": 0.04}
LOGNORMAL = StochasticVolatility(GeometricBrownianMotion())

JUMPS = {
    "Merton, 10 a year": Design(Merton(), PRICE | normal(10, -0.02, 0.05)),
    "Merton, 100 a year": Design(Merton(), PRICE | normal(100, -0.005, 0.03)),
    "Kou, 20 a year": Design(Kou(), PRICE | KOU),
    "Kanaya's jumps, 4 in all": Design(
        JumpDiffusion(BrownianMotion()), KANAYA, "brownian", dt=1 / 250
    ),
    "Vasicek, kappa = 2": Design(
        JumpDiffusion(Vasicek()), RATE | normal(10, 0, 0.15), "vasicek"
    ),
    "Vasicek, kappa = 15": Design(
        JumpDiffusion(Vasicek()),
        RATE | {"kappa": 15} | normal(10, 0.05, 0.15),
        "vasicek",
    ),
    "Vasicek, kappa = 80, spikes": Design(
        JumpDiffusion(Vasicek()), RATE | {"kappa": 80} | normal(12, 0.2, 0.1), "vasicek"
    ),
    "CIR, weekly": Design(
        JumpDiffusion(CIR()), RATE | normal(4, 0.02, 0.12), "cir", nobs=2000, dt=1 / 52
    ),
}
VOLATILITY = {
    "Lognormal": Design(LOGNORMAL, PRICE | hidden(5, 2.5, -0.6)),
    "Heston": Design(Heston(), PRICE | hidden(3, 1.5, -0.7), variance="square-root"),
    "Heston without Feller's condition": Design(
        Heston(), PRICE | hidden(3, 3.5, -0.7), variance="square-root"
    ),
    "Lognormal on CIR, weekly": Design(
        StochasticVolatility(CIR()),
        RATE | hidden(3, 2, 0.3),
        "cir",
        nobs=2000,
        dt=1 / 52,
    ),
}
BOTH = {
    "Bates": Design(
        Bates(),
        PRICE | hidden(4, 2, -0.6) | normal(5, -0.03, 0.05),
        variance="square-root",
    ),
    "Both, 100 jumps a year": Design(
        JumpDiffusion(LOGNORMAL),
        PRICE | hidden(6, 2.5, -0.6) | normal(100, 0, 0.02),
        nobs=2500,
    ),
    "Kanaya's jumps and his slow variance": Design(
        JumpDiffusion(StochasticVolatility(BrownianMotion(), "square-root")),
        KANAYA | hidden(0.01, 0.1, 0),
        "brownian",
        "square-root",
        dt=1 / 250,
        share=0.3,
    ),
    "Both on Vasicek": Design(
        JumpDiffusion(StochasticVolatility(Vasicek())),
        RATE | hidden(8, 3, 0.2) | normal(6, 0.0, 0.2),
        "vasicek",
        nobs=2500,
    ),
}
NULLS = {
    "No jumps, Merton": Design(Merton(), PRICE, nobs=2500),
    "No jumps, Kou": Design(Kou(), PRICE, nobs=2500),
    "No jumps, CIR, 500 weeks": Design(
        JumpDiffusion(CIR()), RATE, "cir", nobs=500, dt=1 / 52
    ),
    "Constant volatility, lognormal": Design(LOGNORMAL, PRICE, nobs=1000),
    "Constant volatility, Heston": Design(Heston(), PRICE, nobs=1000),
}
