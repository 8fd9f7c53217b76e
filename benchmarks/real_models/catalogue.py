"""The architectures that are searched for the findings' triggers. Imports no torch."""

from dataclasses import dataclass
from enum import Enum, auto

TIMM_PREFIX = "timm/"
TRANSFORMERS_PREFIX = "transformers/"

# Small members of each family, since a larger one mostly repeats their blocks.
_TIMM = """
    beit_base_patch16_224 botnet26t_256 halonet26t lambda_resnet26t repvgg_a0 mobileone_s0 gcresnext26ts
    bat_resnext26ts cait_xxs24_224 coat_tiny coat_lite_tiny convit_tiny convmixer_1024_20_ks9_p14
    convnext_atto convnextv2_atto convnext_zepto_rms cpubone_nano crossvit_tiny_240 csatv2 cspresnet50
    cs3darknet_focus_s cspnext_tiny davit_tiny deit_tiny_distilled_patch16_224 densenetblur121d dla34 dpn48b
    edgenext_xx_small efficientformer_l1 efficientformerv2_s0 tf_efficientnet_lite0 efficientnet_b0 mixnet_s
    efficientnet_cc_b0_4e efficientvim_m1 efficientvit_b0 efficientvit_m0 emo_1m eva02_tiny_patch14_224
    fasternet_t0 fastvit_t8 focalnet_tiny_srf gcvit_xxtiny ghostnetv2_100 hardcorenas_a hgnet_tiny hgnetv2_b0
    hiera_tiny_224 sam2_hiera_tiny hrnet_w18_small iformer_t inception_next_atto inception_v4 lcnetv2_small
    levit_128s lowformer_b0 mambaout_femto coatnet_pico_rw_224 maxvit_pico_rw_256 poolformer_s12 caformer_s18
    mixer_s32_224 resmlp_12_224 gmlp_ti16_224 tf_mobilenetv3_small_minimal_100 mobilenetv4_conv_small
    mobilenetv4_hybrid_medium mobilevit_xxs mobilevitv2_050 mvitv2_tiny nest_tiny nextvit_small dm_nfnet_f0
    pit_ti_224 pvt_v2_b0 pvt_v2_b2_li rdnet_tiny regnety_002 repghostnet_050 repvit_m0_9 res2net50_48w_2s
    resnest14d resnet18d resnetblur18 ecaresnet26t resnetv2_50x1_bit resnetv2_50d_evos resnetv2_50d_frn
    rexnet_100 selecsls42 legacy_seresnet18 sequencer2d_s shvit_s1 skresnet18 starnet_s1 swiftformer_xs
    swin_tiny_patch4_window7_224 swinv2_tiny_window8_256 swinv2_cr_tiny_224 tiny_vit_5m_224 tinynext_t
    tnt_s_patch16_224 tresnet_m twins_svt_small vgg11_bn visformer_tiny vit_tiny_patch16_224
    vit_tiny_r_s16_p8_224 vit_relpos_small_patch16_224 samvit_base_patch16_224 vitamin_small_224 volo_d1_224
    ese_vovnet19b_dw legacy_xception xcit_nano_12_p16_224
"""


class Feed(Enum):
    """What a transformers model is called with."""

    TEXT = auto()
    # One token and its position, through transformers' own wrapper with a static KV cache.
    NEXT_TOKEN = auto()
    TEXT_PAIR = auto()
    IMAGE = auto()
    IMAGE_AND_TEXT = auto()
    VIDEO = auto()
    WAVEFORM = auto()


@dataclass(frozen=True)
class ModelGroup:
    """Model types of transformers that have the same head and the same inputs."""

    auto_class: str
    feed: Feed
    model_types: str
    # The side of an image, where the configuration names none.
    image_size: int = 224
    # A dense head reads its backbone's layers by their numbers, so that backbone must keep them all.
    keeps_all_layers: bool = False


_GROUPS = (
    ModelGroup(
        "AutoModelForMaskedLM",
        Feed.TEXT,
        """albert bert big_bird convbert deberta deberta-v2 electra eurobert fnet ibert layoutlm longformer
        mobilebert modernbert mpnet nomic_bert nystromformer roberta roformer squeezebert xlm""",
    ),
    ModelGroup(
        "AutoModelForSequenceClassification", Feed.TEXT, "canine ctrl funnel gpt_neo openai-gpt xlnet"
    ),
    # These have a recurrent state or another cache than the wrapper's, so they read a prompt with no cache.
    ModelGroup(
        "AutoModelForCausalLM", Feed.TEXT, "bloom lfm2 mamba mamba2 mpt recurrent_gemma rwkv xglm qwen3_next"
    ),
    ModelGroup(
        "AutoModelForCausalLM",
        Feed.NEXT_TOKEN,
        """apertus bitnet codegen cohere diffllama ernie4_5 exaone4 falcon gemma gemma2 gemma3_text glm4 gpt2
        gpt_bigcode gpt_neox gpt_oss gptj granite granitemoe helium llama mistral mixtral nanochat olmo2 olmoe
        opt persimmon phi phi3 qwen2 qwen3 qwen3_moe smollm3 stablelm starcoder2""",
    ),
    ModelGroup(
        "AutoModelForSeq2SeqLM",
        Feed.TEXT_PAIR,
        "bart blenderbot-small longt5 m2m_100 marian mt5 pegasus pegasus_x prophetnet t5",
    ),
    ModelGroup(
        "AutoModelForImageClassification",
        Feed.IMAGE,
        "beit bit cvt dinov2_with_registers donut-swin mobilenet_v1 pp_lcnet pvt swin swinv2 textnet",
        keeps_all_layers=True,
    ),
    ModelGroup(
        "AutoModelForObjectDetection",
        Feed.IMAGE,
        """conditional_detr d_fine dab-detr deformable_detr lw_detr pp_ocrv5_mobile_det rf_detr rt_detr
        rt_detr_v2 table-transformer yolos""",
        image_size=640,
        keeps_all_layers=True,
    ),
    ModelGroup(
        "AutoModelForSemanticSegmentation",
        Feed.IMAGE,
        "mobilenet_v2 mobilevit mobilevitv2 segformer upernet",
        image_size=512,
        keeps_all_layers=True,
    ),
    ModelGroup(
        "AutoModelForUniversalSegmentation",
        Feed.IMAGE,
        "detr eomt mask2former maskformer",
        image_size=384,
        keeps_all_layers=True,
    ),
    ModelGroup(
        "AutoModelForDepthEstimation",
        Feed.IMAGE,
        "dpt glpn zoedepth",
        image_size=384,
        keeps_all_layers=True,
    ),
    ModelGroup(
        "AutoModelForDepthEstimation", Feed.IMAGE, "depth_anything", image_size=518, keeps_all_layers=True
    ),
    ModelGroup("AutoModelForImageToImage", Feed.IMAGE, "swin2sr", keeps_all_layers=True),
    ModelGroup("AutoModelForMaskGeneration", Feed.IMAGE, "sam sam2", image_size=1024, keeps_all_layers=True),
    ModelGroup("AutoModel", Feed.IMAGE, "dinov3_vit vit_mae vitdet"),
    ModelGroup("AutoModel", Feed.IMAGE_AND_TEXT, "clip groupvit siglip"),
    ModelGroup("AutoModelForZeroShotObjectDetection", Feed.IMAGE_AND_TEXT, "owlv2 owlvit"),
    ModelGroup("AutoModelForVideoClassification", Feed.VIDEO, "timesformer videomae vivit"),
    ModelGroup("AutoModelForCTC", Feed.WAVEFORM, "data2vec-audio hubert sew sew-d wav2vec2-conformer wavlm"),
    ModelGroup("AutoModelForAudioXVector", Feed.WAVEFORM, "unispeech-sat"),
    ModelGroup("AutoModelForSpeechSeq2Seq", Feed.WAVEFORM, "moonshine"),
    ModelGroup("AutoModel", Feed.WAVEFORM, "dac encodec mimi"),
)

# Each model of transformers by its name here, with its group and its model type.
TRANSFORMERS = {
    f"{TRANSFORMERS_PREFIX}{model_type}": (group, model_type)
    for group in _GROUPS
    for model_type in group.model_types.split()
}
ARCHITECTURES = [*(TIMM_PREFIX + name for name in _TIMM.split()), *TRANSFORMERS]
