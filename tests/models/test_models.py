"""Each model's reference output is worth judging: it follows the input, fits fp16 and is not chaotic."""

import copy
import importlib
import importlib.util
import pkgutil
import re
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import suite.models
from suite.core.cases import cases_in
from suite.models._conditioning import images

CASES = {
    case.name: case
    for module in pkgutil.iter_modules(suite.models.__path__)
    if not module.name.startswith("_")
    for case in cases_in(importlib.import_module(f"suite.models.{module.name}"))
}
SMOKE = [name for name, case in CASES.items() if "smoke" in case.tags]
EVERY = [pytest.param(name, marks=[] if name in SMOKE else [pytest.mark.full]) for name in CASES]


class HalfPrecision(TorchDispatchMode):
    """Rounds what each op makes to fp16, and notes the largest finite value."""

    peak = 0.0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op.is_view or op._schema.is_mutable or "empty" in op.name():
            return result
        return tree_map_only(torch.Tensor, self.round, result)

    def round(self, tensor):
        if not tensor.is_floating_point() or not tensor.numel():
            return tensor
        self.peak = max(self.peak, tensor.nan_to_num(0, 0, 0).abs().max().item())
        return tensor.half().float()


@pytest.fixture(autouse=True)
def as_in_the_runner(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    # The fused attention path would hide its intermediates from the emulation.
    monkeypatch.setattr(torch.backends.mha, "get_fastpath_enabled", lambda: False)


def build(name, seed=0):
    torch.manual_seed(seed)
    model, inputs = CASES[name].function()
    return model.eval(), inputs


def decibels(reference, other):
    return 20 * torch.log10(reference.norm() / (reference - other).norm()).item()


def another(inputs):
    first, *rest = inputs
    if first.dim() == 4:
        return images(1, first.shape[-1], first.shape[1]), *rest
    return torch.randn_like(first) if first.is_floating_point() else first.flip(-1), *rest


@torch.no_grad()
def measure(name, seed=0):
    """For the worst output: its spread, its likeness to another input's, its fp16 SQNR; and the peak."""
    model, inputs = build(name, seed)
    reference = tree_leaves(model(*inputs))
    # The nearest of two draws could be alike by chance, so the furthest counts.
    others = [tree_leaves(model(*another(inputs))) for _ in range(2)]
    half = HalfPrecision()
    for tensor in model.state_dict().values():
        tensor.copy_(half.round(tensor))
    rounded_inputs = [half.round(tensor) for tensor in inputs]
    with half:
        rounded = tree_leaves(model(*rounded_inputs))
    return (
        min(output.std().item() for output in reference),
        min(max(map(decibels, reference, other)) for other in others),
        min(map(decibels, reference, rounded)),
        half.peak,
    )


@pytest.mark.parametrize("name", EVERY)
def test_the_output_carries_signal_and_survives_fp16(name):
    spread, likeness, sqnr, peak = measure(name)
    print(
        f"{name}: spread {spread:.2f}, another input {likeness:.0f} dB, fp16 {sqnr:.0f} dB, peak {peak:.0f}"
    )
    assert 0.1 < spread < 10
    assert likeness < 10
    assert sqnr >= 35
    assert peak < 4096


@pytest.mark.parametrize("name", EVERY)
def test_it_exports(name):
    model, inputs = build(name)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    torch.export.export(model, inputs, strict=False)


def test_the_seed_decides_the_weights():
    first, again, other = (build("conformer_block", seed)[0].state_dict() for seed in (1, 1, 2))
    assert all(torch.equal(first[key], again[key]) for key in first)
    assert not all(torch.equal(first[key], other[key]) for key in first)


@torch.no_grad()
def test_the_decoder_in_steps_equals_the_decoder_at_once():
    model, inputs = build("decoder_block")
    steps = [inputs, *CASES["decoder_block"].more_inputs()]
    at_once = copy.deepcopy(model)(torch.cat([x for x, _ in steps], 1), torch.cat([p for _, p in steps]))
    forgetful = copy.deepcopy(model)(*steps[-1])
    outputs = [model(*step) for step in steps]
    torch.testing.assert_close(torch.cat(outputs, 1), at_once, atol=1e-4, rtol=1e-4)
    assert decibels(outputs[-1], forgetful) < 20


def test_the_catalogue():
    assert len(CASES) >= 30
    assert {"lenet5", "resnet18", "mobilenet_v2", "mobilenet_v3_small"} <= set(SMOKE)
    assert CASES["maxvit_t"].source.endswith("/14050")
    assert all(case.timeout > 300 for case in CASES.values() if "slow" in case.tags)


def test_it_has_every_torchvision_model_of_executorchs_suite():
    package = Path(importlib.util.find_spec("executorch").submodule_search_locations[0])
    source = package / "backends/test/suite/models/test_torchvision.py"
    if not source.exists():
        pytest.skip("this ExecuTorch build ships without its test suite")
    theirs = set(re.findall(r"^def test_(\w+)", source.read_text(), re.MULTILINE))
    assert theirs
    assert theirs <= set(CASES)


def test_the_docs_name_every_model():
    page = (Path(__file__).parents[2] / "docs/reference/suites.md").read_text()
    assert [name for name in CASES if f"`{name}`" not in page] == []
