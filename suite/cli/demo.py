"""`make demo`: a model that passes in both frameworks, a real crash and a real wrong answer."""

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
COMMAND = ["models", "ops", "--flow", "qnn", "ort_qnn"]
COMMAND += ["--filter", "^test_(resnet18|kf_addmm_empty_inner|kf_index_put_negative)_(ort_)?qnn_"]


def main() -> int:
    print("$ lowercheck", shlex.join(COMMAND), flush=True)
    if (status := lowercheck(COMMAND)) not in (Exit.OK, Exit.FAILURES):
        return status
    seen = {result.id: result.status for result in load_run(REPORTS / "latest").results}
    surprises = [pair for pair in EXPECTED if seen.get(pair) is not EXPECTED[pair]]
    for pair in surprises:
        print(f"demo: {pair} is {seen.get(pair)}; on the pinned toolchain it is {EXPECTED[pair]}.")
    if not surprises:
        print("\nThe demo saw what it expected. The crash and the wrong answer are the toolchain's own.")
    return Exit.FAILURES if surprises else Exit.OK


if __name__ == "__main__":
    sys.exit(main())
