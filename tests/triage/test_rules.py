"""The table of rules gives an owner, and a root only where an experiment shows one."""

from dataclasses import replace

import pytest

from suite.graph.nodes import Cut, Trait
from suite.records.inspection import Inspection, OptionalPart, PartKind, PassChange, QnnOp, Root
from suite.records.result import Stage
from suite.triage import shared_causes
from suite.triage.comparisons import FlowRole
from suite.triage.evidence import RootEvidence
from suite.triage.leave_out import with_parts_left_out
from suite.triage.nearest import ModelChange, NearestPass
from suite.triage.notes import NOTES
from suite.triage.root_cause import root_sentence
from suite.triage.ruled_out import ruled_out
from suite.triage.rules import attribute
from tests.conftest import ROOT
from tests.triage.builders import PACKED, altered, crash, culprit, error, native, pair_run, traceback, wrong


def graph(mode="0", takes="float16[2]", gives="float16[4]"):
    op = QnnOp(type="Pad", params={"mode": mode}, inputs=[takes], outputs=[gives], builder="pad.py")
    return Inspection(qnn=[op])


def evidence(run, inspection=None, **fields):
    return RootEvidence(failing_run=run, inspection=inspection or graph(), culprit=culprit("pad"), **fields)


def with_graph(status, inspection, flow="qnn", **fields):
    return replace(pair_run("a", flow, status, **fields), inspection=inspection)


def through_onnx_runtime(run, inspection):
    return {FlowRole.OTHER_FRAMEWORK: replace(run, inspection=inspection)}


def change(trigger, trait=None):
    return ModelChange(cut=Cut((0,)), trigger=trigger, replacement="something else", trait=trait)


def passing(trigger, inspection, trait=None):
    return NearestPass(change(trigger, trait), with_graph("pass", inspection))


def part(name, kind=PartKind.PASS, **fields):
    return OptionalPart(name, kind, Root(f"the {kind} `{name}`", "executorch", whole=True), **fields)


def raised_in_builder():
    file = "/env/site-packages/executorch/backends/qualcomm/builders/op_pad.py"
    return altered(error("a", "IndexError: x"), python_stack=traceback(file, "define_node", "IndexError: x"))


SPOILT = PassChange(root=Root("the pass `Fuse`", "torchao", whole=True), stage=Stage.LOWER, kind="values")
RIGHT = pair_run("a", "ort_qnn", "pass")
WRONG_ALIKE = through_onnx_runtime(wrong("a", "ort_qnn"), graph())
WATCHED = Inspection(passes={"Fuse": False})
HALF_QUANTIZED = graph(gives="uq8[4]")

PROVEN = {
    "the pass `Fuse`": (
        "torchao",
        evidence(wrong("a"), replace(graph(), changes=[SPOILT]), comparisons=WRONG_ALIKE),
    ),
    "the `mode` that the builder in `pad.py` gives QNN's `Pad`": (
        "executorch",
        evidence(wrong("a"), comparisons=through_onnx_runtime(RIGHT, graph(mode="1"))),
    ),
    "`value`, which the builder in `pad.py` leaves out of QNN's `Pad`": (
        "executorch",
        evidence(wrong("a"), ignored_argument="value"),
    ),
    "the order of a tensor in memory": (
        "executorch",
        evidence(wrong("a"), nearest_pass=passing("a permuted tensor", graph(), Trait.PERMUTED)),
    ),
    "QNN's `Pad`, which is wrong with `mode=0`": (
        "qairt",
        evidence(wrong("a"), comparisons=WRONG_ALIKE, nearest_pass=passing("a mode", graph(mode="1"))),
    ),
    "QNN's `Pad`, which dies of SIGFPE with an empty tensor": (
        "qairt",
        evidence(crash("a", "qnn", "0x10"), nearest_pass=passing("an empty tensor", graph())),
    ),
    "ExecuTorch's quantization, which leaves one side": (
        "executorch",
        evidence(wrong("a", "qnn_8a8w"), HALF_QUANTIZED, comparisons=through_onnx_runtime(RIGHT, graph())),
    ),
    "the `Cast` to int64 that ExecuTorch leaves out": (
        "executorch",
        evidence(wrong("a", **PACKED), comparisons=through_onnx_runtime(RIGHT, graph(gives="int64[4]"))),
    ),
    "the builder in `executorch/backends/qualcomm/builders/op_pad.py`, whose `define_node` raises": (
        "executorch",
        evidence(raised_in_builder(), WATCHED, nodes=1),
    ),
}
UNPROVEN = {
    "no comparison": ("unknown", evidence(wrong("a"), graph(mode="2"))),
    "one wrong answer under no condition": ("qairt", evidence(wrong("a"), comparisons=WRONG_ALIKE)),
    "a crash under no condition": ("qairt", evidence(crash("a", "qnn", "0x10"))),
    "equal graphs, of which one is right": (
        "executorch",
        evidence(wrong("a"), comparisons=through_onnx_runtime(RIGHT, graph())),
    ),
    "a note": ("executorch", evidence(native("a", "bad scale", "qnn_8a8w"))),
    "a message": ("executorch", evidence(error("a", "QNN graph I/O does not match"))),
    "a builder after another op": ("executorch", evidence(raised_in_builder(), WATCHED, nodes=2)),
    "a pass that raises on a spoilt graph": (
        "executorch",
        evidence(error("a", "KeyError: x"), Inspection(changes=[SPOILT], unfinished=part("Later").root)),
    ),
}


@pytest.mark.parametrize("root", PROVEN)
def test_an_experiment_gives_a_root_with_its_evidence(root):
    owner, given = PROVEN[root]
    attribution = attribute(given)
    assert attribution.owner.name == owner
    assert root_sentence(attribution.root).startswith(root) and attribution.root.evidence


@pytest.mark.parametrize("name", UNPROVEN)
def test_without_an_experiment_there_is_an_owner_and_no_root(name):
    owner, given = UNPROVEN[name]
    attribution = attribute(given)
    assert (attribution.owner.name, attribution.root) == (owner, None)


QUANTIZED = graph(takes="uq8[2]", gives="uq8[4]")
OBSERVER, ANNOTATOR = part("Odd", PartKind.OBSERVER), part("Pad.annotate", PartKind.ANNOTATOR)
ON_CPU = with_graph("fallback", Inspection(), fallback_ops={"pad": 1})


@pytest.mark.parametrize(
    ("parts", "runs", "blamed"),
    [
        (
            [ANNOTATOR, OBSERVER],
            dict.fromkeys(["Odd", "Pad.annotate"], with_graph("pass", QUANTIZED)),
            OBSERVER,
        ),
        ([ANNOTATOR, OBSERVER], {"Pad.annotate": with_graph("pass", QUANTIZED)}, ANNOTATOR),
        # Each of these only avoids the fault: in float, on the CPU, or without an op that was right.
        ([ANNOTATOR], {"Pad.annotate": with_graph("pass", graph())}, None),
        ([part("Decompose")], {"Decompose": ON_CPU}, None),
        ([part("Decompose", kept_answer=True)], {"Decompose": with_graph("pass", QUANTIZED)}, None),
    ],
)
def test_a_part_is_blamed_only_if_the_same_work_is_right_without_it(parts, runs, blamed):
    failing = wrong("a", "qnn_8a8w")
    inspection = replace(QUANTIZED, optional_parts={listed.name: listed for listed in parts})
    outcome = with_parts_left_out(
        evidence(failing, inspection), lambda left_out: runs.get(left_out.name, failing)
    )
    assert outcome.faulty_part == blamed


def test_what_was_ruled_out_names_each_experiment():
    given = evidence(
        wrong("a"),
        Inspection(optional_parts={"Sound": part("Sound", kept_answer=True)}),
        comparisons={FlowRole.CONTROL: pair_run("a", "portable", "pass"), FlowRole.OTHER_FRAMEWORK: RIGHT},
        innocent_parts=[OBSERVER],
        failed_changes=[change("`eps=0.5`")],
    )
    named = ["without QNN", "`Sound`", "`Odd`", "`eps=0.5`", "ONNX Runtime in fp16"]
    assert all(words in sentence for words, sentence in zip(named, ruled_out(given), strict=True))


def test_a_model_that_fails_at_rank_four_too_does_not_share_the_cause_of_rank_five():
    no_kernel = native("a", "Op creation failure (q::Sign)")
    given = evidence(no_kernel, graph(takes="float16[1,2,2,2,2]"), has_unusual_rank=True)
    assert attribute(given).shared_cause == shared_causes.RANK_FIVE
    assert not attribute(replace(given, failed_changes=[change("rank-5 input", Trait.RANK)])).shared_cause


def test_each_note_is_on_a_stored_finding():
    assert [note for note in NOTES if not (ROOT / f"reports/findings/{note.finding}.md").is_file()] == []


def test_a_pass_that_raises_here_and_is_wrong_there_has_two_faults():
    raising = Inspection(unfinished=SPOILT.root)
    attributions = [
        attribute(evidence(wrong("a"), replace(graph(), changes=[SPOILT]))),
        attribute(evidence(wrong("b"), replace(graph(), changes=[SPOILT]))),
        attribute(evidence(error("c", "KeyError: x"), raising)),
        attribute(evidence(error("d", "ZeroDivisionError: y"), raising)),
    ]
    assert {root_sentence(attribution.root) for attribution in attributions} == {"the pass `Fuse`"}
    first, second, third, fourth = (attribution.likeness for attribution in attributions)
    assert first == second and len({first, third, fourth}) == 3


def beside(op_type, inspection, takes="float16[4]", gives="float16[4]"):
    return Inspection(qnn=[*inspection.qnn, QnnOp(type=op_type, inputs=[takes], outputs=[gives])])


@pytest.mark.parametrize(
    ("failing", "nearest"),
    [
        (beside("Relu", graph()), passing("a mode", beside("Relu", graph(mode="1")))),
        (beside("Cast", graph(), "int32[4]", "int64[4]"), passing("int64 input", graph())),
        (graph(), NearestPass(replace(change("`scale=3`"), argument="scale"), with_graph("pass", graph()))),
    ],
    ids=["among other ops", "a cast goes too", "the argument sets no parameter"],
)
def test_a_qnn_op_is_no_root_where_the_nearest_pass_does_not_single_it_out(failing, nearest):
    attribution = attribute(evidence(crash("a", "qnn", "0x10"), failing, nearest_pass=nearest))
    assert (attribution.owner.name, attribution.root) == ("qairt", None)


def test_two_different_wrong_answers_of_quantized_ops_do_not_blame_qairt():
    def owner(other_run):
        comparisons = through_onnx_runtime(other_run, QUANTIZED)
        return attribute(evidence(wrong("a", "qnn_8a8w"), QUANTIZED, comparisons=comparisons)).owner.name

    assert owner(wrong("a", "ort_qnn_8a8w")) == "qairt"
    assert owner(wrong("a", "ort_qnn_8a8w", sqnr=9.0, off_by=0.2)) != "qairt"
