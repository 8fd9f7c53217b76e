"""Small ONNX files, written from ONNX's text form."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def model_of(text: str, opset: int = 21, **weights: np.ndarray) -> onnx.ModelProto:
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return onnx.shape_inference.infer_shapes(model)


def write(folder: Path, text: str, opset: int = 21, **weights: np.ndarray) -> Path:
    onnx.save(model_of(text, opset, **weights), folder / "net.onnx")
    return folder / "net.onnx"


def normal(*shape: int, dtype: str = "float32") -> np.ndarray:
    return (np.random.default_rng(0).standard_normal(shape) / 4).astype(dtype)
