"""A fault's root as data: its kind, its place in the toolchain, and the experiment that shows it.

`root_sentence` words a root for people. Nothing is decided from that sentence.
"""

from dataclasses import dataclass, field
from enum import StrEnum, auto


class RootKind(StrEnum):
    """The kind of part that is at fault, and what the part does wrong."""

    # The place's `part` describes it in full: a pass, an observer, a translation.
    DESCRIBED_PART = auto()
    # A function of a builder, annotator or the like raises or dies.
    FAILING_PART = auto()
    # The bridge gives QNN's ops the wrong thing.
    WRONG_PARAMETERS = auto()
    NEGATIVE_INDEX_PASSED_ON = auto()
    ARGUMENT_IGNORED = auto()
    # One of QNN's ops fails under a condition.
    QNN_OP = auto()


@dataclass(frozen=True, kw_only=True)
class RootPlace:
    """Where a root is. A field is empty where it does not tell one root of its kind from another."""

    # The part's name, such as "annotator", or the title of the framework that builds the QNN ops.
    # For one of QNN's casts, it is a phrase with the two dtypes.
    part: str = ""
    file: str = ""
    function: str = ""
    qnn_ops: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RootCause:
    """The part of a toolchain that is at fault. Two findings with equal roots may be one fault."""

    kind: RootKind
    place: RootPlace = RootPlace()
    # The experiment that shows the root, as sentences of Markdown. No root can be made without one.
    evidence: str = field(compare=False)
    # The arguments or QNN parameters that the fault concerns.
    arguments: tuple[str, ...] = ()
    # How the part fails, as a phrase that starts with a verb, and what it needs in order to fail.
    failure: str = ""
    condition: str = ""
    # Whether the part is so small that all of its failures are one fault, however they show.
    is_one_fault: bool = False


_SENTENCES = {
    RootKind.DESCRIBED_PART: "{part}",
    RootKind.FAILING_PART: "the {part} in `{file}`, whose `{function}` {failure}{condition}",
    RootKind.WRONG_PARAMETERS: "the {arguments} that {builder} gives QNN's {qnn_ops}",
    RootKind.NEGATIVE_INDEX_PASSED_ON: "the negative index that {builder} passes on to QNN's {qnn_ops}",
    RootKind.ARGUMENT_IGNORED: "{arguments}, which {builder} leaves out of QNN's {qnn_ops}",
    RootKind.QNN_OP: "QNN's {qnn_ops}{part}, which {failure}{condition}",
}


def root_sentence(root: RootCause | None) -> str:
    """Word a root as a phrase of Markdown, or return nothing where no root is known."""
    if root is None:
        return ""
    place = root.place
    return _SENTENCES[root.kind].format(
        part=place.part,
        file=place.file,
        function=place.function,
        qnn_ops=_spans(place.qnn_ops, " + "),
        builder=f"the builder in `{place.file}`" if place.file else place.part,
        arguments=_spans(root.arguments, " and "),
        failure=root.failure,
        condition=f" with {root.condition}" if root.condition else "",
    )


def _spans(names: tuple[str, ...], separator: str) -> str:
    return separator.join(f"`{name}`" for name in names)
