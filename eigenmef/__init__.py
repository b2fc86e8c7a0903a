"""Test and fit one-dimensional diffusions."""

from eigenmef.estimation import EigenMEF as EigenMEF
from eigenmef.estimation import EigenMEFResults as EigenMEFResults
from eigenmef.nonparametric import KernelDiffusion as KernelDiffusion

__version__ = "0.1.0"
