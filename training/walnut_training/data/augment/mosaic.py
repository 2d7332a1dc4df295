"""Geometric augmentation. A crop is four tiles round a split point; a plain crop is split in a corner."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from walnut_edge.detect.contract import PAD_VALUE
from walnut_training.data.example import MIN_VISIBLE
from walnut_training.data.pool import Pool
from walnut_training.data.seeded_random import SeededRandom
from walnut_training.recipes.recipe import Stage

MIN_SIDE_PX = 3


class Tiles(NamedTuple):
    """One row for each tile of a batch. Pairs are x then y."""

    crop: Tensor  # (T,)
    image: Tensor  # (T,) in the pool
    corner: Tensor  # (T, 2) of the window in that image
    window: Tensor  # (T, 2) its size
    place: Tensor  # (T, 2) of the tile in the crop
    size: Tensor  # (T, 2)
    flip: Tensor  # (T, 2)
    sharp: Tensor  # (T,) bicubic rather than bilinear


def choose_tiles(pool: Pool, stage: Stage, random: SeededRandom) -> Tiles:
    settings, batch, crop_px = stage.augment, stage.batch, stage.crop_px
    scenes = len(pool) - pool.photographs
    rendered = random.chance(settings.rendered if scenes else 0, batch, 1)
    pick = random.uniform(0, 1 - 1e-6, batch, 4)
    image = torch.where(rendered, pool.photographs + (pick * scenes).long(), (pick * pool.photographs).long())
    full = pool.sides[image]

    # Most tiles are placed so as to show one chosen fruit, since a small crop would often show none.
    fruit = pool.boxes[image, (random.uniform(0, 1 - 1e-6, batch, 4) * pool.counts[image]).long()]
    has_fruit = pool.counts[image] > 0
    centred = (random.chance(0.75, batch, 4) & has_fruit)[..., None]
    focus = torch.where(
        centred, (fruit[..., :2] + fruit[..., 2:4]) / 2, random.uniform(0, 1, batch, 4, 2) * full
    )

    fruit_px = (fruit[..., 2:4] - fruit[..., :2]).amax(-1).clamp_min(1)
    rescaled = random.chance(settings.rescale, batch, 1) & ~rendered & has_fruit
    any_size = (random.log_uniform(*settings.fruit_px, batch, 1) / fruit_px).clamp(0.15, 4)
    scale = torch.where(
        rescaled, any_size, random.log_uniform(1 - settings.zoom, 1 + settings.zoom, batch, 4)
    )

    # An image that has shrunk to less than the crop needs the other three tiles to fill it.
    too_small = scale[:, :1] * full[:, 0].amin(-1, keepdim=True) < 0.9 * crop_px
    mosaic = random.chance(settings.mosaic, batch, 1) | too_small
    split = torch.where(mosaic, random.uniform(0.3, 0.7, batch, 2) * crop_px, crop_px).round()[:, None]
    second = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]]).bool()
    place, room = torch.where(second, split, 0), torch.where(second, crop_px - split, split)

    zoom = scale[..., None] * random.log_uniform(0.93, 1.075, batch, 4, 2)
    window = torch.minimum((room / zoom).ceil(), full)
    inset = random.uniform(0.5 - settings.shift, 0.5 + settings.shift, batch, 4, 2)
    corner = torch.minimum((focus - inset * window).relu().round(), full - window)
    size = torch.minimum(room, (full * zoom).ceil())
    flip = torch.stack(
        [random.chance(settings.mirror, batch, 4), random.chance(settings.upside_down, batch, 4)], -1
    )
    crop = torch.arange(batch)[:, None].expand(-1, 4)
    fields = (crop, image, corner, window, place, size, flip, random.chance(0.7, batch, 4))
    return Tiles(*(field[room.amin(-1) > 0].long() for field in fields))


def tile_targets(pool: Pool, tiles: Tiles) -> Tensor:
    """(M, 6) crop, x1, y1, x2, y2, class."""
    boxes = pool.boxes[tiles.image]  # (T, M, 5)
    corner, window, place, size, flip = (pair[:, None] for pair in tiles[2:7])
    a, b = (
        ((xy - corner) / window - flip).mul(1 - 2 * flip) * size for xy in (boxes[..., :2], boxes[..., 2:4])
    )
    first, last = (xy.relu().minimum(size) + place for xy in (a.minimum(b), a.maximum(b)))
    crop = tiles.crop.view(-1, 1, 1).expand_as(boxes[..., :1])
    return torch.cat([crop, first, last, boxes[..., 4:]], -1)[visible(last - first, (a - b).abs())]


def visible(left: Tensor, whole: Tensor) -> Tensor:
    """Which boxes to keep, from their sides (..., 2) after and before an edge cut them."""
    return (left.prod(-1) > MIN_VISIBLE * whole.prod(-1)) & (left.amin(-1) >= MIN_SIDE_PX)


def paint_tiles(pool: Pool, tiles: Tiles, batch: int, crop_px: int) -> Tensor:
    """(B, 3, S, S) uint8 BGR, channels last."""
    images = pool.images(tiles.image.tolist())
    crops = torch.full((batch, crop_px, crop_px, 3), PAD_VALUE, dtype=torch.uint8, device=pool.device)
    crops = crops.permute(0, 3, 1, 2)
    for crop, image, (x, y), (w, h), (left, top), (width, height), flip, sharp in zip(
        *(field.tolist() for field in tiles), strict=True
    ):
        window = images[image][..., y : y + h, x : x + w]
        # Resampling uint8 is several times faster, but only the CPU has it.
        window = window.contiguous(memory_format=torch.channels_last) if window.is_cpu else window.float()
        tile = functional.interpolate(
            window, (height, width), mode="bicubic" if sharp else "bilinear", antialias=True
        )
        tile = tile.flip([axis for axis, flipped in zip((3, 2), flip, strict=True) if flipped])
        crops[crop, :, top : top + height, left : left + width] = tile[0].clamp_(0, 255).round_()
    return crops
