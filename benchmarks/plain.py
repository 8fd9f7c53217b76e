"""What a user would write without lowercheck: export, lower and run in a loop, in one process.

python -m benchmarks.plain qnn|ort_qnn MODULE:CASE...
"""

import sys
from importlib import import_module
from typing import Any

import torch

from suite.core.cases import cases_in


def executorch(model: Any, inputs: Any) -> Any:
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils
    from executorch.runtime import Runtime

    backend = utils.generate_htp_compiler_spec(use_fp16=True)
    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, backend)
    edge = utils.to_edge_transform_and_lower_to_qnn(torch.export.export(model, inputs), None, specs)
    program = Runtime.get().load_program(edge.to_executorch().buffer)
    return program.load_method("forward").execute(inputs)


def onnxruntime(model: Any, inputs: Any) -> Any:
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    proto = torch.onnx.export(model, inputs, verbose=False).model_proto
    if not any(device.ep_name == qnn.EP_NAME for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    options = ort.SessionOptions()
    options.add_provider_for_devices(
        [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME],
        {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57", "enable_htp_fp16_precision": "1"},
    )
    session = ort.InferenceSession(proto.SerializeToString(), options, enable_fallback=False)
    return session.run(
        None, {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)}
    )


def main(flow: str, names: list[str]) -> None:
    for name in names:
        module, _, wanted = name.partition(":")
        case = next(each for each in cases_in(import_module(module)) if each.name == wanted)
        torch.manual_seed(0)
        model, inputs = case.call(case.function, torch.float32)
        model.eval()(*inputs)
        (executorch if flow == "qnn" else onnxruntime)(model, inputs)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
