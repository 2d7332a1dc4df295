"""Check a model's labels on a local page, the most doubtful tiles first.

Each change is saved at once, beside its picture, where `walnut adapt` and `walnut eval` read it.
To listen beyond loopback, set WALNUT_TOKEN or give a config file that has a `token`.
"""

import argparse
import logging
import os
import shlex
from pathlib import Path

DEFAULT_PORT = 8010  # beside the daemon's, so that both can run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="pictures, with or without labels")
    parser.add_argument("--model", metavar="NAME|FILE", help="proposes boxes where no model has yet")
    parser.add_argument(
        "--format", choices=("yolo", "voc", "coco", "labelme"), help="of its labels, if it has several"
    )
    parser.add_argument("--host", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="default: %(default)s")
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="the daemon's, for its host, token and model"
    )


def run(args: argparse.Namespace) -> int:
    from walnut_edge.api.config import load_config
    from walnut_edge.detect.results import printable
    from walnut_edge.review.server import review

    logging.basicConfig(format="walnut: %(message)s")
    token = os.environ.get("WALNUT_TOKEN") or None
    config = load_config(args.config, token=token, model=args.model, host=args.host, port=args.port)
    if checked := review(args.folder, args.format, config):
        folder = shlex.quote(printable(args.folder))
        print(f"\nTiles checked: {checked}. To teach them to a model: walnut adapt --data {folder}")
    return 0
