"""Worker threads that overlap decoding and writing with the model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


def read_ahead[T](items: Iterable[T], depth: int) -> Iterator[T]:
    """Yield `items` while a thread prefetches up to `depth` of them. No item may be None."""
    iterator, executor = iter(items), ThreadPoolExecutor(1, "ovtr-read")

    def fetch_item() -> T | None:
        return next(iterator, None)

    try:
        futures = deque(executor.submit(fetch_item) for _ in range(depth))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(fetch_item))
            yield item
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


class SerialExecutor:
    """Runs calls in order on a worker thread, where KeyboardInterrupt cannot interrupt one.

    At most `depth` calls are queued. After a failure the rest are dropped, and its error is raised.
    """

    def __init__(self, depth: int) -> None:
        self._depth, self._executor = depth, ThreadPoolExecutor(1, "ovtr-write")
        self._futures: deque[Future[None]] = deque()
        self._error: Exception | None = None

    def submit_call(self, function: Callable[..., None], *args: Any) -> None:
        if self._error:
            raise self._error
        self._futures.append(self._executor.submit(self._run_call, function, args))
        if len(self._futures) > self._depth:
            self._futures.popleft().result()

    def close(self, finalizer: Callable[[], None]) -> None:
        """Wait for the queued calls, then run `finalizer`, also if one of them failed."""
        future = self._executor.submit(finalizer)
        self._executor.shutdown()
        if self._error:
            raise self._error
        future.result()

    def _run_call(self, function: Callable[..., None], args: tuple[Any, ...]) -> None:
        try:
            if self._error is None:
                function(*args)
        except Exception as error:
            self._error = error
