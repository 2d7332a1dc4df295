"""The checks of `walnut doctor`. Each yields its findings, and a fault comes with its fix."""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np

from walnut_edge.api.daemon import listen
from walnut_edge.api.problems import Code
from walnut_edge.capture.devices import holders
from walnut_edge.capture.frame import SourceError
from walnut_edge.capture.picamera import CANNOT_IMPORT, NOT_INSTALLED, import_picamera2
from walnut_edge.client import NoResult
from walnut_edge.common import board
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.shipped import DEFAULT_MODEL, is_shipped
from walnut_edge.diagnostics import installed
from walnut_edge.diagnostics.device import Device, Picture
from walnut_edge.diagnostics.self_test import known_answer
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.settings import NEEDS_CALIBRATION

WARM_C, THROTTLED_C = 75, 80
LOW_DISK_MIB, FULL_DISK_MIB = 1000, 100
DAY_S = 24 * 3600
COOLING = "fit the active cooler, and shade and vent the case"
SUPPLY = "use a 5 V 5 A supply with a short, thick cable; under-voltage can corrupt the SD card"
CALIBRATE = "run `walnut calibrate` on frames from this camera, and set locate.calibration to the result"
SETUP = "run setup.sh, which installs python3-picamera2 from apt"
FIXES = {
    Code.DETECTOR_FAILED: f"free some memory, or go back: sudo walnut model {DEFAULT_MODEL}",
    Code.SOURCE_ENDED: "set capture.loop, or give a camera as the source",
    Code.TOO_DARK: "uncover the lens, add light, or raise capture.exposure_us",
    Code.OVEREXPOSED: "turn the camera from the sun, or lower capture.exposure_us",
    Code.FEATURELESS: "clean the lens, and point it at the tree",
    Code.BLURRED: "clean and focus the lens (capture.focus_m), and hold the camera still",
    Code.FROZEN: "restart the camera",
    Code.STALE: "check the cable; if the model is too slow, use a faster one or raise max_age_ms",
}


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "skipped", "warning", "FAULT"]
    detail: str
    fix: str = ""


Findings = Iterator[Finding]


def config(device: Device) -> Findings:
    try:
        _ = device.config
    except WalnutError as error:
        denied = isinstance(error.__cause__, PermissionError)
        yield Finding("FAULT", str(error), "run this with sudo" if denied else "correct the file")
    else:
        yield Finding("ok", str(device.config_path or "no file, so the defaults"))


def numpy(device: Device) -> Findings:
    if device.source != "camera":
        yield Finding("skipped", "the source does not need picamera2")
        return
    try:
        import_picamera2()
    except SourceError as error:
        if "numpy" in str(error).lower():
            fix = f"NumPy {np.__version__} is not the one that apt's picamera2 was built for: run setup.sh"
        else:
            fix = SETUP
        yield Finding("FAULT", str(error), fix)
    else:
        yield Finding("ok", f"picamera2 imports with NumPy {np.__version__}")


def permissions(device: Device) -> Findings:
    account, faults = device.account, []
    for node in filter(Path.exists, device.nodes):
        if not (account.can_read(node) and account.can_write(node)):
            fix = (
                f"it needs the group 'video' and mode 660 (Raspberry Pi OS's udev rules see to that), "
                f"and the user must be in the group: sudo usermod -aG video {account.name or '$USER'}"
            )
            faults.append(Finding("FAULT", f"{account} cannot open {node}", fix))
    for path in (device.config_path, Path(device.config.model), device.config.locate.calibration):
        if path and path.exists() and not account.can_read(path):
            fix = f"keep it in {installed.CONFIG.parent}, with the group '{installed.USER}' and mode 640"
            faults.append(Finding("FAULT", f"{account} cannot read {path}", fix))
    yield from faults or [Finding("ok", f"{account} can open what the daemon needs")]


def model(device: Device) -> Findings:
    settings, go_back = device.config, f"sudo walnut model {DEFAULT_MODEL}"
    shipped = is_shipped(settings.model)
    fix = "run setup.sh again" if shipped else f"give `sudo walnut model` a good copy, or go back: {go_back}"
    try:
        answer = known_answer(Detector(settings.model, settings.threads))
    except WalnutError as error:
        yield Finding("FAULT", str(error), fix)
        return
    detail = f"{settings.model} {answer}"
    if not answer.passed:
        # A model trained on photographs alone may be sound, and not know rendered nuts.
        yield Finding("FAULT" if shipped else "warning", detail, fix)
    elif answer.too_slow_for(settings.max_age_ms):
        yield Finding("warning", detail, "results will be stale: use a faster model, or raise max_age_ms")
    else:
        yield Finding("ok", detail)


def port(device: Device) -> Findings:
    if not isinstance(device.status, NoResult):
        yield Finding("ok", f"the daemon answers on port {device.config.port}")
        return
    if device.status.code == Code.UNAUTHORIZED:
        fix = f"if the config's token was changed: sudo systemctl restart {installed.NAME}"
        yield Finding("FAULT", f"the daemon on port {device.config.port} has another token", fix)
        return
    try:
        listen(device.config).close()
    except WalnutError as error:
        yield Finding("FAULT", str(error), "`sudo ss -ltnp` shows who has a port; or change host or port")
        return
    if installed.is_the_services(device.config_path):
        fix = f"mend the other faults, then: sudo systemctl restart {installed.NAME}"
        yield Finding("FAULT", "the service is not running", fix)
    else:
        yield Finding("ok", f"port {device.config.port} is free, and no daemon runs")


def camera(device: Device) -> Findings:
    picture, problem = device.picture, None if isinstance(device.status, NoResult) else device.status.problem
    if problem and problem.code in FIXES:
        yield Finding("FAULT", problem.detail, FIXES[problem.code])
    elif isinstance(picture, SourceError) and str(picture).startswith((NOT_INSTALLED, CANNOT_IMPORT)):
        yield Finding("FAULT", str(picture), SETUP)
    elif isinstance(picture, SourceError):
        held = ", ".join(holders(device.nodes))
        fix = "check the cable and the config's source; `rpicam-hello --list-cameras` lists Pi cameras"
        yield Finding("FAULT", str(picture), f"{fix}; camera devices are held by {held}" if held else fix)
    elif problem:
        yield Finding("FAULT", problem.detail, CALIBRATE)
    elif picture.blind:  # No fault, since a first frame can come before the exposure has settled.
        yield Finding("warning", picture.blind.detail, FIXES[Code(picture.blind.flaw)])
    else:
        yield Finding("ok", f"{picture.source} gives {picture.size_px[0]}x{picture.size_px[1]} px")


def calibration(device: Device) -> Findings:
    if not (path := device.config.locate.calibration):
        if device.source == "demo":
            yield Finding("ok", "the demo has its own")
        elif device.config.locate.mount or device.config.locate.reach:
            yield Finding("FAULT", NEEDS_CALIBRATION, CALIBRATE)
        elif not isinstance(device.status, NoResult) and device.status.camera["calibrated"]:
            yield Finding("ok", f"the running daemon has one for {device.status.camera['name']}")
        else:
            yield Finding("skipped", "there is none, so results have no positions in metres")
        return
    try:
        lens = Calibration.read(path)
        if isinstance(picture := device.picture, Picture):
            lens.scale_for(picture.size_px, picture.crop_px)
    except WalnutError as error:
        yield Finding("FAULT", str(error), CALIBRATE)
    else:
        yield Finding("ok", f"{path} {'fits the camera' if isinstance(picture, Picture) else 'can be read'}")


def heat(_: Device) -> Findings:
    if (now_c := board.temperature_c()) is None:
        yield Finding("skipped", "this machine gives no temperature")
    elif now_c >= WARM_C:
        detail = f"{now_c:.0f} C; the processor slows from {THROTTLED_C} C"
        yield Finding("FAULT" if now_c >= THROTTLED_C else "warning", detail, COOLING)
    else:
        yield Finding("ok", f"{now_c:.0f} C")


def power(_: Device) -> Findings:
    if (flags := board.throttling()) is None:
        yield Finding("skipped", "vcgencmd gives no answer")
    elif "under_voltage" in flags.now:
        yield Finding("FAULT", "under-voltage now", SUPPLY)
    elif "under_voltage" in flags.since_boot:
        yield Finding("FAULT", "under-voltage since this boot", f"{SUPPLY}; a reboot clears the flag")
    elif flags.since_boot:
        yield Finding("warning", f"slowed since this boot: {', '.join(flags.since_boot)}", COOLING)
    else:
        yield Finding("ok", "no under-voltage or throttling since this boot")


def disk(device: Device) -> Findings:
    folder = next(filter(Path.exists, device.fault_log.parents))
    free_mib = shutil.disk_usage(folder).free >> 20
    detail = f"{free_mib} MiB free in {folder}"
    if free_mib < LOW_DISK_MIB:
        fix = "make room for the fault log and upgrades; `sudo apt-get clean` is a start"
        yield Finding("FAULT" if free_mib < FULL_DISK_MIB else "warning", detail, fix)
    else:
        yield Finding("ok", detail)


def clock(_: Device) -> Findings:
    now = f"{datetime.fromtimestamp(time.time(), UTC):%Y-%m-%d %H:%M} UTC"
    fix = "connect to a network, or `sudo date -s`, and fit the clock's battery; age_ms is right regardless"
    if time.time() < Path(__file__).stat().st_mtime - DAY_S:
        yield Finding("FAULT", f"{now} is before this software was installed", fix)
    elif board.clock_synchronised() is False:
        yield Finding("warning", f"{now} is not synchronised, so captured_at may be wrong", fix)
    else:
        yield Finding("ok", now)


CHECKS: dict[str, Callable[[Device], Findings]] = {
    check.__name__: check
    for check in (config, numpy, permissions, model, port, camera, calibration, heat, power, disk, clock)
}


def report(device: Device, names: list[str]) -> Iterator[tuple[str, Finding]]:
    for name in names:
        try:
            yield from ((name, finding) for finding in CHECKS[name](device))
        except WalnutError:  # Checks catch their own, which leaves only the config's.
            yield name, Finding("skipped", "the config cannot be read")
