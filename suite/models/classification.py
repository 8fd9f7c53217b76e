"""Image classifiers: torchvision's families under their own names, and LeNet-5."""

from typing import Any

from torch import nn

from suite.core.cases import case
from suite.models._conditioning import on_images


def _torchvision(name: str, size: int, **options: Any) -> Any:
    """Build one of torchvision's classifiers, with weights that are fitted to images of this size."""
    import torchvision

    return on_images(torchvision.models.get_model(name, weights=None, **options), size)


@case(tags=["smoke"])
def lenet5() -> Any:
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    return on_images(model, 32, channels=1)


@case(tags=["smoke"])
def resnet18() -> Any:
    return _torchvision("resnet18", 224)


@case(tags=["smoke"])
def mobilenet_v2() -> Any:
    return _torchvision("mobilenet_v2", 224)


@case(tags=["smoke"])
def mobilenet_v3_small() -> Any:
    return _torchvision("mobilenet_v3_small", 224)


@case(tags=["slow"], timeout=900, memory_mb=3000)
def alexnet() -> Any:
    return _torchvision("alexnet", 224)


@case(tags=["slow"], timeout=1800, memory_mb=3000)
def convnext_small() -> Any:
    return _torchvision("convnext_small", 64)


@case(tags=["slow"], timeout=2400, memory_mb=2500)
def densenet161() -> Any:
    return _torchvision("densenet161", 64)


@case(tags=["slow"], timeout=1800)
def efficientnet_b4() -> Any:
    return _torchvision("efficientnet_b4", 96)


@case(tags=["slow"], timeout=1800)
def efficientnet_v2_s() -> Any:
    return _torchvision("efficientnet_v2_s", 96)


@case(timeout=600)
def googlenet() -> Any:
    return _torchvision("googlenet", 128, aux_logits=False, init_weights=False)


@case(tags=["slow"], timeout=1200)
def inception_v3() -> Any:
    return _torchvision("inception_v3", 139, aux_logits=False, init_weights=False)


@case(
    tags=["slow"], timeout=2400, memory_mb=2500, source="https://github.com/pytorch/executorch/issues/14050"
)
def maxvit_t() -> Any:
    return _torchvision("maxvit_t", 224)


@case(timeout=600)
def mnasnet1_0() -> Any:
    return _torchvision("mnasnet1_0", 128)


@case(tags=["slow"], timeout=1200)
def regnet_y_1_6gf() -> Any:
    return _torchvision("regnet_y_1_6gf", 96)


@case(tags=["slow"], timeout=900)
def resnet50() -> Any:
    return _torchvision("resnet50", 128)


@case(tags=["slow"], timeout=900)
def resnext50_32x4d() -> Any:
    return _torchvision("resnext50_32x4d", 96)


@case(timeout=600)
def shufflenet_v2_x1_0() -> Any:
    return _torchvision("shufflenet_v2_x1_0", 128)


@case
def squeezenet1_1() -> Any:
    return _torchvision("squeezenet1_1", 128)


@case(tags=["slow"], timeout=3600, memory_mb=3000)
def swin_v2_t() -> Any:
    # A smaller image is padded to whole windows, and normalising the zero keys is 0/0 in fp16.
    return _torchvision("swin_v2_t", 256)


@case(tags=["slow"], timeout=1800, memory_mb=6000)
def vgg11() -> Any:
    return _torchvision("vgg11", 224)


@case(tags=["slow"], timeout=3600, memory_mb=4500)
def vit_b_16() -> Any:
    return _torchvision("vit_b_16", 224)


@case(tags=["slow"], timeout=1200, memory_mb=3500)
def wide_resnet50_2() -> Any:
    return _torchvision("wide_resnet50_2", 64)
