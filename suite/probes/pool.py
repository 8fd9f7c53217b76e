"""Several probers, each with a thread, that work through a list together."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from suite.probes.prober import Prober

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Pool:
    def __init__(self, probers: Sequence[Prober]) -> None:
        self.probers = probers

    def close(self) -> None:
        for prober in self.probers:
            prober.close()

    def each(self, items: Sequence[Item], work: Callable[[Prober, Item], Answer]) -> Iterator[Answer]:
        """As they finish. On an interrupt the threads are left behind: their children end with this
        process."""
        waiting: queue.SimpleQueue[Item] = queue.SimpleQueue()
        finished: queue.SimpleQueue[tuple[Answer] | BaseException] = queue.SimpleQueue()
        stop = threading.Event()
        for item in items:
            waiting.put(item)

        def serve(prober: Prober) -> None:
            try:
                while not stop.is_set():
                    finished.put((work(prober, waiting.get_nowait()),))
            except queue.Empty:
                pass
            except BaseException as error:
                finished.put(error)

        for prober in self.probers[: len(items)]:
            threading.Thread(target=serve, args=[prober], daemon=True).start()
        try:
            for _ in items:
                if isinstance(answer := finished.get(), BaseException):
                    raise answer
                yield answer[0]
        except BaseException:
            stop.set()
            self.probers = []
            raise
