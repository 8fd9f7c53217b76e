"""The files that users bring beside or in place of a model. Imports no torch."""

from importlib import import_module
from pathlib import Path

_EXPORT = "torch.export.save(torch.export.export(model, inputs), 'model.pt2')"
_CHECKPOINT = f"a checkpoint, which holds no graph. Load it into its model, and save that with {_EXPORT}."
_ONNX_DATA = "the external data of an ONNX model. Give the .onnx file, and keep this one beside it."
_ENCODINGS = "AIMET's quantization of a model. Give the .onnx file, and this one as --encodings."
_ARRAYS = "a file of arrays. Give a model, and its inputs in an .npz file as --inputs."
_TENSORFLOW = "Convert it to ONNX, or give the .onnx or .pt2 file that it was made from."
# What a file is, by how its name ends, and what to give in its place.
_DESCRIPTIONS = {
    (".ort",): "in ONNX Runtime's ORT format, whose graph is already optimized for one provider. "
    "Give the .onnx file that it was converted from.",
    (".dlc",): "a Qualcomm DLC. Give the .onnx or .pt2 file that it was converted from, or the context "
    "binary (.bin) that qnn-context-binary-generator makes of it.",
    (".tflite", ".litertlm"): f"a LiteRT (TensorFlow Lite) model. {_TENSORFLOW}",
    (".pb", ".h5", ".keras"): f"named as a TensorFlow or Keras model is. {_TENSORFLOW}",
    (".ptd",): "the weights of an ExecuTorch program. Give the .pte file, and keep this one beside it.",
    (".safetensors",): "a safetensors file, which holds weights and no graph. Load them into their model, "
    f"and save that with {_EXPORT}.",
    (".gguf",): f"a GGUF file, which holds weights and no graph. Save the PyTorch model with {_EXPORT}.",
    (".data", ".onnx_data"): _ONNX_DATA,
    (".encodings", ".encodings.json"): _ENCODINGS,
    (".npz", ".npy", ".raw"): _ARRAYS,
    (".pt", ".pth"): f"a checkpoint or a TorchScript archive. Load its model, and save that with {_EXPORT}.",
    (".ckpt", "pytorch_model.bin"): _CHECKPOINT,
    (".bin",): "not a QNN context binary. "
    f"If it is a checkpoint, load its model and save that with {_EXPORT}.",
}


def description(path: Path) -> str:
    """Say what a file that cannot be a target is, and what to give in its place. "" if that is not known."""
    name = path.name.lower()
    return next((text for endings, text in _DESCRIPTIONS.items() if name.endswith(endings)), "")


def weight_files(program: Path) -> list[Path]:
    """Return the .ptd files that hold the weights of a .pte file. Call it only in the child."""
    return import_module("suite.flows.executorch.weights").files_for(program)
