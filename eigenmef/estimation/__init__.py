"""From a model and data to results. Each `Estimator` returns a `Solution`.

``base``, ``plan``, ``problem``, ``given_eps``, ``solution``, ``assembly``
    The steps of every fit, in order. ``families`` has what differs between models.
``eigen``, ``likelihood``
    The two estimators.
``observed``, ``linear_system``, ``systems``
    Solvers that both use: for noisy or averaged rows, for `MultivariateOU`, and for a
    typed system or a model with ``t``.
``newton``, ``chart``
    A search for a maximum, and the coordinates in which it runs.
"""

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
