import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_training.data.augment.mosaic import choose_tiles, paint_tiles, tile_targets
from walnut_training.data.batches import BatchSettings, make_batch
from walnut_training.data.dataset import DataSource, read_split
from walnut_training.data.example import Example
from walnut_training.data.loader import load_batches
from walnut_training.data.pool import PhotographSet, Pool
from walnut_training.data.scenes import rendered_examples
from walnut_training.data.seeded_random import SeededRandom
from walnut_training.recipes.recipe import Augmentation, SetSettings


def batches(crop_px=64, batch=8, **augment):
    return BatchSettings(batch, crop_px, Augmentation(**augment))


def pool_of(examples, scenes=(), input_px=96, memory_gb=None):
    return Pool([PhotographSet(examples)], scenes, input_px, torch.device("cpu"), memory_gb)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([64, 128]))
def test_boxes_follow_the_pixels(pool, seed, crop_px):
    augment = Augmentation(mosaic=0.5, upside_down=0.5, rescale=0.5, fruit_px=(10, 50))
    tiles = choose_tiles(pool, augment, 8, crop_px, SeededRandom(seed))
    pale = paint_tiles(pool, tiles, 8, crop_px)[:, 1] > 150
    boxed = torch.zeros_like(pale)
    for crop, x1, y1, x2, y2, _, taught in tile_targets(pool, tiles, 200).round().long().tolist():
        assert 0 <= x1 < x2 <= crop_px and 0 <= y1 < y2 <= crop_px
        rounded_away = min(x2 - x1, y2 - y1) < 6
        assert not taught or rounded_away or pale[crop, y1:y2, x1:x2].float().mean() > 0.45
        boxed[crop, y1:y2, x1:x2] = True
    assert (pale & boxed).sum() > 0.9 * pale.sum()


def test_a_batch_depends_on_its_step_alone(pool):
    first, other, again = (make_batch(pool, batches(harsh=0.5), step) for step in (3, 4, 3))
    assert all(map(torch.equal, first, again))
    assert not torch.equal(first[0], other[0])
    assert first[0].min() >= 0 and first[0].max() <= 1


def test_rescaling_covers_the_fruit_sizes_asked_for(walnut_data):
    pool = pool_of(read_split(DataSource(walnut_data / "green-fruit"), "train").examples[::30], input_px=640)
    targets = tile_targets(
        pool, choose_tiles(pool, Augmentation(rescale=1, mosaic=0), 3000, 256, SeededRandom(0)), 200
    )
    sizes = (targets[:, 3:5] - targets[:, 1:3]).amax(1)
    assert np.histogram(sizes, [7, 9, 16, 32, 64, 128, 180, 220])[0].min() > 10


def test_images_without_fruit_make_batches_without_targets(data):
    empty = Example(data.train[0].path, np.empty((0, 4), np.float32), np.empty(0, np.int64))
    pool = pool_of([empty], data.train[:1])
    assert make_batch(pool, batches(rendered=0), 0)[1].shape == (0, 7)
    assert len(make_batch(pool, batches(rendered=1), 0)[1]) > 0


def flat_picture(path, level, boxes=(), side_px=96):
    cv2.imwrite(str(path), np.full((side_px, side_px, 3), level, np.uint8))
    return Example(path, np.array(boxes, np.float32).reshape(-1, 4), np.zeros(len(boxes), np.int64))


def test_sets_supply_crops_by_their_weights_and_not_their_sizes(tmp_path):
    dark, pale = flat_picture(tmp_path / "a.png", 0), flat_picture(tmp_path / "b.png", 255)
    sets = [PhotographSet([dark] * 30), PhotographSet([pale], SetSettings(weight=3, rescale=0.9))]
    pool = Pool(sets, [dark], 96, torch.device("cpu"))
    images, rescale = pool.sample(Augmentation(rendered=0.2, rescale=0.1), 4000, 1, SeededRandom(0))
    for chosen, share, own_rescale in (
        (images < 30, 0.2, 0.1),
        (images == 30, 0.6, 0.9),
        (images == 31, 0.2, 0),
    ):
        assert float(chosen.float().mean()) == pytest.approx(share, abs=0.03)
        assert rescale[chosen].unique().tolist() == [pytest.approx(own_rescale)]


def test_loose_boxes_are_tightened_except_where_the_edge_cuts_them(tmp_path):
    picture = flat_picture(tmp_path / "a.png", 0, [(0.2, 0.2, 0.6, 0.4), (0, 0.5, 0.2, 1)], side_px=100)
    pool = Pool([PhotographSet([picture], SetSettings(box_scale=0.8))], [], 96, torch.device("cpu"))
    np.testing.assert_allclose(pool.labels[0, :, :4], [(24, 22, 56, 38), (0, 55, 18, 100)], atol=1e-3)


def test_crops_keep_detail_that_shrinking_to_the_input_would_lose(tmp_path):
    stripes = np.tile(np.uint8([0, 255]), (288, 144))
    cv2.imwrite(str(tmp_path / "a.png"), stripes)
    pool = pool_of(
        [Example(tmp_path / "a.png", np.float32([[0.45, 0.45, 0.55, 0.55]]), np.zeros(1, np.int64))]
    )
    tiles = choose_tiles(pool, Augmentation(rescale=1, fruit_px=(58, 58), mosaic=0), 16, 64, SeededRandom(0))
    assert paint_tiles(pool, tiles, 16, 64).float().std((1, 2, 3)).median() > 60


@pytest.mark.parametrize("seed", range(4))
def test_boxes_follow_pixels_that_are_cut_from_the_thumbnail(tmp_path, seed):
    image = np.zeros((283, 287, 3), np.uint8)
    image[101:181, 90:170] = 255
    cv2.imwrite(str(tmp_path / "a.png"), image)
    box = np.float32([[90 / 287, 101 / 283, 170 / 287, 181 / 283]])
    pool = pool_of([Example(tmp_path / "a.png", box, np.zeros(1, np.int64))])
    tiles = choose_tiles(pool, Augmentation(rescale=1, fruit_px=(10, 16)), 8, 64, SeededRandom(seed))
    assert tiles.from_thumbnail.any()
    white = paint_tiles(pool, tiles, 8, 64)[:, 0] > 200
    for crop, x1, y1, x2, y2, *_ in tile_targets(pool, tiles, 200).round().long().tolist():
        assert white[crop, y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].all()


def test_shrunken_pictures_fill_their_crops(tmp_path):
    pool = pool_of([flat_picture(tmp_path / "a.png", 255, [(0.2, 0.2, 0.8, 0.8)], side_px=200)])
    tiles = choose_tiles(pool, Augmentation(rescale=1, fruit_px=(4, 8)), 32, 64, SeededRandom(0))
    assert (paint_tiles(pool, tiles, 32, 64) == 255).all()


def test_far_crops_have_tiny_fruit_where_their_targets_say(pool):
    images, targets = make_batch(pool, batches(128, far=1, harsh=0, fruit_px=(8, 60)), 0)
    taught = targets[targets[:, 6] > 0]
    assert (taught[:, 3:5] - taught[:, 1:3]).amax(1).median() < 16
    centres = ((taught[:, 1:3] + taught[:, 3:5]) / 2).long()
    assert (images[taught[:, 0].long(), 1, centres[:, 1], centres[:, 0]] > 0.5).float().mean() > 0.95


def test_oversize_fruit_is_masked(pool):
    tiles = choose_tiles(pool, Augmentation(rescale=0, mosaic=0), 16, 96, SeededRandom(0))
    assert tile_targets(pool, tiles, largest_px=40)[:, 6].any()
    assert not tile_targets(pool, tiles, largest_px=8)[:, 6].any()


def test_scenes_are_rendered_once(tmp_path):
    first = rendered_examples(tmp_path, 2, 96)
    written = first[0].path.stat().st_mtime_ns
    more = rendered_examples(tmp_path, 3, 96)
    assert len(more) == 3
    assert more[0].path.stat().st_mtime_ns == written


@pytest.mark.parametrize("memory_gb", [0, 3e-4])
def test_pictures_that_stream_from_disk_give_the_same_batches(pool, data, memory_gb):
    streaming = pool_of(data.train, memory_gb=memory_gb)
    assert streaming.resident == int(memory_gb * 1e9 / (3 * (96**2 + 24**2))) < pool.resident
    assert all(map(torch.equal, make_batch(streaming, batches(), 1), make_batch(pool, batches(), 1)))


@pytest.mark.parametrize(
    "change",
    [
        {"padded": 1},
        {"sideways": 0.5},
        {"rotate_deg": 45},
        {"perspective": 0.3},
        {"mixup": 1},
        {"copy_paste": 1},
    ],
)
def test_boxes_follow_the_pixels_through_warps_and_blends(pool, change):
    plain = make_batch(pool, batches(batch=32, harsh=0, rescale=0), 0)[0]
    images, targets = make_batch(pool, batches(batch=32, harsh=0, rescale=0, **change), 0)
    assert not torch.equal(images, plain)
    pale = images[:, 1] > (0.33 if "mixup" in change else 0.55)
    boxed = torch.zeros_like(pale)
    for crop, x1, y1, x2, y2, *_ in targets.round().long().tolist():
        boxed[crop, y1:y2, x1:x2] = True
    assert (pale & boxed).sum() > 0.6 * boxed.sum()
    assert (pale & boxed).sum() > 0.8 * pale.sum()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("memory_gb", [None, 0])
def test_worker_processes_give_the_same_batches(data, memory_gb):
    pool = Pool([PhotographSet(data.train)], [], 96, torch.device("cpu"), memory_gb)
    settings, steps = batches(harsh=0.5, padded=0.5, rotate_deg=20), range(3, 9, 2)
    for step, batch in zip(steps, load_batches(pool, settings, steps, workers=2), strict=True):
        assert all(map(torch.equal, batch, make_batch(pool, settings, step)))
