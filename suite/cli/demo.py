"""`make demo` runs this. It shows a model that passes in both frameworks, a crash and a wrong answer."""

import shlex
import sys

from suite.cli import main as lowercheck
from suite.core.errors import Exit
from suite.plugin.recorder import REPORTS
from suite.records.result import Status
from suite.records.runs import load_run

EXPECTED = {
    "test_resnet18_qnn_float32": Status.PASS,
    "test_resnet18_ort_qnn_float32": Status.PASS,
    "test_kf_addmm_empty_inner_qnn_float32": Status.CRASH,
    "test_kf_addmm_empty_inner_ort_qnn_float32": Status.CRASH,
    "test_kf_index_put_negative_qnn_float32": Status.MISMATCH,
    "test_kf_index_put_negative_ort_qnn_float32": Status.PASS,
}
_FILTER = "^test_(resnet18|kf_addmm_empty_inner|kf_index_put_negative)_(ort_)?qnn_"
COMMAND = ["models", "ops", "--flow", "qnn", "ort_qnn", "--filter", _FILTER]


def main() -> int:
    """Run the demo's pairs, and succeed only if each has the status that the pinned toolchain gives it."""
    print("$ lowercheck", shlex.join(COMMAND), flush=True)
    exit_status = lowercheck(COMMAND)
    if exit_status not in (Exit.OK, Exit.FAILURES):
        return exit_status

    statuses = {result.id: result.status for result in load_run(REPORTS / "latest").results}
    surprises = [pair_id for pair_id, expected in EXPECTED.items() if statuses.get(pair_id) is not expected]
    for pair_id in surprises:
        actual, expected = statuses.get(pair_id), EXPECTED[pair_id]
        print(f"demo: {pair_id} is {actual}; on the pinned toolchain it is {expected}.")
    if surprises:
        return Exit.FAILURES
    print("\nThe demo saw what it expected. The crash and the wrong answer are the toolchain's own.")
    return Exit.OK


if __name__ == "__main__":
    sys.exit(main())
