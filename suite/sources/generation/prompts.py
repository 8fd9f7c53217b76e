"""Turns raw samples into the prompts of a model that generates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from suite.core.errors import UsageError
from suite.records.runs import Settings
from suite.sources.generation.greedy import Prompt
from suite.sources.pretrained.checkpoint import Pretrained
from suite.sources.pretrained.inputs import PREPROCESSORS
from suite.sources.pretrained.samples import RawSample, read_samples

SEQUENCE = "sequence"
# Each sample costs the simulator a call for each token, so there are fewer than for other tasks.
_DEFAULT_COUNTS = {"samples": 2, "calibration": 8}
# Without --dim, a line is cut to this many tokens, beside those that are added to it.
_DEFAULT_MOST_TOKENS = 32


@dataclass(frozen=True, kw_only=True)
class Prompts:
    """The prompts that are judged, and the others that calibrate."""

    judged: Sequence[Prompt]
    calibration: Sequence[Prompt]
    # The sizes that they were fixed at, by their names in --dim, and every name that --dim may give.
    sizes: Mapping[str, int]
    dims: Sequence[str]
    warnings: Sequence[str]
    # What else the model must be called with at these sizes.
    arguments: Mapping[str, Any] = field(default_factory=dict)


def prompts_of(pretrained: Pretrained, settings: Settings) -> Prompts:
    """Read --data, or the built-in samples, as prompts for this model."""
    with_counts = replace(settings, dims={**_DEFAULT_COUNTS, **settings.dims})
    if pretrained.is_encoder_decoder:
        return _for_an_encoder(pretrained, with_counts)
    return _for_a_decoder(pretrained, with_counts)


def _for_an_encoder(pretrained: Pretrained, settings: Settings) -> Prompts:
    preprocessor = PREPROCESSORS[pretrained.modality](pretrained, settings.dims)
    split = read_samples(settings, pretrained.modality, preprocessor.sampling_rate, preprocessor.identity)
    fixed = preprocessor.fixed([*split.judged, *split.calibration])
    prompts = [Prompt(name=sample.name, inputs=sample.inputs) for sample in fixed.samples]
    return Prompts(
        judged=prompts[: len(split.judged)],
        calibration=prompts[len(split.judged) :],
        sizes=fixed.sizes,
        dims=preprocessor.dims,
        warnings=[*split.warnings, *fixed.warnings],
        arguments=fixed.arguments,
    )


def _for_a_decoder(pretrained: Pretrained, settings: Settings) -> Prompts:
    tokenizer = pretrained.tokenizer
    added_count = len(_framed(tokenizer, ""))
    most_tokens = settings.dims.get(SEQUENCE, added_count + _DEFAULT_MOST_TOKENS)
    if most_tokens <= added_count:
        raise UsageError(
            f"--dim {SEQUENCE}={most_tokens} leaves no room for a prompt, to which the tokenizer adds "
            f"{added_count} tokens. Give more."
        )

    def tokens_of(sample: RawSample) -> tuple[int, ...]:
        return _fitted(tokenizer, sample.value, most_tokens)

    split = read_samples(settings, pretrained.modality, identity=tokens_of)
    samples = [*split.judged, *split.calibration]
    prompts = [_text_prompt(sample.name, tokens_of(sample)) for sample in samples]
    warnings = list(split.warnings)
    if tokenizer.chat_template:
        warnings.append(
            f"each line was put into the model's chat template as the user's turn, which adds {added_count} "
            "tokens"
        )
    if cut_count := sum(len(_framed(tokenizer, sample.value)) > most_tokens for sample in samples):
        warnings.append(
            f"{cut_count} of the {len(samples)} prompts had to be cut to {most_tokens} tokens. "
            f"--dim {SEQUENCE}=N sets that length"
        )
    longest = max(prompt.inputs["input_ids"].shape[1] for prompt in prompts)
    return Prompts(
        judged=prompts[: len(split.judged)],
        calibration=prompts[len(split.judged) :],
        sizes={SEQUENCE: settings.dims.get(SEQUENCE, longest)},
        dims=[SEQUENCE],
        warnings=warnings,
    )


def _framed(tokenizer: Any, line: str) -> tuple[int, ...]:
    """Return a line's tokens, with the chat template or the special tokens that the model expects."""
    if not tokenizer.chat_template:
        return tuple(tokenizer(line, verbose=False)["input_ids"])
    turns = [{"role": "user", "content": line}]
    return tuple(tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=False))


def _fitted(tokenizer: Any, line: str, most_tokens: int) -> tuple[int, ...]:
    """Frame as much of a line as fits. Its end is cut, and never the end of the template."""
    own_tokens = tokenizer(line, add_special_tokens=False, verbose=False)["input_ids"][:most_tokens]
    tokens = _framed(tokenizer, line)
    while len(tokens) > most_tokens:
        tokens = _framed(tokenizer, tokenizer.decode(own_tokens))
        own_tokens = own_tokens[:-1]
    return tokens


def _text_prompt(name: str, tokens: Sequence[int]) -> Prompt:
    if not tokens:
        raise UsageError(f"the tokenizer finds no token in the line {name[:80]!a}. Remove it.")
    input_ids = torch.tensor([tokens])
    return Prompt(name=name, inputs={"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)})
