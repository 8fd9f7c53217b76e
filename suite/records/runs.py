"""A run's folder as it is read back: run.json and results.jsonl. Imports no torch."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from suite.core.errors import UsageError
from suite.records.codec import decode
from suite.records.older_results import with_circumstance
from suite.records.result import Result

FORMAT = 1
DEFAULT_SOC = "SM8650"
# The folder of a run that holds the cases that `fuzz` wrote.
GRAPHS = "cases"
_PATHS = ("inputs", "calibration", "reference", "postprocess", "device_outputs", "recipe", "encodings")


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
    reference: str | None = None
    require: Mapping[str, float] = field(default_factory=dict)
    postprocess: str | None = None
    device_outputs: str | None = None
    recipe: str | None = None
    method: str | None = None
    encodings: str | None = None

    @property
    def socs(self) -> list[str]:
        """A run may have several. A pair's own settings have one."""
        return self.soc.split(",")

    @property
    def paths(self) -> dict[str, str]:
        """Each option that names a file, and is given."""
        return {name: path for name in _PATHS if (path := getattr(self, name))}

    def item(self, pair_id: str, soc: str) -> str:
        """What tells a pair from the others of its run."""
        return f"{pair_id}@{soc}" if "," in self.soc else pair_id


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
    def items(self) -> list[str]:
        return [self.settings.item(each, soc) for each in self.ids for soc in self.settings.socs]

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
        """The selected pairs that have no result."""
        done = {self.manifest.settings.item(result.id, result.soc) for result in self.results}
        return [each for each in self.manifest.items if each not in done]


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
                yield _result_of(json.loads(line))
            except ValueError as error:
                if line.endswith("\n"):
                    raise UsageError(
                        f"{file}, line {number}, is not a result ({error!r}). "
                        "Delete that line, then finish the run with --resume."
                    ) from None


def _result_of(stored: Any) -> Result:
    """Decode one line of results.jsonl, from this release or an earlier one."""
    result = decode(Result, stored)
    return result if "circumstance" in stored else with_circumstance(result)


def rerun_command(result: Result, settings: Settings, command: str = "") -> str:
    """The shell command that runs this one pair again, or gives it to another of lowercheck's commands."""
    own = replace(settings, soc=result.soc, seed=result.seed, flow_options=result.flow_options)
    return command_for(result.target, result.flow, result.id, own, command)


def command_for(target: str, flow: str, pair_id: str, settings: Settings, command: str = "") -> str:
    words = ["lowercheck", *command.split(), target, "--flow", flow, "--filter", f"^{re.escape(pair_id)}$"]
    words += ["--soc", settings.soc] * (settings.soc != DEFAULT_SOC)
    words += ["--seed", str(settings.seed)] * bool(settings.seed)
    for flag, table in (
        ("--flow-option", settings.flow_options),
        ("--dim", settings.dims),
        ("--require", settings.require),
    ):
        words += [word for key, value in table.items() for word in (flag, f"{key}={value}")]
    given = {
        **settings.paths,
        "method": settings.method,
        "timeout": settings.timeout,
        "memory_limit": settings.memory_limit,
    }
    for name, value in given.items():
        words += [f"--{name.replace('_', '-')}", str(value)] * (value is not None)
    words += ["--compile-only"] * settings.compile_only + ["--all-samples"] * settings.all_samples
    return shlex.join(words)
