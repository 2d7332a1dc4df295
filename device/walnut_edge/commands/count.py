"""Count the visible walnuts in photographs and videos, each nut once, and write totals and a report.

A second run into the same folder detects nothing again, so add areas, hand counts or an earlier date to a
finished count by repeating its command. Results that a run would lose are moved to earlier/.
A file that cannot be counted is named on stderr, the rest go on, and the exit status is 1.
"""

import argparse
from pathlib import Path

from walnut_edge.commands.detect import add_scan_arguments
from walnut_edge.errors import WalnutError, complain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="write the results here")
    totals = parser.add_argument_group("totals and yield")
    totals.add_argument(
        "--areas",
        type=Path,
        action="append",
        default=[],
        metavar="GEOJSON",
        help="give a total for each tree, row or block in this file; may be repeated",
    )
    totals.add_argument(
        "--radius-m",
        type=float,
        default=5,
        metavar="M",
        help="how far from a tree's point or a row's line its nuts can hang (default: %(default)s)",
    )
    totals.add_argument(
        "--distinct",
        choices=("folders", "files"),
        help="each folder, or each file, shows different nuts: add them up even if they cannot be related",
    )
    totals.add_argument(
        "--hand-counts",
        type=Path,
        metavar="TABLE",
        help="estimate yield from a few trees counted by hand: a CSV or .xlsx with columns tree and nuts",
    )
    totals.add_argument("--nut-mass-g", type=float, metavar="G", help="one nut's mass, for a yield in kg")
    totals.add_argument(
        "--compare", type=Path, metavar="EARLIER_DIR", help="give the change since another date's count"
    )


def run(args: argparse.Namespace) -> int:
    from walnut_edge import images
    from walnut_edge.common import parallel
    from walnut_edge.detect.detector import Detector
    from walnut_edge.detect.results import printable
    from walnut_edge.detect.scale import Scanner
    from walnut_edge.survey.count_folder import REPORT, TOTALS, CountFolder
    from walnut_edge.survey.counter import PhotoCounter
    from walnut_edge.survey.results import read_request
    from walnut_edge.survey.run import count_into
    from walnut_edge.survey.summary import terminal_summary

    paths = images.find_images(args.paths, videos=True)
    if not any(map(Path.exists, paths)):  # A mistyped folder must not empty an earlier run's report.
        raise WalnutError(f"{paths[0]}: No such file or directory")
    if args.compare and args.compare.resolve() in (args.out.resolve(), (args.out / TOTALS).resolve()):
        raise WalnutError("--compare names this run's own --out: give each date a folder of its own")
    workers, tile_workers = parallel.share_cores(len(paths))
    detector = Detector(args.model, threads=1)
    scanner = Scanner(detector, args.threshold, args.scale, tile_workers)
    counter = PhotoCounter(scanner, detector.path, paths, args.out)
    request = read_request(
        counter.paths,
        area_files=args.areas,
        radius_m=args.radius_m,
        hand_counts=args.hand_counts,
        nut_mass_g=args.nut_mass_g,
        compare=args.compare,
        distinct=args.distinct,
    )
    results = count_into(CountFolder(args.out), counter, scanner, workers, request)
    for fault in results.faults:
        complain(fault)
    print(terminal_summary(results), f"See {printable(args.out / REPORT)}", sep="\n")
    return 1 if results.counts.failures or results.faults else 0
