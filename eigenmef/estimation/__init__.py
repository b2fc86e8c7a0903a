"""Estimating functions, their roots and covariance, intervals and results."""

from eigenmef.estimation.estimator import EigenMEF
from eigenmef.estimation.results import EigenMEFResults

__all__ = ["EigenMEF", "EigenMEFResults"]
