"""Mixed precision: bfloat16 where the hardware has it."""

import torch
from torch import Tensor, nn

from walnut_training.nets.network import Network
from walnut_training.nets.weights import to_device


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is over ten times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


class AutocastForward(nn.Module):
    """Runs a network in mixed precision. Returns its outputs in float32, and the head's input features."""

    def __init__(self, network: Network, device: torch.device) -> None:
        super().__init__()
        self.network, self._bfloat16 = to_device(network, device), has_bfloat16(device)

    def forward(self, images: Tensor) -> tuple[tuple[Tensor, Tensor], list[Tensor]]:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self._bfloat16):
            features = self.network.features(images)
            logits, offsets = self.network.head(features)
        return (logits.float(), offsets.float()), features
