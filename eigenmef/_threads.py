"""BLAS sums in an order that depends on its threads; results should not."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread, which on small matrices is also the quickest."""
    return _thread_pools().limit(limits=1)
