"""The daemon's settings. docs/serve.md describes each key."""

import os
import re
from pathlib import Path

from pydantic import Field, SecretStr, ValidationError, field_validator

from walnut_edge.capture.settings import CaptureSettings
from walnut_edge.common.settings import Table
from walnut_edge.common.toml_file import read_toml
from walnut_edge.common.validation import first_fault
from walnut_edge.detect.shipped import DEFAULT_MODEL, is_shipped
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.settings import FitnessLimits, LocateSettings
from walnut_edge.images import MAX_PIXELS


class Limits(Table):
    upload_mib: int = Field(default=64, ge=1)
    upload_megapixels: float = Field(default=MAX_PIXELS / 1e6, gt=0, le=MAX_PIXELS / 1e6)
    upload_timeout_s: float = Field(default=30, gt=0)
    uploads: int = Field(default=8, ge=1)
    waiting_polls: int = Field(default=64, ge=1)
    streams: int = Field(default=16, ge=1)
    pictures: int = Field(default=8, ge=1)


class Config(Table):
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
    fitness: FitnessLimits = FitnessLimits()
    locate: LocateSettings = LocateSettings()
    limits: Limits = Limits()

    @field_validator("token")
    @classmethod
    def _hard_to_guess(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]{16,256}", token.get_secret_value()):
            raise ValueError("must be 16 to 256 ASCII characters without spaces")
        return token


def url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def load_config(path: Path | None, **overrides: object) -> Config:
    """The file, under the overrides that are not None. Paths in the file are relative to it."""
    values = _anchored(read_toml(path, Config), path.absolute().parent) if path else {}
    try:
        return Config.model_validate(values | {k: v for k, v in overrides.items() if v is not None})
    except ValidationError as error:
        raise WalnutError(first_fault(error)) from error


def _anchored(config: Config, folder: Path) -> dict[str, object]:
    def place(path: str | Path) -> Path:
        return folder / os.path.expanduser(path)  # noqa: PTH111 - Path's fails on a file named "~a"

    values, source = dict(config), config.source.get_secret_value()
    if not is_shipped(config.model):
        values["model"] = str(place(config.model))
    if source not in ("", "camera", "demo") and ":/" not in source:
        values["source"] = str(place(source))
    if config.locate.calibration:
        values["locate"] = dict(config.locate) | {"calibration": place(config.locate.calibration)}
    return values
