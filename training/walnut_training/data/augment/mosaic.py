"""Cropping, scaling, flipping and mosaic.

Every crop is four tiles that meet at a point. A crop without mosaic has that point in its corner.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from walnut_edge.detect.contract import PAD_VALUE
from walnut_training.data.example import MIN_VISIBLE
from walnut_training.data.pool import THUMBNAIL_STEP, Pool
from walnut_training.data.seeded_random import SeededRandom
from walnut_training.recipes.recipe import Augmentation

MIN_SIDE_PX = 3
ON_FRUIT_SHARE = 0.75  # of tiles. A small crop at a random place would often show no fruit.
MAX_SCALE = 3.0
BACKGROUND_SCALES = (0.15, 1.4)  # of rescaled tiles that are not placed on a fruit
OVERSIZE = 1.4  # Fruit that is this much larger than `fruit_px` allows is masked.


class MosaicTiles(NamedTuple):
    """One row for each tile of a batch. Pairs are x then y."""

    crop: Tensor  # (T,)
    image: Tensor  # (T,) in the pool
    corner: Tensor  # (T, 2) of the window in that image
    window: Tensor  # (T, 2) its size
    place: Tensor  # (T, 2) of the tile in the crop
    size: Tensor  # (T, 2)
    flip: Tensor  # (T, 2)
    bicubic: Tensor  # (T,) or else bilinear
    from_thumbnail: Tensor  # (T,)


def choose_tiles(
    pool: Pool,
    settings: Augmentation,
    batch: int,
    crop_px: int,
    random: SeededRandom,
    rescale_all: bool = False,
) -> MosaicTiles:
    """Draws each tile's picture, window, scale and flips. It touches no pixels."""
    image, rescale_share = pool.sample(settings, batch, 4, random)  # (B, 4) and (B, 1)
    full = pool.sides[image]

    labels = pool.labels[image, (random.uniform(0, 1 - 1e-6, batch, 4) * pool.counts[image]).long()]
    on_fruit = random.chance(ON_FRUIT_SHARE, batch, 1) & (pool.counts[image] > 0)
    anywhere = random.uniform(0, 1, batch, 4, 2) * full
    focus = torch.where(on_fruit[..., None], (labels[..., :2] + labels[..., 2:4]) / 2, anywhere)

    fruit_px = (labels[..., 2:4] - labels[..., :2]).amax(-1).clamp_min(1)
    any_size = (random.log_uniform(*settings.fruit_px, batch, 1) / fruit_px).clamp_max(MAX_SCALE)
    any_scale = torch.where(on_fruit, any_size, random.log_uniform(*BACKGROUND_SCALES, batch, 1))
    usual = pool.usual_scales[image] * random.log_uniform(1 - settings.zoom, 1 + settings.zoom, batch, 4)
    rescaled = (random.uniform(0, 1, batch, 1) < rescale_share) | rescale_all
    scale = torch.where(rescaled, any_scale, usual)

    # An image that has shrunk to less than the crop needs the other three tiles to fill it.
    too_small = scale[:, :1] * full[:, 0].amin(-1, keepdim=True) < 0.9 * crop_px
    mosaic = random.chance(settings.mosaic, batch, 1) | too_small
    split = torch.where(mosaic, random.uniform(0.3, 0.7, batch, 2) * crop_px, crop_px).round()[:, None]
    second = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]]).bool()
    place, room = torch.where(second, split, 0), torch.where(second, crop_px - split, split)

    # Rescaling stops where a picture just fills its tile. Padding would tell the network that fruit is small.
    scale = torch.where(rescaled, scale.maximum(1.08 * (room / full).amax(-1)), scale)
    zoom = scale[..., None] * random.log_uniform(0.93, 1.075, batch, 4, 2)
    window = torch.minimum((room / zoom).ceil(), full)
    inset = random.uniform(0.5 - settings.shift, 0.5 + settings.shift, batch, 4, 2)
    corner = torch.minimum((focus - inset * window).relu().round(), full - window)
    size = torch.minimum(room, (full * zoom).ceil())
    # A window that shrinks a lot is cut from the picture's thumbnail, so it must end on whole pixels there.
    from_thumbnail = (window >= THUMBNAIL_STEP * size.clamp_min(1)).all(-1)
    step = torch.where(from_thumbnail, THUMBNAIL_STEP, 1)[..., None]
    corner, window = corner // step * step, window // step * step
    flip = torch.stack(
        [random.chance(settings.mirror, batch, 4), random.chance(settings.upside_down, batch, 4)], -1
    )
    crop = torch.arange(batch)[:, None].expand(-1, 4)
    fields = (crop, image, corner, window, place, size, flip, random.chance(0.7, batch, 4), from_thumbnail)
    return MosaicTiles(*(field[room.amin(-1) > 0].long() for field in fields))


def tile_targets(pool: Pool, tiles: MosaicTiles, largest_px: float) -> Tensor:
    """Returns the tiles' labels as (M, 7): crop, x1, y1, x2, y2, class, confidence.

    A fruit that is oversize, or of which only a sliver is in its tile, is masked with a confidence of 0.
    """
    labels = pool.labels[tiles.image]  # (T, M, 6)
    corner, window, place, size, flip = (pair[:, None] for pair in tiles[2:7])
    a, b = (
        ((xy - corner) / window - flip).mul(1 - 2 * flip) * size for xy in (labels[..., :2], labels[..., 2:4])
    )
    first, last = (xy.relu().minimum(size) + place for xy in (a.minimum(b), a.maximum(b)))
    whole = (a - b).abs()
    unmasked = visible_enough(last - first, whole) & (whole.amax(-1) <= OVERSIZE * largest_px)
    crop = tiles.crop.view(-1, 1, 1).expand_as(labels[..., :1])
    targets = torch.cat([crop, first, last, labels[..., 4:5], labels[..., 5:] * unmasked[..., None]], -1)
    return targets[(last - first).amin(-1) >= MIN_SIDE_PX]


def visible_enough(remaining: Tensor, whole: Tensor) -> Tensor:
    """Returns which boxes to train on, from their sides (..., 2) after and before an edge cut them."""
    return (remaining.prod(-1) > MIN_VISIBLE * whole.prod(-1)) & (remaining.amin(-1) >= MIN_SIDE_PX)


def paint_tiles(pool: Pool, tiles: MosaicTiles, batch: int, crop_px: int) -> Tensor:
    """Resizes the tiles into crops: (B, 3, S, S) uint8 BGR, channels last."""
    images = pool.images(tiles.image.tolist())
    crops = torch.full((batch, crop_px, crop_px, 3), PAD_VALUE, dtype=torch.uint8)
    crops = crops.permute(0, 3, 1, 2)
    for crop, image, (x, y), (w, h), (left, top), (width, height), flip, bicubic, from_thumbnail in zip(
        *(field.tolist() for field in tiles), strict=True
    ):
        source, step = (
            (images[image].thumbnail, THUMBNAIL_STEP) if from_thumbnail else (images[image].full, 1)
        )
        window = source[..., y // step : (y + h) // step, x // step : (x + w) // step]
        window = window.contiguous(memory_format=torch.channels_last)
        tile = functional.interpolate(
            window, (height, width), mode="bicubic" if bicubic else "bilinear", antialias=True
        )
        tile = tile.flip([axis for axis, flipped in zip((3, 2), flip, strict=True) if flipped])
        crops[crop, :, top : top + height, left : left + width] = tile[0]
    return crops


def far_crops(
    pool: Pool, settings: Augmentation, count: int, crop_px: int, random: SeededRandom
) -> tuple[Tensor, Tensor]:
    """Crops of tiny real fruit, and their targets. Each is four crops of half the side, which may be mosaics.

    A close photograph that is shrunk so far is too small to fill a quarter of a crop.
    """
    half_px, least_px = crop_px // 2, settings.fruit_px[0]
    tiny = settings.model_copy(update={"fruit_px": (least_px, 2 * least_px), "rendered": 0})
    tiles = choose_tiles(pool, tiny, 4 * count, half_px, random, rescale_all=True)
    quarters = paint_tiles(pool, tiles, 4 * count, half_px).unflatten(0, (count, 2, 2))
    crops = quarters.permute(0, 3, 1, 4, 2, 5).reshape(count, 3, crop_px, crop_px)
    targets = tile_targets(pool, tiles, settings.fruit_px[1])
    quarter = targets[:, 0].long()
    targets[:, 1:5] += half_px * torch.stack([quarter % 2, quarter // 2 % 2] * 2, 1)
    targets[:, 0] = quarter // 4
    return crops, targets
