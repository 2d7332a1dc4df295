"""Calibrate a camera, or find its mount on an arm, from pictures of a checkerboard.

Use ten or more frames saved from the technician's page, with the board tilted differently in each
and reaching every corner of the picture: no range is given where the board has not been.
The result is a ROS camera_info file, with the lens model that fits best: plain, wide or fisheye.

For --hand-eye, fix the board and move the arm: about twenty pictures, with the flange tilted and rolled
differently in each, and a table of its poses. The result is the config file's [locate.mount].
"""

import argparse
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from walnut_edge.common.files import write_whole
from walnut_edge.errors import WalnutError, complain

PICTURES = 25
# A picking arm should have its mount to within these.
GOOD_MOUNT_M, GOOD_MOUNT_DEG = 0.003, 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="pictures, or folders of them")
    parser.add_argument(
        "--corners",
        type=_corners,
        default="9x6",
        help="inner corners, where four squares meet (default: 9x6)",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: camera.yaml, or mount.toml")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    add = parser.add_argument_group("hand-eye calibration").add_argument
    add("--hand-eye", action="store_true", help="find the camera's pose on the arm's flange")
    add("--square-mm", type=_square_mm, metavar="MM", help="the side of one square of the board; required")
    add(
        "--poses",
        type=Path,
        metavar="FILE",
        help="the flange's poses, as CSV or .xlsx (default: PATH/poses.csv)",
    )
    add("--calibration", type=Path, metavar="FILE", help="the lens's calibration (default: camera.yaml)")
    add("--invert-poses", action="store_true", help="the poses are inverted, or the board is on the arm")
    add("--collect", metavar="URL", help="first fill PATH from this daemon, each time that the arm rests")
    add(
        "--pictures",
        type=int,
        metavar="N",
        help=f"how many to collect (default: {PICTURES}); Ctrl-C ends sooner",
    )


def run(args: argparse.Namespace) -> int:
    for option in "square_mm", "poses", "calibration", "invert_poses", "collect", "pictures":
        if getattr(args, option) and not args.hand_eye:
            raise WalnutError(f"--{option.replace('_', '-')} needs --hand-eye")
    out = args.out or Path("mount.toml" if args.hand_eye else "camera.yaml")
    if out.exists() and not args.force:
        raise WalnutError(f"{out} exists: give --force to replace it")
    if args.hand_eye:
        _find_mount(args, out)
    else:
        _fit_lens(args, out)
    return 0


def _fit_lens(args: argparse.Namespace, out: Path) -> None:
    from walnut_edge.capture.crop_tag import read_crop_tag
    from walnut_edge.geometry.checkerboard import calibrate_camera, find_corners
    from walnut_edge.images import find_images, read_image

    paths, views, first = find_images(args.paths), [], None
    for path in paths:
        image = read_image(path)
        framing = (image.shape[1], image.shape[0]), read_crop_tag(path.read_bytes())
        first = first or framing
        if framing != first:
            raise WalnutError(f"{path} differs from {paths[0]} in size or sensor crop")
        if (corners := find_corners(image, args.corners)) is None:
            complain(f"{path}: no whole board found; skipped")
        else:
            views.append(corners)
    solution = calibrate_camera(views, args.corners, *framing)
    write_whole(out, solution.calibration.to_yaml().encode(), service_mode=0o644)
    focal_px, model = solution.calibration.camera_matrix.data[0], solution.calibration.distortion_model
    print(f"{out}: focal length {focal_px:.1f} px, error {solution.error_px:.2f} px, {len(views)} views")
    print(
        f"The lens model is {model}. Ranges are given in the {solution.covered_share:.0%} of the picture "
        "that the boards covered."
    )


def _find_mount(args: argparse.Namespace, out: Path) -> None:
    from walnut_edge.geometry.calibration import Calibration
    from walnut_edge.geometry.hand_eye import Board, calibrate_hand_eye, read_board
    from walnut_edge.geometry.lens import Lens
    from walnut_edge.geometry.pose_table import pair_pictures, read_poses
    from walnut_edge.images import find_images

    if not args.square_mm:
        raise WalnutError("--hand-eye needs --square-mm: measure across several squares, and divide")
    board = Board(args.corners, args.square_mm / 1000)
    lens = Lens(Calibration.read(args.calibration or Path("camera.yaml")))
    if args.collect:
        _collect(args, partial(read_board, board=board, lens=lens))
    pictures = find_images(args.paths)
    poses = pair_pictures(read_poses(args.poses or pictures[0].parent / "poses.csv"), pictures)
    for path in pictures:
        if path not in poses:
            complain(f"{path}: no row of the table names it; skipped")
    views = {}
    for path in poses:
        if isinstance(view := read_board(path, board, lens), str):
            complain(f"{path}: {view}; skipped")
        else:
            views[path] = view
    flanges = [poses[path].inverse() if args.invert_poses else poses[path] for path in views]
    result = calibrate_hand_eye(flanges, list(views.values()), board)
    fit = result.fit
    for path, used, miss_m, miss_rad in zip(views, fit.used, fit.misses_m, fit.misses_rad, strict=True):
        if not used:
            miss = f"{1000 * miss_m:.0f} mm and {math.degrees(miss_rad):.1f} degrees"
            complain(f"{path}: its pose is {miss} from where the picture was taken; skipped")
    table = result.to_toml()
    write_whole(out, table.encode(), service_mode=0o644)
    print(f"{out}: copy this table into the config file.\n\n{table}")
    miss = f"{1000 * result.miss_m:.1f} mm and {result.miss_deg:.2f} degrees"
    print(f"The median picture and its pose differ by {miss}.")
    if result.bound_m > GOOD_MOUNT_M or result.bound_deg > GOOD_MOUNT_DEG:
        print("For a surer mount, add pictures with the flange tilted and rolled further.")


def _collect(args: argparse.Namespace, read_board: Callable[[Path], object]) -> None:
    from walnut_edge.client import Client
    from walnut_edge.diagnostics.collect_pairs import collect_pairs

    if len(args.paths) > 1 or args.poses:
        raise WalnutError("--collect fills one folder, and writes its own table of poses there")
    client, wanted, boards = (
        Client(args.collect, os.environ.get("WALNUT_TOKEN")),
        args.pictures or PICTURES,
        0,
    )
    print("Move the arm from pose to pose, and rest for two seconds at each.", flush=True)
    with suppress(KeyboardInterrupt):
        for path in collect_pairs(client, args.paths[0] / "poses.csv"):
            fault = view if isinstance(view := read_board(path), str) else None
            boards += not fault
            print(f"{path}: {fault or f'{boards} of {wanted}'}", flush=True)
            if boards >= wanted:
                break


def _square_mm(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:[.,]\d+)?) ?(?:mm)?", text)
    if not match or not 2 <= (side_mm := float(match[1].replace(",", "."))) <= 500:
        raise argparse.ArgumentTypeError("give millimetres, from 2 to 500, as in 24.8")
    return side_mm


def _corners(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d\d?)x(\d\d?)", text)
    if not match or min(map(int, match.groups())) < 3:
        raise argparse.ArgumentTypeError("give columns and rows, each from 3 to 99, as in 9x6")
    return int(match[1]), int(match[2])
