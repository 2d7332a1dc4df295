#!/usr/bin/env python3
"""Compares this host's boxes with those of the Pi's wheels under an emulated Cortex-A76.

Needs Debian's apt, but not root: Bookworm's arm64 Python and Trixie's qemu are only unpacked, in --work.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.shipped import shipped_models

REPOSITORY = Path(__file__).resolve().parents[2]
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
BOOKWORM_NUMPY = "numpy==1.24.2"
# A last-bit difference can tip a score over the threshold, or change which of two tied boxes survives.
MAX_SHIFT_PX, MAX_SCORE_GAP, MIN_AGREEMENT = 1.0, 0.02, 0.98


def output_of(*command: object, env: dict[str, str] | None = None) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, env=env)


def unpack(root: Path, suite: str, architecture: str, packages: list[str]) -> None:
    """Unpacks packages and their dependencies from this host's Debian mirror, with a private apt state."""
    mirrors = output_of("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)").split()
    mirror = next(uri for uri in mirrors if uri.endswith("/debian/"))
    state = root.with_suffix(".apt")
    for folder in ("lists/partial", "archives/partial", "none"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror} {suite} main\n")
    settings = {
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "none",
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
    }
    apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
    output_of(*apt, "update")
    output_of(*apt, "install", "--download-only", "--no-install-recommends", *packages)
    for package in state.glob("archives/*.deb"):
        output_of("dpkg-deb", "--extract", package, root)
    shutil.rmtree(state)


def prepare(work: Path) -> None:
    """Unpacks qemu, arm64 Python and the wheels, once per folder. The product is read from the checkout."""
    if (work / "ready").exists():
        return
    unpack(work / "qemu", "trixie", output_of("dpkg", "--print-architecture").strip(), ["qemu-user"])
    unpack(work / "arm64", "bookworm", "arm64", ["python3.11", "libstdc++6"])
    wheels = ["--only-binary=:all:", "--python-version=3.11", "--no-compile", f"--target={work / 'site'}"]
    wheels += [f"--platform=manylinux{tag}_aarch64" for tag in ("_2_28", "_2_27", "2014")]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    output_of(*pip, *wheels, BOOKWORM_NUMPY, REPOSITORY)
    (work / "ready").touch()


def detect(
    python: list[object], work: Path | None, model: str, paths: list[Path]
) -> list[NDArray[np.float64]]:
    """Runs `walnut detect`. Returns (N, 5) x1, y1, x2, y2 and score for each picture."""
    folders = [REPOSITORY / "device", *([work / "site"] if work else [])]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    lines = output_of(*python, "-m", "walnut_edge", "detect", "--json", f"--model={model}", *paths, env=env)
    return [
        np.reshape(
            [[*found["box"].values(), found["score"]] for found in json.loads(line)["detections"]], (-1, 5)
        )
        for line in lines.splitlines()
    ]


def compare(model: str, host: list[NDArray[np.float64]], arm: list[NDArray[np.float64]]) -> bool:
    def count_matches(limits: list[float]) -> int:
        pairs = zip(host, arm, strict=True)
        return sum(int(np.any(np.all(abs(a[:, None] - b) <= limits, 2), 1).sum()) for a, b in pairs)

    counts = sum(map(len, host)), sum(map(len, arm))
    close = count_matches([MAX_SHIFT_PX] * 4 + [MAX_SCORE_GAP])
    agrees = close > 0 and close >= MIN_AGREEMENT * max(counts)
    print(
        f"{model}: {'ok' if agrees else 'FAILED'}; {counts[0]} boxes here and {counts[1]} on aarch64, "
        f"{close} within {MAX_SHIFT_PX:g} px and {MAX_SCORE_GAP:g} of score, "
        f"{count_matches([0] * 5)} identical"
    )
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a few pictures with fruit in them"
    )
    parser.add_argument("--model", action="append", help="may be repeated (default: all shipped)")
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="kept for the next run")
    args = parser.parse_args()
    models = args.model or shipped_models()
    work = args.work.resolve()
    prepare(work)
    root = work / "arm64"
    emulated = [
        work / "qemu/usr/bin/qemu-aarch64",
        "-cpu",
        "cortex-a76",
        "-L",
        root,
        root / "usr/bin/python3.11",
    ]
    verdicts = [
        compare(
            model,
            detect([sys.executable], None, model, args.paths),
            detect(emulated, work, model, args.paths),
        )
        for model in models
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
