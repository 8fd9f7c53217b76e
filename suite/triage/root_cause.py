"""A fault's root as data: its kind, its place in the toolchain, and the experiment that shows it.

`root_sentence` words a root for people. Nothing is decided from that sentence.
"""

from dataclasses import dataclass, field
from enum import StrEnum, auto


class RootExperiment(StrEnum):
    """The observation from which an owner or a root is named."""

    # The failing run alone: its result, its stack, or the framework's message.
    RESULT = auto()
    STACK = auto()
    MESSAGE = auto()
    # The graph was run on the CPU before and after each pass.
    WATCHED_PASSES = auto()
    # The graph that QNN was given was captured.
    QNN_GRAPH = auto()
    # The exported model was given to a checker and a reference evaluator.
    ARBITER = auto()
    # The model was run in another flow.
    CONTROL_FLOW = auto()
    OTHER_FRAMEWORK = auto()
    OTHER_PRECISION = auto()
    # A changed model was run in the same flow.
    COPIED_BUFFER = auto()
    DROPPED_ARGUMENT = auto()
    ORDINARY_VALUES = auto()


class RootKind(StrEnum):
    """The kind of part that is at fault, and what the part does wrong."""

    # The flow, or a note, describes the part in full: a pass, a translation, a missing kernel.
    DESCRIBED_PART = auto()
    # A function raises or dies: in a builder, annotator or the like, or elsewhere in the framework.
    FAILING_PART = auto()
    FAILING_FUNCTION = auto()
    QUANTIZER = auto()
    QUANTIZER_LEAVES_FLOAT = auto()
    # A builder turns one op into QNN ops.
    BUILDER = auto()
    BUILDER_GIVES_WRONG_PARAMETERS = auto()
    BUILDER_PASSES_NEGATIVE_INDEX = auto()
    BUILDER_IGNORES_ARGUMENT = auto()
    QNN_OPS = auto()


class FailureMode(StrEnum):
    """How the part at fault fails."""

    WRONG_ANSWER = auto()
    CANNOT_COMPILE = auto()
    CANNOT_RUN = auto()
    CORRUPT_HEAP = auto()
    SIGNAL = auto()
    EXCEPTION = auto()


@dataclass(frozen=True, kw_only=True)
class RootPlace:
    """Where a root is. A field is empty where it does not tell one root of its kind from another."""

    # The part's name, such as "annotator", or a framework's title for its quantizer.
    part: str = ""
    files: tuple[str, ...] = ()
    function: str = ""
    qnn_ops: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RootCause:
    """The part of a toolchain that is at fault. Two findings with equal roots may be one fault."""

    kind: RootKind
    place: RootPlace = RootPlace()
    # A root finder leaves this out where the rule's own experiment shows the root. `rules` then fills it in.
    experiment: RootExperiment | None = field(default=None, compare=False)
    # The model's ops for which the part fails.
    culprit: str = ""
    # The arguments or QNN parameters that the fault concerns.
    arguments: tuple[str, ...] = ()
    # How the part fails, with the name of the signal or the exception.
    mode: FailureMode | None = None
    raised: str = ""
    # What a QNN op needs in order to fail, where it does not fail in float.
    only_quantized: bool = False
    only_dtype: str = ""
    # Whether the part is so small that all of its failures are one fault, however they show.
    is_one_fault: bool = False


_FAILURE_PHRASES = {
    FailureMode.WRONG_ANSWER: "computes a wrong answer",
    FailureMode.CANNOT_COMPILE: "fails to compile",
    FailureMode.CANNOT_RUN: "fails to run",
    FailureMode.CORRUPT_HEAP: "corrupts the heap",
    FailureMode.SIGNAL: "dies of {raised}",
    FailureMode.EXCEPTION: "raises `{raised}`",
}
_SENTENCES = {
    RootKind.DESCRIBED_PART: "{part}",
    RootKind.FAILING_PART: "the {part} in {files}, whose `{function}` {fails}",
    RootKind.FAILING_FUNCTION: "`{function}` in {files}, which {fails} for `{culprit}`",
    RootKind.QUANTIZER: "{part}'s quantizer, for `{culprit}`",
    RootKind.QUANTIZER_LEAVES_FLOAT: "{part}'s quantizer, which leaves a part of `{culprit}` in float",
    RootKind.BUILDER: "{builder}, for `{culprit}`",
    RootKind.BUILDER_GIVES_WRONG_PARAMETERS: "{builder}, in the {arguments} that it gives QNN",
    RootKind.BUILDER_PASSES_NEGATIVE_INDEX: "{builder}, which passes a negative index on",
    RootKind.BUILDER_IGNORES_ARGUMENT: "{builder}, which ignores {arguments}",
    RootKind.QNN_OPS: "QNN's {qnn_ops}{modes}, which {fails}{condition}",
}


def root_sentence(root: RootCause | None) -> str:
    """Word a root as a phrase of Markdown, or return nothing where no root is known."""
    if root is None:
        return ""
    place = root.place
    if root.kind is RootKind.BUILDER and place == RootPlace():
        return f"the QNN provider's builder for `{root.culprit}`"
    files, qnn_ops = _spans(place.files, " or "), _spans(place.qnn_ops, " + ")
    return _SENTENCES[root.kind].format(
        part=place.part,
        files=files,
        function=place.function,
        qnn_ops=qnn_ops,
        builder=f"the builder in {files}" if files else f"the QNN provider's builder of {qnn_ops}",
        culprit=root.culprit,
        arguments=_spans(root.arguments, " and "),
        modes=f" with `{' '.join(root.arguments)}`" if root.arguments else "",
        fails=_FAILURE_PHRASES[root.mode].format(raised=root.raised) if root.mode else "",
        condition=_condition(root),
    )


def _condition(root: RootCause) -> str:
    """Word what a QNN op needs in order to fail, with a space in front."""
    if root.only_quantized:
        return " when quantized"
    return f" on {root.only_dtype}" if root.only_dtype else ""


def _spans(names: tuple[str, ...], separator: str) -> str:
    return separator.join(f"`{name}`" for name in names)
