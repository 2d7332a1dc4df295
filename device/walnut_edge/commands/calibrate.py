"""Calibrate a camera from pictures of a checkerboard.

Use ten or more frames saved from the technician's page, with the board tilted differently in each
and reaching every corner of the picture: no range is given where the board has not been.
The result is a ROS camera_info file, with the lens model that fits best: plain, wide or fisheye.
"""

import argparse
import re
from pathlib import Path

from walnut_edge.common.files import write_whole
from walnut_edge.errors import WalnutError, complain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="pictures, or folders of them")
    parser.add_argument(
        "--corners",
        type=_corners,
        default="9x6",
        help="inner corners, where four squares meet (default: 9x6)",
    )
    parser.add_argument(
        "--out", type=Path, default="camera.yaml", metavar="FILE", help="default: camera.yaml"
    )
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def run(args: argparse.Namespace) -> int:
    from walnut_edge.capture.crop_tag import read_crop_tag
    from walnut_edge.geometry.checkerboard import calibrate_camera, find_corners
    from walnut_edge.images import find_images, read_image

    if args.out.exists() and not args.force:
        raise WalnutError(f"{args.out} exists: give --force to replace it")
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
    write_whole(args.out, solution.calibration.to_yaml().encode(), service_mode=0o644)
    focal_px, model = solution.calibration.camera_matrix.data[0], solution.calibration.distortion_model
    print(f"{args.out}: focal length {focal_px:.1f} px, error {solution.error_px:.2f} px, {len(views)} views")
    print(
        f"The lens model is {model}. Ranges are given in the {solution.covered_share:.0%} of the picture "
        "that the boards covered."
    )
    return 0


def _corners(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d\d?)x(\d\d?)", text)
    if not match or min(map(int, match.groups())) < 3:
        raise argparse.ArgumentTypeError("give columns and rows, each from 3 to 99, as in 9x6")
    return int(match[1]), int(match[2])
