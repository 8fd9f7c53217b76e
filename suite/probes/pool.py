"""Several probers, each with a thread, that work through a list together."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from suite.probes.prober import Prober

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Pool:
    """Unlike a ThreadPoolExecutor, it has daemon threads, so that an interrupt does not wait for a probe."""

    def __init__(self, probers: Sequence[Prober]) -> None:
        self.probers = probers

    def close(self) -> None:
        for prober in self.probers:
            prober.close()

    def map_unordered(
        self, items: Sequence[Item], work: Callable[[Prober, Item], Answer]
    ) -> Iterator[Answer]:
        """Call `work` on every item, and yield the answers in the order in which they finish.

        After an error or an interrupt the threads are left behind. Their children end with this process.
        """
        waiting: queue.SimpleQueue[Item] = queue.SimpleQueue()
        finished: queue.SimpleQueue[Future[Answer]] = queue.SimpleQueue()
        stop = threading.Event()
        for item in items:
            waiting.put(item)
        for prober in self.probers[: len(items)]:
            threading.Thread(target=_serve, args=[prober, work, waiting, finished, stop], daemon=True).start()
        try:
            for _ in items:
                yield finished.get().result()
        except BaseException:
            stop.set()
            # Other threads may still be using their probers, so `close` must leave them alone.
            self.probers = []
            raise


def _serve(
    prober: Prober,
    work: Callable[[Prober, Item], Answer],
    waiting: queue.SimpleQueue[Item],
    finished: queue.SimpleQueue[Future[Answer]],
    stop: threading.Event,
) -> None:
    """Work on waiting items until none is left, one raises, or the pool stops."""
    while not stop.is_set():
        try:
            item = waiting.get_nowait()
        except queue.Empty:
            return
        outcome: Future[Answer] = Future()
        try:
            outcome.set_result(work(prober, item))
        except BaseException as error:
            outcome.set_exception(error)
            return
        finally:
            finished.put(outcome)
