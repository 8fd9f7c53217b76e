"""The functions of `import lowercheck`. Each does what the command does, for one pair, in a user's program.

    keywords  turns keywords into the command's options
    calls     reads the inputs, in each form that they may be given in
    handover  writes what is in memory to files, which are then the command's target and options
    pickling  saves a module so that another process builds the same one
    session   keeps a warm parent and a temporary folder from one call to the next
    commands  runs the pair
    results   is what the functions return, and `wording` how that is shown

Only `results` is imported here, so that `import lowercheck` is quick and brings no torch.
"""

import random
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from suite.api.results import CheckResult


def check(model: Any, inputs: Any = None, **options: Any) -> CheckResult:
    """Lower a model, run it on the simulator or on `device`, and compare its outputs with the float model's.

    The model runs in another process, so a crash or a hang is a result, and `model` is left as it was.

    Args:
        model: A `torch.nn.Module`, an `ExportedProgram`, the path of a model file, or "hf:NAME".
        inputs: One call, or a list of calls. A call is a tuple of arguments, a dict of keyword arguments,
            or a lone tensor. NumPy arrays may stand for tensors. Only a module cannot do without inputs.
        **options: The options of `lowercheck run`, with `_` for `-`, as in `flow="qnn_16a8w"`,
            `require={"cosine": 0.99}` or `compile_only=True`. `calibration` takes calls as `inputs` does.

    Raises:
        TypeError: A keyword is unknown, or an argument is of the wrong kind.
        ValueError: An option, the inputs or the model cannot be used.
        RuntimeError: The toolchain is missing or broken, the device is lost, or a disk is full.
    """
    return _commands().check(model, inputs, options)


def explain(model: Any, inputs: Any = None, **options: Any) -> CheckResult:
    """Check a model, and name the layer that loses its accuracy. The result's `layers` has every node.

    The arguments and the errors are those of `check`, and the options are those of `lowercheck explain`.
    """
    return _commands().explain(model, inputs, options)


def tune(model: Any, inputs: Any = None, **options: Any) -> CheckResult:
    """Find the cheapest recipe that makes a model right, and return the result of the model that it builds.

    The arguments and the errors are those of `check`, and the options are those of `lowercheck tune`.
    Give `out` to keep the recipe and the built model after Python exits.
    """
    return _commands().tune(model, inputs, options)


@cache
def _commands() -> ModuleType:
    """Import the code behind the functions. rich draws a random number at its import, which is undone."""
    state = random.getstate()
    try:
        return import_module("suite.api.commands")
    finally:
        random.setstate(state)
