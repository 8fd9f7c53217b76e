"""What ExecuTorch logs and raises."""

import re
from collections.abc import Callable

from suite.flows.framework import LogPatterns

PATTERNS = LogPatterns(
    # Of the QNN backend, and of the runtime.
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
    accepted: dict[str, str] = {}
    refused: dict[str, str] = {}
    start = 0
    for found in re.finditer(r"\[QnnPartitioner\] (\S+) \| (.*)", log):
        before, start = log[start : found.start()], found.end()
        op, said = found[1], found[2].strip()
        if said in ("True", "Forced Passed"):
            accepted[op] = "HTP accepts it, but the partitioner put it in no partition"
        elif said == "False":
            builder = re.findall(
                r"builders/\S{1,99} UserWarning: (?:\[QNN Delegate Op Builder\]: )?(.*)", before
            )
            refused.setdefault(op, [*builder, *errors_in(before), "HTP refused it"][0])
        else:
            refused.setdefault(op, said.partition(", please report")[0])
    return accepted | refused
