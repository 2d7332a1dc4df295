import cv2
import numpy as np
import pytest

from walnut_edge.capture.crop_tag import add_crop_tag
from walnut_edge.cli import main
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.checkerboard import find_corners
from walnut_edge.imaging.draw import encode_jpeg

K = np.array([[600, 0, 319.5], [0, 600, 179.5], [0, 0, 1]])
CROP = (0, 0, 4608, 2592)
TILTS = [(0.5, 0, 0), (-0.5, 0, 0.1), (0, 0.5, 0), (0, -0.5, -0.1), (0.4, 0.4, 0.2), (-0.3, 0.4, 0)]


def photograph(folder, tilts, crop=CROP, spread=65):
    squares = (np.indices((7, 10)).sum(axis=0) % 2 * 255).astype(np.uint8).repeat(30, 0).repeat(30, 1)
    centred = np.array([[1, 0, -150], [0, 1, -105], [0, 0, 1]])
    for tilt in tilts:
        number = len(list(folder.glob("*.jpg")))
        pose = np.column_stack(
            [cv2.Rodrigues(np.array(tilt, float))[0][:, :2], [spread * (number % 5 - 2), 0, 620]]
        )
        image = cv2.warpPerspective(squares, K @ pose @ centred, (640, 360), borderValue=255)
        (folder / f"{number}.jpg").write_bytes(add_crop_tag(encode_jpeg(cv2.merge([image] * 3)), crop))


@pytest.fixture
def calibrate(tmp_path, capsys):
    def run(*options):
        status = main(["calibrate", str(tmp_path), "--out", str(tmp_path / "camera.yaml"), *options])
        return status, capsys.readouterr().err

    return run


def test_a_known_lens_is_recovered_with_its_crop(tmp_path, calibrate):
    photograph(tmp_path, TILTS)
    assert calibrate() == (0, "")
    calibration = Calibration.read(tmp_path / "camera.yaml")
    assert calibration.camera_matrix.data == pytest.approx(K.ravel(), rel=0.02)
    assert calibration.sensor_crop_px == CROP
    area = np.array(calibration.covered_area_px)
    assert (area.min(axis=0) > (40, 60)).all() and (area.max(axis=0) < (600, 300)).all()
    assert "--force" in calibrate()[1]


@pytest.mark.parametrize(("tilts", "words"), [(TILTS[:2], "at least 5"), ([(0, 0, 0)] * 5, "tilt it")])
def test_too_little_to_go_on_is_refused(tmp_path, calibrate, tilts, words):
    photograph(tmp_path, tilts)
    status, complaint = calibrate()
    assert status == 1 and words in complaint
    assert not (tmp_path / "camera.yaml").exists()


def test_boards_that_stay_in_the_middle_are_refused(tmp_path, calibrate):
    photograph(tmp_path, TILTS, spread=10)
    assert "in each corner" in calibrate()[1]
    assert not (tmp_path / "camera.yaml").exists()


def test_pictures_of_different_crops_are_refused(tmp_path, calibrate):
    photograph(tmp_path, TILTS[:1])
    photograph(tmp_path, TILTS[1:2], crop=(768, 432, 3072, 1728))
    assert "sensor crop" in calibrate()[1]


def test_corners_of_a_large_picture_are_in_its_own_pixels():
    image = np.full((2592, 4608, 3), 255, np.uint8)
    image[500:1900, 1000:3000] = (
        (np.indices((7, 10)).sum(axis=0) % 2 * 255).repeat(200, 0).repeat(200, 1)[..., None]
    )
    found = find_corners(image, (9, 6))
    assert [*found.min(0), *found.max(0)] == pytest.approx([1199.5, 699.5, 2799.5, 1699.5], abs=0.5)
