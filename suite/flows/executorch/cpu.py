"""The `portable` and `xnnpack` controls."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

from suite.flows import graphs
from suite.flows.base import Flow, Job, Lowered
from suite.flows.executorch import runtime
from suite.flows.executorch.runtime import load

__all__ = ["load", "lower", "rehearse"]


def lower(flow: Flow, job: Job) -> Lowered:
    program = job.program()
    graphs.skip_custom(program.graph_module, runtime.has_kernel, "kernel in the ExecuTorch runtime")
    job.stage("lower")
    edge = to_edge_transform_and_lower(
        program,
        partitioner=[XnnpackPartitioner()] if flow.name == "xnnpack" else None,
        # As the QNN lowering has it: an op outside the core set may still have a kernel.
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    where = runtime.placement(edge)
    if flow.name == "portable":
        where = {"delegated_ops": where["fallback_ops"]}
    return runtime.serialize(job, edge, where)


def rehearse(program: torch.export.ExportedProgram) -> None:
    to_edge_transform_and_lower(program).to_executorch()
