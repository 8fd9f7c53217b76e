"""The nightly's matrix and steps: nightly.py plan|part|report|all [the command that starts lowercheck].

The workflow runs each step in a job of its own, and `make nightly` runs them in turn. nightly.mk passes
the settings, as NIGHTLY_* variables.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

USUAL = ("qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w")
FLOWS = (*USUAL, "qnn_16a8w", "ort_qnn_16a8w", "qnn_16a16w", "qnn_16a4w", "qnn_16a4w_block")
# Each suite's selection, its shards for one flow, and the flows that baselines/ covers. Those are written
# out, so that deleting a baseline file cannot turn a gate off.
SUITES = {
    "ops": (["ops"], 2, (*USUAL, "qnn_16a8w", "ort_qnn_16a8w")),
    "smoke-models": (["models", "--tag", "smoke"], 1, USUAL),
    "other-models": (["models", "--skip-tag", "smoke"], 2, ()),
    "opinfo": (["opinfo"], 2, ("qnn", "ort_qnn")),
    "onnx": (["onnx"], 1, ("ort_qnn", "ort_cpu")),
}
FUZZ, KNOWN_FINDINGS = "fuzz", "reports/findings"
TRIAGE_LIMITS = ["--budget", "180", "--max-findings", "10"]


def setting(name: str) -> str:
    return os.environ.get(f"NIGHTLY_{name}", "")


OUT = Path(setting("OUT") or "reports/nightly")
BASELINE = setting("BASELINE") or "baselines"


@dataclass(frozen=True)
class Part:
    name: str
    arguments: list[str]
    gated: bool
    command: str = "run"

    @property
    def folder(self) -> Path:
        return OUT / "parts" / self.name


def plan() -> list[Part]:
    suites, flows, shards = setting("SUITES").split(), setting("FLOWS").split(), setting("SHARDS")
    if wrong := [each for each in suites if each not in (*SUITES, FUZZ)]:
        sys.exit(f"unknown suite {wrong[0]!r}. Choose SUITES from: {', '.join(SUITES)}, {FUZZ}.")
    if wrong := [each for each in flows if not each.isidentifier()]:
        sys.exit(f"{wrong[0]!r} is no flow's name. Give FLOWS as names with spaces between them.")
    if shards and not (shards.isdecimal() and int(shards)):
        sys.exit(f"SHARDS is {shards!r}. Give a whole number above 0.")
    parts = []
    for suite in (each for each in suites or SUITES if each != FUZZ):
        selection, usual, gated = SUITES[suite]
        count = int(shards or (1 if setting("FILTER") else usual))
        narrowing = [f"--filter={setting('FILTER')}"] if setting("FILTER") else []
        for flow in flows or dict.fromkeys([*FLOWS, *gated]):
            # Only ONNX Runtime's flows take an ONNX model.
            for k in range(1, count + 1) if suite != "onnx" or flow.startswith("ort_") else ():
                arguments = [*selection, "--flow", flow, "--shard", f"{k}/{count}", *narrowing]
                parts.append(Part(f"{suite}-{flow}-{k}of{count}", arguments, flow in gated))
    if FUZZ in suites or not (suites or setting("FILTER")):
        arguments = ["--flow", *(flows or USUAL), "--minutes", setting("MINUTES") or "60"]
        arguments += ["--seed", f"{datetime.now(UTC):%Y%m%d}", "--known", KNOWN_FINDINGS, *TRIAGE_LIMITS]
        parts.append(Part(FUZZ, arguments, gated=False, command=FUZZ))
    if not parts:
        sys.exit("none of these FLOWS takes these SUITES. Give the onnx suite an ort_* flow.")
    return parts


def call(*command: object) -> int:
    words = list(map(str, command))
    print("+", shlex.join(words), flush=True)
    return subprocess.call(words)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def run_part(lowercheck: list[str], part: Part) -> int:
    remove(part.folder)
    baseline = ["--baseline", BASELINE] if part.gated else []
    status = call(*lowercheck, part.command, *part.arguments, *baseline, "--out", part.folder)
    # Failures are for the merged report to judge, and so is whatever an ungated part left undone.
    return status if part.gated and status != 1 else 0


def fuzz_summary(part: Part) -> str:
    """Titles are Markdown already."""
    index = part.folder / "triage/findings.json"
    if not index.exists():
        return "## The fuzzer left no findings: see its log\n"
    new = [each for each in json.loads(index.read_bytes()) if each["is_bug"] and not each["known_as"]]
    new.sort(key=lambda each: not each["verified"])
    lines = [f"- {each['title']} ({each['owner']}{', verified' * each['verified']})" for each in new[:30]]
    where = f"They fail nothing. The drafts are in `parts/{part.name}/triage`.\n\n" * bool(new)
    return f"## New findings of the fuzzer: {len(new)}\n\n{where}" + "".join(f"{each}\n" for each in lines)


def report(lowercheck: list[str], parts: list[Part]) -> int:
    """`gate` decides the exit status. `all` holds every part, and gives the whole support matrix."""
    gate, whole = OUT / "gate", OUT / "all"
    for folder in (gate, whole):
        remove(folder)
    fuzzed = [fuzz_summary(part) for part in parts if part.command == FUZZ]
    parts = [part for part in parts if part.command != FUZZ]
    gated = [part.folder for part in parts if part.gated]

    def summarise() -> None:
        files = [each / "summary.md" for each in (gate, whole) if (each / "summary.md").exists()]
        texts = [each.read_text(encoding="utf-8") for each in files]
        missing = ["## No report was written: see the log\n"] * bool(parts and not texts)
        (OUT / "summary.md").write_text("\n---\n\n".join([*missing, *texts, *fuzzed]), encoding="utf-8")

    def merge(out: Path, *arguments: object) -> int:
        previous = OUT / "previous" / out.name
        against = ["--against", previous] if previous.exists() else []
        status = call(*lowercheck, "report", *arguments, *against, "--out", out, "-r", out / "results.csv")
        summarise()
        return status

    OUT.mkdir(parents=True, exist_ok=True)
    summarise()
    status = merge(gate, "--expect", *gated, "--baseline", BASELINE) if gated else 0
    if len(gated) < len(parts):
        ungated = merge(whole, "--expect", *(part.folder for part in parts), "--no-gate")
        # With nothing to gate on, green must at least mean that the parts ran.
        status = status if gated else ungated
    # Last, so that the reports are there even if triage uses up the job's time.
    if gated and status in (1, 3) and (gate / "results.jsonl").exists():
        call(*lowercheck, "triage", gate, "--baseline", BASELINE, *TRIAGE_LIMITS)
        merge(gate, gate, "--baseline", BASELINE)

    for folder in (gate, whole):
        if (folder / "index.html").exists():
            previous = OUT / "previous" / folder.name
            previous.mkdir(parents=True, exist_ok=True)
            for name in ("run.json", "merged.json", "results.jsonl"):
                shutil.copyfile(folder / name, previous / name)
    print(f"Summary: {OUT / 'summary.md'}")
    return status


def main(step: str, *command: str) -> int:
    lowercheck, parts = list(command), plan()
    if step == "plan":
        print(json.dumps([part.name for part in parts]))
        return 0
    if step == "part":
        for part in parts:
            if part.name == setting("PART"):
                return run_part(lowercheck, part)
        sys.exit(
            f"unknown part {setting('PART')!r}. Give PART one of the names that `make nightly-plan` prints."
        )
    stopped = [run_part(lowercheck, part) for part in parts] if step == "all" else []
    return report(lowercheck, parts) or next(filter(None, stopped), 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
