"""Binned kernel sums, bandwidths, and estimates that assume no model."""
