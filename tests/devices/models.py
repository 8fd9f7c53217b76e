"""ONNX models that meet each fate on HTP's simulator. The crash and the wrong answer are real faults."""

import onnx

GRAPHS = {
    "right": "(float[2, 3, 3] x) => (float[2, 3, 3] y) {y = Tanh(x)}",
    "on_cpu": "(float[2, 3, 3] x) => (float[2] y) {y = Det(x)}",
    "wrong": """(float[1, 2, 4, 4] x) => (float[1, 2, 6, 6] y) <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
        y = Pad<mode = "edge">(x, pads)
    }""",
    "crashes": """(float[1, 3, 32, 32] x) => (float[1, 3, 32, 32] y) {
        y = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [2, 2]>(x)
    }""",
    # In fp16 the product is zero, and the loop then never ends. In float32 it never starts.
    "hangs": """(float[1] x) => (float[1] y) <float[1] tiny = {1e-20}, float[1] zero = {0}> {
        product = Mul(x, tiny)
        is_lost = Equal(product, zero)
        y = Loop("", is_lost, x) <body = step (int64 i, bool[1] on, float[1] a) => (bool[1] go, float[1] b) {
            go = Identity(on)
            b = Neg(a)
        }>
    }""",
}


def save(folder, name, graph=None):
    """Write one of GRAPHS, or the text `graph`, to NAME.onnx in the folder, and return that file."""
    text = f'<ir_version: 9, opset_import: ["": 17]> g {graph or GRAPHS[name]}'
    folder.mkdir(exist_ok=True)
    onnx.save(onnx.parser.parse_model(text), folder / f"{name}.onnx")
    return folder / f"{name}.onnx"
