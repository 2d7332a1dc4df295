"""Finds green walnuts among green leaves."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from walnut_edge.detect.detections import Detections
    from walnut_edge.detect.detector import Detector

__all__ = ["Detections", "Detector"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `walnut --help` does not wait for NumPy and OpenCV.
    if name in __all__:
        from walnut_edge.detect import detector

        return getattr(detector, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
