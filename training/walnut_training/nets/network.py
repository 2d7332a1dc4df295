"""What every detection network is made of: three backbone stages, a neck and a head."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from walnut_edge.detect.contract import Level
from walnut_training.nets.blocks import Conv

STRIDE_PX = 32


class Head(nn.Module):
    """1x1 convolutions from each level's features to the contract's two outputs.

    Scores and boxes have separate convolutions so that int8 gives each its own range.
    """

    def __init__(self, widths: Sequence[int], levels: tuple[Level, ...], classes: int) -> None:
        super().__init__()
        self.classes = classes
        anchors = [len(level.anchors_px) for level in levels]
        self.logits = nn.ModuleList(
            nn.Conv2d(w, a * classes, 1) for w, a in zip(widths, anchors, strict=True)
        )
        self.offsets = nn.ModuleList(nn.Conv2d(w, a * 4, 1) for w, a in zip(widths, anchors, strict=True))
        for name, bias in self.named_parameters():
            if name.endswith("bias"):
                # Start at "background, and the prior's own box", which is right almost everywhere.
                nn.init.constant_(bias, -5.0 if name.startswith("logits") else 0.0)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        # A constant while tracing, which keeps shape arithmetic out of the exported graph.
        batch = 1 if torch.onnx.is_in_onnx_export() else len(maps[0])

        def rows(convs: nn.ModuleList, columns: int) -> Tensor:
            grids = [conv(x).permute(0, 2, 3, 1) for conv, x in zip(convs, maps, strict=True)]
            return torch.cat([grid.reshape(batch, -1, columns) for grid in grids], 1)

        return rows(self.logits, self.classes), rows(self.offsets, 4)


class Network(nn.Module):
    """Maps BGR images (B, 3, H, W) in 0..1 to logits (B, N, classes) and offsets (B, N, 4)."""

    def __init__(
        self,
        stages: Sequence[nn.Sequential],
        neck: nn.Module,
        widths: Sequence[int],
        levels: tuple[Level, ...],
        classes: int,
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.neck = neck
        self.head = Head(widths, levels, classes)
        self.levels = levels

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return self.head(self.neck(*maps))

    def fused(self) -> "Network":
        """A frozen copy for inference, with batch norms and skip connections folded away."""
        twin = copy.deepcopy(self).eval()
        for module in list(twin.modules()):
            if isinstance(module, Conv):
                module.fuse()
        return twin.requires_grad_(False)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def gflops(self, side_px: int = 640) -> float:
        return sum(self.operations(side_px).values()) / 1e9

    def operations(self, side_px: int) -> dict[nn.Module, float]:
        """Two for each multiply-add of each convolution, for a square image."""
        probe_px = 2 * STRIDE_PX
        counts: dict[nn.Module, float] = {}

        def count(conv: nn.Conv2d, _: object, output: Tensor) -> None:
            counts[conv] = 2 * conv.weight[0].numel() * output.numel() * (side_px / probe_px) ** 2

        hooks = [conv.register_forward_hook(count) for conv in self.modules() if isinstance(conv, nn.Conv2d)]
        training = self.training
        with torch.no_grad():
            self.eval()(next(self.parameters()).new_zeros(1, 3, probe_px, probe_px))
        self.train(training)
        for hook in hooks:
            hook.remove()
        return counts
