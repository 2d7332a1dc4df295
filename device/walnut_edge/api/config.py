"""The daemon's config file. docs/serve.md describes each key."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pydantic import Field, SecretStr, ValidationError, field_validator

from walnut_edge.api.settings import AccessSettings, ApiSettings, RequestLimits
from walnut_edge.capture.settings import CaptureSettings
from walnut_edge.collect.settings import CollectSettings
from walnut_edge.common.settings import Table
from walnut_edge.common.toml_file import read_toml
from walnut_edge.common.validation import first_fault
from walnut_edge.detect.shipped import DEFAULT_MODEL, is_shipped
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.calibration import Calibration, CalibrationError
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.imaging.quality import QualityLimits
from walnut_edge.pipeline.settings import AnalysisSettings, PipelineSettings
from walnut_edge.recording.settings import RecordSettings, ReplaySettings


class Config(Table):
    """The whole file. Each part of the daemon is given only its own settings, from the methods below."""

    source: SecretStr = SecretStr("camera")
    model: str = DEFAULT_MODEL
    threads: int | None = Field(default=None, ge=1, le=64)
    threshold: float | None = Field(default=None, gt=0, lt=1)
    max_age_ms: float = Field(default=500, gt=0)
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    token: SecretStr | None = None
    allowed_hosts: tuple[str, ...] = ()
    capture: CaptureSettings = CaptureSettings()
    fitness: QualityLimits = QualityLimits()
    locate: LocateSettings = LocateSettings()
    limits: RequestLimits = RequestLimits()
    collect: CollectSettings = CollectSettings()
    record: RecordSettings = RecordSettings()
    replay: ReplaySettings = ReplaySettings()

    @field_validator("token")
    @classmethod
    def _hard_to_guess(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]{16,256}", token.get_secret_value()):
            raise ValueError("must be 16 to 256 ASCII characters without spaces")
        return token

    def capture_settings(self) -> CaptureSettings:
        """A calibration sets a camera's default size, since it may fit no other."""
        if self.locate.calibration:
            with suppress(CalibrationError):  # The pipeline reports it.
                made = Calibration.read(self.locate.calibration)
                return self.capture.calibrated_at(made.image_width, made.image_height)
        return self.capture

    def pipeline_settings(self) -> PipelineSettings:
        analysis = AnalysisSettings(
            self.threshold, self.fitness, self.locate, self.capture.size_px(), self.max_age_ms
        )
        return PipelineSettings(analysis, self.capture.loop)

    def access_settings(self) -> AccessSettings:
        return AccessSettings(self.host, self.port, self.token, self.allowed_hosts)

    def api_settings(self) -> ApiSettings:
        return ApiSettings(
            self.access_settings(), self.limits, self.max_age_ms, self.fitness, self.locate.mount
        )


def url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def load_config(path: Path | None, **overrides: object) -> Config:
    """Reads the file, then applies the overrides that are not None. Its paths are relative to it."""
    values = _with_absolute_paths(read_toml(path, Config), path.absolute().parent) if path else {}
    try:
        return Config.model_validate(values | {k: v for k, v in overrides.items() if v is not None})
    except ValidationError as error:
        raise WalnutError(first_fault(error)) from error


def _with_absolute_paths(config: Config, folder: Path) -> dict[str, object]:
    def absolute(path: str | Path) -> Path:
        return folder / os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser fails on "~a"

    # Keys that the file leaves out stay unset, so that a replay can take them from its recording.
    values = {key: getattr(config, key) for key in config.model_fields_set}
    source = config.source.get_secret_value()
    if not is_shipped(config.model):
        values["model"] = str(absolute(config.model))
    if source not in ("", "camera", "demo") and ":/" not in source:
        values["source"] = str(absolute(source))
    if config.locate.calibration:
        values["locate"] = config.locate.model_copy(
            update={"calibration": absolute(config.locate.calibration)}
        )
    for key, table in ("collect", config.collect), ("record", config.record):
        if table.folder:
            values[key] = table.model_copy(update={"folder": absolute(table.folder)})
    return values
