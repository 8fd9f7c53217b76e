"""All that is known of one framework, apart from its flows. Imports no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from suite.flows import versions
from suite.records.inspection import Inspection, OptionalPart
from suite.records.result import Result


@dataclass(frozen=True, kw_only=True)
class LogPatterns:
    """Regular expressions for what a backend logs and raises. Each must take linear time."""

    # An error line. The pattern's last group is the error's text.
    errors: Sequence[str] = ()
    # The error lines that passing runs log too.
    harmless: Sequence[str] = ()
    # The start of a line that is below the error level.
    chatter: Sequence[str] = ()
    # The start of a line that is logged only under `Job.verbose`, and that nobody needs.
    verbose: Sequence[str] = ()
    # The line that ends an op's validation. Errors before it only make that op fall back.
    validation_ends: Sequence[str] = ()
    # Exceptions that name no cause.
    bare_exceptions: Sequence[str] = ()
    # Error lines that name at most a node and a code.
    bare_lines: Sequence[str] = ()
    # Error lines that are the best that a log has, and still fit many faults.
    vague_lines: Sequence[str] = ()
    # The replacement for each pattern in an error's text.
    rewrites: Mapping[str, str] = field(default_factory=dict)
    # The advice for an error whose text fits each pattern.
    hints: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Speedup:
    """Replaces a private name in the warm parent, but only on the versions that it was written for."""

    # The function that installs it, as "module:function".
    install: str
    # The major.minor of each package whose private names it uses.
    written_for: Mapping[str, str]

    def applies(self, version: versions.VersionLookup | None = None) -> bool:
        """Tell whether the installed packages are the releases that this speed-up was written for."""
        return versions.are_installed(self.written_for, version)


@dataclass(frozen=True)
class Owner:
    """The project that a finding belongs to, and the reason for saying so."""

    name: str
    reason: str


class Framework:
    """Describes a framework. Subclass it for a flow's `framework`. A `title` brings the health check."""

    # The name that results store.
    name: str
    # The name that people read.
    title: str = ""
    # The start of the title of a draft issue, such as "[QNN]".
    tag: str = ""
    # The flow that uses no accelerator, and so shows whose fault a failure is.
    control: str | None = None
    # The packages that a repro script needs.
    packages: Sequence[str] = ()
    # The Python packages whose frames in a traceback are the framework's own.
    python_packages: Sequence[str] = ()
    # The owner of the part that talks to the accelerator, if that is not `name`.
    bridge: str = ""
    # The GitHub repository of each owner.
    trackers: Mapping[str, str] = {}
    # The owner of each native library, by the start of the library's name.
    libraries: Mapping[str, str] = {}
    logs: LogPatterns = LogPatterns()
    # Whether it logs an error's cause only when `Job.verbose` is set.
    hides_causes: bool = False
    # For a framework that starts from ONNX: the function that tells a wrong export from a wrong runtime.
    arbiter: str = ""
    # The kind of part, such as "pass" or "builder", that a source file is, by a pattern for the file's path.
    # A traceback through such a file names the root.
    parts: Mapping[str, str] = {}
    # The part that a message points at, by a pattern, whose groups it may use. Its owner is the
    # bridge, unless it starts with the framework's title. A message is no experiment, so the part is only a
    # suspect, but all failures with one suspect are one finding.
    roots: Mapping[str, str] = {}
    # What the framework lacks, by a pattern for the message that says so. It may use the pattern's groups.
    missing_features: Mapping[str, str] = {}
    # The root of a fault that needs a mutated buffer, and no particular op.
    state_root: str = ""

    @staticmethod
    def named(name: str) -> "Framework":
        """Return a framework of which only the name is known."""
        framework = Framework()
        framework.name = name
        return framework

    def fallback_reasons(self, log: str, errors_in: Callable[[str], list[str]]) -> dict[str, str]:
        """Read from a log why ops stayed on the CPU, by op. `errors_in` returns a text's error lines."""
        return {}

    def refused_op(self, message: str) -> str:
        """Return the op's name if this error only says that an op was refused, or else nothing."""
        return ""

    def option_refusal(self, key: str, options: Mapping[str, str]) -> str:
        """Say why a run cannot have one of these flow options and what to do, or return nothing."""
        return ""

    def version_advice(self, environment: Mapping[str, Any]) -> str | None:
        """Say what to do if these versions are known not to work together, or return None."""
        return None

    def issue_form(self, tracker: str, environment: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the fields of a tracker's issue form. If there are none, a draft lists the versions."""
        return {}

    def inspection(self, files: Mapping[str, bytes]) -> Inspection:
        """Read what happened inside a lowering from the files that the flow left in `Job.inspect_in`."""
        return Inspection()

    def steps_to_leave_out(self, result: Result) -> Sequence[OptionalPart]:
        """Return the steps of the lowering that this failure's message points at, if they can be left out."""
        return ()

    def remedies(self, result: Result) -> Sequence[Mapping[str, str]]:
        """Return the sets of flow options that are worth trying against this failure."""
        return ()

    def companions(self, package: str, version: str) -> Mapping[str, str]:
        """Return the versions of other packages that this release needs, where no others will do."""
        return {}

    # Plug-ins override this method, so its signature is fixed.
    def owner_of_export(self, arbiter_says: str, wrong_answer: bool) -> Owner:  # noqa: FBT001
        """Return the owner of a model that was exported and then failed without the accelerator.

        `arbiter_says` is the verdict of the function in `arbiter`.
        """
        return Owner("unknown", "The exported model fails without the accelerator.")
