"""Splits a pretrained model into graphs, and proves that they compute what its own `generate` does."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

from suite.core.errors import UsageError, unknown
from suite.records.answers import AGREEMENT, TaskRecord
from suite.records.generation import DECODE, ENCODER, GENERATION
from suite.records.hub_names import revision_in
from suite.records.recipe import Recipe
from suite.records.runs import Settings
from suite.sources.generation.figures import ALL_TOKENS_FORCED, sqnr_db
from suite.sources.generation.graphs import ATTENTION_MASK, GraphPlan
from suite.sources.generation.greedy import Continuation, continuation_of
from suite.sources.generation.prompts import SEQUENCE, Prompts, prompts_of
from suite.sources.generation.subjects import Generation, GraphSubject
from suite.sources.pretrained.checkpoint import Pretrained, first_sentence

# An encoder-decoder generates this many tokens where there is no --generate.
_DEFAULT_TOKENS = 16
# Some models have no limit of their own, and the cache and the simulator's time grow with every slot.
_MOST_SLOTS = 4096
# A model's own fill is the lowest float, beside which 16 bits cannot tell two attention scores apart. The
# first of these that leaves the float model's logits as they are is used. None is the model's own.
_MASK_FILLS = (-100.0, -1000.0, -10000.0, None)
# The graphs add in another order than `generate` does, so their logits differ by float32's rounding.
_LEAST_SQNR_DB = 80.0
_KEYS_AND_VALUES = (DynamicLayer, DynamicSlidingWindowLayer)
_DECODE_CHOOSES_NOTHING = (
    "decode chooses no token of the judged texts, so their agreement says nothing of decode or of the cache, "
    "and --require cannot make an inconclusive decode pass. Raise --generate, or give samples with longer "
    "continuations"
)


def load(
    pretrained: Pretrained, name: str, settings: Settings, check_dims: Callable[[Collection[str]], None]
) -> GraphSubject:
    """Return the graph that --method names, or else decode. Its `generation` leads to the others.

    `name` is what the user calls the model, and `check_dims` refuses a --dim that is not among those given.
    """
    _refuse_options_of_one_graph(settings)
    # Attention takes another path for a mask that has a gradient, as one with a learned bias does. Its
    # output then has other strides than the export assumed, and the graph cannot be decomposed.
    model = pretrained.model.requires_grad_(requires_grad=False)
    count = settings.generate or _DEFAULT_TOKENS
    with _failures_refused(name, "cannot read its prompts"):
        prompts = prompts_of(pretrained, settings)
    check_dims(prompts.dims)
    # How many tokens an encoder-decoder starts from is known only once it has generated.
    prompt_length = 1 if pretrained.is_encoder_decoder else prompts.sizes[SEQUENCE]
    _refuse_past_context(model, name, prompt_length, count)

    with _failures_refused(name, "does not generate in PyTorch"):
        samples = [
            continuation_of(model, prompt, count, prompts.arguments)
            for prompt in (*prompts.judged, *prompts.calibration)
        ]
    prompt_length = max(prompt_length, *(len(sample.start) for sample in samples))
    _refuse_past_context(model, name, prompt_length, count)

    with _failures_refused(name, "does not run with a static KV cache"), torch.no_grad():
        generation = Generation(
            model=model,
            tokenizer=pretrained.tokenizer,
            plan=_plan(pretrained, name, prompts, samples[0], prompt_length + count),
            judged=samples[: len(prompts.judged)],
            calibration=samples[len(prompts.judged) :],
            record=_record(pretrained, prompts),
        )
        generation = _with_a_fill_that_is_right(generation, name)
    if settings.method and settings.method not in generation.graphs:
        raise unknown("--method", settings.method, list(generation.graphs))
    has_free_token = any(sample.free_positions for sample in generation.judged)
    if AGREEMENT in settings.require and not (settings.method or has_free_token):
        raise UsageError(f"--require {AGREEMENT} cannot be met: {ALL_TOKENS_FORCED}. Raise --generate.")
    subject = generation.subject(settings.method or DECODE)
    subject.warnings = [*prompts.warnings, *_changes(generation, count, settings)]
    if not (settings.method or settings.compile_only or generation.decode_chooses):
        subject.warnings = [*subject.warnings, _DECODE_CHOOSES_NOTHING]
    return subject


def _refuse_options_of_one_graph(settings: Settings) -> None:
    """Refuse what is meant for one graph, unless --method chooses that graph."""
    recipe = Recipe.load(settings.recipe) if settings.recipe and settings.method else Recipe()
    if recipe.names_nodes and recipe.graph not in ("", settings.method):
        raise UsageError(f"the recipe names nodes of {recipe.graph}. Give --method {recipe.graph}, or none.")
    if settings.method == ENCODER and AGREEMENT in settings.require:
        raise UsageError(f"the {ENCODER} chooses no token, so it has no {AGREEMENT}. Require cosine instead.")
    options = {"--postprocess": settings.postprocess, "--device-outputs": settings.device_outputs}
    for option, value in options.items():
        if value and not settings.method:
            raise UsageError(
                f"{option} is for one graph, and a model that generates has several. Add --method."
            )


def _refuse_past_context(model: Any, name: str, prompt_length: int, count: int) -> None:
    """Refuse to generate more tokens than the model has positions for."""
    config = model.config.get_text_config(decoder=True)
    own_limits = [getattr(config, key, None) for key in ("max_target_positions", "max_position_embeddings")]
    limit = min([_MOST_SLOTS, *(limit for limit in own_limits if limit and limit > 0)])
    if prompt_length + count <= limit:
        return
    holder = "lowercheck's cache holds" if limit == _MOST_SLOTS else f"{name} has a context of"
    room = limit - prompt_length
    fixes = [f"--generate {room} or less"] if room > 0 else []
    if not model.config.is_encoder_decoder:
        fixes.append(f"a smaller --dim {SEQUENCE}")
    raise UsageError(
        f"{holder} {limit} tokens, and a prompt of {prompt_length} with {count} more is past that. "
        f"Give {', or '.join(fixes) or 'another model'}."
    )


@contextmanager
def _failures_refused(name: str, failure: str) -> Iterator[None]:
    """Turn what the library raises in the block into one line. No backend has had a part in it yet."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"{name} {failure} ({first_sentence(error)}). Give the model and its inputs in a .py case."
        ) from error


def _plan(pretrained: Pretrained, name: str, prompts: Prompts, sample: Continuation, slots: int) -> GraphPlan:
    """Run the model once with the cache that it makes for itself, and describe that cache."""
    inputs = dict(sample.prompt.inputs)
    if pretrained.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.tensor([sample.start])
    outputs = pretrained.model(**inputs, **prompts.arguments, use_cache=True, return_dict=True)
    cache = outputs.get("cache")
    layers = getattr(getattr(cache, "self_attention_cache", cache), "layers", [])
    if not layers or any(type(layer) not in (*_KEYS_AND_VALUES, DummyLayer) for layer in layers):
        raise UsageError(
            f"{name} does not keep its past as keys and values alone, which is the only kind of cache that "
            "--generate supports. Drop --generate, or give the model and its inputs in a .py case."
        )
    plan = GraphPlan(
        slots=slots,
        cached_layers=[layer.keys is not None for layer in layers],
        takes_positions=pretrained.takes("position_ids"),
        takes_mask=pretrained.takes(ATTENTION_MASK),
    )
    if not pretrained.is_encoder_decoder:
        return plan
    return replace(
        plan,
        encoder_inputs=list(sample.prompt.inputs),
        encoder_arguments=prompts.arguments,
        hidden_shape=tuple(outputs.encoder_last_hidden_state.shape),
    )


def _with_a_fill_that_is_right(generation: Generation, name: str) -> Generation:
    """Return the generation with the mildest mask that gives `generate`'s logits. Refuse it if none does."""
    worst_db = 0.0
    for fill in _MASK_FILLS:
        candidate = replace(generation, plan=replace(generation.plan, mask_fill=fill))
        worst_db = min(_sqnr_of_graphs(candidate, sample) for sample in generation.judged)
        if worst_db >= _LEAST_SQNR_DB:
            return candidate
    raise UsageError(
        f"with a static KV cache, {name} is at {worst_db:.0f} dB from its own `generate` in PyTorch already, "
        "so no backend can be judged by it. Give the model and its inputs in a .py case."
    )


def _sqnr_of_graphs(generation: Generation, sample: Continuation) -> float:
    """Return the SQNR of the float graphs' logits against those of `generate`, at their worst step."""
    logits = generation.float_loop.teacher_forced(sample).logits
    return min(sqnr_db(row, right) for row, right in zip(logits, sample.logits, strict=True))


def _record(pretrained: Pretrained, prompts: Prompts) -> TaskRecord:
    return TaskRecord(
        name=GENERATION,
        revision=revision_in(pretrained.folder),
        calibration_samples=len(prompts.calibration),
        judged_samples=len(prompts.judged),
        sizes=prompts.sizes,
        unit="tokens",
    )


def _changes(generation: Generation, count: int, settings: Settings) -> Sequence[str]:
    """Say how what is checked differs from a plain call of the model's `generate`."""
    plan, own_settings = generation.plan, generation.model.generation_config
    *first_graphs, last_graph = generation.graphs
    split = (
        f"the model was split into the graphs {', '.join(first_graphs)} and {last_graph}, with a static "
        f"KV cache of {plan.slots} tokens, to generate up to {count}"
    )
    changes = [f"{split}. Only {settings.method} was checked" if settings.method else split]
    if plan.mask_fill is not None:
        changes.append(
            f"attention masks add {plan.mask_fill:.0f} in place of the lowest float, which leaves the float "
            "model's logits as they are. Do so in your own export too, or the fill will set the range of "
            "the quantized attention scores"
        )
    if own_settings.do_sample or (own_settings.num_beams or 1) > 1:
        changes.append("both models decode greedily, although the model's settings ask for sampling or beams")
    return changes
