"""Hypothesis tests: of continuous paths, and of a fitted model."""

from eigenmef.hypothesis.diffusion import DiffusionHypothesisTest
from eigenmef.hypothesis.diffusion_results import DiffusionTestResults

__all__ = ["DiffusionHypothesisTest", "DiffusionTestResults"]
