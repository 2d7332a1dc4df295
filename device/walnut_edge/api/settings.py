"""The settings that the HTTP API needs."""

from dataclasses import dataclass

from pydantic import Field, SecretStr

from walnut_edge.common.settings import Table
from walnut_edge.geometry.settings import Mount
from walnut_edge.images import MAX_PIXELS
from walnut_edge.imaging.quality import QualityLimits


class RequestLimits(Table):
    """The `[limits]` table of the config file. `uploads` to `pictures` count requests served at once."""

    upload_mib: int = Field(default=64, ge=1)
    upload_megapixels: float = Field(default=MAX_PIXELS / 1e6, gt=0, le=MAX_PIXELS / 1e6)
    upload_decode_mb: float = Field(default=350, gt=0)
    upload_timeout_s: float = Field(default=30, gt=0)
    uploads: int = Field(default=8, ge=1)
    waiting_polls: int = Field(default=64, ge=1)
    streams: int = Field(default=16, ge=1)
    pictures: int = Field(default=8, ge=1)
    requests_per_s: float = Field(default=300, ge=1)


@dataclass(frozen=True)
class AccessSettings:
    host: str
    port: int
    token: SecretStr | None
    allowed_hosts: tuple[str, ...]


@dataclass(frozen=True)
class ApiSettings:
    access: AccessSettings
    limits: RequestLimits
    max_age_ms: float
    quality: QualityLimits  # for uploads
    mount: Mount | None = None  # for the simulator
