"""Photometric augmentation of whole batches (B, 3, S, S), BGR and channels last."""

import torch
from torch import Tensor
from torch.nn import functional

from walnut_training.data.seeded_random import SeededRandom

LUMA = (0.114, 0.587, 0.299)


def jitter_colour(crops: Tensor, random: SeededRandom) -> Tensor:
    """Varies saturation, exposure, white balance and black level, and converts uint8 to 0..1."""
    batch = len(crops)
    grey = torch.tensor(LUMA)[:, None].to(crops.device, non_blocking=True)
    mix = grey + (torch.eye(3, device=crops.device) - grey) * random.log_uniform(0.75, 1.33, batch, 1, 1)
    gains = random.log_uniform(0.75, 1.3, batch, 1, 1) * random.log_uniform(0.92, 1.08, batch, 1, 3)
    pixels = crops.permute(0, 2, 3, 1)
    # Four pixels to a row, because a product with only three columns is four times slower.
    by_fours = torch.kron(torch.eye(4, device=crops.device)[None], mix * gains / 255)
    mixed = torch.bmm(pixels.reshape(batch, -1, 12).float(), by_fours)
    mixed.add_(random.uniform(-0.06, 0.05, batch, 1, 1))
    return mixed.clamp_(0, 1).view(pixels.shape).permute(0, 3, 1, 2)


def harsh_light(crops: Tensor, random: SeededRandom) -> Tensor:
    """Turns red fruit green, and adds hard sun, deep shade, blur or sharpening, and noise."""
    batch, _, side, _ = crops.shape
    shape = (batch, 1, 1, 1)

    def sometimes(probability: float, low: float, high: float) -> Tensor:
        return random.chance(probability, *shape) * random.uniform(low, high, *shape)

    blue, green, red = crops.contiguous().split(1, 1)
    blush = (red - 0.9 * green).relu_() * sometimes(0.8, 0.7, 1)
    x = torch.cat([blue, green.add(blush, alpha=0.5), red.sub(blush, alpha=0.55)], 1)

    cells = max(2, side // 40)
    dapple = functional.interpolate(random.normal(batch, 1, cells, cells), side, mode="bilinear")
    sun = (dapple * random.log_uniform(2, 20, *shape)).sigmoid_()
    x *= 1 + sometimes(0.5, 0.2, 1) * (1.1 * sun - 0.6)
    x *= random.log_uniform(0.75, 1.25, *shape) * random.log_uniform(0.92, 1.08, batch, 3, 1, 1)
    pivot = x.mean((1, 2, 3), keepdim=True).clamp_min(1e-3)
    x = (x / pivot).clamp_min_(1e-3).log_().mul_(random.log_uniform(0.8, 1.6, *shape)).exp_().mul_(pivot)

    # Towards a half-resolution copy is blur, and away from it is sharpening.
    coarse = functional.interpolate(functional.avg_pool2d(x, 2), side, mode="bilinear")
    x = x.lerp_(coarse, random.uniform(-1, 1.3, *shape).clamp_max(1))
    return x.addcmul_(random.normal(3, side, side), sometimes(0.5, 0, 0.03)).clamp_(0, 1)
