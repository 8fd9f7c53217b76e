"""Writes summary.md: what changed, in one screen, and far below the 1 MiB that GitHub's step summary takes.

Each function for a section returns its Markdown blocks, and none if the section has nothing to say.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from suite.baseline import Assessment, Kind
from suite.baseline.diff import Difference
from suite.records.result import Result, Status
from suite.report import advice, answers, speed
from suite.report.accuracy import NAME_COLUMNS, accuracy_header, models_among
from suite.report.model import Report, ResultColumn, Tone
from suite.report.text import code_span, plural, prose, qualified, span

_MOST_ITEMS = 20
_MOST_ROWS = 60
_LONGEST_COMMAND = 1000
_MARKS = {Tone.BAD: "❌", Tone.DOUBT: "⚠️", Tone.GOOD: "✅", Tone.PLAIN: "📋"}


def write_markdown(report: Report, file: Path) -> None:
    """Write the summary. It leads with the failures if they gate the run, and otherwise with the counts."""
    if report.gate:
        leading, trailing = _unexpected_sections(report), _status_table(report)
    else:
        leading, trailing = _status_table(report), _unexpected_sections(report)
    blocks = [
        f"## {_MARKS[report.tone]} {report.headline}",
        *([report.regression_notice] if report.regressions else []),
        *_list_section("Missing", [prose(gap, 600) for gap in report.gaps]),
        *_list_section("Warnings", [prose(warning, 600) for warning in report.warnings]),
        *leading,
        *_answers_section(report),
        *_accuracy_section(report),
        *_speed_section(report),
        *_advice_section(report),
        *_findings_section(report),
        *trailing,
        *_baseline_sections(report),
        *_earlier_run_section(report),
        *_flow_warnings_section(report),
        _footer(report),
    ]
    file.write_text("\n\n".join(blocks).rstrip() + "\n", encoding="utf-8")


def _unexpected_sections(report: Report) -> list[str]:
    """List the unexpected results, in a section for each kind, with the worst status first."""
    by_kind = defaultdict(list)
    for result, assessment in report.assessed():
        if assessment.unexpected:
            by_kind[assessment.kind].append((result, assessment))
    blocks = []
    for kind in Kind:
        worst_first = sorted(by_kind[kind], key=lambda assessed: -assessed[0].status.severity)
        items = [_failure_item(report, *assessed) for assessed in worst_first[:_MOST_ITEMS]]
        blocks += _list_section(_title_of(kind, report), items, len(worst_first), folded=not report.gate)
    return blocks


def _title_of(kind: Kind, report: Report) -> str:
    if kind is not Kind.BROKE:
        return kind.capitalize()
    return "New failures" if report.baseline else "Failures"


def _failure_item(report: Report, result: Result, assessment: Assessment) -> str:
    """Describe an unexpected result, with its cause and the command that runs it again in a nested list."""
    status = f"{result.status} at {result.stage}" if result.status.fails and result.stage else result.status
    lines = [f"**{status}** {span(qualified(result.id, result))}"]
    if result.message:
        lines.append(prose(result.message))
    if reason := assessment.reason_beside(result):
        lines.append(prose(reason))
    command = report.rerun_command(result)
    # Half a command would be worse than none.
    if len(command) < _LONGEST_COMMAND:
        lines.append(code_span(command.replace("\n", " ")))
    return "\n  - ".join(lines)


def _status_table(report: Report) -> list[str]:
    """Count the results, with a row for each flow and a column for each status that occurs."""
    counts_by_flow: dict[ResultColumn, Counter[Status]] = defaultdict(Counter)
    for column, result in zip(report.columns, report.sweep.results, strict=True):
        counts_by_flow[column][result.status] += 1
    if not counts_by_flow:
        return []
    statuses = list(report.counts)
    rows = []
    for column, counts in sorted(counts_by_flow.items())[:_MOST_ROWS]:
        name = _name_cell(f"{column.flow} {column.conditions}")
        rows.append([name, *(str(counts[status]) if counts[status] else "" for status in statuses)])
    if len(counts_by_flow) > 1:
        rows.append(["**all**", *(f"**{count}**" for count in report.counts.values())])
    return [_table(["flow", *statuses], rows, name_columns=1)]


def _answers_section(report: Report) -> list[str]:
    results, names = report.sweep.results, answers.NAME_COLUMNS
    table = answers.agreement_table(results)
    blocks = list(answers.markdown_blocks(results))
    if table.rows:
        rows = [[*map(_name_cell, row[:names]), *map(_figure_cell, row[names:])] for row in table.rows]
        blocks = [_table(table.header, rows, name_columns=names), prose(table.legend, 2000), *blocks]
    return [f"### {answers.TITLE}", *blocks] if blocks else []


def _accuracy_section(report: Report) -> list[str]:
    rows, legend = report.accuracy
    if not rows:
        return []
    safe_rows = [[*map(_name_cell, row[:NAME_COLUMNS]), *row[NAME_COLUMNS:]] for row in rows]
    header = accuracy_header(report.sweep.results)
    return ["### Accuracy", _table(header, safe_rows, name_columns=NAME_COLUMNS), legend]


def _speed_section(report: Report) -> list[str]:
    rows, lines = report.speed
    if not rows:
        return []
    names = speed.NAME_COLUMNS
    safe_rows = [[*map(_name_cell, row[:names]), *row[names:]] for row in rows]
    legend, *remarks = lines
    header = speed.header(report.sweep.results)
    blocks = [f"### {speed.TITLE}", _table(header, safe_rows, name_columns=names), legend]
    return [
        *blocks,
        *_list_section("Remarks on the estimates", [prose(line, 600) for line in remarks], folded=True),
    ]


def _advice_section(report: Report) -> list[str]:
    """List each hint for an unexpected result, and each remedy for a model's fallbacks, once."""
    unexpected = [result for result, assessment in report.assessed() if assessment.unexpected]
    hints = [
        f"For {span(advice.some_of(pair_ids, most=1))}: {prose(hint, 900)}"
        for hint, pair_ids in advice.hints(unexpected).items()
    ]
    remedies = [
        f"For {span(advice.some_of(ops))} on the CPU: {prose(remedy)}"
        for remedy, ops in advice.remedies(models_among(report.sweep.results)).items()
    ]
    return _list_section("Advice", [*hints, *remedies])


def _findings_section(report: Report) -> list[str]:
    """List triage's findings, each with what was established about it."""
    items = []
    for finding in report.sweep.findings:
        pairs = plural(len(finding.ids), "pair")
        about = f"{prose(finding.kind)}, {prose(finding.owner)}, {pairs}, {prose(finding.evidence)}"
        lines = [f"{prose(finding.title)} ({about})"]
        lines += [f"{label}: {prose(text, 600)}" for label, text in finding.facts()]
        items.append("\n  - ".join(lines))
    return _list_section("Findings", items)


def _baseline_sections(report: Report) -> list[str]:
    """List the ids on which the baseline is out of date. The lists are open only if they fail the run."""
    ids_by_title = {
        "Fixed since the baseline": report.review.fixed,
        "Stale in the baseline": report.review.stale,
        "Not in the baseline": report.review.uncovered,
    }
    blocks = []
    for title, pair_ids in ids_by_title.items():
        blocks += _list_section(title, [span(pair_id) for pair_id in pair_ids], folded=not report.strict)
    return blocks


def _earlier_run_section(report: Report) -> list[str]:
    """Show what changed since the run that was given to --against."""
    if report.diff is None:
        return []
    changed = ", ".join(span(change) for change in report.changed_versions[:_MOST_ITEMS]) or "none"
    blocks = ["### Against the earlier run", f"{prose(report.comparison, 600)} Changed: {changed}."]
    for change, differences in report.diff.groups():
        items = [_difference_item(report, difference) for difference in differences[:_MOST_ITEMS]]
        is_listed_above = all(difference.result.key in report.unexpected_keys for difference in differences)
        folded = is_listed_above or not change.is_regression
        blocks += _list_section(change.capitalize(), items, len(differences), folded=folded)
    return blocks


def _difference_item(report: Report, difference: Difference) -> str:
    """Describe how a pair changed. The cause of an unexpected failure is left out, since it stands above."""
    result = difference.result
    is_listed_failure = result.status.fails and result.key in report.unexpected_keys
    if not is_listed_failure or difference.background is None:
        reason = difference.reason
    elif difference.background:
        reason = f"{difference.background}, now {result.status}"
    else:
        reason = result.status
    return f"{span(qualified(result.id, result))} {prose(reason, 700)}"


def _flow_warnings_section(report: Report) -> list[str]:
    counts = Counter(warning for result in report.sweep.results for warning in result.warnings)
    items = [f"{prose(warning)} ({plural(count, 'pair')})" for warning, count in counts.most_common()]
    return _list_section("Warnings from the flows", items, folded=True)


def _footer(report: Report) -> str:
    versions = [span(f"{name} {version}") for name, version in report.sweep.toolchain.items()]
    return (
        f"QNN results are from {report.ran_on()}. `index.html` has every result. "
        f"{', '.join(versions[:_MOST_ROWS])}"
    )


def _list_section(
    title: str, items: Sequence[str], total: int | None = None, *, folded: bool = False
) -> list[str]:
    """Return a title and the first few items. Give `total` if `items` holds only the first few already."""
    if not items:
        return []
    if total is None:
        total = len(items)
    lines = [f"- {item}" for item in items[:_MOST_ITEMS]]
    if total > _MOST_ITEMS:
        lines.append(f"- and {total - _MOST_ITEMS:,} more")
    if folded:
        return [f"<details><summary>{title} ({total:,})</summary>", "\n".join(lines), "</details>"]
    return [f"### {title} ({total:,})", "\n".join(lines)]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], name_columns: int) -> str:
    """Return a table whose first columns hold names, and whose other columns are aligned right."""
    alignments = ["---" if index < name_columns else "--:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignments, *rows])


def _name_cell(name: str) -> str:
    # A bar ends a table's cell even inside a code span.
    return span(name.replace("|", "¦"), 80)


def _figure_cell(text: str) -> str:
    """Return a cell that holds stored words, such as a unit, beside its figures."""
    return text if text == "-" else prose(text.replace("|", "¦"))
