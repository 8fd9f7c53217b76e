"""A tensor's order in memory is part of the user's program."""

import numpy as np
import pytest
import torch
from torch import nn

from suite.core import layouts
from suite.graph.literals import Literals
from suite.records.runs import Settings
from suite.sources import pt2_model
from suite.sources.torch_subject import TorchSubject
from tests.judge.builders import Fn, randn

IMAGE = randn(1, 3, 6, 5)
CHANNELS_LAST = IMAGE.contiguous(memory_format=torch.channels_last)


def save(path, inputs):
    torch.manual_seed(0)
    torch.export.save(torch.export.export(nn.Conv2d(3, 4, 3).eval(), (inputs,)), path)
    return path


def test_a_channels_last_archive_is_wrong_on_htp_and_says_why(attempt, tmp_path):
    result = attempt(save(tmp_path / "model.pt2", CHANNELS_LAST), "model", "qnn").result
    assert (result.status, result.stage) == ("mismatch", "run")
    assert "input 0 in dim order [0, 2, 3, 1]" in result.hint


def test_raw_files_are_in_the_order_that_the_pte_has(attempt, tmp_path):
    archive = save(tmp_path / "model.pt2", CHANNELS_LAST)
    record = attempt(archive, "model", "portable", keep_artifacts=True)
    right = torch.export.load(archive).module()(IMAGE).detach()
    assert record.result.status == "pass"
    assert record.artifacts["input_0.raw"] == IMAGE.permute(0, 2, 3, 1).numpy().tobytes()
    for name in ("reference_0.raw", "output_0_0.raw"):
        raw = np.frombuffer(record.artifacts[name], np.float32)
        np.testing.assert_allclose(raw, right.permute(0, 2, 3, 1).flatten(), atol=1e-5)

    (tmp_path / "device").mkdir()
    for written, status in ((right.permute(0, 2, 3, 1), "pass"), (right, "mismatch")):
        (tmp_path / "device/output_0_0.raw").write_bytes(written.numpy().tobytes())
        assert (
            attempt(archive, "model", "portable", device_outputs=str(tmp_path / "device")).result.status
            == status
        )


def test_data_from_a_file_takes_the_archives_order(tmp_path):
    np.savez(tmp_path / "data.npz", torch.stack([IMAGE, -IMAGE]).numpy())
    settings = Settings(inputs=str(tmp_path / "data.npz"), calibration=str(tmp_path / "data.npz"))
    subject = pt2_model.load(save(tmp_path / "model.pt2", CHANNELS_LAST), settings, any_dims=False)
    assert {inputs[0].stride() for inputs in (*subject.calls, *subject.calibration)} == {
        CHANNELS_LAST.stride()
    }
    assert subject.calls[1][0].equal(-IMAGE)


@pytest.mark.parametrize(
    "view", [IMAGE[..., :3], IMAGE[:, :1].expand(1, 3, 6, 5)], ids=["sliced", "expanded"]
)
def test_a_view_that_must_be_copied_is_named(view):
    (warning,) = TorchSubject(nn.ReLU(), (view,)).warnings
    assert warning.startswith("input[0] is a sliced or expanded view")
    assert not TorchSubject(nn.ReLU(), (IMAGE.transpose(1, 3),)).warnings


@pytest.mark.parametrize("tensor", [CHANNELS_LAST, 5 * IMAGE.permute(3, 0, 1, 2), IMAGE[0, 0].T])
def test_a_repro_script_keeps_the_order(tensor):
    written = eval(Literals(tidy=True, private=False).write("x", tensor), {"torch": torch})
    assert (written.shape, layouts.dim_order_of(written)) == (tensor.shape, layouts.dim_order_of(tensor))


def test_a_flow_without_state_says_which_calls_it_left_out():
    model = Fn(lambda x: x + model.total.add_(x.sum()))
    model.register_buffer("total", torch.zeros(()))
    subject = TorchSubject(model, (IMAGE,))
    subject.calls = [[IMAGE]] * 3
    subject.reference(keeps_state=False)
    assert "only the first of its 3 calls was judged" in subject.warnings[0]
