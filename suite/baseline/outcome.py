"""Reduces a result to its outcome: the part that should be the same from one night to the next."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from suite.flows.causes import crash_site, normalise
from suite.flows.htp import WAITING_FRAME
from suite.records.result import (
    REQUIREMENT,
    Circumstance,
    Output,
    Problem,
    Result,
    Stage,
    Status,
    stable_problem,
)

_SIGNATURE_LENGTH = 400
# A line that gives an old message and a new one must have room for both.
_MESSAGE_LENGTH = 300
# A known wrong answer is worse once its error has doubled. Another CPU or thread count moves it far less.
WORSE_DB = 6.0
_HIGHEST_RECORDED_DB = 100.0


@dataclass(frozen=True, slots=True)
class Outcome:
    """Holds what a baseline records of a result, without timings, addresses or other noise."""

    status: Status
    stage: Stage | None = None
    # Tells one failure from another. Baselines store it, so its form must not change between releases.
    signature: str = ""
    fallback_ops: Mapping[str, int] = field(default_factory=dict)
    # The SQNR in dB of each wrong output of a mismatch.
    wrong_outputs: Mapping[str, float] = field(default_factory=dict)
    # True if the quantizer found nothing in the model to take. Earlier releases recorded `inconclusive` then.
    quantizer_took_nothing: bool = field(default=False, compare=False)
    # The cause as people read it. A baseline stores only the signature, so its outcomes have no message.
    message: str = field(default="", compare=False)

    @classmethod
    def of(cls, result: Result) -> "Outcome":
        """Return the outcome of a result."""
        if result.status is Status.PASS:
            return PASSES
        message = result.message[:_MESSAGE_LENGTH]
        if result.status.fails:
            signature, wrong_outputs = _signature(result), _wrong_outputs(result)
            return cls(result.status, result.stage, signature, wrong_outputs=wrong_outputs, message=message)
        if result.status is Status.SKIP:
            nothing_to_quantize = result.circumstance == Circumstance.NOTHING_TO_QUANTIZE
            return cls(result.status, quantizer_took_nothing=nothing_to_quantize, message=message)
        return cls(
            result.status,
            fallback_ops=dict(result.fallback_ops),
            quantizer_took_nothing=result.quantized_edges,
            message=message if result.status is Status.INCONCLUSIVE else "",
        )

    def fails_like(self, recorded: "Outcome") -> bool:
        """Tell whether this is the recorded failure. Whatever the record leaves out matches anything."""
        if self.status is not recorded.status:
            return False
        if self.status in (Status.TIMEOUT, Status.OOM):
            # The stage that a limit interrupts depends on the machine.
            return True
        if recorded.stage not in (None, self.stage):
            return False
        if self.status is Status.CRASH:
            # A corrupt heap can keep the stack from being printed, so either signature may end at the signal.
            word_pairs = zip(self.signature.split(), recorded.signature.split(), strict=False)
            # A baseline may also hold the frame of a thread that only waited for the faulting one.
            return all(recorded_word in (word, WAITING_FRAME) for word, recorded_word in word_pairs)
        return recorded.signature in ("", self.signature)

    def worse_than(self, recorded: "Outcome") -> str:
        """Describe how this mismatch is worse than the recorded one, or return "" if nothing shows that."""
        if not recorded.wrong_outputs:
            return ""
        for name, sqnr_db in self.wrong_outputs.items():
            if name not in recorded.wrong_outputs:
                return f"{name} is now wrong too"
            recorded_db = recorded.wrong_outputs[name]
            if recorded_db - sqnr_db >= WORSE_DB:
                return f"{name} fell from {recorded_db:.1f} dB to {sqnr_db:.1f} dB"
        return ""

    def __str__(self) -> str:
        text = f"{self.status} at {self.stage}" if self.stage else str(self.status)
        signature = f"signature: {self.signature}" if self.signature else ""
        detail = self.message or signature or ", ".join(sorted(self.fallback_ops))
        return f"{text} ({detail})" if detail else text


PASSES = Outcome(Status.PASS)


def _wrong_outputs(result: Result) -> dict[str, float]:
    """Return the SQNR of each wrong output. A missed requirement is held against every measured output."""
    if result.rung == REQUIREMENT:
        return {row.name: round(max(row.backend.get("sqnr", 0.0), 0.0), 1) for row in result.accuracy}
    return {output.name: _recorded_sqnr(output) for output in result.outputs if output.problem}


def _recorded_sqnr(output: Output) -> float:
    """Return a wrong output's SQNR as a baseline records it.

    It is never negative, since an answer with no signal left is no worse for being further off.
    """
    sqnr_db = output.sqnr_db or 0.0
    if output.problem is Problem.NONFINITE:
        # The SQNR leaves NaN and Inf out, so here each of them counts as a value that was lost entirely.
        lost_values = output.violation.measured if output.violation else None
        if not lost_values:
            return 0.0
        sqnr_db = min(sqnr_db, 10 * math.log10(math.prod(output.shape) / lost_values))
    return round(min(max(sqnr_db, 0.0), _HIGHEST_RECORDED_DB), 1)


def _signature(result: Result) -> str:
    """Return a short line that tells this failure from others, and is the same each time that it occurs."""
    if result.status is Status.CRASH:
        text = _crash_signature(result)
    elif result.rung == REQUIREMENT:
        text = f"{REQUIREMENT}: {', '.join(sorted(result.missed))}"
    elif result.status is Status.MISMATCH:
        text = _mismatch_signature(result)
    elif result.status in (Status.TIMEOUT, Status.OOM):
        text = ""
    else:
        text = normalise(result.cause) or "no message"
    return "".join(character for character in text[:_SIGNATURE_LENGTH] if character.isprintable()).strip()


def _crash_signature(result: Result) -> str:
    """Return the signal, and the library and function that faulted where the stack shows them."""
    signal = result.signal or "signal"
    library, frames = crash_site(result.native_stack)
    if not library:
        return signal
    # An offset moves with every build of the library, and a function's name does not.
    functions = [frame for frame in frames if not frame.startswith("0x")]
    return f"{signal} in {library} {functions[0]}" if functions else f"{signal} in {library}"


def _mismatch_signature(result: Result) -> str:
    """Return the first model that was wrong and how, as in "backend: shape, values"."""
    problems = sorted({stable_problem(output.problem) for output in result.outputs if output.problem})
    how = ", ".join(problems)
    if result.rung and how:
        return f"{result.rung}: {how}"
    return result.rung or how or "outputs"
