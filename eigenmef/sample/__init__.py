"""Turn what the user holds into one clean sample."""

from eigenmef.sample.cleaning import as_sample, on_clock_of, one_series, several_series
from eigenmef.sample.record import Sample
from eigenmef.sample.results import SampleResults

__all__ = [
    "Sample",
    "SampleResults",
    "as_sample",
    "on_clock_of",
    "one_series",
    "several_series",
]
