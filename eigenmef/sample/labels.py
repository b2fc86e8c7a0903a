"""Row labels and cells as text, for messages."""

from typing import Any

import numpy as np
import pandas as pd


def label_text(label: Any) -> str:
    """A date without its midnight, or any other label as it prints."""
    if isinstance(label, pd.Timestamp) and label == label.normalize():
        return label.isoformat().partition("T")[0]
    if isinstance(label, float | np.floating):
        return f"{label:.10g}"
    return str(label)


def quoted(value: Any, longest: int = 40) -> str:
    """The user's own text, cut to a length that suits a message."""
    text = str(value)
    return repr(text if len(text) <= longest else text[: longest - 3] + "...")
