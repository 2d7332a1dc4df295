"""The exponential moving average (EMA) of the weights, and blending two sets of weights."""

import copy

import torch
from torch import Tensor

from walnut_training.nets.network import Network

WINDOW_SHARE = 0.03  # The average spans about this share of the steps taken so far.


class Ema:
    """Keeps `network` at a moving average of the weights of `trained`. Stages score and save it."""

    def __init__(self, trained: Network, network: Network) -> None:
        self.network = network
        self._average, self._latest = _float_tensors(network), _float_tensors(trained)

    @torch.no_grad()
    def update(self, step: int) -> None:
        torch._foreach_lerp_(self._average, self._latest, 1 / (1 + WINDOW_SHARE * step))


@torch.no_grad()
def blended(tuned: Network, start: Network, share: float) -> Network:
    """Returns a copy of `tuned` with this share of `start` mixed in, which undoes some overfitting."""
    mixed = copy.deepcopy(tuned)
    for own, earlier in zip(_float_tensors(mixed), _float_tensors(start), strict=True):
        own.lerp_(earlier.to(own), share)
    return mixed


def _float_tensors(network: Network) -> list[Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]
