"""Runs the judge's trials when it asks for them, within a time limit. Runs in the child."""

import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NoReturn, TypeVar

Answer = TypeVar("Answer")


class _OutOfTime(BaseException):
    """Not an Exception, which a model's own code might catch."""


def _stop(*_: object) -> NoReturn:
    raise _OutOfTime


class TrialBudget:
    """The seconds that all of a pair's trials may take."""

    def __init__(self, seconds: float) -> None:
        self._left = seconds

    @property
    def spent(self) -> bool:
        return self._left <= 0

    @contextmanager
    def spending(self) -> Iterator[None]:
        """The block is left when the time is up."""
        started, handler = time.monotonic(), signal.signal(signal.SIGALRM, _stop)
        try:
            signal.setitimer(signal.ITIMER_REAL, self._left)
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _OutOfTime:
            self._left = 0.0
        finally:
            signal.signal(signal.SIGALRM, handler)
            self._left -= time.monotonic() - started


class Series(Generic[Answer]):
    """Trials 0, 1, 2 and so on, each run once."""

    def __init__(self, run: Callable[[int], Answer], budget: TrialBudget) -> None:
        self._run, self._budget = run, budget
        self._answers: list[Answer] = []
        self._raised = False

    def forget(self) -> None:
        """Drop the answers so far, because what they are made from has changed."""
        self._answers, self._raised = [], False

    def first(self, count: int) -> list[Answer]:
        """Fewer where one raises or the time is up. That explains no error, so the bound stays as tight."""
        while len(self._answers) < count and not (self._raised or self._budget.spent):
            try:
                with self._budget.spending():
                    self._answers.append(self._run(len(self._answers)))
            except Exception:
                traceback.print_exc()
                self._raised = True
        return self._answers[:count]
