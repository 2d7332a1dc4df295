"""Measure how fast the models run on this machine.

Times each stage of each model at each thread count, taking turns. Then it measures the live search
on 1080p and 4K frames, and capture to reply, cold start and memory in a private daemon.
Stop the service first, or it will share the CPU.
"""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from walnut_edge.detect.shipped import PI_MODELS
from walnut_edge.errors import WalnutError

if TYPE_CHECKING:
    from walnut_edge.bench.timing import Detect

SENSORS_PX = ((1920, 1080), (3840, 2160))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="PATH", help="pictures or folders (default: the demo canopy)")
    add(
        "--model",
        action="append",
        help=f"a shipped name or a file; may be repeated (default: {' and '.join(PI_MODELS)})",
    )
    add("--threads", type=_counts, metavar="N,N", help="thread counts (default: 1 to the cores, at most 4)")
    add(
        "--frames", type=_count, default=200, metavar="N", help="frames timed for each (default: %(default)s)"
    )
    add("--size", type=_size, metavar="WxH", help="stretch the pictures to this frame size first")
    add("--no-sensor", action="store_true", help="leave out the live search of large frames")
    add("--no-daemon", action="store_true", help="leave out capture to reply, cold start and memory")
    add("--json", type=_json, metavar="FILE", help="write every figure here: .json")
    add("--plot", type=_chart, metavar="FILE", help="write a chart here: .png, .svg or .pdf")


def run(args: argparse.Namespace, peers: "Mapping[str, Callable[[int], Detect]] | None" = None) -> int:
    """Runs the benchmark. `peers` maps the names of other detectors to functions of the thread count."""
    import cv2
    from pydantic_core import to_json

    from walnut_edge.bench.frames import load_frames
    from walnut_edge.bench.report import table
    from walnut_edge.bench.run import benchmark
    from walnut_edge.bench.timing import Subject
    from walnut_edge.capture.settings import PLAIN_WIDTH_PX
    from walnut_edge.detect.detector import Detector
    from walnut_edge.detect.runtime import default_threads
    from walnut_edge.images import find_images

    # Check the outputs and import matplotlib first, so that a mistake does not waste a long run.
    models = args.model or PI_MODELS
    if args.plot:
        from walnut_edge.bench.plot import save_plot
    for path in filter(None, (args.json, args.plot)):
        _check_output(path, [*find_images(args.paths), *map(Path, models)])
        path.parent.mkdir(parents=True, exist_ok=True)

    cv2.setNumThreads(1)  # as in the daemon
    named = {Path(model).stem: model for model in models}
    if len(named) < len(set(models)):
        named = {model: model for model in models}
    subjects = []
    for threads in args.threads or range(1, default_threads() + 1):
        subjects += [
            Subject(name, threads, Detector(model, threads).detect, model) for name, model in named.items()
        ]
        subjects += [Subject(name, threads, open_peer(threads)) for name, open_peer in (peers or {}).items()]

    sizes_px = [args.size] if args.size else SENSORS_PX
    sensors_px = [size for size in sizes_px if max(size) > PLAIN_WIDTH_PX and not args.no_sensor]
    frames = load_frames(args.paths, args.size)
    report = benchmark(subjects, frames, args.frames, not args.no_daemon, sensors_px)
    print(table(report))
    if args.json:
        args.json.write_bytes(to_json(report, indent=2) + b"\n")
    if args.plot:
        save_plot(report, args.plot)
    return 0


def _check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Refuses an output path that would overwrite an input or a photograph."""
    from PIL import Image

    if not path.exists():
        return
    if any(each.exists() and each.samefile(path) for each in inputs):
        raise WalnutError(f"{path} is an input and would be overwritten; choose another name")
    # In `--plot photos/*.png` the first photograph is the output, and so is not among the inputs.
    if path.suffix.lower() == ".png":
        with suppress(OSError, Image.DecompressionBombError), Image.open(path) as picture:
            if picture.info.get("Software", "").startswith("Matplotlib"):
                return
        raise WalnutError(f"{path} is not an earlier chart and would be overwritten; choose another name")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _counts(text: str) -> list[int]:
    return sorted(set(map(_count, text.split(","))))


def _size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"(\d+)x(\d+)", text)
    if not sides or not all(32 <= int(side) <= 4096 for side in sides.groups()):
        raise argparse.ArgumentTypeError(f"'{text}' is not like 1280x720, with sides from 32 to 4096")
    return int(sides[1]), int(sides[2])


def _json(text: str) -> Path:
    if Path(text).suffix.lower() != ".json":
        raise argparse.ArgumentTypeError(f"'{text}' does not end in .json")
    return Path(text)


def _chart(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"'{text}' does not end in .png, .svg or .pdf")
    return Path(text)
