"""The settings that the live pipeline needs."""

from dataclasses import dataclass

from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.imaging.quality import QualityLimits


@dataclass(frozen=True)
class AnalysisSettings:
    threshold: float | None  # None uses the model's own.
    quality: QualityLimits
    locate: LocateSettings
    rendered_size_px: tuple[int, int]  # of the frames of a rendered source, for its built-in calibration
    max_age_ms: float  # It bounds the work on a crowded frame.
    calibration: Calibration | None = None  # a recording's own, which is used instead of a file


@dataclass(frozen=True)
class PipelineSettings:
    analysis: AnalysisSettings
    loop: bool  # Play a recording again when it ends.
