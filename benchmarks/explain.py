"""Measures what `explain` and `tune` cost on MiniLM, beside the `run` of the pair that both reuse.

python -m benchmarks.explain
"""

import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.common import python_command

EXAMPLES = Path(__file__).parent.parent / "examples"
PAIR_ARGUMENTS = (
    "minilm.onnx",
    "--flow=ort_qnn_16a8w",
    "--inputs=inputs.npz",
    "--calibration=calibration.npz",
    f"--postprocess={EXAMPLES / 'mean_pooling.py'}",
    "--require=cosine=0.99",
)


@dataclass(frozen=True)
class CommandCost:
    """What one command took, and how it ended."""

    seconds: float
    # The most resident memory that all of the command's processes held at once.
    peak_bytes: int
    exit_status: int


def measure(command: str, folder: str) -> CommandCost:
    """Give the pair to one of lowercheck's commands, in the folder that holds the model's files."""
    started_at = time.monotonic()
    peak_bytes = 0
    arguments = ["-m", "runner", command, *PAIR_ARGUMENTS, "--out", command]
    root = psutil.Popen(python_command(arguments), cwd=folder)
    while root.poll() is None:
        # A process may end between being listed and being measured.
        with suppress(psutil.Error):
            processes = [root, *root.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
        time.sleep(0.1)
    return CommandCost(time.monotonic() - started_at, peak_bytes, root.returncode)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(python_command([EXAMPLES / "minilm.py", folder]), check=True)
        costs = {command: measure(command, folder) for command in ("run", "explain", "tune")}
    print("\n| command | seconds | runs | peak GB | exit status |\n|---|--:|--:|--:|--:|")
    for command, cost in costs.items():
        runs = cost.seconds / costs["run"].seconds
        peak_gb = cost.peak_bytes / 1e9
        print(f"| `{command}` | {cost.seconds:.0f} | {runs:.1f} | {peak_gb:.1f} | {cost.exit_status} |")


if __name__ == "__main__":
    main()
