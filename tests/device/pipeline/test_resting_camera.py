import numpy as np
import pytest

from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.map_inputs import FrameBoxes, PoseBatch
from walnut_edge.geometry.mapper import Mapper
from walnut_edge.geometry.poses import Pose
from walnut_edge.geometry.ranging import fit_cones
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.pipeline.resting_camera import ArmFreezeDetector

SIZE_PX, FPS = (64, 36), 20
LENS = Lens(Calibration.pinhole(*SIZE_PX, 50))
NO_FRUIT = fit_cones(np.empty((0, 4)), SIZE_PX, LENS), np.empty(0, np.float32), np.empty(0, np.int64)


class Wrist:
    def __init__(self):
        self.mapper = Mapper(LENS, LocateSettings())
        self.detector = ArmFreezeDetector(1, self.mapper)
        self.time_s = self.x_m = 0.0
        self._rng = np.random.default_rng(0)
        self._image = np.zeros((36, 64, 3), np.uint8)
        self.fault = None

    def go(self, seconds, speed_m_s=0.0, changing=False, posting=True):
        """Returns the greatest age that a frame was given."""
        ages_s = []
        for _ in range(round(seconds * FPS)):
            self.time_s, self.x_m = self.time_s + 1 / FPS, self.x_m + speed_m_s / FPS
            if posting:
                place_m = tuple(self._rng.normal((self.x_m, 0, 0), 0.001))
                self.mapper.apply(PoseBatch((Pose(self.time_s, place_m, (0, 0, 0, 1)),), self.time_s))
            if changing:
                self._image = self._rng.integers(0, 255, self._image.shape, np.uint8)
            self.fault = self.detector.check(self._image, self.time_s)
            self.mapper.apply(FrameBoxes(self.detector.since_s, False, SIZE_PX, *NO_FRUIT))
            ages_s.append(self.time_s - self.detector.since_s)
        return max(ages_s)


def stopped_after_a_move():
    wrist = Wrist()
    wrist.go(2, 0.1, changing=True)
    return wrist


def test_a_noiseless_camera_stays_fresh_while_the_arm_rests():
    wrist = stopped_after_a_move()
    assert wrist.go(15) < 0.3
    wrist.go(1 / FPS, changing=True)  # A nut is picked.
    assert wrist.go(3) < 0.3


@pytest.mark.parametrize("then", [{"speed_m_s": 0.02}, {"posting": False}])
def test_a_repeat_is_a_freeze_once_the_arm_moves_or_falls_silent(then):
    wrist = stopped_after_a_move()
    wrist.go(2)
    wrist.go(2.5, **then)
    assert wrist.fault.flaw == "frozen"


def test_a_camera_that_freezes_during_a_move_is_frozen_at_rest_too():
    wrist = stopped_after_a_move()
    assert wrist.go(0.4, 0.1) == pytest.approx(0.4)
    wrist.go(2)
    assert wrist.fault.flaw == "frozen"


def test_a_camera_that_has_shown_noise_may_never_repeat():
    wrist = Wrist()
    wrist.go(2.5, changing=True)
    wrist.go(2, 0.1, changing=True)
    assert wrist.go(2) == pytest.approx(2)


def test_a_camera_that_has_only_ever_given_one_picture_is_frozen():
    assert Wrist().go(3) > 2.9
