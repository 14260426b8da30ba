"""Overlapping the making of items with their use."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_END = object()


def prefetched[T](items: Iterable[T], ahead: int = 2) -> Iterator[T]:
    """The same items in the same order, made on a thread up to `ahead` items early."""
    iterator = iter(items)
    thread = ThreadPoolExecutor(1)
    try:
        pending: deque[Any] = deque(thread.submit(next, iterator, _END) for _ in range(ahead))
        while (item := pending.popleft().result()) is not _END:
            pending.append(thread.submit(next, iterator, _END))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
