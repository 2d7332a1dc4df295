#!/usr/bin/env python3
"""Reports what a frame of the simulator costs, and how well a model finds its nuts at each range."""

import argparse
import time

import cv2
import numpy as np
from box_matching import match

from walnut_edge import Detector
from walnut_edge.common import text_table
from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.imaging.measure import allow_for_near_fruit, measure_quality
from walnut_edge.imaging.quality import QualityLimits, check_quality
from walnut_edge.synthetic.canopy import Canopy, look_at

RANGES_M = (0.08, 0.12, 0.25, 0.6, 1.2)
CLEAR = 0.7  # A nut that shows this much should be found, as should the one that is aimed at.


def measure(detector: Detector, canopies: list[Canopy], range_m: float) -> list[str]:
    """Aims at the five outermost nuts of each canopy from this range."""
    counts, costs_s, rng = np.zeros(4, int), [], np.random.default_rng(0)
    for canopy in canopies:
        positions_m = canopy.nuts().positions_m
        for nut_id in positions_m[:, 0].argsort()[:5]:
            back = np.append(-1, rng.uniform(-0.3, 0.3, 2))
            pose = look_at(positions_m[nut_id] + range_m * back / np.linalg.norm(back), positions_m[nut_id])
            view, began_s = canopy.view(pose), time.thread_time()
            canopy.render(pose)
            costs_s.append(time.thread_time() - began_s)
            found = detector.detect(view.image)
            wanted = view.boxes[(view.visible >= CLEAR) | (view.ids == nut_id)]
            centres = (found.boxes[:, None, :2] + found.boxes[:, None, 2:]) / 2
            inside = (centres >= view.boxes[:, :2]) & (centres <= view.boxes[:, 2:])
            on_nut = np.any(inside.all(axis=2), axis=1)
            quality = allow_for_near_fruit(measure_quality(view.image), view.image, found)
            blind = check_quality(quality, QualityLimits()) is not None
            counts += len(match(found.boxes, wanted)), len(wanted), (~on_nut).sum(), blind
    hits, nuts, false, blind_frames = counts.tolist()
    cost_ms = f"{1000 * np.median(costs_s):.1f}"
    return [f"{range_m:g}", f"{hits} of {nuts}", str(false), f"{blind_frames} of {len(costs_s)}", cost_ms]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 108))
    args = parser.parse_args()
    cv2.setNumThreads(1)
    detector, canopies = Detector(args.model, threads=1), [Canopy.row(seed) for seed in args.seeds]
    header = ["Range, m", "Clear nuts found", "Boxes on no nut", "Blind frames", "Rendering, CPU ms"]
    print(text_table.table([header, *(measure(detector, canopies, each) for each in RANGES_M)]), end="")


if __name__ == "__main__":
    main()
