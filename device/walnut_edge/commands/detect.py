"""Find walnuts in pictures.

Prints one line per picture, in order. A file that cannot be read gets one line on stderr,
the rest go on, and the exit status is 1.
"""

import argparse
from contextlib import closing
from pathlib import Path

from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.errors import WalnutError, complain


def add_scan_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="pictures, or folders of them")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a shipped name or a file (default: %(default)s)"
    )
    parser.add_argument(
        "--threshold", type=float, help="the lowest score kept, 0 to 1 (default: the model's)"
    )
    parser.add_argument(
        "--scale", type=float, help="look at pictures this many times their size (default: found for each)"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scan_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object per picture")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write marked pictures here")
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="DIR",
        help="write the boxes here as labels, to correct in a labelling tool",
    )
    parser.add_argument(
        "--format", choices=("voc", "yolo", "coco", "label-studio"), help="of those labels (default: voc)"
    )


def run(args: argparse.Namespace) -> int:
    from walnut_edge import images
    from walnut_edge.common import parallel
    from walnut_edge.detect import results
    from walnut_edge.detect.detector import Detector
    from walnut_edge.detect.scale import Scanner
    from walnut_edge.imaging import draw
    from walnut_edge.labels.prelabels import Prelabels
    from walnut_edge.pipeline.photo import analyse_photo_file

    if args.format and not args.labels:
        raise WalnutError("--format needs --labels DIR")
    paths = images.find_images(args.paths)
    workers, tile_workers = parallel.share_cores(len(paths))
    detector = Detector(args.model, threads=1)
    scanner = Scanner(detector, args.threshold, args.scale, tile_workers)
    marked = images.marked_paths(paths, args.out) if args.out else {}
    labels = (
        Prelabels(paths, args.paths, args.labels, args.format or "voc", detector.info)
        if args.labels
        else None
    )
    for folder in filter(None, (args.out, args.labels)):
        folder.mkdir(parents=True, exist_ok=True)

    def process(path: Path) -> str:
        bgr, photo = analyse_photo_file(scanner, path)
        name, found, blind = results.printable(path), photo.found, photo.blind
        if marked:
            draw.save_jpeg(marked[path], draw.mark(bgr, found))
        # A blind picture gets no label file, which would record the fruit that was missed as absent.
        if labels and not blind:
            labels.add(path, bgr.shape, found)
        if args.json:
            return results.encode({"path": name, **photo.json_fields(), "blind": blind}).decode()
        return f"{name}: {len(found)} found{results.caveat(found.truncated, blind)}"

    status = 0
    with closing(parallel.in_order(process, paths, workers)) as lines:
        for line in lines:
            try:
                print(line.result(), flush=True)
            except WalnutError as error:
                complain(error)
                status = 1
    if labels:
        labels.finish()
        if labels.already_labelled:
            complain(f"kept the label files that {len(labels.already_labelled)} pictures already had")
    return status
