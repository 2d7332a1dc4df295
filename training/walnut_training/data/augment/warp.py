"""Turning, padding and perspective of whole batches (B, 3, S, S), with their targets (M, 7)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from walnut_edge.detect.contract import PAD_VALUE
from walnut_training.data.augment.mosaic import visible_enough
from walnut_training.data.seeded_random import SeededRandom
from walnut_training.recipes.recipe import Augmentation


def turn_sideways(images: Tensor, targets: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Swaps the rows and columns of each chosen crop, in place. With flips, that makes quarter turns."""
    for crop in chosen.nonzero()[:, 0].tolist():
        images[crop] = images[crop].transpose(1, 2).clone()
    turned = chosen[targets[:, 0].long()]
    targets[turned, 1:5] = targets[turned][:, [2, 1, 4, 3]]
    return images, targets


def pad_edges(images: Tensor, targets: Tensor, share: float, random: SeededRandom) -> tuple[Tensor, Tensor]:
    """Covers the right or the bottom of some crops with the detector's padding, in place."""
    batch, _, side, _ = images.shape
    margins = random.chance(share, batch, 1) * random.uniform(-0.2, 0.4, batch, 2).relu()
    ends = (side * (1 - margins)).round()  # (B, 2) where each picture now ends
    for image, (right, bottom) in zip(images, ends.long().tolist(), strict=True):
        if min(right, bottom) < side:
            image[:, bottom:] = image[:, :, right:] = PAD_VALUE / 255
    whole = targets[:, 3:5] - targets[:, 1:3]
    targets[:, 3:5] = targets[:, 3:5].minimum(ends[targets[:, 0].long()])
    remaining = targets[:, 3:5] - targets[:, 1:3]
    targets[:, 6] *= visible_enough(remaining, whole)
    return images, targets[remaining.amin(1) > 0]


def warp(
    images: Tensor, targets: Tensor, settings: Augmentation, random: SeededRandom
) -> tuple[Tensor, Tensor]:
    """Gives each crop a random rotation and perspective."""
    batch, _, side, _ = images.shape
    turn = random.uniform(-1, 1, batch) * math.radians(settings.rotate_deg)
    # Homographies from the old crop to the new, where both run from -1 to 1.
    forward = torch.eye(3).repeat(batch, 1, 1)
    forward[:, :2, :2] = torch.stack([turn.cos(), -turn.sin(), turn.sin(), turn.cos()], -1).view(-1, 2, 2)
    forward[:, 2, :2] = random.uniform(-1, 1, batch, 2) * settings.perspective

    steps = (2 * torch.arange(side, device=images.device) + 1) / side - 1
    pixels = torch.cartesian_prod(steps, steps).flip(-1)
    grid = _project(forward.inverse().to(images.device, non_blocking=True), pixels).view(batch, side, side, 2)
    pad = PAD_VALUE / 255
    # Bilinear would blur every crop, and the model would never see a sharp picture.
    images = (functional.grid_sample(images - pad, grid, "bicubic", align_corners=False) + pad).clamp_(0, 1)

    # Fruit is round, so the ellipse inside a box is moved. Moving its corners would make the box grow.
    angles = torch.arange(16) * math.pi / 8
    first, last = targets[:, None, 1:3], targets[:, None, 3:5]
    rim = (first + last + (last - first) * torch.stack([angles.cos(), angles.sin()], -1)) / side - 1
    rim = (_project(forward[targets[:, 0].long()], rim) + 1) * side / 2
    boxes = torch.cat([rim.amin(1), rim.amax(1)], -1)
    cut = boxes.clamp(0, side)
    targets = torch.cat([targets[:, :1], cut, targets[:, 5:]], -1)
    kept = visible_enough(cut[:, 2:] - cut[:, :2], boxes[:, 2:] - boxes[:, :2])
    return images.contiguous(memory_format=torch.channels_last), targets[kept]


def _project(homographies: Tensor, points: Tensor) -> Tensor:
    moved = functional.pad(points, (0, 1), value=1.0) @ homographies.mT
    return moved[..., :2] / moved[..., 2:]
