"""Saves the modules and inputs of ExecuTorch's operator tests, so that lowercheck can run the same ones."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle
import torch

CASE_FILE = """\
import pickle
from pathlib import Path

from suite import case


@case(grid={"file": {file.stem: file for file in sorted(Path(__file__).parent.glob("*.pickle"))}})
def executorch(file):
    return pickle.loads(file.read_bytes())
"""


class Saver:
    """Stands in for that suite's `test_runner` fixture."""

    _flow = None

    def __init__(self, folder: Path, test: str) -> None:
        self.folder, self.test, self.count = folder, test, 0

    def lower_and_run_model(self, model: Any, inputs: Any, **_: Any) -> None:
        # That suite skips the rest of a test whose model raises in eager mode.
        model(*inputs)
        self.count += 1
        (self.folder / f"{self.test}_{self.count}.pickle").write_bytes(cloudpickle.dumps((model, inputs)))


def main(folder: Path, files: list[str]) -> None:
    torch.manual_seed(0)
    for file in files:
        module = import_module(f"executorch.backends.test.suite.operators.{file}")
        cloudpickle.register_pickle_by_value(module)
        for name, test in vars(module).items():
            if name.startswith("test_"):
                try:
                    test(
                        Saver(folder, f"{file}_{name}".replace("test_", "")),
                        *[torch.float32][: test.__code__.co_argcount - 1],
                    )
                except Exception as error:
                    print(f"{name} is skipped in that suite too: {error}", file=sys.stderr)
    (folder / "cases.py").write_text(CASE_FILE)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
