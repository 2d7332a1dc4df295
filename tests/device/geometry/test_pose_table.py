from pathlib import Path

import numpy as np
import pytest

from walnut_edge.errors import WalnutError
from walnut_edge.geometry.pose_table import pair_pictures, read_poses

# A roll of 90 degrees and then a yaw of 90, about the base's axes.
ROTATION = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
HEADER, VALUES = "image,x,y,z,qx,qy,qz,qw", "0.4,-0.1,0.25,0.5,0.5,0.5,0.5"


@pytest.fixture
def read(tmp_path):
    def run(*lines):
        (tmp_path / "poses.csv").write_text("\n".join(lines))
        return read_poses(tmp_path / "poses.csv")

    return run


@pytest.mark.parametrize(
    "lines",
    [
        (HEADER, f"a.jpg,{VALUES}"),
        ("Arm 2", "", "X [mm];Y [mm];Z [mm];Roll;Pitch;Yaw", "400;-100;250,0;90°;0;90"),
        ("x_m\ty_m\tz_m\troll\tpitch\tyaw", "0.4\t-0.1\t0.25\t1.5708\t0\t1.5708"),
        ("tx,ty,tz,yaw_deg,pitch_deg,roll_deg", "0.4,-0.1,0.25,90,0,90"),
        ("x,y,z,rx,ry,rz", "0.4,-0.1,0.25,1.2092,1.2092,1.2092"),
        ("position.x,position.y,position.z,q_w,q_x,q_y,q_z", "0.4,-0.1,0.25,-0.5,-0.5,-0.5,-0.5"),
    ],
)
def test_each_way_of_writing_a_pose_gives_the_same_one(read, lines):
    [row] = read(*lines)
    np.testing.assert_allclose(row.flange.translation_m, (0.4, -0.1, 0.25))
    np.testing.assert_allclose(row.flange.rotation, ROTATION, atol=1e-4)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ((HEADER, "a,400,-100,250,0,0,0,1"), r"poses.csv:2: .* x_mm"),
        (("x_mm,y_mm,z_mm,qx,qy,qz,qw", VALUES), "if these are metres"),
        ((HEADER, "a,0.4,0,0,0,0,0.5,0.5"), "length is 0.707"),
        ((HEADER, f"a,{VALUES}", "b,0.4,,0,0,0,0,1"), r"poses.csv:3: y_m is empty"),
        (("x,y,z,rx,ry,rz", "0.4,0,0,90,0,90"), "roll_deg"),
        (("x,y,z,q1,q2,q3,q4", VALUES), "qx, qy, qz and qw"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(read, lines, words):
    with pytest.raises(WalnutError, match=words):
        read(*lines)


def test_pictures_are_paired_by_name_or_else_in_numerical_order(read):
    pictures = [Path("f/10.jpg"), Path("f/2.jpg"), Path("f/Left.JPG")]
    named = read(HEADER, rf"C:\arm\left.jpg,{VALUES}", f"002,{VALUES}")
    assert pair_pictures(named, pictures) == {pictures[1]: named[1].flange, pictures[2]: named[0].flange}
    unnamed = read(HEADER.removeprefix("image,"), *[VALUES] * 3)
    assert list(pair_pictures(unnamed, pictures)) == [pictures[1], pictures[0], pictures[2]]
    for rows, words in [
        (unnamed[:2], "2 poses and 3 pictures"),
        (named * 2, "already has a pose"),
        (read(HEADER, f"3.jpg,{VALUES}"), "no picture is named '3.jpg'"),
    ]:
        with pytest.raises(WalnutError, match=words):
            pair_pictures(rows, pictures)
