"""Saves the modules and inputs of ExecuTorch's operator tests, so that lowercheck can run the same ones.

python -m benchmarks.harvest FOLDER TEST_MODULE...
"""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle
import torch

# The file that makes a case of each pickle beside it.
CASE_FILE = """\
import pickle
from pathlib import Path

from suite import case


@case(grid={"file": {file.stem: file for file in sorted(Path(__file__).parent.glob("*.pickle"))}})
def executorch(file):
    return pickle.loads(file.read_bytes())
"""


class ModelSaver:
    """Stands in for the `test_runner` fixture of ExecuTorch's suite, and saves each model of one test."""

    # That suite's wrapper around each test reads this attribute of the fixture.
    _flow = None

    def __init__(self, folder: Path, test_name: str) -> None:
        self._folder = folder
        self._test_name = test_name
        self._saved_models = 0

    def lower_and_run_model(self, model: Any, inputs: Any, **_: Any) -> None:
        """Pickle the model with its inputs, in place of lowering it."""
        # ExecuTorch's suite skips the rest of a test whose model raises in eager mode.
        model(*inputs)
        self._saved_models += 1
        file = self._folder / f"{self._test_name}_{self._saved_models}.pickle"
        file.write_bytes(cloudpickle.dumps((model, inputs)))


def call_test(test: Callable[..., None], saver: ModelSaver) -> None:
    """Call a test function. One that has a second parameter takes its dtype there."""
    if test.__code__.co_argcount > 1:
        test(saver, torch.float32)
    else:
        test(saver)


def main(folder: Path, module_names: list[str]) -> None:
    torch.manual_seed(0)
    for module_name in module_names:
        module = import_module(f"executorch.backends.test.suite.operators.{module_name}")
        # The pickles then hold the models' classes, so a case does not have to import ExecuTorch's suite.
        cloudpickle.register_pickle_by_value(module)
        tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
        for name, test in tests.items():
            try:
                call_test(test, ModelSaver(folder, f"{module_name}_{name}".replace("test_", "")))
            except Exception as error:
                print(f"{name} is skipped in that suite too: {error}", file=sys.stderr)
    (folder / "cases.py").write_text(CASE_FILE)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
