"""The time that a whole `explain` or `tune` may take, and the lines that show how a long step is going."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from suite.core.errors import OutOfTime

# A step that has printed nothing for this long says where it is.
_QUIET_SECONDS = 15.0


@dataclass(frozen=True, kw_only=True)
class DefaultBudget:
    """The time that a command gets without `--budget`, which grows with the time of the pair's own run."""

    runs: int
    least_seconds: float

    def seconds(self, seconds_of_a_run: float) -> float:
        return max(self.runs * seconds_of_a_run, self.least_seconds)

    def in_words(self) -> str:
        return f"The default is the time of {self.runs} runs, and at least {self.least_seconds:.0f} seconds"


class CommandBudget:
    """Counts from when it is made. As a launcher's `Overseer`, it ends any child that outlasts it."""

    def __init__(
        self,
        limit: float | DefaultBudget = math.inf,
        say: Callable[[str], None] = lambda _: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._limit = limit
        self._say = say
        self._clock = clock
        self._started_at = self._spoke_at = self._step_started_at = clock()
        self._kept_back: Callable[[], float] = lambda: 0.0
        # No child takes much longer than a run of the whole pair, so this stands for the time of one.
        self.longest_step = 0.0

    @property
    def left(self) -> float:
        """The seconds that are left, without any that are kept back."""
        limit = self._limit
        seconds = limit.seconds(self.longest_step) if isinstance(limit, DefaultBudget) else limit
        return seconds - (self._clock() - self._started_at) - self._kept_back()

    def say(self, text: str) -> None:
        """Give the user a line of progress."""
        self._spoke_at = self._clock()
        self._say(text)

    def note_step(self, seconds: float) -> None:
        """Take note of how long a step took, even if an earlier command made it."""
        self.longest_step = max(self.longest_step, seconds)

    @contextmanager
    def keeping_back(self, seconds: Callable[[], float]) -> Iterator[None]:
        """End the block early enough to leave this many seconds, but give it half of the time at least."""
        earlier, most = self._kept_back, max(self.left, 0.0) / 2
        self._kept_back = lambda: earlier() + min(seconds(), most)
        try:
            yield
        finally:
            self._kept_back = earlier

    @contextmanager
    def overdrawn(self) -> Iterator[None]:
        """Let the block run to its end, however little is left. Its time still counts."""
        earlier = self._kept_back
        self._kept_back = lambda: -math.inf
        try:
            yield
        finally:
            self._kept_back = earlier

    def check(self) -> None:
        """Raise OutOfTime if nothing is left. The launcher calls this as each child starts."""
        self._step_started_at = self._clock()
        if self.left <= 0:
            raise OutOfTime

    def allows(self, fields: Mapping[str, Any]) -> bool:
        """Say whether a child that has sent these fields may go on, and report on one that takes long."""
        now = self._clock()
        self.note_step(now - self._step_started_at)
        if now - self._spoke_at >= _QUIET_SECONDS:
            self.say(f"... {_activity(fields)}{self._time_left_in_words()}")
        return self.left > 0

    def _time_left_in_words(self) -> str:
        if isinstance(self._limit, DefaultBudget):
            return ""
        seconds = self._limit - (self._clock() - self._started_at)
        return f" ({seconds:.0f} s left)" if 0 < seconds < math.inf else ""


def _activity(fields: Mapping[str, Any]) -> str:
    """Say what a child is doing. It sends its `stage`, and within a long one perhaps its `progress`."""
    if fields.get("is_estimating"):
        return "estimating the speed"
    if fields.get("progress"):
        return str(fields["progress"])
    return f"at the stage {fields['stage']}" if fields.get("stage") else "still working"
