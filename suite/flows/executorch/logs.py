"""What ExecuTorch logs and raises."""

import re
from collections.abc import Callable

from suite.flows.framework import LogPatterns

PATTERNS = LogPatterns(
    # The first pattern is the QNN backend's, and the second is the runtime's.
    errors=[
        r"^\[ERROR\] \[Qnn ExecuTorch\]:\s*(.*)",
        r"^(?:[EF] [\d:.]+ executorch:|\[)\w+\.(?:cpp|h):\d+\] (.*)",
    ],
    # The runtime lists a missing kernel's arguments, a number a line.
    harmless=[r"Number of efficient cores|Resetting threadpool|^dtype: \d+ \| dim order|^(\d+,|\])$"],
    chatter=[r"\[(?:INFO|WARNING)"],
    validation_ends=[r"\[QnnPartitioner\] \S+ \|"],
    bare_exceptions=[
        r"Failed to (generate Qnn context binary|execute method|load (program|method)|initialize)",
        r"error:? 0x|method->execute\(\) failed|loading method",
    ],
    rewrites={r"<EdgeOpOverload: ([\w.]+)>: schema = .*?\) -> (?:\([^)]*\)|\S+)": r"\1"},
    hints={
        "was not decomposed or delegated": "ExecuTorch kept this op whole for HTP, then did not delegate it.",
        r"[Kk]ernel '[^']*' not found|Missing operator|Missing out variants": "An op stayed on the CPU, and "
        "ExecuTorch's portable runtime has no kernel for it. Rewrite the op, or build a runtime that has "
        "one.",
    },
)


def fallback_reasons(log: str, errors_in: Callable[[str], list[str]]) -> dict[str, str]:
    """Read from the partitioner's log why each op would be on the CPU. An op's first refusal counts."""
    accepted: dict[str, str] = {}
    refused: dict[str, str] = {}
    previous_end = 0
    for decision in re.finditer(r"\[QnnPartitioner\] (\S+) \| (.*)", log):
        validation_log = log[previous_end : decision.start()]
        previous_end = decision.end()
        op, answer = decision[1], decision[2].strip()
        if answer in ("True", "Forced Passed"):
            accepted[op] = "HTP accepts it, but the partitioner put it in no partition"
        elif answer == "False":
            refused.setdefault(op, _why_refused(validation_log, errors_in))
        else:
            refused.setdefault(op, answer.partition(", please report")[0])
    return accepted | refused


def _why_refused(validation_log: str, errors_in: Callable[[str], list[str]]) -> str:
    """Return the builder's warning about a node, or else the first error that HTP logged for it."""
    warnings = re.findall(
        r"builders/\S{1,99} UserWarning: (?:\[QNN Delegate Op Builder\]: )?(.*)", validation_log
    )
    reasons = warnings or errors_in(validation_log)
    return reasons[0] if reasons else "HTP refused it"
