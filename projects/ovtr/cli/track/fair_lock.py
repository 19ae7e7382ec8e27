"""A first-in, first-out lock, which gives concurrent inputs equal turns at the model."""

import threading
from collections.abc import Generator, Iterable, Iterator


class FairLock:
    """A ticket lock. With `threading.Lock`, a thread can reacquire ahead of those that wait."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._next_ticket = self._active_ticket = 0

    def __enter__(self) -> None:
        with self._condition:
            ticket, self._next_ticket = self._next_ticket, self._next_ticket + 1
            self._condition.wait_for(lambda: self._active_ticket == ticket)

    def __exit__(self, *exception: object) -> None:
        with self._condition:
            self._active_ticket += 1
            self._condition.notify_all()

    def lock_uses[T](self, items: Iterable[T]) -> Generator[T, None, None]:
        """Yield `items`, holding the lock while the consumer uses each. Close it to unlock."""
        for item in items:
            with self:
                yield item

    def lock_steps[T](self, items: Iterator[T]) -> Iterator[T]:
        """Yield `items`, holding the lock while each is produced. No item may be None."""
        while True:
            with self:
                item = next(items, None)
            if item is None:
                return
            yield item
