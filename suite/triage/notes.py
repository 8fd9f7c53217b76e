"""What was learnt of single findings by reading the toolchain's source, kept as data.

A rule in `rules` is an experiment that holds for any fault. Knowledge that fits one finding is a note here,
or an entry of `Framework.roots` if one framework's message identifies the finding. Neither is an experiment,
so either names only a suspect, and never a root.
"""

from dataclasses import dataclass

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
    problem: str = ""
    needs_quantized_flow: bool = False
    needs_wide_integers: bool = False

    # The texts may use `{framework}`, which is the framework's title.
    suspect: str
    # For failures with these statuses the note names the owner as well: the framework, or its bridge to QNN.
    names_owner_of: tuple[Status, ...] = ()
    blames_bridge: bool = False
    reason: str = ""

    def fits(self, evidence: RootEvidence) -> bool:
        """Tell whether a failure has all of this note's signs."""
        return (
            self.log_says in evidence.result.message
            and self.problem in ("", evidence.failing_run.symptom.problem)
            and (evidence.result.number_format.is_quantized or not self.needs_quantized_flow)
            and (evidence.has_wide_integers or not self.needs_wide_integers)
        )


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
        suspect="{framework}'s declaration of an int64 output that QNN writes as int32",
    ),
    FindingNote(
        finding="mismatch-add-9c508b",
        needs_wide_integers=True,
        suspect="{framework}'s cast of int64 to int32, which QNN is asked for",
        names_owner_of=(Status.MISMATCH,),
        blames_bridge=True,
        reason="HTP has no 64-bit arithmetic, and {framework} casts to 32 bits without a check.",
    ),
)


def note_on(evidence: RootEvidence) -> FindingNote | None:
    """Return the first note that fits a failure."""
    return next((note for note in NOTES if note.fits(evidence)), None)
