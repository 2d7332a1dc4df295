"""The checks of `walnut doctor`. Each yields one or more results, and a fault comes with its fix."""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np

from walnut_edge.api.daemon import listen
from walnut_edge.api.problems import RequestCode
from walnut_edge.capture.choose import USB_PREFIXES
from walnut_edge.capture.demo import DemoSource
from walnut_edge.capture.devices import holders
from walnut_edge.capture.frame import SourceError
from walnut_edge.capture.picamera import CANNOT_IMPORT, NOT_INSTALLED, import_picamera2
from walnut_edge.client import NoResult
from walnut_edge.common import board
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.shipped import DEFAULT_MODEL, is_shipped
from walnut_edge.diagnostics import installed
from walnut_edge.diagnostics.device import CameraFrame, Device
from walnut_edge.diagnostics.known_answer import run_known_answer_test
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.calibration import load_calibration
from walnut_edge.pipeline.faults import FaultCode

WARM_C, THROTTLED_C = 75, 80
LOW_DISK_MIB, FULL_DISK_MIB = 1000, 100
DAY_S = 24 * 3600
COOLING = "fit the active cooler, and shade and vent the case"
SUPPLY = "use a 5 V 5 A supply with a short, thick cable; under-voltage can corrupt the SD card"
CALIBRATE = "run `walnut calibrate` on frames from this camera, and set locate.calibration to the result"
SETUP = "run setup.sh, which installs or upgrades python3-picamera2 from apt"
FIXES: dict[str, str] = {
    FaultCode.DETECTOR_FAILED: f"free some memory, or go back: sudo walnut model {DEFAULT_MODEL}",
    FaultCode.SOURCE_ENDED: "set capture.loop, or give a camera as the source",
    FaultCode.TOO_DARK: "uncover the lens, add light, or raise capture.max_exposure_us or exposure_us",
    FaultCode.OVEREXPOSED: "turn the camera from the sun, or remove capture.exposure_us",
    FaultCode.FEATURELESS: "clean the lens, and point it at the tree",
    FaultCode.BLURRED: "clean and focus the lens (capture.focus_m); if it moves, set capture.max_exposure_us",
    FaultCode.COVERED: "clear what hides part of the lens, and point it at the tree",
    FaultCode.COLOUR_CAST: "point the camera at the tree, and check its white balance and infrared filter",
    FaultCode.NOISY: "add light, and check the camera's cable",
    FaultCode.FROZEN: "restart the camera",
    FaultCode.STALE: "check the link; if the model is too slow, use a faster one or raise max_age_ms",
}


@dataclass(frozen=True)
class CheckResult:
    level: Literal["ok", "skipped", "warning", "FAULT"]
    detail: str
    fix: str = ""


CheckResults = Iterator[CheckResult]


def check_config(device: Device) -> CheckResults:
    try:
        _ = device.config
    except WalnutError as error:
        denied = isinstance(error.__cause__, PermissionError)
        yield CheckResult("FAULT", str(error), "run this with sudo" if denied else "correct the file")
    else:
        yield CheckResult("ok", str(device.config_path or "no file, so the defaults"))


def check_numpy(device: Device) -> CheckResults:
    if device.source != "camera":
        yield CheckResult("skipped", "the source does not need picamera2")
        return
    try:
        import_picamera2()
    except SourceError as error:
        if "numpy" in str(error).lower():
            fix = f"NumPy {np.__version__} is not the one that apt's picamera2 was built for: run setup.sh"
        else:
            fix = SETUP
        yield CheckResult("FAULT", str(error), fix)
    else:
        yield CheckResult("ok", f"picamera2 imports with NumPy {np.__version__}")


def check_permissions(device: Device) -> CheckResults:
    account, faults = device.account, []
    for node in filter(Path.exists, device.nodes):
        if not (account.can_read(node) and account.can_write(node)):
            fix = (
                f"it needs the group 'video' and mode 660 (Raspberry Pi OS's udev rules see to that), "
                f"and the user must be in the group: sudo usermod -aG video {account.name or '$USER'}"
            )
            faults.append(CheckResult("FAULT", f"{account} cannot open {node}", fix))
    for path in (device.config_path, Path(device.config.model), device.config.locate.calibration):
        if path and path.exists() and not account.can_read(path):
            fix = f"keep it in {installed.CONFIG.parent}, with the group '{installed.USER}' and mode 640"
            faults.append(CheckResult("FAULT", f"{account} cannot read {path}", fix))
    yield from faults or [CheckResult("ok", f"{account} can open what the daemon needs")]


def check_model(device: Device) -> CheckResults:
    settings, go_back = device.config, f"sudo walnut model {DEFAULT_MODEL}"
    shipped = is_shipped(settings.model)
    fix = "run setup.sh again" if shipped else f"give `sudo walnut model` a good copy, or go back: {go_back}"
    try:
        answer = run_known_answer_test(Detector(settings.model, settings.threads))
    except WalnutError as error:
        yield CheckResult("FAULT", str(error), fix)
        return
    detail = f"{settings.model} {answer}"
    if not answer.passed:
        # A model trained on photographs alone may be sound, and not know rendered nuts.
        yield CheckResult("FAULT" if shipped else "warning", detail, fix)
    elif answer.too_slow_for(settings.max_age_ms):
        yield CheckResult("warning", detail, "results will be stale: use a faster model, or raise max_age_ms")
    else:
        yield CheckResult("ok", detail)


def check_port(device: Device) -> CheckResults:
    if not isinstance(device.status, NoResult):
        yield CheckResult("ok", f"the daemon answers on port {device.config.port}")
        return
    if device.status.code == RequestCode.UNAUTHORIZED:
        fix = f"if the config's token was changed: sudo systemctl restart {installed.NAME}"
        yield CheckResult("FAULT", f"the daemon on port {device.config.port} has another token", fix)
        return
    try:
        listen(device.config.access_settings()).close()
    except WalnutError as error:
        yield CheckResult("FAULT", str(error), "`sudo ss -ltnp` shows who has a port; or change host or port")
        return
    if installed.is_service_config(device.config_path):
        fix = f"mend the other faults, then: sudo systemctl restart {installed.NAME}"
        yield CheckResult("FAULT", "the service is not running", fix)
    else:
        yield CheckResult("ok", f"port {device.config.port} is free, and no daemon runs")


def source_fix(source: str) -> str:
    """Returns what to try when a source of this kind gives no frame."""
    if source == "camera":
        return "check the cable and the config's source; `rpicam-hello --list-cameras` lists Pi cameras"
    if source.startswith(USB_PREFIXES):
        return "check the cable and the config's source; `ls /dev/v4l/by-id` lists USB cameras"
    if "://" in source:
        return "check the camera's power and network, and try the config's URL in a player such as VLC"
    return "check that the config's source is a video, a picture or a folder of pictures"


def check_camera(device: Device) -> CheckResults:
    frame, problem = device.frame, None if isinstance(device.status, NoResult) else device.status.problem
    if problem and problem.code in FIXES:
        yield CheckResult("FAULT", problem.detail, FIXES[problem.code])
    elif isinstance(frame, SourceError) and str(frame).startswith((NOT_INSTALLED, CANNOT_IMPORT)):
        yield CheckResult("FAULT", str(frame), SETUP)
    elif isinstance(frame, SourceError):
        held = ", ".join(holders(device.nodes))
        fix = source_fix(device.source)
        yield CheckResult("FAULT", str(frame), f"{fix}; camera devices are held by {held}" if held else fix)
    elif problem:
        yield CheckResult("FAULT", problem.detail, CALIBRATE)
    elif frame.blind:  # Only a warning: a first frame can come before the exposure has settled.
        yield CheckResult("warning", frame.blind.detail, FIXES[frame.blind.flaw])
    else:
        yield CheckResult("ok", f"{frame.source} gives {frame.size_px[0]}x{frame.size_px[1]} px")


def check_calibration(device: Device) -> CheckResults:
    settings = device.config.locate
    focal_px = DemoSource.focal_px if device.source == "demo" else None
    try:
        lens = load_calibration(settings, device.config.capture.size_px(), focal_px)
        if lens and settings.calibration and isinstance(frame := device.frame, CameraFrame):
            lens.check_view(frame.size_px, frame.crop_px)
    except WalnutError as error:
        yield CheckResult("FAULT", str(error), CALIBRATE)
        return
    if settings.calibration:
        verdict = "fits the camera" if isinstance(device.frame, CameraFrame) else "can be read"
        yield CheckResult("ok", f"{settings.calibration} {verdict}")
    elif lens:
        yield CheckResult("ok", "the demo has its own")
    elif not isinstance(device.status, NoResult) and device.status.camera["calibrated"]:
        yield CheckResult("ok", f"the running daemon has one for {device.status.camera['name']}")
    else:
        yield CheckResult("skipped", "there is none, so results have no positions in metres")


def check_heat(_: Device) -> CheckResults:
    if (now_c := board.temperature_c()) is None:
        yield CheckResult("skipped", "this machine gives no temperature")
    elif now_c >= WARM_C:
        detail = f"{now_c:.0f} C; the processor slows from {THROTTLED_C} C"
        yield CheckResult("FAULT" if now_c >= THROTTLED_C else "warning", detail, COOLING)
    else:
        yield CheckResult("ok", f"{now_c:.0f} C")


def check_power(_: Device) -> CheckResults:
    if (flags := board.throttling()) is None:
        yield CheckResult("skipped", "vcgencmd gives no answer")
    elif "under_voltage" in flags.now:
        yield CheckResult("FAULT", "under-voltage now", SUPPLY)
    elif "under_voltage" in flags.since_boot:
        yield CheckResult("FAULT", "under-voltage since this boot", f"{SUPPLY}; a reboot clears the flag")
    elif flags.since_boot:
        yield CheckResult("warning", f"slowed since this boot: {', '.join(flags.since_boot)}", COOLING)
    else:
        yield CheckResult("ok", "no under-voltage or throttling since this boot")


def check_disk(device: Device) -> CheckResults:
    folder = next(filter(Path.exists, device.fault_log.parents))
    free_mib = shutil.disk_usage(folder).free >> 20
    detail = f"{free_mib} MiB free in {folder}"
    if free_mib < LOW_DISK_MIB:
        fix = "make room for the fault log and upgrades; `sudo apt-get clean` is a start"
        yield CheckResult("FAULT" if free_mib < FULL_DISK_MIB else "warning", detail, fix)
    else:
        yield CheckResult("ok", detail)


def check_clock(_: Device) -> CheckResults:
    now = f"{datetime.fromtimestamp(time.time(), UTC):%Y-%m-%d %H:%M} UTC"
    fix = "connect to a network, or `sudo date -s`, and fit the clock's battery; age_ms is right regardless"
    if time.time() < Path(__file__).stat().st_mtime - DAY_S:
        yield CheckResult("FAULT", f"{now} is before this software was installed", fix)
    elif board.clock_synchronised() is False:
        yield CheckResult("warning", f"{now} is not synchronised, so captured_at may be wrong", fix)
    else:
        yield CheckResult("ok", now)


CHECKS: dict[str, Callable[[Device], CheckResults]] = {
    "config": check_config,
    "numpy": check_numpy,
    "permissions": check_permissions,
    "model": check_model,
    "port": check_port,
    "camera": check_camera,
    "calibration": check_calibration,
    "heat": check_heat,
    "power": check_power,
    "disk": check_disk,
    "clock": check_clock,
}


def run_checks(device: Device, names: list[str]) -> Iterator[tuple[str, CheckResult]]:
    """Runs the named checks, and yields each result with its check's name."""
    for name in names:
        try:
            yield from ((name, result) for result in CHECKS[name](device))
        except WalnutError:  # Each check catches its own errors, so this one is from loading the config.
            yield name, CheckResult("skipped", "the config cannot be read")
