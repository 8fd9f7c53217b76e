"""What the loaders make of a user's model and arrays, and what they say of it."""

import collections
import dataclasses
import sys
import zipfile

import numpy as np
import pytest
import torch

from suite.core.errors import UsageError
from suite.core.torch_internals import pytree
from suite.sources import npz
from suite.sources.slots import Slot
from tests.pair.small_models import loaded, save_arrays, write

Pair = collections.namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    inner: object
    loss: None = None


torch.export.register_dataclass(Output, serialized_type_name="tests.Output")
pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def archive(path, function, example, replacing=(b"", b""), **options):
    """Save an archive, with one text in its graph replaced by another."""
    original = path.with_name("original.pt2")
    torch.export.save(torch.export.export(Calls(function), (example,), **options), original)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, content.replace(*replacing) if name.endswith("model.json") else content)
    return path


@pytest.mark.parametrize("library", ["not_installed", "this"])
def test_an_archive_needs_none_of_the_classes_that_it_returns(tmp_path, library):
    def nested(x):
        return Output(x + 1, [Pair(x - 1, Output(x * 3, None))])

    path = archive(tmp_path / "net.pt2", nested, torch.ones(1), (b"tests.", f"{library}.".encode()))
    subject, outputs = loaded(path)
    assert dict(zip(subject.output_names, map(list, outputs), strict=True)) == {
        "output['logits']": [2],
        "output['inner'][0]['low']": [0],
        "output['inner'][0]['high']['logits']": [3],
    }
    assert library not in sys.modules


@pytest.mark.parametrize(
    ("replacing", "message"),
    [
        ((b"aten.sin.", b"acme.wave."), "calls acme.wave.default, which torch .* lacks. .*custom op"),
        ((b'"major": ', b'"major": 9'), "cannot load net.pt2: .*schema version"),
        ((b'"as_tensor"', b'"as_tenser"'), "cannot load net.pt2: .*as_tenser"),
    ],
)
def test_an_archive_that_cannot_be_loaded_shows_the_cause(tmp_path, replacing, message):
    with pytest.raises(UsageError, match=message) as refusal:
        loaded(archive(tmp_path / "net.pt2", torch.sin, torch.ones(1), replacing))
    assert "torch.export.save" not in str(refusal.value)


def test_a_size_that_an_archive_was_not_exported_for_is_refused(tmp_path):
    shapes = {"x": {0: torch.export.Dim("rows", max=8)}}
    path = archive(tmp_path / "net.pt2", torch.sin, torch.ones(4), dynamic_shapes=shapes)
    for size in (1, 8):
        assert loaded(path, inputs=save_arrays(tmp_path / "x.npz", x=np.ones(size)))[1][0].shape == (size,)
    with pytest.raises(UsageError, match="sizes of 1 to 8 on axis 0 of x, and this run has 9"):
        loaded(path, inputs=save_arrays(tmp_path / "x.npz", x=np.ones(9)))


def test_a_bfloat16_model_takes_floats_and_its_own_kept_inputs(tmp_path):
    path = archive(tmp_path / "net.pt2", torch.neg, torch.ones(2).bfloat16())
    subject, (output,) = loaded(path, inputs=save_arrays(tmp_path / "x.npz", x=[0.1, 3e30]))
    assert output == pytest.approx([-0.1, -3e30], rel=0.01) and not subject.warnings
    arrays = npz.named_arrays("input", subject.calls)
    assert arrays["input_0"].nbytes == 4
    assert loaded(path, inputs=save_arrays(tmp_path / "kept.npz", **arrays))[1][0].tolist() == output.tolist()


@pytest.mark.parametrize("option", ["inputs", "calibration"])
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([np.ones(2), np.ones(3)], object)}, "rows.npz: x is ragged"),
        ({"input_0": np.ones(2), "input_0_call2": np.ones(3)}, r"rows.npz is ragged: .*call2 has \[3\]"),
        ({"arr_0": np.ones(2), "arr_1": np.ones(3)}, r"rows.npz is ragged: .*arr_1 has \[3\]"),
    ],
)
def test_a_ragged_file_is_named(tmp_path, option, arrays, message):
    model = write(tmp_path / "net.onnx", "(float[2] x) => (float[2] y)", "y = Neg(x)")
    with pytest.raises(UsageError, match=message):
        loaded(model, **{option: save_arrays(tmp_path / "rows.npz", **arrays)})


def read(tmp_path, values, dtype):
    return npz.read(str(save_arrays(tmp_path / "x.npz", x=values)), [Slot("x", (2,), dtype)])


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([1.0, -7e4], torch.float16, "holds -70000, and the model takes float16"),
        ([1.0, 1e39], torch.float32, "holds 1e.39"),
        ([1, 2**40], torch.int32, "not int32"),
        ([0.5, 1.0], torch.int64, "not int64"),
    ],
)
def test_a_value_that_the_input_cannot_hold_is_refused(tmp_path, values, dtype, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, values, dtype)


@pytest.mark.parametrize(
    ("values", "dtype", "warning"),
    [
        ([1, 2049], torch.float16, "1 of the integers in x changed in float16"),
        ([1e-9, 2e-8], torch.float16, "too small for float16"),
        ([0.1, 1e-60], torch.float32, None),
        ([0.1, -np.inf], torch.float16, None),
        ([1.0, 2.0], torch.int32, None),
    ],
)
def test_only_a_conversion_that_loses_something_is_warned_of(tmp_path, values, dtype, warning):
    warnings = read(tmp_path, values, dtype).warnings
    if warning:
        assert len(warnings) == 1 and warning in warnings[0]
    else:
        assert not warnings


@pytest.mark.parametrize(
    ("version", "warning"), [(3, "raised from 3 to 4"), (8, "Remove them from graph.input")]
)
def test_weights_that_are_listed_as_inputs_are_frozen_with_a_warning(tmp_path, version, warning):
    signature, weights = "(float[2] x, float[2] w) => (float[2] y)", np.ones(2, "f")
    model = write(tmp_path / "net.onnx", signature, "y = Add(x, w)", opset=8, ir_version=version, w=weights)
    subject, _ = loaded(model)
    assert subject.input_names == ["x"] and warning in subject.warnings[-1]


def test_a_tensor_inside_a_plain_dataclass_or_namespace_is_an_output():
    from dataclasses import make_dataclass
    from types import SimpleNamespace

    from suite.sources.flat import Flat

    class Model(torch.nn.Module):
        def forward(self, x):
            return x, make_dataclass("Heads", ["boxes", "more"])(x + 1, SimpleNamespace(scores=[x + 2]))

    x = torch.zeros(1)
    named = {name: tensor.item() for name, tensor in Flat(Model(), [x], {}).call([x])}
    assert named == {"output[0]": 0, "output[1].boxes": 1, "output[1].more.scores[0]": 2}
