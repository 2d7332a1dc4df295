"""The `[capture]` table of the config file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from walnut_edge.common.settings import Table

PLAIN_WIDTH_PX = 640


class CaptureSettings(Table):
    # With neither side given, a camera has its own size. Otherwise None is `PLAIN_WIDTH_PX`.
    width_px: int | None = Field(default=None, ge=64, le=8192, multiple_of=2)
    # None keeps a Pi sensor's own shape: any other shape crops its view.
    height_px: int | None = Field(default=None, ge=64, le=8192, multiple_of=2)
    # None is 30 for cameras and the demo, 5 for pictures, and a video file's own rate.
    fps: float | None = Field(default=None, ge=0.1, le=1000)
    loop: bool = False
    # 180 is for a camera that is mounted upside down.
    rotation_deg: Literal[0, 180] = 0
    camera_index: int = Field(default=0, ge=0)
    # None is automatic, in the tuning's short mode, which raises gain sooner to smear less.
    exposure_us: int | None = Field(default=None, gt=0)
    # A ceiling on the automatic exposure. Above it, only the gain rises.
    max_exposure_us: int | None = Field(default=None, ge=100)
    # None leaves the lens where its tuning puts it. Autofocus would change the focal length.
    focus_m: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _one_exposure(self) -> Self:
        if self.exposure_us and self.max_exposure_us:
            raise ValueError("give exposure_us or max_exposure_us, not both")
        return self

    @property
    def camera_fps(self) -> float:
        return self.fps or 30.0

    @property
    def uses_own_size(self) -> bool:
        return self.width_px is None and self.height_px is None

    def size_px(self, height_per_width: float = 9 / 16) -> tuple[int, int]:
        """The width and height to ask of a source that has no size of its own, or is not to use it."""
        width_px = self.width_px or PLAIN_WIDTH_PX
        return width_px, self.height_px or 2 * round(width_px * height_per_width / 2)

    def calibrated_at(self, width_px: int, height_px: int) -> Self:
        """These settings for a camera whose calibration is of this size, which becomes its default."""
        if not self.uses_own_size or width_px % 2 or height_px % 2:
            return self
        return self.model_copy(update={"width_px": width_px, "height_px": height_px})
