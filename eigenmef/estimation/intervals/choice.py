"""Which pivot each parameter of a fit gets."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from eigenmef.estimation.covariance import Calibration
from eigenmef.estimation.estimate import Estimate
from eigenmef.estimation.intervals.line import FittedLine, straight_line
from eigenmef.estimation.intervals.linear import LinearDrift
from eigenmef.estimation.intervals.noise import NoiseLevel
from eigenmef.estimation.intervals.pivots import Pivot, Student
from eigenmef.estimation.intervals.serial import serial_allowance


class Pivots(NamedTuple):
    """A pivot for each free entry of the point, and one for the rate of reversion.

    ``law`` is "table", "bootstrap" or "student": what the drift's pivots rest on.
    """

    by_index: dict[int, Pivot]
    rate: Pivot | None = None
    law: str = "student"
    rate_is_kappa: bool = False


def textbook_pivots(fit: Estimate) -> Pivots:
    errors = fit.errors
    return Pivots({i: Student(fit.point[i], errors[i]) for i in fit.free})


def default_pivots(fit: Estimate, calibration: Calibration) -> Pivots:
    model, last = fit.diffusion, len(fit.point) - 1
    drift = [i for i in fit.free if model.point_names[i] in model.drift_names]
    residual_dof = max(fit.nobs - len(fit.free) + (last in fit.free), 1)
    dof = residual_dof if last in fit.free else math.inf
    errors = fit.errors
    serial = serial_allowance(calibration, fit.sample)
    steady = np.sqrt(serial.allowance * calibration.covariance.diagonal())
    pivots: dict[int, Pivot] = {}
    for i, error in zip(fit.free, steady, strict=True):
        if i in drift:
            pivots[i] = Student(fit.point[i], error, dof)
        elif i == last:
            pivots[i] = NoiseLevel(fit.eps, errors[i], dof, calibration.noise)
        else:
            noise_dof = min(residual_dof, calibration.noise.dof)
            pivots[i] = Student(fit.point[i], errors[i], noise_dof)
    if not drift:
        return Pivots(pivots)
    with np.errstate(all="ignore"):
        line = straight_line(fit) if len(drift) <= 2 else None
        if line is not None:
            linear = LinearDrift(FittedLine(fit, calibration, line, drift), serial, dof)
            if tabulated := linear.pivots():
                kappa = dict(zip(model.point_names, fit.point, strict=True)).get(
                    "kappa"
                )
                is_kappa = math.isclose(kappa or 0, linear.fitted.pair[0], rel_tol=1e-6)
                return Pivots(pivots | tabulated, linear.rate, "table", is_kappa)
    return Pivots(pivots)
