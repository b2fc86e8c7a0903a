"""Residuals in the data's own unit, whichever eigenfunction the fit used."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eigenmef._blocks import blocks
from eigenmef._types import FloatArray
from eigenmef.estimation.innovations import (
    ExactInnovations,
    GridInnovations,
    Innovations,
)
from eigenmef.estimation.problem import Problem
from eigenmef.models.coordinates import IDENTITY


class Residuals(NamedTuple):
    """``y - E[y | x]``, and that over its conditional standard deviation."""

    raw: FloatArray
    standardized: FloatArray


def state_residuals(problem: Problem, point: FloatArray) -> Residuals:
    model, sample = problem.model, problem.sample
    raw, standardized = np.empty((2, sample.nobs))
    with np.errstate(all="ignore"):
        innovations: Innovations
        if model.coordinate is IDENTITY and model.pearson(point) is not None:
            innovations = ExactInnovations(model)
        else:
            innovations = GridInnovations(replace(problem, order=1), point, IDENTITY)
        differences = innovations.at(point[None])
        for rows in blocks(sample.nobs):
            residuals, cumulants = differences(*problem.transitions(rows))
            raw[rows] = residuals[0]
            standardized[rows] = residuals[0] / np.sqrt(cumulants[0, 0])
    return Residuals(raw, standardized)
