"""A result without its noise: the part that should be the same from night to night."""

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
# A known wrong answer is worse once its error has doubled. Another CPU or thread count moves it far less.
WORSE_DB = 6.0
_BEST_DB = 100.0


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    stage: Stage | None = None
    signature: str = ""
    fallback_ops: Mapping[str, int] = field(default_factory=dict)
    # A mismatch's wrong outputs, each with its SQNR.
    wrong_outputs: Mapping[str, float] = field(default_factory=dict)
    # Whether the quantizer took nothing of the model, which earlier releases recorded as `inconclusive`.
    left_alone: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, result: Result) -> "Outcome":
        if result.status is Status.PASS:
            return PASSES
        if result.status.fails:
            wrong = {output.name: _level(output) for output in result.outputs if output.problem}
            if result.rung == REQUIREMENT:
                wrong = {
                    row.name: round(max(row.backend.get("sqnr", 0.0), 0.0), 1) for row in result.accuracy
                }
            return cls(result.status, result.stage, _signature(result), wrong_outputs=wrong)
        if result.status is Status.SKIP:
            return cls(result.status, left_alone=result.circumstance == Circumstance.NOTHING_TO_QUANTIZE)
        return cls(result.status, fallback_ops=dict(result.fallback_ops), left_alone=result.quantized_edges)

    def fails_like(self, other: "Outcome") -> bool:
        """Whether this is the failure that `other` records. What `other` leaves out matches anything."""
        if self.status is not other.status:
            return False
        if self.status in (Status.TIMEOUT, Status.OOM):
            # The stage that a limit interrupts depends on the machine.
            return True
        if other.stage not in (None, self.stage):
            return False
        if self.status is Status.CRASH:
            # A corrupt heap can keep the stack from being printed, leaving the signal alone.
            # A baseline may also hold the frame of a thread that only waited for the faulting one.
            words = zip(self.signature.split(), other.signature.split(), strict=False)
            return all(old in (new, WAITING_FRAME) for new, old in words)
        return other.signature in ("", self.signature)

    def worse_than(self, other: "Outcome") -> str:
        """How this mismatch has gone further wrong than `other`, if it is known to have."""
        for name, level in self.wrong_outputs.items() if other.wrong_outputs else ():
            if name not in other.wrong_outputs:
                return f"{name} is now wrong too"
            if other.wrong_outputs[name] - level >= WORSE_DB:
                return f"{name} fell from {other.wrong_outputs[name]:.1f} dB to {level:.1f} dB"
        return ""

    def __str__(self) -> str:
        text = f"{self.status} at {self.stage}" if self.stage else str(self.status)
        detail = self.signature or ", ".join(sorted(self.fallback_ops))
        return f"{text} ({detail})" if detail else text


PASSES = Outcome(Status.PASS)


def _level(output: Output) -> float:
    """From 0 up: an answer with no signal left is no worse for being further off."""
    level = output.sqnr_db or 0.0
    if output.problem is Problem.NONFINITE:
        # The SQNR leaves those values out, so here each counts as lost.
        lost = output.violation.measured if output.violation else None
        level = min(level, 10 * math.log10(math.prod(output.shape) / lost)) if lost else 0.0
    return round(min(max(level, 0.0), _BEST_DB), 1)


def _signature(result: Result) -> str:
    if result.status is Status.CRASH:
        library, frames = crash_site(result.native_stack)
        # An offset moves with every build of the library, and a name does not.
        named = [frame for frame in frames if not frame.startswith("0x")]
        words = [result.signal or "signal", *(["in", library, *named[:1]] if library else [])]
        text = " ".join(words)
    elif result.rung == REQUIREMENT:
        text = f"{REQUIREMENT}: {', '.join(sorted(result.missed))}"
    elif result.status is Status.MISMATCH:
        problems = sorted({stable_problem(output.problem) for output in result.outputs if output.problem})
        text = ": ".join(filter(None, [result.rung, ", ".join(problems)])) or "outputs"
    elif result.status in (Status.TIMEOUT, Status.OOM):
        text = ""
    else:
        text = normalise(result.cause) or "no message"
    return "".join(filter(str.isprintable, text[:_SIGNATURE_LENGTH])).strip()
