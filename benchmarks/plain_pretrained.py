"""Exports, lowers and runs one pretrained model, as a user would without lowercheck. It checks nothing.

python -m benchmarks.plain_pretrained FLOW SAVED_CALLS

`benchmarks.share` writes the file, with the model's folder and the inputs that lowercheck would make.
"""

import sys
import tempfile
from typing import Any

import torch
import transformers

Call = tuple[torch.Tensor, ...]


class ByPosition(torch.nn.Module):
    """Takes a transformers model's inputs by position, and returns its outputs as a tuple."""

    def __init__(self, model: torch.nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.input_names, inputs, strict=True))).to_tuple()


def run_with_executorch(program: Any, calls: list[Call], calibration: list[Call]) -> None:
    """Lower the program to HTP, in 16a8w if there are calibration inputs, and make the calls."""
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils
    from executorch.runtime import Runtime

    if calibration:
        from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
        from torchao.quantization.pt2e import MinMaxObserver
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

        quantizer = QnnQuantizer(soc_model=QcomChipset.SM8650)
        quantizer.set_default_quant_config(
            QuantDtype.use_16a8w, is_conv_per_channel=True, act_observer=MinMaxObserver
        )
        prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
        with torch.no_grad():
            for inputs in calibration:
                prepared(*inputs)
        program = torch.export.export(convert_pt2e(prepared), calls[0])

    backend = utils.generate_htp_compiler_spec(use_fp16=not calibration)
    specs = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, backend)
    edge = utils.to_edge_transform_and_lower_to_qnn(program, None, specs)
    loaded = Runtime.get().load_program(edge.to_executorch().buffer)
    method = loaded.load_method("forward")
    for inputs in calls:
        method.execute(inputs)


def run_with_onnxruntime(program: Any, calls: list[Call], calibration: list[Call], folder: str) -> None:
    """Lower the program to HTP, in 16a8w if there are calibration inputs, and make the calls."""
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    exported = torch.onnx.export(program, verbose=False)
    path = f"{folder}/model.onnx"
    exported.save(path)
    names = [value.name for value in exported.model.graph.inputs]

    def feed(inputs: Call) -> dict[str, Any]:
        return {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}

    if calibration:
        path = quantized_onnx(path, list(map(feed, calibration)), folder)
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_provider_for_devices(
        [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME],
        # 57 is QNN's number for SM8650.
        {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57", "enable_htp_fp16_precision": "1"},
    )
    session = ort.InferenceSession(path, options, enable_fallback=False)
    for inputs in calls:
        session.run(None, feed(inputs))


def quantized_onnx(path: str, feeds: list[dict[str, Any]], folder: str) -> str:
    """Quantize an ONNX file to 16a8w, and return the new file's path."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

    class FeedReader(CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self) -> Any:
            return next(self.remaining, None)

    if qnn_preprocess_model(path, f"{folder}/prepared.onnx"):
        path = f"{folder}/prepared.onnx"
    config = get_qnn_qdq_config(path, FeedReader(), activation_type=QuantType.QUInt16)
    quantize(path, f"{folder}/quantized.onnx", config)
    return f"{folder}/quantized.onnx"


def main(flow: str, saved_calls: str) -> None:
    saved = torch.load(saved_calls)
    model = getattr(transformers, saved["class"]).from_pretrained(saved["folder"])
    model.config.use_cache = False
    calls = saved["calls"]
    calibration = saved["calibration"] if flow.endswith("16a8w") else []
    program = torch.export.export(ByPosition(model, saved["input_names"]).eval(), calls[0])
    if flow.startswith("ort_"):
        with tempfile.TemporaryDirectory() as folder:
            run_with_onnxruntime(program, calls, calibration, folder)
    else:
        run_with_executorch(program, calls, calibration)


if __name__ == "__main__":
    main(*sys.argv[1:])
