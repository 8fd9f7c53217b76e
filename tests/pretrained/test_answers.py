"""What --require makes of agreement, and how the terminal and the reports show it."""

import io
from types import SimpleNamespace

import pytest
import torch
from rich.console import Console

from suite.pair.evidence import Evidence
from suite.pair.requirements import with_accuracy
from suite.plugin.summary import show_details
from suite.records.answers import Disagreement, TaskRecord
from suite.records.error_model import ErrorModel
from suite.records.recipe import AppliedRecipe
from suite.records.result import Accuracy, Output
from suite.records.runs import load_run
from suite.records.texts import GeneratedText, TokenDifference
from tests.pretrained import tiny_models as tiny
from tests.report.builders import command, result, write_run

MARKUP = "<script>alert(1)</script> | `@all` \x1b[31m[bold]"


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tiny.bert(tmp_path_factory.mktemp("tagger"), "BertForTokenClassification", num_labels=8)
    subject, _ = tiny.loaded(folder, dims={"sequence": 48, "samples": 2})
    subject.export()
    return subject


def outcome(subject, backend, simulation=None, required=None):
    """Judge a backend that changes each call's right logits. It is quantized if there is a simulation."""

    def changed_by(change):
        return lambda calls: [
            [change(logits, call[-1].bool()[..., None])]
            for call, (logits,) in zip(calls, subject.run(calls), strict=True)
        ]

    evidence = Evidence(subject, subject.run(subject.calls), "8a8w" if simulation else "fp16", ErrorModel())
    if simulation:
        evidence.add_simulation(changed_by(simulation), quantized=True)
    job = SimpleNamespace(
        evidence=evidence,
        subject=subject,
        recipe=AppliedRecipe(),
        warn=print,
        is_model_file=False,
        mutated_buffers=(),
    )
    outputs = changed_by(backend)(subject.calls)
    return with_accuracy(evidence.judge(outputs), job, outputs, required or {})


def test_wrong_values_in_the_padding_are_no_alarm(tagger):
    fields = outcome(tagger, lambda logits, is_real: torch.where(is_real, logits, torch.nan))
    assert (
        fields["status"] == "pass" and fields["metrics"]["agreement"] == 1 and fields["metrics"]["sqnr"] > 100
    )


def test_right_values_in_the_padding_hide_no_fault(tagger):
    fields = outcome(tagger, lambda logits, is_real: torch.where(is_real, -logits, logits))
    assert fields["status"] == "mismatch" and fields["metrics"]["cosine"] == pytest.approx(-1)
    assert fields["metrics"]["agreement"] == 0 and len(fields["task"].disagreements) == 2


def test_a_missed_agreement_is_blamed_on_the_stage_that_lost_it(tagger):
    def coarse(logits, _):
        return (logits / 2).round() * 2

    def fine(logits, _):
        return logits * 1.001

    by_quantizer = outcome(tagger, coarse, coarse, {"agreement": 1})
    assert (by_quantizer["stage"], by_quantizer["missed"]) == ("quantize", ["agreement"])
    assert by_quantizer["task"].simulated_agreement == by_quantizer["metrics"]["agreement"] < 1
    by_backend = outcome(tagger, coarse, fine, {"agreement": 1})
    assert by_backend["stage"] == "run" and by_backend["task"].simulated_agreement == 1
    assert outcome(tagger, fine, fine, {"agreement": 1})["status"] == "pass"


def test_a_met_agreement_does_not_excuse_wrong_values(tagger):
    fields = outcome(tagger, lambda logits, _: logits * 2, required={"agreement": 1})
    assert fields["metrics"]["agreement"] == 1 and fields["status"] == "mismatch"


@pytest.mark.parametrize(
    ("labels", "bar", "status"),
    [
        ([0, 1], 1, "pass"),
        ([0, 0], 1, "inconclusive"),
        ([0], 1, "inconclusive"),
        ([0, 1], 0.5, "inconclusive"),
    ],
)
def test_agreement_that_a_constant_model_reaches_settles_nothing(tmp_path, labels, bar, status):
    subject, _ = tiny.loaded(tiny.bert(tmp_path), dims={"samples": len(labels)})
    right = [[4 * torch.eye(2)[[label]]] for label in labels]
    # Both have lost the signal. The first keeps each label, and the second has collapsed to one.
    faint, collapsed = [[logits / 8] for (logits,) in right], [[right[0][0] / 8]] * len(labels)
    outputs = faint if status == "pass" else collapsed
    evidence = Evidence(subject, right, "8a8w", ErrorModel())
    evidence.add_simulation(lambda _: outputs, quantized=True)
    job = SimpleNamespace(
        evidence=evidence, subject=subject, warn=print, is_model_file=False, mutated_buffers=()
    )
    verdict = evidence.judge(outputs)
    fields = with_accuracy(verdict, job, outputs, {"agreement": bar})
    assert verdict.status == "inconclusive" and fields["status"] == status
    assert ("always gives one answer" in fields["message"]) == (status == "inconclusive")


def measured(name, shape, **fields):
    figures = {"sqnr": 30.0, "cosine": 0.999, "top1": 1.0}
    usual = {"target": "model.onnx", "metrics": figures, "accuracy": [Accuracy(name=name, backend=figures)]}
    return result(outputs=[Output(name, shape, "float32", 30.0)], **usual | fields)


def shown(folder, *results):
    """Return what the terminal, summary.md and index.html show of some results."""
    run = load_run(write_run(folder / "run", results))
    console = Console(file=io.StringIO(), width=300, markup=False)
    show_details(console, run, run.results, [])
    command("report", run.path, "--out", folder / "report")
    pages = [(folder / "report" / name).read_text() for name in ("summary.md", "index.html")]
    return console.file.getvalue(), *pages


def test_both_answers_and_both_texts_are_shown_as_text(tmp_path):
    wrong = Disagreement(sample=MARKUP, float="POSITIVE (51%)", backend="NEGATIVE (52%)")
    task = TaskRecord(
        name="labels", judged_samples=3, calibration_samples=7, compared=3, disagreements=[wrong]
    )
    labels = measured("logits", (1, 2), task=task, quantized=True, metrics={"agreement": 2 / 3})
    difference = TokenDifference(position=1, float=" cat", backend=" dog")
    text = GeneratedText(
        prompt="Once upon", float=" a cat\nsat", backend=" a dog", first_difference=difference
    )
    figures = {"agreement": 0.5, "perplexity": 14.25, "float_perplexity": 12.5}
    writer = measured(
        "logits", (1, 9), flow="ort_qnn", task=TaskRecord(name="generation"), texts=[text], metrics=figures
    )
    terminal, markdown, page = shown(tmp_path, labels, writer)
    expected = ["66.6% of 3 samples", "POSITIVE (51%)", "NEGATIVE (52%)", "Once upon", "a cat\\nsat", "a dog"]
    for view in (terminal, markdown, page):
        assert [part for part in [*expected, "at token 2", "14.25 (float 12.5)"] if part not in view] == []
        assert "\x1b" not in view
    assert "Answers change in 2 of 2 pairs: 50.0% agreement" in markdown.splitlines()[0]
    assert "<script>alert" not in page and "- `` <script>alert(1)" in markdown


def test_a_cache_for_each_layer_does_not_flood_the_table(tmp_path):
    names = ["logits", *(f"key[{layer}]" for layer in range(30))]
    rows = [Accuracy(name=name, backend={"sqnr": 60.0 - place}) for place, name in enumerate(names)]
    terminal, _, _ = shown(
        tmp_path, measured("logits", (1, 9), task=TaskRecord(name="generation"), accuracy=rows)
    )
    assert [name for name in names if name in terminal] == ["logits", "key[27]", "key[28]", "key[29]"]


@pytest.mark.parametrize(
    ("name", "shape", "fields", "has_top1"),
    [
        ("output", (1, 1000), {}, True),
        ("logits", (1, 16, 9), {}, True),
        ("output", (1, 3, 8, 8), {}, False),
        ("sentence_embedding", (1, 384), {}, False),
        ("output", (4, 8), {"target": "ops"}, False),
        ("logits", (1, 2), {"task": TaskRecord(name="labels")}, False),
        ("output", (1, 3, 8, 8), {"require": {"top1": 0.9}}, True),
    ],
)
def test_top1_is_shown_only_where_it_means_something(name, shape, fields, has_top1, tmp_path):
    for view in shown(tmp_path, measured(name, shape, **fields)):
        assert ("top-1" in view.lower()) == has_top1 and "0.99900" in view
