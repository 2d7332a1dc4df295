"""A Raspberry Pi camera, through picamera2."""

import logging
import os
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

from walnut_edge.capture.devices import pi_camera_nodes
from walnut_edge.capture.exposure import AUTOMATIC, Exposure, ExposureCeiling
from walnut_edge.capture.frame import CameraStalledError, Frame, FrameSource, Sensor, SourceError
from walnut_edge.capture.rotation import rotate
from walnut_edge.capture.settings import CaptureSettings

log = logging.getLogger(__name__)

# picamera2 names formats backwards: this one is B, G, R in memory, as OpenCV and the models expect.
BGR_FORMAT = "RGB888"
MANUAL_FOCUS = 0
SHORT_EXPOSURE = 1  # of libcamera's AeExposureMode
DENOISE_OFF = 0  # of libcamera's NoiseReductionMode
CLOCK_SLACK_S = 0.01
# libcamera holds back about 7 frames while the exposure settles at the start.
WAIT_FRAMES = 12
# For a lower rate, frames are left out. A slower sensor would take many seconds to start and to meter.
MIN_SENSOR_FPS = 10
# A camera's own size is its largest at this rate. Slower modes skew a moving view, and need far more memory.
OWN_SIZE_FPS = 30
CONTROL_FRAMES = 30  # A control acts well within this many.
BLANKING_US = 2000  # A sensor cannot expose for quite the whole frame period.
CANNOT_IMPORT = "cannot import picamera2"
NOT_INSTALLED = (
    "picamera2 is not installed: on a Pi run setup.sh; with no camera try `walnut serve --source demo`"
)


class PiCamera(FrameSource):
    kind = "camera"
    live = drops_frames = times_exposure = True
    frozen_after_s = 1.0
    exposure: Exposure

    def __init__(self, settings: CaptureSettings) -> None:
        self.name = f"Pi camera {settings.camera_index}"
        self._settings = settings
        self.exposure = Exposure(settings.exposure_us, settings.max_exposure_us)
        if (fps := 1e6 / self._frame_us(self.exposure)) < 0.99 * settings.camera_fps:
            log.warning("capture.exposure_us is longer than a frame, so the camera slows to %.3g fps", fps)

    def frames(self) -> Generator[Frame, None, None]:
        camera, fps, exposure = self._open(), self._settings.camera_fps, self.exposure
        try:
            mode_px = self._configure(camera, exposure)
            camera.start()
            frames = self._steer_exposure(camera, self._capture(camera, mode_px), exposure)
            due_s = 0.0
            for frame in frames:
                if fps >= MIN_SENSOR_FPS or frame.captured_s >= due_s:
                    due_s = frame.captured_s + 1 / fps - 0.5 / MIN_SENSOR_FPS
                    yield frame
        except TimeoutError:
            raise CameraStalledError(
                f"{self.name} sent no frame for {self._wait_s():.1f} s: check its cable"
            ) from None
        finally:
            # Closing would otherwise queue behind a capture that timed out, and block.
            camera.cancel_all_and_flush()
            camera.close()

    def _capture(self, camera: Any, mode_px: tuple[int, int]) -> Iterator[Frame]:
        model = camera.camera_properties["Model"]
        while True:
            # After a cable fault picamera2 raises nothing, and a capture with no limit waits for ever.
            with camera.captured_request(wait=self._wait_s()) as request:
                image, metadata = request.make_array("main"), request.get_metadata()
            sensor = Sensor(
                model,
                mode_px,
                metadata.get("ScalerCrop"),
                metadata["ExposureTime"],
                metadata.get("AnalogueGain"),
                metadata.get("LensPosition"),
            )
            # The timestamp marks the end of the first row's exposure.
            captured_s = metadata["SensorTimestamp"] / 1e9
            if captured_s > time.monotonic() + CLOCK_SLACK_S:
                raise SourceError(f"{self.name} stamps frames with a future time, so their age is unknown")
            image = rotate(image, self._settings.rotation_deg)
            yield Frame(image, captured_s, captured_s - sensor.exposure_us / 1e6, sensor)

    def _steer_exposure(self, camera: Any, frames: Iterator[Frame], applied: Exposure) -> Iterator[Frame]:
        """Applies each change of `exposure`, and leaves out the few frames that exceed a ceiling."""
        ceiling, too_long = None, 0
        for frame in frames:
            if self.exposure != applied:
                applied, ceiling, too_long = self.exposure, None, 0
                controls = self._exposure_controls(camera.camera_controls, applied)
                camera.set_controls({"ExposureTime": AUTOMATIC} | controls)
            if not applied.ceiling_us:
                yield frame
                continue
            ceiling = ceiling or ExposureCeiling(
                applied.ceiling_us, camera.camera_controls["AnalogueGain"][0]
            )
            assert frame.sensor
            exposure_us = frame.sensor.exposure_us
            if (wanted_us := ceiling.update(exposure_us, frame.sensor.gain or 0)) is not None:
                camera.set_controls({"ExposureTime": wanted_us})
            too_long = too_long + 1 if ceiling.exceeded_by(exposure_us) else 0
            if too_long > CONTROL_FRAMES:
                raise SourceError(
                    f"{self.name} still exposes for {exposure_us} us: raise capture.max_exposure_us"
                )
            if not too_long:
                yield frame

    def _wait_s(self) -> float:
        """Returns how long a working camera may take to give a frame."""
        return 1 + WAIT_FRAMES * self._frame_us(self.exposure) / 1e6

    def _frame_us(self, exposure: Exposure) -> int:
        """Returns the sensor's frame period, which is lengthened if a fixed exposure would not fit in it."""
        frame_us = round(1e6 / max(self._settings.camera_fps, MIN_SENSOR_FPS))
        exposure_us = exposure.fixed_us or 0
        return exposure_us + BLANKING_US if exposure_us > frame_us else frame_us

    def _open(self) -> Any:
        # Check access first. Without it libcamera finds no camera, and picamera2 then mistakes the board
        # for an older Pi until the process ends.
        for node in pi_camera_nodes():
            if not os.access(node, os.R_OK | os.W_OK):
                raise SourceError(
                    f"{self.name} needs a user in the group 'video': {node} is closed to this one"
                )
        camera_class, index = import_picamera2().Picamera2, self._settings.camera_index
        if index >= len(camera_class.global_camera_info()):
            raise SourceError(f"{self.name} was not found: check its cable, then reboot")
        # Construct in two steps, to be able to clean up: a failed __init__ leaks a pipe or the camera.
        camera = camera_class.__new__(camera_class)
        try:
            camera.__init__(index)
        except Exception as error:
            with suppress(Exception):  # The object is only partly initialised.
                if camera.is_open:
                    camera.close()
                else:
                    os.close(camera.notifyme_w)
                    camera.notifymeread.close()
            cause = error.__cause__ or error
            if isinstance(cause, PermissionError):
                raise SourceError(f"{self.name} needs a user in the group 'video': {cause}") from error
            raise SourceError(f"{self.name} did not open; another process may hold it: {cause}") from error
        return camera

    def _configure(self, camera: Any, exposure: Exposure) -> tuple[int, int]:
        """Sets the sensor mode, output size and controls. Returns the size of the sensor mode."""
        settings = self._settings
        if settings.uses_own_size:
            mode = full_view_mode(camera.sensor_modes, None, max(settings.camera_fps, OWN_SIZE_FPS))
            size_px = tuple(mode["size"])
        else:
            mode = full_view_mode(camera.sensor_modes, settings.size_px()[0], settings.camera_fps)
            _, _, view_width, view_height = mode["crop_limits"]
            size_px = settings.size_px(view_height / view_width)
        camera.configure(
            camera.create_video_configuration(
                main={"size": size_px, "format": BGR_FORMAT},
                sensor={"output_size": mode["size"], "bit_depth": mode["bit_depth"]},
                controls=self._controls(camera.camera_controls, exposure),
                queue=False,
            )
        )
        # `configure` may grant something else, and only logs that it did.
        if (granted := camera.camera_config["main"]["format"]) != BGR_FORMAT:
            raise SourceError(f"{self.name} gives {granted} pixels, not {BGR_FORMAT}")
        width_px, height_px = camera.camera_config["sensor"]["output_size"]
        return width_px, height_px

    def _exposure_controls(self, offered: dict[str, Any], exposure: Exposure) -> dict[str, object]:
        """Returns the frame rate and exposure controls to set."""
        frame_us = self._frame_us(exposure)
        controls: dict[str, object] = {"FrameDurationLimits": (frame_us, frame_us)}
        if exposure.fixed_us:
            controls["ExposureTime"] = exposure.fixed_us
        elif "AeExposureMode" in offered:
            controls["AeExposureMode"] = SHORT_EXPOSURE
        return controls

    def _controls(self, offered: dict[str, Any], exposure: Exposure) -> dict[str, object]:
        """Returns the frame rate, denoising, exposure and focus controls to set.

        `offered` maps each control that the camera has to its minimum, maximum and default.
        """
        settings = self._settings
        controls = self._exposure_controls(offered, exposure)
        if "NoiseReductionMode" in offered:
            # On a Pi 5 every other mode blends in earlier frames, from before the arm stopped.
            controls["NoiseReductionMode"] = DENOISE_OFF
        if settings.focus_m:
            if "LensPosition" not in offered:
                raise SourceError(f"{self.name} has a fixed lens: remove capture.focus_m")
            if settings.focus_m < (nearest_m := 1 / offered["LensPosition"][1]):
                raise SourceError(
                    f"{self.name} focuses no nearer than {nearest_m:.2f} m: raise capture.focus_m"
                )
            controls |= {"AfMode": MANUAL_FOCUS, "LensPosition": 1 / settings.focus_m}
        return controls


def import_picamera2() -> Any:
    """Imports picamera2, turning any failure into a `SourceError`."""
    try:
        import picamera2
    except Exception as error:  # A numpy ABI clash is a ValueError.
        if isinstance(error, ModuleNotFoundError) and error.name == "picamera2":
            raise SourceError(NOT_INSTALLED) from error
        raise SourceError(f"{CANNOT_IMPORT}: {type(error).__name__}: {error}") from error
    # The package does not give its version. This method is the newest that is needed.
    if not hasattr(getattr(picamera2, "Picamera2", None), "cancel_all_and_flush"):
        raise SourceError(f"{CANNOT_IMPORT}: it is older than 0.3.20")
    return picamera2


def full_view_mode(modes: list[dict[str, Any]], width_px: int | None, fps: float) -> dict[str, Any]:
    """Chooses a mode that sees the whole sensor. By default picamera2 crops for a small output.

    It is the smallest that is `width_px` wide or, with no width, the largest that reaches `fps`.
    """
    raw_modes = [mode for mode in modes if "crop_limits" in mode]
    if not raw_modes:
        raise SourceError("this is not a Pi camera: give a USB camera as --source /dev/videoN")

    def area(mode: dict[str, Any]) -> int:
        return int(mode["crop_limits"][2] * mode["crop_limits"][3])

    def cost(mode: dict[str, Any]) -> tuple[float, ...]:
        mode_width_px, too_slow = mode["size"][0], max(0, fps - mode["fps"])
        if width_px is None:
            return too_slow, -mode_width_px, -mode["bit_depth"]
        return max(0, width_px - mode_width_px), too_slow, mode_width_px, -mode["bit_depth"]

    # Binned modes may trim a few rows.
    whole = 0.98 * max(map(area, raw_modes))
    return min((mode for mode in raw_modes if area(mode) >= whole), key=cost)
