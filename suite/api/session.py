"""What a Python program keeps from one call to the next: a temporary folder, and an idle warm parent."""

import atexit
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from suite.core.errors import UsageError
from suite.core.scratch import scratch_folder
from suite.isolation.launcher import Launcher

# pytest sets the first for each test, and torch sets the second at its first export. No pair reads them.
_IGNORED_VARIABLES = ("PYTEST_CURRENT_TEST", "TORCHINDUCTOR_CACHE_DIR")


class LastingLauncher(Launcher):
    """A launcher that serves many runs. Each of them asks for its warm-ups, and each is done only once."""

    def __init__(self, scratch: Path) -> None:
        super().__init__(scratch)
        # A warm parent keeps the surroundings that it was started in, so it cannot serve a call in others.
        self.surroundings = _surroundings()
        self.has_run_a_pair = False

    def warm(self, function: str, argument: Any) -> None:
        if (function, argument) not in self._warm_ups:
            super().warm(function, argument)


class Session:
    """Lasts from a process's first call until that process exits."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._cleanup = ExitStack()
        self._folder = self._cleanup.enter_context(scratch_folder())
        self._idle: LastingLauncher | None = None
        self._lock = threading.Lock()
        atexit.register(self._close)

    def new_folder(self, prefix: str) -> Path:
        """Make a folder that is removed when the process exits."""
        # A system may clear out its temporary folder under a notebook that has run for days.
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self._folder))

    @contextmanager
    def launcher(self) -> Iterator[LastingLauncher]:
        """Lend the idle launcher, or a new one if another thread has it or it no longer fits."""
        launcher = self._swap_idle(None)
        if launcher and launcher.surroundings != _surroundings():
            launcher.close()
            launcher = None
        launcher = launcher or LastingLauncher(self._folder)
        is_sound = False
        try:
            yield launcher
            is_sound = True
        except UsageError:
            is_sound = True
            raise
        finally:
            spare = self._swap_idle(launcher) if is_sound else launcher
            if spare:
                spare.close()

    def _swap_idle(self, launcher: LastingLauncher | None) -> LastingLauncher | None:
        with self._lock:
            earlier, self._idle = self._idle, launcher
        return earlier

    def _close(self) -> None:
        # A forked copy of the process inherits this call, and owns nothing of the session.
        if os.getpid() != self._pid:
            return
        if launcher := self._swap_idle(None):
            launcher.close()
        self._cleanup.close()


# A forked process finds its parent's session here too, and must start one of its own.
_SESSIONS_BY_PID: dict[int, Session] = {}


def current_session() -> Session:
    pid = os.getpid()
    return _SESSIONS_BY_PID.get(pid) or _SESSIONS_BY_PID.setdefault(pid, Session())


def _surroundings() -> tuple[Any, ...]:
    """Return what a new process inherits and a pair may depend on: the working folder and the environment."""
    variables = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    return Path.cwd(), Path.cwd().stat().st_ino, variables
