"""A run's folder as it is read back: run.json and results.jsonl. Imports no torch."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from suite.core.errors import UsageError
from suite.records.answers import TaskRecord
from suite.records.codec import decode
from suite.records.cost import LATENCY, SPEED_BARS
from suite.records.devices import DeviceFacts
from suite.records.generation import GENERATION
from suite.records.hub_names import PREFIX, at_revision
from suite.records.older_results import with_circumstance
from suite.records.result import Result

# The version of a run's folder. A release reads its own format and every earlier one.
FORMAT = 1
DEFAULT_SOC = "SM8650"
# The folder of a run that holds the cases that `fuzz` wrote.
GRAPHS = "cases"
# A key of a manifest's `environment`.
MODEL_PACKAGES = "model_packages"
# The settings whose values are paths.
_PATHS = (
    "inputs", "calibration", "reference", "postprocess", "device_outputs", "recipe", "encodings", "data",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What, beside the case and the flow, decides a pair's result.

    Each field holds the command's option of the same name, which `lowercheck --help` explains.
    """

    # One SoC, or several joined by commas. See `socs`.
    soc: str = DEFAULT_SOC
    seed: int = 0
    flow_options: Mapping[str, str] = field(default_factory=dict)
    compile_only: bool = False
    # The limits of each pair, in seconds and in megabytes. None means the default.
    timeout: float | None = None
    memory_limit: int | None = None
    isolation: str = "fork"
    all_samples: bool = False
    inputs: str | None = None
    calibration: str | None = None
    # The size that --dim gives each symbolic dimension.
    dims: Mapping[str, int] = field(default_factory=dict)
    reference: str | None = None
    # The least value that is allowed for each metric of accuracy, and the most for each of speed.
    require: Mapping[str, float] = field(default_factory=dict)
    postprocess: str | None = None
    device_outputs: str | None = None
    recipe: str | None = None
    method: str | None = None
    encodings: str | None = None
    # None where neither --estimate nor --no-estimate was given.
    estimate: bool | None = None
    data: str | None = None
    generate: int | None = None
    device: str | None = None
    # No option gives these: the device does, before the first pair is lowered.
    device_facts: DeviceFacts | None = None

    @property
    def accuracy_bars(self) -> dict[str, float]:
        """The part of `require` that is about the model's outputs."""
        return {name: least for name, least in self.require.items() if name not in SPEED_BARS}

    @property
    def speed_bars(self) -> dict[str, float]:
        """The part of `require` that is about the model's speed."""
        return {name: most for name, most in self.require.items() if name in SPEED_BARS}

    @property
    def asks_for_estimate(self) -> bool:
        """Whether an option asks for the estimate, as opposed to its being on by default."""
        return bool(self.estimate) or LATENCY in self.require

    def without_speed_bars(self) -> "Settings":
        """Return the settings for a run that asks only whether the model is right."""
        return replace(self, require=self.accuracy_bars)

    def without_device(self) -> "Settings":
        """Return the settings for a run on this machine."""
        return replace(self, device=None, device_facts=None)

    @property
    def device_name(self) -> str:
        """The platform of --device, as `Result.device` has it. It is empty for this machine."""
        return self.device_facts.name if self.device_facts else ""

    @property
    def socs(self) -> list[str]:
        """The SoCs to compile for. A run may have several, and the settings of one pair have one."""
        return self.soc.split(",")

    @property
    def paths(self) -> dict[str, str]:
        """The settings that name a file or a folder, as far as they were given."""
        return {name: getattr(self, name) for name in _PATHS if getattr(self, name)}

    def item(self, pair_id: str, soc: str) -> str:
        """Return the name that tells a pair from the rest of its run: its id, and its SoC if that varies."""
        return f"{pair_id}@{soc}" if "," in self.soc else pair_id


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The content of run.json: what a run was asked to do, and on what toolchain."""

    format: int = FORMAT
    # The time in UTC, in ISO format.
    started: str = ""
    # The words of the command line.
    command: Sequence[str] = ()
    # The working folder, which relative targets and input files start from.
    directory: str = ""
    targets: Sequence[str] = ()
    flows: Sequence[str] = ()
    settings: Settings = field(default_factory=Settings)
    # [K, N] for --shard K/N.
    shard: Sequence[int] | None = None
    # A digest of the selected ids before they were split into shards, so it is equal for one run's shards.
    selection: str = ""
    # Whether a filter, a tag or --rerun-failed left out some of the targets' cases.
    narrowed: bool = False
    # The values of --fail-on and --baseline.
    fail_on: Sequence[str] = ()
    baseline: str | None = None
    # {"packages": {name: version}, "qairt", "backend_opinfo", "python", "os", "cpu"}
    # A run with an `hf:` target also has "model_packages", in the form of "packages".
    environment: Mapping[str, Any] = field(default_factory=dict)
    # Every pair that was selected, whether or not it has a result yet.
    ids: Sequence[str] = ()

    @property
    def items(self) -> list[str]:
        """Every selected pair on every SoC, as `Settings.item` names them."""
        return [self.settings.item(pair_id, soc) for pair_id in self.ids for soc in self.settings.socs]

    @property
    def model_packages(self) -> dict[str, str]:
        """The versions of the libraries that define the run's `hf:` models. Other results need none."""
        return dict(self.environment.get(MODEL_PACKAGES, {}))

    @property
    def toolchain(self) -> dict[str, str]:
        """The versions that a result depends on."""
        versions = dict(self.environment.get("packages", {}))
        versions.pop("lowercheck", None)
        for name in ("qairt", "backend_opinfo"):
            if name in self.environment:
                versions[name] = str(self.environment[name])
        if self.settings.device_facts:
            versions |= self.settings.device_facts.versions
        return versions


@dataclass(frozen=True)
class Run:
    """A run that was read from its folder, at `path`."""

    path: Path
    manifest: Manifest
    results: Sequence[Result]

    @property
    def missing(self) -> list[str]:
        """The selected pairs that have no result."""
        done = {self.manifest.settings.item(result.id, result.soc) for result in self.results}
        return [item for item in self.manifest.items if item not in done]


def load_run(path: Path) -> Run:
    return Run(path, read_manifest(path), list(read_results(path)))


def read_manifest(path: Path) -> Manifest:
    """Read the run.json of the run at `path`. Raises UsageError if it is missing, damaged or too new."""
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
    """Yield each result of the run at `path`.

    A last line that a kill cut short is passed over, so its pair has no result. Any other bad line raises
    UsageError.
    """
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


def pinned_target(result: Result) -> str:
    """Return the target that gives a result's model again, even if the hub has a newer revision by then."""
    return at_revision(result.target, result.task.revision) if result.task else result.target


def settings_for_one_model(settings: Settings, target: str, task: TaskRecord | None) -> Settings:
    """Drop the options of a mixed run that are for another kind of model, which this one would refuse."""
    if not target.startswith(PREFIX):
        return replace(settings, data=None, generate=None)
    settings = replace(settings, inputs=None, calibration=None, reference=None, encodings=None)
    if task and task.name != GENERATION:
        return replace(settings, generate=None, method=None)
    return settings


def rerun_command(result: Result, settings: Settings, command: str = "") -> str:
    """Return the shell command that runs this one pair again, or gives it to a `command` such as explain."""
    pair_settings = replace(settings, soc=result.soc, seed=result.seed, flow_options=result.flow_options)
    pair_settings = settings_for_one_model(pair_settings, result.target, result.task)
    if command and result.graph:
        # Those commands work on one graph of a model that generates.
        pair_settings = replace(pair_settings, method=result.graph)
    return command_for(pinned_target(result), result.flow, result.id, pair_settings, command)


def command_for(target: str, flow: str, pair_id: str, settings: Settings, command: str = "") -> str:
    """Return the shell command that selects exactly this pair, with these settings."""
    words = ["lowercheck", *command.split(), target, "--flow", flow, "--filter", f"^{re.escape(pair_id)}$"]
    return shlex.join([*words, *_option_words(settings)])


def _option_words(settings: Settings) -> list[str]:
    """Return the options that give these settings, without the defaults and without --isolation."""
    words = []
    if settings.soc != DEFAULT_SOC:
        words += ["--soc", settings.soc]
    if settings.seed:
        words += ["--seed", str(settings.seed)]
    assignments: dict[str, Mapping[str, object]] = {
        "--flow-option": settings.flow_options,
        "--dim": settings.dims,
        "--require": settings.require,
    }
    for flag, values_by_name in assignments.items():
        for name, value in values_by_name.items():
            words += [flag, f"{name}={value}"]
    for name in (*settings.paths, "method", "generate", "device", "timeout", "memory_limit"):
        value = getattr(settings, name)
        if value is not None:
            words += [f"--{name.replace('_', '-')}", str(value)]
    if settings.compile_only:
        words.append("--compile-only")
    if settings.estimate is not None:
        words.append("--estimate" if settings.estimate else "--no-estimate")
    if settings.all_samples:
        words.append("--all-samples")
    return words
