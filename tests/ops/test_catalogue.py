"""The `ops` cases are valid, repeatable and as broad as the docs say. Nothing here loads a backend."""

import ast
import collections
import copy
import functools
import importlib
import importlib.util
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import suite.ops
from suite.core.cases import cases_in
from suite.ops._kit import Fn

ROOT = Path(__file__).parents[2]
FAMILIES = {
    module.name: cases_in(importlib.import_module(f"suite.ops.{module.name}"))
    for module in pkgutil.iter_modules(suite.ops.__path__)
    if not module.name.startswith("_")
}
CASES = [case for family in FAMILIES.values() for case in family]
RUNNABLE = [case for case in CASES if not case.compile_only]

# Builder targets that no case calls. docs/reference/suites.md gives the same reasons.
UNREACHABLE = {
    "aten.rand": "random",
    "aten.rand_like": "random",
    "aten.randn": "random",
    "aten.randn_like": "random",
    "aten._native_batch_norm_legit_functional": "training mode only",
}
# Targets that export or lowering makes from something else, and a case that holds that something.
DERIVED = {
    "aten._native_batch_norm_legit": "batch_norm2d_batch_stats",
    "aten._native_batch_norm_legit_no_training": "batch_norm2d_plain",
    "aten._safe_softmax": "sdpa_plain",
    "dim_order_ops._to_dim_order_copy": "cast_to_int32",
    "getitem": "topk_outputs_swapped",
    "qnn_custom.hadamard_transform": "linear_hadamard_weight",
    "qnn_custom.space_to_depth": "rearrange_pixel_unshuffle",
    "quantized_decomposed.dequantize_per_channel": "conv2d_plain",
    "quantized_decomposed.dequantize_per_tensor": "conv2d_plain",
    "quantized_decomposed.quantize_per_channel": "conv2d_plain",
    "quantized_decomposed.quantize_per_tensor": "conv2d_plain",
}


class Dispatched(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "aten":
            self.names.add(func.overloadpacket.__name__.removesuffix("_"))
        return func(*args, **(kwargs or {}))


class Called(TorchFunctionMode):
    """Sees composite ops, such as `linear`, which are taken apart before they are dispatched."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.names.add(func.__name__)
        return func(*args, **(kwargs or {}))


def label(case):
    return f"{case.name}_{case.dtype}"


def build(case, seed=0):
    """The module, and the inputs of each step."""
    torch.manual_seed(seed)
    dtype = getattr(torch, case.dtype)
    module, inputs = case.call(case.function, dtype)
    steps = [inputs, *(case.call(case.more_inputs, dtype) if case.more_inputs else ())]
    if dtype == torch.float16:
        module = module.half()
        steps = tree_map_only(torch.Tensor, lambda x: x.half() if x.is_floating_point() else x, steps)
    return module.eval(), steps


def run(module, steps):
    with torch.no_grad():
        return [leaf.clone() for inputs in steps for leaf in tree_leaves(module(*inputs))]


@pytest.fixture(autouse=True)
def without_onednn():
    # As the runner does: oneDNN has raised SIGFPE on some hosts.
    with torch.backends.mkldnn.flags(enabled=False):
        yield


@functools.cache
def ops_used():
    dispatched, called = Dispatched(), Called()
    for case in RUNNABLE:
        module, steps = build(case)
        with dispatched, called:
            module(*steps[0])
    return dispatched.names, called.names


def builder_targets():
    """Read from the source, since importing ExecuTorch's QNN backend may download an SDK."""
    roots = importlib.util.find_spec("executorch").submodule_search_locations
    return {
        ".".join(target.value.split(".")[:2]).replace("scalar_tensor.default", "aten.scalar_tensor")
        for root in roots
        for path in Path(root, "backends/qualcomm/builders").glob("op_*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "target"
        for target in getattr(node.value, "elts", ())
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_outputs_are_finite_repeatable_and_varied(family):
    for case in FAMILIES[family]:
        if case.compile_only:
            continue
        outputs = run(*build(case))
        module, steps = build(case)
        torch.manual_seed(1)
        assert outputs, label(case)
        for output, again in zip(outputs, run(module, steps), strict=True):
            assert torch.equal(output, again), label(case)
            assert output.isfinite().all(), label(case)
            if output.is_floating_point():
                assert output.half().isfinite().all(), label(case)
            # A reduced model keeps the values that failed.
            if output.numel() > 1 and "found" not in case.tags:
                output = output.double()
                assert output.std() > 0.1 * output.square().mean().sqrt(), label(case)


def test_a_case_uses_the_dtype_in_its_id():
    for case in (case for case in RUNNABLE if "found" not in case.tags):
        dtypes = {x.dtype for x in tree_leaves(build(case)[1]) if isinstance(x, torch.Tensor)}
        assert getattr(torch, case.dtype) in dtypes, label(case)


def test_calibration_inputs_fit_their_module():
    for case in CASES:
        if case.calibration:
            assert run(build(case)[0], case.call(case.calibration, getattr(torch, case.dtype)))


def test_ids_are_unique():
    assert [name for name, count in collections.Counter(map(label, CASES)).items() if count > 1] == []


def test_breadth():
    assert len({case.name for case in CASES}) >= 600
    assert len({case.name for case in CASES if "pattern" in case.tags}) >= 60
    assert {"float16", "int32", "int64", "bool"} <= {case.dtype for case in CASES}
    assert len(ops_used()[0]) >= 150


def test_every_qnn_builder_has_a_case():
    targets = builder_targets()
    assert len(targets) > 100
    used = {f"aten.{name}" for names in ops_used() for name in names}
    # ExecuTorch turns each view op into its _copy form.
    missing = {target for target in targets if not {target, target.removesuffix("_copy")} & used}
    assert missing - DERIVED.keys() == UNREACHABLE.keys() & targets
    assert set(DERIVED.values()) <= {case.name for case in CASES}


def test_docs_count_each_family_and_name_each_unreachable_builder():
    page = (ROOT / "docs/reference/suites.md").read_text()
    counts = {name: int(count) for name, count in re.findall(r"^\| `(\w+)\.py` \| (\d+) \|", page, re.M)}
    # `adopt` adds to that one, and edits no page.
    written = {name: cases for name, cases in FAMILIES.items() if name != "found"}
    assert counts == {name: len({case.name for case in cases}) for name, cases in written.items()}
    assert all(f"`{target}`" in page for target in UNREACHABLE)


def test_discovery_makes_no_tensors_and_imports_no_backend():
    script = f"""
import importlib, sys, torch

class Refuse(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        raise AssertionError(f"{{func}} was called at import")

with Refuse():
    for family in {list(FAMILIES)}:
        importlib.import_module("suite.ops." + family)
assert not {{"executorch", "onnxruntime", "torchvision"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.full
@pytest.mark.parametrize("case", CASES, ids=label)
def test_exports(case):
    module, steps = build(case)
    shapes = case.dynamic_shapes
    if shapes is not None:
        # Dynamic cases have one input; a module that takes *inputs sees it one level down.
        shapes = case.call(shapes, getattr(torch, case.dtype))
        shapes = (shapes,) if isinstance(module, Fn) else shapes
    exported = torch.export.export(
        copy.deepcopy(module), copy.deepcopy(steps[0]), dynamic_shapes=shapes, strict=False
    )
    if not case.compile_only:
        torch.testing.assert_close(run(exported.module(), copy.deepcopy(steps)), run(module, steps))
