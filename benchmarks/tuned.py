"""The scoreboard's `--tune` pass: runs a pretrained model in a quantized flow, tunes it, and times both."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks import rebuilt
from benchmarks.common import COMPLETED, python_command
from benchmarks.share import cpu_seconds_of_children
from suite.core.files import write_whole
from suite.isolation import linux
from suite.records.answers import AGREEMENT
from suite.records.codec import decode, plain
from suite.report import speed
from suite.report.answers import percent
from suite.report.text import plural
from suite.tune.folder import TuneFolder

# Half of the samples are held back, and fifty is the fewest on which one miss leaves 98%.
DEFAULT_SAMPLES = 100
_BAR = f"{AGREEMENT}=0.98"
_CALIBRATION_SAMPLES = 16
_DATA_SAMPLES = 256
_SENTENCE = re.compile(r"(?<=\. )[A-Z][a-z]* [A-Za-z ,-]{25,90}\.")
_TIMEOUT_SECONDS = 6 * 3600


@dataclass(frozen=True, kw_only=True)
class TuneTimes:
    """How far the pass has come for one model. The times are CPU seconds, summed over all processes."""

    run_seconds: float | None = None
    tune_seconds: float | None = None
    # Whether `build.py` gave tune's figures in a clean folder. None until that has been tried.
    rebuilds_alike: bool | None = None


def tune_model(pair: Sequence[str], data: str, samples: int, folder: Path, *, checks_build: bool) -> None:
    """Take one pair through the steps that its folder has no record of. `data` is "text", "images" or ""."""
    linux.adopt_orphans()
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    # A later --dim overrides the scoreboard's own.
    arguments = [*pair, "--dim", f"samples={samples}", f"calibration={_CALIBRATION_SAMPLES}"]
    arguments += ["--require", _BAR, "--timeout", str(_TIMEOUT_SECONDS)]
    if data:
        arguments += ["--data", str(_sentences(folder.parent) if data == "text" else _crops(folder.parent))]

    times = _times_in(folder)
    if times.run_seconds is None:
        times = _recorded(replace(times, run_seconds=_timed("run", arguments, folder)), folder)
    if times.tune_seconds is None:
        times = _recorded(replace(times, tune_seconds=_timed("tune", arguments, folder)), folder)
    if checks_build and times.rebuilds_alike is None and TuneFolder(folder / "tune").figures_file.exists():
        changed = rebuilt.differences(folder / "tune")
        print(
            f"{folder.name}: the rebuilt file's figures {f'differ: {changed}' if changed else 'are the same'}"
        )
        _recorded(replace(times, rebuilds_alike=not changed), folder)


def tuned_cell(folder: Path) -> str:
    """Return the text of the "tuned" column for the model whose folder this is."""
    times = _times_in(folder)
    if times.run_seconds is None or times.tune_seconds is None:
        return "-"
    runs = f"in {times.tune_seconds / times.run_seconds:.1f} runs"
    if not TuneFolder(folder / "tune").figures_file.exists():
        return f"no model, {runs}"
    printed = rebuilt.printed_figures(folder / "tune")
    result = printed.comparison.tuned.result
    outcome = str(result.status)
    if AGREEMENT in result.metrics:
        samples = f"{result.calls} {'unseen' if printed.on_held_back else 'searched'}"
        outcome = f"{percent(result.metrics[AGREEMENT])} on {samples}"
    parts = [
        outcome if result.status.is_right else f"not verified, {outcome}",
        plural(result.partitions, "partition"),
        f"{plural(sum(result.fallback_ops.values()), 'op')} on the CPU",
        speed.latency_text(result.cost) if result.cost else "no estimate",
        runs,
    ]
    graph = f", {printed.settings.method} graph" if printed.settings.method else ""
    return f"`{result.flow}`{graph}: {', '.join(parts)}"


def _timed(command: str, arguments: Sequence[str], folder: Path) -> float:
    """Run a command into a new subfolder, keep what it prints, and return its CPU seconds."""
    # An interrupted command has left cached runs, which would make the next one seem quick.
    shutil.rmtree(folder / command, ignore_errors=True)
    print(
        f"{folder.name}: {command}, with its output in {(log_file := folder / f'{command}.txt')}", flush=True
    )
    words = python_command(["-m", "runner", command, *arguments, "-n", 1, "--out", folder / command])
    seconds_before = cpu_seconds_of_children()
    with log_file.open("w") as log:
        status = subprocess.call(words, stdout=log, stderr=log)
    # A process counts only once it has been waited for, so this waits for any that outlived the command.
    with suppress(ChildProcessError):
        while True:
            os.wait()
    if status not in COMPLETED:
        sys.exit(f"{command} ended with exit status {status}. Read {log_file}, and call this again to go on.")
    return round(cpu_seconds_of_children() - seconds_before, 1)


def _times_in(folder: Path) -> TuneTimes:
    file = folder / "times.json"
    return decode(TuneTimes, json.loads(file.read_bytes())) if file.exists() else TuneTimes()


def _recorded(times: TuneTimes, folder: Path) -> TuneTimes:
    write_whole(folder / "times.json", json.dumps(plain(times)))
    return times


def _sentences(folder: Path) -> Path:
    """Write the built-in sentences, which are too few, and more from the manual that comes with Python."""
    from suite.sources.pretrained.built_in import SENTENCES

    manual = " ".join(" ".join(topics.values()).split())
    from_manual = sorted(set(_SENTENCE.findall(manual)))
    random.Random(0).shuffle(from_manual)
    write_whole(
        file := folder / "sentences.txt", "\n".join([*SENTENCES, *from_manual][:_DATA_SAMPLES]) + "\n"
    )
    return file


def _crops(folder: Path) -> Path:
    """Write random squares of the built-in photos, which are too few. Two squares may overlap."""
    from PIL import Image

    from suite.sources.pretrained.built_in import photos

    (crops := folder / "crops").mkdir(exist_ok=True)
    images, dice = [Image.open(file).convert("RGB") for file in photos().values()], random.Random(0)
    for number in range(_DATA_SAMPLES):
        image = images[number % len(images)]
        side = round(min(image.size) * dice.uniform(0.5, 1.0))
        left, top = (dice.randint(0, length - side) for length in image.size)
        if not (file := crops / f"{number:03}.jpg").exists():
            image.crop((left, top, left + side, top + side)).save(file, quality=95)
    return crops
