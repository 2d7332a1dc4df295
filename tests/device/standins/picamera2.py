"""Stands in for picamera2, with the traps of the real one. Tests steer it through `world`."""

import atexit
import math
import os
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

IMX708 = [
    {"size": (1536, 864), "bit_depth": 10, "fps": 120.13, "crop_limits": (768, 432, 3072, 1728)},
    {"size": (2304, 1296), "bit_depth": 10, "fps": 56.03, "crop_limits": (0, 0, 4608, 2592)},
    {"size": (4608, 2592), "bit_depth": 10, "fps": 14.35, "crop_limits": (0, 0, 4608, 2592)},
]
IMX219 = [
    {"size": size, "bit_depth": bits, "fps": fps, "crop_limits": crop}
    for bits in (8, 10)
    for size, fps, crop in [
        ((640, 480), 206.65, (1000, 752, 1280, 960)),
        ((1640, 1232), 41.85, (0, 0, 3280, 2464)),
        ((1920, 1080), 47.57, (680, 692, 1920, 1080)),
        ((3280, 2464), 21.19, (0, 0, 3280, 2464)),
    ]
]
STARTUP_FRAMES, CONTROL_DELAY_FRAMES, MIN_GAIN = 7, 3, 1.12

world = SimpleNamespace(
    modes=IMX708,
    present=True,
    open_error=None,
    controls={
        "ExposureTime": (1, 66666, None),
        "AeExposureMode": (0, 3, 0),
        "AnalogueGain": (MIN_GAIN, 16.0, None),
        "NoiseReductionMode": (0, 4, 0),
    },
    needed_exposure_us=20_000,  # at the least gain
    cable_in=True,
    delay_s=0.0,
    red_square_at=lambda exposure_began_s: (100, 100),
    wedge_file=os.environ.get("STANDIN_WEDGE_FILE"),  # while it exists, capture and close block
    calls=[],
    config=None,
)


def _wedge():
    while world.wedge_file and os.path.exists(world.wedge_file):  # noqa: PTH110
        time.sleep(0.05)


class Picamera2:
    @staticmethod
    def global_camera_info():
        return [{"Num": 0}] if world.present else []

    def __init__(self, camera_num=0):
        self.notifyme_w, self.is_open = os.open(os.devnull, os.O_WRONLY), False
        if world.open_error:
            raise world.open_error
        self.sensor_modes = world.modes
        self.camera_properties = {"Model": "stand-in"}
        self.camera_controls = world.controls
        self._dead_job = False
        self._rng = np.random.default_rng(0)
        atexit.register(self.close)

    def create_video_configuration(self, main, sensor=None, controls=None, queue=True):
        sensor = sensor or {"output_size": world.modes[0]["size"]}
        return {"main": {"format": "XBGR8888", **main}, "sensor": sensor, "controls": controls}

    def configure(self, config):
        world.config = self.camera_config = config
        self._mode = next(mode for mode in world.modes if mode["size"] == config["sensor"]["output_size"])

    def start(self):
        world.calls.append("start")
        controls = self.camera_config["controls"]
        self._next_frame_s = (STARTUP_FRAMES + 1) * controls["FrameDurationLimits"][0] / 1e6
        self._fixed_us = [controls.get("ExposureTime", 0)] * CONTROL_DELAY_FRAMES

    def set_controls(self, controls):
        self._fixed_us[-1] = controls["ExposureTime"]

    @contextmanager
    def captured_request(self, wait=None):
        _wedge()
        if not world.cable_in or self._next_frame_s > (wait or math.inf):
            self._dead_job = True
            threading.Event().wait(wait and 0.05)
            raise TimeoutError
        time.sleep(1 / 30)
        self._next_frame_s = 0
        self._fixed_us.append(self._fixed_us[-1])
        exposure_us = self._fixed_us.pop(0) or world.needed_exposure_us
        read_out_s = time.monotonic() - world.delay_s
        width, height = self.camera_config["main"]["size"]
        rgb = np.zeros((height, width, 3), np.uint8)
        block = math.ceil(width / 80)  # A finer texture would pass for noise.
        blocks = self._rng.integers(60, 200, (height // block + 1, width // block + 1), np.uint8)
        rgb[..., 1] = blocks.repeat(block, 0).repeat(block, 1)[:height, :width]
        x, y = world.red_square_at(read_out_s - exposure_us / 1e6)
        rgb[y : y + 32, x : x + 32] = (255, 0, 0)
        array = {"BGR888": rgb, "RGB888": rgb[..., ::-1]}[self.camera_config["main"]["format"]]
        metadata = {
            "SensorTimestamp": round(read_out_s * 1e9),
            "ExposureTime": exposure_us,
            "AnalogueGain": MIN_GAIN * max(1, world.needed_exposure_us / exposure_us),
            "ScalerCrop": self._mode["crop_limits"],
        }
        yield SimpleNamespace(make_array=lambda stream: array.copy(), get_metadata=lambda: metadata)

    def cancel_all_and_flush(self):
        self._dead_job = False

    def close(self):
        _wedge()
        atexit.unregister(self.close)
        os.close(self.notifyme_w)
        world.calls.append("blocked close" if self._dead_job else "close")
