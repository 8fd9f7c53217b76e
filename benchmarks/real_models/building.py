"""Builds a model for export, with weights that hold no values where that is possible. Runs in the child."""

from collections.abc import Callable, Mapping
from typing import Any

import huggingface_hub.constants
import timm
import torch
import transformers
from torch import nn
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

from benchmarks.real_models.catalogue import TIMM_PREFIX, TRANSFORMERS, Feed, ModelGroup
from benchmarks.scoreboard import MODELS
from suite.records.hub_names import PREFIX, HubName
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.sources.generation.subjects import GraphSubject
from suite.sources.hub_source import CONFIG_FILE
from suite.sources.jobs import load_subject
from suite.sources.pretrained.download import download
from suite.sources.tensors import seed_everything
from suite.sources.torch_subject import TorchSubject

_LAYERS = 2
_LAYER_COUNTS = ("num_hidden_layers", "encoder_layers", "decoder_layers", "num_decoder_layers")
# A dense head's own encoder and decoder can be shortened, though its backbone cannot.
_HEAD_LAYER_COUNTS = ("encoder_layers", "decoder_layers")
_TOKENS = 16
_PADDING_TOKENS = 4
_CACHE_SLOTS = 128
# One second of speech.
_AUDIO_SAMPLES = 16_000
_CODECS = ("dac", "encodec", "mimi")


def subjects_of(model: str | CaseRef) -> list[TorchSubject]:
    """Build a case, or a model by its name. A pretrained model that generates has several graphs."""
    if isinstance(model, CaseRef):
        return _loaded(model, Settings())
    if model.startswith(PREFIX):
        return _of_the_scoreboard(model)
    # Some default configurations name a backbone on the hub.
    huggingface_hub.constants.HF_HUB_OFFLINE = True
    seed_everything(0)
    if model.startswith(TIMM_PREFIX):
        return [_of_timm(model.removeprefix(TIMM_PREFIX))]
    return [_of_transformers(*TRANSFORMERS[model])]


def _loaded(case: CaseRef, settings: Settings) -> list[TorchSubject]:
    subject = load_subject(case, settings)
    if isinstance(subject, GraphSubject):
        return [subject.generation.subject(name) for name in subject.generation.graphs]
    assert isinstance(subject, TorchSubject)
    return [subject]


def _of_the_scoreboard(target: str) -> list[TorchSubject]:
    """Load a pretrained model at the scoreboard's sizes, with the fewest samples."""
    (scored,) = [model for model in MODELS if PREFIX + model.name == target]
    words = scored.options.split()
    sizes = {name: int(size) for name, _, size in (word.partition("=") for word in words if "=" in word)}
    tokens = int(words[words.index("--generate") + 1]) if "--generate" in words else None
    settings = Settings(dims={**sizes, "samples": 1, "calibration": 1}, generate=tokens)
    folder = download(HubName.of(target), lambda *_: None)
    return _loaded(
        CaseRef(name=scored.short_name, target=target, location=str(folder / CONFIG_FILE)), settings
    )


def _of_timm(name: str) -> TorchSubject:
    model = _without_values(lambda: timm.create_model(name))
    return TorchSubject(model, (torch.randn(1, *model.pretrained_cfg["input_size"]),))


def _of_transformers(group: ModelGroup, model_type: str) -> TorchSubject:
    config = transformers.AutoConfig.for_model(model_type)
    _shorten(config, _HEAD_LAYER_COUNTS if group.keeps_all_layers else _LAYER_COUNTS)
    if hasattr(config, "use_cache"):
        config.use_cache = group.feed is Feed.NEXT_TOKEN
    auto_class = getattr(transformers, group.auto_class)
    model = _without_values(lambda: auto_class.from_config(config, dtype=torch.float32))
    if group.feed is not Feed.NEXT_TOKEN:
        return TorchSubject(model, (), _inputs(group, config))

    model.generation_config.use_cache = True
    model.generation_config.cache_implementation = "static"
    wrapper = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=_CACHE_SLOTS)
    subject = TorchSubject(wrapper, (), {"input_ids": _tokens(1), "cache_position": torch.tensor([_TOKENS])})
    # A subject learns this by running its model, which cannot run without weights.
    subject.mutated_buffers = [f"model.{name}" for name, _ in wrapper.named_buffers(recurse=False)]
    return subject


def _without_values(build: Callable[[], nn.Module]) -> nn.Module:
    """Build a model whose buffers are real, and whose parameters are memory that nothing has touched."""

    def on_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> nn.Parameter:
        # Initializing a meta tensor takes no time.
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)

    with nn.modules.module.register_module_parameter_registration_hook(on_meta):
        model = build()
    attributes = (value for module in model.modules() for value in vars(module).values())
    if any(torch.is_tensor(value) and value.is_meta for value in (*model.buffers(), *attributes)):
        # The model makes its tables on the device of its weights, so the tables need real weights.
        return build().eval()
    on_cpu = {
        parameter: nn.Parameter(torch.empty(parameter.shape, dtype=parameter.dtype), requires_grad=False)
        for parameter in model.parameters()
    }
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, on_cpu[parameter])
    return model.eval()


def _shorten(config: Any, counts: tuple[str, ...]) -> None:
    """Keep only the first layers of each stack, in a configuration and in those that it holds."""
    settings = vars(config)
    for name in counts:
        stored_name = config.attribute_map.get(name, name)
        count = settings.get(stored_name)
        if isinstance(count, int) and count > _LAYERS:
            settings[stored_name] = _LAYERS
            for list_name in ("layer_types", "mlp_layer_types"):
                if settings.get(list_name):
                    settings[list_name] = settings[list_name][:_LAYERS]
    for inner in settings.values():
        if isinstance(inner, transformers.PreTrainedConfig):
            _shorten(inner, counts)


def _inputs(group: ModelGroup, config: Any) -> Mapping[str, torch.Tensor]:
    """Draw the arguments of one call, with a batch of one."""
    mask = (torch.arange(_TOKENS) < _TOKENS - _PADDING_TOKENS).long()[None]
    text = {"input_ids": _tokens(_TOKENS), "attention_mask": mask}
    decoder_text = {"decoder_input_ids": _tokens(_TOKENS)}
    if group.feed is Feed.TEXT:
        return text
    if group.feed is Feed.TEXT_PAIR:
        return text | decoder_text
    if group.feed is Feed.WAVEFORM:
        channels = (1,) if config.model_type in _CODECS else ()
        audio = {"input_values": torch.randn(1, *channels, _AUDIO_SAMPLES)}
        return audio | decoder_text if config.is_encoder_decoder else audio

    size = getattr(getattr(config, "vision_config", config), "image_size", None) or group.image_size
    sides = (size, size) if isinstance(size, int) else tuple(size)
    frames = (config.num_frames,) if group.feed is Feed.VIDEO else ()
    image = {"pixel_values": torch.randn(1, *frames, 3, *sides)}
    return image | text if group.feed is Feed.IMAGE_AND_TEXT else image


def _tokens(count: int) -> torch.Tensor:
    """Draw ids that every vocabulary has, and that few use for a special token."""
    return torch.randint(10, 250, (1, count))
