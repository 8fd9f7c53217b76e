"""Checks ten pretrained models in fp16 and 16a8w, through both frameworks, and writes the docs' table.

    python -m benchmarks.scoreboard FOLDER [--model TEXT ...] [-n JOBS] [--write]
    python -m benchmarks.scoreboard FOLDER --tune [--samples N] [--calibration N] [--new-samples N]
                                                  [--photos FOLDER] [--check-build] [--write]

FOLDER keeps a run for each model, and a second call goes on from those. With --write, the tables replace
those in docs/reference/scoreboard.md.

--tune fills the column "tuned" instead, and keeps its files in FOLDER/tuned. It runs each model in one
quantized flow with --require agreement=0.98, and then tunes it. The CNN gets 8-bit activations, and the
others 16. A time in runs is tune's CPU time over that run's, which tune reuses.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import tuned, tuned_table
from benchmarks.common import COMPLETED, python_command
from suite.records.answers import AGREEMENT
from suite.records.result import Result
from suite.records.runs import load_run
from suite.report import speed
from suite.report.answers import percent

FLOWS = ("ort_qnn", "qnn", "ort_qnn_16a8w", "qnn_16a8w")
PAGE = Path(__file__).parent.parent / "docs/reference/scoreboard.md"
_HEADER = "| model | flow | status | agreement | SQNR | partitions | estimated latency |"


@dataclass(frozen=True)
class ScoredModel:
    """A model on the hub, with the options that keep its inputs short and its samples few."""

    name: str
    options: str

    @property
    def short_name(self) -> str:
        return self.name.partition("/")[2]

    def tuned_folder(self, folder: Path) -> Path:
        return folder / "tuned" / self.short_name


_TEXT = "--dim sequence=16 samples=6 calibration=8"
MODELS = (
    ScoredModel("sentence-transformers/all-MiniLM-L6-v2", _TEXT),
    ScoredModel("distilbert/distilbert-base-uncased-finetuned-sst-2-english", _TEXT),
    ScoredModel("dslim/bert-base-NER", _TEXT),
    ScoredModel("distilbert/distilgpt2", "--generate 4 --dim sequence=16 samples=1 calibration=4"),
    # The chat template alone takes 30 tokens.
    ScoredModel(
        "HuggingFaceTB/SmolLM2-135M-Instruct", "--generate 4 --dim sequence=44 samples=1 calibration=2"
    ),
    ScoredModel("timm/resnet18.a1_in1k", "--dim samples=4"),
    ScoredModel("facebook/dinov2-small", "--dim samples=2"),
    ScoredModel("facebook/detr-resnet-50", "--dim image=256 samples=2"),
    ScoredModel("openai/whisper-tiny", "--generate 4 --dim samples=1 calibration=2"),
    ScoredModel("facebook/wav2vec2-base-960h", "--dim seconds=2 samples=2"),
)


# The kind of data that --tune makes for a model. Any other has the built-in samples alone.
_TUNING_DATA = {
    **dict.fromkeys(["all-MiniLM-L6-v2", "distilbert-base-uncased-finetuned-sst-2-english"], "text"),
    **dict.fromkeys(["bert-base-NER", "distilgpt2", "SmolLM2-135M-Instruct"], "text"),
    **dict.fromkeys(["resnet18.a1_in1k", "dinov2-small", "detr-resnet-50"], "images"),
}
_CNNS = ("resnet18.a1_in1k",)


def tune_model(model: ScoredModel, args: argparse.Namespace) -> None:
    """Tune one model, unless its folder says that this has been done."""
    flow = f"{args.tune_through}_{'8a8w' if model.short_name in _CNNS else '16a8w'}"
    pair = [f"hf:{model.name}", *model.options.split(), "--flow", flow]
    data, folder = _TUNING_DATA.get(model.short_name, ""), model.tuned_folder(args.folder)
    if data == "images" and args.photos:
        data = args.photos
    sizes = tuned.TuneSizes(samples=args.samples, calibration=args.calibration, new_samples=args.new_samples)
    tuned.tune_model(pair, data, sizes, folder, checks_build=args.check_build)


def run_model(model: ScoredModel, flows: Sequence[str], folder: Path, jobs: int) -> None:
    """Run the pairs of one model that its folder has no result for yet."""
    out = folder / model.short_name
    if {result.flow for result in results_of(model, folder)}.issuperset(flows):
        return
    arguments = [f"hf:{model.name}", *model.options.split(), "--flow", *flows, "-n", jobs, "--out", out]
    if out.exists():
        arguments.append("--resume")
    status = subprocess.call(python_command(["-m", "runner", *arguments]))
    if status not in COMPLETED:
        sys.exit(f"the run of {model.name} ended with exit status {status}. Call this again to go on.")


def results_of(model: ScoredModel, folder: Path) -> list[Result]:
    """Return the model's results so far, in the order of `FLOWS`."""
    out = folder / model.short_name
    results = load_run(out).results if out.exists() else []
    return sorted(results, key=lambda result: FLOWS.index(result.flow))


def table(folder: Path) -> str:
    """Return the Markdown table of every result in the folder."""
    tuned_cells = {model: tuned_table.tuned_cell(model.tuned_folder(folder)) for model in MODELS}
    lines = [f"{_HEADER} tuned |", "|---|---|---|--:|--:|--:|--:|---|"]
    for model, tuned_cell in tuned_cells.items():
        rows = [_cells(result) for result in results_of(model, folder)]
        if not rows and tuned_cell != "-":
            rows = [["-"] * 6]
        for position, cells in enumerate(rows):
            name, last = (f"`{model.short_name}`", tuned_cell) if position == 0 else ("", "")
            lines.append(f"| {' | '.join([name, *cells, last])} |")
    return "\n".join(lines) + "\n"


def _cells(result: Result) -> list[str]:
    metrics = result.metrics
    return [
        f"`{result.flow}`",
        f"{result.status} at {result.stage}" if result.status.fails else result.status,
        percent(metrics[AGREEMENT]) if AGREEMENT in metrics else "-",
        f"{metrics['sqnr']:.0f} dB" if "sqnr" in metrics else "-",
        str(result.partitions or "-"),
        speed.latency_text(result.cost) if result.cost else "-",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="keep the runs here")
    parser.add_argument("--model", nargs="+", default=[""], help="run only the models whose names hold these")
    parser.add_argument("--flow", nargs="+", default=FLOWS, choices=FLOWS, help="run only these flows")
    parser.add_argument("-n", "--jobs", type=int, default=1, help="run this many pairs at once")
    parser.add_argument("--write", action="store_true", help="put the table into the docs")
    parser.add_argument("--tune", action="store_true", help="tune the models, in place of running them")
    parser.add_argument("--tune-through", default="ort_qnn", choices=FLOWS[:2], help="tune in this framework")
    parser.add_argument(
        "--samples", type=int, default=tuned.DEFAULT_SAMPLES, help="tune on this many, with half held back"
    )
    parser.add_argument(
        "--calibration", type=int, default=tuned.DEFAULT_CALIBRATION, help="calibrate on up to this many more"
    )
    parser.add_argument(
        "--new-samples", type=int, default=0, help="then run each tuned model on this many new samples"
    )
    parser.add_argument(
        "--photos", type=Path, help="tune image models on half of this folder's JPEG files; the rest are new"
    )
    parser.add_argument("--check-build", action="store_true", help="also run each build.py in a clean folder")
    args = parser.parse_args()
    if args.photos and not args.photos.is_dir():
        parser.error(f"--photos {args.photos} is not a folder. Give a folder of JPEG files.")
    if args.photos and args.photos.resolve().is_relative_to(args.folder.resolve()):
        parser.error(f"--photos is in {args.folder}, whose files are replaced. Move the photos elsewhere.")

    chosen = [model for model in MODELS if any(text.lower() in model.name.lower() for text in args.model)]
    for model in chosen:
        if args.tune:
            tune_model(model, args)
        else:
            run_model(model, args.flow, args.folder, args.jobs)
    tuned_folders = {model.short_name: model.tuned_folder(args.folder) for model in MODELS}
    tables = {_HEADER: table(args.folder), tuned_table.HEADER: tuned_table.details(tuned_folders)}
    for header, text in tables.items():
        print(text)
        if args.write:
            _replace_table(header, text)


def _replace_table(header: str, text: str) -> None:
    old_table = re.compile(rf"^{re.escape(header)}.*\n(\|.*\n)*", re.MULTILINE)
    PAGE.write_text(old_table.sub(lambda _: text, PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
