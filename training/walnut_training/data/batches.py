"""Augmented batches. Crops are cut on the host, and relit and warped on the training device."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from walnut_training.data.augment.blend import copy_paste, mix_up
from walnut_training.data.augment.lighting import harsh_light, jitter_colour
from walnut_training.data.augment.mosaic import choose_tiles, far_crops, paint_tiles, tile_targets
from walnut_training.data.augment.warp import pad_edges, turn_sideways, warp
from walnut_training.data.pool import Pool
from walnut_training.data.seeded_random import SeededRandom
from walnut_training.recipes.recipe import Augmentation, Stage


@dataclass(frozen=True)
class BatchSettings:
    size: int  # crops
    crop_px: int
    augment: Augmentation
    seed: int = 0

    @classmethod
    def of(cls, stage: Stage) -> Self:
        return cls(stage.batch, stage.crop_px, stage.augment, stage.seed)


class Crops(NamedTuple):
    """The host's half of a batch."""

    pixels: Tensor  # (B, S, S, 3) uint8
    targets: Tensor
    random: SeededRandom  # The other half goes on drawing from it.


def make_batch(pool: Pool, settings: BatchSettings, step: int) -> tuple[Tensor, Tensor]:
    """Returns images (B, 3, S, S) in 0..1, and targets (M, 7): crop, x1, y1, x2, y2, class, confidence.

    A batch depends only on the seed and the step, so a resumed run sees what an unbroken one would.
    """
    return finish_batch(cut_crops(pool, settings, step), settings, step, pool.device)


def cut_crops(pool: Pool, settings: BatchSettings, step: int) -> Crops:
    augment, size, on_host = settings.augment, settings.size, SeededRandom(_seed(settings, step))
    tiles = choose_tiles(pool, augment, size, settings.crop_px, on_host)
    crops = paint_tiles(pool, tiles, size, settings.crop_px)
    targets = tile_targets(pool, tiles, largest_px=augment.fruit_px[1])
    if augment.far and (far := int(on_host.chance(augment.far, size).sum())):
        # They replace the last crops, because harsh light is given to the first.
        crops[size - far :], far_targets = far_crops(pool, augment, far, settings.crop_px, on_host)
        far_targets[:, 0] += size - far
        targets = torch.cat([targets[targets[:, 0] < size - far], far_targets])
    crops, targets = turn_sideways(crops, targets, on_host.chance(augment.sideways, size))
    return Crops(crops.permute(0, 2, 3, 1), targets, on_host)


def finish_batch(
    crops: Crops, settings: BatchSettings, step: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Sends crops to the device and augments them there, without waiting for it."""
    augment, size, (pixels, targets, on_host) = settings.augment, settings.size, crops
    on_device = SeededRandom(_seed(settings, step) + 1, device)
    images = jitter_colour(pixels.to(device, non_blocking=True).permute(0, 3, 1, 2), on_device)
    if harsh := int(on_host.chance(augment.harsh, size).sum()):
        images[:harsh] = harsh_light(images[:harsh], on_device)
    if augment.rotate_deg or augment.perspective:
        images, targets = warp(images, targets, augment, on_host)
    for blend, share in ((copy_paste, augment.copy_paste), (mix_up, augment.mixup)):
        if share:
            images, targets = blend(images, targets, on_host.chance(share, size))
    images, targets = pad_edges(images, targets, augment.padded, on_host)
    return images, targets.to(device, non_blocking=True)


def _seed(settings: BatchSettings, step: int) -> int:
    return 2 * (settings.seed * 10_000_019 + step)
