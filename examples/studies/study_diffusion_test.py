"""Size and power of the default diffusion test, beside two well-known jump tests.

The rivals get the same cleaned transitions, each over the root of its step, so they
too are spared holes, nights and stale quotes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from _rival_tests import barndorff_nielsen_shephard, lee_mykland
from _study import rejections, run_study, tabulate
from _test_tables import (
    AWKWARD,
    BEYOND_REACH,
    CALENDARS,
    CONTINUOUS,
    HELD_OUT_CALENDARS,
    HELD_OUT_CONTINUOUS,
    HELD_OUT_JUMPS,
    HELD_OUT_SMALL_NOISE,
    JUMPS,
    REPEATS,
    REPEATS_AND_JUMPS,
    SMALL_NOISE,
    Designs,
)

from eigenmef.exceptions import DataError
from eigenmef.hypothesis import DiffusionHypothesisTest

TABLES = {
    "Continuous paths": CONTINUOUS | HELD_OUT_CONTINUOUS,
    "Continuous paths in awkward data": AWKWARD,
    "Continuous paths on a calendar": CALENDARS | HELD_OUT_CALENDARS,
    "Continuous paths under a strong drift": SMALL_NOISE | HELD_OUT_SMALL_NOISE,
    "Paths with jumps": JUMPS | HELD_OUT_JUMPS,
    "Continuous paths with stale or filled quotes": REPEATS,
    "Paths that rest between jumps": REPEATS_AND_JUMPS,
    "Continuous paths beyond the test's reach": BEYOND_REACH,
}
HELD_OUT = (
    HELD_OUT_CONTINUOUS | HELD_OUT_CALENDARS | HELD_OUT_JUMPS | HELD_OUT_SMALL_NOISE
)
OTHERS = ["dated", "BNS", "LM 16", "LM 270"]


def pvalues(design: Callable[..., Any], rng: np.random.Generator) -> list[float]:
    """Of the default test, its clearest dated jump and each rival, on one path."""
    try:
        results = DiffusionHypothesisTest(design(rng)).run()
    except DataError:
        return [1.0] * (1 + len(OTHERS))  # a refusal finds nothing
    dated = results.jumps["pvalue"].to_numpy().min(initial=1.0)
    sample = results.sample
    moves = (sample.end - sample.start) / np.sqrt(sample.steps)
    rivals = [lee_mykland(moves, window) for window in (16, 270)]
    return [results.pvalue, dated, barndorff_nielsen_shephard(moves), *rivals]


def rejection_rates(designs: Designs, paths: int, n_jobs: int = 1) -> pd.DataFrame:
    """The default test at three levels, then the others at 5%; a row a design."""
    row = partial(rejections, others=OTHERS)
    rates = tabulate(designs, pvalues, row, paths, n_jobs)
    rates["held out"] = ["yes" if name in HELD_OUT else "no" for name in designs]
    return rates


def main(argv: Sequence[str] | None = None) -> None:
    run_study(__doc__, TABLES, rejection_rates, argv)


if __name__ == "__main__":
    main()
