"""Augmentations that add fruit to a crop, for batches (B, 3, S, S) with their targets (M, 7)."""

import torch
from torch import Tensor


def mix_up(images: Tensor, targets: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Each chosen crop becomes the mean of itself and the one before it, and has the fruit of both."""
    borrowed = targets.clone()
    borrowed[:, 0] = (borrowed[:, 0] + 1) % len(images)
    mixed = images.lerp(images.roll(1, 0), 0.5 * chosen.to(images, non_blocking=True).view(-1, 1, 1, 1))
    return mixed, torch.cat([targets, borrowed[chosen[borrowed[:, 0].long()]]])


def copy_paste(images: Tensor, targets: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """In each chosen crop, fruit is pasted again at its mirror position, unless that would hide any."""
    side = images.shape[-1]
    copies = targets.clone()
    copies[:, [1, 3]] = side - targets[:, [3, 1]]
    shared = torch.minimum(copies[:, None, 3:5], targets[:, 3:5]) - torch.maximum(
        copies[:, None, 1:3], targets[:, 1:3]
    )
    covers = ((shared > 0).all(-1) & (copies[:, :1] == targets[:, 0])).any(1)
    copies = copies[chosen[copies[:, 0].long()] & ~covers]
    steps = torch.arange(side, device=images.device) + 0.5
    mask = torch.zeros_like(images[:, :1], dtype=torch.bool)
    for crop, x1, y1, x2, y2, *_ in copies.tolist():
        across, down = (2 * steps - x1 - x2) / (x2 - x1), (2 * steps - y1 - y2) / (y2 - y1)
        mask[int(crop)] |= across**2 + down[:, None] ** 2 <= 1
    return torch.where(mask, images.flip(-1), images), torch.cat([targets, copies])
