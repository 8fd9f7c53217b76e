"""What was learnt of single findings by reading the toolchain's source, kept as data.

A rule in `rules` is an experiment that holds for any fault. Knowledge that fits one finding is a note here,
or an entry of `Framework.roots` if one framework's message identifies the finding. Neither is an experiment,
so either names only a suspect, and never a root.
"""

import re
from dataclasses import dataclass, replace

from suite.graph.variations import VariationKind
from suite.records.faults import PACKED
from suite.records.result import Status
from suite.triage.evidence import RootEvidence


@dataclass(frozen=True, kw_only=True)
class FindingNote:
    """One finding's suspect and owner, and the signs by which its fault is known again."""

    # The finding's draft in reports/findings.
    finding: str

    # The note fits a failure that has every sign which is given here. `log_says` is QNN's own text.
    log_says: str = ""
    # A pattern for the QNN graph, as a draft lists it but without its scales.
    graph_shows: str = ""
    problem: str = ""
    needs_quantized_flow: bool = False
    needs_wide_integers: bool = False
    needs_extreme_values: bool = False
    needs_wrong_answer: bool = False
    needs_fallback: bool = False
    needs_float_input: bool = False
    # The note fits only a framework that builds the QNN graph itself, with no other project's provider.
    needs_own_bridge: bool = False
    # The note does not fit a model that was seen to fail alike with this variation.
    goes_with: VariationKind | None = None

    # The texts may use `{framework}`, which is the framework's title.
    suspect: str
    # What the fault needs, for a title, where no variation of the model can show that.
    trigger: str = ""
    # For failures with these statuses the note names the owner as well: the framework, its bridge or QAIRT.
    names_owner_of: tuple[Status, ...] = ()
    blames_bridge: bool = False
    blames_qairt: bool = False
    reason: str = ""

    def fits(self, evidence: RootEvidence) -> bool:
        """Tell whether a failure has all of this note's signs."""
        graph = "\n".join(
            str(replace(op, input_scales=(), output_scales=())) for op in evidence.inspection.qnn
        )
        return (
            self.log_says in evidence.result.message
            and re.search(self.graph_shows, graph) is not None
            and not (evidence.framework.bridge and self.needs_own_bridge)
            and not (evidence.has_no_float_input and self.needs_float_input)
            and not (
                self.goes_with and any(change.kind is self.goes_with for change in evidence.failed_changes)
            )
            and (evidence.has_extreme_values or not self.needs_extreme_values)
            and (evidence.is_wrong_answer or not self.needs_wrong_answer)
            and (bool(evidence.result.fallback_ops) or not self.needs_fallback)
            and self.problem in ("", evidence.failing_run.symptom.problem)
            and (evidence.result.number_format.is_quantized or not self.needs_quantized_flow)
            and (evidence.has_wide_integers or not self.needs_wide_integers)
        )


def _on_a_cast(finding: str, source: str, target: str, mistake: str, goes_with: VariationKind) -> FindingNote:
    """Return the note on one of HTP's casts, which is wrong in any graph that holds it."""
    return FindingNote(
        finding=finding,
        graph_shows=rf"(?m)^Cast\({source}\d*\[.*\) -> {target}",
        needs_wrong_answer=True,
        needs_float_input=source == "float",
        goes_with=goes_with,
        suspect=f"QNN's `Cast` from {source} to {target}, which {mistake}",
        names_owner_of=(Status.MISMATCH,),
        blames_qairt=True,
        reason=f"The graph holds QNN's `Cast` from {source} to {target}, which is wrong on its own.",
    )


_INT64_OUTPUT = "{framework}'s declaration of an int64 output that QNN writes as int32"

# The first note that fits counts.
NOTES = (
    FindingNote(
        finding="error-masked-fill-26c195",
        log_says="bad scale",
        needs_quantized_flow=True,
        suspect="{framework}'s quantizer, which chooses a scale that is infinite or too small",
        names_owner_of=(Status.ERROR, Status.MISMATCH),
        reason="QNN refuses a scale that {framework}'s quantizer chose.",
    ),
    FindingNote(
        finding="mismatch-argsort-cf4126",
        problem=PACKED,
        suspect=_INT64_OUTPUT,
    ),
    # Where an op on the CPU reads such indices, the model's own output does not show their two halves.
    FindingNote(
        finding="mismatch-topk-eq-b7df6d",
        graph_shows=r"(?m)^TopK\(float.*\Z",
        needs_own_bridge=True,
        needs_wrong_answer=True,
        needs_fallback=True,
        suspect=_INT64_OUTPUT,
    ),
    FindingNote(
        finding="mismatch-add-9c508b",
        needs_wide_integers=True,
        suspect="{framework}'s cast of int64 to int32, which QNN is asked for",
        names_owner_of=(Status.MISMATCH,),
        blames_bridge=True,
        reason="HTP has no 64-bit arithmetic, and {framework} casts to 32 bits without a check.",
    ),
    FindingNote(
        finding="mismatch-batch-norm-90b1f6",
        graph_shows=r"Batchnorm\(.*, q32\[",
        needs_wrong_answer=True,
        suspect="the bias that {framework} folds and quantizes for QNN's `Batchnorm`, whose largest value "
        "becomes 2**31 and so changes its sign",
        trigger="a folded bias whose largest value is positive",
        names_owner_of=(Status.MISMATCH,),
        blames_bridge=True,
        reason="{framework} gives the bias a scale at which its largest value overflows int32.",
    ),
    _on_a_cast(
        "mismatch-to-5e7d05", "int", "bool", "makes a negative number false", VariationKind.NOT_NEGATIVE
    ),
    _on_a_cast(
        "mismatch-to-32c9d1", "uint", "float", "makes every number but 0 a 1", VariationKind.ZERO_OR_ONE
    ),
    _on_a_cast(
        "mismatch-to-b20806", "float", "int", "rounds where it should truncate", VariationKind.WHOLE_NUMBERS
    ),
    FindingNote(
        finding="mismatch-logsumexp-131894",
        graph_shows=r"ElementWiseExp\(float",
        needs_extreme_values=True,
        needs_wrong_answer=True,
        suspect="QNN's `ElementWiseExp`, which in fp16 gives huge values for inputs of -100 and below",
        names_owner_of=(Status.MISMATCH,),
        blames_qairt=True,
        reason="The graph holds QNN's `ElementWiseExp`, which is wrong on its own far below 0.",
    ),
)


def note_on(evidence: RootEvidence) -> FindingNote | None:
    """Return the first note that fits a failure."""
    return next((note for note in NOTES if note.fits(evidence)), None)
