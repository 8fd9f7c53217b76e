"""Finds the framework's own Python code that a failure came from, by its stack or by its message."""

import re
from dataclasses import dataclass

from suite.probes.outcome import ProbeResult
from suite.probes.symptom import framework_of_result, trace_of
from suite.records.result import Stage, Status

# The owner of the translations to ONNX.
EXPORTER = "onnxscript"
_FRAME_IN_CRASH = re.compile(r'File ".*?-packages/(.*)", line \d+ in (\w+)')


@dataclass(frozen=True)
class PackageFrame:
    """A Python frame in an installed package. The file's path starts with the package's name."""

    file: str
    function: str

    @property
    def package(self) -> str:
        return self.file.partition("/")[0]

    @property
    def owner(self) -> str:
        """Return the project that the frame's package belongs to."""
        return "pytorch" if self.package == "torch" else self.package


def frames_of(run: ProbeResult) -> list[PackageFrame]:
    """List the toolchain's Python frames in which a run raised or died, the innermost first."""
    result = run.result
    if result.status is Status.CRASH:
        return [PackageFrame(*frame) for frame in _FRAME_IN_CRASH.findall(result.python_stack or "")]
    if not run.symptom.site:
        # The cause came from a native log, so the traceback shows only who reported it.
        return []
    frames = []
    for location in reversed(trace_of(result, run.log).framework_frames(framework_of_result(result))):
        file, _, function = location.rpartition(":")
        frames.append(PackageFrame(file, function))
    return frames


def failing_part(run: ProbeResult) -> tuple[str, PackageFrame] | None:
    """Return the innermost frame in one of `Framework.parts`, after that part's name, such as "builder"."""
    # A comprehension has a frame of its own, whose name tells nothing.
    for frame in (frame for frame in frames_of(run) if not frame.function.startswith("<")):
        for pattern, part in framework_of_result(run.result).parts.items():
            if re.search(pattern, f"{frame.file}:{frame.function}"):
                return part, frame
    return None


def root_in_message(run: ProbeResult) -> tuple[str, str] | None:
    """Return the owner and the suspect that `Framework.roots` gives for the framework's message."""
    result, framework = run.result, framework_of_result(run.result)
    for pattern, root in framework.roots.items():
        if match := re.search(pattern, f"{result.cause}\n{result.message}"):
            # This is how `Framework.roots`, which plug-ins fill in too, marks a root outside the bridge.
            if root.startswith(framework.title):
                return framework.name, match.expand(root)
            if result.stage is Stage.EXPORT:
                return EXPORTER, match.expand(root)
            return framework.bridge or framework.name, match.expand(root)
    return None


def missing_feature(run: ProbeResult) -> str:
    """Return what the framework's message says that it lacks, or nothing if it says no such thing."""
    result = run.result
    for pattern, feature in framework_of_result(result).missing_features.items():
        if match := re.search(pattern, f"{result.cause}\n{result.message}"):
            return match.expand(feature)
    return ""
