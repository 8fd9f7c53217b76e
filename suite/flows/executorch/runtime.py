"""From a lowered edge program to a .pte file and its outputs: the same for every ExecuTorch backend."""

from collections import Counter
from typing import Any

from executorch.exir import ExecutorchBackendConfig
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime
from torch.export.graph_signature import OutputKind

from suite.flows import graphs
from suite.flows.base import Job, Lowered, Runner, Tensors
from suite.flows.executorch import internals

# Importing the runtime's extension module takes a while, so the warm parent does it.
_RUNTIME = Runtime.get()


def has_kernel(operator: Any) -> bool:
    prefix = operator.name().split(".")[0]
    return any(name.split(".")[0] == prefix for name in _RUNTIME.operator_registry.operator_names)


def placement(edge: Any) -> dict[str, Any]:
    module = edge.exported_program().graph_module
    partitions = get_lowered_backend_modules(module)
    delegated: Counter[str] = Counter()
    for partition in partitions:
        delegated += graphs.count_ops(partition.original_module.graph_module)
    cpu = {name: n for name, n in graphs.count_ops(module).items() if "executorch_call_delegate" not in name}
    return graphs.split_placement(delegated, cpu, len(partitions), graphs.is_quantization)


def serialize(job: Job, edge: Any, where: dict[str, Any]) -> Lowered:
    job.stage("serialize")
    # Without this pass, ExecuTorch stores a mutated buffer's shape and not its first value.
    passes = [InitializedMutableBufferPass(["b_"])] if job.mutated_buffers else []
    program = edge.to_executorch(
        ExecutorchBackendConfig(passes=passes, emit_mutable_buffer_names=bool(passes))
    )
    artifact = job.folder / "model.pte"
    with artifact.open("wb") as file:
        program.write_to_file(file)
    signature = program.exported_program().graph_signature
    written_back = [
        signature.user_inputs.index(spec.target)
        for spec in signature.output_specs
        if spec.kind == OutputKind.USER_INPUT_MUTATION
    ]
    return Lowered(
        artifact=artifact, state=(written_back, set(signature.buffers_to_mutate.values())), **where
    )


def load(job: Job, lowered: Lowered) -> Runner:
    method = _RUNTIME.load_program(lowered.artifact).load_method("forward")
    written_back, outside_delegates = lowered.state

    def run(inputs: Tensors) -> list[Any]:
        # Mutated inputs come back ahead of the outputs.
        returned = method.execute(inputs)
        mutated = dict(zip(written_back, returned, strict=False))
        return [
            *returned[len(written_back) :],
            *(mutated.get(position, inputs[position]) for position in job.mutated_inputs),
            *(
                internals.buffer(method, name) if name in outside_delegates else None
                for name in job.mutated_buffers
            ),
        ]

    return run
