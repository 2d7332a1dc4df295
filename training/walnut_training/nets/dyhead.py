"""The dynamic head's block: attention over space, over levels, and over channels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from walnut_training.nets.blocks import Conv

TAPS = 3  # along each side of the kernel


class DeformableConv(nn.Module):
    """A modulated deformable 3x3 convolution, from operators that ONNX Runtime has.

    Each output's nine taps are sampled into a 3x3 patch of a map three times as large, and a convolution
    with a stride of 3 weighs each patch.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weigh = Conv(channels, channels, TAPS, TAPS, act=nn.Identity)
        self.weigh.norm = nn.Identity()  # The levels share these weights, but not their statistics.

    def forward(self, x: Tensor, taps: Tensor) -> Tensor:
        """`taps` (B, 27, H, W) has each tap's x shift, y shift and weight logit. The result is H by W."""
        shift_x, shift_y, weight = functional.pixel_shuffle(taps.float(), TAPS).unbind(1)  # (B, 3H, 3W)
        across = _positions(shift_x, taps.shape[3], x.shape[3])
        down = _positions(shift_y.transpose(1, 2), taps.shape[2], x.shape[2]).transpose(1, 2)
        patches = functional.grid_sample(x.float(), torch.stack([across, down], -1), align_corners=False)
        return self.weigh(patches * weight.sigmoid()[:, None])


def _positions(shifts: Tensor, outputs: int, inputs: int) -> Tensor:
    """Where the taps along the last axis fall, from -1 at one edge of the input to 1 at the other."""
    centres = (2 * torch.arange(outputs, device=shifts.device).float() + 1) / outputs - 1
    steps = torch.arange(TAPS, device=shifts.device).float() - TAPS // 2
    return (centres[:, None] + 2 * steps / inputs).flatten() + 2 * shifts / inputs


class DynamicReLU(nn.Module):
    """The greater of two lines, whose slopes and intercepts each channel takes from the whole map's means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels // 4
        self.lines = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, 4 * channels), nn.Hardsigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        a1, b1, a2, b2 = (self.lines(x.mean((2, 3))) - 0.5)[..., None, None].chunk(4, 1)
        return torch.maximum(x * (2 * a1 + 1) + b1, x * (2 * a2) + b2)


class DyHeadBlock(nn.Module):
    """Each level becomes a gated mean of deformable convolutions of itself and the levels next to it."""

    def __init__(self, channels: int, levels: int) -> None:
        super().__init__()
        self.taps = nn.Conv2d(channels, 3 * TAPS**2, 3, padding=1)
        for parameter in self.taps.parameters():
            nn.init.zeros_(parameter)  # Start as an ordinary convolution.
        self.convs = nn.ModuleList(DeformableConv(channels) for _ in range(3))  # finer, own, coarser
        self.norms = nn.ModuleDict(
            {
                f"{source}to{level}": nn.BatchNorm2d(channels, momentum=0.03)
                for level in range(levels)
                for source in _neighbours(level, levels)
            }
        )
        self.gate = nn.Sequential(nn.Linear(channels, 1), nn.ReLU(), nn.Hardsigmoid())
        self.act = DynamicReLU(channels)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        outputs = []
        for level, own in enumerate(maps):
            taps, views = self.taps(own), []
            for source in _neighbours(level, len(maps)):
                coarser = source > level  # That one is convolved at its own size, a quarter of the work.
                y = self.convs[1 + source - level](
                    maps[source], functional.avg_pool2d(taps, 2) if coarser else taps
                )
                y = self.norms[f"{source}to{level}"](y)
                y = y * self.gate(y.mean((2, 3)))[..., None, None]
                views.append(functional.interpolate(y, scale_factor=2.0) if coarser else y)
            outputs.append(self.act(sum(views[1:], views[0]) / len(views)))
        return outputs


def _neighbours(level: int, levels: int) -> range:
    return range(max(level - 1, 0), min(level + 2, levels))
