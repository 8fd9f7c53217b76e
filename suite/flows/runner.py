"""A runner gives the outputs of a lowered model, and says where they were computed. Runs in the child.

Lowering ends with a `Lowered`: an artifact and its calling convention. A runner starts from that record, and
keeps nothing else of the lowering. So any runner can take the artifact, on this machine or on another.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch

from suite.flows.base import Flow, Job, Lowered, ModelFunction, Tensors
from suite.records.ran_on import RanOn

# The outputs of one call. None stands for a mutated buffer that the runner cannot read.
CallOutputs = Sequence[torch.Tensor | None]


class Runner(ABC):
    """Runs one artifact. It is given all the calls at once, so that it may send them elsewhere together."""

    # None where a plug-in's flow does not say. Read it after `run`, since a runner may only learn it then.
    ran_on: RanOn | None

    @abstractmethod
    def run(self, calls: Iterable[Tensors]) -> Sequence[CallOutputs]:
        """Make the calls in order, and return the outputs of each. The model may change the inputs."""


class LocalRunner(Runner):
    """Runs a model that is loaded in this process, one call at a time."""

    @abstractmethod
    def __call__(self, inputs: Tensors) -> CallOutputs:
        """Make one call. The next call may overwrite the tensors that are returned."""

    def run(self, calls: Iterable[Tensors]) -> list[CallOutputs]:
        return [[_copy_of(output) for output in self(inputs)] for inputs in calls]


class FunctionRunner(LocalRunner):
    """Runs the plain function that a plug-in's `load` returned."""

    def __init__(self, function: ModelFunction, ran_on: RanOn | None) -> None:
        self._function = function
        self.ran_on = ran_on

    def __call__(self, inputs: Tensors) -> CallOutputs:
        return self._function(inputs)


def load_runner(flow: Flow, job: Job, lowered: Lowered) -> Runner:
    """Have a flow load its artifact on this machine, and return the runner of it."""
    loaded = flow.load(job, lowered)
    if isinstance(loaded, Runner):
        return loaded
    # A plain function does not say where it runs, but a control is known to use no accelerator.
    return FunctionRunner(loaded, RanOn.CPU if flow.control else None)


def simulator_or_cpu(flow: Flow, lowered: Lowered) -> RanOn:
    """Return where a built-in flow's model runs on this machine. Only a QNN partition uses the simulator."""
    return RanOn.SIMULATOR if lowered.partitions and not flow.control else RanOn.CPU


def _copy_of(output: object) -> torch.Tensor | None:
    return output.detach().clone() if isinstance(output, torch.Tensor) else None
