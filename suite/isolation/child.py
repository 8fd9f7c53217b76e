"""Runs in the child: cuts it loose from the warm parent, does one job, and ends."""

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

# Sends fields to the worker at once, so that they survive the child's death.
Send = Callable[..., None]


def main(function: str, payload: bytes, log: int, events: int, faults: int, lifeline: int) -> NoReturn:
    code = 1
    try:
        os.setsid()
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        linux.signal_when_closed(lifeline, -os.getpid(), signal.SIGKILL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        _report_crashes(faults)
        # The inherited objects are frozen, so these collections look at the job's own alone.
        gc.set_threshold(100_000, 20, 20)
        gc.enable()
        pid = os.getpid()

        def send(**fields: Any) -> None:
            # A case may fork, and its copy come back here.
            if os.getpid() == pid:
                with os.fdopen(events, "w", closefd=False) as pipe:
                    print(json.dumps(plain(fields)), file=pipe)

        folder, argument = pickle.loads(payload)
        os.environ["TMPDIR"] = tempfile.tempdir = folder
        pkgutil.resolve_name(function)(argument, send)
        send(finished=True)
        code = 0
    except SystemExit as leaving:
        code = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        # Not a normal exit: a leftover thread would keep the child alive.
        ctypes.CDLL(None).fflush(None)
        os._exit(code)


def _report_crashes(faults: int) -> None:
    """The last handler set runs first: Python's stack is safe before torch's handler can deadlock."""
    from suite.core import torch_internals

    faulthandler.disable()
    torch_internals.print_native_stacks_on_crash()
    faulthandler.enable(faults)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout.flush()
