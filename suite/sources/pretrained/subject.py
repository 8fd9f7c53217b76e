"""A pretrained model under test, for a task that one forward pass answers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from suite.judge import Calls
from suite.records.answers import Tally, TaskRecord
from suite.records.hub_names import revision_in
from suite.sources.pretrained.checkpoint import random_weight_warnings
from suite.sources.pretrained.inputs import FixedInputs, NamedInputs, ProcessedSample, real_part
from suite.sources.pretrained.task import NamedOutputs, Task
from suite.sources.tensors import copies
from suite.sources.torch_subject import TorchSubject


class PretrainedSubject(TorchSubject):
    """A transformers model with one call for each sample. The model itself is not wrapped or changed."""

    def __init__(self, task: Task, fixed: FixedInputs, judged_count: int, *, pads_on_left: bool) -> None:
        """The first `judged_count` samples are judged, and the others calibrate."""
        self._task = task
        self._sizes = fixed.sizes
        self._pads_on_left = pads_on_left
        self._arguments = {**_plain_call_arguments(task), **fixed.arguments}
        first_inputs = fixed.samples[0].inputs
        super().__init__(task.pretrained.model, (), {**first_inputs, **self._arguments})
        calls = [copies(list(sample.inputs.values())) for sample in fixed.samples]
        self.calls, self.calibration = calls[:judged_count], calls[judged_count:]
        self.input_names = [*first_inputs]
        # `tune` judges only some of the calls, so a call's sample is found by the call's first tensor.
        self._samples = {call[0]: sample for call, sample in zip(calls, fixed.samples, strict=True)}
        self._unpadded_outputs: dict[ProcessedSample, NamedOutputs | None] = {}

    def export(self) -> None:
        super().export()
        assert self.program
        # Many checkpoints lack a weight that only training reads, and that is worth no warning.
        parameters = self.program.graph_signature.inputs_to_parameters
        placeholders = self.program.graph.find_nodes(op="placeholder")
        used = {parameters.get(node.name, "").removeprefix("model.") for node in placeholders if node.users}
        missing = used.intersection(self._task.pretrained.missing_weights)
        self.warnings = [*self.warnings, *random_weight_warnings(missing)]

    def task_record(self) -> TaskRecord:
        return TaskRecord(
            name=self._task.name,
            revision=revision_in(self._task.pretrained.folder),
            calibration_samples=len(self.calibration),
            judged_samples=len(self.calls),
            sizes=self._sizes,
            padded_samples=sum(sample.unpadded is not None for sample in self._judged_samples()),
            unit=self._task.unit,
        )

    def without_padding(self, calls: Calls) -> Calls:
        return [
            [
                replace(output, values=self._real_values(sample, key, output.values))
                for key, output in zip(self._keys(len(outputs)), outputs, strict=True)
            ]
            for sample, outputs in zip(self._judged_samples(), calls, strict=True)
        ]

    def tally(self, floats: Calls, others: Calls) -> Tally:
        return self._task.tally(self._judged_samples(), self._named(floats), self._named(others))

    def constant_agreement(self, floats: Calls) -> float:
        return self._task.constant_agreement(self._judged_samples(), self._named(floats))

    def padding_warnings(self, floats: Calls) -> list[str]:
        samples, padded = self._judged_samples(), self._named(floats)
        unpadded = [
            self._unpadded(sample) or outputs for sample, outputs in zip(samples, padded, strict=True)
        ]
        warnings = []
        if changed := self._task.tally(samples, unpadded, padded).disagreements:
            warnings.append(
                f"padding to a fixed size changes the float model's own answer for {len(changed)} of the "
                f"{len(samples)} samples. Agreement compares the two models on the padded samples"
            )
        if kept := [sample for sample in samples if sample.unpadded and self._unpadded(sample) is None]:
            warnings.append(
                f"the float model does not run on {len(kept)} of the {len(samples)} samples without padding, "
                f"such as {kept[0].name[:80]!r}. Their padding is therefore judged too, and counts in every "
                "figure"
            )
        return warnings

    def check_runs(self) -> None:
        """Run the first call, so that a size which the model cannot take raises here."""
        self._run_eagerly(self._judged_samples()[0].inputs)

    def obstacle_to_agreement(self) -> str:
        """Run the float model, and say why no agreement could be measured. Return "" if one can."""
        samples = self._judged_samples()
        floats = [self._unpadded(sample) or self._run_eagerly(sample.inputs) for sample in samples]
        tally = self._task.tally(samples, floats, floats)
        return "" if tally.compared else tally.warnings[0]

    def _judged_samples(self) -> list[ProcessedSample]:
        return [self._samples[call[0]] for call in self.calls]

    def _keys(self, count: int) -> list[str]:
        """Return transformers' name for each of a call's first `count` outputs, such as "logits"."""
        names = [*self.output_names, *[""] * count][:count]
        return [name.removeprefix("output['").removesuffix("']") for name in names]

    def _named(self, calls: Calls) -> list[NamedOutputs]:
        return [
            {key: output.values for key, output in zip(self._keys(len(outputs)), outputs, strict=True)}
            for outputs in self.without_padding(calls)
        ]

    def _real_values(self, sample: ProcessedSample, key: str, values: np.ndarray) -> np.ndarray:
        """Cut an output down to the shape that it has when the sample is not padded.

        The model's own shapes say which axes follow the input's length, and how many frames a sound has.
        """
        real = (self._unpadded(sample) or {}).get(key)
        if real is None or real.ndim != values.ndim or np.greater(real.shape, values.shape).any():
            return values
        return values[real_part(real.shape, values.shape, on_left=self._pads_on_left)]

    def _unpadded(self, sample: ProcessedSample) -> NamedOutputs | None:
        """Return the float model's outputs for a sample without its padding, or None if it has no padding."""
        if sample.unpadded is not None and sample not in self._unpadded_outputs:
            try:
                self._unpadded_outputs[sample] = self._run_eagerly(sample.unpadded)
            except (RuntimeError, ValueError):
                # A sound may be shorter than the model's first kernel. All of its output is then judged.
                self._unpadded_outputs[sample] = None
        return self._unpadded_outputs.get(sample)

    def _run_eagerly(self, inputs: NamedInputs) -> NamedOutputs:
        with torch.no_grad():
            outputs = self._task.pretrained.model(**inputs, **self._arguments)
        return {key: value.numpy() for key, value in outputs.items() if isinstance(value, torch.Tensor)}


def _plain_call_arguments(task: Task) -> Mapping[str, Any]:
    """Return the arguments that make a model return named outputs, and no cache."""
    pretrained = task.pretrained
    arguments: dict[str, Any] = {"return_dict": True}
    if pretrained.takes("use_cache") or getattr(pretrained.model.config, "use_cache", False):
        arguments["use_cache"] = False
    return arguments
