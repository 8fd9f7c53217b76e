"""What --keep-artifacts takes to a device, and the outputs that come back from one. Runs in the child."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.core import layouts
from suite.core.errors import UsageError
from suite.flows.base import METHOD_INDEX_FILE, SETUP_FILE, Flow, Lowered, Tensors
from suite.pair.evidence import Outputs
from suite.pair.spec import PairRequest
from suite.records.runs import command_for
from suite.sources import npz
from suite.sources.subject import Subject

# The zip comment of each kept .npz file, which a copy keeps too.
_KEPT_MARK = b"kept by lowercheck"


@dataclass(frozen=True)
class Layout:
    """A lowered file may return mutated inputs first, where the judge has them after the outputs."""

    flow: Flow
    lowered: Lowered
    subject: Subject

    @property
    def positions(self) -> list[int | None]:
        """For each tensor that the file returns, its place among those that are judged, if it has one."""
        subject = self.subject
        if not self.flow.keeps_state:
            return list(range(len(subject.output_names)))
        mutated = {position: subject.returned + n for n, position in enumerate(subject.mutated_inputs)}
        return [*map(mutated.get, self.lowered.convention.inputs_returned_first), *range(subject.returned)]

    @property
    def judged_dim_orders(self) -> dict[int, layouts.DimOrder]:
        """The order in memory of each output that is not row-major, by its place among those judged."""
        orders = self.lowered.convention.output_dim_orders
        places = enumerate(self.positions)
        return {place: orders[index] for index, place in places if place is not None and index in orders}


def _folder() -> Path:
    folder = Path(tempfile.gettempdir(), "artifacts")
    folder.mkdir(exist_ok=True)
    return folder


def keep_model(
    request: PairRequest, layout: Layout, calls: Sequence[Tensors], reference: Sequence[Tensors]
) -> None:
    """Save the lowered file, with what a device needs to run it and the answers that it should give."""
    folder, flow, lowered = _folder(), layout.flow, layout.lowered
    for path in (lowered.artifact, *lowered.also_kept):
        for file in path.parent.iterdir():
            if file.name.startswith(path.name):
                shutil.copy(file, folder)
    if not calls:
        return
    _keep_tensors(folder, "input", calls, lowered.convention.input_dim_orders)
    _keep_tensors(folder, "reference", reference, layout.judged_dim_orders)
    lines = (
        " ".join(f"{npz.key('input', call, i)}.raw" for i in range(len(calls[0])))
        for call in range(len(calls))
    )
    (folder / "input_list.txt").write_text("".join(f"{line}\n" for line in lines))
    settings = replace(request.settings, device_outputs=None)
    judging = command_for(request.pair.case.target, flow.name, request.pair.id, settings)
    for name, text in flow.device_files(lowered, settings.soc, f"{judging} --device-outputs").items():
        (folder / name).write_text(text)
    _keep_setup(folder, request, flow, lowered)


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
    """Write what a device script needs in order to run the model as this pair did."""
    options, setup = request.settings.flow_options, lowered.setup
    facts = {
        "flow_options": {key: value for key, value in options.items() if key in flow.options},
        "cpu_ops": list(setup.cpu_ops) if setup else [],
        "keeps_float_nodes": bool(setup and setup.recipe.nodes("float")),
    }
    (folder / SETUP_FILE).write_text(json.dumps(facts, indent=2))
    if lowered.built and lowered.built.method_index:
        (folder / METHOD_INDEX_FILE).write_text(str(lowered.built.method_index))


def keep_outputs(layout: Layout, outputs: Outputs) -> None:
    """In the file's own order, and under the names that a device's would have."""
    folder, arrays = _folder(), {}
    for call, tensors in enumerate(outputs):
        for index, position in enumerate(layout.positions):
            if position is not None and position < len(tensors) and (tensor := tensors[position]) is not None:
                arrays[npz.key("output", call, index)] = npz.to_array(tensor)
                raw = layouts.to_bytes(tensor, layout.judged_dim_orders.get(position))
                (folder / f"output_{call}_{index}.raw").write_bytes(raw)
    _save_marked(folder / "outputs.npz", arrays)


def _save_marked(file: Path, arrays: Mapping[str, Any]) -> None:
    np.savez(file, **arrays)
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = _KEPT_MARK


def why_not_from_device(outputs: Path, flow: Flow, lowered: Lowered) -> str:
    """Say why the outputs that were given cannot be those of a device's HTP, or return "" if they can.

    Their values do not tell, since a device may agree with the simulator in every bit.
    """
    if flow.control or not (lowered.partitions or lowered.delegated_ops):
        return "nothing in this model runs on HTP"
    folder = outputs if outputs.is_dir() else outputs.parent
    is_kept_folder = all((folder / name).is_file() for name in ("references.npz", "input_list.txt"))
    if outputs.is_dir():
        is_kept = is_kept_folder and (folder / "outputs.npz").is_file()
    else:
        with zipfile.ZipFile(outputs) as archive:
            # Earlier releases left no mark.
            has_kept_name = is_kept_folder and outputs.name in ("outputs.npz", "references.npz")
            is_kept = archive.comment == _KEPT_MARK or has_kept_name
    if is_kept:
        return "--keep-artifacts wrote them. The device script writes device_outputs, so give that"
    return ""


def read_device_outputs(path: str, layout: Layout, reference: Sequence[Tensors]) -> Outputs:
    positions = layout.positions
    returned = (
        _from_folder(Path(path), layout, reference)
        if Path(path).is_dir()
        else _from_npz(path, layout, reference)
    )
    outputs = []
    for inputs, tensors in zip(layout.subject.calls, returned, strict=True):
        # A mutated input that the file does not return is as it was, and its buffers cannot be read.
        unchanged = {
            layout.subject.returned + n: inputs[i] for n, i in enumerate(layout.subject.mutated_inputs)
        }
        found = unchanged | dict(zip(positions, tensors, strict=True))
        outputs.append([found.get(position) for position in range(len(reference[0]))])
    return outputs


def _from_folder(folder: Path, layout: Layout, reference: Sequence[Tensors]) -> Outputs:
    """As `qnn_executor_runner` writes them: bare bytes, in output_<call>_<index>.raw."""
    positions, dim_orders = layout.positions, layout.judged_dim_orders
    calls, count = len(reference), len(positions)
    for extra in (f"output_{calls}_0.raw", f"output_0_{count}.raw"):
        if (folder / extra).exists():
            raise UsageError(
                f"{folder} has {extra}, and this pair has {calls} call(s) of {count} output(s). {_SAME}"
            )

    def read(file: Path, like: torch.Tensor, dim_order: layouts.DimOrder | None) -> torch.Tensor:
        if not file.is_file():
            raise UsageError(
                f"{file} is missing: this pair has {calls} call(s) of {count} output(s). {_SAME}"
            )
        if (size := file.stat().st_size) != like.nbytes:
            raise UsageError(
                f"{file} has {size} bytes, and {like.dtype} {list(like.shape)} has {like.nbytes}. {_SAME}"
            )
        return layouts.from_bytes(file.read_bytes(), like, dim_order)

    return [
        [
            None if at is None else read(folder / f"output_{call}_{i}.raw", right[at], dim_orders.get(at))
            for i, at in enumerate(positions)
        ]
        for call, right in enumerate(reference)
    ]


def _from_npz(file: str, layout: Layout, reference: Sequence[Tensors]) -> Outputs:
    """Named as the kept outputs.npz names them, or else as --inputs takes arrays."""
    names = layout.subject.output_names
    slots = [
        npz.Slot(names[at], tuple(reference[0][at].shape), reference[0][at].dtype)
        for at in layout.positions
        if at is not None
    ]
    calls = npz.read_calls(file, slots, "output")
    if len(calls) != len(reference):
        raise UsageError(
            f"{file} holds the outputs of {len(calls)} call(s), and this pair has {len(reference)}. {_SAME}"
        )
    given = [iter(tensors) for tensors in calls]
    return [[None if at is None else next(tensors) for at in layout.positions] for tensors in given]


_SAME = "Give the outputs of this model, on the kept inputs."
