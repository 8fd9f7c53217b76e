"""A model that reaches its cache through a plain object, as transformers' static-cache wrapper does."""

import re

import pytest
import torch

from suite.core.errors import UsageError
from suite.records.runs import Settings
from suite.sources import pt2_model
from tests.conftest import ROOT
from tests.fixtures.aliased_cache import AliasedCache

DRAFT = ROOT / "reports/findings/other/export-aliased-buffer.md"


@pytest.mark.parametrize(
    ("name", "flow"),
    [
        ("aliased_cache", "qnn"),
        pytest.param("static_cache_wrapper", "qnn_16a8w", marks=pytest.mark.full),
    ],
)
def test_the_second_reference_is_exported_as_the_buffer(attempt, name, flow):
    result = attempt("aliased_cache.py", name, flow, flow_options={"skip_mutable_buffer": "1"}).result
    assert result.status.is_right, result.message
    assert any("strict=True" in warning for warning in result.warnings)
    assert any("buffer key" in output.name for output in result.outputs)


def test_an_archive_that_writes_to_a_constant_is_refused_with_the_cause(tmp_path):
    inputs = (torch.tensor([1]), torch.ones(1, 8))
    with torch.no_grad():
        torch.export.save(torch.export.export(AliasedCache(), inputs, strict=False), tmp_path / "cache.pt2")
    with pytest.raises(UsageError, match=r"writes to its constant .* strict=True"):
        pt2_model.load(tmp_path / "cache.pt2", Settings(), any_dims=False)


@pytest.mark.full
def test_the_drafts_script_fails_for_its_reason():
    script = re.search(r"```python\n(.*?)```", DRAFT.read_text(), re.DOTALL)[1]
    with pytest.raises(AssertionError, match="expected compiled_fn to be GraphModule"):
        exec(script, {"__name__": "repro"})
