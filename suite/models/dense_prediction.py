"""Networks with an answer for each pixel or anchor: segmentation, detection and image to image."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from suite.core.cases import case
from suite.models._conditioning import on_images


class RawDetector(nn.Module):
    """A detector's backbone and heads. Box decoding and NMS depend on the data, so apps run them apart."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = detector.backbone, detector.head

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return self.head(list(self.backbone(image).values()))


class UNet(nn.Module):
    """An encoder and a decoder, with a skip connection between them at each resolution."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64), classes: int = 4) -> None:
        super().__init__()
        steps = list(zip((3, *widths), widths, strict=False))
        self.down = nn.ModuleList(self._block(narrow, wide) for narrow, wide in steps)
        # The decoder undoes every step but the first, from the widest down.
        steps_back = list(reversed(steps[1:]))
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for narrow, wide in steps_back)
        self.merge = nn.ModuleList(self._block(2 * narrow, narrow) for narrow, _ in steps_back)
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def _block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()),
            *(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()),
        )

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(F.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], dim=1))
        return self.head(x)


class StyleTransfer(nn.Module):
    """An image-to-image network of reflection padding, instance norms and residual blocks."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        wide = 2 * width
        self.encode = nn.Sequential(self._layer(3, width, 9), self._layer(width, wide, 3, stride=2))
        self.blocks = nn.ModuleList(self._layer(wide, wide, 3) for _ in range(3))
        self.decode = nn.Sequential(
            nn.Upsample(scale_factor=2), self._layer(wide, width, 3), nn.Conv2d(width, 3, 1), nn.Tanh()
        )

    @staticmethod
    def _layer(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(
            nn.ReflectionPad2d(kernel // 2),
            nn.Conv2d(inputs, outputs, kernel, stride),
            nn.InstanceNorm2d(outputs, affine=True),
            nn.ReLU(),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.encode(x)
        for block in self.blocks:
            x = x + block(x)
        return self.decode(x)


@case(timeout=600)
def lraspp_mobilenet_v3_large() -> Any:
    from torchvision.models import segmentation

    return on_images(segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), 128)


@case(tags=["slow"], timeout=1200)
def deeplabv3_mobilenet_v3_large() -> Any:
    from torchvision.models import segmentation

    # At this size the features are 14x14, so a dilation of 12 reaches more than padding.
    return on_images(segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None), 224)


@case(tags=["slow"], timeout=1200)
def ssdlite320_mobilenet_v3_large() -> Any:
    from torchvision.models import detection

    detector = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=21)
    return on_images(RawDetector(detector), 320)


@case(tags=["slow"], timeout=900)
def fcos_resnet18_fpn() -> Any:
    from torchvision.models.detection import FCOS
    from torchvision.models.detection.anchor_utils import AnchorGenerator
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    backbone = resnet_fpn_backbone(
        backbone_name="resnet18",
        weights=None,
        norm_layer=nn.BatchNorm2d,
        trainable_layers=5,
        returned_layers=[2, 3, 4],
    )
    anchors = AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4)
    return on_images(RawDetector(FCOS(backbone, num_classes=20, anchor_generator=anchors)), 96)


@case
def unet() -> Any:
    return on_images(UNet(), 64)


@case
def espcn() -> Any:
    model = nn.Sequential(
        *(nn.Conv2d(3, 64, 5, padding=2), nn.Tanh(), nn.Conv2d(64, 32, 3, padding=1), nn.Tanh()),
        *(nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3)),
    )
    return on_images(model, 48)


@case
def style_transfer() -> Any:
    return on_images(StyleTransfer(), 64)
