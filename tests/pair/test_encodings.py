"""AIMET's .encodings files, and the scales that lose a quantized model's signal."""

import json

import numpy as np
import pytest
import torch

from suite.core.errors import UsageError
from suite.pair.clipping import harmful_scales, lost_signal_cause
from suite.sources import locate, reference_subject
from tests.pair.small_models import PIXELS, WEIGHTS, loaded, save_arrays, settings_of, write, write_conv

VERSIONS = ["0.6.1", "1.0.0", "2.0.0"]


def entry(name, scale, zero_point=0, bits=8, *, symmetric=False):
    """Return an entry of the format 1.0.0."""
    scales = np.atleast_1d(scale).tolist()
    offset = -(2 ** (bits - 1)) if symmetric else -zero_point
    return {
        "name": name,
        "bw": bits,
        "dtype": "INT",
        "enc_type": "PER_CHANNEL" if scales[1:] else "PER_TENSOR",
        "is_sym": symmetric,
        "scale": scales,
        "offset": [float(offset)] * len(scales),
    }


def in_0_6_1(entries):
    """Convert entries of the format 1.0.0 into a section of the format 0.6.1."""
    return {
        fields["name"]: [
            {"bitwidth": fields["bw"], "dtype": "int", "is_symmetric": str(fields["is_sym"])}
            | {"scale": scale, "offset": offset}
            for scale, offset in zip(fields["scale"], fields["offset"], strict=True)
        ]
        for fields in entries
    }


def in_2_0_0(fields, axis):
    """Convert an entry of the format 1.0.0 into one of the format 2.0.0."""
    written = {"name": fields["name"], "output_dtype": f"{'' if fields['is_sym'] else 'u'}int{fields['bw']}"}
    if fields["scale"][1:]:
        return written | {"y_scale": fields["scale"], "axis": axis}
    zero_point = {} if fields["is_sym"] else {"y_zero_point": int(-fields["offset"][0])}
    return written | {"y_scale": fields["scale"][0]} | zero_point


def encode(model, activations, parameters=(), version="1.0.0", axis=0):
    """Write the .encodings file beside a model."""
    sections = {"activation_encodings": list(activations), "param_encodings": list(parameters)}
    if version == "0.6.1":
        sections = {name: in_0_6_1(entries) for name, entries in sections.items()}
    if version == "2.0.0":
        sections = {"encodings": [in_2_0_0(fields, axis) for fields in (*activations, *parameters)]}
    path = model.with_suffix(".encodings")
    path.write_text(json.dumps({"version": version, **sections}))
    return path


def rounded(values, scale, zero_point, bits):
    scale = np.float32(scale)
    return ((np.clip(np.rint(values / scale) + zero_point, 0, 2**bits - 1) - zero_point) * scale).astype("f")


@pytest.fixture
def pixels(tmp_path):
    return save_arrays(tmp_path / "pixels.npz", x=PIXELS)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("bits", "weight_bits", "opset"), [(8, 8, 17), (16, 4, 17), (16, 16, 21), (8, 8, 11)]
)
def test_the_model_computes_what_its_encodings_describe(tmp_path, pixels, version, bits, weight_bits, opset):
    model, middle = write_conv(tmp_path / "net.onnx", opset=opset), 2 ** (weight_bits - 1)
    scales = np.abs(WEIGHTS).max((1, 2, 3)) / (middle - 1)
    x, y = (1 / 2**bits, 0, bits), (4 / 2**bits, 2**bits // 3, bits)
    weights = entry("w", scales, bits=weight_bits, symmetric=True)
    encode(model, [entry("x", *x), entry("y", *y)], [weights], version)

    subject, (output,) = loaded(model, inputs=pixels)

    def conv(image, kernel):
        return torch.conv2d(torch.tensor(image), torch.tensor(kernel)).numpy()

    kernel = rounded(WEIGHTS, scales.reshape(4, 1, 1, 1), middle, weight_bits)
    errors = np.abs(output - rounded(conv(rounded(PIXELS, *x), kernel), *y))
    assert errors.max() < 1.5 * y[0] and np.mean(errors > 1e-6) < 0.05
    assert (subject.quantized_bits, subject.output_names) == (bits, ["y"])
    assert subject.float_outputs[0][0].numpy() == pytest.approx(conv(PIXELS, WEIGHTS), abs=1e-5)
    assert f"as net.encodings says (AIMET's format {version}; 3 entries" in subject.warnings[0]


@pytest.mark.parametrize(
    ("body", "axis"),
    [
        ("y = MatMul(x, w)", 1),
        ("y = Gemm(x, w)", 1),
        ("y = Gemm<transB = 1>(x, w)", 0),
        ("t = Transpose(w) y = MatMul(x, t)", 0),
    ],
)
def test_a_square_weights_channels_are_those_of_its_op(tmp_path, body, axis):
    weights, scales = np.full((2, 2), 0.7, "f"), np.array([1.0, 0.5])
    model = write(tmp_path / "net.onnx", "(float[1,2] x) => (float[1,2] y)", body, w=weights)
    encode(model, [], [entry("w", scales, symmetric=True)])
    subject, (output,) = loaded(model, inputs=save_arrays(tmp_path / "x.npz", x=np.ones((1, 2))))
    assert output.tolist() == [[2.0, 1.0]]
    assert subject.model.graph.node("w_DequantizeLinear").attributes.get_int("axis") == axis


def dequantized_types(subject):
    nodes = [node for node in subject.model.graph if node.op_type == "DequantizeLinear"]
    return {node.name.removesuffix("_DequantizeLinear"): node.inputs[0].dtype.name for node in nodes}


@pytest.mark.parametrize("bias", [[], [entry("b", 1e-4, bits=32, symmetric=True)]])
@pytest.mark.parametrize("product", ["y = Gemm(flat, w, b)", "m = MatMul(flat, w) y = Add(b, m)"])
def test_biases_and_moved_tensors_are_quantized_too(tmp_path, bias, product):
    body = f"flat = Flatten(x) {product}"
    constants = {"w": np.eye(2, dtype="f"), "b": np.array([0.25, -0.5], "f")}
    model = write(tmp_path / "net.onnx", "(float[1,2,1] x) => (float[1,2] y)", body, **constants)
    encode(model, [entry("x", 0.01), entry("y", 0.01, 128)], [entry("w", 0.01, symmetric=True), *bias])
    subject, (output,) = loaded(model, inputs=save_arrays(tmp_path / "x.npz", x=np.ones((1, 2, 1))))
    assert dequantized_types(subject) == {
        "x": "UINT8",
        "flat": "UINT8",
        "y": "UINT8",
        "w": "INT8",
        "b": "INT32",
    }
    assert output == pytest.approx(np.array([[1.25, 0.5]]))
    assert any("no entry for 1 bias" in warning for warning in subject.warnings) == (not bias)


def test_a_float_entry_keeps_its_tensor_in_float(tmp_path, pixels):
    model = write_conv(tmp_path / "net.onnx")
    encode(model, [entry("x", 1 / 255), {"name": "y", "bw": 16, "dtype": "FLOAT", "enc_type": "PER_TENSOR"}])
    subject, _ = loaded(model, inputs=pixels)
    assert dequantized_types(subject) == {"x": "UINT8"} and subject.warnings[1].endswith("is fp16: y")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry("yy", 0.1)], "lacks: yy. Did you mean 'y'"),
        ([entry("y", 0.1), entry("y", 0.2)], "two entries for y"),
        ([entry("w", 0.1) | {"enc_type": "PER_BLOCK", "block_size": 3}], "w has a block encoding"),
        ([entry("w", 0.1) | {"enc_type": "LPBQ"}], "w has a block encoding"),
        ([entry("w", [0.1] * 3)], "w has 3 scales"),
        ([entry("y", 0.1, bits=6)], "integers of 6 bits"),
        ([entry("y", 0.1, bits=32, symmetric=True)], "only for a symmetric bias"),
        ([entry("y", 0.0)], "above 0"),
        ([entry("y", 0.1, -128)], "zero outside the range"),
        ([{"name": "y", "dtype": "INT"}], "it has no 'bw'"),
    ],
)
def test_an_entry_that_cannot_be_applied_is_refused(tmp_path, entries, message):
    encode(model := write_conv(tmp_path / "net.onnx"), entries)
    with pytest.raises(UsageError, match=message):
        loaded(model)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": "1.0.0", "acti', "not a whole"),
        ("[]", "not a whole"),
        ('{"version": "3.0.0"}', "format 3"),
    ],
)
def test_a_broken_file_is_refused(tmp_path, text, message):
    (tmp_path / "net.encodings").write_text(text)
    with pytest.raises(UsageError, match=f"net.encodings .*{message}"):
        loaded(write_conv(tmp_path / "net.onnx"))


def test_the_option_wins_over_the_file_beside_the_model(tmp_path, pixels):
    encode(model := write_conv(tmp_path / "net.onnx"), [entry("x", 0.1)])
    other = encode(tmp_path / "other", [entry("y", 0.1, 128)])
    assert dequantized_types(loaded(model, inputs=pixels, encodings=other)[0]) == {"y": "UINT8"}


def test_a_reference_stays_in_float(tmp_path, pixels):
    encode(model := write_conv(tmp_path / "net.onnx"), [entry("y", 0.1, 128)])
    subject, _ = loaded(model, inputs=pixels, reference=model)
    assert dequantized_types(subject) and not dequantized_types(subject.float_model)
    assert not dequantized_types(reference_subject(settings_of(reference=model)))


def write_qdq(path, inner_scale, inner_zero_point=128):
    body = """c = Conv(x, w) q = QuantizeLinear(c, scale, zero) d = DequantizeLinear(q, scale, zero)
        y = Neg(d)"""
    constants = {"w": WEIGHTS, "scale": np.float32(inner_scale), "zero": np.uint8(inner_zero_point)}
    return write(path, "(float[1,3,6,6] x) => (float[1,4,4,4] y)", body, **constants)


@pytest.mark.parametrize("name", ["qdq.onnx", "net.pt2", "net.pte"])
def test_a_target_that_takes_no_encodings_says_so(tmp_path, name):
    write_qdq(tmp_path / "qdq.onnx", 0.02)
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), tmp_path / "net.pt2")
    (tmp_path / "net.pte").touch()
    file, source = encode(tmp_path / name, [entry("y", 0.1)]), locate(str(tmp_path / name))
    warnings = source.load(source.ref(name), settings_of()).warnings
    assert f"{file.name} was not applied: {name} is" in warnings[-1]
    with pytest.raises(UsageError, match="--encodings is for a float"):
        source.load(source.ref(name), settings_of(encodings=file))


def test_an_inner_scale_that_clips_is_named_with_its_share(tmp_path, pixels):
    exact = torch.conv2d(torch.tensor(PIXELS), torch.tensor(WEIGHTS)).numpy()
    share = np.mean((exact < -0.1285) | (exact > 0.1275))
    subject, _ = loaded(write_qdq(tmp_path / "net.onnx", 0.001), inputs=pixels)
    expected = f"the scale of c, 0.001, holds only -0.128 to 0.127, and clips {share:.1%} of its values"
    assert lost_signal_cause(subject) == expected


@pytest.mark.parametrize(("scale", "cause"), [(0.02, ""), (20, "is too coarse, and rounds 100.0%")])
def test_only_a_harmful_scale_is_named(tmp_path, pixels, scale, cause):
    text = lost_signal_cause(loaded(write_qdq(tmp_path / "net.onnx", scale), inputs=pixels)[0])
    assert cause in text and bool(cause) == bool(text)


@pytest.mark.parametrize(("activation", "harmful"), [("Relu", []), ("Identity", ["c"])])
def test_a_range_that_stands_for_a_relu_clips_nothing(tmp_path, pixels, activation, harmful):
    body = f"c = Conv(x, w) r = {activation}(c) y = Neg(r)"
    floats = write(tmp_path / "float.onnx", "(float[1,3,6,6] x) => (float[1,4,4,4] y)", body, w=WEIGHTS)
    subject, _ = loaded(write_qdq(tmp_path / "net.onnx", 0.01, 0), inputs=pixels, reference=floats)
    assert [loss.tensor for loss in harmful_scales(subject)] == harmful


def test_a_converted_archives_clipping_is_named(tmp_path):
    from torchao.quantization.pt2e import quantize_pt2e  # noqa: F401  (registers the quantized ops)

    class Converted(torch.nn.Module):
        def forward(self, x):
            ops, scale = torch.ops.quantized_decomposed, (0.001, 128, 0, 255, torch.uint8)
            return ops.dequantize_per_tensor.default(
                ops.quantize_per_tensor.default(x.tanh(), *scale), *scale
            )

    program = torch.export.export(Converted(), (torch.tensor([0.0, 0.1, 1.0, -2.0]),))
    torch.export.save(program, tmp_path / "net.pt2")
    cause = lost_signal_cause(loaded(tmp_path / "net.pt2")[0])
    assert cause.startswith("the scale of tanh, 0.001,") and "clips 50.0%" in cause


@pytest.mark.parametrize(("scale", "status"), [(0.02, "pass"), (0.001, "inconclusive")])
def test_encodings_decide_the_verdict_on_htp(attempt, tmp_path, pixels, scale, status):
    model = write_conv(tmp_path / "net.onnx")
    encode(model, [entry("x", 1 / 255), entry("y", scale, 128)], [entry("w", 0.005, symmetric=True)])
    result = attempt(model, "net", "ort_qnn_8a8w", inputs=str(pixels)).result
    assert (result.status, result.fallback_ops) == (status, {}) and "net.encodings" in result.files
    assert ("the scale of y, 0.001," in result.message) == (status == "inconclusive")
