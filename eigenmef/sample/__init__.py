"""Turn what the user holds into one clean sample."""

from eigenmef.sample.cleaning import as_sample
from eigenmef.sample.record import Sample

__all__ = ["Sample", "as_sample"]
