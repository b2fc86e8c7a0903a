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
from _study import print_table, replicate, study_parser
from _test_tables import (
    AWKWARD,
    BEYOND_REACH,
    CONTINUOUS,
    FRESH,
    FRESH_JUMPS,
    JUMPS,
    Designs,
)

from eigenmef.hypothesis import DiffusionHypothesisTest

TABLES = {
    "Continuous paths": CONTINUOUS,
    "Continuous paths in awkward data": AWKWARD,
    "Paths with jumps": JUMPS,
    "Continuous paths, added after tuning": FRESH,
    "Paths with jumps, added after tuning": FRESH_JUMPS,
    "Continuous paths beyond the test's reach": BEYOND_REACH,
}


def pvalues(design: Callable[..., Any], rng: np.random.Generator) -> list[float]:
    """Of the default test and of each rival, on one simulated path."""
    results = DiffusionHypothesisTest(design(rng)).run()
    sample = results.sample
    moves = (sample.end - sample.start) / np.sqrt(sample.steps)
    rivals = [lee_mykland(moves, window) for window in (16, 270)]
    return [results.pvalue, barndorff_nielsen_shephard(moves), *rivals]


def rejection_rates(designs: Designs, paths: int, n_jobs: int = 1) -> pd.DataFrame:
    """The default test at three levels, then the rivals at 5%; a row a design."""
    rows = {}
    for name, design in designs.items():
        found = np.array(replicate(name, partial(pvalues, design), paths, n_jobs))
        ours = found[:, :1] < [0.01, 0.05, 0.10]
        rows[name] = [*ours.mean(axis=0), *(found[:, 1:] < 0.05).mean(axis=0)]
    columns = ["1%", "5%", "10%", "BNS", "LM 16", "LM 270"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def main(argv: Sequence[str] | None = None) -> None:
    options = study_parser(__doc__).parse_args(argv)
    for title, designs in TABLES.items():
        chosen = {name: d for name, d in designs.items() if options.only in name}
        if chosen:
            print_table(title, rejection_rates(chosen, options.paths, options.n_jobs))


if __name__ == "__main__":
    main()
