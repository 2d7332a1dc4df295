#!/usr/bin/env python3
"""Spoils labelled photographs, and reports how many of those that lose their fruit are flagged.

A picture is "lost" if the model finds under 70% of the labelled fruit that it finds in the unspoilt one, and
"ruined" if it also finds at least two fewer. A file that is refused counts as lost, ruined and flagged.
Photographs are shrunk to 960 px before they are spoilt. Unspoilt ones are also judged at their own size.
Then each large nut is cropped as a near frame, which is judged as it is, and spoilt in the same ways.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from box_matching import match
from numpy.typing import NDArray
from spoils import LONG_SIDE_PX, SPOILS, Picture

from walnut_edge import Detector
from walnut_edge.common import text_table
from walnut_edge.detect.scale import Scanner
from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.images import ImageError, read_image
from walnut_edge.imaging.measure import measure_quality
from walnut_edge.imaging.quality import FreezeDetector, QualityLimits, check_quality
from walnut_edge.pipeline.photo import analyse_photo
from walnut_training.data.dataset import DataSource, read_split

MIN_KEPT_SHARE = 0.7
NEAR_FRAME_PX, NEAR_NUT_PX = np.array([640, 480]), (300, 400, 450)
MAX_ENLARGEMENT = 2
NEAR_SPOILS = ("defocus", "motion", "cover")


@dataclass(frozen=True)
class Trial:
    """One spoilt picture, with the labelled fruit that was found in it before and after."""

    before: int
    after: int
    flagged: bool
    refused: bool = False

    @property
    def lost(self) -> bool:
        return self.after < MIN_KEPT_SHARE * self.before

    @property
    def ruined(self) -> bool:
        return self.refused or (self.lost and self.before - self.after >= 2)


def found_and_flagged(scanner: Scanner, image: Picture, labels: NDArray[np.floating]) -> tuple[int, bool]:
    """Returns how many of the labels are found, and whether the picture is blind. Labels are fractions."""
    photo = analyse_photo(scanner, image)
    return len(match(photo.found.boxes, labels * (image.shape[1::-1] * 2))), photo.blind is not None


def near_frames(
    image: Picture, labels: NDArray[np.floating]
) -> Iterator[tuple[Picture, NDArray[np.floating]]]:
    """Yields frames in which the photograph's largest nut is near, each with that nut's label."""
    size_px = np.array(image.shape[1::-1])
    corners_px = labels.reshape(-1, 2, 2) * size_px
    for low, high in sorted(corners_px, key=lambda nut: -max(nut[1] - nut[0]))[:1]:
        for nut_px in NEAR_NUT_PX:
            zoom = nut_px / max(high - low)
            crop_px = np.rint(NEAR_FRAME_PX / zoom).astype(int)
            if zoom <= MAX_ENLARGEMENT and (crop_px <= size_px).all():
                left, top = np.clip((low + high - crop_px) / 2, 0, size_px - crop_px).astype(int)
                crop = image[top : top + crop_px[1], left : left + crop_px[0]]
                label = ((np.array([low, high]) - (left, top)) / crop_px).reshape(1, 4)
                yield cv2.resize(crop, NEAR_FRAME_PX.tolist(), interpolation=cv2.INTER_CUBIC), label


def live_cost_ms(image: Picture, width_px: int) -> float:
    """Returns the CPU time of checking a live frame, on frames that are too many to stay in the cache."""
    wide: Picture = cv2.resize(image, (width_px, width_px * 9 // 16))
    frames: list[Picture] = [np.roll(wide, step, axis=0) for step in range(6)] * 8
    freeze, began_s = FreezeDetector(1), time.thread_time()
    for frame in frames:
        check_quality(measure_quality(frame), QualityLimits())
        freeze.check(frame, 0)
    return 1000 * (time.thread_time() - began_s) / len(frames)


def share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({np.mean(flags):.1%})" if flags else "none"


def table_row(name: str, trials: list[Trial]) -> list[str]:
    passed = [trial for trial in trials if not trial.flagged]
    return [
        name,
        share([trial.flagged for trial in trials if trial.lost]),
        share([trial.flagged for trial in trials if trial.ruined]),
        share([trial.flagged for trial in trials if not trial.lost]),
        f"{sum(trial.after for trial in passed)} of {sum(trial.before for trial in passed)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a labelled data set")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--split", default="val")
    parser.add_argument("--repeats", type=int, default=2, help="of each spoil on each photograph")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    scanner = Scanner(Detector(args.model, threads=1))
    unspoilt: defaultdict[str, list[bool]] = defaultdict(list)
    trials: defaultdict[str, list[Trial]] = defaultdict(list)
    near_trials: list[Trial] = []
    for number, example in enumerate(read_split(DataSource(args.data), args.split).examples):
        image = read_image(example.path)
        for name, scale in (("as photographs", 1), ("as live frames", None)):
            unspoilt[name].append(check_quality(measure_quality(image, scale), QualityLimits()) is not None)
        for frame, label in near_frames(image, example.boxes):
            before, flagged = found_and_flagged(scanner, frame, label)
            unspoilt["near, by pixels alone"].append(
                check_quality(measure_quality(frame), QualityLimits()) is not None
            )
            unspoilt["near"].append(flagged)
            for kind, name in enumerate(NEAR_SPOILS if before else ()):
                spoilt = SPOILS[name](frame, np.random.default_rng((number, len(near_trials), kind)))
                near_trials.append(Trial(before, *found_and_flagged(scanner, spoilt, label)))
        shrink = min(LONG_SIDE_PX / max(image.shape[:2]), 1)
        small: Picture = cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        before, flagged = found_and_flagged(scanner, small, example.boxes)
        unspoilt[f"at {LONG_SIDE_PX} px"].append(flagged)
        for repeat in range(args.repeats if before else 0):
            for kind, (name, spoil) in enumerate(SPOILS.items()):
                try:
                    spoilt = spoil(small, np.random.default_rng((number, repeat, kind)))
                except ImageError:
                    trials[name].append(Trial(before, 0, flagged=True, refused=True))
                else:
                    trials[name].append(Trial(before, *found_and_flagged(scanner, spoilt, example.boxes)))

    every = [trial for each in trials.values() for trial in each]
    lines = [["Spoil", "Lost, flagged", "Ruined, flagged", "Others, flagged", "Fruit kept if not flagged"]]
    lines += [table_row(name, each) for name, each in trials.items()]
    lines += [table_row("all", every), table_row("all that decode", [t for t in every if not t.refused])]
    lines.append(table_row("near frames", near_trials))
    print(text_table.table(lines), end="")
    for name, flags in unspoilt.items():
        print(f"Unspoilt and flagged, {name}: {share(flags)}")
    for width_px in 640, 1920, 3840:
        print(f"A live frame {width_px} px wide takes {live_cost_ms(image, width_px):.2f} ms")


if __name__ == "__main__":
    main()
