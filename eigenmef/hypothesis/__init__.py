"""Tests of continuous paths, the Markov property, a fitted model, and a break."""

from eigenmef.hypothesis.breaks import BreakResults, BreakTest
from eigenmef.hypothesis.diffusion import DiffusionHypothesisTest, DiffusionTestResults
from eigenmef.hypothesis.markov import MarkovResults, MarkovTest
from eigenmef.hypothesis.specification import SpecificationResults, SpecificationTest

__all__ = [
    "BreakResults",
    "BreakTest",
    "DiffusionHypothesisTest",
    "DiffusionTestResults",
    "MarkovResults",
    "MarkovTest",
    "SpecificationResults",
    "SpecificationTest",
]
