"""A folder an estimator. Each extends `Estimator`, and returns a `Solution`."""

# Each of these registers the solver of its model.
import eigenmef.estimation.linear_system.solver
import eigenmef.estimation.systems.solver  # noqa: F401
from eigenmef.estimation.base import Estimator
from eigenmef.estimation.eigen import EigenMEF
from eigenmef.estimation.likelihood import MaximumLikelihood
from eigenmef.estimation.problem import Problem
from eigenmef.estimation.solution import Solution
from eigenmef.results import FitResults

EigenMEFResults = FitResults

__all__ = [
    "EigenMEF",
    "EigenMEFResults",
    "Estimator",
    "MaximumLikelihood",
    "Problem",
    "Solution",
]
