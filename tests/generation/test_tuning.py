"""`tune` on all the graphs of a tiny model that generates, with the real toolchain."""

from contextlib import closing

import pytest
import safetensors.torch

from suite.pair.execute import Executor
from suite.pair.spec import Pair, PairRequest
from suite.records.recipe import Recipe
from suite.records.runs import Settings
from tests.generation.tiny_generators import case_of, saved

FLOW = "ort_qnn_16a8w"


@pytest.fixture
def lossy_encoder(tmp_path):
    """A Whisper in which one huge weight of the encoder leaves the others of its layer almost no bits."""
    folder = saved(tmp_path, "Whisper")
    weights = safetensors.torch.load_file(file := folder / "model.safetensors")
    # The unit that this column reads is always off, so the float model does not change much.
    weights["model.encoder.layers.0.fc1.bias"][0] = -30
    weights["model.encoder.layers.0.fc2.weight"][:, 0] = 200
    safetensors.torch.save_file(weights, file, {"format": "pt"})
    return folder


def test_a_simulation_judges_only_the_chosen_prompts_and_finds_the_graph_that_loses(lossy_encoder):
    settings = Settings(generate=3, dims={"samples": 4}, require={"agreement": 0.0})
    request = PairRequest(Pair(case_of(lossy_encoder), FLOW), settings, calls=[1, 3], simulate=True)
    with closing(Executor([FLOW], ["suite.pair.generating"])) as executor:
        record = executor.attempt(request)
    result, effects = record.result, {name: notes.effect_db for name, notes in record.graph_notes.items()}
    assert (result.calls, result.task.compared, result.headroom_db) == (2, 6, 18), result.message
    assert result.artifact_bytes is None
    assert effects["encoder"] < min(effects["prefill"], effects["decode"]) - 10


@pytest.mark.full
def test_the_graph_that_loses_gets_the_entry_and_every_graph_is_built(lowercheck, lossy_encoder, tmp_path):
    pair = [f"hf:{lossy_encoder}", "--flow", FLOW, "--generate", 3, "--dim", "samples=4", "--no-estimate"]
    tuned = lowercheck("tune", *pair, "--require", "sqnr=25", "--out", out := tmp_path / "tuned")
    assert tuned.returncode == 0 and "on 2 held-back samples, of 4" in tuned.stdout, (
        tuned.stdout + tuned.stderr
    )
    assert {entry.graph for entry in Recipe.load(str(out / "recipe.toml")).layers} == {"encoder"}
    for folder in (out, out / "encoder", out / "prefill"):
        assert (folder / "model_ctx.onnx").exists()
        assert ("in_float = " in (folder / "build.py").read_text()) == (folder.name == "encoder")

    # The recipe also serves to look into a graph that its entries are not for.
    alone = lowercheck(
        *pair, "--method", "decode", "--recipe", out / "recipe.toml", "--out", tmp_path / "run"
    )
    assert alone.returncode == 0, alone.stdout + alone.stderr
