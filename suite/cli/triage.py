"""Group, confirm and reduce a run's failures, and draft an issue for each fault."""

import argparse
import fcntl
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from suite.bisection import toolchains
from suite.core.errors import Exit, Stop, ToolchainError, UsageError
from suite.planning.options import compile_filter, count, positive

if TYPE_CHECKING:
    from suite.baseline import Baseline
    from suite.triage.finding import Finding

DEFAULT_BUDGET = 300.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run's folder; the findings go into RUN/triage")
    add("-f", "--filter", metavar="REGEX", help="only failing ids in which this regular expression is found")
    add("--baseline", type=Path, metavar="DIR", help="only failures that this baseline does not expect")
    add_limits(parser)
    add("--export", type=Path, metavar="DIR", help="also write the verified drafts there, with an index")
    add(
        "--recheck",
        action="store_true",
        help="only list the stored findings whose scripts no longer fail as they did",
    )
    add("-n", "--jobs", type=positive(int), metavar="N", help="default: from cores and free memory")
    toolchains.add_arguments(parser)


def add_limits(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--budget",
        type=positive(float),
        default=DEFAULT_BUDGET,
        metavar="SECONDS",
        help=f"for reducing each failure (default: {DEFAULT_BUDGET:.0f})",
    )
    add("--max-findings", type=count, metavar="N", help="draft this many, and only list the rest")
    add(
        "--known",
        nargs="+",
        action="extend",
        default=[],
        type=Path,
        metavar="DIR",
        help="earlier findings, which get no second draft: a triaged run, or what --export wrote",
    )


def say(text: str) -> None:
    from suite.report.text import one_line

    # One write, since several threads speak.
    sys.stderr.write("  " * text.startswith(" ") + one_line(text, 400) + "\n")


def main(args: argparse.Namespace) -> int:
    from suite.baseline import Baseline
    from suite.core import machine
    from suite.records.runs import load_run
    from suite.report.write import report_of, write_formats
    from suite.triage import failures
    from suite.triage.export import Export
    from suite.triage.pipeline import Triage, TriageLimits
    from suite.triage.stored import Known

    candidates = toolchains.candidates(args)
    if args.recheck or (not (args.run / "run.json").exists() and any(args.run.glob("*-*.md"))):
        return _recheck(args, candidates)
    run = load_run(args.run)
    pattern = compile_filter(args.filter) if args.filter is not None else None
    baseline = Baseline.load(args.baseline) if args.baseline else None
    chosen = failures.select(run, pattern, baseline)
    limits = TriageLimits(
        args.budget, args.jobs or machine.default_jobs(), args.max_findings, Known.load(args.known)
    )
    triage = Triage(run, limits, say)
    export = Export(args.export, triage.folder, say) if args.export else None
    if run.missing:
        say(f"warning: the run is incomplete: {len(run.missing)} pairs have no result")
    here = {**triage.environment["packages"], "qairt": str(triage.environment["qairt"])}
    for name, version in run.manifest.toolchain.items():
        if here.get(name, version) != version:
            say(f"warning: the run had {name} {version}, and this is {here[name]}; a fault may not reproduce")

    try:
        with alone_in(triage.folder):
            findings = triage.run(chosen)
            if candidates:
                triage.date(findings, candidates)
            baseline = baseline or _own_baseline(run.manifest.baseline, run.manifest.directory)
            write_formats(report_of(run, baseline), run.path)
            if export:
                export.write(findings, limits.known, triage.environment)
    except OSError as error:
        raise Stop(
            f"cannot write the findings ({error}). Free some space, or copy the run elsewhere."
        ) from None
    show(findings, triage.folder)
    return Exit.OK


def show(findings: Sequence["Finding"], folder: Path) -> None:
    from suite.report.text import one_line
    from suite.triage import index
    from suite.triage.titles import title

    for number, finding in enumerate(findings, 1):
        print(f"{number:3}. {finding.status:9}{finding.owner.name:16}{one_line(title(finding))}")
        where = f"; {finding.folder}/issue.md" if finding.drafted else ""
        facts = {"root": finding.root.text, "workaround": finding.workaround, "versions": finding.versions}
        lines = [f"{name}: {text}" for name, text in facts.items() if text]
        for line in (*lines, f"{len(finding.members)} failing; {index.state(finding)}{where}"):
            print(" " * 30 + one_line(line))
    print(index.summary(findings) if findings else "No failure to triage.")
    print(f"Findings: {folder / 'README.md'}")


def _recheck(args: argparse.Namespace, candidates: Sequence[toolchains.Candidate]) -> int:
    from suite.report.text import one_line, plural
    from suite.triage.recheck import RecheckOutcome, recheck, versions
    from suite.triage.stored_scripts import scripts_in

    pattern = compile_filter(args.filter or "")
    scripts = [each for each in scripts_in(args.run) if pattern.search(f"{each.folder.name} {each.title}")]
    if not scripts:
        raise UsageError(f"--filter {args.filter!r} is in no draft's name or title. Loosen it.")
    checked = list(
        zip(scripts, recheck(scripts, candidates or [toolchains.Candidate(sys.executable)], say), strict=True)
    )
    ran = [(script, outcomes) for script, outcomes in checked if outcomes]
    counts: Counter[RecheckOutcome] = Counter()
    headings = {RecheckOutcome.GONE: "no longer fails", RecheckOutcome.OTHER_FAILURE: "fails in another way"}
    for script, outcomes in ran:
        latest = [*outcomes.values()][-1]
        counts[latest] += 1
        if latest in headings:
            print(one_line(f"{headings[latest]}: {script.draft}: {script.title} ({versions(outcomes)})", 600))
    totals = [f"{counts[RecheckOutcome.GONE]} of {plural(len(ran), 'script')} no longer fail"]
    if counts[RecheckOutcome.OTHER_FAILURE]:
        totals.append(
            f"{counts[RecheckOutcome.OTHER_FAILURE]} failed in another way, which may hide the fault"
        )
    if len(ran) < len(checked):
        totals.append(f"{len(checked) - len(ran)} could not run")
    print("; ".join(totals) + ".")
    if not ran:
        raise ToolchainError("no script could run in these toolchains. Run `lowercheck doctor` in each.")
    return Exit.OK


def _own_baseline(path: str | None, directory: str) -> "Baseline | None":
    """The run's reports were gated on it, and are about to be written again."""
    from suite.baseline import Baseline

    try:
        return Baseline.load(Path(directory, path)) if path else None
    except UsageError:
        return None


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another triage is at work in {folder}. Wait for it to end.") from None
        yield
