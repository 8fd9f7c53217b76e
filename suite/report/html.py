"""index.html: one file that works offline. The page builds its views from the data embedded here."""

import base64
import hashlib
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from suite.baseline import Assessment, Kind
from suite.records.codec import plain
from suite.records.result import EXACT_DB, Output, Problem, Result, Stage, Status
from suite.report.accuracy import HEADER
from suite.report.drafts import shown_draft
from suite.report.excerpts import log_excerpt
from suite.report.model import Report
from suite.report.support import Support
from suite.report.text import clean, conditions, head, one_line, plural, qualified, shell_line, tail

_TEMPLATES = Path(__file__).parent / "templates"
_SCRIPTS = ("core.js", "address.js", "detail.js", "findings.js", "views.js", "charts.js", "main.js")
# Details are compressed this many results at a time, and the page unpacks a block when one is opened.
_BLOCK = 200
_OUTPUTS = 64
_MEANINGS = {
    Status.PASS: "The outputs are right, and every op ran on the backend.",
    Status.FALLBACK: "The outputs are right, but some or all ops ran on the CPU.",
    Status.COMPILED: "It was lowered and loaded, and not run.",
    Status.SKIP: "The flow does not apply to this case.",
    Status.INCONCLUSIVE: "It ran, but the comparison cannot tell right from wrong.",
    Status.INVALID: "The case itself raises, before any backend is involved.",
    Status.ERROR: "The toolchain raised an error.",
    Status.TIMEOUT: "It passed its time limit, or deadlocked.",
    Status.OOM: "It passed its memory limit.",
    Status.MISMATCH: "The outputs are wrong, or miss a requirement.",
    Status.CRASH: "A signal killed the process.",
}


def write_html(report: Report, file: Path) -> None:
    # Only a run that has ended needs it, so the command line does not pay for it.
    import jinja2

    sweep = report.sweep
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_TEMPLATES), autoescape=True)
    environment.filters["clean"] = lambda value: clean(str(value))
    environment.filters["shell_line"] = shell_line
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    socs = sorted({result.soc for result in sweep.results})
    started = min((each.started for each in sweep.manifests), default="")
    environment.get_template("index.html").stream(
        report=report,
        accuracy_header=HEADER,
        facts=[
            plural(len({(result.case, result.dtype) for result in sweep.results}), "case"),
            plural(len({result.flow for result in sweep.results}), "flow"),
            *(
                [f"{report.ran_on.removeprefix('the ')}: {', '.join(socs)}"]
                if not all(each.control for each in sweep.results)
                else []
            ),
            *([started[:16].replace("T", " ")] if started else []),
        ],
        data=_index(report),
        blocks=_blocks(report),
        drafts=_drafts(report),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    ).dump(str(file), encoding="utf-8")


def _index(report: Report) -> dict[str, Any]:
    """What the views need at once. Each result is a short list, and repeated text is stored once."""
    results = report.sweep.results
    strings: dict[str, int] = defaultdict(lambda: len(strings))
    given = [flow for manifest in report.sweep.manifests for flow in manifest.flows]
    ordered = sorted(set(report.columns), key=lambda column: ([*given, column[0]].index(column[0]), column))
    columns = {column: number for number, column in enumerate(ordered)}
    pairs = [
        [
            one_line(result.id, 1000),
            strings[result.case if result.dtype == "float32" else f"{result.case} ({result.dtype})"],
            columns[column],
            strings[result.status],
            strings[assessment.kind],
            int(assessment.unexpected),
            None if (sqnr := result.sqnr_db) is None else round(sqnr, 1),
            strings[" ".join(filter(None, [result.signal, result.message]))],
            strings[" ".join([*result.graph_ops, *result.fallback_ops, *result.tags])],
            strings[_setup_words(result)],
            len(result.warnings),
            strings[_gist(result)],
        ]
        for (result, assessment), column in zip(report.assessed(), report.columns, strict=True)
    ]
    by_id = defaultdict(list)
    for index, result in enumerate(results):
        by_id[result.id].append(index)
    return {
        "statuses": [[status, status.fails, _MEANINGS[status]] for status in Status],
        "stages": list(Stage),
        "exact": EXACT_DB,
        "block": _BLOCK,
        "baseline": report.baseline is not None,
        "columns": [list(map(one_line, column)) for column in columns],
        "pairs": pairs,
        "strings": [one_line(text, 2000) for text in strings],
        "changes": list(_changes(report)),
        "support": _support(report),
        "findings": [
            _cleaned(plain(replace(finding, ids=(), blames=())))
            | {"pairs": [n for each in finding.ids for n in by_id[each] if finding.covers(results[n])]}
            for finding in report.sweep.findings
        ],
        "trend": _cleaned(plain(report.sweep.trend)),
    }


def _setup_words(result: Result) -> str:
    """What someone may search for, beside the id."""
    stage = result.stage if result.status.fails else ""
    words = [result.framework, result.soc, result.precision, _quantized(result.precision), stage]
    return " ".join([*map(str, filter(None, words)), conditions(result)])


def _quantized(precision: str) -> str:
    return f"int{bits[1]} quantized" if (bits := re.match(r"(\d+)a\d", precision)) else ""


def _gist(result: Result) -> str:
    """A word for a failure's cell, where an SQNR would not say what is wrong."""
    if result.status is Status.MISMATCH:
        return (
            next((each.problem for each in result.outputs if each.problem not in (None, Problem.VALUES)), "")
            or ""
        )
    return (result.signal or result.stage or "") if result.status.fails else ""


def _changes(report: Report) -> Iterator[dict[str, Any]]:
    """Each comparison's groups. An item is a result's index, or the id of a pair with none, and a reason."""
    if report.baseline:
        items: dict[Kind, list[Any]] = defaultdict(list)
        for index, assessment in enumerate(report.assessments):
            if assessment.kind not in (Kind.EXPECTED, Kind.KNOWN):
                items[assessment.kind].append([index, one_line(assessment.reason, 700)])
        groups = [[kind, Assessment(kind).unexpected, items[kind]] for kind in Kind if items[kind]]
        if stale := report.review.stale:
            groups.append(["stale", False, [[one_line(each), "no longer a case"] for each in stale]])
        new = plural(report.unexpected, "unexpected result") if report.unexpected else "nothing broke"
        summary = f"{plural(len(report.assessments), 'pair')} held to the baseline, and {new}."
        yield {"title": "Against the baseline", "summary": summary, "versions": [], "groups": groups}
    if report.diff:
        places = {id(result): index for index, result in enumerate(report.sweep.results)}
        groups = [
            [
                change,
                change.regression,
                [
                    [
                        places.get(id(each.result), qualified(each.result.id, each.result)),
                        one_line(each.reason, 700),
                    ]
                    for each in group
                ],
            ]
            for change, group in report.diff.groups()
        ]
        versions = list(map(one_line, report.changed_versions))
        summary = one_line(report.comparison, 700)
        yield {"title": "Against the earlier run", "summary": summary, "versions": versions, "groups": groups}


def _support(report: Report) -> dict[str, Any]:
    columns = {
        column: number for number, column in enumerate(sorted({column for _, column in report.support}))
    }
    rows: dict[str, list[Any]] = defaultdict(lambda: [None] * len(columns))
    for (op, column), found in report.support.items():
        cases = {shows: found.cases[shows] for shows in Support if shows in found.cases}
        rows[op][columns[column]] = {"support": found.support, "alone": found.alone, "cases": cases}
    return {
        "columns": [_cleaned(each._asdict()) | {"words": _quantized(each.precision)} for each in columns],
        "rows": [[one_line(op), cells] for op, cells in rows.items()],
    }


def _blocks(report: Report) -> Iterator[str]:
    assessed = list(report.assessed())
    for start in range(0, len(assessed), _BLOCK):
        yield _packed([_detail(report, *each) for each in assessed[start : start + _BLOCK]])


def _drafts(report: Report) -> Iterator[tuple[int, str]]:
    for number, finding in enumerate(report.sweep.findings):
        for name in finding.files:
            if name.endswith("/issue.md") and (data := report.sweep.sources.read(name)):
                yield number, _packed(shown_draft(data))


def _packed(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode(), 2)).decode()


def _detail(report: Report, result: Result, assessment: Assessment) -> dict[str, Any]:
    detail = {
        "soc": result.soc,
        "seed": result.seed,
        "stage": result.stage,
        "signal": result.signal,
        "rung": result.rung,
        "seconds": result.seconds,
        "stages": {stage: round(seconds or 0, 2) for stage, seconds in result.stage_seconds.items()},
        "memory": result.peak_rss_mb,
        "partitions": result.partitions,
        "delegated": result.delegated_ops,
        "fallback": result.fallback_ops,
        "outputs": list(map(_output, sorted(result.outputs, key=lambda each: not each.problem)[:_OUTPUTS])),
        "moreOutputs": max(0, len(result.outputs) - _OUTPUTS),
        "log": result.log if result.log in report.sweep.sources else None,
        "rerun": report.rerun(result),
        "native": result.native_stack and head(result.native_stack),
        "python": result.python_stack and tail(result.python_stack),
    }
    if (result.status.fails or assessment.unexpected) and (log := report.sweep.sources.read(result.log)):
        detail["excerpt"] = log_excerpt(log, result.native_stack)
    entry = report.baseline and report.baseline.entry(result)
    texts = {
        "options": result.flow_options,
        "message": result.message,
        "hint": result.hint,
        "reason": assessment.reason,
        "notes": entry and {key: str(value) for key, value in entry.notes.items()},
        "warnings": result.warnings,
        "reasons": result.fallback_reasons,
        "places": [[node.op, node.place, node.remedy] for node in result.fallback_nodes[:_OUTPUTS]],
        "attempts": len(result.attempts) > 1
        and [
            [each.status, each.stage, each.isolation, each.signal, each.message] for each in result.attempts
        ],
        "source": result.source,
    }
    detail |= {key: _cleaned(value) for key, value in texts.items() if value}
    return {key: value for key, value in detail.items() if value}


def _output(output: Output) -> list[Any]:
    measures = [output.sqnr_db, output.required_db, output.simulation_db, output.max_error]
    return [clean(output.name), output.dtype, output.shape, *measures, output.problem, clean(output.detail)]


def _cleaned(value: Any) -> Any:
    """JSON data with its paths scrubbed. The page shows every string as text, so nothing else needs care."""
    if isinstance(value, str):
        return head(value) if "/" in value or len(value) > 1000 else value
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items()}
    return [_cleaned(item) for item in value] if isinstance(value, list | tuple) else value
