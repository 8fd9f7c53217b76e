"""Loads a model and its processor from a folder, with transformers' classes and never the folder's code."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import signature
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
import torch
import transformers
from transformers import AutoConfig, AutoFeatureExtractor, AutoImageProcessor, AutoTokenizer
from transformers.models.auto import configuration_auto, modeling_auto

from suite.core.errors import UsageError
from suite.sources.hub_source import CONFIG_FILE, INSTALL_EXTRA
from suite.sources.pretrained.samples import Modality
from suite.sources.tensors import dtype_name

# The file in which sentence-transformers lists the steps that follow the model, such as its pooling.
MODULES_FILE = "modules.json"
# The names that `save_pretrained` gives weights, in order of preference.
_WEIGHT_NAMES = (r"model(-\d+-of-\d+)?\.safetensors", r"pytorch_model(-\d+-of-\d+)?\.bin")
_DESCRIPTION_SUFFIXES = (".json", ".txt", ".model", ".spm", ".jinja", ".codes", ".tiktoken")
# sentence-transformers keeps each step in a folder such as "1_Pooling".
_STEP_FOLDER = re.compile(r"\d+_\w+")
_MODALITY_OF_INPUT = {
    "pixel_values": Modality.IMAGE,
    "input_values": Modality.AUDIO,
    "input_features": Modality.AUDIO,
    "input_ids": Modality.TEXT,
}
# Exporting, lowering and judging hold at least this many copies of the float32 weights at once.
_LEAST_COPIES_OF_WEIGHTS = 5
_LONGEST_CAUSE = 300


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A model in float32 and in eval mode, with the parts of its processor. A part that it lacks is None."""

    folder: Path
    model: Any
    # The kind of raw data that the model takes.
    modality: Modality
    tokenizer: Any = None
    image_processor: Any = None
    feature_extractor: Any = None
    # The weights that the model has and the checkpoint lacks, which are therefore random.
    missing_weights: Collection[str] = ()
    warnings: Sequence[str] = ()

    @property
    def is_encoder_decoder(self) -> bool:
        """Whether the model has an answer only once it has generated one, as Whisper and T5 do."""
        return bool(self.model.config.is_encoder_decoder and self.model.can_generate())

    @property
    def is_causal(self) -> bool:
        """Whether the model is a language model that continues its own input."""
        return self.model.can_generate() and not self.is_encoder_decoder and self.modality is Modality.TEXT

    def takes(self, argument: str) -> bool:
        """Say whether the model's `forward` has a parameter of this name."""
        return argument in signature(self.model.forward).parameters


def weight_files(names: Collection[str]) -> list[str]:
    """Return those of a repository's files that hold its weights, in one format."""
    for pattern in _WEIGHT_NAMES:
        if weights := [name for name in names if re.fullmatch(pattern, name)]:
            return sorted(weights)
    return []


def is_description(name: str) -> bool:
    """Say whether loading may need this file beside the weights, as a vocabulary. It never needs code."""
    path = PurePosixPath(name)
    if _STEP_FOLDER.fullmatch(str(path.parent)):
        return path.suffix in (".json", ".safetensors")
    return len(path.parts) == 1 and path.suffix in _DESCRIPTION_SUFFIXES


def float32_megabytes(folder: Path, name: str) -> float:
    """Return the size of the model's weights in float32, which its configuration alone gives."""
    with _loading(name):
        config = _config(folder, name)
        with torch.device("meta"):
            model = _model_class(config, folder, name)(config)
    return 4 * sum(parameter.numel() for parameter in model.parameters()) / 2**20


def check_fits(name: str, weights_mb: float, limit_mb: float) -> None:
    """Refuse a model that cannot be checked within the limit on a pair's memory."""
    needed_mb = _LEAST_COPIES_OF_WEIGHTS * weights_mb
    if needed_mb > limit_mb:
        raise UsageError(
            f"{name} is too large: checking its {weights_mb / 1024:.1f} GiB of weights takes at least "
            f"{needed_mb / 1024:.1f} GiB of memory, and the limit is {limit_mb / 1024:.1f} GiB. "
            "Use a smaller model or a larger machine, or raise --memory-limit."
        )


def load_pretrained(folder: Path, name: str) -> Pretrained:
    """Load the model in a folder. `name` is what the user calls it, for messages."""
    weights = weight_files([file.name for file in folder.iterdir()])
    if not weights:
        raise UsageError(f"{name} has no model.safetensors or pytorch_model.bin. Give a model with weights.")
    with _loading(name):
        config = _config(folder, name)
        stored_dtype = config.dtype
        model, report = _model_class(config, folder, name).from_pretrained(
            folder, config=config, dtype=torch.float32, output_loading_info=True
        )
        modality = _modality(model, name)
        processors = _processors(folder, model, modality, name)
        vocabularies = getattr(processors.get("tokenizer"), "vocab_files_names", {}).values()
        for file in filter(Path.is_file, (folder / file_name for file_name in (*weights, *vocabularies))):
            # These are read from Rust. Opening a file here makes it a part of the case's fingerprint.
            file.open("rb").close()
        warnings = [*_changes(model, stored_dtype), *_processor_changes(folder)]
    missing_weights = sorted(report["missing_keys"])
    return Pretrained(
        folder=folder,
        # A mask that needs a gradient, as T5's learned one would, gives attention other strides when it is
        # traced than when it is decomposed, and ONNX's exporter then fails.
        model=model.eval().requires_grad_(requires_grad=False),
        modality=modality,
        missing_weights=missing_weights,
        warnings=warnings,
        **processors,
    )


def first_sentence(error: Exception) -> str:
    """Return the start of a library's error, on one line."""
    text = " ".join(str(error).split()).split(". ")[0]
    return f"{type(error).__name__}: {text[:_LONGEST_CAUSE].rstrip('.')}"


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Keep the block off the network, and turn what a library raises in it into one line."""
    # Some configurations look a name up on the hub, such as that of their backbone.
    was_offline = huggingface_hub.constants.HF_HUB_OFFLINE
    huggingface_hub.constants.HF_HUB_OFFLINE = True
    try:
        yield
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(
            f"{name} needs a package that is missing ({first_sentence(error)}). {INSTALL_EXTRA}"
        ) from error
    except Exception as error:
        raise UsageError(
            f"transformers cannot load {name} ({first_sentence(error)}). Check that its files are whole."
        ) from error
    finally:
        huggingface_hub.constants.HF_HUB_OFFLINE = was_offline


def _config(folder: Path, name: str) -> Any:
    """Read the model's configuration, and refuse a model that transformers has no float code for."""
    stored = json.loads((folder / CONFIG_FILE).read_bytes())
    model_type = stored.get("model_type")
    is_known = model_type in configuration_auto.CONFIG_MAPPING or "pretrained_cfg" in stored
    # An attention that is named like a repository is a kernel, which transformers would fetch and run.
    names_a_kernel = any(
        "/" in str(value) for key, value in stored.items() if key.endswith("_implementation")
    )
    if names_a_kernel or (stored.get("auto_map") and not is_known):
        raise _needs_remote_code(name)
    if not is_known:
        raise UsageError(
            f"transformers {transformers.__version__} does not know the model_type of {name}, which is "
            f"{model_type!r}. Upgrade transformers, or export the model yourself and give the .pt2 file."
        )
    if stored.get("quantization_config"):
        raise UsageError(f"{name} is stored quantized. Give the float model that it was made from.")
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if getattr(config, "model_args", None):
        # timm saves a fine-tuned model's count of classes twice, and transformers would pass on both.
        config.model_args.pop("num_classes", None)
    return config


def _needs_remote_code(name: str) -> UsageError:
    return UsageError(
        f"{name} needs remote code from its repository, which lowercheck never runs. If you trust that code, "
        "load the model in a .py case of your own."
    )


def _model_class(config: Any, folder: Path, name: str) -> Any:
    """Return the class that the checkpoint was saved from, or the bare model where only that is used."""
    if config.model_type == "timm_wrapper":
        # timm's own configurations name no class.
        mapping = modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        return (mapping if config.num_labels else modeling_auto.MODEL_MAPPING)[type(config)]
    class_name = next(iter(config.architectures or ()), "")
    saved_class = getattr(transformers, class_name, None)
    is_model = isinstance(saved_class, type) and issubclass(saved_class, transformers.PreTrainedModel)
    if not is_model and getattr(config, "auto_map", None):
        raise _needs_remote_code(name)
    if is_model and not is_sentence_embedder(folder):
        return saved_class
    if is_sentence_embedder(folder) and type(config) in modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING:
        return modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING[type(config)]
    bare_class = modeling_auto.MODEL_MAPPING[type(config)]
    return bare_class[0] if isinstance(bare_class, tuple) else bare_class


def is_sentence_embedder(folder: Path) -> bool:
    """Say whether sentence-transformers pools this model's tokens into one embedding."""
    file = folder / MODULES_FILE
    return file.is_file() and any(step["type"].endswith(".Pooling") for step in json.loads(file.read_bytes()))


def _modality(model: Any, name: str) -> Modality:
    """Return the kind of raw data that the model takes."""
    parameters = signature(model.forward).parameters
    if "pixel_values" in parameters and not model.can_generate():
        # A model that compares images with texts, as CLIP does, names the text as its main input.
        return Modality.IMAGE
    if model.main_input_name not in _MODALITY_OF_INPUT:
        raise UsageError(
            f"{name} takes {model.main_input_name}, which is not text, an image or sound. "
            "Give the model and its inputs in a .py case."
        )
    return _MODALITY_OF_INPUT[model.main_input_name]


def _processors(folder: Path, model: Any, modality: Modality, name: str) -> dict[str, Any]:
    """Load the parts of the processor that the model needs, by their names in `Pretrained`."""
    loaders = {}
    if modality is Modality.IMAGE:
        loaders["image_processor"] = AutoImageProcessor
    if modality is Modality.AUDIO:
        loaders["feature_extractor"] = AutoFeatureExtractor
    writes_text = model.can_generate() or type(model).__name__.endswith("ForCTC")
    if writes_text or modality is Modality.TEXT or "input_ids" in signature(model.forward).parameters:
        loaders["tokenizer"] = AutoTokenizer

    processors = {}
    for part, loader in loaders.items():
        try:
            processors[part] = loader.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError, TypeError) as error:
            if "trust_remote_code" in str(error):
                raise _needs_remote_code(name) from None
            raise _no_processor(name, part) from error
    # Without a tokenizer's files, transformers makes one that knows only the special tokens.
    tokenizer = processors.get("tokenizer")
    if tokenizer is not None and len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise _no_processor(name, "tokenizer")
    return processors


def _no_processor(name: str, part: str) -> UsageError:
    return UsageError(
        f"{name} has no {part.replace('_', ' ')} that transformers can load. Save one beside the model, "
        "with `save_pretrained`."
    )


def _changes(model: Any, stored_dtype: torch.dtype | None) -> Iterator[str]:
    """Yield a warning for each way in which the loaded model is not the one that was saved."""
    config, class_name = model.config, type(model).__name__
    if stored_dtype not in (None, torch.float32):
        yield f"the weights are stored in {dtype_name(stored_dtype)}, and were loaded as float32"
    if getattr(config, "auto_map", None):
        yield f"the repository's own code was not run, so transformers' {class_name} was checked in its place"
    elif config.architectures and not hasattr(transformers, config.architectures[0]):
        yield f"transformers has no {config.architectures[0]}, so {class_name} was checked in its place"


def _processor_changes(folder: Path) -> Iterator[str]:
    """Warn of a processor that names code of its own, for which transformers silently takes its own class."""
    for file in (folder / "tokenizer_config.json", folder / "preprocessor_config.json"):
        if file.is_file() and json.loads(file.read_bytes()).get("auto_map"):
            yield f"the code that {file.name} names was not run, so transformers' own class took its place"


def random_weight_warnings(names: Collection[str]) -> list[str]:
    """Return the warning that the checkpoint lacks these weights, if there are any."""
    if not names:
        return []
    return [
        f"the checkpoint lacks {len(names)} of the model's weights, such as {min(names)}, so those are random"
    ]
