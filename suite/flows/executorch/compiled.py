"""Reads what a user's .pte file holds. Runs in the child."""

from collections import Counter
from pathlib import Path
from typing import Any

from executorch.exir import schema
from executorch.exir.tensor import get_scalar_type

from suite.core.errors import UsageError
from suite.flows import graphs
from suite.flows.base import Built, CallingConvention, Flow, Job, Lowered, Skip
from suite.flows.executorch import internals
from suite.flows.htp import qairt


def adopt(flow: Flow, job: Job, file: Path, outputs: int | None) -> Lowered:
    if file.suffix.lower() != ".pte":
        raise Skip(f"{flow.name} runs a .pte file, and this is none")
    data = file.read_bytes()
    try:
        plans = {plan.name: plan for plan in internals.read_pte(data).execution_plan}
    except Exception:
        raise UsageError(
            f"{file.name} is truncated, or is not an ExecuTorch program. Copy it again."
        ) from None
    if not (plan := plans.get("forward")):
        raise UsageError(
            f"{file.name} has no method `forward`, only {', '.join(plans)}. Export that one alone."
        )
    on_htp = [each for each in plan.delegates if each.id == "QnnBackend"]
    if flow.control and on_htp:
        raise Skip(f"{flow.name} has no QNN, and this file needs it")

    calls = [each.instr_args for chain in plan.chains for each in chain.instructions]
    operators = [plan.operators[each.op_index] for each in calls if isinstance(each, schema.KernelCall)]
    cpu = Counter(f"{op.name.replace('::', '.')}.{op.overload}" for op in operators)
    cpu.update(f"{each.id}.delegate" for each in plan.delegates if each not in on_htp)
    # The file does not say which ops are inside a partition.
    where = graphs.split_placement({}, cpu, len(on_htp), graphs.is_quantization)

    # The new value of a mutated input has that input's own id.
    leading = 0 if outputs is None else max(len(plan.outputs) - outputs, 0)
    written = [plan.inputs.index(each) for each in plan.outputs[:leading] if each in plan.inputs]
    infos = [getattr(value.val, "extra_tensor_info", None) for value in plan.values]
    named = {info.fully_qualified_name for info in infos if info}
    built = Built(
        inputs=[_slot(plan.values[each].val) for each in plan.inputs],
        outputs=[_slot(plan.values[each].val) for each in plan.outputs[len(written) :]],
        socs=[internals.soc_of(each.compile_specs) for each in on_htp],
        qairt=qairt.build_named_in(data),
        # QNN keeps the names of a partition's inputs and outputs.
        quantized=b"quantize_per_" in data,
    )
    convention = CallingConvention(written, [name for name in job.mutated_buffers if name in named])
    return Lowered(artifact=file, convention=convention, built=built, **where)


def _slot(value: Any) -> tuple[str, list[int | None]]:
    if not isinstance(value, schema.Tensor):
        return type(value).__name__.lower(), []
    fixed = value.shape_dynamism == schema.TensorShapeDynamism.STATIC
    return str(get_scalar_type(value.scalar_type)).removeprefix("torch."), [
        e if fixed else None for e in value.sizes
    ]
