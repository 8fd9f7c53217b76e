"""How a model is split into graphs, what is refused, and how the figures are made. No backend is needed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from suite.core.errors import UsageError
from suite.flows.base import EdgeScale, Lowered
from suite.judge import Verdict
from suite.pair import cache_scales
from suite.pair.generating import worst_verdict
from suite.pair.graph_reports import GraphReports
from suite.pair.stages import Checked
from suite.records.generation import GraphNotes
from suite.records.recipe import Recipe, RecipeEntry, RecipeError
from suite.records.result import Status
from suite.records.runs import Settings
from suite.sources.generation import cache, figures, loading
from suite.sources.generation.decoding import DecodingLoop
from suite.sources.pretrained.checkpoint import load_pretrained
from suite.sources.pretrained.inputs import SoundPreprocessor
from suite.sources.pretrained.media import read_sound
from suite.sources.pretrained.samples import RawSample
from tests.generation.tiny_generators import ARCHITECTURES, VOCABULARY, case_of, loaded, saved


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("models"), "GPT2")


def refusal(folder, **settings):
    with pytest.raises(UsageError) as raised:
        loaded(folder, **settings)
    return str(raised.value)


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if name != "Mamba"])
def test_the_float_graphs_write_what_generate_writes(tmp_path, architecture):
    generation = loaded(saved(tmp_path, architecture)).generation
    for sample in generation.judged:
        own = generation.model.generate(
            **sample.prompt.inputs, max_new_tokens=4, return_dict_in_generate=True
        )
        forced = generation.float_loop.teacher_forced(sample)
        assert forced.divergence is None and sample.text == own.sequences[0].tolist()


def test_a_fault_of_our_own_cache_is_refused_before_any_backend(gpt2, monkeypatch):
    def write_only_once(layer, keys, values, *_, **__):
        if layer.keys is None:
            layer.keys, layer.values = keys, values
        return layer.keys, layer.values

    monkeypatch.setattr(cache.SelfAttentionLayer, "update", write_only_once)
    assert "from its own `generate`" in refusal(gpt2)


def test_a_fill_that_would_change_the_logits_is_not_used(gpt2, monkeypatch):
    monkeypatch.setattr(loading, "_MASK_FILLS", (-5.0, -1000.0))
    subject = loaded(gpt2)
    assert subject.generation.plan.mask_fill == -1000
    assert any("masks add -1000 " in warning for warning in subject.warnings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"generate": 60}, "has a context of 64 tokens"),
        ({"method": "encoder"}, "unknown --method"),
        ({"postprocess": "pool.py"}, "Add --method"),
        ({"dims": {"sequence": 2}}, "no room for a prompt"),
    ],
)
def test_what_cannot_be_done_is_refused_in_one_line(gpt2, settings, words):
    message = refusal(gpt2, **settings)
    assert words in message and "\n" not in message


def test_a_model_with_another_kind_of_state_is_refused(tmp_path):
    assert "keys and values alone" in refusal(saved(tmp_path, "Mamba"))


def test_a_long_line_is_cut_and_its_chat_template_is_kept(tmp_path):
    template = "[CLS] {{ messages[0].content }} [SEP] the{% if add_generation_prompt %} sky{% endif %}"
    subject = loaded(saved(tmp_path, "Llama", template), dims={"sequence": 7, "calibration": 1})
    for sample in subject.generation.judged:
        assert len(sample.start) == 7 and sample.start[-2:] == [VOCABULARY["the"], VOCABULARY["sky"]]
    assert any("chat template" in warning for warning in subject.warnings)
    assert any("cut to 7 tokens" in warning for warning in subject.warnings)


def test_nothing_after_the_end_of_the_text_counts(gpt2, tmp_path):
    first_token = loaded(gpt2).generation.judged[0].tokens[0]
    generation = loaded(saved(tmp_path, "GPT2", generation={"eos_token_id": first_token})).generation
    sample = generation.judged[0]
    assert figures.tally([sample], [generation.float_loop.teacher_forced(sample).logits]).compared == 1


def test_a_forced_token_does_not_count(tmp_path):
    folder = saved(tmp_path, "Bart", generation={"forced_bos_token_id": 5})
    generation = loaded(folder, generate=3).generation
    sample = generation.judged[0]
    assert (sample.tokens[0], sample.tokens[-1], sample.free_positions) == (5, 3, [1])
    tally = figures.tally([sample], [-sample.logits])
    assert (tally.agreeing, tally.compared) == (0, 1) and figures.constant_agreement([sample]) == 1
    assert "force every token" in refusal(folder, generate=2, require={"agreement": 1})


@pytest.mark.parametrize("count", [1, 2])
def test_a_generation_in_which_decode_chooses_nothing_says_so(gpt2, count):
    subject = loaded(gpt2, generate=count)
    assert subject.generation.decode_chooses == (count > 1)
    assert any("decode chooses no token" in warning for warning in subject.warnings) == (count == 1)


@pytest.mark.parametrize(
    ("decode_status", "blind_graph", "decode_chooses", "expected"),
    [
        (Status.INCONCLUSIVE, "", True, ("prefill", False)),
        (Status.INCONCLUSIVE, "prefill", True, ("prefill", True)),
        (Status.INCONCLUSIVE, "decode", True, ("decode", True)),
        (Status.INCONCLUSIVE, "", False, ("decode", True)),
        (Status.PASS, "", False, ("prefill", False)),
    ],
)
def test_what_no_bar_measures_in_a_graph_stays_inconclusive(
    decode_status, blind_graph, decode_chooses, expected
):
    fields = {"outputs": [], "stage": None, "rung": None, "message": "unclear"}
    graphs = {
        name: Checked(fields | {"status": status}, blind=name == blind_graph)
        for name, status in {"prefill": Status.INCONCLUSIVE, "decode": decode_status}.items()
    }
    name, verdict = worst_verdict(graphs, lambda: Verdict(Status.PASS, []), decode_chooses=decode_chooses)
    assert verdict.status is Status.INCONCLUSIVE and (name, verdict.blind) == expected


@pytest.mark.parametrize("seconds", [0.5, 1, 1.5])
def test_a_sound_that_the_extractor_cuts_gets_a_warning(tmp_path, seconds):
    soundfile.write(tmp_path / "clip.wav", np.sin(np.arange(16000 * seconds) / 9), 16000)
    preprocessor = SoundPreprocessor(load_pretrained(saved(tmp_path, "Whisper"), "tiny"), {})
    clip = RawSample("clip.wav", lambda name: read_sound(tmp_path / name, 16000))
    warnings = preprocessor.fixed([clip]).warnings
    assert any("dropped the end of 1 of" in warning for warning in warnings) == (seconds > 1)


def test_a_backend_goes_on_from_its_own_token_and_agreement_does_not(gpt2):
    generation = loaded(gpt2).generation
    sample, graphs = generation.judged[0], generation.float_loop.graphs
    other_token = VOCABULARY["sky"]

    def decode(inputs):
        logits, *tensors = graphs["decode"](inputs)
        if inputs[1] == len(sample.start):
            logits[..., other_token] = 50.0
        return logits, *tensors

    loop = DecodingLoop({**graphs, "decode": decode}, generation.plan)
    forced = loop.teacher_forced(sample)
    written = loop.free_running_tokens(sample, forced)
    expected = generation.model.generate(torch.tensor([[*sample.start, *written[:2]]]), max_new_tokens=2)
    assert written[:2] == [sample.tokens[0], other_token] and written[2:] == expected[0, -2:].tolist()
    assert figures.tally([sample], [forced.logits]).share == 0.75
    difference = figures.text_of(generation.tokenizer, sample, written).first_difference
    assert (difference.position, difference.backend) == (1, "sky")
    perplexities = figures.perplexities([sample], [forced.logits])
    assert perplexities["perplexity"] > 100 * perplexities["float_perplexity"]

    no_numbers = [forced.logits * torch.nan]
    assert figures.tally([sample], no_numbers).share == 0
    assert list(figures.perplexities([sample], no_numbers)) == ["float_perplexity"]


def test_both_graphs_are_calibrated_on_one_range_of_the_cache(gpt2):
    decode = loaded(gpt2, dims={"calibration": 3})
    prefill = decode.generation.subject("prefill")
    from_prefill = torch.cat([outputs[1] for outputs in prefill.run(prefill.calibration)])
    into_decode = torch.cat([inputs[2] for inputs in decode.calibration])
    from_decode = torch.cat([outputs[1] for outputs in decode.run(decode.calibration)])
    for keys in (into_decode, from_decode):
        torch.testing.assert_close(tuple(keys.aminmax()), tuple(from_prefill.aminmax()))


def test_scales_that_differ_are_named():
    scale = EdgeScale(0.01, 100)
    prefill = Lowered(artifact=Path(), delegated_ops={}, output_scales={1: scale, 2: scale})
    assert cache_scales.warnings(["key", "value"], prefill, replace(prefill, input_scales={2: scale})) == []
    decode = replace(prefill, input_scales={2: scale, 3: EdgeScale(0.011, 100)})
    (warning,) = cache_scales.warnings(["key", "value"], prefill, decode)
    assert "1 of the cache's 2 tensors: value has" in warning


def test_the_first_wrong_graph_keeps_the_verdict_while_the_others_add_up():
    sent = {}
    reports = GraphReports(lambda **fields: sent.update(fields), ["prefill", "decode"])
    reports.enter("prefill")
    reports.send(delegated_ops={"add": 1}, warnings=["both"], metrics={"agreement": 1.0})
    reports.send(status=Status.MISMATCH, stage="run", message="wrong")
    reports.enter("decode")
    reports.send(stage="lower", delegated_ops={"add": 2}, warnings=["both", "one"])
    assert sent == {
        "graph": "prefill",
        "status": Status.MISMATCH,
        "stage": "run",
        "message": "prefill graph: wrong",
        "delegated_ops": {"add": 3},
        "warnings": ["both", "decode graph: one"],
        "graph_notes": {"prefill": GraphNotes(is_wrong=True)},
    }


def test_a_recipes_modules_count_in_every_graph_and_its_nodes_in_one():
    nodes = {"add": ("aten.add.Tensor", "layer"), "mul": ("aten.mul.Tensor", "head")}
    graphs = {"encoder": {"add": ("aten.add.Tensor", "stem")}, "prefill": nodes, "decode": nodes}
    entries = [RecipeEntry(precision="float", modules=["head"]), RecipeEntry(precision="cpu", nodes=["add"])]
    recipes = Recipe(layers=entries, graph="decode").by_graph(graphs)
    assert {name: recipe.applied_to(graphs[name]).precisions for name, recipe in recipes.items()} == {
        "encoder": {},
        "prefill": {"mul": "float"},
        "decode": {"mul": "float", "add": "cpu"},
    }
    with pytest.raises(RecipeError, match='graph = "decode"'):
        Recipe(layers=entries).by_graph(graphs)


def test_each_graph_gets_as_much_time_as_a_whole_model(gpt2):
    source = case_of(gpt2).origin
    (whole,) = source.cases(f"hf:{gpt2}", Settings())
    (generating,) = source.cases(f"hf:{gpt2}", Settings(generate=2, dims={"calibration": 1}))
    assert generating.timeout == 3 * whole.timeout
