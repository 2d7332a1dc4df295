"""The dynamic head's block: attention over space, over levels, and over channels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

TAPS = 3  # along each side of the kernel


class DeformableConv(nn.Conv2d):
    """A modulated deformable 3x3 convolution from operators that ONNX Runtime has: sample, then multiply."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, TAPS, bias=False)

    def forward(self, x: Tensor, taps: Tensor) -> Tensor:  # type: ignore[override]
        """`taps` (B, 27, H, W) has each tap's x shift, y shift and weight logit. The result is H by W."""
        batch, _, height, width = taps.shape
        shift_x, shift_y, logits = taps.float().contiguous().chunk(3, 1)  # (B, 9, H, W)
        tap = torch.arange(TAPS**2, device=x.device).view(-1, 1, 1)
        # Positions run from -1 at one edge to 1 at the other, whatever the size of `x`.
        across = _centres(width, x) + 2 * (tap % TAPS - 1 + shift_x) / x.shape[3]
        down = _centres(height, x)[:, None] + 2 * (tap // TAPS - 1 + shift_y) / x.shape[2]
        grid = torch.stack([across, down], -1).flatten(2, 3)
        weights, kernels = logits.sigmoid().flatten(2)[:, None], self.weight.flatten(1)
        # The samples are nine times the size of the map, and only one image's fit a CPU's cache.
        parts = (each.split(1) if x.is_cpu else [each] for each in (x.float(), grid, weights))
        results = [
            kernels.expand(maps.shape[0], -1, -1).bmm(
                (functional.grid_sample(maps, places, align_corners=False) * shares).flatten(1, 2)
            )
            for maps, places, shares in zip(*parts, strict=True)
        ]
        return torch.cat(results).view(batch, self.out_channels, height, width)


def _centres(cells: int, like: Tensor) -> Tensor:
    return (2 * torch.arange(cells, device=like.device).float() + 1) / cells - 1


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
        # The levels share those weights, but not their statistics.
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
                y = self.norms[f"{source}to{level}"](y.contiguous(memory_format=torch.channels_last))
                y = y * self.gate(y.mean((2, 3)))[..., None, None]
                views.append(functional.interpolate(y, scale_factor=2.0) if coarser else y)
            outputs.append(self.act(sum(views[1:], views[0]) / len(views)))
        return outputs


def _neighbours(level: int, levels: int) -> range:
    return range(max(level - 1, 0), min(level + 2, levels))
