import collections
import contextlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from suite import opinfo
from suite.opinfo import database, exclusions, modules, ranges

ROOT = Path(__file__).parents[2]
OPS = {op.name: op for op in database.ops().values()}
KEPT = [op for op in OPS.values() if not exclusions.op_reason(op.name)]


@pytest.fixture(scope="module")
def default():
    return opinfo.cases(all_samples=False)


@pytest.fixture(scope="module")
def everything():
    return opinfo.cases(all_samples=True)


def op_of(case):
    return case.name.removeprefix("opinfo_").rpartition("_")[0]


def build(name, seed=0):
    torch.manual_seed(seed)
    return opinfo.find(name, "float32").function()


def test_the_default_tier_is_broad_and_small(default):
    per_op = collections.Counter(map(op_of, default))
    assert len(default) >= 800
    assert len(per_op) >= 400
    assert max(per_op.values()) <= 3


def test_each_op_has_cases_or_a_reason(default):
    assert len(database.ops()) == len(database.op_db), "two ops share an identifier"
    assert set(map(op_of, default)) == {op.identifier for op in KEPT}


def test_names_are_unique_and_shared_by_the_tiers(default, everything):
    ids = {(case.name, case.dtype) for case in everything}
    assert len(ids) == len(everything) > len(default)
    assert {(case.name, case.dtype) for case in default} <= ids


def test_listing_neither_reads_nor_moves_the_seed(default):
    state = torch.manual_seed(123).get_state()
    assert [case.name for case in opinfo.cases(all_samples=False)] == [case.name for case in default]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("seeds", [(0, 1), pytest.param(range(5), marks=pytest.mark.full)])
def test_an_index_means_the_same_shapes_under_every_seed(seeds):
    def shapes(op, seed):
        torch.manual_seed(seed)
        return [
            exclusions.sample_reason(op.name, sample) or [tensor.shape for tensor in sample.tensors]
            for sample in op.samples()
        ]

    first, *others = seeds
    for op in KEPT:
        expected = shapes(op, first)
        assert all(shapes(op, seed) == expected for seed in others), op.name


def test_values_follow_the_seed_and_other_arguments_do_not():
    first, again, other = (build("opinfo_nn_functional_huber_loss_2", seed) for seed in (1, 1, 2))
    assert torch.equal(first[1][0], again[1][0])
    assert not torch.equal(first[1][0], other[1][0])
    assert first[0].sample.kwargs["delta"] == other[0].sample.kwargs["delta"]


def test_find_reaches_both_tiers(everything):
    for case in everything[::499]:
        assert opinfo.find(case.name, case.dtype).name == case.name


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("opinfo_add_0", "int8"),
        ("opinfo_add_9999", "float32"),
        ("opinfo_add_01", "float32"),
        ("opinfo_add", "float32"),
        ("opinfo_no_such_op_0", "float32"),
        ("opinfo_randn_like_0", "float32"),
        ("opinfo_nn_functional_multi_head_attention_forward_1", "float32"),
        ("resnet18", "float32"),
    ],
)
def test_find_refuses_what_no_tier_lists(name, dtype):
    with pytest.raises(KeyError, match=name):
        opinfo.find(name, dtype)


def test_the_tables_name_real_ops():
    patterns = " ".join([*exclusions.OPS.values(), *(rule.ops for rule in exclusions.SAMPLES)]).split()
    assert [p for p in patterns if not any(exclusions.matches(name, p) for name in OPS)] == []
    assert set(modules.STATE) <= {op.name for op in KEPT}


@pytest.mark.parametrize("name", modules.STATE)
def test_only_activations_stay_inputs(name):
    activations = {"bilinear": 2, "embedding_bag": 3, "multi_head_attention_forward": 4}
    built = [modules.as_module(OPS[name], sample) for sample in OPS[name].samples()]
    assert any(list(module.parameters()) for module, _ in built)
    assert all(1 <= len(inputs) <= activations.get(name.split(".")[-1], 1) for _, inputs in built)


def test_statistics_are_buffers():
    module, _ = build("opinfo_nn_functional_batch_norm_0")
    assert set(dict(module.named_buffers())) == {"running_mean", "running_var"}


@pytest.mark.parametrize("name", ["pow", "__rpow__", "cumprod", "logcumsumexp", "matrix_exp", "atanh"])
@pytest.mark.parametrize("seed", range(3))
def test_results_are_brought_into_range(name, seed):
    op = OPS[name]
    torch.manual_seed(seed)
    for index, drawn in enumerate(op.samples()):
        sample = ranges.draw_in_range(op, index)
        assert op.function(*sample.args, **sample.kwargs).half().isfinite().all()
        assert sample.map(lambda t: (t.shape, t.dtype)) == drawn.map(lambda t: (t.shape, t.dtype))


@pytest.mark.parametrize(("name", "index"), [("add", 3), ("frexp", 4), ("masked.sum", 21)])
def test_a_sample_that_fits_or_means_to_overflow_is_only_rounded(name, index):
    torch.manual_seed(0)
    drawn = OPS[name].samples()[index]
    torch.manual_seed(0)
    kept = ranges.draw_in_range(OPS[name], index)
    expected = drawn.map(lambda t: t.half().to(t.dtype))
    torch.testing.assert_close(kept.tensors, expected.tensors, rtol=0, atol=0, equal_nan=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("step", [23, pytest.param(1, marks=pytest.mark.full)])
def test_default_cases_run_and_export(default, step):
    for case in default[::step]:
        with naming(case):
            torch.manual_seed(0)
            module, inputs = case.function()
            assert inputs
            assert all(tensor.is_contiguous() for tensor in inputs)
            state = torch.get_rng_state()
            outputs = database.tensors_in(module(*(tensor.clone() for tensor in inputs)))
            assert torch.equal(torch.get_rng_state(), state), "it is random"
            assert outputs
            assert not any(output.is_complex() or output.layout != torch.strided for output in outputs)
            torch.export.export(module, inputs, strict=False)


@contextlib.contextmanager
def naming(case):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {case.name}")
        raise


def test_the_private_names_import_quietly_and_leave_torch_as_it_was():
    script = """
import sys, warnings
import suite.opinfo
assert "torch" not in sys.modules
import torch
def state():
    return (torch.get_default_dtype(), torch.get_rng_state().tolist(), torch.get_num_threads(),
            torch.is_grad_enabled(), torch.backends.mkldnn.enabled, list(warnings.filters))
before = state()
import suite.opinfo.database
assert state() == before
torch.backends.mkldnn.enabled = False
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_private_names_stay_in_one_module():
    files = (ROOT / "suite/opinfo").glob("*.py")
    assert [f.name for f in files if re.search(r"\btorch(\.\w+)*\._[a-z]\w+ import", f.read_text())] == [
        "database.py"
    ]
