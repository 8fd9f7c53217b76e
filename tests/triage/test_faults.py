"""When two failures are the same fault: against stored findings, and in a script's later runs."""

import json
import shutil
from dataclasses import replace
from itertools import repeat

import pytest

from suite.bisection.toolchains import Candidate
from suite.flows.framework import Owner
from suite.fuzz.steering import Avoidance
from suite.graph.nodes import Graph, Step
from suite.probes.reduce import Reduction
from suite.probes.scripts import ScriptRun
from suite.records.faults import STATE
from suite.records.findings import read_finding_records
from suite.records.result import Stage
from suite.triage.finding import listed
from suite.triage.group import group
from suite.triage.identity import signature
from suite.triage.merge import merged
from suite.triage.older_findings import from_signature
from suite.triage.recheck import RecheckOutcome, judge_runs, versions
from suite.triage.record import record_of
from suite.triage.root_cause import RootCause, RootKind, RootPlace
from suite.triage.rules import Attribution
from suite.triage.stored import Known
from suite.triage.stored_scripts import scripts_in
from tests.conftest import ROOT
from tests.triage.builders import FINALIZE, PACKED, altered, crash, error, members, native, traceback, wrong

FINDINGS, FIRST_RELEASE = ROOT / "reports/findings", ROOT / "tests/formats/1/run"
CONV, PAD = "aten.conv2d.default", "aten.pad.default"
ONE_ROOT = Attribution(
    Owner("qairt", ""),
    RootCause(kind=RootKind.QNN_OP, place=RootPlace(qnn_ops=("MatMul",)), evidence="A run."),
)


def member(probe, culprit="", *uses):
    """Make a failure that was reduced to these nodes."""
    (reduced,) = members((probe, culprit))
    if uses:
        steps = [Step(op=op, results=[], facts=facts) for op, facts in uses]
        reduced.reduction = Reduction(reduced.failure, Graph(steps=steps, inputs=[], outputs=[]), 1, print)
        reduced.reduction.proven = True
        reduced.reduced = replace(reduced.reduced, lines=["return f(x)"])
    return reduced


def finding(*failures):
    return replace(listed(failures), attribution=ONE_ROOT)


@pytest.fixture(params=["with faults", "as the last release stored it"])
def store(request, tmp_path):
    """Writes these failures as one finding, and reads it back."""

    def known(*failures):
        entry = record_of(finding(*failures)).stored()
        if request.param != "with faults":
            del entry["faults"], entry["script"], entry["symptoms"], entry["needs_state"]
        (tmp_path / "findings.json").write_text(json.dumps([entry]))
        return Known.load([tmp_path])

    return known


def conv(case, *facts, count=1):
    return member(wrong(case), "conv", *[(CONV, facts)] * count)


def bare_error(case, mode):
    return member(native(case, FINALIZE, "ort_qnn"), "pad", (PAD, [f"mode: {mode}"]))


SAME = {
    "a crash site": (member(crash("a", "qnn", "0x10")), member(crash("b", "ort_qnn", "0x10"))),
    "a cause": (member(native("a", "no q::Pad")), member(native("b", "no q::Pad", "ort_qnn"))),
    "other sizes": (conv("a", "rank: 4", "dtype: float32", "stride: 1"), conv("b", "dtype: float16")),
    "a bare error of one op": (bare_error("a", "reflect"), bare_error("b", "reflect")),
}
DIFFERENT = {
    "crash sites": (member(crash("a", "qnn", "0x10")), member(crash("a", "qnn", "0x20"))),
    "signals": (member(crash("a", "qnn", "0x10")), member(crash("a", "qnn", "0x10", signal="SIGSEGV"))),
    "stages": (member(native("a", "no q::Pad")), member(altered(native("a", "no q::Pad"), stage=Stage.RUN))),
    "causes": (member(native("a", "no q::Pad")), member(native("a", "no q::Tile"))),
    "raising frames": (member(error("a", "IndexError: x")), member(error("a", "IndexError: x", "call"))),
    "frameworks": (conv("a"), member(wrong("a", "ort_qnn"), "conv", (CONV, []))),
    "arguments": (conv("a"), member(wrong("b"), "conv(dilation)", (CONV, ["dilation: over 1"]))),
    "an unusual input": (conv("a", "input: unbatched"), conv("b")),
    "one op and two": (conv("a"), conv("b", count=2)),
    "two ops and one": (conv("a", count=2), conv("b")),
    "modes of a bare error": (bare_error("a", "reflect"), bare_error("b", "circular")),
    "lost state and packed integers": (member(wrong("a"), STATE), member(wrong("b", **PACKED), "sort")),
    "packed integers and lost state": (member(wrong("a", **PACKED), "sort"), member(wrong("b"), STATE)),
    "a near miss": (member(wrong("a", sqnr=37.0), "conv", (CONV, [])), conv("a")),
}


@pytest.mark.parametrize("name", SAME)
def test_a_known_fault_is_known_in_another_model(store, name):
    earlier, later = SAME[name]
    assert store(earlier).title_of([later])


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_new_fault_with_a_known_root_is_new(store, name):
    earlier, later = DIFFERENT[name]
    known = store(earlier)
    assert known.title_of([earlier]) and not known.title_of([later])


def test_every_failure_of_a_stored_finding_is_known(store):
    failures = [conv("a"), member(wrong("b", "ort_qnn"), "pad", (PAD, ["mode: reflect"]))]
    failures.append(member(error("c", "RuntimeError: QNN graph I/O does not match")))
    known = store(*failures)
    assert known.title_of(failures)
    assert not known.title_of([member(wrong("c", "ort_qnn"), "pad", (PAD, ["mode: circular"]))])


def test_a_new_fault_does_not_hide_in_a_known_one(store):
    old, new = DIFFERENT["one op and two"]
    known, (together,) = store(old), group([old, new])
    assert known.parted(together) == [[old], [new]] and not known.title_of(together)
    assert len(merged([replace(finding(old), known_as="conv"), finding(new)])) == 2


@pytest.mark.parametrize(("name", "count"), [("crash sites", 2), ("causes", 2), ("arguments", 1)])
def test_one_root_joins_only_findings_that_fail_alike(name, count):
    assert len(merged([finding(failure) for failure in DIFFERENT[name]])) == count


def test_the_first_release_knows_its_own_fault():
    export = altered(wrong("a", "ort_qnn"), stage=Stage.EXPORT, rung="ONNX model on the CPU provider")
    known, pool = Known.load([FIRST_RELEASE]), ("aten.avg_pool2d.default", [])
    assert "divisor_override" in known.title_of([member(export, "avg_pool(divisor_override)", pool)])
    assert not known.title_of([member(export, "avg_pool(ceil_mode)", pool)])


def test_each_stored_finding_keeps_its_name_and_says_how_its_script_fails():
    for entry in read_finding_records(FINDINGS / "findings.json"):
        assert from_signature(entry.signature).signature == entry.signature
    assert [script.draft.name for script in scripts_in(FINDINGS) if not script.faults] == []


def test_two_faults_of_one_op_do_not_widen_into_one_rule():
    avoidance = Avoidance()
    for failure in (
        member(wrong("a"), "pad(reflect)", (PAD, ["rank: 4", "mode: reflect"])),
        member(wrong("b"), "pad(circular)", (PAD, ["rank: 4", "mode: circular"])),
    ):
        assert not avoidance.failed("qnn", signature(failure), failure.trigger)
    assert [trigger[PAD][1] for trigger in avoidance.triggers] == ["mode: reflect", "mode: circular"]


def failed_check(message, printed=""):
    return ScriptRun(1, printed + traceback("repro.py", "<module>", message))


def raised(file, function, message):
    return ScriptRun(1, traceback(f"/env/site-packages/{file}", function, message))


def died(code, file, function):
    stack = f'Current thread 0x7f (most recent call first):\n  File "/env/site-packages/{file}", line 1 in '
    return ScriptRun(code, f"{stack}{function}\n")


PREPROCESS = "executorch/backends/qualcomm/qnn_preprocess.py"
FLOOR_DIVIDE = "executorch/backends/qualcomm/_passes/decompose_floor_divide.py"
NO_META = "AttributeError: 'int' object has no attribute 'meta'"
POOL, ADDMM, DIVIDE = "mismatch-avg-pool-4e4f80", "crash-addmm-4da0b4", "error-floor-divide-2abaee"


@pytest.mark.parametrize(
    ("name", "ran", "outcome"),
    [
        (POOL, failed_check("AssertionError: SQNR is 12.1 dB"), RecheckOutcome.PRESENT),
        (POOL, failed_check("AssertionError: SQNR is -3.0 dB"), RecheckOutcome.OTHER_FAILURE),
        # A newer script prints its SQNR as data, which then counts instead of the assertion's words.
        (POOL, failed_check("AssertionError: reworded", printed="sqnr_db=12.1\n"), RecheckOutcome.PRESENT),
        (
            POOL,
            failed_check("AssertionError: reworded", printed="sqnr_db=-3.0\n"),
            RecheckOutcome.OTHER_FAILURE,
        ),
        (POOL, raised("torch/export.py", "export", "AssertionError: no"), RecheckOutcome.OTHER_FAILURE),
        (POOL, ScriptRun(None, ""), RecheckOutcome.OTHER_FAILURE),
        (POOL, ScriptRun(0, ""), RecheckOutcome.GONE),
        (POOL, failed_check("ModuleNotFoundError: No module named 'onnx'"), None),
        (ADDMM, died(-8, PREPROCESS, "compile_func"), RecheckOutcome.PRESENT),
        (ADDMM, died(-11, PREPROCESS, "compile_func"), RecheckOutcome.OTHER_FAILURE),
        (ADDMM, died(-8, "executorch/runtime/__init__.py", "execute"), RecheckOutcome.OTHER_FAILURE),
        (ADDMM, failed_check("ValueError: output 0 is wrong"), RecheckOutcome.OTHER_FAILURE),
        (DIVIDE, raised(FLOOR_DIVIDE, "call", NO_META), RecheckOutcome.PRESENT),
        (DIVIDE, raised(FLOOR_DIVIDE, "call", "KeyError: 'val'"), RecheckOutcome.OTHER_FAILURE),
        (DIVIDE, raised(PREPROCESS, "preprocess", NO_META), RecheckOutcome.OTHER_FAILURE),
    ],
)
def test_a_recheck_tells_the_fault_from_another_failure(tmp_path, name, ran, outcome):
    shutil.copy(FINDINGS / f"{name}.md", tmp_path)
    (script,) = scripts_in(tmp_path)
    assert judge_runs(script, repeat(ran))[0] is outcome


def test_a_crash_that_comes_and_goes_is_still_there(tmp_path):
    shutil.copy(FINDINGS / f"{ADDMM}.md", tmp_path)
    runs = [ScriptRun(0, ""), ScriptRun(-11, ""), died(-8, PREPROCESS, "compile_func")]
    assert judge_runs(scripts_in(tmp_path)[0], runs)[0] is RecheckOutcome.PRESENT


@pytest.mark.parametrize(
    ("outcomes", "words"),
    [
        ("OTHER_FAILURE OTHER_FAILURE", "fails in another way in p 0, 1"),
        ("PRESENT OTHER_FAILURE", "affected since p 0 or earlier; fails in another way in p 1"),
        ("OTHER_FAILURE PRESENT", "fails in another way in p 0; affected since p 1 or earlier"),
        ("OTHER_FAILURE GONE", "fails in another way in p 0; not in p 1"),
        (
            "PRESENT OTHER_FAILURE GONE",
            "affected since p 0 or earlier; fails in another way in p 1; fixed in p 2 or earlier",
        ),
    ],
)
def test_another_failure_dates_nothing(outcomes, words):
    tried = {
        Candidate(str(number), "p"): RecheckOutcome[name] for number, name in enumerate(outcomes.split())
    }
    assert versions(tried) == words
