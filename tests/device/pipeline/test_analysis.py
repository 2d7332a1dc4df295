from types import SimpleNamespace

import numpy as np
import pytest

from walnut_edge import Detector
from walnut_edge.api.config import Config
from walnut_edge.capture.frame import Frame
from walnut_edge.detect.detections import Detections
from walnut_edge.pipeline.analysis import FrameAnalyser


@pytest.fixture
def analyse(scene, monkeypatch):
    """`analyse(sizes_px, time_s)` gives the result for a frame with a nut of each size, in a row."""
    detector, image = Detector("gdad-fast"), scene()
    source = SimpleNamespace(focal_px=640, frozen_after_s=None)
    analyser = FrameAnalyser(source, detector, Config().pipeline_settings().analysis)

    def run(sizes_px, time_s):
        rows = [
            (x - s / 2, 180 - s / 2, x + s / 2, 180 + s / 2)
            for x, s in zip((320, 100, 540), sizes_px, strict=False)
        ]
        found = Detections(
            np.array(rows, np.float32), np.ones(len(rows), np.float32), np.zeros(len(rows), int)
        )
        monkeypatch.setattr(detector, "detect", lambda *_, **__: found)
        return analyser.analyse(Frame(image, time_s)).outcome

    return run


def test_the_same_box_reads_the_same_range_after_an_approach_and_a_retreat(analyse):
    distances_m = [0.68, *np.linspace(0.68, 0.15, 10), *np.linspace(0.15, 0.68, 10), 0.68]
    results = [analyse([28.8 / distance_m], n / 10) for n, distance_m in enumerate(distances_m)]
    assert [each.positions.ranges_m[0, 0] for each in results] == pytest.approx(distances_m, rel=0.02)
    assert results[-1].positions.ranges_m.tolist() == results[0].positions.ranges_m.tolist()
    assert not any(each.positions.doubtful[0] for each in results)


def test_a_box_that_shrinks_alone_is_doubtful_but_reads_as_it_would_with_no_history(analyse):
    fresh = analyse([40, 60, 60], 0).positions
    analyse([60, 60, 60], 0.03)
    shrunk = analyse([40, 60, 60], 0.06).positions
    assert shrunk.ranges_m.tolist() == fresh.ranges_m.tolist()
    assert (fresh.doubtful.tolist(), shrunk.doubtful.tolist()) == ([False] * 3, [True, False, False])
