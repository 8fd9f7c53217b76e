"""Runs the judge's trials when it asks for them, within a time limit. Runs in the child.

A trial is a run of the model on the CPU that shows how much error a precision explains. One that fails or
runs out of time explains no error, so it can only leave the judge stricter.
"""

import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, NoReturn, TypeVar

Answer = TypeVar("Answer")


class _BudgetSpent(BaseException):
    """Stops a trial. It is not an Exception, which a model's own code might catch."""


def _raise_out_of_time(*_: object) -> NoReturn:
    raise _BudgetSpent


class TrialBudget:
    """The seconds that all of a pair's trials may take together."""

    def __init__(self, seconds: float) -> None:
        self._seconds_left = seconds

    @property
    def is_spent(self) -> bool:
        return self._seconds_left <= 0

    def attempt(self, run: Callable[[], Answer]) -> Answer | None:
        """Return what `run` returns, or None if it raises or the time is up. An error goes to the log."""
        if self.is_spent:
            return None
        answer = None
        try:
            with self._spending():
                answer = run()
        except Exception:
            traceback.print_exc()
        return answer

    @contextmanager
    def _spending(self) -> Iterator[None]:
        """Count the block's time against the budget, and leave the block quietly when the time is up."""
        started = time.monotonic()
        earlier_handler = signal.signal(signal.SIGALRM, _raise_out_of_time)
        try:
            signal.setitimer(signal.ITIMER_REAL, self._seconds_left)
            try:
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _BudgetSpent:
            self._seconds_left = 0.0
        finally:
            signal.signal(signal.SIGALRM, earlier_handler)
            self._seconds_left -= time.monotonic() - started


class TrialSeries(Generic[Answer]):
    """The answers of trials 0, 1, 2 and so on. Each is run once, when it is first asked for."""

    def __init__(self, run_trial: Callable[[int], Answer], budget: TrialBudget) -> None:
        self._run_trial = run_trial
        self._budget = budget
        self._answers: list[Answer] = []
        self._has_failed = False

    def forget(self) -> None:
        """Drop the answers so far, because what they are made from has changed."""
        self._answers = []
        self._has_failed = False

    def first(self, count: int) -> list[Answer]:
        """Return the first `count` answers, or fewer if a trial raises or the time is up."""
        while len(self._answers) < count and not self._has_failed:
            answer = self._budget.attempt(partial(self._run_trial, len(self._answers)))
            if answer is None:
                self._has_failed = True
            else:
                self._answers.append(answer)
        return self._answers[:count]
