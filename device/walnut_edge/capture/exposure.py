"""What a camera is asked to expose for, and a ceiling on a Pi camera's automatic exposure."""

from dataclasses import dataclass

from walnut_edge.errors import WalnutError

AUTOMATIC = 0  # as an ExposureTime
# A sensor rounds exposure to whole rows and gain to its own steps.
EXPOSURE_TOLERANCE, GAIN_TOLERANCE = 1.05, 1.02


class NoExposureControlError(WalnutError):
    """The source cannot expose as it was asked to."""


@dataclass(frozen=True)
class Exposure:
    """A fixed exposure, or a ceiling on the automatic one. With neither, it is fully automatic."""

    fixed_us: int | None = None
    ceiling_us: int | None = None


class ExposureCeiling:
    """Fixes the exposure at the ceiling while the light is dim, and frees it when the light is bright.

    libcamera has no control for this. Gain stays automatic, so the light is bright once the gain has come
    down to its minimum.
    """

    def __init__(self, ceiling_us: int, min_gain: float) -> None:
        self._ceiling_us, self._min_gain = ceiling_us, min_gain
        self._fixed = False

    def exceeded_by(self, exposure_us: int) -> bool:
        return exposure_us > EXPOSURE_TOLERANCE * self._ceiling_us

    def update(self, exposure_us: int, gain: float) -> int | None:
        """Returns the `ExposureTime` to set after a frame with these values, or None to leave it."""
        # A control takes some frames to act, so frames that are too long still come after it is fixed.
        fixed = self.exceeded_by(exposure_us) or (self._fixed and gain > GAIN_TOLERANCE * self._min_gain)
        if fixed == self._fixed:
            return None
        self._fixed = fixed
        return self._ceiling_us if fixed else AUTOMATIC
