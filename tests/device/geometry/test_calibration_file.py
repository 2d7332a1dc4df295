import cv2
import numpy as np
import pytest

from walnut_edge.geometry.calibration import Calibration, CalibrationError

PINHOLE = Calibration.pinhole(1280, 720, 900)
WRITTEN_BY_0_4_0 = """camera_name: walnut
image_width: 640
image_height: 360
camera_matrix:
  rows: 3
  cols: 3
  data: [600.5, 0.0, 319.5, 0.0, 600.5, 179.5, 0.0, 0.0, 1.0]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.01, 0.02, 1.0e-05, 0.0, 0.0]
sensor_crop_px: [0, 0, 4608, 2592]
"""


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "camera.yaml").write_text(text)
        return Calibration.read(tmp_path / "camera.yaml")

    return run


def lens_file(count, keys):
    return f"""image_width: 640
image_height: 480
camera_matrix: {{rows: 3, cols: 3, data: [250, 0, 320, 0, 250, 240, 0, 0, 1]}}
distortion_coefficients: {{rows: 1, cols: {count}, data: {[0] * count}}}
{keys}"""


@pytest.mark.parametrize(
    ("count", "keys", "model"),
    [
        (4, "camera_model: fisheye", "equidistant"),
        (4, "distortion_model: fisheye", "equidistant"),
        (4, "fisheye_model: 1", "equidistant"),
        (4, "fisheye_model: 0", "plumb_bob"),
        (4, "camera_model: pinhole\ndistortion_model: equidistant", "equidistant"),
        (5, "", "plumb_bob"),
        (14, "", "rational_polynomial"),
        (14, "distortion_model: rational_polynomial", "rational_polynomial"),
    ],
)
def test_the_lens_model_is_read_in_each_tools_words(read, count, keys, model):
    assert read(lens_file(count, keys)).distortion_model == model


@pytest.mark.parametrize(
    ("count", "keys", "words"),
    [
        (4, "", "plain lens or a fisheye"),
        (4, "camera_model: pinhole", "plain lens or a fisheye"),
        (4, "camera_model: fisheye\ndistortion_model: plumb_bob", "different lens models"),
        (5, "camera_model: omni", "'omni' is not one of"),
        (5, "camera_model: fisheye", "needs 4 numbers"),
    ],
)
def test_a_lens_model_is_never_guessed(read, count, keys, words):
    with pytest.raises(CalibrationError, match=words):
        read(lens_file(count, keys))


@pytest.mark.parametrize("header", [None, "%YAML:1.0"])
@pytest.mark.parametrize("shape", [(5, 1), (1, 14), (8,)])
def test_opencvs_own_yaml_is_read(read, header, shape):
    distortion = np.linspace(1e-5, 0.01, np.prod(shape)).reshape(shape)
    storage = cv2.FileStorage(".yaml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("image_width", 1280)
    storage.write("image_height", 720)
    storage.write("camera_matrix", np.reshape(PINHOLE.camera_matrix.data, (3, 3)))
    storage.write("distortion_coefficients", distortion)
    own_header, body = storage.releaseAndGetString().split("\n", 1)
    calibration = read(f"{header or own_header}\n{body}")
    assert calibration.camera_matrix == PINHOLE.camera_matrix
    assert calibration.distortion_coefficients.data == pytest.approx(distortion.ravel())


def test_a_file_from_0_4_0_is_read_whole(read):
    assert read(WRITTEN_BY_0_4_0).to_yaml().startswith(WRITTEN_BY_0_4_0)


def test_a_calibration_for_another_view_is_refused():
    whole, middle = (0, 0, 4608, 2592), (768, 432, 3072, 1728)
    known = PINHOLE.model_copy(update={"sensor_crop_px": whole})
    known.check_view((640, 360), whole)
    PINHOLE.check_view((1280, 720), middle)
    for calibration, size_px, crop_px in [
        (known, (1280, 720), middle),
        (known, (640, 480), whole),
        (PINHOLE, (640, 360), whole),
    ]:
        with pytest.raises(CalibrationError, match="the calibration is for"):
            calibration.check_view(size_px, crop_px)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("image_width", "width", "image_width"),
        ("900.0", "0.0", "positive focal"),
        ("900.0", ".nan", "camera_matrix"),
        ("1.0]", "0.0]", "must have the form"),
        ("plumb_bob", "rational_polynomial", "needs 8 or 12 or 14 numbers"),
        ("camera_name: walnut", "covered_area_px: [[0, 0], [9, 9]]", "covered_area_px"),
        ("camera_name: walnut", "covered_area_px: [[5, 5], [5, 5], [5, 5]]", "covered_area_px"),
        ("[", "[[", "not YAML"),
    ],
)
def test_a_bad_calibration_file_names_its_fault(read, old, new, words):
    assert read(PINHOLE.to_yaml()) == PINHOLE
    with pytest.raises(CalibrationError, match=words):
        read(PINHOLE.to_yaml().replace(old, new))
