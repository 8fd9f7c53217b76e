"""Runs a .pte file in this process. Runs in the child."""

from typing import Any

from executorch.runtime import Runtime

from suite.flows.base import Flow, Job, Lowered, Tensors
from suite.flows.executorch import internals
from suite.flows.runner import CallOutputs, LocalRunner, simulator_or_cpu
from suite.records.ran_on import RanOn

# Importing the runtime's extension module takes a while, so the warm parent does it.
_RUNTIME = Runtime.get()


class PteRunner(LocalRunner):
    """Runs one method of a .pte file with ExecuTorch's Python runtime."""

    def __init__(self, lowered: Lowered, ran_on: RanOn) -> None:
        self.ran_on = ran_on
        self._convention = lowered.convention
        built = lowered.built
        external_weights = {"data_path": built.weights} if built and built.weights else {}
        # The method reads its program's memory, so the program must live as long as the method does.
        self._program = _RUNTIME.load_program(lowered.artifact.read_bytes(), **external_weights)
        self._method = self._program.load_method(built.method if built else "forward")

    def __call__(self, inputs: Tensors) -> CallOutputs:
        """Make one call, and return its outputs, then its mutated inputs, then its mutated buffers."""
        convention = self._convention
        returned = self._method.execute(inputs)
        new_inputs = dict(zip(convention.inputs_returned_first, returned, strict=False))
        outputs = returned[len(new_inputs) :]
        mutated_inputs = [
            new_inputs.get(position, inputs[position]) for position in convention.mutated_inputs
        ]
        mutated_buffers = [
            internals.buffer(self._method, name) if name in convention.readable_buffers else None
            for name in convention.mutated_buffers
        ]
        return [*outputs, *mutated_inputs, *mutated_buffers]


def load(flow: Flow, job: Job, lowered: Lowered) -> PteRunner:
    """Load a lowered .pte file on this machine."""
    return PteRunner(lowered, simulator_or_cpu(flow, lowered))


def has_kernel(operator: Any) -> bool:
    """Tell whether the runtime has a CPU kernel for any overload of this operator."""
    without_overload = operator.name().split(".")[0]
    return any(name.split(".")[0] == without_overload for name in _RUNTIME.operator_registry.operator_names)
