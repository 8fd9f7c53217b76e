"""Once imported, this spoils the cache's update in what a backend compiles, after every check on the CPU.

Decode writes the slot whose number equals its position. A model's `slot_numbers` takes the place of those
numbers, and is read from the model's configuration.
"""

import onnx
import torch

from suite.flows.lowering import Lowering

_run = Lowering.run


def _run_with_fault(lowering, name, announce=True):  # noqa: FBT002
    subject = lowering._job.subject
    numbers = getattr(subject.generation.model.config, "slot_numbers", None)
    if name == "lower" and subject.name == "decode" and numbers:
        numbers = numbers[: subject.generation.plan.slots]
        if "path" in lowering.names:
            _renumber_in_onnx(lowering.names["path"], numbers)
        else:
            _renumber_in_program(lowering.names["program"], numbers)
    return _run(lowering, name, announce)


def _renumber_in_onnx(path, numbers):
    model = onnx.load(path)
    (comparison,) = [node for node in model.graph.node if node.op_type == "Equal"]
    model.graph.initializer.append(onnx.numpy_helper.from_array(torch.tensor(numbers).numpy(), "planted"))
    comparison.input[0] = "planted"
    onnx.save(model, path)


def _renumber_in_program(program, numbers):
    (comparison,) = program.graph.find_nodes(op="call_function", target=torch.ops.aten.ne.Tensor)
    numbering = comparison.args[0]
    numbering.target, numbering.args = torch.ops.aten.arange.start, (numbers[0], numbers[-1] + 1)
    program.graph_module.recompile()


Lowering.run = _run_with_fault
