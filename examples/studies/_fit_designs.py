"""Fits to simulated series, for the studies of the specification and break tests.

A design is a function from a random generator to a fit.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import _test_designs as series
import numpy as np
from _catalogue import DESIGNS
from _test_designs import DAY
from numpy.random import Generator
from scipy.signal import lfilter

from eigenmef import EigenMEF, EigenMEFResults, models
from eigenmef._types import FloatArray, Floats
from eigenmef.exceptions import EstimationError

Source = Callable[[Generator], Any]
Design = Callable[[Generator], EigenMEFResults]
DECADE = 2520
VASICEK, CIR = models.Vasicek(), models.CIR()
BROWNIAN, GEOMETRIC = models.BrownianMotion(), models.GeometricBrownianMotion()


def fitted(
    model: models.Model, source: Source, dt: float | None = DAY, **options: Any
) -> Design:
    return lambda rng: EigenMEF(model).fit(source(rng), dt=dt, **options)


def cir_fit(
    model: models.Model = CIR, options: Any = None, dt: float = DAY, **path: Any
) -> Design:
    """``model`` on a CIR path, by default (1, 0.05, 0.15) over ten daily years."""
    path = {"kappa": 1.0, "mu": 0.05, "sigma": 0.15, "n": DECADE} | path
    return fitted(model, partial(series.cir, dt=dt, **path), dt, **(options or {}))


def catalogue(name: str, typed: bool = False, **changes: Any) -> Design:
    """A catalogue model, or the same typed in, on its own paths."""
    design = DESIGNS[name]
    model = design.typed if typed else design.model
    return fitted(model, partial(design.simulate, **changes), None)


def normal(rng: Generator, n: int) -> FloatArray:
    return rng.standard_normal(n)


def student(dof: float) -> Callable[[Generator, int], FloatArray]:
    return lambda rng, n: rng.standard_t(dof, n) * math.sqrt(1 - 2 / dof)


def wandering(kappa: float, nu: float) -> Callable[[Generator, int], FloatArray]:
    """Daily shocks whose variance is Heston's."""
    return lambda rng, n: np.diff(series.heston(rng, kappa, nu, 0.0, n)) / DAY**0.5


def echoing(share: float) -> Callable[[Generator, int], FloatArray]:
    """Shocks that repeat a share of the one before."""
    return lambda rng, n: lfilter([1.0], [1.0, -share], rng.standard_normal(n))


def vasicek(
    rng: Generator,
    kappa: float,
    n: int = DECADE,
    dt: float = DAY,
    shocks: Callable[[Generator, int], FloatArray] = normal,
    x0: float = 0.0,
    mu: Floats = 0.0,
    eps: Floats = 1.0,
) -> FloatArray:
    """Exact steps; ``mu`` and ``eps`` may change from one to the next."""
    decay = math.exp(-kappa * dt)
    variance = (1 - decay**2) / (2 * kappa) if kappa else dt
    moves = (1 - decay) * mu + eps * math.sqrt(variance) * shocks(rng, n)
    return lfilter([1.0], [1.0, -decay], np.append(x0, moves))


def vasicek_fit(
    kappa: float, options: Any = None, dt: float = DAY, **path: Any
) -> Design:
    source = partial(vasicek, kappa=kappa, dt=dt, **path)
    return fitted(VASICEK, source, dt, **(options or {}))


def fit_or_none(design: Design, rng: Generator) -> EigenMEFResults | None:
    try:
        return design(rng)
    except EstimationError:
        return None
