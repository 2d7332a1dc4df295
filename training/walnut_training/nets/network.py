"""What every detection network is made of: backbone stages, a neck and a head."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from walnut_edge.detect.contract import Level
from walnut_training.nets.blocks import Conv
from walnut_training.nets.heads import Head

STRIDE_PX = 32


class Network(nn.Module):
    """Maps BGR images (B, 3, H, W) in 0..1 to logits (B, N, classes) and offsets (B, N, 4)."""

    def __init__(self, stages: Sequence[nn.Sequential], neck: nn.Module, head: Head) -> None:
        super().__init__()
        self.stages, self.neck, self.head = nn.ModuleList(stages), neck, head

    @property
    def levels(self) -> tuple[Level, ...]:
        return self.head.levels

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(self.features(x))

    def features(self, x: Tensor) -> list[Tensor]:
        """Runs the backbone and the neck, and returns each level's feature map."""
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return self.neck(*maps)

    def fused(self) -> "Network":
        """A frozen copy for inference, with batch norms and skip connections folded away."""
        fused = copy.deepcopy(self).eval()
        for module in list(fused.modules()):
            if isinstance(module, Conv):
                module.fuse()
        return fused.requires_grad_(False)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def gflops(self, side_px: int = 640) -> float:
        return sum(self.operations(side_px).values()) / 1e9

    def operations(self, side_px: int) -> dict[nn.Module, float]:
        """Counts each convolution's FLOPs on a square image, at two for a multiply-add."""
        probe_px = 2 * STRIDE_PX
        counts: dict[nn.Module, float] = defaultdict(float)

        def count(conv: nn.Conv2d, _: object, output: Tensor) -> None:
            counts[conv] += 2 * conv.weight[0].numel() * output.numel() * (side_px / probe_px) ** 2

        hooks = [conv.register_forward_hook(count) for conv in self.modules() if isinstance(conv, nn.Conv2d)]
        training = self.training
        with torch.no_grad():
            self.eval()(next(self.parameters()).new_zeros(1, 3, probe_px, probe_px))
        self.train(training)
        for hook in hooks:
            hook.remove()
        return counts
