#!/usr/bin/env python3
"""Measures `walnut review` and the collector. DATA holds walnut-drone/ and lantian/.

gain       adapts on half of the drone crops, checks 20 tiles on the real page in Chromium from the set's true
           points, adapts again, and scores both models on the other crops
speed      times the first tile, an edit and the next tile, on unlabelled photographs of 20 MP
collector  compares frame ages with the collector off, and on at 60 times its default rate of writing
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import httpx
import numpy as np
from measure_walnuts import POINT_RADIUS_PX
from numpy.typing import NDArray
from playwright.sync_api import Page, expect, sync_playwright

from walnut_edge import Detector
from walnut_edge.api.config import Config
from walnut_edge.capture.choose import choose_source
from walnut_edge.collect.collector import collecting
from walnut_edge.collect.settings import CollectSettings
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import find_images, read_image
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import Snapshot

# Returns the tile on the stage, with the boxes that a person sees and which of them show as nuts.
READ_TILE = """async () => {
  const { isFruit, visibleBoxes } = await import("/boxes.js");
  const { tile } = await (await fetch(`/tiles/${location.hash.slice(1)}`)).json();
  return { ...tile, boxes: visibleBoxes(tile).map((box) => ({ ...box, is_fruit: isFruit(tile, box) })) };
}"""
PHOTOGRAPHS, PHOTOGRAPH_PX = 5, (5472, 3648)
WATCH_S = 10


@contextmanager
def reviewing(folder: Path) -> Iterator[str]:
    """Runs `walnut review`, and yields its address."""
    command = [sys.executable, "-m", "walnut_edge", "review", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield re.findall(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()  # Nothing may depend on a clean stop.


def true_points(tile_name: str, data: Path) -> NDArray[np.float64]:
    """Returns the crop's points, in the pixels of a tile that `walnut adapt` cut from it."""
    crop, x, y = re.findall(r"(.+)_x(\d+)_y(\d+)\.", tile_name)[0]
    points = np.loadtxt(data / "walnut-drone" / "points" / f"{crop}.txt", ndmin=2)
    return np.asarray(points - np.array((int(x), int(y))))


def corrections(
    tile: dict[str, Any], points: NDArray[np.float64]
) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """Yields each click that the tile needs, and its place. Boxes that show as nuts take points first."""
    x1, y1, x2, y2 = tile["window_px"]
    free = np.ones(len(points), bool)

    def is_inside(point: NDArray[np.float64]) -> bool:
        return bool(x1 <= point[0] < x2 and y1 <= point[1] < y2)

    for box in sorted(tile["boxes"], key=lambda box: (not box["is_fruit"], -(box["score"] or 1))):
        centre = np.reshape(box["corners_px"], (2, 2)).mean(axis=0)
        distances = np.where(free, np.linalg.norm(points - centre, axis=1), np.inf)
        if is_right := bool(distances.min() <= POINT_RADIUS_PX):
            if not (box["is_fruit"] or is_inside(centre)):
                continue
            free[distances.argmin()] = False
        if is_right != box["is_fruit"] and is_inside(centre):
            yield "accepted" if is_right else "rejected", centre
    yield from (("added", point) for point in points[free] if is_inside(point))


def check_tile(page: Page, data: Path) -> Counter[str]:
    """Corrects the tile on the stage with the mouse, and presses All correct."""
    tile, stage = page.evaluate(READ_TILE), page.locator("#stage").bounding_box()
    assert stage
    shown, stage_px = np.reshape(tile["shown_px"], (2, 2)), np.array((stage["width"], stage["height"]))
    scale, clicks = (stage_px / (shown[1] - shown[0])).min(), Counter[str]()
    for action, point in corrections(tile, true_points(tile["picture"], data)):
        x, y = (stage["x"], stage["y"]) + stage_px / 2 + (point - shown.mean(axis=0)) * scale
        if action == "added":
            page.keyboard.down("Shift")  # It adds a box even beside another.
        page.mouse.click(x, y)
        page.keyboard.up("Shift")
        clicks[action] += 1
    page.keyboard.press("Enter")
    expect(page).not_to_have_url(re.compile(f"{tile['id']}$"))
    expect(page.locator("#saved")).to_have_text("Saved")
    return clicks


def check_tiles(folder: Path, data: Path, wanted: int) -> None:
    expect.set_options(timeout=60_000)
    with reviewing(folder) as url, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(url)
        expect(page.locator("#empty")).to_be_hidden()
        clicks = [check_tile(page, data) for _ in range(wanted) if page.locator("#done").is_enabled()]
        print(f"{page.locator('#count').inner_text()}; boxes {dict(sum(clicks, Counter()))}", flush=True)


def gain(args: argparse.Namespace) -> None:
    from measure_adapting import adapt, copied, drone_crops, drone_score

    from walnut_training.data.dataset import DataSource, read_split
    from walnut_training.scoring.evaluate import evaluate

    ground = read_split(DataSource(args.data / "lantian"), "val")
    seen, unseen = drone_crops(args)
    pictures = copied(seen, args.out / "pictures")

    def adapted_f1(name: str) -> float:
        if (model := adapt(pictures, args)) is None:
            sys.exit("no model was made")
        detector = Detector(model, threads=1)
        found = [Scanner(detector).scan(read_image(crop)).found for crop in unseen]
        f1, words = drone_score(unseen, found, detector.info.threshold)
        map50 = evaluate(detector, ground).accuracy(detector.info.threshold).map50
        print(f"{name}: {words}; lantian val mAP50 {map50:.1f}", flush=True)
        return f1

    before = adapted_f1("with no labels")
    check_tiles(args.out / "run" / "labels", args.data, args.tiles)
    print(f"gain: {adapted_f1('after the review') - before:+.1f} points of F1")


def speed(args: argparse.Namespace) -> None:
    crops = find_images([args.data / "walnut-drone" / "images"])
    for crop in crops[:PHOTOGRAPHS]:
        image = np.tile(read_image(crop), (6, 5, 1))[: PHOTOGRAPH_PX[1], : PHOTOGRAPH_PX[0]]
        cv2.imwrite(str(args.out / f"{crop.stem}.jpg"), image)
    began_s, edits_ms, tiles_ms = time.monotonic(), [], []
    with reviewing(args.out) as url, httpx.Client(base_url=url, timeout=60, trust_env=False) as page:

        def next_tile() -> str:
            while not (tile := page.post("/next").json()["tile"]):
                time.sleep(0.3)
            page.get(f"/tiles/{tile['id']}/picture").raise_for_status()
            return str(tile["id"])

        tile = next_tile()
        print(f"first tile: {time.monotonic() - began_s:.1f} s after the command")
        while page.get(f"/tiles/{tile}").json()["progress"]["unscanned_pictures"] >= PHOTOGRAPHS - 1:
            time.sleep(1)
        for _ in range(10):
            time.sleep(1)
            began_s = time.monotonic()
            page.post(f"/tiles/{tile}/edits", json={"checked": True}).raise_for_status()
            saved_s, tile = time.monotonic(), next_tile()
            edits_ms.append(1e3 * (saved_s - began_s))
            tiles_ms.append(1e3 * (time.monotonic() - saved_s))
    for name, times_ms in (("saving an edit", edits_ms), ("the next tile", tiles_ms)):
        print(f"{name}: median {np.median(times_ms):.0f} ms, at most {max(times_ms):.0f} ms")


def frame_ages_ms(config: Config) -> list[float]:
    """Plays the source for a while, and returns each frame's age when its result was published."""
    source = choose_source(config.source.get_secret_value(), config.capture)
    pipeline = Pipeline(source, Detector(config.model, 1), config.pipeline_settings(), FaultLog())
    ages_ms = []

    def note(snapshot: Snapshot) -> None:
        if snapshot.info:
            ages_ms.append(snapshot.info.frame_age_ms())

    with pipeline.subscribed(note), collecting(pipeline, config.collect):
        pipeline.start()
        time.sleep(WATCH_S)
        pipeline.stop()
    pipeline.join(WATCH_S)
    return ages_ms


def collector(args: argparse.Namespace) -> None:
    cv2.setNumThreads(1)
    sys.setswitchinterval(0.001)  # These two are as in the daemon.
    crop, frames = read_image(find_images([args.data / "walnut-drone" / "images"])[0]), args.out / "frames"
    frames.mkdir()
    for number in range(101):
        cv2.imwrite(str(frames / f"{number:03}.jpg"), crop[4 * number :, 8 * number :][:360, :640])
    for enabled in (False, True) * 2:
        folder = Path(tempfile.mkdtemp(dir=args.out))
        collect = CollectSettings(enabled=enabled, folder=folder, interval_s=0.5, max_mb=1, min_free_mb=0)
        settings = {"source": str(frames), "model": args.model, "capture": {"fps": 30, "loop": True}}
        median, p99 = np.percentile(
            frame_ages_ms(Config.model_validate(settings | {"collect": collect})), (50, 99)
        )
        kept = len(list(folder.glob("*.jpg")))
        print(f"collecting {enabled}: median {median:.1f} ms, p99 {p99:.1f} ms, {kept} frames kept")


TARGETS = {each.__name__: each for each in (gain, speed, collector)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--model", default="gdad-fast", help="to adapt, or to run beside the collector")
    parser.add_argument("--half", type=int, choices=(0, 1), default=0, help="which crops are adapted on")
    parser.add_argument("--tiles", type=int, default=20, help="how many are checked")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the pictures and the run here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.out = args.out or Path(scratch)
        args.out.mkdir(parents=True, exist_ok=True)
        TARGETS[args.target](args)


if __name__ == "__main__":
    main()
