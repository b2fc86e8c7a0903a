"""What the simulation studies share: options, seeded replication and tables."""

import argparse
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

PATHS_PER_TASK = 25


def study_parser(description: str | None, paths: int = 2000) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--paths", type=int, default=paths, help="paths a design")
    parser.add_argument("--n-jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--only", default="", help="designs whose name has this text")
    return parser


def replicate(
    name: str, trial: Callable[[np.random.Generator], Any], paths: int, n_jobs: int = 1
) -> list[Any]:
    """Run ``trial`` once a path. The seeds depend on ``name``, not on ``n_jobs``."""
    seeds = np.random.SeedSequence(zlib.crc32(name.encode())).spawn(paths)
    tasks = [seeds[i : i + PATHS_PER_TASK] for i in range(0, paths, PATHS_PER_TASK)]

    def run(batch: list[np.random.SeedSequence]) -> list[Any]:
        return [trial(np.random.default_rng(seed)) for seed in batch]

    batches = Parallel(n_jobs, return_as="generator")(map(delayed(run), tasks))
    progress = tqdm(batches, name, len(tasks), leave=False, disable=None)
    return [outcome for batch in progress for outcome in batch]


def print_table(title: str, table: pd.DataFrame, digits: int = 3) -> None:
    print(f"\n{title}\n{table.to_string(float_format=f'{{:.{digits}f}}'.format)}")
