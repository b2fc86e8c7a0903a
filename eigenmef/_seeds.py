"""A user's ``rng`` argument as a generator."""

import numpy as np

from eigenmef._types import Seed
from eigenmef.exceptions import ModelError


def as_generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"rng must be a seed of 0 or more, a numpy Generator or None, got {rng!r}."
        ) from error
