"""The network behind `gdad-fast`: dense 3x3 convolutions, which int8 kernels run at full rate."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from walnut_edge.common.settings import Table
from walnut_edge.detect.contract import Level
from walnut_training.nets.blocks import SPPF, Activation, Conv, RepConv
from walnut_training.nets.heads import Head
from walnut_training.nets.network import Network

STEM_WIDTH = 32
LEVELS = tuple(
    Level(stride_px=stride, anchors_px=((side, side),)) for stride, side in {8: 16, 16: 48, 32: 128}.items()
)


class TopDown(nn.Module):
    """A feature pyramid (FPN) that joins levels by addition, which moves less memory than concatenation."""

    def __init__(self, widths: Sequence[int], deep_act: Activation) -> None:
        super().__init__()
        w3, w4, w5 = widths
        self.from5 = nn.Sequential(Conv(w5, w4), nn.Upsample(scale_factor=2))
        self.out4 = RepConv(w4, deep_act)
        self.from4 = nn.Sequential(Conv(w4, w3), nn.Upsample(scale_factor=2))
        self.out3 = RepConv(w3)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        p4 = self.out4(c4 + self.from5(c5))
        return [self.out3(c3 + self.from4(p4)), p4, c5]


class TopDownBottomUp(TopDown):
    """Path aggregation (PAN): the finer levels' detail flows back to the coarser ones."""

    def __init__(self, widths: Sequence[int], deep_act: Activation) -> None:
        super().__init__(widths, deep_act)
        w3, w4, w5 = widths
        self.down3, self.mix4 = Conv(w3, w4, 3, 2), Conv(w4, w4, act=deep_act)
        self.down4, self.mix5 = Conv(w4, w5, 3, 2), Conv(w5, w5, act=deep_act)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        p3, p4, p5 = super().forward(c3, c4, c5)
        p4 = self.mix4(p4 + self.down3(p3))
        return [p3, p4, self.mix5(p5 + self.down4(p4))]


class Plain(Table):
    width_8: int = Field(default=48, ge=16, multiple_of=16)  # channels at stride 8
    width_16: int = Field(default=96, ge=16, multiple_of=16)
    width_32: int = Field(default=128, ge=16, multiple_of=16)
    neck: Literal["fpn", "pan"] = "fpn"
    sppf: bool = False
    deep_activation: Literal["relu", "silu"] = "relu"  # at strides 16 and 32, where maps are small

    @property
    def prunable(self) -> bool:
        return True

    def build(self, classes: int) -> Network:
        def stage(c_in: int, c_out: int, act: Activation) -> list[nn.Module]:
            return [Conv(c_in, c_out, 3, 2, act=act), RepConv(c_out, act), RepConv(c_out, act)]

        widths = w3, w4, w5 = self.width_8, self.width_16, self.width_32
        deep_act: Activation = nn.SiLU if self.deep_activation == "silu" else nn.ReLU
        stages = [
            nn.Sequential(Conv(3, STEM_WIDTH, 4, 4), *stage(STEM_WIDTH, w3, nn.ReLU)),
            nn.Sequential(*stage(w3, w4, deep_act)),
            nn.Sequential(*stage(w4, w5, deep_act), *([SPPF(w5, w5, nn.ReLU)] if self.sppf else [])),
        ]
        neck = TopDownBottomUp if self.neck == "pan" else TopDown
        return Network(stages, neck(widths, deep_act), Head(widths, LEVELS, classes))
