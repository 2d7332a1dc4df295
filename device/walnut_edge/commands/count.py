"""Count the visible walnuts in photographs, and write a table, a map and a report.

A second run into the same folder resumes. A file that cannot be counted is named on stderr,
the rest go on, and the exit status is 1.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from walnut_edge.commands.detect import add_scan_arguments
from walnut_edge.errors import WalnutError, complain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="write the results here")


def run(args: argparse.Namespace) -> int:
    from walnut_edge import images
    from walnut_edge.common import parallel
    from walnut_edge.common.files import write_whole
    from walnut_edge.detect import results
    from walnut_edge.detect.detector import Detector
    from walnut_edge.detect.scale import Scanner
    from walnut_edge.survey import report, tables
    from walnut_edge.survey.counter import PhotoCount, PhotoCounter, PhotoFailure

    paths = images.find_images(args.paths)
    if not any(map(Path.exists, paths)):  # A mistyped folder must not empty an earlier run's report.
        raise WalnutError(f"{paths[0]}: No such file or directory")
    tables.check_replaceable(args.out / "counts.csv")
    workers, tile_workers = parallel.share_cores(len(paths))
    detector = Detector(args.model, threads=1)
    scanner = Scanner(detector, args.threshold, args.scale, tile_workers)
    counter = PhotoCounter(scanner, detector.path, paths, args.out)
    args.out.mkdir(parents=True, exist_ok=True)

    rows: list[PhotoCount | PhotoFailure] = []
    with closing(parallel.in_order(counter.count, counter.photographs, workers)) as futures:
        for future in futures:
            rows.append(row := future.result())
            if isinstance(row, PhotoFailure):
                complain(f"{row.path}: {row.cause}")
            else:
                notes = " (already counted)" * row.reused + results.caveat(row.truncated, row.blind)
                print(
                    f"[{len(rows)}/{len(counter.photographs)}] {row.path}: {row.count}{notes}",
                    file=sys.stderr,
                )

    counted = [row for row in rows if isinstance(row, PhotoCount)]
    failed = [row for row in rows if isinstance(row, PhotoFailure)]
    write_whole(args.out / "counts.csv", tables.as_csv(rows))
    write_whole(args.out / "counts.geojson", tables.as_geojson(counted))
    report.write_report(args.out / "report.html", counted, failed, scanner)
    print(report.summary(counted, failed), f"See {results.printable(args.out / 'report.html')}")
    return 1 if failed else 0
