#!/usr/bin/env python3
"""An example pick loop, with an arm that only prints. Try it with --allow-not-live on the demo."""

import argparse
import os
import sys
import time
from typing import TYPE_CHECKING

from walnut_edge.client import Client, NoResult

if TYPE_CHECKING:
    from walnut_edge.api.schemas import TrackedDetection

MIN_SIGHTINGS = 3
# These faults may clear by themselves. Any other fault needs a person.
BLIND_FAULTS = ("blurred", "too-dark", "overexposed", "featureless", "covered", "colour-cast", "noisy")
TRANSIENT_FAULTS = ("starting", "timeout", "stale", *BLIND_FAULTS)


def is_pickable(nut: "TrackedDetection") -> bool:
    measured = nut["position_m"] is not None and not nut["doubtful"]
    return measured and nut["reachable"] is not False and nut["sightings"] >= MIN_SIGHTINGS


def pick(nut: "TrackedDetection") -> None:
    position, interval = nut["robot_position_m"] or nut["position_m"], nut["range_interval_m"]
    assert position and interval
    frame = "robot" if nut["robot_position_m"] else "camera"
    print(
        f"nut {nut['track_id']} at ({position['x']:+.3f}, {position['y']:+.3f}, {position['z']:+.3f}) m "
        f"in the {frame}'s frame: on the line from the camera, go fast to {interval['near']:.2f} m from it, "
        f"then feel for it up to {interval['far']:.2f} m"
    )
    time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--picks", type=int, default=5)
    parser.add_argument("--allow-not-live", action="store_true", help="for the demo; never with a real arm")
    args = parser.parse_args()
    client = Client(args.url, os.environ.get("WALNUT_TOKEN"), allow_not_live=args.allow_not_live)

    tried: set[tuple[str, int]] = set()  # Ids start again when the daemon does.
    while len(tried) < args.picks:
        try:
            result = client.detections(fresh=True)  # The arm has only now stopped.
        except NoResult as fault:
            if fault.code not in TRANSIENT_FAULTS:
                sys.exit(str(fault))
            print(f"holding still: {fault}")
            continue
        if any(nut["no_position_reason"] == "no-calibration" for nut in result["detections"]):
            sys.exit("the daemon has no calibration, so it gives no positions")
        for nut in filter(is_pickable, result["detections"]):
            if (key := (result["session_id"], nut["track_id"])) not in tried:
                tried.add(key)
                pick(nut)
                break
        else:
            print(f"{len(result['detections'])} seen, and none to pick: move on")
            time.sleep(0.2)


if __name__ == "__main__":
    main()
