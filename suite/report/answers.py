"""Shows how a pretrained model's answers compare with the float model's, in the terminal and every report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from suite.records.answers import AGREEMENT, TaskRecord
from suite.records.result import Result, Status
from suite.records.texts import GeneratedText
from suite.report.text import case_label, clean, plural, qualified, span

TITLE = "The task's answers against the float model's"
NAME_COLUMNS = 3
_HEADER = ("model", "flow", "task", "agreement", "simulated", "perplexity", "judged", "calibration", "size")
_MOST_ROWS = 60
_SHORT_REVISION = 12


@dataclass(frozen=True)
class AgreementTable:
    """A row for each pair that has a task. A column that no pair has a figure for is left out."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    legend: str


@dataclass(frozen=True)
class ShownSample:
    """One sample with both models' answers. Each field is clean text on one line."""

    sample: str
    float: str
    backend: str
    remark: str = ""


@dataclass(frozen=True)
class SampleList:
    """The samples of one pair that are worth reading."""

    pair: str
    summary: str
    samples: Sequence[ShownSample]
    # How many more there are than `samples` holds.
    left_out: int


def agreement_table(results: Sequence[Result]) -> AgreementTable:
    """Return the table of agreement, which has no rows if no pair of a pretrained model gave outputs."""
    judged = [(result, result.task) for result in _in_order(results) if result.task and result.metrics]
    rows = [_row(result, task) for result, task in judged[:_MOST_ROWS]]
    filled = [
        column
        for column, name in enumerate(_HEADER)
        if name == AGREEMENT or any(row[column] != "-" for row in rows)
    ]
    header = [_HEADER[column] for column in filled]
    legend = ["`agreement` is the share of the backend's answers that are the float model's."]
    if "simulated" in header:
        legend.append("`simulated` is that of the quantized model on the CPU.")
    if "calibration" in header:
        legend.append("No judged sample was used for calibration.")
    revisions = {case_label(result): task.revision for result, task in judged[:_MOST_ROWS] if task.revision}
    legend += [f"{name} is at revision {revision[:_SHORT_REVISION]}." for name, revision in revisions.items()]
    return AgreementTable(header, [[row[column] for column in filled] for row in rows], " ".join(legend))


def sample_lists(results: Sequence[Result], most_samples: int, longest: int) -> list[SampleList]:
    """Return each pair's generated texts, or else the samples that it disagrees on, cut to these limits."""
    has_one_model = len({result.case for result in results}) == 1
    lists = []
    for result in _in_order(results):
        if result.texts:
            differing = sum(text.first_difference is not None for text in result.texts)
            summary = f"{differing} of {plural(len(result.texts), 'generated text')} {_differ(differing)}"
            differing_first = sorted(result.texts, key=lambda text: text.first_difference is None)
            samples = [_shown_text(text, longest) for text in differing_first]
        elif result.task and result.task.disagreements:
            disagreements = result.task.disagreements
            summary = f"the answers differ on {plural(len(disagreements), 'sample')}"
            samples = [
                ShownSample(*(_line(text, longest) for text in (row.sample, row.float, row.backend)))
                for row in disagreements
            ]
        else:
            continue
        flow = qualified(result.flow, result)
        pair = flow if has_one_model else f"{case_label(result)}, {flow}"
        lists.append(SampleList(pair, summary, samples[:most_samples], len(samples[most_samples:])))
    return lists[:_MOST_ROWS]


def terminal_lines(results: Sequence[Result]) -> Iterator[str]:
    """Yield the first few samples of each pair, for the terminal."""
    for listed in sample_lists(results, most_samples=4, longest=200):
        yield f"{listed.pair}: {listed.summary}"
        for sample in listed.samples:
            yield f"  {sample.sample}"
            yield f"    float:   {sample.float}"
            yield f"    backend: {sample.backend}"
            if sample.remark:
                yield f"    {sample.remark}"
        if listed.left_out:
            yield f"  ... and {listed.left_out} more, in the report"


def markdown_blocks(results: Sequence[Result]) -> Iterator[str]:
    """Yield the first few samples of each pair as Markdown, in which a user's text is always a code span."""
    for listed in sample_lists(results, most_samples=5, longest=200):
        lines = []
        for sample in listed.samples:
            lines += [f"- {span(sample.sample)}", f"  - float: {span(sample.float)}"]
            lines.append(f"  - backend: {span(sample.backend)}")
            if sample.remark:
                lines.append(f"  - {span(sample.remark)}")
        if listed.left_out:
            lines.append(f"- and {listed.left_out} more")
        yield f"{span(listed.pair)}: {listed.summary}."
        yield "\n".join(lines)


def percent(share: float | None) -> str:
    """Return a share rounded down, so that it never seems to meet a bar that it misses."""
    return "-" if share is None else f"{math.floor(round(share * 1000, 6)) / 10:.1f}%"


def _in_order(results: Sequence[Result]) -> list[Result]:
    checked = (result for result in results if result.status is not Status.SKIP)
    with_answers = (result for result in checked if result.task or result.texts)
    return sorted(with_answers, key=lambda result: (result.case, result.flow, result.soc))


def _row(result: Result, task: TaskRecord) -> list[str]:
    """Return the cells for one result, in the order of `_HEADER`."""
    agreement = percent(result.metrics.get(AGREEMENT))
    if AGREEMENT in result.metrics and task.compared:
        unit = task.unit.removesuffix("s") if task.compared == 1 else task.unit
        agreement += f" of {task.compared:,} {unit}"
    perplexity = "-"
    if result.metrics.keys() >= {"perplexity", "float_perplexity"}:
        perplexity = "{perplexity:.4g} (float {float_perplexity:.4g})".format(**result.metrics)
    size = " ".join(f"{dim}={size}" for dim, size in task.sizes.items()) or "-"
    if task.padded_samples:
        size += f", {task.padded_samples} padded"
    return [
        case_label(result),
        qualified(result.flow, result),
        task.name,
        agreement,
        percent(task.simulated_agreement),
        perplexity,
        str(task.judged_samples),
        str(task.calibration_samples) if result.quantized else "-",
        size,
    ]


def _differ(count: int) -> str:
    return "differs" if count == 1 else "differ"


def _shown_text(text: GeneratedText, longest: int) -> ShownSample:
    remark = "the same text"
    if difference := text.first_difference:
        remark = (
            f"first difference at token {difference.position + 1}: "
            f"{difference.float!r} in float, {difference.backend!r} on the backend"
        )
    return ShownSample(*(_line(part, longest) for part in (text.prompt, text.float, text.backend, remark)))


def _line(text: str, longest: int) -> str:
    """Return clean text on one line. A line break is written out, since it may be all that differs."""
    line = clean(text[: longest + 1]).replace("\n", "\\n").replace("\t", "\\t").strip()
    return (line if len(line) <= longest else f"{line[: longest - 3]}...") or "(nothing)"
