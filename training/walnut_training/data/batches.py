"""Augmented batches, made on the training device."""

from torch import Tensor

from walnut_training.data.augment.blend import copy_paste, mix_up
from walnut_training.data.augment.lighting import harshen, jitter_colour
from walnut_training.data.augment.mosaic import choose_tiles, paint_tiles, tile_targets
from walnut_training.data.augment.warp import warp
from walnut_training.data.pool import Pool
from walnut_training.data.seeded_random import SeededRandom
from walnut_training.recipes.recipe import Stage


def make_batch(pool: Pool, stage: Stage, step: int) -> tuple[Tensor, Tensor]:
    """Images (B, 3, S, S) in 0..1, and targets (M, 6): crop, x1, y1, x2, y2, class.

    A batch depends only on the seed and the step, so a resumed run sees what an unbroken one would.
    """
    seed = 2 * (stage.seed * 10_000_019 + step)
    host, device = SeededRandom(seed), SeededRandom(seed + 1, pool.device)
    tiles = choose_tiles(pool, stage, host)
    images = jitter_colour(paint_tiles(pool, tiles, stage.batch, stage.crop_px), device)
    if harsh := int(host.chance(stage.augment.harsh, stage.batch).sum()):
        images[:harsh] = harshen(images[:harsh], device)
    targets, settings = tile_targets(pool, tiles), stage.augment
    if settings.rotate_deg or settings.perspective:
        images, targets = warp(images, targets, settings, host)
    for blend, share in ((copy_paste, settings.copy_paste), (mix_up, settings.mixup)):
        if share:
            images, targets = blend(images, targets, host.chance(share, stage.batch))
    return images, targets.to(pool.device)
