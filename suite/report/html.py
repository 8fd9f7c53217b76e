"""Writes index.html: one file that works offline, and builds its views from the data embedded in it."""

import base64
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from suite.report import answers, speed
from suite.report.accuracy import accuracy_header
from suite.report.drafts import shown_draft
from suite.report.model import Report
from suite.report.page import render_page
from suite.report.page_data import DETAILS_PER_BLOCK, view_data
from suite.report.pair_detail import pair_detail
from suite.report.text import plural, to_the_minute

_TEMPLATE = Path(__file__).parent / "templates/index.html"
_SCRIPTS = (
    "pairs.js",
    "pair.js",
    "next_step.js",
    "findings.js",
    "results.js",
    "changes.js",
    "support.js",
    "bar_chart.js",
    "charts.js",
    "report.js",
)
# zlib's low levels are much quicker than its default, and the page is only a little larger.
_COMPRESSION_LEVEL = 2


def write_html(report: Report, file: Path) -> None:
    """Write the page, with its style, its script and every result inside it."""
    pieces = render_page(
        _TEMPLATE,
        _SCRIPTS,
        view_data(report),
        report=report,
        agreement_title=answers.TITLE,
        agreement=answers.agreement_table(report.sweep.results),
        sample_lists=answers.sample_lists(report.sweep.results, most_samples=100, longest=1000),
        accuracy_header=accuracy_header(report.sweep.results),
        speed_title=speed.TITLE,
        speed_header=speed.header(report.sweep.results),
        facts=_header_facts(report),
        blocks=_detail_blocks(report),
        drafts=_drafts(report),
    )
    with file.open("w", encoding="utf-8") as page:
        page.writelines(pieces)


def _header_facts(report: Report) -> list[str]:
    """Return the phrases at the top of the page: how many cases and flows ran, where, and when."""
    results = report.sweep.results
    facts = [
        plural(len({(result.case, result.dtype) for result in results}), "case"),
        plural(len({result.flow for result in results}), "flow"),
    ]
    # A control flow runs on the CPU, so a run of control flows alone used no SoC.
    if not all(result.control for result in results):
        socs = sorted({result.soc for result in results})
        facts.append(f"{report.ran_on(simulator='HTP simulator')}: {', '.join(socs)}")
    if report.sweep.started:
        facts.append(to_the_minute(report.sweep.started))
    return facts


def _detail_blocks(report: Report) -> Iterator[str]:
    """Yield the details of all results in compressed blocks. The page unpacks one when it is needed."""
    assessed = list(report.assessed())
    for start in range(0, len(assessed), DETAILS_PER_BLOCK):
        block = assessed[start : start + DETAILS_PER_BLOCK]
        yield _packed([pair_detail(report, result, assessment) for result, assessment in block])


def _drafts(report: Report) -> Iterator[tuple[int, str]]:
    """Yield the index and the compressed draft of each finding that has a draft."""
    for index, finding in enumerate(report.sweep.findings):
        if draft := report.sweep.files.read(finding.draft):
            yield index, _packed(shown_draft(draft))


def _packed(value: Any) -> str:
    """Return JSON data as compressed base64, which `unpack` in pairs.js reads."""
    return base64.b64encode(zlib.compress(json.dumps(value).encode(), _COMPRESSION_LEVEL)).decode()
