"""A point with no zero and no tie, at which a model shows its general form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from eigenmef._types import FloatArray


def generic_point(
    names: Iterable[Any], known: Mapping[str, float] | None = None
) -> FloatArray:
    """A value for each name: that which is ``known``, or one that hides no term."""
    known = known or {}
    return np.array([known.get(name, 0.7 + k / 16) for k, name in enumerate(names)])
