"""A runner gives the outputs of a lowered model, and says where they were computed. Runs in the child.

Lowering ends with a `Lowered`: an artifact and its calling convention. A runner starts from that record, and
keeps nothing else of the lowering. So any runner can take the artifact, on this machine or on another.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch

from suite.flows.base import Flow, Job, Lowered, ModelFunction, Tensors
from suite.records.devices import DeviceFacts
from suite.records.ran_on import RanOn

# The outputs of one call. None stands for a mutated buffer that the runner cannot read.
CallOutputs = Sequence[torch.Tensor | None]


class DeviceLink(Protocol):
    """A process on the machine of --device, which runs a framework's device program in its own folder."""

    # What that process says of its machine.
    facts: DeviceFacts

    def upload(self, file: Path, name: str) -> None:
        """Copy a file into the process's folder. `name` is a relative path that is not yet in use."""

    def download(self, name: str, file: Path) -> None:
        """Move a file from the process's folder to this machine."""

    def call(self, function: str, **arguments: Any) -> Any:
        """Call a function of the device program with JSON data, and return its value or raise its error."""

    def benchmark(self, function: str, **arguments: Any) -> Any:
        """Do as `call` does, but on an ordinary heap and outside the pair's time limit."""


class Runner(ABC):
    """Runs one artifact. It is given all the calls at once, so that it may send them elsewhere together."""

    # None where nothing shows that, as where a plug-in's flow does not say.
    ran_on: RanOn | None

    @abstractmethod
    def run(self, calls: Iterable[Tensors]) -> Sequence[CallOutputs]:
        """Make the calls in order, and return the outputs of each. The model may change the inputs."""

    def as_placed(self, lowered: Lowered) -> Lowered:
        """Return `lowered` with its ops where this runner has them. A machine that compiles may move some."""
        return lowered

    def measure_ms(self) -> float | None:
        """Return the time of one call, after `run`. Only real hardware has one."""
        return None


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


def load_runner(flow: Flow, job: Job, lowered: Lowered, device: DeviceLink | None = None) -> Runner:
    """Have a flow load its artifact on `device`, or else on this machine, and return the runner of it."""
    if device:
        return flow.load_on_device(job, lowered, device)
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
