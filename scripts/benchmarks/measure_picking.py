#!/usr/bin/env python3
"""Measures the map of targets in closed loop over HTTP, against a simulated row. Prints JSON.

position  Stop, travel 10 cm sideways, stop, and read the map, which was cleared at the start.
picking   Run pick_loop.py's controller until it has nothing left to try.
sway      Scan a row twice in a wind that moves its nuts by 30 mm.
speed     Time the map's update, and polls while poses arrive singly at 250 Hz.
"""

import argparse
import itertools
import json
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from map_speed import time_map_updates
from picking_rig import MOUNT, SIZE_PX, Rig, RigSettings, start_rig

from walnut_edge.capture.pace import ticks
from walnut_edge.client import Client, NoResult
from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.imaging.box_shapes import cut_by_edge
from walnut_edge.synthetic.canopy import Canopy

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from pick_loop import TOWARDS_ROW, Picker, as_array, facing, patiently

LENGTH_M, HEIGHT_M, NUTS_PER_M2 = 1.6, 0.6, 70
MIN_VISIBLE = 0.5  # A nut counts if this much of it shows.
CHI2_95 = 7.815  # with three degrees of freedom
OUT_OF_VIEW_S, AUDITS_PER_S = 30, 5
MAX_DELAY_S = 0.5  # from sending a frame to its arrival

Columns = dict[str, list[float]]
Sighting = tuple[float, int, int]  # the time, a target, and the nut whose box it had


@contextmanager
def auditing(rig: Rig) -> Iterator[list[Sighting]]:
    """Keeps noting which nut each target's box really shows."""
    sightings: list[Sighting] = []
    done = threading.Event()

    def audit() -> None:
        while not done.wait(1 / AUDITS_PER_S):
            with suppress(NoResult):
                nuts = _nuts_by_track(rig)
                targets = rig.client.targets(within_m=1.5)["targets"]
                now_s = time.monotonic()
                sightings.extend(
                    (now_s, t["id"], nuts[t["track_id"]]) for t in targets if t["track_id"] in nuts
                )

    thread = threading.Thread(target=audit)
    thread.start()
    try:
        yield sightings
    finally:
        done.set()
        thread.join()


def _nuts_by_track(rig: Rig) -> dict[int | None, int]:
    result = rig.client.detections()
    detections, arrived_s = result["detections"], result["captured_monotonic_s"]
    views = [
        view for sent_s, view in list(rig.sent) if 0 <= arrived_s - sent_s < MAX_DELAY_S and len(view.ids)
    ]
    if not (detections and views):
        return {}
    boxes = np.array([[each["box"][key] for key in ("x1", "y1", "x2", "y2")] for each in detections])
    limits_px = (boxes[:, 2:] - boxes[:, :2]).sum(axis=1) / 2
    # On a busy host a frame may arrive after the next was sent, so it is known by its boxes and not its time.
    gaps_px, view = min(
        ((np.abs(boxes[:, None] - view.boxes).sum(axis=2), view) for view in views),
        key=lambda pair: np.minimum(pair[0].min(axis=1), limits_px).sum(),
    )
    return {
        detection["track_id"]: int(view.ids[gaps.argmin()])
        for detection, gaps, limit_px in zip(detections, gaps_px, limits_px, strict=True)
        if gaps.min() < limit_px
    }


def _owners(sightings: list[Sighting]) -> dict[int, Counter[int]]:
    owners = defaultdict[int, Counter[int]](Counter)
    for _, target_id, nut in sightings:
        owners[target_id][nut] += 1
    return owners


def _score_ids(sightings: list[Sighting]) -> Columns:
    """An id has passed if it had another nut's box in two audits. One may be the audit's own error."""
    owners, by_nut = _owners(sightings), defaultdict[int, list[tuple[float, int]]](list)
    for time_s, target_id, nut in sightings:
        if owners[target_id].most_common(1)[0][0] == nut:
            by_nut[nut].append((time_s, target_id))
    returns = [pair for seen in by_nut.values() for pair in itertools.pairwise(seen)]
    return {
        "passed": [sum(count > 1 for count in nuts.values()) > 1 for nuts in owners.values()],
        "ids": [len({target_id for _, target_id in seen}) for seen in by_nut.values()],
        "survived": [
            old == new for (left_s, old), (back_s, new) in returns if back_s - left_s >= OUT_OF_VIEW_S
        ],
    }


def _errors(rig: Rig, sightings: list[Sighting]) -> Iterator[tuple[int, float, bool]]:
    """Yields each mapped nut, its target's error in mm, and whether the 95% region holds it."""
    truth, owners = rig.simulator.canopy.nuts(), _owners(sightings)
    places_m = dict(zip(truth.ids.tolist(), truth.rest_positions_m, strict=True))
    for target in patiently(rig.client.targets)["targets"]:
        if target["id"] in owners:
            nut = owners[target["id"]].most_common(1)[0][0]
            error_m = as_array(target["position_m"]) - places_m[nut]
            inside = error_m @ np.linalg.solve(target["covariance_m2"], error_m) < CHI2_95
            yield nut, 1000 * float(np.linalg.norm(error_m)), bool(inside)


def _in_plain_view(rig: Rig) -> set[int]:
    view = rig.simulator.view(time.monotonic())
    return set(view.ids[(view.visible >= MIN_VISIBLE) & ~cut_by_edge(view.boxes, SIZE_PX)].tolist())


def measure_position(rig: Rig) -> Columns:
    columns: Columns = defaultdict(list)
    for z_m, y_m in itertools.product((-0.2, 0, 0.2), np.linspace(-0.65, 0.65, 6)):
        start, end = (facing(np.array([0.25, y_m + side_m, z_m]), TOWARDS_ROW) for side_m in (-0.05, 0.05))
        rig.move(start @ MOUNT.inverse(), 0.6)
        rig.client.clear_targets()
        with auditing(rig) as sightings:
            counted = _in_plain_view(rig)
            if not counted:
                continue
            time.sleep(0.5)
            rig.move(end @ MOUNT.inverse(), 0.1)
            time.sleep(0.8)
        counted &= _in_plain_view(rig)
        errors = list(_errors(rig, sightings))
        errors_mm = {nut: error_mm for nut, error_mm, _ in errors}
        # A nut that is not in the map counts as far off.
        columns["error_mm"] += [errors_mm.get(nut, 1000) for nut in counted]
        columns["inside"] += [inside for *_, inside in errors]
    return columns


def measure_picking(rig: Rig) -> Columns:
    picker = Picker(rig.client, rig)
    with auditing(rig) as sightings:
        picker.scan(LENGTH_M, HEIGHT_M)
        reachable = np.flatnonzero(rig.most_visible >= MIN_VISIBLE).tolist()
        inside = [inside for *_, inside in _errors(rig, list(sightings))]
        began_s = time.monotonic()
        attempts = len(list(picker.pick_all()))
    tries = Counter(grip.nut_id for grip in rig.grips)
    picked = {grip.nut_id for grip in rig.grips if grip.picked and tries[grip.nut_id] <= 2}
    return _score_ids(sightings) | {
        "picked": [nut in picked for nut in reachable],
        "picked_of_all": [nut in picked for nut in range(len(rig.most_visible))],
        "inside": list(inside),
        "attempt_s": [(time.monotonic() - began_s) / max(attempts, 1)],
    }


def measure_sway(rig: Rig) -> Columns:
    picker = Picker(rig.client, rig)
    with auditing(rig) as sightings:
        for _ in range(2):
            picker.scan(LENGTH_M, HEIGHT_M - 0.15)
    sways_mm = [1000 * target["sway_m"] for target in patiently(rig.client.targets)["targets"]]
    return _score_ids(sightings) | {
        "inside": [row[2] for row in _errors(rig, sightings)],
        "sway_mm": sways_mm,
    }


SCENARIOS: dict[str, Callable[[Rig], Columns]] = {
    "position": measure_position,
    "picking": measure_picking,
    "sway": measure_sway,
}


def run_scene(scenario: str, seed: int, settings: RigSettings) -> Columns:
    sway_m, leaf_cover = 0.03 * (scenario == "sway"), (1.5, 2.5)[seed % 2]
    canopy = Canopy.row(
        seed, LENGTH_M, HEIGHT_M, nuts_per_m2=NUTS_PER_M2, leaf_cover=leaf_cover, sway_m=sway_m
    )
    with start_rig(canopy, seed, settings) as rig:
        return dict(SCENARIOS[scenario](rig))


def summarise(scenes: list[Columns]) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    for name in scenes[0]:
        values = np.array([value for scene in scenes for value in scene[name]])
        if values.dtype == bool:
            summary[name] = f"{values.sum()} of {len(values)} ({values.mean():.1%})"
        elif len(values):
            spread = {"median": np.median(values), "mean": values.mean(), "p95": np.quantile(values, 0.95)}
            summary[name] = {"count": len(values)} | {key: round(float(x), 2) for key, x in spread.items()}
    return summary


def measure_polls(model: str, seed: int) -> dict[str, Any]:
    """Polls each route for 10 s at 100 Hz, with a scanned row in the map and the camera at 30 fps."""
    settings = RigSettings(model, fps=30, latency_s=0.05, pose_hz=250, stamped=False)
    with start_rig(Canopy.row(seed, LENGTH_M, HEIGHT_M, nuts_per_m2=NUTS_PER_M2), seed, settings) as rig:
        Picker(rig.client, rig).scan(LENGTH_M, 0.15)
        # The poller has a process of its own, so that the rig's threads do not delay it.
        with ProcessPoolExecutor(1, get_context("spawn")) as poller:
            return {
                path: poller.submit(_poll, rig.url, path).result()
                for path in ("/v1/detections", "/v1/targets")
            }


def _poll(url: str, path: str) -> dict[str, float]:
    client, replies_ms = Client(url), []
    for _ in itertools.islice(ticks(100), 1000):
        began_s = time.perf_counter()
        client.request("GET", path)
        replies_ms.append(1000 * (time.perf_counter() - began_s))
    return {f"p{rank}_ms": round(float(np.percentile(replies_ms, rank)), 2) for rank in (50, 99)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*SCENARIOS, "speed"], default=[*SCENARIOS, "speed"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument(
        "--scenes", type=int, default=8, help="for each scenario; one has about 25 nuts that count"
    )
    parser.add_argument("--seed", type=int, default=9000, help="of the first scene")
    parser.add_argument("--jobs", type=int, default=4, help="scenes at once; each takes a third of a core")
    parser.add_argument("--fps", type=float, default=15)
    parser.add_argument("--latency-ms", type=float, default=80)
    parser.add_argument("--pose-hz", type=float, default=125)
    parser.add_argument("--unstamped", action="store_true", help="post each pose alone, with no time_s")
    args = parser.parse_args()
    settings = RigSettings(args.model, args.fps, args.latency_ms / 1000, args.pose_hz, not args.unstamped)
    seeds = range(args.seed, args.seed + args.scenes)
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        runs = {
            scenario: [pool.submit(run_scene, scenario, seed, settings) for seed in seeds]
            for scenario in SCENARIOS
            if scenario in args.only
        }
        for scenario, scenes in runs.items():
            print(json.dumps({scenario: summarise([scene.result() for scene in scenes])}), flush=True)
    if "speed" in args.only:
        print(
            json.dumps({"speed": {"map_update": time_map_updates(), **measure_polls(args.model, args.seed)}})
        )


if __name__ == "__main__":
    main()
