import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_training.data.augment.mosaic import choose_tiles, paint_tiles, tile_targets
from walnut_training.data.batches import make_batch
from walnut_training.data.dataset import Source, read_split
from walnut_training.data.example import Example
from walnut_training.data.pool import Pool
from walnut_training.data.scenes import rendered_examples
from walnut_training.data.seeded_random import SeededRandom
from walnut_training.recipes.recipe import Stage


def stage(crop_px=64, batch=8, **augment):
    return Stage(name="s", network="plain", epochs=1, batch=batch, crop_px=crop_px, augment=augment)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([64, 128]))
def test_boxes_follow_the_pixels(pool, seed, crop_px):
    augment = stage(crop_px, mosaic=0.5, upside_down=0.5, rescale=0.5, fruit_px=(10, 50))
    tiles = choose_tiles(pool, augment, SeededRandom(seed))
    pale = paint_tiles(pool, tiles, 8, crop_px)[:, 1] > 150
    boxed = torch.zeros_like(pale)
    for crop, x1, y1, x2, y2, _ in tile_targets(pool, tiles).round().long().tolist():
        assert 0 <= x1 < x2 <= crop_px and 0 <= y1 < y2 <= crop_px
        assert pale[crop, y1:y2, x1:x2].float().mean() > 0.45
        boxed[crop, y1:y2, x1:x2] = True
    assert (pale & boxed).sum() > 0.85 * pale.sum()  # Slivers at a tile's edge go unboxed.


def test_a_batch_depends_on_its_step_alone(pool):
    first, other, again = (make_batch(pool, stage(harsh=0.5), step) for step in (3, 4, 3))
    assert all(map(torch.equal, first, again))
    assert not torch.equal(first[0], other[0])
    assert first[0].min() >= 0 and first[0].max() <= 1


def test_rescaling_covers_the_fruit_sizes_asked_for(walnut_data):
    pool = Pool(
        read_split(Source(walnut_data / "green-fruit"), "train").examples[::30], [], 640, torch.device("cpu")
    )
    targets = tile_targets(pool, choose_tiles(pool, stage(256, 2000, rescale=1), SeededRandom(0)))
    sizes = (targets[:, 3:5] - targets[:, 1:3]).amax(1)
    assert np.histogram(sizes, [7, 9, 16, 32, 64, 128, 180, 220])[0].min() > 10


def test_images_without_fruit_make_batches_without_targets(data):
    empty = Example(data.train[0].path, np.empty((0, 4), np.float32), np.empty(0, np.int64))
    pool = Pool([empty], data.train[:1], 96, torch.device("cpu"))
    assert make_batch(pool, stage(rendered=0), 0)[1].shape == (0, 6)
    assert len(make_batch(pool, stage(rendered=1), 0)[1]) > 0


def test_scenes_are_rendered_once(tmp_path):
    first = rendered_examples(tmp_path, 2, 96)
    written = first[0].path.stat().st_mtime_ns
    more = rendered_examples(tmp_path, 3, 96)
    assert len(more) == 3
    assert more[0].path.stat().st_mtime_ns == written


@pytest.mark.parametrize("memory_gb", [0, 3e-4])
def test_pictures_that_stream_from_disk_give_the_same_batches(pool, data, memory_gb):
    streaming = Pool(data.train, [], 96, torch.device("cpu"), memory_gb)
    assert streaming.resident == int(memory_gb * 1e9 / (3 * 96**2)) < pool.resident
    assert all(map(torch.equal, make_batch(streaming, stage(), 1), make_batch(pool, stage(), 1)))


@pytest.mark.parametrize(
    "change", [{"rotate_deg": 45}, {"perspective": 0.3}, {"mixup": 1}, {"copy_paste": 1}]
)
def test_boxes_follow_the_pixels_through_warps_and_blends(pool, change):
    plain = make_batch(pool, stage(batch=32, harsh=0, rescale=0), 0)[0]
    images, targets = make_batch(pool, stage(batch=32, harsh=0, rescale=0, **change), 0)
    assert not torch.equal(images, plain)
    pale = images[:, 1] > (0.33 if "mixup" in change else 0.55)
    boxed = torch.zeros_like(pale)
    for crop, x1, y1, x2, y2, _ in targets.round().long().tolist():
        boxed[crop, y1:y2, x1:x2] = True
    assert (pale & boxed).sum() > 0.6 * boxed.sum()
    assert (pale & boxed).sum() > 0.8 * pale.sum()
