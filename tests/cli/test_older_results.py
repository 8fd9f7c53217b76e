"""A result that an earlier release stored has no `circumstance`, and gets one when its run is read."""

import json

import pytest

from suite.cli import main
from suite.records.result import Circumstance
from suite.records.runs import load_run
from tests.report import builders

# The messages as those releases wrote them. They must not follow any rewording of today's.
NOTHING_TO_QUANTIZE = (
    "nothing to quantize: no float tensor of this model is one that the quantizer takes, "
    "so it says nothing of 8a8w"
)
DEADLOCKED = "the process deadlocked: every thread waits for another"


def write_older_run(folder, result):
    """Store a run of one result without the key `circumstance`, as an earlier release did."""
    builders.write_run(folder, [result])
    stored = json.loads(result.to_json())
    del stored["circumstance"]
    (folder / "results.jsonl").write_text(json.dumps(stored) + "\n")
    return folder


@pytest.mark.parametrize(
    ("status", "message", "circumstance"),
    [
        ("skip", NOTHING_TO_QUANTIZE, Circumstance.NOTHING_TO_QUANTIZE),
        ("timeout", DEADLOCKED, Circumstance.DEADLOCK),
        ("skip", "this flow takes no ONNX model", None),
        ("timeout", "the process was still running after 300 s (--timeout)", None),
        ("skip", "", None),
        ("pass", "", None),
        # The words count only at the start of the message, and only with their own status.
        ("skip", f"the case says: {NOTHING_TO_QUANTIZE}", None),
        ("skip", DEADLOCKED, None),
        ("timeout", NOTHING_TO_QUANTIZE, None),
        ("error", DEADLOCKED, None),
    ],
)
def test_an_older_result_gains_its_circumstance_and_nothing_else(tmp_path, status, message, circumstance):
    older = write_older_run(tmp_path / "older", builders.result(status=status, message=message))
    current = builders.write_run(
        tmp_path / "current", [builders.result(status=status, message=message, circumstance=circumstance)]
    )
    stored_line = (older / "results.jsonl").read_text()

    (result,) = load_run(older).results
    assert result.circumstance is circumstance
    assert [result] == load_run(current).results
    assert (older / "results.jsonl").read_text() == stored_line


@pytest.mark.parametrize(
    ("status", "message", "circumstance"),
    [
        ("skip", NOTHING_TO_QUANTIZE, None),
        ("timeout", DEADLOCKED, None),
        ("timeout", "any other wording", Circumstance.DEADLOCK),
    ],
)
def test_a_stored_circumstance_stands_whatever_the_message_says(tmp_path, status, message, circumstance):
    builders.write_run(tmp_path, [builders.result(status=status, message=message, circumstance=circumstance)])
    (result,) = load_run(tmp_path).results
    assert result.circumstance is circumstance


def test_a_merge_keeps_the_circumstance_of_an_older_result(tmp_path):
    """The merged line has the key, so a circumstance that was not filled in by then would be lost."""
    older = write_older_run(tmp_path / "older", builders.result(status="timeout", message=DEADLOCKED))
    assert main(["report", str(older), "--out", str(tmp_path / "merged")]) == 1
    (result,) = load_run(tmp_path / "merged").results
    assert result.circumstance is Circumstance.DEADLOCK
