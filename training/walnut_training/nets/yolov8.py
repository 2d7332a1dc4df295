"""YOLOv8s, and the changes that make it w-YOLO."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from walnut_edge.common.settings import Table
from walnut_edge.detect.contract import Level
from walnut_training.nets import backbones
from walnut_training.nets.blocks import C2f, Conv, FasterBlock, double_conv
from walnut_training.nets.dyhead import DyHeadBlock
from walnut_training.nets.heads import DecoupledHead
from walnut_training.nets.network import Network

STRIDES_PX = (4, 8, 16, 32)  # of the backbone's stages
PAN_WIDTHS = (64, 128, 256, 512)
BIFPN_WIDTH = 128
# The head is anchor-free: a cell gives one box, and its size is in units of so many strides.
UNIT_STRIDES = 4


class Concatenation(nn.Module):
    def forward(self, maps: list[Tensor]) -> Tensor:
        return torch.cat(maps, 1)


class WeightedMean(nn.Module):
    """BiFPN's fast normalised fusion."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(inputs))

    def forward(self, maps: list[Tensor]) -> Tensor:
        shares = self.weights.relu() / (self.weights.relu().sum() + 1e-4)
        return sum((shares[n] * x for n, x in enumerate(maps[1:], 1)), shares[0] * maps[0])


class Pyramid(nn.Module):
    """Top-down to the finest level, then bottom-up through `outputs` levels.

    A PAN concatenates. A BiFPN has one width, takes weighted means, and joins each level's input in again.
    """

    def __init__(
        self, inputs: Sequence[int], outputs: int, inner: Callable[[int], nn.Module], bifpn: bool, blocks: int
    ) -> None:
        super().__init__()
        count = len(inputs)
        widths = [BIFPN_WIDTH] * count if bifpn else PAN_WIDTHS[-count:]

        def node(joined: Sequence[int], width: int) -> nn.Module:
            join = WeightedMean(len(joined)) if bifpn else Concatenation()
            return nn.Sequential(join, C2f(width if bifpn else sum(joined), width, inner))

        self.skips = range(1, count - 1) if bifpn else range(0)
        self.widths = widths[:outputs]
        self.entries = nn.ModuleList(
            Conv(c, BIFPN_WIDTH, act=nn.SiLU) if bifpn else nn.Identity() for c in inputs
        )
        self.up = nn.Upsample(scale_factor=2)
        self.top_down = nn.ModuleList(node((widths[n + 1], inputs[n]), widths[n]) for n in range(count - 1))
        self.down = nn.ModuleList(Conv(width, width, 3, 2, act=nn.SiLU) for width in widths[: outputs - 1])
        self.bottom_up = nn.ModuleList(
            node((widths[n - 1], *[widths[n]] * (1 + (n in self.skips))), widths[n])
            for n in range(1, outputs)
        )
        self.attend = nn.Sequential(*(DyHeadBlock(BIFPN_WIDTH, outputs) for _ in range(blocks)))

    def forward(self, *stages: Tensor) -> list[Tensor]:
        inputs = [entry(x) for entry, x in zip(self.entries, stages[-len(self.entries) :], strict=True)]
        middle = list(inputs)
        for n in reversed(range(len(self.top_down))):
            middle[n] = self.top_down[n]([self.up(middle[n + 1]), inputs[n]])
        maps = middle[:1]
        for n, (down, node) in enumerate(zip(self.down, self.bottom_up, strict=True), 1):
            maps.append(node([down(maps[-1]), middle[n], *([inputs[n]] if n in self.skips else [])]))
        return self.attend(maps)


class Yolov8(Table):
    backbone: Literal["csp", "fasternet"] = "csp"
    block: Literal["c2f", "c2f-faster"] = "c2f"  # in the neck
    neck: Literal["pan", "bifpn"] = "pan"
    dyhead_blocks: int = Field(default=0, ge=0, le=8)
    finest_stride_px: Literal[4, 8] = 8
    coarsest_stride_px: Literal[16, 32] = 32

    def model_post_init(self, _: object) -> None:
        if self.dyhead_blocks and self.neck != "bifpn":
            raise ValueError("DyHead needs levels of one width, so it needs the bifpn neck")

    @property
    def prunable(self) -> bool:
        """Pruning cannot follow a partial convolution's split, or weights that levels share."""
        return (self.backbone, self.block, self.neck) == ("csp", "c2f", "pan")

    def build(self, classes: int) -> Network:
        stages, widths = backbones.csp_c2f() if self.backbone == "csp" else backbones.fasternet()
        first, last = STRIDES_PX.index(self.finest_stride_px), STRIDES_PX.index(self.coarsest_stride_px)
        levels = tuple(
            Level(stride_px=stride, anchors_px=((UNIT_STRIDES * stride,) * 2,))
            for stride in STRIDES_PX[first : last + 1]
        )
        inner = double_conv if self.block == "c2f" else FasterBlock
        neck = Pyramid(widths[first:], len(levels), inner, self.neck == "bifpn", self.dyhead_blocks)
        return Network(stages, neck, DecoupledHead(neck.widths, levels, classes))
