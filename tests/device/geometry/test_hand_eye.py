import tomllib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.cli import main
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.checkerboard import board_corners
from walnut_edge.geometry.hand_eye import Board, calibrate_hand_eye, locate_board
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.geometry.transform import Transform
from walnut_edge.synthetic.board import orbit_board, render_board
from walnut_edge.synthetic.canopy import look_at
from walnut_edge.synthetic.patches import PinholeCamera

pose = Transform.from_rotation_vector
BOARD, CALIBRATION = Board((9, 6), 0.02), Calibration.pinhole(640, 480, 600)
MOUNT, PLACE = pose((0.04, -0.06, 0.09), (0.2, -0.1, 1.5)), pose((0.6, 0.1, 0.2), (2, 1, -0.5))


def orbit(count, seed=0, **ranges):
    rng = np.random.default_rng(seed)
    return [orbit_board(rng, **{"tilt_deg": 40} | ranges) for _ in range(count)]


def flanges_for(cameras, mount=MOUNT, noise=1.0, seed=0):
    errors = noise * np.random.default_rng(seed).normal(0, [[0.001], [np.radians(0.2)]], (len(cameras), 2, 3))
    placed = (PLACE @ Transform(each[:3, :3], each[:3, 3]) @ mount.inverse() for each in cameras)
    return [flange @ pose(*error) for flange, error in zip(placed, errors, strict=True)]


def views_for(cameras, project, board=BOARD, calibration=CALIBRATION):
    """Projects the corners, and numbers them from a random corner of the board, as a detector may."""
    rng, lens, views = np.random.default_rng(0), Lens(calibration), []
    squares = board_corners(board.corners).astype(float)
    for camera in cameras:
        points_m = ((squares - squares.mean(axis=0)) * board.square_m - camera[:3, 3]) @ camera[:3, :3]
        grid = project(points_m, calibration).reshape(*board.corners[::-1], 2)
        grid = np.rot90(grid, rng.integers(board.symmetry) * 4 // board.symmetry)[:: rng.choice((1, -1))]
        views.append(locate_board(rng.normal(grid.reshape(-1, 2), 0.1).astype(np.float32), board, lens))
    return views


def assert_near(found, mount, mm=2, deg=0.3):
    error = mount.inverse() @ found
    assert np.linalg.norm(error.translation_m) < mm / 1000
    assert np.linalg.norm(error.rotation_vector_rad) < np.radians(deg)


@settings(deadline=None, derandomize=True, max_examples=4)
@given(st.tuples(*[st.floats(-0.2, 0.2)] * 3), st.tuples(*[st.floats(-3, 3)] * 3), st.integers(0, 99))
def test_exact_poses_give_any_mount(project, translation_m, rotation_rad, seed):
    cameras, mount = orbit(10, seed), pose(translation_m, rotation_rad)
    result = calibrate_hand_eye(flanges_for(cameras, mount, noise=0), views_for(cameras, project), BOARD)
    assert_near(result.fit.mount, mount, mm=0.7, deg=0.1)
    assert result.fit.used.all()


def test_a_square_board_through_a_fisheye(project, camera):
    cameras, board = orbit(20), Board((7, 7), 0.04)
    views = views_for(cameras, project, board, camera(300, "equidistant", 0.02, -0.01, 0, 0))
    assert_near(calibrate_hand_eye(flanges_for(cameras), views, board).fit.mount, MOUNT)


def test_mismatched_pairs_are_left_out(project):
    cameras = orbit(24)
    flanges = flanges_for(cameras)
    flanges[3], flanges[4] = flanges[4], flanges[3]
    flanges[9] = pose((0, 0.02, 0), (0, 0, 0)) @ flanges[9]
    result = calibrate_hand_eye(flanges, views_for(cameras, project), BOARD)
    assert np.flatnonzero(~result.fit.used).tolist() == [3, 4, 9]
    assert_near(result.fit.mount, MOUNT)


def each(change):
    return lambda flanges: [change(flange) for flange in flanges]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (each(Transform.inverse), "--invert-poses"),
        (each(lambda f: Transform.from_xyzw(f.translation_m, np.roll(f.rotation_xyzw, 1))), "w first"),
        (each(lambda f: Transform.from_xyzw(f.translation_m, np.roll(f.rotation_xyzw, -1))), "w last"),
        (each(lambda f: Transform(f.rotation, 10 * f.translation_m)), "unit of the positions"),
        (each(lambda f: Transform(f.rotation, 0.96 * f.translation_m)), r"squares 19\.\d+ mm, not 20"),
        (lambda flanges: flanges[1:] + flanges[:1], "a row or a picture missing"),
        (lambda flanges: flanges[::-1], "do not match the pictures"),
    ],
)
def test_a_mistake_in_the_poses_is_named(project, mistake, words):
    cameras = orbit(12)
    with pytest.raises(WalnutError, match=words):
        calibrate_hand_eye(mistake(flanges_for(cameras)), views_for(cameras, project), BOARD)


@pytest.mark.parametrize(
    ("cameras", "words"),
    [
        (orbit(5), "at least 6"),
        (orbit(12, tilt_deg=1, roll_deg=1), "hardly turns"),
        (orbit(12, tilt_deg=1), "one axis only, nearest its z"),
        ([look_at((x, 0, -0.4), (0, 0, 0), (0, -1, 0)) for x in np.linspace(-0.3, 0.3, 12)], "one axis only"),
        (orbit(7, tilt_deg=9, roll_deg=10), "unsure by"),
    ],
)
def test_motions_that_cannot_determine_the_mount_are_refused(project, cameras, words):
    with pytest.raises(WalnutError, match=words):
        calibrate_hand_eye(flanges_for(cameras), views_for(cameras, project), BOARD)


def test_the_command_writes_a_mount_that_the_config_takes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "camera.yaml").write_text(CALIBRATION.to_yaml())
    cameras, rng, lines = orbit(12), np.random.default_rng(0), ["File;X (mm);Y (mm);Z (mm);qw;qx;qy;qz"]
    for number, (camera, flange) in enumerate(zip(cameras, flanges_for(cameras, noise=0.5), strict=True)):
        image = render_board(rng, camera, PinholeCamera(640, 480, 600), BOARD.corners, BOARD.square_m)
        cv2.imwrite(f"{number}.jpg", image if number else np.full_like(image, 99))
        values = *(1000 * flange.translation_m), *np.roll(flange.rotation_xyzw, 1)
        lines.append(";".join([f"{number}.jpg", *(f"{value:.5f}".replace(".", ",") for value in values)]))
    (tmp_path / "poses.csv").write_text("\n".join(lines))

    assert main(["calibrate", ".", "--hand-eye"]) == 1
    assert "--square-mm" in capsys.readouterr().err
    assert main(["calibrate", ".", "--hand-eye", "--square-mm", "20"]) == 0
    assert "0.jpg: no whole board found" in capsys.readouterr().err
    config = tomllib.loads((tmp_path / "mount.toml").read_text())
    assert_near(LocateSettings.model_validate(config["locate"]).mount.transform, MOUNT)
