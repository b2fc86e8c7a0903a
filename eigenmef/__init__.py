"""Test and fit one-dimensional diffusions."""

__version__ = "0.1.0"
