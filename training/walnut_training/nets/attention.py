"""Attention modules. Each reweights a feature map and keeps its shape."""

import torch
from torch import Tensor, nn

from walnut_training.nets.blocks import Conv


class ECA(nn.Module):
    """Efficient channel attention: each channel is gated by its own mean and its two neighbours'."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        means = nn.functional.adaptive_avg_pool2d(x, 1).flatten(2).transpose(1, 2)  # (B, 1, C)
        return x * self.mix(means).sigmoid().transpose(1, 2).unsqueeze(3)


class SE(nn.Module):
    """Squeeze and excitation: each channel is gated by the means of all of them."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(channels // reduction, 4)
        self.mix = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.mix(x.mean((2, 3))).sigmoid()[..., None, None]


class SimAM(nn.Module):
    """Each value is gated by how far it stands out in its channel. It has no parameters."""

    def forward(self, x: Tensor) -> Tensor:
        apart = (x - x.mean((2, 3), keepdim=True)).square()
        return x * (apart / (4 * (apart.mean((2, 3), keepdim=True) + 1e-4)) + 0.5).sigmoid()


class Triplet(nn.Module):
    """The mean of three gates, each over one plane of the channel, height and width axes."""

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.ModuleList(Conv(2, 1, 7, act=nn.Sigmoid) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        first, second, third = (
            gate(torch.stack([x.amax(axis), x.mean(axis)], 1))[:, 0].unsqueeze(axis)
            for axis, gate in enumerate(self.gates, 1)
        )
        return x * (first + second + third) / 3
