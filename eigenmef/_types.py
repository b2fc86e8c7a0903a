"""Type aliases shared by every package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
# A float or an array of floats; a union would need a cast in every formula.
Floats: TypeAlias = Any
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
