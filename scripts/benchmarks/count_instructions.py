#!/usr/bin/env python3
"""Counts the aarch64 instructions in one frame, with the Pi's own wheels on an emulated Cortex-A76.

Emulated time says nothing of a Pi, but the count is exact. It needs gcc, Debian's apt and a qemu that takes
plugins, which Debian's static build does not: `micromamba create -c conda-forge -p DIR qemu-execve-aarch64`.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from walnut_edge import Detector
from walnut_edge.common.text_table import table
from walnut_edge.detect.shipped import PI_MODELS
from walnut_edge.diagnostics.tuning import model_variants

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "checks"))
from check_aarch64 import REPOSITORY, prepare  # noqa: E402

# The plugin reports at each getppid. A 640x360 frame runs as 640x384. The first model is the baseline,
# which takes one pass, while ours take the coarse pass too.
GUEST = """
import os, sys
from walnut_edge import Detector
from walnut_edge.synthetic import DemoCanopy

frame = DemoCanopy(640, 360).view(0).image
for number, path in enumerate(sys.argv[1:]):
    detector = Detector(path, threads=1)
    for _ in range(2):  # The first only warms up.
        detector.detect(frame) if number else detector.detect_once(frame, 640, detector.info.threshold)
        os.getppid()
"""


def count(qemu: Path, work: Path, models: list[Path]) -> list[tuple[int, ...]]:
    """Returns each model's instructions, and how many of them are int8 dot products."""
    plugin, root = work / "count_instructions.so", work / "arm64"
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", HERE / "count_instructions.c", "-o", plugin], check=True
    )
    env = os.environ | {"PYTHONPATH": f"{REPOSITORY / 'device'}:{work / 'site'}"}
    # Other threads would be counted too.
    env |= {"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
    emulator: list[str | Path] = [qemu, "-cpu", "cortex-a76", "-plugin", plugin, "-L", root]
    output = subprocess.check_output([*emulator, root / "usr/bin/python3.11", "-c", GUEST, *models], env=env)
    return [tuple(map(int, line.split())) for line in output.splitlines()[1::2]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="an exported YOLOv5s")
    parser.add_argument("--model", action="append", help="may be repeated (default: gdad and gdad-fast)")
    parser.add_argument("--qemu", type=Path, required=True, metavar="FILE")
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="kept for the next run")
    args = parser.parse_args()
    work, files = args.work.resolve(), {"YOLOv5s": args.baseline}
    prepare(work)
    for number, name in enumerate(args.model or PI_MODELS):
        for variant, model in model_variants(Detector(name, threads=1)).items():
            files[f"{name}, {variant}"] = path = work / f"{number}-{variant}.onnx"
            path.write_bytes(model)
    counts = count(args.qemu, work, list(files.values()))
    rows = [("", "million instructions", "dot products", "times fewer")]
    for name, (total, dots) in zip(files, counts, strict=True):
        rows.append((name, f"{total / 1e6:.1f}", f"{dots / total:.0%}", f"{counts[0][0] / total:.1f}"))
    print(table(rows), end="")


if __name__ == "__main__":
    main()
