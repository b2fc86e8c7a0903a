"""A fit with jumps or stochastic volatility."""

from eigenmef.results.latent.results import LatentResults

__all__ = ["LatentResults"]
