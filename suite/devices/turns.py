"""Gives a child its turn on a device, and tells the worker how it ended. The package defines these terms.

A turn can end badly in two ways, and in both the child reports the cause to the worker and exits. If the
process on the device died, the worker treats that as the child's own death, so the result is made as on the
host. If the device was lost, the worker runs the whole job again.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suite.core.errors import Stop, print_error
from suite.devices import asking, spec
from suite.devices.connection import DeviceEnding, DeviceProcess, DeviceTrouble, ProcessEnded
from suite.isolation import watch
from suite.isolation.launcher import Launcher
from suite.records.codec import decode
from suite.records.devices import DeviceFacts
from suite.records.runs import Settings

if TYPE_CHECKING:
    from suite.isolation.child import Send

# How long to wait before each new try of a device that was lost.
_PAUSE_SECONDS = (1, 3, 10)
# A device that shuts down, or an administrator, sends these. So may the kernel, to a model that is too large.
_OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")


@dataclass(frozen=True)
class _DeviceNotes:
    """What a child sent of a turn that ended badly."""

    device_trouble: str = ""
    device_ending: DeviceEnding | None = None


class DeviceTurn:
    """The `DeviceLink` of a pair that has the device to itself. That protocol describes the methods."""

    def __init__(self, process: DeviceProcess, facts: DeviceFacts, seconds: float, heap_fill: int) -> None:
        self.facts = facts
        self._process = process
        self._seconds = self._seconds_left = seconds
        self._heap_fill = heap_fill

    def upload(self, file: Path, name: str) -> None:
        self._process.upload(file, name)

    def download(self, name: str, file: Path) -> None:
        self._process.download(name, file)

    def call(self, function: str, **arguments: Any) -> Any:
        value, seconds = self._process.call(function, arguments, self._seconds_left, self._heap_fill)
        self._seconds_left -= seconds
        return value

    def benchmark(self, function: str, **arguments: Any) -> Any:
        # The timed calls are not the pair's own work, and must not turn a slow model into a timeout.
        value, _ = self._process.call(function, arguments, asking.ANSWER_SECONDS + 10 * self._seconds)
        return value


@contextmanager
def turn_on_device(settings: Settings, seconds: float, heap_fill: int, send: "Send") -> Iterator[DeviceTurn]:
    """Wait for the device to be free, and yield it for `seconds` of work in all. Only a child calls this.

    The child's own time limit does not run while it waits for the device. So neither a queue nor a slow or
    broken network can give a model a timeout.
    """
    assert settings.device and settings.device_facts
    process = DeviceProcess(settings.device, send)
    try:
        process.start(takes_turn=True, memory_mb=settings.memory_limit)
        yield DeviceTurn(process, _read_and_check_facts(process, settings.device_facts), seconds, heap_fill)
    except DeviceTrouble as trouble:
        send(device_trouble=str(trouble))
        raise SystemExit from None
    except ProcessEnded as ended:
        send(device_ending=ended.ending)
        raise SystemExit from None
    finally:
        process.close()


def _read_and_check_facts(process: DeviceProcess, expected: DeviceFacts) -> DeviceFacts:
    """Ask the process that will run the model about its machine. Raise DeviceTrouble if that has changed."""
    try:
        answer, _ = process.call("describe", {"with_chip": False}, asking.ANSWER_SECONDS)
    except ProcessEnded:
        raise DeviceTrouble("its Python ended before it was given a model") from None
    facts = replace(
        decode(DeviceFacts, answer), soc_number=expected.soc_number, architecture=expected.architecture
    )
    if change := _change_between(expected, facts):
        raise DeviceTrouble(change)
    return facts


def _change_between(before: DeviceFacts, now: DeviceFacts) -> str:
    """Say as a clause how a device is no longer what the run records, or return "" if it still is."""
    if now.load_error:
        return f"it no longer loads QNN ({now.load_error})"
    if before.is_hardware and not now.is_hardware:
        return "it no longer has an NPU"
    if (now.name, now.soc_number, now.is_hardware) != (before.name, before.soc_number, before.is_hardware):
        return "it is now another kind of machine"
    return "its packages have changed" if now.versions != before.versions else ""


@contextmanager
def run_job(
    launcher: Launcher, function: str, argument: Any, limits: watch.Limits, settings: Settings, name: str
) -> Iterator[tuple[watch.ChildReport, Path]]:
    """Do as `Launcher.run` does, for a job that may use the device of `settings`. Runs in the worker.

    Raises Stop if the device stays lost. `name` says in that message what was running.
    """
    pauses = iter(_PAUSE_SECONDS)
    was_killed_from_outside = False
    while True:
        with launcher.run(function, argument, limits) as (report, folder):
            notes = decode(_DeviceNotes, report.fields)
            trouble, ending = notes.device_trouble, notes.device_ending
            if ending and ending.signal in _OUTSIDE_SIGNALS and not was_killed_from_outside:
                # Only if that happens twice is it held against the model.
                was_killed_from_outside = True
                trouble = f"something there sent the process {ending.signal}"
            if not trouble:
                yield _ended_as(report, ending, limits) if ending else report, folder
                return
        print_error(f"warning: lost the device during {name}: {trouble}. Trying again.")
        _await_device(settings, pauses, trouble, name)


def _await_device(settings: Settings, pauses: Iterator[float], trouble: str, name: str) -> None:
    """Return once the device answers as it did before. Raise Stop when no pause is left."""
    assert settings.device and settings.device_facts
    for seconds in pauses:
        time.sleep(seconds)
        try:
            trouble = _change_between(settings.device_facts, asking.ask(settings.device))
        except asking.DeviceUnreachable as error:
            trouble = error.cause
        if not trouble:
            return
    raise Stop(
        f"lost the device during {name}: {trouble}. No model is blamed for that, and the results so far are "
        f"kept. Check it with `{spec.doctor_command(settings.device)}`, then continue with --resume."
    )


def _ended_as(report: watch.ChildReport, ending: DeviceEnding, limits: watch.Limits) -> watch.ChildReport:
    """Return a child's report with the ending of its process on the device in place of its own."""
    if ending.timed_out:
        return replace(report, ending=watch.TimedOut(limits.seconds))
    if ending.memory_limit_mb:
        return replace(report, ending=watch.OutOfMemory(ending.memory_limit_mb))
    if not ending.signal:
        return replace(report, ending=watch.ExitedEarly(ending.status))
    python_stack, _, _ = ending.python_stack.partition("\nExtension modules:")
    return replace(report, ending=watch.Crashed(ending.signal), python_stack=python_stack.strip() or None)
