"""Connect a running daemon to ROS 2: poses in; detections, targets, markers and diagnostics out.

Source your ROS 2 installation first. If the daemon has a token, set WALNUT_TOKEN.
"""

import argparse
import os

from walnut_edge.errors import WalnutError

MAX_AGE_LIMIT_MS = 60_000  # the most that the API takes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="the daemon (default: %(default)s)")
    parser.add_argument(
        "--base-frame", metavar="NAME", help="the frame of poses and targets (default: the first pose's)"
    )
    parser.add_argument(
        "--camera-frame",
        default="camera_optical_frame",
        metavar="NAME",
        help="the frame of detections (default: %(default)s)",
    )
    parser.add_argument(
        "--max-age-ms", type=float, default=500, metavar="MS", help="publish nothing older (default: 500)"
    )
    parser.add_argument("--allow-not-live", action="store_true", help="also publish the demo or a recording")
    parser.add_argument(
        "--ros-args", nargs=argparse.REMAINDER, default=[], help="remappings and parameters; give it last"
    )


def run(args: argparse.Namespace) -> int:
    from walnut_edge.client import Client

    if not 0 < args.max_age_ms <= MAX_AGE_LIMIT_MS:
        raise WalnutError(f"--max-age-ms must be above 0 and at most {MAX_AGE_LIMIT_MS}")
    if not args.url.lower().startswith(("http://", "https://")) or "@" in args.url:
        raise WalnutError("--url must begin with http:// or https://, and a token goes in WALNUT_TOKEN")
    try:
        from walnut_edge.ros2.node import NodeSettings, run_node
    except ImportError as error:
        raise WalnutError(
            f"cannot import ROS 2 ({error}): source its setup.bash, and use the Python that it was built for"
        ) from error
    client = Client(args.url, os.environ.get("WALNUT_TOKEN"), allow_not_live=args.allow_not_live)
    run_node(
        client, NodeSettings(args.url, args.base_frame, args.camera_frame, args.max_age_ms), args.ros_args
    )
    return 0
