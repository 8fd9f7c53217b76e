"""A run's folder as it is read back: run.json and results.jsonl. Imports no torch."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suite.core.errors import UsageError
from suite.records.codec import decode
from suite.records.result import Result

FORMAT = 1
DEFAULT_SOC = "SM8650"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What, beside the case and the flow, decides a pair's result."""

    soc: str = DEFAULT_SOC
    seed: int = 0
    flow_options: Mapping[str, str] = field(default_factory=dict)
    compile_only: bool = False
    timeout: float | None = None
    memory_limit: int | None = None
    isolation: str = "fork"
    all_samples: bool = False
    inputs: str | None = None
    calibration: str | None = None
    dims: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """run.json. docs/formats.md describes each field."""

    format: int = FORMAT
    started: str = ""
    command: Sequence[str] = ()
    # The working folder, which relative targets and input files start from.
    directory: str = ""
    targets: Sequence[str] = ()
    flows: Sequence[str] = ()
    settings: Settings = field(default_factory=Settings)
    # [K, N], and a digest of the selection before it was split: equal for the shards of one run.
    shard: Sequence[int] | None = None
    selection: str = ""
    # Whether a filter, a tag or --rerun-failed left out some of the targets' cases.
    narrowed: bool = False
    fail_on: Sequence[str] = ()
    baseline: str | None = None
    # {"packages": {name: version}, "qairt", "backend_opinfo", "python", "os", "cpu"}
    environment: Mapping[str, Any] = field(default_factory=dict)
    ids: Sequence[str] = ()

    @property
    def toolchain(self) -> dict[str, str]:
        """The versions that a result depends on."""
        versions = dict(self.environment.get("packages", {}))
        versions.pop("lowercheck", None)
        for name in ("qairt", "backend_opinfo"):
            if name in self.environment:
                versions[name] = str(self.environment[name])
        return versions


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: Manifest
    results: Sequence[Result]

    @property
    def missing(self) -> list[str]:
        """The selected ids that have no result."""
        done = {result.id for result in self.results}
        return [each for each in self.manifest.ids if each not in done]


def load_run(path: Path) -> Run:
    return Run(path, read_manifest(path), list(read_results(path)))


def read_manifest(path: Path) -> Manifest:
    file = path / "run.json"
    try:
        data = json.loads(file.read_text(encoding="utf-8-sig"))
        if data["format"] > FORMAT:
            raise UsageError(
                f"{file} has format {data['format']}, from a newer lowercheck. Upgrade to read it."
            )
        return decode(Manifest, data)
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(
            f"{path} is not a run: it has no run.json. Give the folder that a run wrote."
        ) from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"cannot read {file} ({error!r}). Restore it, or run again.") from None


def read_results(path: Path) -> Iterator[Result]:
    """Every whole result. A last line that a kill tore is passed over: its pair has no result."""
    file = path / "results.jsonl"
    if not file.exists():
        return
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                yield decode(Result, json.loads(line))
            except ValueError as error:
                if line.endswith("\n"):
                    raise UsageError(
                        f"{file}, line {number}, is not a result ({error!r}). "
                        "Delete that line, then finish the run with --resume."
                    ) from None


def rerun_command(result: Result, settings: Settings) -> str:
    """The shell command that runs this one pair again."""
    words = ["lowercheck", result.target, "--flow", result.flow, "--filter", f"^{re.escape(result.id)}$"]
    if result.soc != DEFAULT_SOC:
        words += ["--soc", result.soc]
    if result.seed:
        words += ["--seed", str(result.seed)]
    for key, value in result.flow_options.items():
        words += ["--flow-option", f"{key}={value}"]
    for name, size in settings.dims.items():
        words += ["--dim", f"{name}={size}"]
    for flag, given in [
        ("--inputs", settings.inputs),
        ("--calibration", settings.calibration),
        ("--timeout", settings.timeout),
        ("--memory-limit", settings.memory_limit),
    ]:
        if given is not None:
            words += [flag, str(given)]
    if settings.compile_only:
        words.append("--compile-only")
    if settings.all_samples:
        words.append("--all-samples")
    return shlex.join(words)
