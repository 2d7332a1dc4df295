"""YOLOv5s, and the changes that make it GDA."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from walnut_edge.common.settings import Table
from walnut_edge.detect.contract import Level
from walnut_training.nets import backbones
from walnut_training.nets.attention import ECA, SE, SimAM, Triplet
from walnut_training.nets.blocks import C3, Activation, Bottleneck, Conv, depthwise
from walnut_training.nets.heads import Head
from walnut_training.nets.network import Network

# Fruit is round, so the anchors are squares, spread evenly in log size over what is trained for.
LEVELS = tuple(
    Level(stride_px=stride, anchors_px=tuple((side, side) for side in sides))
    for stride, sides in {8: (10, 16, 25), 16: (36, 50, 70), 32: (100, 140, 200)}.items()
)
NECK_WIDTHS = (128, 256, 512)


class PathAggregation(nn.Module):
    """Top-down then bottom-up, joining levels by concatenation."""

    def __init__(self, inputs: Sequence[int], inner: Callable[[int], nn.Module], act: Activation) -> None:
        super().__init__()
        w3, w4, w5 = NECK_WIDTHS
        block = partial(C3, inner=inner, act=act)
        self.up = nn.Upsample(scale_factor=2)
        self.reduce5 = Conv(inputs[2], w4, act=act)
        self.top_down4 = nn.Sequential(block(w4 + inputs[1], w4), Conv(w4, w3, act=act))
        self.out3 = block(w3 + inputs[0], w3)
        self.down3 = Conv(w3, w3, 3, 2, act=act)
        self.out4 = block(2 * w3, w4)
        self.down4 = Conv(w4, w4, 3, 2, act=act)
        self.out5 = block(2 * w4, w5)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        t5 = self.reduce5(c5)
        t4 = self.top_down4(torch.cat([self.up(t5), c4], 1))
        p3 = self.out3(torch.cat([self.up(t4), c3], 1))
        p4 = self.out4(torch.cat([self.down3(p3), t4], 1))
        p5 = self.out5(torch.cat([self.down4(p4), t5], 1))
        return [p3, p4, p5]


class Yolov5(Table):
    backbone: Literal["csp", "ghostnet", "mobilenetv3", "shufflenetv2", "efficientnetv2"] = "csp"
    block: Literal["c3", "de_c3"] = "c3"  # in the neck
    attention: Literal["none", "eca", "se", "simam", "triplet"] = "eca"  # in a DE_C3

    @property
    def prunable(self) -> bool:
        """Pruning cannot follow a channel shuffle, or attention that mixes channels by their number."""
        return self.backbone in ("csp", "ghostnet") and self.attention in ("none", "eca")

    def build(self, classes: int) -> Network:
        stages, widths = {
            "csp": backbones.csp_c3,
            "ghostnet": backbones.ghostnet,
            "mobilenetv3": backbones.mobilenet_v3,
            "shufflenetv2": backbones.shufflenet_v2,
            "efficientnetv2": backbones.efficientnet_v2,
        }[self.backbone]()
        if self.block == "c3":
            neck = PathAggregation(widths, Bottleneck, nn.SiLU)
        else:
            neck = PathAggregation(widths, self._de_bottleneck, nn.ReLU)
        return Network(stages, neck, Head(NECK_WIDTHS, LEVELS, classes))

    def _de_bottleneck(self, channels: int) -> nn.Module:
        """What makes a C3 a DE_C3: two depthwise-separable convolutions, then attention."""
        layers: list[nn.Module] = []
        for _ in range(2):
            layers += [depthwise(channels, act=nn.Identity), Conv(channels, channels)]
        kinds: dict[str, Callable[[], nn.Module]] = {
            "none": nn.Identity,
            "eca": ECA,
            "se": partial(SE, channels),
            "simam": SimAM,
            "triplet": Triplet,
        }
        return nn.Sequential(*layers, kinds[self.attention]())
