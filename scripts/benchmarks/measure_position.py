#!/usr/bin/env python3
"""Scores the positions of nuts in the demo against the renderer's own. Prints JSON.

With no --model the renderer's boxes stand in for detections, which tests the geometry alone.
"""

import argparse
import json

import numpy as np
from box_matching import match

from walnut_edge import Detector
from walnut_edge.capture.demo import DemoSource
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.ranging import INTERVAL_PROBABILITY, locate
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.synthetic.demo import NUT_PX, PERIOD_S, DemoCanopy

SIZE_PX = 640, 360
CLEAR = 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--trees", type=int, default=10)
    parser.add_argument("--fps", type=float, default=10)
    args = parser.parse_args()
    detector = Detector(args.model) if args.model else None
    lens, settings = Lens(Calibration.pinhole(*SIZE_PX, DemoSource.focal_px)), LocateSettings()
    # The canopy is flat, and drawn so that a nut of the default diameter is NUT_PX across.
    depth_m = DemoSource.focal_px * settings.fruit_diameter_mm / 1000 / NUT_PX

    rows = []
    for seed in range(args.trees):
        canopy = DemoCanopy(*SIZE_PX, seed)
        for time_s in np.arange(0, PERIOD_S, 1 / args.fps).tolist():
            view = canopy.view(time_s)
            found = detector.detect(view.image) if detector else None
            boxes, scores = (
                (view.boxes, np.ones(len(view.boxes))) if found is None else (found.boxes, found.scores)
            )
            located = locate(boxes, scores, SIZE_PX, lens, settings)
            for box, nut in match(boxes, view.boxes).items():
                low, high = view.boxes[nut].reshape(2, 2)
                true_m = depth_m * np.append((low + high - SIZE_PX) / 2 / DemoSource.focal_px, 1)
                range_m, (_, near_m, far_m) = np.linalg.norm(true_m), located.ranges_m[box]
                size = (high - low).max() / NUT_PX  # true only of a clear nut
                errors = (
                    np.linalg.norm(np.outer([size, 1], located.positions_m[box]) - true_m, axis=1) / range_m
                )
                rows.append(
                    (view.visible[nut] >= CLEAR, *errors, near_m <= range_m <= far_m, range_m < near_m)
                )

    table = np.array(rows, np.float64).reshape(-1, 5)
    clear, known_size_error, error, held, nearer = table[~np.isnan(table[:, 2])].T
    percentages = {
        "clear_known_size_median_error": np.median(known_size_error[clear > 0]),
        "all_median_error": np.median(error),
        "interval_claims": INTERVAL_PROBABILITY,
        "interval_holds": held.mean(),
        "interval_holds_for_hidden": held[clear == 0].mean(),
        "nearer_than_interval": nearer.mean(),
    }
    counts = {"sightings": len(clear), "clear_sightings": int(clear.sum())}
    print(
        json.dumps(
            counts | {f"{k}_percent": round(100 * float(v), 1) for k, v in percentages.items()}, indent=2
        )
    )


if __name__ == "__main__":
    main()
