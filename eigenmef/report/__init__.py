"""Tables and plots from plain labels and numbers. Knows no statistics."""

from eigenmef.report.summary import Summarized, Summary
from eigenmef.report.table import Table

__all__ = ["Summarized", "Summary", "Table"]
