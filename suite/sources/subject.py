"""The model under test, as a function from flat tensors to flat tensors. Runs in the child."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import torch

from suite.flows.base import EdgeScale, Tensors
from suite.flows.places import Place
from suite.judge import Calls
from suite.records.answers import Tally, TaskRecord
from suite.records.error_model import ErrorModel
from suite.records.triggers import Use
from suite.sources.tensors import buffers_restored, copies, tensors_of


class Subject(ABC):
    """A loaded model with its inputs. Call `reference` first and then `export`: each sets more attributes."""

    # --- Known once the model is loaded.

    # The inputs of each call that is judged, and of each call that a quantizer calibrates on.
    calls: Sequence[Tensors]
    calibration: Sequence[Tensors]
    input_names: Sequence[str]
    warnings: Sequence[str] = ()
    # The size that the inputs give each symbolic dimension of an ONNX file.
    fixed_dimensions: Mapping[str, int] = {}
    # The user's compiled file, if this model is only its reference.
    compiled: Path | None = None
    # The scale of each integer input and output that stands for floats, by its position.
    input_scales: Mapping[int, EdgeScale] = {}
    output_scales: Mapping[int, EdgeScale] = {}
    # For each tensor in `calls` that was quantized from the user's floats, those floats.
    unquantized_inputs: Mapping[torch.Tensor, torch.Tensor] = {}
    # Whether the model takes a token beside floats that hold only its past, as a decoder with a cache does.
    takes_tokens: bool = False
    # For one graph of a model that generates: the names of all of its graphs, and for each call, the position
    # of the judged prompt that the call is made from.
    graph_names: Sequence[str] = ()
    prompt_of_call: Sequence[int] = ()

    # --- Known after `reference`.

    # The names of what the model returns, then of its mutated inputs, and then of its mutated buffers.
    output_names: Sequence[str] = ()
    mutated_inputs: Sequence[int] = ()
    mutated_buffers: Sequence[str] = ()
    # Whether the flow keeps mutated buffers from one call to the next.
    keeps_state: bool = False
    # Whether the last call's outputs would differ had the earlier calls' state been lost.
    shows_state: bool = False
    # The file that an ONNX model was saved to, with its dimensions fixed.
    onnx_model: Path | None = None
    # For a model that came quantized: the float model that it was made from, and that model's outputs.
    float_model: "Subject | None" = None
    float_outputs: Sequence[Tensors] = ()

    # --- Known after `export`.

    program: torch.export.ExportedProgram | None = None
    # Each node's module and source line, by the node's name.
    places: Mapping[str, Place] = {}
    # Each node's op and module, by the node's name.
    nodes: Mapping[str, tuple[str, str]] = {}
    # How many nodes each op has.
    ops: Mapping[str, int] = {}
    # The dynamic sizes in words, for a message.
    dynamic_sizes: str = ""
    # Whether any value is a 16-bit float.
    uses_half: bool = False
    # The bits of the activations, if the model came quantized.
    quantized_bits: int | None = None
    # Mutated buffers that read nothing else and that nothing reads, such as `num_batches_tracked`.
    counters: Sequence[str] = ()

    @property
    def returned(self) -> int:
        """Count the judged tensors that the model returns. What it mutates comes after those."""
        return len(self.output_names) - len(self.mutated_inputs) - len(self.mutated_buffers)

    @abstractmethod
    def reference(self, *, keeps_state: bool) -> list[Tensors]:
        """Return the right outputs of each call. `calls` may change to those that the flow can be held to."""

    @abstractmethod
    def export(self) -> None:
        """Trace the model if it is not a graph yet, and note the facts of its graph."""

    @abstractmethod
    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        """Run the model as it is on the CPU, and return each call's outputs."""

    @abstractmethod
    def run_rounded(self, *, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        """Run `calls` with every value rounded: to 16 bits if `half`, and else to a little under fp32.

        `errors` says how the backend departs from plain rounding. Each `trial` number rounds in another way.
        """

    def uses(self, ops: Collection[str]) -> list[Use]:
        """Return the op and the facts of each exported node that has one of these ops."""
        return []

    def task_record(self) -> TaskRecord | None:
        """Describe the task and the samples of a pretrained model. Any other model has none."""
        return None

    def without_padding(self, calls: Calls) -> Calls:
        """Return each call's outputs without the positions that only pad its sample to a fixed size."""
        return calls

    def tally(self, floats: Calls, others: Calls) -> Tally:
        """Compare the task's answers in another model's outputs with those in the float model's."""
        return Tally()

    def constant_agreement(self, floats: Calls) -> float:
        """Return the agreement that a model would reach if it gave one answer whatever its input."""
        return 1.0

    def padding_warnings(self, floats: Calls) -> list[str]:
        """Warn if padding changes the float model's own answer, or cannot be left out of its outputs."""
        return []

    def run_module(self, module: torch.nn.Module, calls: Sequence[Tensors]) -> list[Tensors]:
        """Run the model, or any graph made from it. Return each call's outputs, then what it mutated."""
        with torch.no_grad(), buffers_restored(module, self.mutated_buffers):
            return [copies(self._outputs_and_mutations(module, copies(inputs))) for inputs in calls]

    def _outputs_and_mutations(self, module: torch.nn.Module, inputs: Tensors) -> list[torch.Tensor]:
        outputs = tensors_of(module(*inputs))
        if not self.keeps_state:
            # The module was changed to return what it mutates.
            return outputs
        mutated_inputs = [inputs[position] for position in self.mutated_inputs]
        mutated_buffers = [module.get_buffer(name) for name in self.mutated_buffers]
        return [*outputs, *mutated_inputs, *mutated_buffers]


class NoModel(Subject):
    """Stands for a compiled file that has no --reference, and so has nothing to be run on."""

    calls = ()
    calibration = ()
    input_names = ()

    def reference(self, *, keeps_state: bool) -> list[Tensors]:
        return []

    def export(self) -> None:
        pass

    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        return []

    def run_rounded(self, *, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        return []
