"""Asks a device what it is.

The question is put from a process of its own, because what ssh prints is the only clue to why it failed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import suite
from suite.core.errors import ToolchainError
from suite.devices import spec
from suite.devices.connection import DeviceProcess, DeviceTrouble, ProcessEnded
from suite.isolation import linux
from suite.records.codec import decode
from suite.records.devices import DeviceFacts

# The most that a device may take to import its packages and answer.
ANSWER_SECONDS = 120
_MOST_CHARS = 400
# The fix for each thing that ssh, a remote shell or the connection may say.
_FIXES = {
    "Host key verification failed": "Log in once with ssh, and check and accept the device's key.",
    "Permission denied (": "No password can be typed here. Add your key to the device, as with ssh-copy-id.",
    "ssh is not installed": "Install OpenSSH's client.",
    "its shell prints": "Silence the shell's start-up file, such as .bashrc, for such logins.",
    **dict.fromkeys(
        ["not found", "No such file or directory", "is not recognized", "cannot find the path"],
        "Check the paths in --device. Its python=PATH must be the device's Python.",
    ),
}
_GENERAL_FIX = "Check that the device is on, and that ssh logs in to it without asking anything."


class DeviceUnreachable(ToolchainError):
    """A device gave no answer."""

    def __init__(self, spec_text: str, cause: str) -> None:
        fix = next((fix for words, fix in _FIXES.items() if words in cause), _GENERAL_FIX)
        super().__init__(f"cannot use the device {spec_text}: {cause}. {fix}")
        self.cause = cause


def ask(spec_text: str) -> DeviceFacts:
    """Return what the device says of itself. Raises DeviceUnreachable if it says nothing."""
    spec.parse(spec_text)
    import_root = str(Path(suite.__file__).parent.parent)
    search_path = os.pathsep.join(filter(None, [import_root, os.environ.get("PYTHONPATH")]))
    # Files, because an ssh that the user's own configuration leaves running would hold a pipe open.
    with tempfile.TemporaryFile() as answer_file, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, spec_text],
            env={**os.environ, "PYTHONPATH": search_path},
            stdin=subprocess.DEVNULL,
            stdout=answer_file,
            stderr=log,
            start_new_session=True,
        )
        try:
            process.wait()
        finally:
            linux.kill_group(process.pid)
        answer_file.seek(0)
        log.seek(0)
        answer = json.loads(answer_file.read() or "{}")
        last_words = _last_words(log.read().decode(errors="replace"))
    if "facts" in answer:
        return decode(DeviceFacts, answer["facts"])
    trouble = answer.get("trouble", "the question failed")
    raise DeviceUnreachable(spec_text, f"{trouble} ({last_words})" if last_words else trouble)


def _last_words(log: str) -> str:
    """Return the last two lines of a log as one printable line. Windows takes two to say a thing."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    text = " ".join(lines[-2:])[-_MOST_CHARS:].rstrip(".")
    return "".join(character if character.isprintable() else " " for character in text)


def _answer_of(spec_text: str) -> dict[str, object]:
    process = DeviceProcess(spec_text)
    try:
        process.start(takes_turn=False)
        facts, _ = process.call("describe", {"with_chip": True}, ANSWER_SECONDS)
    except ProcessEnded as ended:
        ending = ended.ending
        how = "hung" if ending.timed_out else f"ended with {ending.signal or f'status {ending.status}'}"
        return {"trouble": f"its Python {how} as it loaded QNN"}
    except (DeviceTrouble, Exception) as error:
        return {"trouble": str(error)}
    finally:
        process.close()
    return {"facts": facts}


if __name__ == "__main__":
    print(json.dumps(_answer_of(sys.argv[1])), flush=True)
    # execnet would wait at exit for a connection that may hang.
    os._exit(0)
