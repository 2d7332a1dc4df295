import cv2
import numpy as np
import pytest
from PIL import Image

from walnut_edge import Detector
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import ImageError, read_image
from walnut_edge.images.overlapped import read_image_while


@pytest.fixture(scope="module")
def picture():
    rgb = cv2.resize(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8), (1500, 2000))
    rgb[600:900] = 0  # Black rows look as if they were still to come.
    return Image.fromarray(rgb)


def copy_in_bands(bgr, wait_for_rows):
    bands = []
    for top in range(0, len(bgr), 50):
        wait_for_rows(top + 50)
        bands.append(bgr[top : top + 50].copy())
    return np.vstack(bands)


@pytest.mark.parametrize("kind", ["plain", "progressive", "full colour", "turned", "grey", "padded", "bmp"])
def test_rows_that_were_waited_for_are_final(picture, tmp_path, kind):
    path, exif = tmp_path / ("a.bmp" if kind == "bmp" else "a.jpg"), Image.Exif()
    exif[274] = 6 if kind == "turned" else 1
    options = {"progressive": kind == "progressive", "subsampling": 0 if kind == "full colour" else 2}
    (picture.convert("L") if kind == "grey" else picture).save(path, exif=exif, **options)
    if kind == "padded":
        path.write_bytes(path.read_bytes()[:-2] + bytes(100) + b"\xff\xd9")
    bgr, copied = read_image_while(path, copy_in_bands)
    np.testing.assert_array_equal(bgr, read_image(path))
    np.testing.assert_array_equal(copied, bgr)


def test_a_file_is_scanned_as_its_picture_is_and_a_damaged_one_is_refused(picture, tmp_path):
    picture.save(path := tmp_path / "a.jpg")
    scanner = Scanner(Detector("gdad-fast", 1), threshold=0.01, workers=2)
    found = scanner.scan_file(path)[1].found
    assert len(found)
    np.testing.assert_array_equal(found.boxes, scanner.scan(read_image(path)).found.boxes)

    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + b"\xff\xd9")
    with pytest.raises(ImageError, match=r"a\.jpg: truncated or damaged"):
        scanner.scan_file(path)
    with pytest.raises(ImageError, match="No such file"):
        scanner.scan_file(tmp_path / "none.jpg")
