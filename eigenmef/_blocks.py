"""Work on long arrays in pieces, so that time and memory stay linear."""

from collections.abc import Iterator

import numpy as np

# Once it has freed a block this large, glibc keeps smaller ones for reuse. Fresh pages
# for the temporaries of every piece would double the time.
np.empty(2**21)


def blocks(count: int, size: int = 2**14) -> Iterator[slice]:
    """Slices that cut ``count`` rows into pieces that stay in the cache."""
    return (slice(first, min(first + size, count)) for first in range(0, count, size))
