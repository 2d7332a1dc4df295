"""Backbones. Each is a list of stages whose last outputs are at strides 8, 16 and 32, with their widths."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from walnut_training.nets.attention import SE
from walnut_training.nets.blocks import (
    C3,
    SPPF,
    Activation,
    Bottleneck,
    C2f,
    Conv,
    FasterBlock,
    GhostBottleneck,
    Residual,
    depthwise,
    double_conv,
)

TOP_WIDTH = 512


class Backbone(NamedTuple):
    stages: list[nn.Sequential]
    widths: tuple[int, ...]


def csp_c3() -> Backbone:
    """Builds the CSPDarknet of YOLOv5s."""

    def stage(c_in: int, depth: int) -> list[nn.Module]:
        inner = partial(Bottleneck, residual=True)
        return [Conv(c_in, 2 * c_in, 3, 2, act=nn.SiLU), C3(2 * c_in, 2 * c_in, inner, nn.SiLU, depth)]

    stages = [
        nn.Sequential(Conv(3, 32, 6, 2, act=nn.SiLU), *stage(32, 1), *stage(64, 2)),
        nn.Sequential(*stage(128, 3)),
        nn.Sequential(*stage(256, 1), SPPF(512, TOP_WIDTH, nn.SiLU)),
    ]
    return Backbone(stages, (128, 256, TOP_WIDTH))


def csp_c2f() -> Backbone:
    """Builds the CSPDarknet of YOLOv8s, with a stage at stride 4 too."""

    def stage(c_in: int, depth: int) -> nn.Sequential:
        block = C2f(2 * c_in, 2 * c_in, lambda width: Residual(double_conv(width)), depth)
        return nn.Sequential(Conv(c_in, 2 * c_in, 3, 2, act=nn.SiLU), block)

    stages = [stage(32, 1), stage(64, 2), stage(128, 2), stage(256, 1)]
    stages[0].insert(0, Conv(3, 32, 3, 2, act=nn.SiLU))
    stages[-1].append(SPPF(512, TOP_WIDTH, nn.SiLU))
    return Backbone(stages, (64, 128, 256, TOP_WIDTH))


def fasternet() -> Backbone:
    """FasterNet-T0, with a stage at stride 4 too."""
    stages = [
        nn.Sequential(Conv(c_in, c, step, step, act=nn.Identity), *(FasterBlock(c) for _ in range(depth)))
        for c_in, c, step, depth in ((3, 40, 4, 1), (40, 80, 2, 2), (80, 160, 2, 8), (160, 320, 2, 2))
    ]
    stages[-1].append(SPPF(320, TOP_WIDTH, nn.SiLU))
    return Backbone(stages, (40, 80, 160, TOP_WIDTH))


def ghostnet() -> Backbone:
    def stage(c_in: int, c_out: int, entry_hidden: int, hidden: int, depth: int) -> list[nn.Module]:
        entry = GhostBottleneck(c_in, entry_hidden, c_out, stride=2)
        return [entry, *(GhostBottleneck(c_out, hidden, c_out) for _ in range(depth))]

    # Widths are multiples of 32, so that each half of a Ghost module is a multiple of 16.
    stages = [
        nn.Sequential(Conv(3, 32, 6, 4), *stage(32, 64, 64, 128, 2)),
        nn.Sequential(*stage(64, 128, 192, 384, 3)),
        nn.Sequential(*stage(128, 256, 512, 1280, 2), Conv(256, 512), SPPF(512, TOP_WIDTH, nn.ReLU)),
    ]
    return Backbone(stages, (64, 128, TOP_WIDTH))


def mobilenet_v3() -> Backbone:
    """Builds MobileNetV3-Small, with hard swish and squeeze-excitation in every block."""
    rows = [
        [(16, 2, 1, 3, 1), (24, 2, 4, 3, 2)],
        [(40, 2, 6, 5, 3), (48, 1, 3, 5, 2)],
        [(96, 2, 6, 5, 3)],
    ]
    return _from_rows(
        Conv(3, 16, 3, 2, act=nn.Hardswish), rows, partial(_inverted_residual, act=nn.Hardswish)
    )


def efficientnet_v2() -> Backbone:
    """Builds EfficientNetV2-B0: fused blocks down to stride 8, then inverted ones."""

    def block(c_in: int, c_out: int, stride: int, expansion: int, kernel: int) -> nn.Module:
        if c_out > 48:
            return _inverted_residual(c_in, c_out, stride, expansion, kernel, nn.SiLU)
        hidden = c_in * expansion
        return nn.Sequential(
            Conv(c_in, hidden, kernel, stride, act=nn.SiLU), Conv(hidden, c_out, act=nn.Identity)
        )

    rows = [
        [(16, 1, 1, 3, 1), (32, 2, 4, 3, 2), (48, 2, 4, 3, 2)],
        [(96, 2, 4, 3, 3), (112, 1, 6, 3, 5)],
        [(192, 2, 6, 3, 8)],
    ]
    return _from_rows(Conv(3, 32, 3, 2, act=nn.SiLU), rows, block)


def shufflenet_v2() -> Backbone:
    """Builds ShuffleNetV2 at 1x width."""
    stages = [
        nn.Sequential(_ShuffleUnit(c_in, c, 2), *(_ShuffleUnit(c, c, 1) for _ in range(depth)))
        for c_in, c, depth in ((24, 116, 3), (116, 232, 7), (232, 464, 3))
    ]
    stages[0].insert(0, nn.Sequential(Conv(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)))
    return Backbone(stages, (116, 232, 464))


def _inverted_residual(
    c_in: int, c_out: int, stride: int, expansion: int, kernel: int, act: Activation
) -> nn.Module:
    hidden = c_in * expansion
    return nn.Sequential(
        Conv(c_in, hidden, act=act),
        depthwise(hidden, kernel, stride, act),
        SE(hidden, 4 * expansion),
        Conv(hidden, c_out, act=nn.Identity),
    )


def _from_rows(
    stem: Conv, rows: Sequence[Sequence[tuple[int, int, int, int, int]]], block: Callable[..., nn.Module]
) -> Backbone:
    """A row is width, stride, expansion, kernel and repeats. Blocks after a row's first are residual."""
    stages, c_in = [nn.Sequential(stem), nn.Sequential(), nn.Sequential()], stem.conv.out_channels
    for stage, own in zip(stages, rows, strict=True):
        for width, stride, expansion, kernel, repeats in own:
            stage.append(block(c_in, width, stride, expansion, kernel))
            stage.extend(Residual(block(width, width, 1, expansion, kernel)) for _ in range(repeats - 1))
            c_in = width
    return Backbone(stages, tuple(own[-1][0] for own in rows))


class _ShuffleUnit(nn.Module):
    """Half the channels are worked on, and then interleaved with the other half."""

    def __init__(self, c_in: int, c_out: int, stride: int) -> None:
        super().__init__()
        half = c_out // 2
        self.through = nn.Sequential(
            Conv(c_in if stride > 1 else half, half),
            depthwise(half, 3, stride, nn.Identity),
            Conv(half, half),
        )
        self.around = (
            nn.Sequential(depthwise(c_in, 3, 2, nn.Identity), Conv(c_in, half)) if stride > 1 else None
        )

    def forward(self, x: Tensor) -> Tensor:
        kept, worked = (self.around(x), x) if self.around else x.chunk(2, 1)
        return torch.stack([kept, self.through(worked)], 2).flatten(1, 2)
