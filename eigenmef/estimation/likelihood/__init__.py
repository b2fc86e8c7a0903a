"""Maximum likelihood.

A diffusion's maximum is sought from ``starts``. With jumps or stochastic volatility,
``latent`` climbs a ``latent_surface`` from ``latent_starts``, by the steps of ``bhhh``.
"""

from eigenmef.estimation.likelihood.estimator import MaximumLikelihood

__all__ = ["MaximumLikelihood"]
