"""Exports, lowers and runs cases in a loop in one process, as a user would without lowercheck.

python -m benchmarks.plain qnn|ort_qnn MODULE:CASE...
"""

import sys
from importlib import import_module
from typing import Any

import torch

from suite.core.cases import cases_in


def run_with_executorch(model: Any, inputs: Any) -> Any:
    """Lower the model to HTP in fp16 with ExecuTorch, and return its outputs on the simulator."""
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils
    from executorch.runtime import Runtime

    backend = utils.generate_htp_compiler_spec(use_fp16=True)
    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, backend)
    edge = utils.to_edge_transform_and_lower_to_qnn(torch.export.export(model, inputs), None, specs)
    program = Runtime.get().load_program(edge.to_executorch().buffer)
    return program.load_method("forward").execute(inputs)


def run_with_onnxruntime(model: Any, inputs: Any) -> Any:
    """Lower the model to HTP in fp16 with ONNX Runtime, and return its outputs on the simulator."""
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    proto = torch.onnx.export(model, inputs, verbose=False).model_proto
    if not any(device.ep_name == qnn.EP_NAME for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    options = ort.SessionOptions()
    options.add_provider_for_devices(
        [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME],
        # 57 is QNN's number for SM8650.
        {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57", "enable_htp_fp16_precision": "1"},
    )
    session = ort.InferenceSession(proto.SerializeToString(), options, enable_fallback=False)
    feeds = {slot.name: tensor.numpy() for slot, tensor in zip(session.get_inputs(), inputs, strict=True)}
    return session.run(None, feeds)


def main(flow: str, qualified_names: list[str]) -> None:
    lower_and_run = run_with_executorch if flow == "qnn" else run_with_onnxruntime
    for qualified_name in qualified_names:
        module_name, _, case_name = qualified_name.partition(":")
        case = next(case for case in cases_in(import_module(module_name)) if case.name == case_name)
        torch.manual_seed(0)
        model, inputs = case.call(case.function, torch.float32)
        # A user would compute the reference outputs too, so that is part of the time.
        model.eval()(*inputs)
        lower_and_run(model, inputs)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
