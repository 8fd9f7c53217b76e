"""The table of rules gives an owner and a root together, and every root names its experiment."""

from dataclasses import replace

import pytest

from suite.records.inspection import Inspection, PassChange, QnnOp, Root
from suite.records.result import Stage
from suite.triage.comparisons import FlowRole
from suite.triage.evidence import RootEvidence
from suite.triage.notes import NOTES
from suite.triage.root_cause import RootExperiment, root_sentence
from suite.triage.rules import attribute
from tests.conftest import ROOT
from tests.triage.builders import PACKED, crash, culprit, native, pair_run, wrong


def graph(mode="0", gives="float16[4]"):
    op = QnnOp(type="Pad", params={"mode": mode}, inputs=["float16[2]"], outputs=[gives], builder="pad.py")
    return Inspection(qnn=[op])


def evidence(run, inspection=None, **fields):
    return RootEvidence(failing_run=run, inspection=inspection or graph(), culprit=culprit("pad"), **fields)


def through_onnx_runtime(run, inspection):
    return {FlowRole.OTHER_FRAMEWORK: replace(run, inspection=inspection)}


SPOILT = PassChange(root=Root("the pass `Fuse`", "torchao", whole=True), stage=Stage.LOWER, kind="values")
RIGHT_WITH_ANOTHER_MODE = through_onnx_runtime(pair_run("a", "ort_qnn", "pass"), graph(mode="1"))
WRONG_ALIKE = through_onnx_runtime(wrong("a", "ort_qnn"), graph())


@pytest.mark.parametrize(
    ("given", "owner", "root", "experiment"),
    [
        (
            evidence(wrong("a"), replace(graph(), changes=[SPOILT]), comparisons=WRONG_ALIKE),
            "torchao",
            "the pass `Fuse`",
            RootExperiment.WATCHED_PASSES,
        ),
        (
            evidence(wrong("a"), comparisons=RIGHT_WITH_ANOTHER_MODE),
            "executorch",
            "the builder in `pad.py`, in the `mode` that it gives QNN",
            RootExperiment.OTHER_FRAMEWORK,
        ),
        (
            evidence(wrong("a"), comparisons=WRONG_ALIKE),
            "qairt",
            "QNN's `Pad`, which computes a wrong answer",
            RootExperiment.OTHER_FRAMEWORK,
        ),
        (
            evidence(wrong("a"), ignored_argument="value"),
            "executorch",
            "the builder in `pad.py`, which ignores `value`",
            RootExperiment.DROPPED_ARGUMENT,
        ),
        (
            evidence(wrong("a", "qnn_8a8w"), graph(gives="uq8[4]")),
            "executorch",
            "ExecuTorch's quantizer, which leaves a part of `pad` in float",
            RootExperiment.QNN_GRAPH,
        ),
        (
            evidence(crash("a", "qnn", "0x10")),
            "qairt",
            "QNN's `Pad`, which dies of SIGFPE",
            RootExperiment.STACK,
        ),
        (
            evidence(native("a", "bad scale", "qnn_8a8w")),
            "executorch",
            "ExecuTorch's quantizer, for `pad`",
            RootExperiment.RESULT,
        ),
        (
            RootEvidence(failing_run=wrong("a", "ort_qnn", **PACKED)),
            "onnxruntime-qnn",
            "ONNX Runtime's declaration of an int64 output that QNN writes as int32",
            RootExperiment.RESULT,
        ),
    ],
)
def test_the_first_rule_that_fits_names_the_owner_and_the_root(given, owner, root, experiment):
    attribution = attribute(given)
    assert (attribution.owner.name, root_sentence(attribution.root)) == (owner, root)
    assert attribution.root.experiment is experiment


def test_a_wrong_answer_that_no_experiment_explains_has_no_root():
    attribution = attribute(evidence(wrong("a")))
    assert (attribution.owner.name, attribution.root) == ("unknown", None)


def test_each_note_is_on_a_stored_finding():
    assert [note for note in NOTES if not (ROOT / f"reports/findings/{note.finding}.md").is_file()] == []
