import os

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image
from walnut_training.data.example import Example
from walnut_training.data.splits import hold_out, warn_of_leaks
from walnut_training.data.tiles import tile_count, tiled


def texture(seed, side_px=128):
    cells = np.random.default_rng(seed).integers(0, 255, (side_px // 4, side_px // 4, 3), np.uint8)
    return cv2.resize(cells, (side_px, side_px), interpolation=cv2.INTER_CUBIC)


def example(path, image, boxes=((0.1, 0.1, 0.2, 0.2),)):
    cv2.imwrite(str(path), image)
    return Example(path, np.array(boxes, np.float32).reshape(-1, 4), np.zeros(len(boxes), np.int64))


@pytest.mark.parametrize(
    "pattern",
    ["IMG_{}_{}", "DJI_0{}_x{}_y0", "p{}_jpg.rf.ab{}", "D_{}_{}_JPG.rf.a", "0f19{0}{1}2a__D_{0}_{1}"],
)
def test_a_photographs_tiles_stay_together(tmp_path, pattern):
    photographs = {
        example(tmp_path / f"{pattern.format(photo, tile)}.png", texture(3 * photo + tile)).path: photo
        for photo in range(10)
        for tile in range(3)
    }
    one = example(tmp_path / "x.png", texture(0))
    train, val = hold_out([Example(path, one.boxes, one.class_ids) for path in photographs], tmp_path)
    assert len(val) == 6
    assert not {photographs[e.path] for e in train} & {photographs[e.path] for e in val}


@pytest.mark.parametrize("series", [["DJI"], ["DJI", "IMG"]])
def test_a_few_odd_names_do_not_turn_a_series_into_one_photograph(tmp_path, series):
    names = [f"{series[n % len(series)]}_{n:04}" for n in range(36)] + [
        "gate",
        "row a",
        "row b",
        "DJI_0003 (1)",
    ]
    _, val = hold_out(
        [example(tmp_path / f"{name}.png", texture(n)) for n, name in enumerate(names)], tmp_path
    )
    assert len(val) == 8


def test_copies_under_other_names_stay_together(tmp_path):
    examples = [example(tmp_path / f"{name}.jpg", texture(n % 5)) for n, name in enumerate("abcdefghijklmno")]
    _, val = hold_out(examples, tmp_path)
    assert len(val) == 3 and len({e.path.read_bytes() for e in val}) == 1


def photographs(folder, numbers):
    return [example(folder / f"DJI_{n:04}.png", texture(n)) for n in numbers]


def val_names(examples, root):
    return {held.path.stem for held in hold_out(examples, root)[1]}


@pytest.mark.parametrize("writable", [True, False])
def test_a_picture_keeps_its_side_as_others_come_and_go(tmp_path, monkeypatch, writable):
    (root := tmp_path / "orchard").mkdir()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(os, "access", lambda *_: writable)  # Permissions do not stop root.
    examples, before = photographs(root, range(60)), set()
    for old, count in ((0, 6), (6, 7), (7, 16), (16, 31), (31, 60)):
        held = val_names(examples[:count], root)
        assert held & {each.path.stem for each in examples[:old]} == before
        assert len(held) == np.ceil(count / 5)
        before = held
    assert val_names(examples[30:], root) == {name for name in before if name >= "DJI_0030"}
    assert val_names(examples, root) == before
    assert (root / "walnut-split.json").exists() == writable


def test_a_picture_keeps_its_side_when_it_is_renamed_or_copied(tmp_path):
    held = {int(name[4:]) for name in val_names(photographs(tmp_path, range(10)), tmp_path)}
    names = [f"tree {letter}" for letter in "abcdefghij"]
    renamed = [example(tmp_path / f"{name}.png", texture(n)) for n, name in enumerate(names)]
    copies = [example(tmp_path / f"copy of {name}.jpg", texture(n)) for n, name in enumerate(names)]
    assert val_names(renamed + copies, tmp_path) == {
        start + names[n] for n in held for start in ("", "copy of ")
    }


def test_a_training_picture_never_stands_in_for_a_lost_val(tmp_path):
    train, _ = hold_out(photographs(tmp_path, range(5)), tmp_path)
    with pytest.raises(WalnutError, match=r"walnut-split.json leaves train or val with no fruit"):
        hold_out(train, tmp_path)


@pytest.mark.parametrize(
    ("change", "warned"),
    [
        (lambda wide: cv2.resize(wide[:128, :128], (200, 200)) // 2 + 30, True),
        (lambda wide: wide[:128, 64:192], True),
        (lambda wide: wide[128:, 128:], False),
    ],
)
def test_near_duplicates_across_splits_are_reported(tmp_path, caplog, change, warned):
    wide, black = texture(0, 256), np.zeros((64, 64, 3), np.uint8)
    train = [example(tmp_path / "a.png", wide[:128, :128]), example(tmp_path / "night.png", black)]
    warn_of_leaks(train, [example(tmp_path / "b.jpg", change(wide)), example(tmp_path / "cap.png", black)])
    assert ("1 of 2 val pictures" in caplog.text, bool(caplog.text)) == (warned, warned)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(200, 500), st.integers(40, 400), st.integers(0, 10**6))
def test_tiles_show_every_fruit_where_their_labels_say(tmp_path_factory, width, height, seed):
    folder, image = tmp_path_factory.mktemp("tiles"), np.zeros((height, width, 3), np.uint8)
    corners = np.random.default_rng(seed).integers(0, (width - 20, height - 20), (6, 2))
    for x, y in corners:
        image[y : y + 20, x : x + 20] = 255
    photograph = example(folder / "a.png", image, np.hstack([corners, corners + 20]) / ((width, height) * 2))
    tiles = tiled([photograph], 96, (8, 64), folder / "tiles")
    assert len(tiles) == tile_count([photograph], 96, (8, 64)) > 1
    assert sum(len(tile.boxes) for tile in tiles) >= 6
    for tile in tiles:
        pixels = read_image(tile.path)
        assert max(pixels.shape) == 96
        for x1, y1, x2, y2 in (tile.boxes * (pixels.shape[1::-1] * 2)).round().astype(int):
            assert pixels[y1:y2, x1:x2].mean() > 240


def test_a_large_photograph_of_large_fruit_stays_whole(tmp_path):
    photograph = example(tmp_path / "a.png", texture(0, 400), [(0.1, 0.1, 0.4, 0.4)])
    assert tiled([photograph], 96, (8, 64), tmp_path / "tiles")[0] is photograph
