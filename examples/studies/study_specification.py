"""Size and power of the specification test, and which component fires."""

from collections.abc import Sequence
from functools import partial

import _test_designs as series
import numpy as np
import pandas as pd
from _catalogue import DESIGNS
from _fit_designs import (
    BROWNIAN,
    CIR,
    DECADE,
    GEOMETRIC,
    VASICEK,
    Design,
    catalogue,
    cir_fit,
    echoing,
    fit_or_none,
    fitted,
    student,
    vasicek,
    vasicek_fit,
    wandering,
)
from _study import rejections, run_study, tabulate

from eigenmef import EigenMEF, SpecificationTest
from eigenmef.models import CKLS, Jacobi, Model
from eigenmef.results import FitResults

p = partial
DAY = series.DAY
HALF_DEVIATION = series.CIR_DAILY_DEVIATION / 2

TRUE_MODELS = {
    "CIR (1, 0.05, 0.15), ten daily years": cir_fit(),
    "CIR, eps given": cir_fit(options={"eps": 0.15}, n=1000),
    "CIR, mu fixed": cir_fit(options={"fixed": {"mu": 0.05}}, n=1000),
    "CIR, kappa dt = 0.5, n = 500": cir_fit(dt=0.5, n=500),
    "CIR, quarterly, n = 50": cir_fit(dt=0.25, n=50),
    "CIR near zero (0.5, 0.03, 0.15)": cir_fit(kappa=0.5, mu=0.03),
    "CIR near zero, monthly, n = 600": cir_fit(kappa=0.5, mu=0.03, dt=1 / 12, n=600),
    "CIR, ten holes of 40 days": fitted(CIR, series.with_holes, None),
    "CIR, half of the days dropped": fitted(CIR, series.days_dropped, None),
    "CIR, tick of half a daily deviation": fitted(
        CIR, p(series.rounded, tick=HALF_DEVIATION)
    ),
    "Vasicek, kappa = 5": vasicek_fit(5.0),
    "Vasicek, random walk": vasicek_fit(0.0),
    "Vasicek, random walk, n = 50": vasicek_fit(0.0, n=50),
    "Vasicek, kappa dt = 0.5, eps given": vasicek_fit(1, {"eps": 1}, dt=0.5, n=500),
    "Vasicek, small noise, n = 100": vasicek_fit(
        2.0, {"eps": 0.01}, dt=0.01, n=100, x0=1.0, eps=0.01
    ),
    "Brownian motion": fitted(BROWNIAN, p(series.brownian, n=1000)),
    "Geometric Brownian motion": fitted(GEOMETRIC, p(series.geometric, n=DECADE)),
}
NO_EXACT_LAW = {
    "Typed CIR, n = 1,000": cir_fit(DESIGNS["CIR"].typed, n=1000),
    "Typed CIR, kappa dt = 0.5, n = 500": cir_fit(DESIGNS["CIR"].typed, dt=0.5, n=500),
    "Double well, kappa dt = 0.5, n = 500": fitted(
        DESIGNS["DoubleWell"].model,
        p(series.double_well, n=500, dt=0.25, substeps=50),
        0.25,
    ),
    "CKLS, n = 1,000": catalogue("CKLS", nobs=1000),
}
FURTHER = {
    "Vasicek, kappa = 0.3, monthly, n = 120": vasicek_fit(0.3, dt=1 / 12, n=120),
    "Vasicek, kappa fixed, n = 500": vasicek_fit(1, {"fixed": {"kappa": 1}}, n=500),
    "Brownian motion, exponential steps": fitted(BROWNIAN, series.random_times, None),
    "Exponential OU, n = 500": catalogue("ExponentialOU", nobs=500),
    "3/2 model, n = 300": catalogue("ThreeHalves", nobs=300),
}


def own_paths(
    model: Model,
    x0: float,
    nobs: int,
    dt: float,
    fitted_as: Model | None = None,
    **params: float,
) -> Design:
    source = p(model.simulate, params, x0=x0, nobs=nobs, dt=dt)
    return fitted(fitted_as or model, lambda rng: source(rng=rng), None)


def applied(name: str, first: int, then: int, **params: float) -> Design:
    """A fit to the first rows of a path, applied to the rest."""
    design = DESIGNS[name]._replace(params=DESIGNS[name].params | params)

    def fit(rng: np.random.Generator) -> FitResults:
        path = design.simulate(rng, nobs=first + then)
        fitted = EigenMEF(design.model).fit(path.iloc[: first + 1])
        return fitted.apply(path.iloc[first:])

    return fit


APPLIED = {
    "Vasicek, kappa = 5, 250 rows applied to 2,500": applied(
        "Vasicek", 250, 2500, kappa=5
    ),
    "Vasicek, kappa = 0.01, 500 rows applied to 500": applied(
        "Vasicek", 500, 500, kappa=0.01
    ),
    "CIR, 1,000 rows applied to 1,000": applied("CIR", 1000, 1000),
    "CIR, 2,500 rows applied to 250": applied("CIR", 2500, 250),
}
#: Feller's condition fails in all but the last. All but the first were held out.
NEAR_A_BOUNDARY = {
    "CIR (0.2, 0.041, 0.2), ten daily years": own_paths(
        CIR, 0.041, DECADE, DAY, kappa=0.2, mu=0.041, eps=0.2
    ),
    "CIR (2, 0.04, 0.6), four daily years": own_paths(
        CIR, 0.04, 1008, DAY, kappa=2, mu=0.04, eps=0.6
    ),
    "CIR (0.3, 0.03, 0.25), monthly, n = 480": own_paths(
        CIR, 0.03, 480, 1 / 12, kappa=0.3, mu=0.03, eps=0.25
    ),
    "CIR (0.5, 0.03, 0.2), weekly, n = 260": own_paths(
        CIR, 0.01, 260, 1 / 52, kappa=0.5, mu=0.03, eps=0.2
    ),
    "Typed CIR (1, 0.04, 0.35), weekly, n = 520": own_paths(
        CIR, 0.04, 520, 1 / 52, DESIGNS["CIR"].typed, kappa=1, mu=0.04, eps=0.35
    ),
    "Jacobi (1, 0.3, 1), weekly, n = 520": own_paths(
        Jacobi(0, 1), 0.3, 520, 1 / 52, kappa=1, mu=0.3, eps=1
    ),
    "CKLS (0.5, 0.04, 0.6, 0.3), weekly, n = 520": own_paths(
        CKLS(), 0.04, 520, 1 / 52, kappa=0.5, mu=0.04, gamma=0.6, eps=0.3
    ),
}
WRONG_MODELS = {
    "Volatility: Vasicek on CIR (1, 0.05, 0.15)": cir_fit(VASICEK),
    "Volatility: CIR on CKLS, gamma = 1.5": fitted(CIR, p(series.ckls, n=DECADE)),
    "Drift: Vasicek on a double well": fitted(
        VASICEK, p(series.double_well, n=DECADE, dt=0.05, substeps=4), 0.05
    ),
    "Drift: Brownian motion on Vasicek, kappa = 5": fitted(
        BROWNIAN, p(vasicek, kappa=5)
    ),
    "Shape: Student shocks, 8 degrees": vasicek_fit(1.0, shocks=student(8)),
    "Shape: Student shocks, 4 degrees": vasicek_fit(1.0, shocks=student(4)),
    "Serial: autocorrelation of 0.1": vasicek_fit(1.0, shocks=echoing(0.1)),
    "Serial: Heston, kappa = 3, nu = 1.5": vasicek_fit(1.0, shocks=wandering(3, 1.5)),
}
TABLES = {
    "Exact laws": TRUE_MODELS,
    "No exact law": NO_EXACT_LAW,
    "Further designs": FURTHER,
    "Near a boundary": NEAR_A_BOUNDARY,
    "On new data": APPLIED,
    "Wrong models": WRONG_MODELS,
}


def pvalues(design: Design, rng: np.random.Generator) -> list[float] | None:
    """Of the test, then of each component."""
    if (fit := fit_or_none(design, rng)) is None:
        return None
    results = SpecificationTest(fit).run()
    return [results.pvalue, *results.components["pvalue"]]


def rejection_rates(
    designs: dict[str, Design], paths: int, n_jobs: int = 1
) -> pd.DataFrame:
    """The test at three levels, then each component alone at 5%; a row a design."""

    def row(found: np.ndarray) -> dict[str, float]:
        components = ["drift", "volatility", "shape", "serial"]
        return {"fits": len(found), **rejections(found, components)}

    return tabulate(designs, pvalues, row, paths, n_jobs)


def main(argv: Sequence[str] | None = None) -> None:
    run_study(__doc__, TABLES, rejection_rates, argv)


if __name__ == "__main__":
    main()
