"""YOLOv5s, and GDA: the same neck layout on a GhostNet backbone, with DE_C3 blocks."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from walnut_edge.detect.contract import Level
from walnut_training.nets.blocks import C3, SPPF, Activation, Bottleneck, Conv, GhostBottleneck, de_bottleneck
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


def yolov5s(classes: int) -> Network:
    def stage(c_in: int, depth: int) -> list[nn.Module]:
        inner = partial(Bottleneck, residual=True)
        return [Conv(c_in, 2 * c_in, 3, 2, act=nn.SiLU), C3(2 * c_in, 2 * c_in, inner, nn.SiLU, depth)]

    stages = [
        nn.Sequential(Conv(3, 32, 6, 2, act=nn.SiLU), *stage(32, 1), *stage(64, 2)),
        nn.Sequential(*stage(128, 3)),
        nn.Sequential(*stage(256, 1), SPPF(512, 512, nn.SiLU)),
    ]
    return Network(
        stages, PathAggregation((128, 256, 512), Bottleneck, nn.SiLU), NECK_WIDTHS, LEVELS, classes
    )


def gda(classes: int) -> Network:
    def stage(c_in: int, c_out: int, entry_hidden: int, hidden: int, depth: int) -> list[nn.Module]:
        entry = GhostBottleneck(c_in, entry_hidden, c_out, stride=2)
        return [entry, *(GhostBottleneck(c_out, hidden, c_out) for _ in range(depth))]

    # Widths are multiples of 32, so that each half of a Ghost module is a multiple of 16.
    stages = [
        nn.Sequential(Conv(3, 32, 6, 4), *stage(32, 64, 64, 128, 2)),
        nn.Sequential(*stage(64, 128, 192, 384, 3)),
        nn.Sequential(*stage(128, 256, 512, 1280, 2), Conv(256, 512), SPPF(512, 512, nn.ReLU)),
    ]
    return Network(
        stages, PathAggregation((64, 128, 512), de_bottleneck, nn.ReLU), NECK_WIDTHS, LEVELS, classes
    )
