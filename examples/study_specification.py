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
    applied,
    catalogue,
    cir_fit,
    echoing,
    fitted,
    student,
    vasicek,
    vasicek_fit,
    wandering,
)
from _study import print_table, replicate, study_parser

from eigenmef import SpecificationTest
from eigenmef.exceptions import EstimationError

p = partial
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
    "CKLS": catalogue("CKLS", nobs=1000),
    "Double well, kappa dt = 0.5": catalogue("DoubleWell", dt=0.25, nobs=1000),
    "Typed CIR": cir_fit(DESIGNS["CIR"].typed, n=1000),
    "True CIR applied to new data": applied("CIR", 250),
    "True Vasicek, kappa = 0.01, applied": applied("Vasicek", 250, kappa=0.01),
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
TABLES = {"True models": TRUE_MODELS, "Wrong models": WRONG_MODELS}


def pvalues(design: Design, rng: np.random.Generator) -> list[float]:
    """Of the test and of each component; NaN where the model cannot be fitted."""
    try:
        fit = design(rng)
    except EstimationError:
        return [np.nan] * 5
    results = SpecificationTest(fit).run(rng)
    return [results.pvalue, *(part.pvalue for part in results.parts.values())]


def rejection_rates(
    designs: dict[str, Design], paths: int, n_jobs: int = 1
) -> pd.DataFrame:
    """The test at three levels, then each component alone at 5%; a row a design."""
    rows = {}
    for name, design in designs.items():
        found = np.array(replicate(name, partial(pvalues, design), paths, n_jobs))
        found = found[np.isfinite(found[:, 0])]
        rejects = np.hstack([found[:, :1] < [0.01, 0.05, 0.10], found[:, 1:] < 0.05])
        rows[name] = [len(found), *rejects.mean(axis=0)]
    columns = ["fits", "1%", "5%", "10%", "drift", "volatility", "shape", "serial"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def main(argv: Sequence[str] | None = None) -> None:
    options = study_parser(__doc__).parse_args(argv)
    for title, designs in TABLES.items():
        chosen = {name: d for name, d in designs.items() if options.only in name}
        if chosen:
            print_table(title, rejection_rates(chosen, options.paths, options.n_jobs))


if __name__ == "__main__":
    main()
