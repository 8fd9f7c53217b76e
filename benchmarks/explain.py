"""What `explain` and `tune` cost on MiniLM, in runs of that pair: python -m benchmarks.explain"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

EXAMPLES = Path(__file__).parent.parent / "examples"
PAIR = [
    "minilm.onnx",
    "--flow",
    "ort_qnn_16a8w",
    "--inputs",
    "inputs.npz",
    "--calibration",
    "calibration.npz",
]
PAIR += ["--postprocess", str(EXAMPLES / "mean_pooling.py"), "--require", "cosine=0.99"]


def measure(command: str, folder: str) -> tuple[float, int, int]:
    """Seconds, the most bytes that all its processes held at once, and its exit status."""
    started, peak = time.monotonic(), 0
    words = [sys.executable, "-m", "runner", command, *PAIR, "--out", command]
    process = psutil.Popen(words, cwd=folder)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(
                peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
            )
        time.sleep(0.1)
    return time.monotonic() - started, peak, process.returncode


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, EXAMPLES / "minilm.py", folder], check=True)
        costs = {command: measure(command, folder) for command in ("run", "explain", "tune")}
    print("\n| command | seconds | runs | peak GB | exit status |\n|---|--:|--:|--:|--:|")
    for command, (seconds, peak, code) in costs.items():
        print(
            f"| `{command}` | {seconds:.0f} | {seconds / costs['run'][0]:.1f} | {peak / 1e9:.1f} | {code} |"
        )


if __name__ == "__main__":
    main()
