"""The rules that read QNN graphs tell the bridge from QAIRT, and say which failures are one fault."""

from dataclasses import replace

import pytest

from suite.graph.nodes import Cut, Trait
from suite.graph.variations import Variation, VariationKind
from suite.records.inspection import Inspection, PartKind, QnnOp, Root
from suite.records.result import Stage
from suite.triage import shared_causes
from suite.triage.comparisons import FlowRole
from suite.triage.evidence import ArgumentProof, RootEvidence
from suite.triage.ignored_arguments import proof_from
from suite.triage.leave_out import with_parts_left_out
from suite.triage.nearest import LATER_OUTPUTS, ModelChange, NearestPass
from suite.triage.root_cause import root_sentence
from suite.triage.rules import attribute
from tests.triage.builders import altered, crash, culprit, error, native, pair_run, wrong
from tests.triage.test_rules import part

FLOAT, BYTES, INTS = "float32[2,3]", "uq8[2,3]", "int32[2,3]"
NO_KERNEL = "Op creation failure, op id=0x1 (q::some_op.fp16)"


def op(*inputs, kind="SomeOp", gives=None, scales=(), **params):
    return QnnOp(
        type=kind,
        params=params,
        inputs=inputs,
        outputs=[gives or inputs[0]],
        builder="b.py",
        input_scales=scales,
        output_scales=scales[:1],
    )


def ran(run, *ops):
    return replace(run, inspection=Inspection(qnn=list(ops)))


def right(flow, *ops):
    return ran(pair_run("a", flow, "pass"), *ops)


def mended(*ops, trigger="a trigger", **fields):
    change = ModelChange(cut=Cut((0,)), trigger=trigger, replacement="another", **fields)
    return NearestPass(change, right("qnn", *ops))


def evidence(run, *ops, other=None, precision=None, **fields):
    runs = {FlowRole.OTHER_FRAMEWORK: other, FlowRole.QUANTIZED: precision}
    comparisons = {role: compared for role, compared in runs.items() if compared}
    return RootEvidence(
        failing_run=run, inspection=Inspection(qnn=list(ops)), comparisons=comparisons, **fields
    )


WRONG, WRONG_QUANTIZED = wrong("a"), wrong("a", "qnn_8a8w")
OTHER_OPS = right("ort_qnn", op(FLOAT, kind="Other"))
TO_BOOL = op(INTS, kind="Cast", gives="bool[2,3]")

# Each has the owner and the start of the root, which is empty where there must be none.
CASES = {
    "right in another precision, though the other framework avoids the op": (
        "qairt",
        "QNN's `SomeOp`, which is wrong in fp16 with `mode=3`",
        evidence(
            WRONG,
            op(FLOAT, mode="3"),
            other=OTHER_OPS,
            precision=right("qnn_16a8w", op("uq16[2,3]", mode="3")),
            nearest_pass=mended(op(FLOAT)),
        ),
    ),
    "an argument that is passed on unchanged": (
        "qairt",
        "QNN's `SomeOp`, which is wrong with `amount=[[2,2],[2,2]]`",
        evidence(
            WRONG,
            op(FLOAT, amount="[[2,2],[2,2]]"),
            nearest_pass=mended(op(FLOAT), argument="p", value=[2, 2]),
        ),
    ),
    "a parameter that the bridge has worked out": (
        "unknown",
        "",
        evidence(WRONG, op(FLOAT, size="[3,3]"), nearest_pass=mended(op(FLOAT), argument="p", value=[4, 4])),
    ),
    "wrong in two precisions": (
        "executorch",
        "",
        evidence(WRONG, op(FLOAT, size="3"), precision=ran(wrong("a", "qnn_16a8w"), op(BYTES, size="3"))),
    ),
    "integers, whose kernels are the same in two precisions": (
        "unknown",
        "",
        evidence(
            WRONG,
            op(INTS),
            op(INTS, kind="Other"),
            precision=ran(wrong("a", "qnn_16a8w"), op(INTS), op(INTS, kind="Other")),
        ),
    ),
    "a cast that is wrong on its own": (
        "qairt",
        "QNN's `Cast` from int32 to bool, which is wrong with a trigger",
        evidence(
            WRONG,
            TO_BOOL,
            op("bool[2,3]"),
            isolated_inspection=Inspection(qnn=[TO_BOOL]),
            nearest_pass=mended(TO_BOOL, op("bool[2,3]")),
        ),
    ),
    "HTP cannot compile what it accepted, and names the op": (
        "qairt",
        "QNN's `SomeOp`, which fails to compile with a trigger",
        evidence(
            native("a", NO_KERNEL),
            op(FLOAT, kind="First"),
            op(FLOAT),
            other=OTHER_OPS,
            nearest_pass=mended(op(FLOAT, kind="First"), op(FLOAT)),
        ),
    ),
    "a pass that only avoids the op": (
        "qairt",
        "",
        evidence(native("a", NO_KERNEL), op(FLOAT), nearest_pass=mended(op(FLOAT, kind="Other"))),
    ),
    "an error before there is a graph": ("executorch", "", evidence(native("a", "no"), was_inspected=True)),
    "a negative number in an unsigned parameter": (
        "executorch",
        "the negative number that the builder in `b.py` puts in the unsigned `amount`",
        evidence(native("a", "no"), op(FLOAT, amount="[4.29497e+09,1]"), nearest_pass=mended(op(FLOAT))),
    ),
    "a flaw that a right graph has too": (
        "qairt",
        "QNN's `SomeOp`, which fails to compile",
        evidence(native("a", "no"), op(FLOAT, axes="[]"), nearest_pass=mended(op(FLOAT, axes="[]"))),
    ),
    "a flaw with no right graph beside it": (
        "executorch",
        "",
        evidence(native("a", "no"), op(FLOAT, axes="[]")),
    ),
    "a cast of a quantized tensor": (
        "executorch",
        "the quantized tensor on which the builder in `b.py` uses QNN's `Cast`",
        evidence(WRONG_QUANTIZED, op(BYTES, kind="Cast", gives=INTS), other=OTHER_OPS),
    ),
    "an op that widens its integers": (
        "executorch",
        "the int64 output",
        evidence(native("a", "no"), op(INTS, gives="int64[2,3]"), other=OTHER_OPS),
    ),
    "a missing input": (
        "executorch",
        "input 1 of QNN's `SomeOp`",
        evidence(WRONG, op(FLOAT), other=right("ort_qnn", op(FLOAT, "float32[3]"))),
    ),
    "a weight of another shape": (
        "executorch",
        "the shape that the builder in `b.py` gives input 1",
        evidence(WRONG, op(FLOAT, "float32[2]"), other=right("ort_qnn", op(FLOAT, "float32[2,1]"))),
    ),
    "scales that the other framework shares": (
        "executorch",
        "the scales that",
        evidence(
            WRONG_QUANTIZED,
            op(BYTES, BYTES, scales=["a", "b"]),
            other=right("ort_qnn_8a8w", op(BYTES, BYTES, scales=["c", "c"])),
        ),
    ),
    "an argument that ends in a quantized constant": (
        "executorch",
        "",
        evidence(
            WRONG_QUANTIZED,
            op(BYTES),
            precision=right("qnn", op(FLOAT)),
            nearest_pass=mended(op(BYTES), argument="value"),
        ),
    ),
    "an output that the builder lacks": (
        "executorch",
        "the op's later outputs, for which the builder in `b.py`",
        evidence(
            crash("a", "qnn", "0x10", "PyQnn.so"), nearest_pass=mended(op(FLOAT), trigger=LATER_OUTPUTS)
        ),
    ),
    "a corrupt heap with a graph that is right elsewhere": (
        "executorch",
        "",
        evidence(crash("a", "qnn", "0x10"), op(FLOAT), corrupts_heap=True, other=right("ort_qnn", op(FLOAT))),
    ),
    "an ONNX op's ignored argument": (
        "onnxruntime-qnn",
        "`scales`, which ONNX Runtime's builder for `Op` leaves out",
        evidence(
            wrong("a", "ort_qnn"),
            op(FLOAT),
            ignored_argument="scales",
            culprit=culprit("Op"),
            culprit_is_onnx=True,
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_owner_and_the_root(name):
    owner, root, given = CASES[name]
    attribution = attribute(given)
    sentence = root_sentence(attribution.root)
    assert attribution.owner.name == owner
    assert sentence.startswith(root) and bool(sentence) == bool(root), sentence


def one_parameter(name, value):
    nearest = mended(op(FLOAT), argument="p", value=value)
    return attribute(evidence(WRONG, op(FLOAT, **{name: str(value)}), nearest_pass=nearest))


def test_faults_of_qairt_are_alike_if_one_parameter_of_one_op_is_to_blame():
    assert one_parameter("amount", 2).likeness == one_parameter("amount", 3).likeness != ""
    assert one_parameter("amount", 2).likeness != one_parameter("stride", 2).likeness


def test_errors_of_qairt_are_alike_only_with_one_cause_and_the_same_ops():
    def likeness(message, *kinds):
        return attribute(evidence(native("a", message), *(op(FLOAT, kind=kind) for kind in kinds))).likeness

    assert likeness("no", "A", "B") == likeness("no", "B", "A", "A") != ""
    assert likeness("no", "A", "B") not in (likeness("no", "A"), likeness("never", "A", "B"))


def test_a_note_gives_way_to_a_variation_that_refutes_it():
    given = evidence(WRONG, TO_BOOL, op("bool[2,3]", FLOAT))
    absolute = Cut((0,), variation=Variation(VariationKind.NOT_NEGATIVE))
    refuted = replace(given, failed_changes=[ModelChange(cut=absolute, trigger="", replacement="")])
    assert (attribute(given).owner.name, attribute(refuted).owner.name) == ("qairt", "unknown")
    assert "negative number" in attribute(given).shared_cause and not attribute(refuted).shared_cause


@pytest.mark.parametrize(
    ("cause", "given"),
    [
        (shared_causes.RANK_FIVE, evidence(native("a", NO_KERNEL), op(FLOAT, "int32[1,2,3,4,5]"))),
        ("", evidence(native("a", NO_KERNEL), op(FLOAT), op("int32[1,2,3,4,5]", kind="Other"))),
        (shared_causes.EMPTY_TENSOR_ERROR, evidence(native("a", "no"), op(FLOAT), has_empty_tensor=True)),
        (
            shared_causes.NEGATIVE_INDEX,
            evidence(native("a", "no"), op(FLOAT), has_negative_index=True, right_if_ordinary=True),
        ),
        (
            shared_causes.INTEGERS_IN_FLOAT_OP,
            evidence(
                altered(error("a", "Type Error", flow="ort_qnn"), stage=Stage.EXPORT),
                arbiter_verdict="invalid",
                faulty_exporter_part=Root("the translation `f`", "onnxscript", whole=True),
                nearest_pass=mended(trait=Trait.NOT_FLOAT),
            ),
        ),
    ],
)
def test_shared_causes(cause, given):
    assert attribute(given).shared_cause == cause


@pytest.mark.parametrize(
    ("constant", "changed", "weakest", "proof"),
    [
        ("float32[1] = 2", pair_run("a", "qnn", "pass"), "PASSES", "PASSES"),
        ("float32[1] = ?", pair_run("a", "qnn", "pass"), "PASSES", None),
        (
            "float32[1] = ?",
            pair_run("a", "qnn", "pass"),
            "PASSES_WITH_UNSEEN_FLOATS",
            "PASSES_WITH_UNSEEN_FLOATS",
        ),
        ("int32[1] = ?", pair_run("a", "qnn", "pass"), "PASSES_WITH_UNSEEN_FLOATS", None),
        (
            "float32[1] = 2",
            altered(WRONG, outputs=wrong("a", sqnr=4.0).result.outputs),
            "MOVES_THE_ANSWER",
            "MOVES_THE_ANSWER",
        ),
        ("float32[1] = 2", WRONG, "MOVES_THE_ANSWER", None),
    ],
)
def test_what_proves_that_an_argument_is_ignored(constant, changed, weakest, proof):
    failing = ran(WRONG, op(FLOAT, constant))
    outcome = proof_from(failing, ran(changed, op(FLOAT, constant)), ArgumentProof[weakest])
    assert outcome is (ArgumentProof[proof] if proof else None)
    assert proof_from(failing, ran(changed, op(FLOAT, constant, mode="1")), ArgumentProof[weakest]) is None


@pytest.mark.parametrize("has_no_float_input", [True, False])
def test_an_annotator_is_blamed_for_quantizing_integers(has_no_float_input):
    annotator = part("Op.annotate", PartKind.ANNOTATOR)
    given = RootEvidence(
        failing_run=altered(error("a", "AssertionError: x", flow="qnn_8a8w"), stage=Stage.QUANTIZE),
        inspection=Inspection(optional_parts={annotator.name: annotator}),
        has_no_float_input=has_no_float_input,
    )
    outcome = with_parts_left_out(given, lambda _: pair_run("a", "qnn_8a8w", "skip"))
    assert outcome.faulty_part == (annotator if has_no_float_input else None)
