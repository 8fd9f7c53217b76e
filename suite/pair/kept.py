"""Saves what --keep-artifacts takes to a device, and reads the outputs that come back. Runs in the child."""

import json
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.core import layouts
from suite.core.errors import UsageError
from suite.flows.base import METHOD_INDEX_FILE, RECEIPT_FILE, RECEIPT_MARK, SETUP_FILE, Flow, Lowered, Tensors
from suite.flows.lowering import Setup
from suite.pair.judged_tensors import Outputs
from suite.pair.spec import PairRequest, artifacts_folder, options_for
from suite.records.runs import command_for, settings_for_one_model
from suite.sources import npz
from suite.sources.slots import Slot
from suite.sources.subject import Subject

# The zip comment of each kept .npz file, which a copy keeps too.
_KEPT_MARK = b"kept by lowercheck"
_ADVICE_IF_MISFIT = "Give the outputs of this model, on the kept inputs."


@dataclass(frozen=True)
class Layout:
    """Matches the tensors that a lowered file returns to those that are judged.

    A file may return mutated inputs first, where the judge has them after the outputs. Here an "index" counts
    the file's tensors, and a "position" counts the judged ones.
    """

    flow: Flow
    lowered: Lowered
    subject: Subject

    @property
    def mutated_input_positions(self) -> dict[int, int]:
        """Return the position of each mutated input, by its number among the model's inputs."""
        numbered = enumerate(self.subject.mutated_inputs, start=self.subject.returned)
        return {input_number: position for position, input_number in numbered}

    @property
    def positions(self) -> list[int | None]:
        """Return the position of each tensor that the file returns, or None for one that is not judged."""
        if not self.flow.keeps_state:
            return list(range(len(self.subject.output_names)))
        returned_inputs = self.lowered.convention.inputs_returned_first
        return [*map(self.mutated_input_positions.get, returned_inputs), *range(self.subject.returned)]

    @property
    def judged_positions(self) -> dict[int, int]:
        """Return the position of each of the file's tensors that is judged, by its index."""
        return {index: position for index, position in enumerate(self.positions) if position is not None}

    @property
    def judged_dim_orders(self) -> dict[int, layouts.DimOrder]:
        """Return the order in memory of each output that is not row-major, by its position."""
        orders = self.lowered.convention.output_dim_orders
        return {
            position: orders[index] for index, position in self.judged_positions.items() if index in orders
        }


def keep_model(
    request: PairRequest, layout: Layout, calls: Sequence[Tensors], reference: Sequence[Tensors]
) -> None:
    """Save the lowered file, with what a device needs to run it and the answers that it should give."""
    folder = artifacts_folder(request.artifacts_subfolder)
    lowered = layout.lowered
    for path in (lowered.artifact, *lowered.also_kept):
        # A model's external data, such as model.onnx.data, is named after it.
        for file in path.parent.iterdir():
            if file.name.startswith(path.name):
                shutil.copy(file, folder)
    if not calls:
        return
    _keep_tensors(folder, "input", calls, lowered.convention.input_dim_orders)
    _keep_tensors(folder, "reference", reference, layout.judged_dim_orders)
    _keep_input_list(folder, calls)
    if _has_dynamic_shapes(layout):
        _keep_shapes(folder, layout, calls, reference)
    _keep_device_scripts(folder, request, layout)
    _keep_setup(folder, request, layout.flow, lowered)


def _keep_input_list(folder: Path, calls: Sequence[Tensors]) -> None:
    """Write the list that Qualcomm's runners take: one line for each call, which names its raw inputs."""
    with (folder / "input_list.txt").open("w") as file:
        for call, inputs in enumerate(calls):
            names = [f"{npz.key('input', call, index)}.raw" for index in range(len(inputs))]
            print(" ".join(names), file=file)


def _has_dynamic_shapes(layout: Layout) -> bool:
    built = layout.lowered.built
    return any(None in shape for _, shape in built.inputs) if built else bool(layout.subject.dynamic_sizes)


def _keep_shapes(
    folder: Path, layout: Layout, calls: Sequence[Tensors], reference: Sequence[Tensors]
) -> None:
    """Write each call's shapes as `qnn_executor_runner` reads them, or only the first's if all are alike."""
    returned_inputs = layout.lowered.convention.inputs_returned_first
    texts = []
    for inputs, outputs in zip(calls, reference, strict=True):
        returned = [inputs[number] for number in returned_inputs]
        returned += [
            outputs[position] for position in layout.positions[len(returned) :] if position is not None
        ]
        texts.append((_shape_lines(inputs), _shape_lines(returned)))
    for call, (input_lines, output_lines) in enumerate(texts if len(set(texts)) > 1 else texts[:1]):
        (folder / f"input_shape_{call}.txt").write_text(input_lines)
        (folder / f"output_shape_{call}.txt").write_text(output_lines)


def _shape_lines(tensors: Tensors) -> str:
    # The runner cannot parse an empty line. It takes each rank from the model, so 1 serves for a scalar.
    return "".join(", ".join(map(str, tensor.shape or [1])) + "\n" for tensor in tensors)


def _keep_device_scripts(folder: Path, request: PairRequest, layout: Layout) -> None:
    """Write the flow's scripts that run the file on a device, and that then judge what comes back."""
    flow, lowered, target = layout.flow, layout.lowered, request.pair.case.target
    settings = settings_for_one_model(request.settings, target, layout.subject.task_record())
    settings = replace(settings.without_device(), device_outputs=None)
    # A file that came compiled has no setup of its own, and is loaded with the run's options.
    setup = lowered.setup or Setup(soc=settings.soc, options=options_for(flow, settings))
    lowered = replace(lowered, setup=setup)
    command = command_for(target, flow.name, request.pair.id, settings)
    for name, text in flow.device_files(lowered, settings.soc, f"{command} --device-outputs").items():
        (folder / name).write_text(text)


def _keep_tensors(
    folder: Path, kind: str, calls: Sequence[Tensors], dim_orders: Mapping[int, layouts.DimOrder]
) -> None:
    """Save the tensors in one .npz file, and each as raw bytes in the order that the lowered file has it."""
    _save_marked(folder / f"{kind}s.npz", npz.named_arrays(kind, calls))
    for call, tensors in enumerate(calls):
        for index, tensor in enumerate(tensors):
            raw = layouts.to_bytes(tensor, dim_orders.get(index))
            (folder / f"{npz.key(kind, call, index)}.raw").write_bytes(raw)


def _keep_setup(folder: Path, request: PairRequest, flow: Flow, lowered: Lowered) -> None:
    """Write what any runner needs in order to run the model as this pair did."""
    setup = lowered.setup
    facts = {
        "flow_options": options_for(flow, request.settings),
        "cpu_ops": list(setup.cpu_ops) if setup else [],
        "keeps_float_nodes": bool(setup and setup.recipe.nodes("float")),
    }
    (folder / SETUP_FILE).write_text(json.dumps(facts, indent=2))
    if lowered.built and lowered.built.method_index:
        (folder / METHOD_INDEX_FILE).write_text(str(lowered.built.method_index))


def keep_outputs(request: PairRequest, layout: Layout, outputs: Outputs) -> None:
    """Save the run's outputs in the file's own order, and under the names that a device script's have."""
    folder = artifacts_folder(request.artifacts_subfolder)
    arrays = {}
    for call, tensors in enumerate(outputs):
        for index, position in layout.judged_positions.items():
            tensor = tensors[position] if position < len(tensors) else None
            if tensor is not None:
                arrays[npz.key("output", call, index)] = npz.to_array(tensor)
                raw = layouts.to_bytes(tensor, layout.judged_dim_orders.get(position))
                (folder / _raw_output_name(call, index)).write_bytes(raw)
    _save_marked(folder / "outputs.npz", arrays)


def _raw_output_name(call: int, index: int) -> str:
    """Name the file of one output's bare bytes, as `qnn_executor_runner` does."""
    return f"output_{call}_{index}.raw"


def _save_marked(file: Path, arrays: Mapping[str, Any]) -> None:
    """Save an .npz file with a mark, so that it is never mistaken for a device's outputs."""
    np.savez(file, **arrays)
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = _KEPT_MARK


def why_not_from_device(outputs: Path, flow: Flow, lowered: Lowered) -> str:
    """Say why the outputs that were given cannot be those of a device's HTP, or return "" if they can.

    Their values do not tell, since a device may agree with the simulator in every bit.
    """
    if flow.control or not (lowered.partitions or lowered.delegated_ops):
        return "nothing in this model runs on HTP"
    if _was_kept_by_lowercheck(outputs):
        return "--keep-artifacts wrote them. The device script writes device_outputs, so give that"
    return ""


def has_receipt(outputs: Path) -> bool:
    """Say whether a device script signed a folder of raw files or an .npz file, which shows that HTP ran."""
    if outputs.is_dir():
        receipt_file = outputs / RECEIPT_FILE
        receipt = receipt_file.read_bytes() if receipt_file.is_file() else b""
    else:
        with zipfile.ZipFile(outputs) as archive:
            receipt = archive.comment
    return receipt.startswith(RECEIPT_MARK.encode())


def _was_kept_by_lowercheck(outputs: Path) -> bool:
    """Say whether a folder or an .npz file is one that --keep-artifacts wrote."""
    folder = outputs if outputs.is_dir() else outputs.parent
    is_kept_folder = all((folder / name).is_file() for name in ("references.npz", "input_list.txt"))
    if outputs.is_dir():
        return is_kept_folder and (folder / "outputs.npz").is_file()
    with zipfile.ZipFile(outputs) as archive:
        is_marked = archive.comment == _KEPT_MARK
    # Earlier releases left no mark.
    return is_marked or (is_kept_folder and outputs.name in ("outputs.npz", "references.npz"))


def read_device_outputs(path: str, layout: Layout, reference: Sequence[Tensors]) -> Outputs:
    """Read a folder of raw files or an .npz file, and return each call's tensors in the judge's order."""
    if Path(path).is_dir():
        returned_by_call = _read_raw_files(Path(path), layout, reference)
    else:
        returned_by_call = _read_npz(path, layout, reference)
    outputs = []
    for inputs, returned in zip(layout.subject.calls, returned_by_call, strict=True):
        # A mutated input that the file does not return is as it was. A buffer cannot be read, and stays None.
        unchanged = {position: inputs[number] for number, position in layout.mutated_input_positions.items()}
        tensors_by_position = unchanged | returned
        outputs.append([tensors_by_position.get(position) for position in range(len(reference[0]))])
    return outputs


def _read_raw_files(
    folder: Path, layout: Layout, reference: Sequence[Tensors]
) -> list[dict[int, torch.Tensor]]:
    """Read the files that `qnn_executor_runner` writes. Return each call's tensors by their positions."""
    call_count = len(reference)
    output_count = len(layout.positions)
    expectation = f"this pair has {call_count} call(s) of {output_count} output(s). {_ADVICE_IF_MISFIT}"
    for one_too_many in (_raw_output_name(call_count, 0), _raw_output_name(0, output_count)):
        if (folder / one_too_many).exists():
            raise UsageError(f"{folder} has {one_too_many}, and {expectation}")

    returned_by_call = []
    for call, right_outputs in enumerate(reference):
        returned = {}
        for index, position in layout.judged_positions.items():
            file = folder / _raw_output_name(call, index)
            if not file.is_file():
                raise UsageError(f"{file} is missing: {expectation}")
            returned[position] = _read_raw(
                file, right_outputs[position], layout.judged_dim_orders.get(position)
            )
        returned_by_call.append(returned)
    return returned_by_call


def _read_raw(file: Path, like: torch.Tensor, dim_order: layouts.DimOrder | None) -> torch.Tensor:
    """Read bare bytes as a tensor with the dtype and shape of `like`, or refuse a file of another size."""
    size = file.stat().st_size
    if size != like.nbytes:
        raise UsageError(
            f"{file} has {size} bytes, and {like.dtype} {list(like.shape)} has {like.nbytes}. "
            f"{_ADVICE_IF_MISFIT}"
        )
    return layouts.from_bytes(file.read_bytes(), like, dim_order)


def _read_npz(file: str, layout: Layout, reference: Sequence[Tensors]) -> list[dict[int, torch.Tensor]]:
    """Read arrays that are named as in the kept outputs.npz, or else as --inputs takes them.

    Return each call's tensors by their positions.
    """
    names = layout.subject.output_names
    positions = list(layout.judged_positions.values())
    right_outputs = reference[0]
    slots = [
        Slot(names[position], tuple(right_outputs[position].shape), right_outputs[position].dtype)
        for position in positions
    ]
    calls = npz.read(file, slots, "output").calls
    if len(calls) != len(reference):
        raise UsageError(
            f"{file} holds the outputs of {len(calls)} call(s), and this pair has {len(reference)}. "
            f"{_ADVICE_IF_MISFIT}"
        )
    return [dict(zip(positions, tensors, strict=True)) for tensors in calls]
