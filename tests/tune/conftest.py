from contextlib import closing

import pytest

from suite.probes.prober import Prober


@pytest.fixture(scope="module")
def prober(request, tmp_path_factory):
    """Runs ONNX files in the flow that the test's module names as FLOW."""
    cache = tmp_path_factory.mktemp("cache")
    with closing(Prober([request.module.FLOW], ["suite.sources.onnx_model"], cache, {})) as shared:
        yield shared
