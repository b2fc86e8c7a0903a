"""One fit or test, with its failure and its warnings kept instead of raised."""

import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from eigenmef.exceptions import DataError, EstimationError, ModelError

Cells = Mapping[str, Any]


class Attempt(NamedTuple):
    """The cells of one row, and the first message of each kind of warning."""

    cells: Cells
    warned: dict[type[Warning], str]


def attempt(parts: Iterable[Cells]) -> Attempt:
    """Gather a row from a generator. What it gave before a failure is kept."""
    cells: dict[str, Any] = {}
    with _LISTENER.listening() as heard:
        try:
            for part in parts:
                cells.update(part)
        except (DataError, EstimationError, ModelError) as error:
            cells["error"] = str(error)
        except Exception as error:
            cells["error"] = f"{type(error).__name__}: {error}"
    if heard:
        cells["warning"] = " ".join(dict.fromkeys(map(str, heard)))
    return Attempt(cells, {type(each): str(each) for each in reversed(heard)})


class _Listener:
    """Collects warnings by thread.

    ``catch_warnings`` swaps global state, and Dask runs jobs in threads, so those
    that overlap share one, which the last to finish leaves.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heard: dict[int, list[Warning]] = {}
        self._catching = ExitStack()
        self._show = warnings.showwarning

    @contextmanager
    def listening(self) -> Iterator[list[Warning]]:
        thread = threading.get_ident()
        with self._lock:
            if not self._heard:
                self._catching.enter_context(warnings.catch_warnings(action="always"))
                self._show, warnings.showwarning = warnings.showwarning, self._route
            heard = self._heard[thread] = []
        try:
            yield heard
        finally:
            with self._lock:
                del self._heard[thread]
                if not self._heard:
                    self._catching.close()

    def _route(self, message: Any, *rest: Any, **named: Any) -> None:
        heard = self._heard.get(threading.get_ident())
        if heard is None:
            self._show(message, *rest, **named)
        else:
            heard.append(message)


_LISTENER = _Listener()
