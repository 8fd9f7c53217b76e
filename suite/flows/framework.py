"""All that is known of one framework, apart from its flows. Imports no torch."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from suite.records.inspection import Inspection
from suite.records.result import Result


@dataclass(frozen=True, kw_only=True)
class LogPatterns:
    """Regular expressions for what a backend logs and raises. Each must take linear time."""

    # An error line, whose last group is its text; and the lines among those that passing runs log too.
    errors: Sequence[str] = ()
    harmless: Sequence[str] = ()
    # From its start: a line below the error level, and one that only `Job.verbose` brings and no one needs.
    chatter: Sequence[str] = ()
    verbose: Sequence[str] = ()
    # All that an op's failed validation logs comes before such a line, and the op then falls back.
    validation_ends: Sequence[str] = ()
    # Exceptions that name no cause, and lines that name at most a node and a code.
    bare_exceptions: Sequence[str] = ()
    bare_lines: Sequence[str] = ()
    # Lines that are the best that a log has, and still fit many faults.
    vague_lines: Sequence[str] = ()
    # What to replace in a cause, and the advice for a cause.
    rewrites: Mapping[str, str] = field(default_factory=dict)
    hints: Mapping[str, str] = field(default_factory=dict)


def _version(package: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=package)), None)


@dataclass(frozen=True)
class Speedup:
    """Replaces a private name in the warm parent, but only on the versions that it was written for."""

    # As "module:function".
    install: str
    # Each package's major.minor.
    written_for: Mapping[str, str]

    def applies(self, version: Callable[[str], str | None] = _version) -> bool:
        # A nightly or a source build (2.15.0.dev1, 2.15.0a0+git) may differ from the release.
        return all(
            re.fullmatch(rf"{re.escape(series)}\.\d+(\+(cpu|cu\d+))?", version(package) or "")
            for package, series in self.written_for.items()
        )


@dataclass(frozen=True)
class Owner:
    """Whose fault a finding is."""

    name: str
    reason: str


class Framework:
    """Subclass it for a flow's `framework`. With a `title`, its flows get the health check."""

    # As results name it, as people do, and what a draft's title starts with.
    name: str
    title: str = ""
    tag: str = ""
    # The flow that uses no accelerator, and so shows whose fault a failure is.
    control: str | None = None
    # The packages that a repro script needs, and those whose frames in a traceback are the framework's.
    packages: Sequence[str] = ()
    python_packages: Sequence[str] = ()
    # The owner of the part that talks to the accelerator, if that is not `name`.
    bridge: str = ""
    # Each owner's GitHub repository, and the owner of each native library, by the start of its name.
    trackers: Mapping[str, str] = {}
    libraries: Mapping[str, str] = {}
    logs: LogPatterns = LogPatterns()
    # Whether it logs an error's cause only when `Job.verbose` is set.
    hides_causes: bool = False
    # For a framework that starts from ONNX: the function that tells a wrong export from a wrong runtime.
    arbiter: str = ""
    # What a file of it is, by a pattern for its path: "pass", "builder". A traceback through one names the
    # root.
    parts: Mapping[str, str] = {}
    # The root of a failure whose message fits a pattern. It may use the pattern's groups. Its owner is the
    # bridge, unless it starts with the framework's title.
    roots: Mapping[str, str] = {}
    # The root of a fault that needs a mutated buffer, and no particular op.
    state_root: str = ""

    @staticmethod
    def named(name: str) -> "Framework":
        framework = Framework()
        framework.name = name
        return framework

    def fallback_reasons(self, log: str, errors_in: Callable[[str], list[str]]) -> dict[str, str]:
        """Why ops stayed on the CPU, by the op's name. `errors_in` gives a text's error lines."""
        return {}

    def refused_op(self, message: str) -> str:
        """The op's name, where this error only says that an op was refused."""
        return ""

    def option_refusal(self, key: str, options: Mapping[str, str]) -> str:
        """Say why a run cannot have one of these flow options and what to do, or return nothing."""
        return ""

    def version_advice(self, environment: Mapping[str, Any]) -> str | None:
        """What to do, where these versions are known not to work together."""
        return None

    def issue_form(self, tracker: str, environment: Mapping[str, Any]) -> Mapping[str, Any]:
        """The fields that a tracker's form has. With none, a draft lists the versions."""
        return {}

    def inspection(self, files: Mapping[str, bytes]) -> Inspection:
        """From the files that a flow left in `Job.inspect_in`."""
        return Inspection()

    def remedies(self, result: Result) -> Sequence[Mapping[str, str]]:
        """The flow options that are worth a try against this failure."""
        return ()

    def companions(self, package: str, version: str) -> Mapping[str, str]:
        """The versions of other packages that this release works with, where only those will do."""
        return {}

    def owner_of_export(self, arbiter_says: str, wrong_answer: bool) -> Owner:
        """For a model that was exported, and then failed without the accelerator."""
        return Owner("unknown", "The exported model fails without the accelerator.")
