"""Reads a table of flange poses, as arms and people save it, and pairs its rows with pictures."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from walnut_edge.common.spreadsheet import Column, TableRow, read_table, tidy
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.settings import MAX_REACH_M
from walnut_edge.geometry.transform import Floats, Transform

# No flange stays this near to its base's origin, but metres that are read as millimetres do.
MIN_REACH_M = 0.005
MAX_RADIANS = 2 * math.pi + 0.01


def _axes(name: str, *aliases: str, axes: Sequence[str] = "xyz", unit: str = "") -> tuple[Column, ...]:
    """Makes a column for each axis, from patterns in which {} stands for it."""
    return tuple(
        Column(
            name.format(axis), "number", tuple(each.format(axis) for each in aliases), unit, required=False
        )
        for axis in axes
    )


_POSITION_NAMES = ("{}", "t{}", "p{}", "pos_{}", "position_{}", "translation_{}", "pose.position.{}")
_ANGLES = ("roll", "pitch", "yaw")
IMAGE = Column(
    "image", "text", ("picture", "photo", "frame", "file", "file_name", "image_name", "img"), required=False
)
METRES = _axes("{}_m", *_POSITION_NAMES, *(f"{name}_m" for name in _POSITION_NAMES), unit="m")
MILLIMETRES = _axes("{}_mm", *(f"{name}_mm" for name in _POSITION_NAMES), unit="mm")
QUATERNION = _axes("q{}", "quat_{}", "rotation_{}", "orientation_{}", "pose.orientation.{}", axes="xyzw")
ROTATION_VECTOR = _axes("r{}", "r{}_rad", unit="rad")
DEGREES = _axes("{}_deg", "{}_degrees", axes=_ANGLES, unit="deg")
RADIANS = _axes("{}_rad", "{}_radians", axes=_ANGLES, unit="rad")
BARE_ANGLES = _axes("{}", axes=_ANGLES, unit="\N{DEGREE SIGN}")
POSITIONS = (METRES, MILLIMETRES)
ROTATIONS = (QUATERNION, ROTATION_VECTOR, DEGREES, RADIANS, BARE_ANGLES)


@dataclass(frozen=True)
class PoseRow:
    place: str  # FILE:LINE
    image: str | None
    flange: Transform


def read_poses(path: Path) -> list[PoseRow]:
    """Reads the flange's poses in the base frame. A fault raises `WalnutError`."""
    rows = read_table(path, [IMAGE, *(column for group in (*POSITIONS, *ROTATIONS) for column in group)])
    positions_m, rotations = _read_positions_m(path, rows), _read_rotations(path, rows)
    return [
        PoseRow(row.place, row.texts.get(IMAGE.name), Transform(rotation, position_m))
        for row, rotation, position_m in zip(rows, rotations, positions_m, strict=True)
    ]


def pair_pictures(rows: Sequence[PoseRow], pictures: Sequence[Path]) -> dict[Path, Transform]:
    """Gives pictures their poses, by name or else in order. A picture that no row names is left out."""
    pictures = sorted(pictures, key=lambda path: _natural_key(str(path)))
    if not any(row.image for row in rows):
        if len(rows) != len(pictures):
            raise WalnutError(
                f"there are {len(rows)} poses and {len(pictures)} pictures: "
                "add an image column, to say which picture each pose is for"
            )
        return {picture: row.flange for picture, row in zip(pictures, rows, strict=True)}
    by_name: dict[tuple[str | int, ...], list[Path]] = {}
    for picture in pictures:
        for name in picture.name, picture.stem:
            by_name.setdefault(_natural_key(name), []).append(picture)
    poses = {}
    for row in rows:
        # A Windows path splits at either kind of slash.
        named = by_name.get(_natural_key(PureWindowsPath(row.image or "").name), [])
        if len(named) != 1:
            which = f"both {named[0]} and {named[1]} are" if named else "no picture is"
            raise WalnutError(f"{row.place}: {which} named '{row.image or ''}': mend the row, or delete it")
        if named[0] in poses:
            raise WalnutError(f"{row.place}: {row.image} already has a pose in an earlier row")
        poses[named[0]] = row.flange
    return {picture: poses[picture] for picture in pictures if picture in poses}


def _natural_key(name: str) -> tuple[str | int, ...]:
    """Makes names compare without regard to case, and with runs of digits as numbers."""
    parts = re.split(r"(\d{1,18})", tidy(name).casefold())
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))


def _read_group(
    path: Path, rows: Sequence[TableRow], groups: Sequence[tuple[Column, ...]], wanted: str
) -> tuple[tuple[Column, ...], Floats]:
    """Returns the first group of columns that the table has, and its numbers."""
    present = {name for row in rows for name in row.numbers}
    group = next((each for each in groups if all(column.name in present for column in each)), None)
    if group is None:
        raise WalnutError(f"{path}: the header needs the columns {wanted}")
    for row in rows:
        if empty := [column.name for column in group if column.name not in row.numbers]:
            raise WalnutError(f"{row.place}: {empty[0]} is empty: fill it in, or delete the row")
    return group, np.array([[row.numbers[column.name] for column in group] for row in rows])


def _read_positions_m(path: Path, rows: Sequence[TableRow]) -> Floats:
    group, positions = _read_group(path, rows, POSITIONS, "x_m, y_m and z_m, or x_mm, y_mm and z_mm")
    positions_m = positions / 1000 if group is MILLIMETRES else positions
    reaches_m = np.abs(positions_m).max(axis=1)
    if reaches_m.max() > MAX_REACH_M:
        raise WalnutError(
            f"{rows[reaches_m.argmax()].place}: the flange is {reaches_m.max():g} m from the base: "
            "if these are millimetres, name the columns x_mm, y_mm and z_mm"
        )
    if group is MILLIMETRES and reaches_m.max() < MIN_REACH_M:
        raise WalnutError(
            f"{path}: the flange is always within {1000 * MIN_REACH_M:g} mm of the base: "
            "if these are metres, name the columns x_m, y_m and z_m"
        )
    return positions_m


def _read_rotations(path: Path, rows: Sequence[TableRow]) -> list[Floats]:
    wanted = "qx, qy, qz and qw; or roll, pitch and yaw; or rx, ry and rz for a rotation vector"
    group, values = _read_group(path, rows, ROTATIONS, wanted)
    if group is QUATERNION:
        for row, length in zip(rows, np.linalg.norm(values, axis=1), strict=True):
            if abs(length - 1) > 0.01:
                raise WalnutError(f"{row.place}: the quaternion's length is {length:.3g}, and must be 1")
        return [Transform.from_xyzw((0, 0, 0), each).rotation for each in values]
    # A calibration needs turns of more than 2 pi degrees, so the size of the angles tells their unit.
    in_degrees = np.abs(values).max() > MAX_RADIANS
    if in_degrees and group in (ROTATION_VECTOR, RADIANS):
        raise WalnutError(
            f"{path}: {', '.join(column.name for column in group)} are too large for radians: if they are "
            "degrees about the base's x, y and z, in that order, name them roll_deg, pitch_deg and yaw_deg"
        )
    if group is ROTATION_VECTOR:
        return [_rotation(each) for each in values]
    angles_rad = np.radians(values) if in_degrees or group is DEGREES else values
    return [_rotation((0, 0, z)) @ _rotation((0, y, 0)) @ _rotation((x, 0, 0)) for x, y, z in angles_rad]


def _rotation(vector_rad: Floats | tuple[float, float, float]) -> Floats:
    return Transform.from_rotation_vector((0, 0, 0), vector_rad).rotation
