"""Count the visible walnuts in photographs, and write a table, a map and a report.

A second run into the same folder resumes, and moves results that it would lose to earlier/.
A file that cannot be counted is named on stderr, the rest go on, and the exit status is 1.
"""

import argparse
from pathlib import Path

from walnut_edge.commands.detect import add_scan_arguments
from walnut_edge.errors import WalnutError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="write the results here")


def run(args: argparse.Namespace) -> int:
    from walnut_edge import images
    from walnut_edge.common import parallel
    from walnut_edge.detect.detector import Detector
    from walnut_edge.detect.results import printable
    from walnut_edge.detect.scale import Scanner
    from walnut_edge.survey.count_folder import REPORT, CountFolder
    from walnut_edge.survey.counter import PhotoCounter
    from walnut_edge.survey.report import summary
    from walnut_edge.survey.run import count_into

    paths = images.find_images(args.paths, videos=True)
    if not any(map(Path.exists, paths)):  # A mistyped folder must not empty an earlier run's report.
        raise WalnutError(f"{paths[0]}: No such file or directory")
    workers, tile_workers = parallel.share_cores(len(paths))
    detector = Detector(args.model, threads=1)
    scanner = Scanner(detector, args.threshold, args.scale, tile_workers)
    counter = PhotoCounter(scanner, detector.path, paths, args.out)
    counted, failed = count_into(CountFolder(args.out), counter, scanner, workers)
    print(summary(counted, failed), f"See {printable(args.out / REPORT)}")
    return 1 if failed else 0
