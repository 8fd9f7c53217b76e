"""Puts a result into the command's own words, as plain text and as HTML."""

import io
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from suite.api.results import Shown
from suite.plugin.summary import printable, show_details, styled
from suite.records.result import Result
from suite.records.runs import Run
from suite.report.accuracy import doubts
from suite.report.text import plural

# No colour is set here, so that the text follows the notebook's light or dark theme.
_HTML = '<pre style="white-space: pre-wrap; line-height: 1.35">{code}</pre>'


def shown_check(run: Run, result: Result, folder: Path, last_lines: Sequence[str]) -> Shown:
    """Show a result as the summary of a run does, with the places of its log and its report."""
    console = _console_with_heading(result)
    if result.message:
        console.print(printable(result.message))
    show_details(console, run, [result], [result])
    if doubt := doubts([result]):
        console.print(f"\n{doubt}.", style="bold yellow")
    files = [f"report: {folder / 'index.html'}"]
    if result.status.fails and result.log:
        files.append(f"log:    {folder / result.log}")
    return _finished(console, ["", *files, *last_lines])


def shown_lines(result: Result, lines: Sequence[str]) -> Shown:
    """Show a result by the lines that `explain` or `tune` prints."""
    return _finished(_console_with_heading(result), ["", *lines])


def _console_with_heading(result: Result) -> Console:
    """Start a text with a line such as "crash at run: Net in qnn, for SM8650"."""
    console = Console(
        file=io.StringIO(),
        record=True,
        force_jupyter=False,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
    )
    outcome = f"{result.status} at {result.stage}" if result.status.fails and result.stage else result.status
    pair = f": {result.case} in {result.flow}"
    if not result.control:
        pair += f", for {result.soc}"
    if result.outputs:
        pair += f", on {plural(result.calls, 'call')}"
    if result.on_device:
        pair += " (the outputs came from a device)"
    elif result.partitions and result.outputs and not result.control:
        pair += " (QNN ran on the HTP simulator)"
    console.print(Text.assemble(styled(result.status, str(outcome)), printable(pair)))
    return console


def _finished(console: Console, last_lines: Sequence[str]) -> Shown:
    for line in last_lines:
        console.print(printable(line))
    text = console.export_text(clear=False).rstrip()
    return Shown(text, console.export_html(inline_styles=True, code_format=_HTML))
