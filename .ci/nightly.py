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

USUAL_FLOWS = ("qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w")
ALL_FLOWS = (*USUAL_FLOWS, "qnn_16a8w", "ort_qnn_16a8w", "qnn_16a16w", "qnn_16a4w", "qnn_16a4w_block")
FUZZ = "fuzz"
KNOWN_FINDINGS = "reports/findings"
TRIAGE_LIMITS = ["--budget", "180", "--max-findings", "10"]
MOST_FINDINGS_LISTED = 30
EXIT_FAILURES = 1
EXIT_INCOMPLETE = 3


@dataclass(frozen=True)
class NightlySuite:
    """A selection of cases that the nightly runs in each flow."""

    selection: list[str]
    shards_per_flow: int
    # The flows that baselines/ covers are written out, so that deleting a file cannot turn a gate off.
    gated_flows: tuple[str, ...]


SUITES = {
    "ops": NightlySuite(["ops"], 2, (*USUAL_FLOWS, "qnn_16a8w", "ort_qnn_16a8w")),
    "smoke-models": NightlySuite(["models", "--tag", "smoke", "--estimate"], 1, USUAL_FLOWS),
    "other-models": NightlySuite(["models", "--skip-tag", "smoke", "--estimate"], 2, ()),
    "opinfo": NightlySuite(["opinfo"], 2, ("qnn", "ort_qnn")),
    "onnx": NightlySuite(["onnx"], 1, ("ort_qnn", "ort_cpu")),
}


def setting(name: str) -> str:
    """Return one of the variables of `make nightly`, or an empty string if it was not given."""
    return os.environ.get(f"NIGHTLY_{name}", "")


OUT = Path(setting("OUT") or "reports/nightly")
BASELINE = setting("BASELINE") or "baselines"
# The merge of the gated parts decides the exit status. The merge of all parts gives the whole support matrix.
GATE_REPORT = OUT / "gate"
WHOLE_REPORT = OUT / "all"


@dataclass(frozen=True)
class NightlyPart:
    """One job of the nightly: a shard of a suite in one flow, or the fuzzer."""

    name: str
    arguments: list[str]
    gated: bool
    command: str = "run"

    @property
    def folder(self) -> Path:
        return OUT / "parts" / self.name


def check_settings() -> None:
    """Exit with a message if SUITES, FLOWS or SHARDS holds something that cannot be used."""
    for suite in setting("SUITES").split():
        if suite not in (*SUITES, FUZZ):
            sys.exit(f"unknown suite {suite!r}. Choose SUITES from: {', '.join(SUITES)}, {FUZZ}.")
    for flow in setting("FLOWS").split():
        if not flow.isidentifier():
            sys.exit(f"{flow!r} is no flow's name. Give FLOWS as names with spaces between them.")
    shards = setting("SHARDS")
    if shards and not (shards.isdecimal() and int(shards) > 0):
        sys.exit(f"SHARDS is {shards!r}. Give a whole number above 0.")


def parts_of_suite(name: str) -> list[NightlyPart]:
    """Return a part for each shard of a suite, in each of the chosen flows."""
    suite = SUITES[name]
    flows = setting("FLOWS").split() or list(dict.fromkeys([*ALL_FLOWS, *suite.gated_flows]))
    if name == "onnx":
        # Only ONNX Runtime's flows take an ONNX model.
        flows = [flow for flow in flows if flow.startswith("ort_")]

    shard_count = suite.shards_per_flow
    narrowing = []
    if setting("FILTER"):
        shard_count = 1
        narrowing = [f"--filter={setting('FILTER')}"]
    if setting("SHARDS"):
        shard_count = int(setting("SHARDS"))

    parts = []
    for flow in flows:
        for shard in range(1, shard_count + 1):
            arguments = [*suite.selection, "--flow", flow, "--shard", f"{shard}/{shard_count}", *narrowing]
            gated = flow in suite.gated_flows
            parts.append(NightlyPart(f"{name}-{flow}-{shard}of{shard_count}", arguments, gated))
    return parts


def fuzzing_part() -> NightlyPart:
    """Return the part that runs the fuzzer, with today's date as its seed."""
    flows = setting("FLOWS").split() or USUAL_FLOWS
    arguments = ["--flow", *flows, "--minutes", setting("MINUTES") or "60"]
    arguments += ["--seed", f"{datetime.now(UTC):%Y%m%d}", "--known", KNOWN_FINDINGS, *TRIAGE_LIMITS]
    return NightlyPart(FUZZ, arguments, gated=False, command=FUZZ)


def plan() -> list[NightlyPart]:
    """Return all the parts that the settings ask for."""
    check_settings()
    chosen_suites = setting("SUITES").split()
    parts = []
    for name in chosen_suites or SUITES:
        if name != FUZZ:
            parts += parts_of_suite(name)
    runs_everything = not chosen_suites and not setting("FILTER")
    if FUZZ in chosen_suites or runs_everything:
        parts.append(fuzzing_part())
    if not parts:
        sys.exit("none of these FLOWS takes these SUITES. Give the onnx suite an ort_* flow.")
    return parts


def call(*command: object) -> int:
    """Print a command, run it, and return its exit status."""
    words = list(map(str, command))
    print("+", shlex.join(words), flush=True)
    return subprocess.call(words)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def run_part(lowercheck: list[str], part: NightlyPart) -> int:
    """Run one part. The status is 0 unless a gated part could not run to its end."""
    remove(part.folder)
    baseline = ["--baseline", BASELINE] if part.gated else []
    status = call(*lowercheck, part.command, *part.arguments, *baseline, "--out", part.folder)
    # Failures are for the merged report to judge, and so is whatever an ungated part left undone.
    if not part.gated or status == EXIT_FAILURES:
        return 0
    return status


def fuzz_summary(part: NightlyPart) -> str:
    """Return a Markdown section that lists the fuzzer's new findings, the verified ones first."""
    # The `plan` step runs before lowercheck is installed, so this import cannot be at the top.
    from suite.records.findings import read_finding_records

    index = part.folder / "triage/findings.json"
    if not index.exists():
        return "## The fuzzer left no findings: see its log\n"
    findings = read_finding_records(index)
    new_findings = [finding for finding in findings if finding.is_bug and not finding.known_as]
    new_findings.sort(key=lambda finding: not finding.verified)

    text = f"## New findings of the fuzzer: {len(new_findings)}\n\n"
    if new_findings:
        text += f"They fail nothing. The drafts are in `parts/{part.name}/triage`.\n\n"
    for finding in new_findings[:MOST_FINDINGS_LISTED]:
        remark = f"{finding.owner}, verified" if finding.verified else finding.owner
        # A finding's title is Markdown already, and needs no escaping.
        text += f"- {finding.title} ({remark})\n"
    return text


def write_summary(parts: list[NightlyPart]) -> None:
    """Join the summaries that exist so far into the one that the workflow shows."""
    files = [report / "summary.md" for report in (GATE_REPORT, WHOLE_REPORT)]
    sections = [file.read_text(encoding="utf-8") for file in files if file.exists()]
    if not sections and any(part.command != FUZZ for part in parts):
        sections.append("## No report was written: see the log\n")
    sections += [fuzz_summary(part) for part in parts if part.command == FUZZ]
    (OUT / "summary.md").write_text("\n---\n\n".join(sections), encoding="utf-8")


def keep_for_next_night(report: Path) -> None:
    """Copy a report's results to where the next nightly compares its own against them."""
    if not (report / "index.html").exists():
        return
    previous = OUT / "previous" / report.name
    previous.mkdir(parents=True, exist_ok=True)
    for name in ("run.json", "merged.json", "results.jsonl"):
        shutil.copyfile(report / name, previous / name)


def write_reports(lowercheck: list[str], parts: list[NightlyPart]) -> int:
    """Merge the parts into reports, triage new failures, and return the nightly's exit status."""

    def merge(report: Path, *arguments: object) -> int:
        previous = OUT / "previous" / report.name
        against = ["--against", previous] if previous.exists() else []
        outputs = ["--out", report, "-r", report / "results.csv"]
        merge_status = call(*lowercheck, "report", *arguments, *against, *outputs)
        write_summary(parts)
        return merge_status

    remove(GATE_REPORT)
    remove(WHOLE_REPORT)
    OUT.mkdir(parents=True, exist_ok=True)
    write_summary(parts)

    all_runs = [part.folder for part in parts if part.command != FUZZ]
    gated_runs = [part.folder for part in parts if part.gated]
    status = 0
    if gated_runs:
        status = merge(GATE_REPORT, "--expect", *gated_runs, "--baseline", BASELINE)
    if len(gated_runs) < len(all_runs):
        whole_status = merge(WHOLE_REPORT, "--expect", *all_runs, "--no-gate")
        if not gated_runs:
            # With nothing to gate on, green must at least mean that the parts ran.
            status = whole_status

    # Triage comes last, so that the reports are there even if it uses up the job's time.
    if status in (EXIT_FAILURES, EXIT_INCOMPLETE) and (GATE_REPORT / "results.jsonl").exists():
        call(*lowercheck, "triage", GATE_REPORT, "--baseline", BASELINE, *TRIAGE_LIMITS)
        merge(GATE_REPORT, GATE_REPORT, "--baseline", BASELINE)

    keep_for_next_night(GATE_REPORT)
    keep_for_next_night(WHOLE_REPORT)
    print(f"Summary: {OUT / 'summary.md'}")
    return status


def chosen_part(parts: list[NightlyPart]) -> NightlyPart:
    """Return the part that PART names."""
    for part in parts:
        if part.name == setting("PART"):
            return part
    sys.exit(f"unknown part {setting('PART')!r}. Give PART one of the names that `make nightly-plan` prints.")


def main(step: str, *command: str) -> int:
    """Run one step of the nightly, or all of them, and return the exit status."""
    lowercheck, parts = list(command), plan()
    if step == "plan":
        print(json.dumps([part.name for part in parts]))
        return 0
    if step == "part":
        return run_part(lowercheck, chosen_part(parts))

    part_statuses = [run_part(lowercheck, part) for part in parts] if step == "all" else []
    statuses = [write_reports(lowercheck, parts), *part_statuses]
    return next((status for status in statuses if status != 0), 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
