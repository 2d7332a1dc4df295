#!/usr/bin/env python3
"""A whole picking controller: scan, choose, approach, correct, pick and report. docs/picking.md explains it.

It drives the simulator's arm, so try it with --allow-not-live on `walnut serve --source demo`.
For a real arm, write a class with the two methods of `Arm` that also streams the flange's poses.
"""

import argparse
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from walnut_edge.client import Client, NoResult
from walnut_edge.geometry.transform import Floats, Transform

if TYPE_CHECKING:
    from walnut_edge.api.schemas import Vector
    from walnut_edge.api.target_schemas import OneTarget, Target

# The base frame has x towards the row, y along it and z up. The camera looks along the flange's z axis.
TOWARDS_ROW, UP = np.array([1.0, 0, 0]), np.array([0, 0, 1.0])
SCAN_X_M, SCAN_STEP_M = 0.15, 0.15
GRIPPER_M = 0.12  # where the gripper closes, along the flange's z axis
LOOK_M, SIDESTEP_M = 0.24, 0.05
SCAN_M_S, LOOK_M_S, TRAVEL_M_S = 0.3, 0.25, 0.6
# The gripper allows 10 mm. A nut is looked at again until it is this sure, and is left if it stays too vague.
GOOD_SD_M, MAX_SD_M, MAX_SWAY_M = 0.003, 0.012, 0.012
MAX_ATTEMPTS = 2
SETTLE_S, SIGHTING_WAIT_S, PATIENCE_S = 0.15, 0.8, 10.0
BLIND_PATIENCE_S, BACK_OFF_M, MAX_BACK_OFFS = 0.6, 0.06, 4
# These faults may clear by themselves. Any other fault needs a person.
BLIND_FAULTS = ("blurred", "too-dark", "overexposed", "featureless", "covered", "colour-cast", "noisy")
TRANSIENT_FAULTS = (
    "starting",
    "stale",
    "timeout",
    "source-unavailable",
    "no-poses",
    "poses-disagree",
    *BLIND_FAULTS,
)

Reply = TypeVar("Reply")


class Arm(Protocol):
    def move(self, flange: Transform, speed_m_s: float) -> None:
        """Moves the flange in a straight line, and returns when it is there."""

    def grip(self) -> bool:
        """Closes the gripper, and returns whether a nut came off."""


class Picker:
    def __init__(self, client: Client, arm: Arm) -> None:
        self._client, self._arm = client, arm
        self._flange: Transform | None = None  # where the arm was last sent
        self._session_id: str = client.status()["session_id"]  # Ids start again when the daemon does.

    def scan(self, length_m: float, height_m: float) -> None:
        """Sweeps the camera to and fro along the row. Sideways travel is what measures range."""
        heights_m = np.linspace(-height_m / 2, height_m / 2, round(height_m / SCAN_STEP_M) + 1)
        for z_m, side in zip(heights_m, itertools.cycle((1, -1))):
            start_m, end_m = (
                np.array([SCAN_X_M, y_m, z_m]) for y_m in (side * length_m / 2, -side * length_m / 2)
            )
            self._move(facing(start_m, TOWARDS_ROW), TRAVEL_M_S)
            self._move(facing(end_m, TOWARDS_ROW), SCAN_M_S)

    def pick_all(self) -> Iterator[tuple[int, bool]]:
        """Yields each attempt's target and whether it was picked, until none is left to try."""
        while target := self._choose():
            try:
                picked = self._pick(target)
                self._client.report(target["id"], "picked" if picked else "failed", self._session_id)
            except NoResult as fault:
                if fault.code != "not-found":  # That one means that the map has been begun again.
                    raise
                self._session_id = self._client.status()["session_id"]
                continue
            yield target["id"], picked

    def _choose(self) -> "Target | None":
        """Returns the nearest open target, or else one that has failed before."""
        filters = {"reachable": True, "max_attempts": MAX_ATTEMPTS - 1, "max_sway_m": MAX_SWAY_M, "limit": 1}
        listed = self._read(lambda: self._client.targets(state=["open", "failed"], **filters))
        return next(iter(listed["targets"]), None)

    def _pick(self, target: "Target") -> bool:
        """Approaches from where the nut was seen best, corrects its position, and grips."""
        inwards = -as_array(target["clearest_direction"])
        right, down, _ = facing(np.zeros(3), inwards).rotation.T
        target = self._look(target, inwards, TRAVEL_M_S)
        # A second attempt looks from every side, since the first position was wrong however sure it seemed.
        for sidestep in (right, down, -right, -down):
            if target["state"] == "missing" or (target["sd_m"] < GOOD_SD_M and not target["attempts"]):
                break
            target = self._look(target, inwards + sidestep * SIDESTEP_M / LOOK_M, LOOK_M_S)
        if target["state"] == "missing" or target["sd_m"] > MAX_SD_M:
            return False
        nut_m, inwards = as_array(target["position_m"]), -as_array(target["clearest_direction"])
        self._move(facing(nut_m, inwards, GRIPPER_M), TRAVEL_M_S)
        picked = self._arm.grip()
        self._move(facing(nut_m, inwards, LOOK_M), TRAVEL_M_S)
        return picked

    def _look(self, target: "Target", direction: Floats, speed_m_s: float) -> "OneTarget":
        """Looks at a target along a direction. Returns it once the map has seen it from there, or cannot."""
        self._move(facing(as_array(target["position_m"]), direction, LOOK_M), speed_m_s)
        stopped_s = self._client.daemon_time_s()
        while True:
            time.sleep(SETTLE_S / 3)
            seen = self._read(lambda: self._client.target(target["id"], self._session_id))
            if (
                seen["last_seen_s"] > stopped_s + SETTLE_S
                or self._client.daemon_time_s() > stopped_s + SIGHTING_WAIT_S
            ):
                return seen

    def _move(self, flange: Transform, speed_m_s: float) -> None:
        self._arm.move(flange, speed_m_s)
        self._flange = flange

    def _read(self, ask: Callable[[], Reply]) -> Reply:
        """Reads the map. A leaf in front of the lens stays there, so a blind camera backs away."""
        for _ in range(MAX_BACK_OFFS):
            try:
                return patiently(ask, BLIND_PATIENCE_S)
            except NoResult as fault:
                if fault.code not in BLIND_FAULTS or not self._flange:
                    break
            self._move(self._flange @ Transform(translation_m=np.array([0, 0, -BACK_OFF_M])), LOOK_M_S)
        return patiently(ask)


def facing(point_m: Floats, direction: Floats, short_by_m: float = 0.0) -> Transform:
    """Returns the upright flange whose z axis is `direction`, and which is `short_by_m` before a point."""
    forward = direction / np.linalg.norm(direction)
    right = np.cross(forward, UP)
    right /= np.linalg.norm(right)
    return Transform(
        np.column_stack([right, np.cross(forward, right), forward]), point_m - short_by_m * forward
    )


def as_array(vector: "Vector") -> Floats:
    return np.array([vector["x"], vector["y"], vector["z"]])


def patiently(ask: Callable[[], Reply], patience_s: float = PATIENCE_S) -> Reply:
    """Asks again, with the arm held still, while a fault may clear by itself."""
    deadline_s = time.monotonic() + patience_s
    while True:
        try:
            return ask()
        except NoResult as fault:
            if fault.code not in TRANSIENT_FAULTS or time.monotonic() > deadline_s:
                raise
        time.sleep(0.1)


class SimulatedArm:
    """The demo's arm, in front of a newly grown row. A thread posts its poses until it is closed."""

    def __init__(self, client: Client, scene: dict[str, float]) -> None:
        self._client = client
        self._closed = threading.Event()
        began_s = client.request("POST", "/v1/sim/reset", scene)["time_s"]
        self._stream = threading.Thread(target=self._stream_poses, args=(began_s,))
        self._stream.start()

    def move(self, flange: Transform, speed_m_s: float) -> None:
        goal = {"translation_m": flange.translation_m, "rotation_xyzw": flange.rotation_xyzw}
        time.sleep(
            self._client.request("POST", "/v1/sim/move", goal | {"speed_m_s": speed_m_s})["arrives_in_s"]
        )

    def grip(self) -> bool:
        return bool(self._client.request("POST", "/v1/sim/grip", {"gripper_m": (0, 0, GRIPPER_M)})["picked"])

    def close(self) -> None:
        self._closed.set()
        self._stream.join()

    def _stream_poses(self, since_s: float) -> None:
        # The simulator stamps its poses on the daemon's clock. A real arm's go through `client.send_poses`.
        while not self._closed.wait(0.04):
            with suppress(NoResult):  # If a fault lasts, the picker meets it too, and says so.
                arm = self._client.request("GET", f"/v1/sim/arm?since_s={since_s}&rate_hz=250&noise=1")
                if arm["poses"]:
                    self._client.request("POST", "/v1/poses", {"poses": arm["poses"]})
                since_s = arm["time_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--picks", type=int, default=5, help="stop after this many nuts")
    parser.add_argument("--seed", type=int, default=0, help="of the simulated row")
    parser.add_argument("--length-m", type=float, default=0.8, help="of the row")
    parser.add_argument("--height-m", type=float, default=0.45, help="of the row")
    parser.add_argument("--allow-not-live", action="store_true", help="for the demo; never with a real arm")
    args = parser.parse_args()
    client = Client(args.url, os.environ.get("WALNUT_TOKEN"), allow_not_live=args.allow_not_live)
    try:
        source = patiently(client.detections)["source"]
        if source != "demo":
            sys.exit(f"the source is '{source}', which has no simulated arm: give Picker an Arm of your own")
        scene = {"seed": args.seed, "length_m": args.length_m, "height_m": args.height_m}
        with closing(SimulatedArm(client, scene)) as arm:
            picker, picks = Picker(client, arm), 0
            picker.scan(args.length_m, args.height_m)
            print(f"scanned: {patiently(client.targets)['total']} nuts are in the map")
            for target_id, picked in picker.pick_all():
                print(f"nut {target_id}: {'picked' if picked else 'failed'}")
                if (picks := picks + picked) >= args.picks:
                    break
            print(f"{picks} picked")
    except NoResult as fault:
        sys.exit(str(fault))


if __name__ == "__main__":
    main()
