"""Test and fit one-dimensional diffusions."""

from eigenmef.estimation import EigenMEF as EigenMEF
from eigenmef.estimation import EigenMEFResults as EigenMEFResults
from eigenmef.hypothesis import BreakTest as BreakTest
from eigenmef.hypothesis import DiffusionHypothesisTest as DiffusionHypothesisTest
from eigenmef.hypothesis import DiffusionTestResults as DiffusionTestResults
from eigenmef.hypothesis import SpecificationTest as SpecificationTest
from eigenmef.nonparametric import KernelDiffusion as KernelDiffusion
from eigenmef.study import by_column as by_column
from eigenmef.study import compare as compare
from eigenmef.study import estimates_table as estimates_table
from eigenmef.study import rolling as rolling

__version__ = "0.1.0"
