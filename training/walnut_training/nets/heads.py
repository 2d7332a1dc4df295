"""Heads: from each level's features to the contract's two outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from walnut_edge.detect.contract import Level
from walnut_training.nets.blocks import double_conv

BOX_TOWER_WIDTH = 64


class Head(nn.Module):
    """1x1 convolutions. Scores and boxes have separate ones so that int8 gives each its own range."""

    def __init__(
        self, widths: Sequence[int], levels: tuple[Level, ...], classes: int, box_widths: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.levels, self.classes = levels, classes
        self.logits = self._convs(widths, classes, bias=-5.0)  # Start at "background",
        self.offsets = self._convs(box_widths or widths, 4, bias=0.0)  # and at the prior's own box.

    def _convs(self, widths: Sequence[int], columns: int, bias: float) -> nn.ModuleList:
        convs = nn.ModuleList()
        for width, level in zip(widths, self.levels, strict=True):
            convs.append(conv := nn.Conv2d(width, len(level.anchors_px) * columns, 1))
            assert conv.bias is not None
            nn.init.constant_(conv.bias, bias)
        return convs

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return _rows(self.logits, maps, self.classes), _rows(self.offsets, maps, 4)

    def split_class(self, classes: int) -> None:
        """From one class to several, each of which starts as a copy of it."""
        assert self.classes == 1
        for conv in self.logits:
            assert isinstance(conv, nn.Conv2d)
            for parameter in conv.parameters():
                parameter.data = parameter.data.repeat_interleave(classes, 0)
            conv.out_channels = len(conv.weight)
        self.classes = classes


class DecoupledHead(Head):
    """YOLOv8's: at each level, scores and boxes have two 3x3 convolutions of their own."""

    def __init__(self, widths: Sequence[int], levels: tuple[Level, ...], classes: int) -> None:
        super().__init__([widths[0]] * len(levels), levels, classes, [BOX_TOWER_WIDTH] * len(levels))
        self.score_towers = nn.ModuleList(double_conv(width, widths[0]) for width in widths)
        self.box_towers = nn.ModuleList(double_conv(width, BOX_TOWER_WIDTH) for width in widths)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        scores, boxes = (
            [tower(x) for tower, x in zip(towers, maps, strict=True)]
            for towers in (self.score_towers, self.box_towers)
        )
        return _rows(self.logits, scores, self.classes), _rows(self.offsets, boxes, 4)


def _rows(convs: nn.ModuleList, maps: Sequence[Tensor], columns: int) -> Tensor:
    # A constant while tracing, which keeps shape arithmetic out of the exported graph.
    batch = 1 if torch.onnx.is_in_onnx_export() else len(maps[0])
    grids = [conv(x).permute(0, 2, 3, 1) for conv, x in zip(convs, maps, strict=True)]
    return torch.cat([grid.reshape(batch, -1, columns) for grid in grids], 1)
