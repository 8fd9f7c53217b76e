"""Tiny random models that generate, saved as `save_pretrained` saves real ones."""

import re

import torch
import transformers

from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.sources.pretrained import built_in

WORDS = sorted(set(re.findall(r"\w+|[^\w\s]", " ".join(built_in.SENTENCES).lower())))
VOCABULARY = {token: number for number, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
TOKENS = {"vocab_size": len(VOCABULARY), "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
# With the usual small weights, a random model writes one token for ever, whatever its cache holds.
DECODER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.3,
}
ENCODER_DECODER = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
    "decoder_start_token_id": 2,
    "init_std": 0.3,
}
GROUPED = {**DECODER, "num_key_value_heads": 1, "head_dim": 8}
# Each architecture's class and configuration, by its name in transformers.
ARCHITECTURES = {
    "GPT2": ("LMHeadModel", DECODER),
    "Llama": ("ForCausalLM", GROUPED),
    "Mistral": ("ForCausalLM", {**GROUPED, "sliding_window": 4}),
    "Gemma2": ("ForCausalLM", {**GROUPED, "num_hidden_layers": 2, "sliding_window": 4}),
    "OPT": ("ForCausalLM", {**DECODER, "ffn_dim": 16, "word_embed_proj_dim": 16, "init_std": 0.3}),
    "Bloom": ("ForCausalLM", DECODER),
    "Mamba": ("ForCausalLM", DECODER),
    "Bart": ("ForConditionalGeneration", {**ENCODER_DECODER, "decoder_layers": 2, "forced_eos_token_id": 3}),
    "T5": (
        "ForConditionalGeneration",
        {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0},
    ),
    "Whisper": (
        "ForConditionalGeneration",
        {**ENCODER_DECODER, "num_mel_bins": 8, "max_source_positions": 50, "begin_suppress_tokens": [3]},
    ),
}


def saved(folder, architecture, chat_template=None, generation=None, **changes):
    """Save a model with its processor in a subfolder, and return that."""
    folder = folder / architecture.lower()
    head, settings = ARCHITECTURES[architecture]
    torch.manual_seed(0)
    config = getattr(transformers, f"{architecture}Config")(**TOKENS | settings | changes)
    model = getattr(transformers, architecture + head)(config)
    model.generation_config.update(**generation or {})
    model.save_pretrained(folder)
    tokenizer = transformers.BertTokenizer(VOCABULARY, mask_token=None, chat_template=chat_template)
    tokenizer.save_pretrained(folder)
    if architecture == "Whisper":
        transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1).save_pretrained(folder)
    return folder


def case_of(folder):
    return CaseRef(name=folder.name, target=f"hf:{folder}", location=str(folder / "config.json"))


def loaded(folder, **settings):
    """Return the graph that a pair starts from."""
    case = case_of(folder)
    return case.origin.load(case, Settings(**{"generate": 4, "dims": {"calibration": 1}} | settings))
