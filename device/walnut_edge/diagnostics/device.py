"""What `walnut doctor` can learn about a device. Each fact is looked up once, and only if a check asks."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from walnut_edge.api.config import Config, load_config, url
from walnut_edge.api.problems import ProblemDetails
from walnut_edge.api.schemas import CameraStatus
from walnut_edge.capture.choose import USB_PREFIXES, choose_source
from walnut_edge.capture.devices import pi_camera_nodes
from walnut_edge.capture.frame import Crop, SourceError
from walnut_edge.client import Client, NoResult
from walnut_edge.diagnostics import installed
from walnut_edge.diagnostics.account import Account
from walnut_edge.errors import WalnutError
from walnut_edge.imaging.quality import QualityFault, check_quality
from walnut_edge.pipeline.fault_log import FaultEpisode, read_episodes
from walnut_edge.pipeline.faults import FaultCode

FIRST_FRAME_S = 30.0
STARTING_S = 10.0
WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class DaemonStatus(BaseModel, extra="allow"):
    """The fields of `/v1/status` that the checks read. In an upgrade, the daemon is another version."""

    camera: CameraStatus
    problem: ProblemDetails | None


@dataclass(frozen=True)
class CameraFrame:
    """What one frame tells about the camera."""

    source: str
    size_px: tuple[int, int]
    crop_px: Crop | None
    blind: QualityFault | None = None  # Set only when no daemon runs, since one reports this itself.


@dataclass(frozen=True)
class Device:
    config_path: Path | None
    fault_log: Path
    account: Account

    @classmethod
    def find(cls, config_path: Path | None) -> "Device":
        """Describes this device, using the service's config unless another is given."""
        path = config_path or (installed.CONFIG if installed.CONFIG.exists() else None)
        as_service = os.geteuid() == 0 and installed.is_service_config(path)
        return cls(path, installed.FAULT_LOG, Account(installed.USER if as_service else None))

    @cached_property
    def config(self) -> Config:
        return load_config(self.config_path, token=os.environ.get("WALNUT_TOKEN") or None)

    @property
    def source(self) -> str:
        return self.config.source.get_secret_value()

    @property
    def nodes(self) -> list[Path]:
        """The device nodes that the configured source needs."""
        if self.source == "camera":
            return pi_camera_nodes()
        return [Path(self.source)] if self.source.startswith(USB_PREFIXES) else []

    @cached_property
    def status(self) -> DaemonStatus | NoResult:
        """The daemon's status, or why there is none. A starting daemon is given time for its first frame."""
        deadline_s = time.monotonic() + STARTING_S
        while isinstance(status := self._request_status(), DaemonStatus) and time.monotonic() < deadline_s:
            if not (status.problem and status.problem.code is FaultCode.STARTING):
                break
            time.sleep(0.2)
        return status

    def _request_status(self) -> DaemonStatus | NoResult:
        config = self.config
        address = url(WILDCARDS.get(config.host, config.host), config.port)
        client = Client(address, config.token.get_secret_value() if config.token else None)
        try:
            return DaemonStatus.model_validate(client.status())
        except NoResult as refusal:
            return refusal
        except ValidationError:
            return NoResult("bad-reply", f"{address} is not a Walnut Edge daemon")

    @cached_property
    def faults(self) -> list[FaultEpisode]:
        return read_episodes(self.fault_log)

    @cached_property
    def frame(self) -> CameraFrame | SourceError:
        """A frame from the camera. A running daemon is asked, because only one process can open a camera."""
        if isinstance(self.status, NoResult):
            return self._first_frame()
        try:  # The config may have changed since the daemon read it.
            choose_source(self.source, self.config.capture)
        except WalnutError as error:
            return SourceError(str(error))
        camera, problem = self.status.camera, self.status.problem
        if not (image := camera["image"]):
            return SourceError(problem.detail if problem else "the daemon has no frame")
        crop_px = camera["sensor"].crop_px if camera["sensor"] else None
        return CameraFrame(camera["name"], (image["width"], image["height"]), crop_px)

    def _first_frame(self) -> CameraFrame | SourceError:
        """Opens the camera in a child process, as the daemon's user."""
        request = json.dumps([self.source, self.config.capture_settings().model_dump()])
        command = sys.executable, "-P", "-m", "walnut_edge.diagnostics.first_frame"
        try:
            done = self.account.run(*command, stdin=request, timeout_s=FIRST_FRAME_S)
        except subprocess.TimeoutExpired:
            return SourceError(f"the camera hung for {FIRST_FRAME_S:g} s: check its cable, then reboot")
        last_line = (done.stdout or done.stderr).strip().rpartition("\n")[2]
        if done.returncode:
            return SourceError(last_line or f"opening the camera crashed, with status {done.returncode}")
        name, size_px, crop_px, quality = json.loads(last_line)
        return CameraFrame(
            name, tuple(size_px), crop_px and tuple(crop_px), check_quality(quality, self.config.fitness)
        )
