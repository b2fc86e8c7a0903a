"""Test and fit one-dimensional diffusions."""

from eigenmef.estimation import EigenMEF as EigenMEF
from eigenmef.estimation import EigenMEFResults as EigenMEFResults
from eigenmef.hypothesis import BreakTest as BreakTest
from eigenmef.hypothesis import DiffusionHypothesisTest as DiffusionHypothesisTest
from eigenmef.hypothesis import DiffusionTestResults as DiffusionTestResults
from eigenmef.hypothesis import SpecificationTest as SpecificationTest
from eigenmef.nonparametric import KernelDiffusion as KernelDiffusion

__version__ = "0.1.0"
