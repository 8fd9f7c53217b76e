"""Turns raw samples into a model's inputs with its own processor, all at the one size that HTP needs."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from suite.core.errors import UsageError
from suite.sources.contents import tensors_digest
from suite.sources.pretrained import media
from suite.sources.pretrained.checkpoint import Pretrained
from suite.sources.pretrained.samples import Modality, RawSample

# The largest sizes that are used without --dim. The simulator's time grows with each of them.
_DEFAULT_MOST_TOKENS = 64
_DEFAULT_MOST_SECONDS = 3
# The side of the square for a processor that has no one size of its own.
_DEFAULT_SIDE = 320
_LARGEST_SIDE = 4096
_TOKEN_STEP = 8
# An extractor may drop a sound's last frame, which is shorter than this, without cutting the sound.
_END_SECONDS = 0.1
# The texts that a model such as CLIP compares each image with.
_CAPTIONS = ("a photo of a person", "a photo of an animal", "a photo of a vehicle", "a photo of food")

NamedInputs = Mapping[str, torch.Tensor]


@dataclass(frozen=True, kw_only=True, eq=False)
class ProcessedSample:
    """One sample as the model takes it, in a batch of one."""

    name: str
    inputs: NamedInputs
    # The inputs before they were padded to the fixed size. None if they needed no padding.
    unpadded: NamedInputs | None = None
    # Whether the sample was too long for the fixed size.
    is_cut: bool = False
    # Whether the model's own extractor dropped the end of a sound, which no --dim can prevent.
    is_cut_by_extractor: bool = False
    # For each token that is no padding: whether it is the sample's own, and not one such as [CLS].
    is_word: Sequence[bool] = ()
    # The positions of the tokens of a line's last text. For a question and a context, that is the context.
    last_text: Sequence[int] = ()

    @property
    def token_ids(self) -> list[int]:
        """The tokens of a text, without its padding."""
        return (self.unpadded or self.inputs)["input_ids"][0].tolist()


@dataclass(frozen=True, kw_only=True)
class FixedInputs:
    """Some samples at one size."""

    samples: Sequence[ProcessedSample]
    # That size, by its names in --dim.
    sizes: Mapping[str, int]
    warnings: Sequence[str] = ()
    # What else the model must be called with at this size.
    arguments: Mapping[str, Any] = field(default_factory=dict)


class Preprocessor(ABC):
    """Makes the inputs for one kind of raw data."""

    # The names in --dim that set its size.
    dims: Sequence[str]
    sampling_rate = 0
    pads_on_left = False

    def __init__(self, pretrained: Pretrained, dims: Mapping[str, int]) -> None:
        self._pretrained = pretrained
        self._given = dims
        self._processed: dict[RawSample, ProcessedSample] = {}

    @abstractmethod
    def _process(self, sample: RawSample) -> ProcessedSample:
        """Return a sample's inputs, cut to the largest size and not yet padded."""

    @abstractmethod
    def fixed(self, samples: Sequence[RawSample]) -> FixedInputs:
        """Return the inputs of these samples, in the same order and all of one shape."""

    def processed(self, sample: RawSample) -> ProcessedSample:
        if sample not in self._processed:
            self._processed[sample] = self._process(sample)
        return self._processed[sample]

    def identity(self, sample: RawSample) -> Hashable:
        """Return a value that is equal for two samples only if the model cannot tell them apart."""
        return tensors_digest(self.processed(sample).inputs.values())

    def _taken(self, encoded: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Return those of a processor's outputs that the model has a parameter for."""
        return {
            name: value
            for name, value in encoded.items()
            if isinstance(value, torch.Tensor) and self._pretrained.takes(name)
        }

    def _padded(
        self, sample: ProcessedSample, shapes: Mapping[str, Sequence[int]], fills: Mapping[str, float]
    ) -> ProcessedSample:
        """Pad each input to its shape, with its value in `fills` or else with zeros."""
        if all(list(tensor.shape) == list(shapes[name]) for name, tensor in sample.inputs.items()):
            return sample
        inputs = {}
        for name, tensor in sample.inputs.items():
            inputs[name] = torch.full(tuple(shapes[name]), fills.get(name, 0), dtype=tensor.dtype)
            inputs[name][real_part(tensor.shape, shapes[name], on_left=self.pads_on_left)] = tensor
        return replace(sample, inputs=inputs, unpadded=sample.inputs)


def real_part(real: Sequence[int], padded: Sequence[int], *, on_left: bool) -> tuple[slice, ...]:
    """Return the index of the part of a padded tensor that is no padding, given both shapes."""
    return tuple(
        slice(whole - size, whole) if on_left else slice(size)
        for size, whole in zip(real, padded, strict=True)
    )


class TextPreprocessor(Preprocessor):
    """Tokenizes a line, and pads every line to the longest or to `--dim sequence`."""

    dims = ("sequence",)

    def __init__(
        self,
        pretrained: Pretrained,
        dims: Mapping[str, int],
        *,
        takes_pairs: bool = False,
        needs_pairs: bool = False,
        masks_a_token: bool = False,
    ) -> None:
        """With `takes_pairs`, a tab in a line separates two texts, such as a question and its context."""
        super().__init__(pretrained, dims)
        self._tokenizer = pretrained.tokenizer
        self._takes_pairs = takes_pairs
        self._needs_pairs = needs_pairs
        self._masks_a_token = masks_a_token
        # A causal model gets no `position_ids`, and numbers its tokens from the left. Padding on that side
        # would shift every token's position, so such a model is always padded on the right.
        self.pads_on_left = self._tokenizer.padding_side == "left" and not pretrained.is_causal
        own_limit = _most_tokens(pretrained)
        self._most_tokens = dims.get("sequence", min(_DEFAULT_MOST_TOKENS, own_limit))
        fewest = self._tokenizer.num_special_tokens_to_add(pair=takes_pairs) + (2 if takes_pairs else 1)
        if not fewest <= self._most_tokens <= own_limit:
            bound = f"at least {fewest}" if self._most_tokens < fewest else f"at most {own_limit}"
            raise UsageError(f"--dim sequence={self._most_tokens} does not fit the model. Give {bound}.")

    def _process(self, sample: RawSample) -> ProcessedSample:
        texts = sample.value.split("\t", 1) if self._takes_pairs else [sample.value]
        if self._needs_pairs and len(texts) == 1:
            raise UsageError(
                f"the line {sample.name[:80]!r} has no tab. Each line needs a question, a tab and a context."
            )
        encoded = self._tokenizer(
            *texts,
            truncation=True,
            max_length=self._most_tokens,
            return_attention_mask=True,
            return_special_tokens_mask=True,
            return_tensors="pt",
        )
        token_ids = encoded["input_ids"][0]
        is_word = [not is_special for is_special in encoded["special_tokens_mask"][0].tolist()]
        words = [position for position, is_own in enumerate(is_word) if is_own]
        if not words:
            raise UsageError(f"the tokenizer finds no token in the line {sample.name[:80]!a}. Remove it.")
        if self._masks_a_token and self._tokenizer.mask_token_id not in token_ids:
            token_ids[words[len(words) // 2]] = self._tokenizer.mask_token_id
        is_cut = len(self._tokenizer(*texts, verbose=False)["input_ids"]) > len(token_ids)
        # Only a tokenizer that is written in Rust says which text each token is from.
        text_numbers = encoded.sequence_ids() if encoded.is_fast else []
        last_text = [position for position, number in enumerate(text_numbers) if number == len(texts) - 1]
        return ProcessedSample(
            name=sample.name,
            inputs=self._taken(encoded),
            is_cut=is_cut,
            is_word=is_word,
            last_text=last_text or words,
        )

    def fixed(self, samples: Sequence[RawSample]) -> FixedInputs:
        processed = list(map(self.processed, samples))
        longest = max(len(sample.is_word) for sample in processed)
        rounded_up = _TOKEN_STEP * math.ceil(longest / _TOKEN_STEP)
        length = self._given.get("sequence", min(rounded_up, self._most_tokens))
        shapes = dict.fromkeys(processed[0].inputs, (1, length))
        padding_id = self._padding_id()
        fills = {"input_ids": padding_id, "token_type_ids": self._tokenizer.pad_token_type_id}
        warnings = list(_cut_warnings(processed, f"{length} tokens", "sequence"))
        warnings += self._set_missing_pad_token_id(padding_id)
        pairs = sum("\t" in sample.value for sample in samples)
        if self._takes_pairs and 0 < pairs < len(samples):
            warnings.append(f"{pairs} of the {len(samples)} lines hold a tab, and were read as two texts")
        padded = [self._padded(sample, shapes, fills) for sample in processed]
        return FixedInputs(samples=padded, sizes={"sequence": length}, warnings=warnings)

    def _padding_id(self) -> int:
        """Return the token to pad with. GPT-2's tokenizer has none, and the attention mask hides any."""
        config = self._pretrained.model.config.get_text_config()
        own_id = getattr(config, "pad_token_id", None)
        candidates = (own_id, self._tokenizer.pad_token_id, self._tokenizer.eos_token_id, 0)
        return next(token for token in candidates if token is not None and token >= 0)

    def _set_missing_pad_token_id(self, padding_id: int) -> list[str]:
        """Write the padding token into a configuration that has none, and return the warning that says so.

        A decoder that classifies finds the last real token by this setting.
        """
        config = self._pretrained.model.config.get_text_config()
        if getattr(config, "pad_token_id", None) is not None:
            return []
        config.pad_token_id = padding_id
        return [f"the model's configuration has no pad_token_id, so it was set to {padding_id}"]


def _most_tokens(pretrained: Pretrained) -> int:
    """Return the longest sequence that the tokenizer, the model and sentence-transformers all allow."""
    limits = [
        pretrained.tokenizer.model_max_length,
        getattr(pretrained.model.config.get_text_config(), "max_position_embeddings", None),
    ]
    if (file := pretrained.folder / "sentence_bert_config.json").is_file():
        limits.append(json.loads(file.read_bytes()).get("max_seq_length"))
    return min(int(limit) for limit in limits if limit and limit > 0)


def _cut_warnings(samples: Sequence[ProcessedSample], size: str, dim: str) -> Iterator[str]:
    if count := sum(sample.is_cut for sample in samples):
        verb = "was" if count == 1 else "were"
        yield f"{count} of the {len(samples)} samples {verb} cut to {size}. --dim {dim}=N sets that length"


class ImagePreprocessor(Preprocessor):
    """Processes an image as the model's processor does, and resizes the result if another size is needed."""

    dims = ("image", "height", "width")

    def __init__(self, pretrained: Pretrained, dims: Mapping[str, int]) -> None:
        super().__init__(pretrained, dims)
        pillow = media.needed("PIL.Image", "pillow")
        wide, tall = (self._encoded(pillow.new("RGB", size)) for size in [(96, 64), (64, 96)])
        if wide["pixel_values"].ndim != 4:
            raise UsageError(
                "the model's processor makes no plain batch of images. Give the model and its inputs in a "
                ".py case."
            )
        own_size = tuple(wide["pixel_values"].shape[-2:])
        self._own_size = own_size if own_size == tuple(tall["pixel_values"].shape[-2:]) else None
        height, width = self._own_size or (_DEFAULT_SIDE, _DEFAULT_SIDE)
        self._size = (
            dims.get("height", dims.get("image", height)),
            dims.get("width", dims.get("image", width)),
        )
        if max(self._size) > _LARGEST_SIDE:
            raise UsageError(f"an image's side can be at most {_LARGEST_SIDE}. Give a smaller --dim.")

    def _encoded(self, image: Any) -> dict[str, torch.Tensor]:
        if getattr(self._pretrained.model.config, "num_channels", None) == 1:
            image = image.convert("L")
        return self._taken(self._pretrained.image_processor(images=image, return_tensors="pt"))

    def _process(self, sample: RawSample) -> ProcessedSample:
        inputs = self._encoded(sample.value)
        pixels = inputs["pixel_values"]
        if tuple(pixels.shape[-2:]) != self._size:
            resize = torch.nn.functional.interpolate
            inputs["pixel_values"] = resize(pixels, self._size, mode="bilinear", antialias=True)
            if (mask := inputs.get("pixel_mask")) is not None:
                inputs["pixel_mask"] = resize(mask[None].float(), self._size)[0].to(mask.dtype)
        if self._pretrained.takes("input_ids"):
            inputs |= self._taken(
                self._pretrained.tokenizer(list(_CAPTIONS), padding=True, return_tensors="pt")
            )
        # A processor may leave an image channels-last in memory, which would export as another program.
        inputs = {
            name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in inputs.items()
        }
        return ProcessedSample(name=sample.name, inputs=inputs)

    def fixed(self, samples: Sequence[RawSample]) -> FixedInputs:
        height, width = self._size
        warnings, arguments = [], {}
        if self._size != self._own_size:
            own = "x".join(map(str, self._own_size)) if self._own_size else "sizes, which vary,"
            warnings.append(
                f"the images were resized from the processor's own {own} to {height}x{width}. "
                "--dim image=N, or height=N and width=N, sets that size"
            )
            if self._own_size and self._pretrained.takes("interpolate_pos_encoding"):
                arguments["interpolate_pos_encoding"] = True
        if self._pretrained.takes("input_ids"):
            warnings.append(f"the model takes text too, and was given {len(_CAPTIONS)} built-in captions")
        return FixedInputs(
            samples=list(map(self.processed, samples)),
            sizes={"height": height, "width": width},
            warnings=warnings,
            arguments=arguments,
        )


class SoundPreprocessor(Preprocessor):
    """Extracts a sound's features, and pads every sound to the longest or to `--dim seconds`."""

    dims = ("seconds",)

    def __init__(self, pretrained: Pretrained, dims: Mapping[str, int]) -> None:
        super().__init__(pretrained, dims)
        self.sampling_rate = pretrained.feature_extractor.sampling_rate
        # Some extractors, such as Whisper's, give every sound one size by themselves.
        self._has_own_size = self._shapes(seconds=1) == self._shapes(seconds=2)
        default = media.LONGEST_SOUND_SECONDS if self._has_own_size else _DEFAULT_MOST_SECONDS
        self._most_seconds = dims.get("seconds", default)
        if self._most_seconds > media.LONGEST_SOUND_SECONDS:
            raise UsageError(f"--dim seconds can be at most {media.LONGEST_SOUND_SECONDS}. Give less.")

    def _encoded(self, sound: Any) -> dict[str, torch.Tensor]:
        extractor = self._pretrained.feature_extractor
        return self._taken(extractor(sound, sampling_rate=self.sampling_rate, return_tensors="pt"))

    def _shapes(self, seconds: int) -> dict[str, Sequence[int]]:
        silence = torch.zeros(seconds * self.sampling_rate).numpy()
        return {name: tensor.shape for name, tensor in self._encoded(silence).items()}

    def _process(self, sample: RawSample) -> ProcessedSample:
        sound = sample.value
        kept = sound[: self._most_seconds * self.sampling_rate]
        inputs = self._encoded(kept)
        return ProcessedSample(
            name=sample.name,
            inputs=inputs,
            is_cut=len(kept) < len(sound),
            is_cut_by_extractor=self._has_own_size and self._ignores_end(kept, inputs),
        )

    def _ignores_end(self, sound: Any, inputs: NamedInputs) -> bool:
        """Say whether a sound with another end gives the same inputs. No one setting holds the limit."""
        with_other_end = sound.copy()
        with_other_end[-int(_END_SECONDS * self.sampling_rate) :: 2] += 1
        others = self._encoded(with_other_end)
        return all(torch.equal(tensor, others[name]) for name, tensor in inputs.items())

    def fixed(self, samples: Sequence[RawSample]) -> FixedInputs:
        longest = math.ceil(max(len(sample.value) for sample in samples) / self.sampling_rate)
        seconds = self._given.get("seconds", min(longest, self._most_seconds))
        shapes = self._shapes(seconds)
        fills = {self._pretrained.model.main_input_name: self._pretrained.feature_extractor.padding_value}
        padded = [self._padded(self.processed(sample), shapes, fills) for sample in samples]
        warnings = list(_cut_warnings(padded, f"{seconds} s", "seconds"))
        if count := sum(sample.is_cut_by_extractor for sample in padded):
            warnings.append(
                f"the model's feature extractor takes a fixed length, and dropped the end of {count} of the "
                f"{len(padded)} samples. Split long recordings to check all of them"
            )
        sizes = {} if self._has_own_size else {"seconds": seconds}
        return FixedInputs(samples=padded, sizes=sizes, warnings=warnings)


def with_decoder_start(fixed: FixedInputs, pretrained: Pretrained) -> FixedInputs:
    """Give an encoder-decoder with no head, such as T5Model, the one token that its decoder starts from."""
    model = pretrained.model
    if not (model.base_model is model and pretrained.takes("decoder_input_ids")):
        return fixed
    start = {
        "decoder_input_ids": torch.tensor([[getattr(model.config, "decoder_start_token_id", None) or 0]])
    }
    samples = [
        replace(
            sample,
            inputs={**sample.inputs, **start},
            unpadded=sample.unpadded and {**sample.unpadded, **start},
        )
        for sample in fixed.samples
    ]
    warning = "the model has no head to generate with, so its decoder was given only its start token"
    return replace(fixed, samples=samples, warnings=[*fixed.warnings, warning])


PREPROCESSORS: Mapping[Modality, type[Preprocessor]] = {
    Modality.TEXT: TextPreprocessor,
    Modality.IMAGE: ImagePreprocessor,
    Modality.AUDIO: SoundPreprocessor,
}
