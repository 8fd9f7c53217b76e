"""Generating pairs on the real toolchain, with and without a fault in the cache's update."""

from contextlib import closing

import pytest

from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.records.runs import Settings, rerun_command
from tests.conftest import ROOT
from tests.generation.tiny_generators import case_of, saved

full = pytest.mark.full
SLOTS = range(64)
WRONG_SLOT = [slot + 1 for slot in SLOTS]
NO_WRITE = [slot + 100 for slot in SLOTS]
# The prompt fills six slots. Decode is judged alone at slots 6, 9 and 13, which leaves out this one.
ONE_LOST_WRITE = [-1 if slot == 7 else slot for slot in SLOTS]


@pytest.fixture(scope="module")
def generate():
    """Runs a model's folder in one flow, with a prompt of six tokens, and returns the record."""
    preload = ["suite.sources.pretrained.target", "suite.pair.generating", "tests.generation.planting"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        with closing(Executor(["ort_qnn"], preload)) as executor:

            def run(folder, flow, *, keep_artifacts=False, estimate=False, **settings):
                dims = {"samples": 1} if folder.name == "whisper" else {"samples": 1, "sequence": 6}
                settings = Settings(generate=8, dims=dims, **settings)
                pair = Pair(case_of(folder), flow)
                return executor.attempt(PairRequest(pair, settings, keep_artifacts, estimate=estimate))

            yield run


@pytest.mark.parametrize("flow", ["ort_qnn_16a8w", pytest.param("qnn_16a8w", marks=full)])
def test_a_right_backend_passes_with_its_figures_and_files(generate, tmp_path, flow):
    record = generate(saved(tmp_path, "GPT2"), flow, keep_artifacts=True, estimate=True)
    result = record.result
    assert (result.status, result.graph, result.partitions) == ("pass", "", 1), result.message
    assert result.metrics["agreement"] >= 0.75 and result.task.simulated_agreement >= 0.75
    assert result.metrics["perplexity"] == pytest.approx(result.metrics["float_perplexity"], rel=0.25)
    assert result.task.compared == 8 and result.texts[0].float
    assert [row.name for row in result.accuracy] == ["logits", "key[0]", "value[0]"]
    assert not [warning for warning in result.warnings if "disagree on the scales" in warning]
    assert {"prefill/inputs.npz", "decode/inputs.npz", "decode/outputs.npz"} <= record.artifacts.keys()
    assert result.cost.cycles and "one decode step" in result.cost.notes[0]
    assert result.cost.prompt_cycles > 0


@pytest.mark.parametrize(
    ("flow", "slot_numbers", "graph"),
    [
        ("ort_qnn", ONE_LOST_WRITE, ""),
        pytest.param("ort_qnn_16a8w", WRONG_SLOT, "decode", marks=full),
        pytest.param("ort_qnn_16a8w", ONE_LOST_WRITE, "", marks=full),
        pytest.param("qnn", NO_WRITE, "decode", marks=full),
    ],
)
def test_a_fault_in_the_caches_update_is_caught(generate, tmp_path, flow, slot_numbers, graph):
    # Even a requirement that is met must not hide the fault.
    result = generate(
        saved(tmp_path, "GPT2", slot_numbers=slot_numbers), flow, require={"agreement": 0}
    ).result
    assert (result.status, result.stage, result.rung) == ("mismatch", "run", "backend"), result.message
    assert result.graph == graph and result.texts
    assert result.message.startswith("decode graph: " if graph else "over the whole generation: ")
    assert ("--method decode" in rerun_command(result, Settings(), "explain")) == bool(graph)


@full
def test_an_encoder_decoder_has_three_graphs(generate, tmp_path):
    record = generate(saved(tmp_path, "Whisper"), "ort_qnn_16a8w", keep_artifacts=True)
    assert record.result.status == "pass", record.result.message
    assert {name.partition("/")[0] for name in record.artifacts} == {"encoder", "prefill", "decode"}


@full
def test_compile_only_lowers_every_graph_and_runs_none(generate, tmp_path):
    record = generate(saved(tmp_path, "GPT2"), "ort_cpu", compile_only=True, keep_artifacts=True)
    assert (record.result.status, record.result.message, record.result.texts) == ("compiled", "", ())
    assert {"prefill/model.onnx", "decode/model.onnx"} <= record.artifacts.keys()
