"""Runs in the child: cuts it loose from the warm parent, does one job, and ends the process."""

import ctypes
import faulthandler
import gc
import json
import os
import pickle
import pkgutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from suite.isolation import linux
from suite.records.codec import plain

# `send(name=value, ...)` sends fields to the worker at once, so that they survive the child's death.
Send = Callable[..., None]


def main(function: str, payload: bytes, log: int, events: int, faults: int, lifeline: int) -> NoReturn:
    """Call `function(argument, send)`, and exit. This never returns into the warm parent's loop.

    `function` is named as "module:function", and `payload` is the job's temporary folder and its argument,
    pickled. The others are pipes to the worker: `log` takes all output, `events` what the job sends, and
    `faults` Python's report of a fatal signal. `lifeline` closes when the worker is done with the child.
    """
    exit_code = 1
    try:
        _tie_life_to_worker(lifeline)
        # At the level of file descriptors, because QNN writes from C++.
        os.dup2(log, 1)
        os.dup2(log, 2)
        _report_crashes(faults)
        # The inherited objects are frozen, so these collections look only at the job's own objects.
        gc.set_threshold(100_000, 20, 20)
        gc.enable()
        send = _sender(events)

        folder, argument = pickle.loads(payload)
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        pkgutil.resolve_name(function)(argument, send)
        # The exit code alone cannot show that the job is done, since a case may call exit(0) halfway.
        send(finished=True)
        exit_code = 0
    except SystemExit as request:
        exit_code = _exit_code_of(request)
    except BaseException:
        traceback.print_exc()
    finally:
        # A normal exit would wait for any thread that the job left running. `_exit` does not wait, but
        # does not flush C's buffered output either.
        ctypes.CDLL(None).fflush(None)
        os._exit(exit_code)


def _tie_life_to_worker(lifeline: int) -> None:
    """Lead a new process group, and have the kernel kill that whole group when the lifeline closes."""
    os.setsid()
    # The inherited handler is the warm parent's, which would remove the warm parent's folder.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    linux.signal_when_closed(lifeline, -os.getpid(), signal.SIGKILL)


def _report_crashes(faults: int) -> None:
    """Have a fatal signal write Python's stack to `faults`, and then the C++ stacks to the log.

    The handler that is installed last runs first. Python's goes last, so that its report is already out if
    torch's handler deadlocks, as it does on a corrupt heap.
    """
    from suite.core import torch_internals

    faulthandler.disable()
    torch_internals.print_native_stacks_on_crash()
    faulthandler.enable(faults)
    # SIGINT then kills the child as other signals do, and raises no KeyboardInterrupt inside the job.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.flush()


def _sender(events: int) -> Send:
    """Return the job's `send`, which writes its keyword arguments to `events` as one line of JSON."""
    child_pid = os.getpid()

    def send(**fields: Any) -> None:
        # A case may fork, and its copy may return into the job. Only the child itself may report.
        if os.getpid() == child_pid:
            with os.fdopen(events, "w", closefd=False) as pipe:
                print(json.dumps(plain(fields)), file=pipe)

    return send


def _exit_code_of(request: SystemExit) -> int:
    """Return the code that Python itself would exit with: `sys.exit()` gives 0, and `sys.exit("why")` 1."""
    if isinstance(request.code, int):
        return request.code
    return 0 if request.code is None else 1
