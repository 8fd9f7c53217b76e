"""Integer and transposed inputs and outputs, against a float NCHW reference."""

import numpy as np
import pytest
import torch

from suite.core.errors import UsageError
from suite.flows.base import Built, EdgeScale
from suite.pair import edges
from suite.pair.clipping import lost_signal_cause
from suite.sources import reference_subject
from tests.pair.small_models import PIXELS, WEIGHTS, loaded, save_arrays, settings_of, write, write_conv

EXACT = torch.conv2d(torch.tensor(PIXELS), torch.tensor(WEIGHTS))
BYTES = np.rint(PIXELS * 255).astype(np.uint8)


@pytest.fixture
def conv(tmp_path):
    return write_conv(tmp_path / "conv.onnx")


@pytest.fixture
def pixels(tmp_path):
    return save_arrays(tmp_path / "pixels.npz", x=PIXELS)


def write_integer_edges(path, dtype="uint8", *, input_range=1.0):
    limits = np.iinfo(dtype)
    steps, kind = limits.max - limits.min, np.dtype(dtype).type
    body = """d = DequantizeLinear(x, xs, xz) w = DequantizeLinear(wq, ws, wz) c = Conv(d, w)
        y = QuantizeLinear(c, ys, yz)"""
    constants = {"xs": np.float32(input_range / steps), "xz": kind(limits.min)}
    constants |= {"ys": np.float32(5 / steps), "yz": kind(limits.min + steps // 2)}
    constants |= {"wq": np.rint(WEIGHTS / 0.005).astype(np.int8), "ws": np.float32(0.005), "wz": np.int8(0)}
    return write(path, f"({dtype}[1,3,6,6] x) => ({dtype}[1,4,4,4] y)", body, **constants)


def write_transposed(path, order="0, 3, 1, 2"):
    body = f"t = Transpose<perm = [{order}]>(x) y = Conv(t, w)"
    return write(path, "(float[1,6,6,3] x) => (float[1,4,4,4] y)", body, w=WEIGHTS)


@pytest.mark.parametrize(("dtype", "has_inputs"), [("uint8", True), ("int8", True), ("uint16", False)])
def test_integer_edges_are_measured_as_floats(attempt, tmp_path, conv, pixels, dtype, has_inputs):
    model = write_integer_edges(tmp_path / "net.onnx", dtype)
    given = {"reference": str(conv), "inputs": str(pixels) if has_inputs else None, "require": {"sqnr": 30}}
    result = attempt(model, "net", "ort_qnn", **given).result
    assert result.status == "pass" and 30 < result.metrics["sqnr"] < 60, result.message
    assert f"output y is {dtype}, and was converted by its scale" in result.warnings[-1]


def test_inputs_may_be_the_files_own_integers(tmp_path, conv):
    inputs = save_arrays(tmp_path / "bytes.npz", x=BYTES)
    subject, _ = loaded(write_integer_edges(tmp_path / "net.onnx"), reference=conv, inputs=inputs)
    assert subject.calls[0][0].tolist() == BYTES.tolist()
    assert torch.allclose(subject.float_outputs[0][0], EXACT, atol=0.01)


def test_an_input_scale_that_clips_counts_against_the_file(tmp_path, conv, pixels):
    model = write_integer_edges(tmp_path / "net.onnx", input_range=0.25)
    subject, _ = loaded(model, reference=conv, inputs=pixels)
    assert torch.allclose(subject.float_outputs[0][0], EXACT, atol=1e-5)
    assert "That clips 7" in subject.warnings[0] and lost_signal_cause(subject).startswith("the scale of x,")


def test_a_reference_that_takes_the_same_integers_gets_them(tmp_path):
    body = "f = Cast<to = 1>(x) d = Div(f, most) y = Conv(d, w)"
    signature = "(uint8[1,3,6,6] x) => (float[1,4,4,4] y)"
    reference = write(tmp_path / "bytes.onnx", signature, body, w=WEIGHTS, most=np.float32(255))
    inputs = save_arrays(tmp_path / "bytes.npz", x=BYTES)
    subject, _ = loaded(write_integer_edges(tmp_path / "net.onnx"), reference=reference, inputs=inputs)
    assert torch.allclose(subject.float_outputs[0][0], EXACT, atol=0.01)


@pytest.mark.parametrize("array", [PIXELS, PIXELS.transpose(0, 2, 3, 1), np.stack([PIXELS] * 2)])
def test_an_nhwc_input_is_transposed_with_a_note(tmp_path, conv, array):
    inputs = save_arrays(tmp_path / "x.npz", x=array)
    subject, (output,) = loaded(write_transposed(tmp_path / "net.onnx"), reference=conv, inputs=inputs)
    assert output == pytest.approx(EXACT.numpy(), abs=1e-5)
    assert torch.allclose(subject.float_outputs[0][0], EXACT, atol=1e-5)
    assert "input x was transposed from [1, 3, 6, 6] to [1, 6, 6, 3]" in subject.warnings[-1]


def test_an_nhwc_output_is_transposed_with_a_note(tmp_path):
    takes = "(float[1,3,6,6] x) => "
    reference = write(tmp_path / "relu.onnx", takes + "(float[1,3,6,6] y)", "y = Relu(x)")
    body = "r = Relu(x) y = Transpose<perm = [0, 2, 3, 1]>(r)"
    subject, (output,) = loaded(
        write(tmp_path / "net.onnx", takes + "(float[1,6,6,3] y)", body), reference=reference
    )
    assert subject.float_outputs[0][0].tolist() == output.tolist()
    assert "output y was transposed" in subject.warnings[-1]


def test_without_a_reference_no_input_is_transposed(tmp_path, pixels):
    with pytest.raises(UsageError, match="has shape"):
        loaded(write_transposed(tmp_path / "net.onnx"), inputs=pixels)


def test_a_file_that_exchanges_height_and_width_is_refused(tmp_path, conv, pixels):
    with pytest.raises(UsageError, match="several transpositions fit"):
        loaded(write_transposed(tmp_path / "net.onnx", "0, 3, 2, 1"), reference=conv, inputs=pixels)


def test_a_cube_that_agrees_only_when_transposed_is_refused(tmp_path, conv, pixels):
    body = "c = Conv(x, w) y = Transpose<perm = [0, 2, 3, 1]>(c)"
    model = write(tmp_path / "net.onnx", "(float[1,3,6,6] x) => (float[1,4,4,4] y)", body, w=WEIGHTS)
    with pytest.raises(UsageError, match="several transpositions fit"):
        loaded(model, reference=conv, inputs=pixels)


def test_a_reference_for_another_batch_is_refused(tmp_path):
    def relu(name, batch):
        return write(tmp_path / name, f"(float[{batch},4] x) => (float y)", "y = ReduceSum<keepdims = 0>(x)")

    with pytest.raises(UsageError, match=r"it takes \[1, 4\], and the target takes \[2, 4\]"):
        loaded(relu("two.onnx", 2), reference=relu("one.onnx", 1))


NHWC_BYTES = Built(
    inputs=[("uint8", [1, 6, 6, 3])],
    outputs=[("int8", [1, 6, 6, 3])],
    input_scales={0: EdgeScale(1 / 255, 0)},
    output_scales={0: EdgeScale(1 / 255, -128)},
)


def test_a_compiled_files_runner_is_wrapped_to_the_references_form():
    image = torch.tensor(PIXELS)

    def runner(inputs):
        assert inputs[0].tolist() == BYTES.transpose(0, 2, 3, 1).tolist()
        return [(inputs[0].int() - 128).to(torch.int8), None]

    fitted = edges.fit(NHWC_BYTES, [image], [image])
    output, hidden_buffer = fitted.reference_outputs(runner(fitted.file_inputs([image])))
    assert torch.allclose(output, image, atol=0.002) and hidden_buffer is None and len(fitted.warnings) == 4


@pytest.mark.parametrize(
    ("slot", "message"),
    [
        (("uint8", [1, 3, 6, 6]), "records no single scale"),
        (("float32", [6, 1, 6, 3]), "Several transpositions fit"),
        (("float32", [1, 6, 6, 4]), "the model that it was made from"),
        (("int64", [1, 3, 6, 6]), "the model that it was made from"),
    ],
)
def test_a_compiled_file_that_does_not_fit_is_refused(slot, message):
    with pytest.raises(UsageError, match=message):
        edges.fit(Built(inputs=[slot], outputs=[]), [torch.tensor(PIXELS)], [])


@pytest.mark.parametrize("array", [PIXELS, BYTES, BYTES.transpose(0, 2, 3, 1)])
def test_a_compiled_files_reference_gets_floats_from_either_form(tmp_path, conv, array):
    inputs = save_arrays(tmp_path / "x.npz", x=array)
    settings = settings_of(reference=conv, inputs=inputs, calibration=inputs)
    reference = reference_subject(settings)
    edges.follow_input_scales(reference, NHWC_BYTES, settings)
    for calls in (reference.calls, reference.calibration):
        assert calls[0][0].numpy() == pytest.approx(PIXELS, abs=0.002)


def test_a_compiled_files_seeded_inputs_lie_in_its_range(conv):
    reference = reference_subject(settings := settings_of(reference=conv))
    edges.follow_input_scales(reference, NHWC_BYTES, settings)
    seeded = reference.calls[0][0]
    assert 0 <= seeded.min() < 0.4 and 0.6 < seeded.max() <= 1.0001


def test_an_example_input_that_a_compiled_file_clips_is_refused(tmp_path):
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.randn(1, 3, 6, 6),)), tmp_path / "net.pt2")
    reference = reference_subject(settings := settings_of(reference=tmp_path / "net.pt2"))
    with pytest.raises(UsageError, match="Give real data with --inputs"):
        edges.follow_input_scales(reference, NHWC_BYTES, settings)
