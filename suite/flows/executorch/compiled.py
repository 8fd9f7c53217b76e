"""Reads what a user's .pte file holds. Runs in the child."""

import re
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from executorch.exir import schema
from executorch.exir.tensor import get_scalar_type

from suite.core.errors import UsageError
from suite.flows import graphs
from suite.flows.base import Built, CallingConvention, EdgeScale, Flow, Job, Lowered, Skip, Slot
from suite.flows.executorch import internals, scales, weights
from suite.flows.executorch.dim_orders import with_dim_orders
from suite.flows.htp import SOCS, contexts, qairt
from suite.flows.htp.contexts import QnnContext

_QNN = "QnnBackend"
# The QNN delegate's payload starts with a magic number, a signature and the size of what follows the header.
_HEADER = struct.Struct("<IqQ236x")
_MAGIC = 0x5678ABCD


def adopt(flow: Flow, job: Job, file: Path, outputs: int | None) -> Lowered:
    """Describe the file's first method. Its `methods` has every method that computes something."""
    if file.suffix.lower() != ".pte":
        raise Skip(f"{flow.name} runs a .pte file, and this is none")
    program = _PteContents(flow, job, file)
    methods = {plan.name: partial(program.method, plan, outputs) for plan in program.methods}
    if not methods:
        raise UsageError(f"{file.name} has no method that computes anything. Export it with its model.")
    return replace(program.method(program.methods[0], outputs), methods=methods)


class _PteContents:
    """A parsed .pte file, with the contexts and the weights that its methods share.

    ExecuTorch calls a method's record its execution plan. A plan refers to its tensors by ids in `values`.
    """

    def __init__(self, flow: Flow, job: Job, file: Path) -> None:
        self._job, self._file = job, file
        data = file.read_bytes()
        pte = weights.read_program(file, data)
        self._plans = pte.program.execution_plan
        # A constant method, such as `get_max_seq_len`, takes nothing and runs nothing.
        self.methods = [plan for plan in self._plans if plan.inputs or scales.instructions(plan)]
        self._getters = {plan.name: plan for plan in self._plans if plan not in self.methods}
        self._partitions = [delegate for plan in self.methods for delegate in _qnn_delegates(plan).values()]
        # A payload is the compiled bytes of a partition. Several partitions may share one, by its index.
        payload_indices = [delegate.processed.index for delegate in self._partitions]
        payloads = {index: pte.program.backend_delegate_data[index].data for index in payload_indices}
        if flow.control and payloads:
            raise Skip(f"{flow.name} has no QNN, and this file needs it")
        self._qairt = qairt.build_named_in(data)
        self._payloads = payloads
        self._contexts = {
            index: context for index, payload in payloads.items() if (context := self._context_in(payload))
        }
        self._weight_files = weights.files_for(file, pte)
        self._weights = weights.as_one_file(self._weight_files, job.folder)
        self._for_simulator = self._with_single_contexts(data)

    def method(self, plan: Any, outputs: int | None) -> Lowered:
        """Describe one method. `outputs` is how many tensors its reference returns, if it has one."""
        cpu_ops = _cpu_ops(plan)
        # The file does not say which ops are inside a partition.
        counts = graphs.count_placement({}, cpu_ops, len(_qnn_delegates(plan)), graphs.is_quantization)
        convention = self._calling_convention(plan, outputs)
        built = self._built(plan, plan.outputs[len(convention.inputs_returned_first) :])
        if any(map(graphs.is_quantization, cpu_ops)) or built.input_scales or built.output_scales:
            built = replace(built, quantized=True)
        return Lowered(
            artifact=self._file, convention=convention, built=built, also_kept=self._weight_files, **counts
        )

    def _calling_convention(self, plan: Any, outputs: int | None) -> CallingConvention:
        """Read how a method lays out its tensors, and returns what it mutates."""
        extra_outputs = 0 if outputs is None else max(len(plan.outputs) - outputs, 0)
        # The new value of a mutated input has that input's own id.
        inputs_returned_first = [
            plan.inputs.index(value) for value in plan.outputs[:extra_outputs] if value in plan.inputs
        ]
        tensor_infos = [getattr(value.val, "extra_tensor_info", None) for value in plan.values]
        named_tensors = {info.fully_qualified_name for info in tensor_infos if info}
        convention = CallingConvention(
            inputs_returned_first=inputs_returned_first,
            readable_buffers=[name for name in self._job.mutated_buffers if name in named_tensors],
            mutated_inputs=self._job.mutated_inputs,
            mutated_buffers=self._job.mutated_buffers,
        )
        return with_dim_orders(convention, plan)

    def _built(self, plan: Any, outputs: Sequence[int]) -> Built:
        """Describe a method's tensors and contexts. `outputs` are the ids of the model's own outputs."""
        partitions = _qnn_delegates(plan)
        used_contexts: list[QnnContext] = []
        qnn_graphs, quantized = {}, False
        for index, partition in partitions.items():
            if not (context := self._contexts.get(partition.processed.index)):
                # QNN keeps the names of a partition's inputs and outputs.
                quantized |= b"quantize_per_" in self._payloads[partition.processed.index]
                continue
            used_contexts.append(context)
            if graph := context.graph(plan.name):
                qnn_graphs[index] = graph
                quantized |= context.quantizes([graph])
        value_scales = scales.by_value(plan, qnn_graphs)
        return Built(
            inputs=[_slot(plan.values[value].val) for value in plan.inputs],
            outputs=[_slot(plan.values[value].val) for value in outputs],
            socs=[soc for part in partitions.values() for soc in internals.socs_of(part.compile_specs)],
            chips=[context.chips for context in used_contexts],
            qairt=self._qairt,
            quantized=quantized,
            input_scales=self._edge_scales(plan, "input", plan.inputs, value_scales),
            output_scales=self._edge_scales(plan, "output", outputs, value_scales),
            method=plan.name,
            method_index=self._plans.index(plan),
            covers=[plan.name],
            weights=self._weights,
            simulator_obstacle=contexts.simulator_obstacle(used_contexts),
            for_simulator=self._for_simulator,
        )

    def _edge_scales(
        self, plan: Any, side: str, values: Sequence[int], value_scales: dict[int, EdgeScale]
    ) -> dict[int, EdgeScale]:
        """Return the scale of each integer tensor in `values`, by position. `side` is input or output."""
        # A getter's name need not start with its method's, where there is no doubt which one that is.
        is_default = plan.name == "forward" or len(self.methods) == 1
        prefixes = [f"{plan.name}_", ""] if is_default else [f"{plan.name}_"]
        edge_scales = {}
        for position, value in enumerate(values):
            recorded = scales.from_getters(self._getters, prefixes, f"{side}{position}")
            scale = recorded or value_scales.get(value)
            if scale and _is_integer_tensor(plan.values[value].val):
                edge_scales[position] = scale
        return edge_scales

    def _context_in(self, payload: bytes) -> QnnContext | None:
        """Read a payload's context. One of another form gives None, and is left for the runtime to judge."""
        if len(payload) < _HEADER.size:
            return None
        magic, _, size = _HEADER.unpack_from(payload)
        if magic != _MAGIC:
            return None
        return contexts.read(payload[_HEADER.size : _HEADER.size + size], self._job.soc, self._file.name)

    def _with_single_contexts(self, data: bytes) -> Path | None:
        """Write a copy in which each DLC gives way to this SoC's context, if there is any to replace."""
        in_dlcs = {index: context for index, context in self._contexts.items() if context.is_from_dlc}
        if not in_dlcs or contexts.simulator_obstacle(list(in_dlcs.values())):
            return None
        for index, context in in_dlcs.items():
            payload = self._payloads[index]
            magic, signature, _ = _HEADER.unpack_from(payload)
            single = _HEADER.pack(magic, signature, len(context.data)) + context.data
            data = _overwritten(data, payload, single)
        for spec in {bytes(partition.compile_specs[0].value) for partition in self._partitions}:
            data = _overwritten(data, spec, internals.spec_for_one_soc(spec, SOCS[self._job.soc]))
        copy = self._job.folder / self._file.name
        copy.write_bytes(data)
        return copy


def _overwritten(data: bytes, old: bytes, new: bytes) -> bytes:
    """Replace `old` with the shorter `new` and padding, which keeps every offset in the file right."""
    assert len(new) <= len(old)
    return data.replace(old, new.ljust(len(old), b"\0"))


def _qnn_delegates(plan: Any) -> dict[int, Any]:
    """Return a method's QNN partitions, by their positions among its delegates."""
    return {index: delegate for index, delegate in enumerate(plan.delegates) if delegate.id == _QNN}


def _is_integer_tensor(value: Any) -> bool:
    dtype, _ = _slot(value)
    return bool(re.match(r"u?int\d", dtype))


def _cpu_ops(plan: Any) -> Counter[str]:
    """Count the ops that a method runs outside QNN. A call of another backend counts as one op."""
    kernels = [call for call in scales.instructions(plan) if isinstance(call, schema.KernelCall)]
    operators = [plan.operators[call.op_index] for call in kernels]
    ops = Counter(f"{op.name.replace('::', '.')}.{op.overload}" for op in operators)
    ops.update(f"{delegate.id}.delegate" for delegate in plan.delegates if delegate.id != _QNN)
    return ops


def _slot(value: Any) -> Slot:
    """Return the dtype and shape of a plan's value. One that is not a tensor has its type's name."""
    if not isinstance(value, schema.Tensor):
        return type(value).__name__.lower(), []
    fixed = value.shape_dynamism == schema.TensorShapeDynamism.STATIC
    dtype = str(get_scalar_type(value.scalar_type)).removeprefix("torch.")
    return dtype, [size if fixed else None for size in value.sizes]
