"""Hands a frame's result to the map of targets."""

from walnut_edge.capture.frame import Frame
from walnut_edge.geometry.map_inputs import FrameBoxes
from walnut_edge.pipeline.snapshot import FrameResult


def frame_boxes(frame: Frame, result: FrameResult) -> FrameBoxes:
    """Dates a result by the middle of its exposure if the source knows that, or else by arrival."""
    assert result.positions, "only fruit that have been located can be mapped"
    time_s = frame.captured_s
    if frame.exposure_began_s is not None:
        time_s = (frame.exposure_began_s + frame.captured_s) / 2
    return FrameBoxes(
        time_s,
        frame.exposure_began_s is not None,
        (frame.image.shape[1], frame.image.shape[0]),
        result.positions.cones,
        result.found.scores,
        result.tracks.ids,
        result.coverage.looked_for,
    )
