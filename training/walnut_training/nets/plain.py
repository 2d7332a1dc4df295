"""The network behind `gdad-fast`: dense 3x3 convolutions and ReLU, which int8 kernels run at full rate."""

from collections.abc import Sequence

from torch import Tensor, nn

from walnut_edge.common.settings import Table
from walnut_edge.detect.contract import Level
from walnut_training.nets.blocks import Conv, RepConv
from walnut_training.nets.heads import Head
from walnut_training.nets.network import Network

STEM_WIDTH, WIDTHS = 32, (48, 96, 128)
LEVELS = tuple(
    Level(stride_px=stride, anchors_px=((side, side),)) for stride, side in {8: 16, 16: 48, 32: 128}.items()
)


class TopDown(nn.Module):
    """Joins levels by addition, which moves less memory than concatenation."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        w3, w4, w5 = widths
        self.from5 = nn.Sequential(Conv(w5, w4), nn.Upsample(scale_factor=2))
        self.out4 = RepConv(w4)
        self.from4 = nn.Sequential(Conv(w4, w3), nn.Upsample(scale_factor=2))
        self.out3 = RepConv(w3)

    def forward(self, c3: Tensor, c4: Tensor, c5: Tensor) -> list[Tensor]:
        p4 = self.out4(c4 + self.from5(c5))
        return [self.out3(c3 + self.from4(p4)), p4, c5]


class Plain(Table):
    """It has no variants: pruning chooses its widths."""

    @property
    def prunable(self) -> bool:
        return True

    def build(self, classes: int) -> Network:
        def stage(c_in: int, c_out: int) -> list[nn.Module]:
            return [Conv(c_in, c_out, 3, 2), RepConv(c_out), RepConv(c_out)]

        w3, w4, w5 = WIDTHS
        stages = [
            nn.Sequential(Conv(3, STEM_WIDTH, 4, 4), *stage(STEM_WIDTH, w3)),
            nn.Sequential(*stage(w3, w4)),
            nn.Sequential(*stage(w4, w5)),
        ]
        return Network(stages, TopDown(WIDTHS), Head(WIDTHS, LEVELS, classes))
