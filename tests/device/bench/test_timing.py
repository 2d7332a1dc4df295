import numpy as np

from walnut_edge import Detections
from walnut_edge.bench import timing
from walnut_edge.bench.timing import Spread, Subject, interleave
from walnut_edge.detect.detections import Timings


def test_subjects_take_turns_on_the_same_frames(monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_S", 0)
    calls, rounds = [], []

    def subject(name):
        def detect(image):
            calls.append(name)
            return Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0), timings=Timings(network_ms=image))

        return Subject(name, 1, detect)

    subjects = [subject("a"), subject("b")]
    interleave(subjects, [1, 2, 3], 5, rounds.append, turn_frames=2)
    assert "".join(calls) == "aaabbb" + "bbbaaa" + "aabb"  # The first frame of a turn is not timed.
    assert rounds == [2, 4, 5]
    assert [each.stages_ms["network"] for each in subjects] == [[1, 2, 3, 1, 2]] * 2


def test_percentiles():
    assert Spread.of(range(101)) == Spread(p50=50, p95=95, p99=99, mean=50, samples=101)
