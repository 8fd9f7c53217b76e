"""Runs on the device, as the process of one pair: calls the functions of `program.py` for the agent.

That file is a framework's device program, which the agent has put beside this one. A request is a line of
JSON on the standard input, and so is its reply on the standard output. Whatever else is printed goes to the
log. Like the agent, this imports only the standard library and must work on Windows.
"""

from __future__ import annotations

import ctypes
import faulthandler
import importlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_M_PERTURB = -6
_NO_ERROR_DIALOGS = 0x8003


def main() -> None:
    """Answer requests until the agent closes the standard input."""
    replies = os.fdopen(os.dup(1), "w")
    # At the level of file descriptors, because QNN writes from C++.
    os.dup2(2, 1)
    _prepare_to_die_quietly()
    with replies, Path("fault.txt").open("w") as fault_file:
        faulthandler.enable(fault_file)
        for line in sys.stdin:
            print(json.dumps(_reply_to(json.loads(line))), file=replies, flush=True)
        faulthandler.disable()


def _prepare_to_die_quietly() -> None:
    """See that a crash leaves no core file and opens no dialog, and that the agent's death ends this too."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
    elif sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def _reply_to(request: dict[str, Any]) -> dict[str, Any]:
    try:
        function = getattr(importlib.import_module("program"), request["function"])
        _fill_heap(request["heap_fill"])
        return {"value": function(**request["arguments"])}
    except Exception as error:
        try:
            traceback.print_exc()
        except OSError as log_error:
            # The log cannot be written, so the disk is full, and that may have caused the first error too.
            return _error_reply(log_error)
        return _error_reply(error)
    finally:
        _fill_heap(0)


def _error_reply(error: Exception) -> dict[str, Any]:
    return {
        "error_type": type(error).__name__,
        "error": str(error),
        # A full disk or a broken installation says nothing of the model.
        "is_devices_fault": isinstance(error, (OSError, ImportError)),
    }


def _fill_heap(setting: int) -> None:
    """Have malloc fill what it hands out, as `suite.pair.heap` does on the host. Only glibc can."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_PERTURB, setting)


if __name__ == "__main__":
    main()
