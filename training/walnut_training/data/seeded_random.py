"""Seeded random tensors."""

import math

import torch
from torch import Tensor


class SeededRandom:
    """A seeded random generator. Each method returns a tensor of the shape given, on the device given."""

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self._generator = torch.Generator(device).manual_seed(seed)

    def __getstate__(self) -> bytes:
        """Pickles as bytes: a loader process would pass a tensor through a shared file of its own."""
        return self._generator.get_state().numpy().tobytes()

    def __setstate__(self, state: bytes) -> None:
        self._generator = torch.Generator().set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(
            shape, generator=self._generator, device=self._generator.device
        )

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._generator.device)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability
