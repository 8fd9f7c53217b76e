"""Finds a target's cases. Runs in the controller, which has a child import or parse every file."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from suite import machine, toolchain
from suite.errors import DiskFull, UsageError, unknown
from suite.isolation import watch
from suite.isolation.launcher import Launcher, ParentKeepsDying
from suite.options import SUITE_ALIASES, SUITES
from suite.pair.execute import out_of_room
from suite.pair.spec import CaseRef
from suite.runs import Settings

# An ONNX file is one protobuf, which cannot pass 2 GiB.
MAX_FILE_BYTES = {".py": 16 * 2**20, ".onnx": 2 * 2**30, ".pt2": 8 * 2**30}
_LISTING_SECONDS = 600.0
_PACKAGE = Path(__file__).parent


def locate(target: str, directory: Path | None = None) -> str:
    """Where a child finds this target. Refuses at once what it could not load."""
    if target in SUITES:
        return SUITES[target]
    path = Path(directory or "", target).absolute()
    if path.is_dir():
        raise UsageError(f"{target} is a folder. Name the .py, .pt2 or .onnx files in it.")
    if path.suffix not in MAX_FILE_BYTES:
        if not path.exists():
            raise UsageError(f"{unknown('target', target, [*SUITES, *SUITE_ALIASES])} Or give a file's path.")
        raise UsageError(
            f"{target} is not a .py, .pt2 or .onnx file. A checkpoint or state dict holds no graph: "
            "save one with torch.export.save(torch.export.export(model, inputs), 'model.pt2')."
        )
    if not path.is_file():
        near = [str(Path(target).with_name(each.name)) for each in path.parent.glob(f"*{path.suffix}")]
        raise (
            unknown("file", target, near[:20])
            if near
            else UsageError(f"{target} does not exist. Check the path.")
        )
    if path.stat().st_size > MAX_FILE_BYTES[path.suffix]:
        limit = MAX_FILE_BYTES[path.suffix] >> 20
        raise UsageError(f"{target} is over {limit} MiB, the limit for a {path.suffix} file. Split it.")
    if path.suffix == ".py" and path.resolve().parent in (
        _PACKAGE.resolve() / name for name in ("ops", "models")
    ):
        return f"suite.{path.resolve().parent.name}.{path.stem}"
    return str(path)


def preload_for(locations: set[str]) -> list[str]:
    """The slow imports that these cases would otherwise repeat in every child."""
    modules = {
        "torchvision" for each in locations if each.startswith("suite.models") or each.endswith(".pt2")
    }
    modules |= {each for each in locations if each.startswith("suite.ops.")}
    modules |= {"suite.pair.onnx_file" for each in locations if each.endswith(".onnx")}
    return sorted(modules | ({"suite.opinfo.database"} if "opinfo" in locations else set()))


class Discovery:
    """Starts a warm parent only if a listing is not in the cache."""

    def __init__(self, launcher: Launcher, settings: Settings, directory: Path | None = None) -> None:
        self._launcher, self._settings, self._directory = launcher, settings, directory
        self._started = False

    def cases(self, target: str) -> list[CaseRef]:
        location = locate(target, self._directory)
        listed = self._cached(target, location) if target in SUITES else self._list(target, location)
        if not listed:
            raise UsageError(f"{target} has no cases. Mark each with @case, after `from suite import case`.")
        return [CaseRef(**each) for each in listed]

    def ask(self, function: str, argument: Any, subject: str) -> dict[str, Any]:
        if not self._started:
            toolchain.require(["torch"], qairt=False)
            self._launcher.warm("suite.pair.warm:import_modules", [])
            self._started = True
        limits = watch.Limits(_LISTING_SECONDS, machine.default_memory_limit_mb())
        try:
            with self._launcher.run(function, argument, limits) as (outcome, folder):
                if outcome.fields.get("problem") and out_of_room(folder, outcome):
                    raise DiskFull
        except ParentKeepsDying:
            raise UsageError(
                f"loading {subject} kills the process above it. Move that code into a case."
            ) from None
        if not isinstance(outcome.ending, watch.Finished):
            raise UsageError(
                f"cannot load {subject}: the process {outcome.ending}. Check that it loads alone."
            )
        if problem := outcome.fields.get("problem"):
            raise UsageError(problem)
        return outcome.fields

    def _list(self, target: str, location: str) -> list[dict[str, Any]]:
        return self.ask("suite.pair.loading:list_cases", (target, location, self._settings), target)["cases"]

    def _cached(self, target: str, location: str) -> list[dict[str, Any]]:
        """A built-in suite's listing is a function of this package's source and torch's version."""
        digest = hashlib.sha256(f"{toolchain.version('torch')} {self._settings.all_samples}".encode())
        sources = [_PACKAGE / "cases.py", *_PACKAGE.glob("pair/*.py"), *(_PACKAGE / target).rglob("*.py")]
        for file in sorted(sources):
            digest.update(file.name.encode() + file.read_bytes())
        file = platformdirs.user_cache_path("lowercheck") / f"{target}-{digest.hexdigest()[:24]}.json"
        with suppress(OSError, ValueError):
            return json.loads(file.read_bytes())
        listed = self._list(target, location)
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(dir=file.parent)
            with os.fdopen(descriptor, "w") as draft:
                json.dump(listed, draft)
            Path(name).replace(file)
        return listed
