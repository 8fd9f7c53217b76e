"""Checks the value of --device, which is one of execnet's specifications."""

import shlex

import execnet

from suite.core.errors import UsageError, nearest

_EXAMPLE = "ssh=USER@HOST//python=PATH"
_KEYS_WITH_VALUES = ("ssh", "ssh_config", "python", "chdir", "nice")
# Nobody can answer a prompt, and a cable that was pulled must be noticed. ssh takes the first value that it
# is given for an option, so the user's own options in the specification come before these.
_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    # A connection dies with its pair, so no other pair may come to depend on it.
    "ControlMaster=no",
    "RequestTTY=no",
)


def parse(text: str) -> execnet.XSpec:
    """Return the specification that execnet is to connect with. Raises UsageError for a bad one."""
    for part in text.split("//"):
        _check_part(text, part)
    try:
        spec = execnet.XSpec(text)
    except ValueError as error:
        raise _bad_spec(text, f"it has a {error}") from None
    if bool(spec.ssh) == bool(spec.popen):
        raise _bad_spec(text, "it must name one machine, with ssh=")
    if spec.ssh:
        spec.ssh = " ".join([spec.ssh, *(f"-o {option}" for option in _SSH_OPTIONS)])
    # Only the main thread can handle a signal, and the agent must clean up after one.
    spec.execmodel = "main_thread_only"
    return spec


def doctor_command(text: str) -> str:
    """Return the command that checks this device."""
    return shlex.join(["lowercheck", "doctor", "--device", text])


def _check_part(text: str, part: str) -> None:
    """Refuse a part that execnet would ignore or misread."""
    key, equals, value = part.partition("=")
    if part == "popen" or (key.startswith("env:") and equals):
        return
    if key in _KEYS_WITH_VALUES:
        if not value.strip() or (key == "nice" and not value.isdecimal()):
            raise _bad_spec(text, f"{key} needs a value")
    elif part == text and part and not equals:
        raise UsageError(f"--device {text} names no way to reach the device. Did you mean ssh={text}?")
    else:
        suggestion = nearest(key, _KEYS_WITH_VALUES)
        raise UsageError(
            f"--device {text} has the unknown key {key!r}.{suggestion} Write it as {_EXAMPLE}. "
            f"The keys are: {', '.join(_KEYS_WITH_VALUES)} and env:NAME."
        )


def _bad_spec(text: str, reason: str) -> UsageError:
    return UsageError(f"--device {text} is not valid: {reason}. Write it as {_EXAMPLE}.")
