"""The scoreboard's `--tune` pass: runs a pretrained model in a quantized flow, tunes it, and times both."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import rebuilt
from benchmarks.common import COMPLETED, python_command
from benchmarks.share import cpu_seconds_of_children
from benchmarks.tuning_data import data_in
from suite.core.files import write_whole
from suite.isolation import linux
from suite.pair.spec import Pair, PairRequest
from suite.records.answers import AGREEMENT
from suite.records.codec import decode, plain
from suite.records.generation import GENERATION
from suite.records.runs import load_run
from suite.tune.folder import RECIPE, TuneFolder

# Half of the samples are held back, and fifty is the fewest on which one miss leaves 98%.
DEFAULT_SAMPLES = 100
_BAR = f"{AGREEMENT}=0.98"
DEFAULT_CALIBRATION = 16
_TIMEOUT_SECONDS = 6 * 3600


@dataclass(frozen=True, kw_only=True)
class NewAgreement:
    """How the tuned model did on data that `tune` was never given."""

    # None if the model gave no answers to compare.
    share: float | None
    compared: int
    unit: str
    # The judge's verdict, for a model that generates. Any other is only measured.
    status: str = ""


@dataclass(frozen=True, kw_only=True)
class TuneSizes:
    """How many samples the pass uses for one model."""

    # Those that `tune` gets to judge and to calibrate, and those of the new data that its model is run on.
    samples: int
    calibration: int
    new_samples: int


@dataclass(frozen=True, kw_only=True)
class TuneTimes:
    """How far the pass has come for one model. The times are CPU seconds, summed over all processes."""

    run_seconds: float | None = None
    tune_seconds: float | None = None
    # Whether `build.py` gave tune's figures in a clean folder. None until that has been tried.
    rebuilds_alike: bool | None = None
    on_new_data: NewAgreement | None = None


def tune_model(
    pair: Sequence[str], data: str | Path, sizes: TuneSizes, folder: Path, *, checks_build: bool
) -> None:
    """Take one pair through the steps that its folder has no record of.

    `data` is a source for `data_in`, or is empty for the built-in samples.
    """
    linux.adopt_orphans()
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    # A later --dim overrides the scoreboard's own.
    arguments = [*pair, "--dim", f"samples={sizes.samples}", f"calibration={sizes.calibration}"]
    arguments += ["--require", _BAR, "--timeout", str(_TIMEOUT_SECONDS)]
    if data:
        arguments += ["--data", str(data_in(folder.parent, data))]

    times = times_in(folder)
    if times.run_seconds is None:
        times = _recorded(replace(times, run_seconds=_timed("run", arguments, folder)), folder)
    if times.tune_seconds is None:
        times = _recorded(replace(times, tune_seconds=_timed("tune", arguments, folder)), folder)
    if not TuneFolder(folder / "tune").figures_file.exists():
        return
    if checks_build and "--generate" not in pair and times.rebuilds_alike is None:
        changed = rebuilt.differences(folder / "tune")
        print(
            f"{folder.name}: the rebuilt file's figures {f'differ: {changed}' if changed else 'are the same'}"
        )
        times = _recorded(replace(times, rebuilds_alike=not changed), folder)
    if sizes.new_samples and times.on_new_data is None:
        new_data = data_in(folder.parent, data, new=True) if data else None
        agreement = _on_new_data(arguments, new_data, sizes.new_samples, folder)
        _recorded(replace(times, on_new_data=agreement), folder)


def _on_new_data(
    arguments: Sequence[str], data: Path | None, samples: int, folder: Path
) -> NewAgreement | None:
    """Run the file that `tune` delivered on new data. Return None where there is no such data.

    A model that generates has a file for each graph, so it is lowered again with the recipe.
    """
    printed = rebuilt.printed_figures(folder / "tune")
    tuned = printed.comparison.tuned.result
    if data is None or tuned.task is None:
        return None
    if tuned.task.name == GENERATION:
        arguments = [*arguments, "--dim", f"samples={samples}", "--recipe", str(folder / "tune" / RECIPE)]
        _timed("run", [*arguments, "--data", str(data)], folder / "whole")
        (whole,) = load_run(folder / "whole/run").results
        compared = whole.task.compared if whole.task else 0
        return NewAgreement(
            share=whole.metrics.get(AGREEMENT), compared=compared, unit="tokens", status=whole.status
        )
    dims = {**printed.settings.dims, "samples": samples, "calibration": 1}
    settings = replace(printed.settings, recipe=None, data=str(data), dims=dims)
    request = PairRequest(Pair(printed.case, tuned.flow), settings)
    figures = rebuilt.figures_of(rebuilt.lowered_file(folder / "tune"), request)
    return NewAgreement(share=figures.get(AGREEMENT), compared=int(figures["compared"]), unit=tuned.task.unit)


def _timed(command: str, arguments: Sequence[str], folder: Path) -> float:
    """Run a command into a new subfolder, keep what it prints, and return its CPU seconds."""
    # An interrupted command has left cached runs, which would make the next one seem quick.
    shutil.rmtree(folder / command, ignore_errors=True)
    folder.mkdir(exist_ok=True)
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


def times_in(folder: Path) -> TuneTimes:
    """Return what the pass has recorded for the model whose folder this is."""
    file = folder / "times.json"
    return decode(TuneTimes, json.loads(file.read_bytes())) if file.exists() else TuneTimes()


def _recorded(times: TuneTimes, folder: Path) -> TuneTimes:
    write_whole(folder / "times.json", json.dumps(plain(times)))
    return times
