"""Tiny random models, saved as `save_pretrained` saves real ones, and the way that a pair loads them."""

import json
import re

import timm
import torch
import transformers

from suite.pair.judged_tensors import for_judge
from suite.records.runs import Settings
from suite.sources import CaseRef, expand
from suite.sources.pretrained import built_in

WORDS = sorted(set(re.findall(r"\w+|[^\w\s]", " ".join([*built_in.SENTENCES, *built_in.PAIRS]).lower())))
VOCABULARY = {
    token: number for number, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
}
# With the usual small weights, a random model gives every sample nearly the same answer.
LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
}


def saved(folder, model_class, config, *processors):
    torch.manual_seed(0)
    for part in (getattr(transformers, model_class)(config), *processors):
        part.save_pretrained(folder)
    return folder


def bert(folder, model_class="BertForSequenceClassification", padding_side="right", **more):
    config = transformers.BertConfig(vocab_size=len(VOCABULARY), max_position_embeddings=48, **LAYERS | more)
    return saved(
        folder, model_class, config, transformers.BertTokenizer(VOCABULARY, padding_side=padding_side)
    )


def llama(folder, model_class="LlamaForCausalLM"):
    config = transformers.LlamaConfig(vocab_size=len(VOCABULARY), **LAYERS)
    return saved(folder, model_class, config, transformers.BertTokenizer(VOCABULARY, pad_token=None))


def sentence_embedder(folder, *steps, **pooling):
    """Save a model as sentence-transformers does. Some such models still name the class they started from."""
    bert(folder, "BertForMaskedLM")
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), *steps]
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


def vit(folder, model_class="ViTForImageClassification"):
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=5, encoder_stride=8, **LAYERS)
    return saved(
        folder, model_class, config, transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    )


def timm_network(folder, classes):
    torch.manual_seed(0)
    timm.models.save_for_hf(
        timm.create_model("test_vit", num_classes=classes), folder, safe_serialization=True
    )
    return folder


def t5(folder):
    config = transformers.T5Config(
        vocab_size=len(VOCABULARY), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2
    )
    return saved(folder, "T5Model", config, transformers.BertTokenizer(VOCABULARY))


def clip(folder):
    text = {"vocab_size": len(VOCABULARY), "bos_token_id": 2, "eos_token_id": 3, **LAYERS}
    config = transformers.CLIPConfig(
        text_config=text, vision_config={"image_size": 32, "patch_size": 8, **LAYERS}
    )
    images = transformers.CLIPImageProcessor(size=32, crop_size=32)
    return saved(folder, "CLIPModel", config, images, transformers.BertTokenizer(VOCABULARY))


def yolos(folder, **more):
    config = transformers.YolosConfig(
        image_size=[32, 32], patch_size=8, num_detection_tokens=4, num_labels=2, **LAYERS | more
    )
    images = transformers.YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 64})
    return saved(folder, "YolosForObjectDetection", config, images)


def wav2vec2(folder, model_class="Wav2Vec2ForCTC"):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDE"]
    config = transformers.Wav2Vec2Config(
        vocab_size=len(letters),
        conv_dim=[8, 8],
        conv_stride=[40, 20],
        conv_kernel=[40, 20],
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        **LAYERS,
    )
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({letter: number for number, letter in enumerate(letters)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    return saved(folder, model_class, config, transformers.Wav2Vec2FeatureExtractor(), tokenizer)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder


def listed(model, **settings):
    """Return the one case of a folder or a name, as a run's first child lists it."""
    (source,) = expand(f"hf:{model}")
    (case,) = source.cases(f"hf:{model}", Settings(**settings))
    return case


def loaded(folder, **settings):
    """Return a model's subject, and the float model's outputs as the judge gets them."""
    case = CaseRef(name="tiny", target=f"hf:{folder}", location=str(folder / "config.json"))
    subject = case.origin.load(case, Settings(**settings))
    return subject, for_judge(subject.reference(keeps_state=False))
