"""Group, confirm and reduce a run's failures, and draft an issue for each fault."""

import argparse
import fcntl
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suite.bisection import toolchains
from suite.core.errors import Exit, Stop, ToolchainError, UsageError
from suite.planning.options import compile_filter, count, positive

if TYPE_CHECKING:
    from suite.baseline import Baseline
    from suite.records.findings import FindingRecord
    from suite.records.runs import Run
    from suite.triage.finding import Finding

DEFAULT_BUDGET = 300.0
# A finding's details stand under its title, which follows the columns of its number, status and owner.
_DETAIL_INDENT = " " * 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lowercheck triage`."""
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run's folder; the findings go into RUN/triage")
    add(
        "-f",
        "--filter",
        metavar="REGEX",
        help="take only the failures whose id holds this regular expression",
    )
    add("--baseline", type=Path, metavar="DIR", help="take only failures that this baseline does not expect")
    add_limits(parser)
    add("--export", type=Path, metavar="DIR", help="also write the verified drafts there, with an index")
    add(
        "--recheck",
        action="store_true",
        help="only list the stored findings whose scripts no longer fail as they did",
    )
    add(
        "-n",
        "--jobs",
        type=positive(int),
        metavar="N",
        help="work on this many failures at once (default: as the cores and the free memory allow)",
    )
    toolchains.add_arguments(parser)


def add_limits(parser: argparse.ArgumentParser) -> None:
    """Add the options that limit triage's work, which `fuzz` takes too."""
    add = parser.add_argument
    add(
        "--budget",
        type=positive(float),
        default=DEFAULT_BUDGET,
        metavar="SECONDS",
        help=f"spend at most this long on reducing each failure (default: {DEFAULT_BUDGET:.0f})",
    )
    add("--max-findings", type=count, metavar="N", help="draft this many findings, and only list the rest")
    add(
        "--known",
        nargs="+",
        action="extend",
        default=[],
        type=Path,
        metavar="DIR",
        help="write no second draft for the findings in this triaged run, or in this folder from --export",
    )


def say(text: str) -> None:
    """Report progress on one line of standard error. Text that starts with a space stays indented."""
    from suite.report.text import one_line

    indent = "  " if text.startswith(" ") else ""
    # The line goes out in one write, since several threads report at once.
    sys.stderr.write(f"{indent}{one_line(text, 400)}\n")


def main(args: argparse.Namespace) -> int:
    """Triage a run, or recheck the scripts of stored findings."""
    candidates = toolchains.candidates(args)
    is_exported_folder = not (args.run / "run.json").exists() and any(args.run.glob("*-*.md"))
    if args.recheck or is_exported_folder:
        _recheck(args, candidates or [toolchains.Candidate(sys.executable)])
    else:
        _triage(args, candidates)
    return Exit.OK


def _triage(args: argparse.Namespace, candidates: Sequence[toolchains.Candidate]) -> None:
    """Triage a run, and write its reports again so that they show the findings."""
    from suite.baseline import Baseline
    from suite.core import machine
    from suite.records.runs import load_run
    from suite.report.write import report_of, write_formats
    from suite.triage import failures
    from suite.triage.export import Export
    from suite.triage.pipeline import Triage, TriageLimits
    from suite.triage.slow import pipeline as slowness
    from suite.triage.stored import Known

    run = load_run(args.run)
    pattern = compile_filter(args.filter) if args.filter is not None else None
    baseline = Baseline.load(args.baseline) if args.baseline else None
    chosen = failures.select(run, pattern, baseline)
    jobs = args.jobs or machine.default_jobs()
    limits = TriageLimits(args.budget, jobs, args.max_findings, Known.load(args.known))
    triage = Triage(run, limits, say)
    export = Export(args.export, triage.folder, say) if args.export else None
    _warn_about(run, triage.environment)

    try:
        with alone_in(triage.folder):
            findings = triage.run(chosen, gaps=slowness.select(run, pattern, baseline))
            if candidates:
                triage.date(findings, candidates)
            write_formats(report_of(run, baseline or _own_baseline(run)), run.path)
            if export:
                export.write(findings, triage.slow, limits.known, triage.environment)
    except OSError as error:
        raise Stop(
            f"cannot write the findings ({error}). Free some space, or copy the run elsewhere."
        ) from None
    show(findings, triage.folder, triage.slow)


def _warn_about(run: "Run", environment: Mapping[str, Any]) -> None:
    """Warn if the run is incomplete, or was made with other versions than are installed here."""
    if run.missing:
        say(f"warning: the run is incomplete: {len(run.missing)} pairs have no result")
    here = {**environment["packages"], "qairt": str(environment["qairt"])}
    for name, version in run.manifest.toolchain.items():
        if here.get(name, version) != version:
            say(f"warning: the run had {name} {version}, and this is {here[name]}; a fault may not reproduce")


def _own_baseline(run: "Run") -> "Baseline | None":
    """Return the baseline that the run's reports were made with, if it can still be read."""
    from suite.baseline import Baseline

    if not run.manifest.baseline:
        return None
    try:
        return Baseline.load(Path(run.manifest.directory, run.manifest.baseline))
    except UsageError:
        return None


def show(findings: Sequence["Finding"], folder: Path, slow: Sequence["FindingRecord"] = ()) -> None:
    """Print the findings, then those of slowness, a summary, and the path of their index."""
    from suite.report.text import one_line
    from suite.triage import index
    from suite.triage.titles import title

    for number, finding in enumerate(findings, 1):
        print(f"{number:3}. {finding.status:9}{finding.owner.name:16}{one_line(title(finding))}")
        details = {
            "missing": finding.missing_feature,
            "root": finding.root_text,
            "evidence": finding.root.evidence if finding.root else "",
            "nearest pass": finding.nearest_pass.sentence if finding.nearest_pass else "",
            "workaround": finding.workaround.text,
            "versions": finding.versions,
        }
        lines = [f"{name}: {text}" for name, text in details.items() if text]
        draft = f"; {finding.folder}/issue.md" if finding.drafted else ""
        lines.append(f"{len(finding.members)} failing; {index.state(finding)}{draft}")
        for line in lines:
            print(_DETAIL_INDENT + one_line(line))
    for number, record in enumerate(slow, len(findings) + 1):
        print(f"{number:3}. {record.status:9}{record.owner:16}{one_line(record.title)}")
        draft = f"; {record.dir}/issue.md" if record.dir else ""
        progress = "verified" if record.verified else record.note
        print(_DETAIL_INDENT + one_line(f"{len(record.ids)} slow; {progress}{draft}"))
    print(index.summary(findings) if findings else "No failure to triage.")
    print(f"Findings: {folder / index.README_FILE}")


def _recheck(args: argparse.Namespace, candidates: Sequence[toolchains.Candidate]) -> None:
    """Run the stored scripts, and print those that no longer fail as they did in the last toolchain."""
    from suite.report.text import one_line, plural
    from suite.triage.recheck import RecheckOutcome, recheck, versions
    from suite.triage.stored_scripts import scripts_in

    pattern = compile_filter(args.filter or "")
    scripts = [
        script
        for script in scripts_in(args.run)
        if pattern.search(" ".join([script.folder.name, script.title, *script.former_names]))
    ]
    if not scripts:
        raise UsageError(f"--filter {args.filter!r} is in no draft's name or title. Loosen it.")

    headings = {RecheckOutcome.GONE: "no longer fails", RecheckOutcome.OTHER_FAILURE: "fails in another way"}
    counts: Counter[RecheckOutcome] = Counter()
    for script, outcomes in zip(scripts, recheck(scripts, candidates, say), strict=True):
        if not outcomes:
            continue
        latest = list(outcomes.values())[-1]
        counts[latest] += 1
        if latest in headings:
            print(one_line(f"{headings[latest]}: {script.draft}: {script.title} ({versions(outcomes)})", 600))

    runnable = counts.total()
    totals = [f"{counts[RecheckOutcome.GONE]} of {plural(runnable, 'script')} no longer fail"]
    if other_failures := counts[RecheckOutcome.OTHER_FAILURE]:
        totals.append(f"{other_failures} failed in another way, which may hide the fault")
    if runnable < len(scripts):
        totals.append(f"{len(scripts) - runnable} could not run")
    print("; ".join(totals) + ".")
    if not runnable:
        raise ToolchainError("no script could run in these toolchains. Run `lowercheck doctor` in each.")


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Lock a triage folder for the block. Raises UsageError if another process holds the lock."""
    folder.mkdir(exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another triage is at work in {folder}. Wait for it to end.") from None
        yield
