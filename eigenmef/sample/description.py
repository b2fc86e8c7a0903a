"""A sample in words, for summaries and errors."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from eigenmef.sample.dates import is_undated
from eigenmef.sample.rows import HOLE, STALE

if TYPE_CHECKING:
    from eigenmef.sample.record import Sample

_PLURALS = {HOLE: "transitions across holes", STALE: "stale or filled quotes"}


def facts(sample: Sample) -> list[tuple[str, str]]:
    rows = "rows " if is_undated(sample.index) else ""
    return [
        ("Series", sample.name),
        ("Sample", f"{rows}{sample.label(0)} to {sample.label(-1)}"),
        ("Transitions", f"{sample.nobs:,}"),
        ("Step", _step(sample)),
        ("Time unit", sample.time_unit),
    ]


def notes(sample: Sample) -> list[str]:
    found = []
    if not sample.has_clock:
        assumed = (
            "time is counted in steps"
            if sample.time_unit == "steps"
            else f"it is spread over {sample.time_unit.removeprefix('sample = ')}"
        )
        found.append(f"The data is undated and no dt was given, so {assumed}.")
    if sample.clock.note and sample.dt == sample.clock.dt:
        found.append(sample.clock.note)
    if not isinstance(sample.steps, float):
        found.append(
            f"The steps are uneven, from {sample.steps.min():.3g} to "
            f"{sample.steps.max():.3g}; each transition has its own length."
        )
    if lost := losses(sample):
        found.append(f"Left out, and listed in .dropped: {lost}.")
    return found


def losses(sample: Sample) -> str:
    """How many rows or transitions were left out for each reason; empty if none."""
    counts: Counter[str] = Counter()
    for reason, labels in sample.dropped_labels:
        counts[_PLURALS.get(reason, reason)] += len(labels)
    return "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())


def _step(sample: Sample) -> str:
    is_even = isinstance(sample.steps, float)
    if is_even and sample.steps != sample.dt:
        return f"{sample.steps:.4g}"
    per_unit = 1 / sample.dt
    is_fraction = 1.5 < per_unit < 1e9 and abs(per_unit - round(per_unit)) < 1e-6
    step = f"1/{round(per_unit)}" if is_fraction else f"{sample.dt:.4g}"
    return step if is_even else f"{step}, uneven"
