"""The variance of each estimator over that of exact maximum likelihood."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from _catalogue import DESIGNS, Design
from _study import print_table, replicate, study_parser
from scipy.optimize import minimize

from eigenmef import EigenMEF, EigenMEFResults
from eigenmef._types import FloatArray
from eigenmef.models.density import log_density

EXACT = (
    "Vasicek",
    "CIR",
    "ShiftedCIR",
    "ExponentialOU",
    "ThreeHalves",
    "RadialOU",
    "BrownianMotion",
    "GeometricBrownianMotion",
)
CASES = {name: DESIGNS[name] for name in EXACT} | {
    "CIR, kappa dt = 0.5": DESIGNS["CIR"]._replace(dt=0.5, nobs=1000),
    "RadialOU, kappa dt = 0.5": DESIGNS["RadialOU"]._replace(dt=0.25, nobs=1000),
    "CIR near zero": DESIGNS["CIR"]._replace(
        params={"kappa": 0.5, "mu": 0.03, "eps": 0.15}, dt=1 / 12, nobs=2400
    ),
}
ESTIMATORS = ("uchida", "optimal", "order 2", "order 3", "one-step, order 2")


def maximum_likelihood(start: EigenMEFResults) -> FloatArray:
    """The exact likelihood's maximum, searched in standard errors round ``start``."""
    sample, scale = start.sample, np.linalg.cholesky(start.covariance)

    def loss(move: FloatArray) -> float:
        point = start.point + scale @ move
        return -log_density(
            start.diffusion, point, sample.start, sample.end, sample.steps
        ).sum()

    options = {"eps": 1e-5, "gtol": 1e-3}
    return start.point + scale @ minimize(loss, 0 * start.point, options=options).x


def trial(design: Design, rng: np.random.Generator) -> list[FloatArray]:
    path = design.simulate(rng)
    uchida = EigenMEF(design.model).fit(path)
    optimal = [
        EigenMEF(design.model, weights="optimal", order=order).fit(path)
        for order in (1, 2, 3)
    ]
    fits = [uchida, *optimal, uchida.one_step(2)]
    return [*(fit.point for fit in fits), maximum_likelihood(optimal[1])]


def variance_ratios(name: str, paths: int, n_jobs: int = 1) -> pd.Series:
    """For each estimator, the largest ratio over the parameters."""
    estimates = replicate(name, partial(trial, CASES[name]), paths, n_jobs)
    variances = np.var(estimates, axis=0)
    return pd.Series((variances[:-1] / variances[-1]).max(axis=1), ESTIMATORS)


def main(argv: Sequence[str] | None = None) -> None:
    options = study_parser(__doc__, paths=500).parse_args(argv)
    rows = {
        name: variance_ratios(name, options.paths, options.n_jobs)
        for name in CASES
        if options.only in name
    }
    print_table("Largest variance ratio to maximum likelihood", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
