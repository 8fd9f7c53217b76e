"""summary.md: what changed, in one screen, and far below the 1 MiB that GitHub's step summary takes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from suite.baseline import Assessment, Kind
from suite.baseline.diff import Change, Difference
from suite.baseline.expect import without_outcome
from suite.records.result import Result, Status
from suite.report import advice
from suite.report.accuracy import HEADER, models_among
from suite.report.model import Report
from suite.report.text import code_span, plural, prose, qualified, span

_ITEMS = 20
_ROWS = 60


def write_markdown(report: Report, file: Path) -> None:
    mark = {"bad": "❌", "doubt": "⚠️", "good": "✅", "plain": "📋"}[report.tone]
    blocks = [
        f"## {mark} {report.headline}",
        *_section("Missing", [prose(gap, 600) for gap in report.gaps]),
        *_section("Warnings", [prose(warning, 600) for warning in report.warnings]),
        *(_unexpected(report) if report.gate else _table(report)),
        *_accuracy(report),
        *_section("Advice", _advice(report)),
        *_findings(report),
        *(_table(report) if report.gate else _unexpected(report)),
        *_section("Fixed since the baseline", list(map(span, report.review.fixed)), folded=not report.strict),
        *_section("Stale in the baseline", list(map(span, report.review.stale)), folded=not report.strict),
        *_section("Not in the baseline", list(map(span, report.review.uncovered)), folded=not report.strict),
        *_diff(report),
        *_section("Warnings from the flows", _flow_warnings(report), folded=True),
        f"QNN results are from {report.ran_on}. `index.html` has every result. "
        + ", ".join(
            span(f"{name} {version}") for name, version in list(report.sweep.toolchain.items())[:_ROWS]
        ),
    ]
    file.write_text("\n\n".join(blocks).rstrip() + "\n", encoding="utf-8")


def _unexpected(report: Report) -> Iterator[str]:
    groups = defaultdict(list)
    for result, assessment in report.assessed():
        if assessment.unexpected:
            groups[assessment.kind].append((result, assessment))
    for kind in Kind:
        group = sorted(groups[kind], key=lambda pair: -pair[0].status.severity)
        title = {Kind.BROKE: "New failures" if report.baseline else "Failures"}.get(kind, kind.capitalize())
        items = [_failure(report, *pair) for pair in group[:_ITEMS]]
        yield from _section(title, items, len(group), folded=not report.gate)


def _failure(report: Report, result: Result, assessment: Assessment) -> str:
    what = f"{result.status} at {result.stage}" if result.status.fails and result.stage else result.status
    lines = [f"**{what}** {span(qualified(result.id, result))}"]
    if result.message:
        lines.append(prose(result.message))
    if reason := without_outcome(assessment.reason, result) if result.message else assessment.reason:
        lines.append(prose(reason))
    # Half a command would be worse than none.
    if len(command := report.rerun(result)) < 1000:
        lines.append(code_span(command.replace("\n", " ")))
    return "\n  - ".join(lines)


def _table(report: Report) -> Iterator[str]:
    rows: dict[tuple[str, str], Counter[Status]] = defaultdict(Counter)
    for column, result in zip(report.columns, report.sweep.results, strict=True):
        rows[column][result.status] += 1
    if not rows:
        return
    lines = [["flow", *report.counts], ["---", *("--:" for _ in report.counts)]]
    for column, counts in sorted(rows.items())[:_ROWS]:
        # A bar ends a table's cell even inside a code span.
        name = span(" ".join(column).replace("|", "¦"), 80)
        lines.append([name, *(str(counts[status] or "") for status in report.counts)])
    if len(rows) > 1:
        lines.append(["**all**", *(f"**{count}**" for count in report.counts.values())])
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _accuracy(report: Report) -> Iterator[str]:
    rows, legend = report.accuracy
    if rows:
        cells = [[*(span(each.replace("|", "¦"), 80) for each in row[:3]), *row[3:]] for row in rows]
        lines = [HEADER, ["---"] * 3 + ["--:"] * (len(HEADER) - 3), *cells]
        yield from ("### Accuracy", "\n".join(f"| {' | '.join(line)} |" for line in lines), legend)


def _advice(report: Report) -> list[str]:
    """List each hint for an unexpected result, and each remedy for a model's fallbacks, once."""
    unexpected = [result for result, assessment in report.assessed() if assessment.unexpected]
    hints = [
        f"For {span(advice.some_of(ids, most=1))}: {prose(hint, 900)}"
        for hint, ids in advice.hints(unexpected).items()
    ]
    remedies = [
        f"For {span(advice.some_of(ops))} on the CPU: {prose(remedy)}"
        for remedy, ops in advice.remedies(models_among(report.sweep.results)).items()
    ]
    return [*hints, *remedies]


def _findings(report: Report) -> Iterator[str]:
    items = [
        f"{prose(each.title)} ({prose(each.owner)}, {plural(len(each.ids), 'pair')}, {prose(each.evidence)})"
        + f"\n  - Root: {prose(each.root)}" * bool(each.root)
        + f"\n  - Workaround: {prose(each.workaround)}" * bool(each.workaround)
        for each in report.sweep.findings
    ]
    return _section("Findings", items)


def _diff(report: Report) -> Iterator[str]:
    if report.diff is None:
        return
    changed = ", ".join(map(span, report.changed_versions[:_ITEMS])) or "none"
    yield "### Against the earlier run"
    yield f"{prose(report.comparison, 600)} Changed: {changed}."
    for change, group in report.diff.groups():
        items = [_difference(each, change is not Change.REMOVED) for each in group[:_ITEMS]]
        yield from _section(change.capitalize(), items, len(group), folded=True)


def _difference(difference: Difference, is_of_this_run: bool) -> str:
    """The cause of this run's failure is given with the failures."""
    result, reason = difference.result, difference.reason
    if is_of_this_run and result.status.fails and (before := without_outcome(reason, result)) != reason:
        reason = f"{before}, now {result.status}" if before else result.status
    return f"{span(qualified(result.id, result))} {prose(reason)}"


def _flow_warnings(report: Report) -> list[str]:
    counts = Counter(warning for result in report.sweep.results for warning in result.warnings)
    return [f"{prose(warning)} ({plural(count, 'pair')})" for warning, count in counts.most_common()]


def _section(title: str, items: Sequence[str], total: int = 0, folded: bool = False) -> Iterator[str]:
    if not items:
        return
    total = total or len(items)
    lines = [f"- {item}" for item in items[:_ITEMS]]
    if total > _ITEMS:
        lines.append(f"- and {total - _ITEMS:,} more")
    yield f"<details><summary>{title} ({total:,})</summary>" if folded else f"### {title} ({total:,})"
    yield "\n".join(lines)
    if folded:
        yield "</details>"
