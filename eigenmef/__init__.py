"""Test and fit one-dimensional diffusions."""

from eigenmef.nonparametric import KernelDiffusion as KernelDiffusion

__version__ = "0.1.0"
