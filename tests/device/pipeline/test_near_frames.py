import cv2

from walnut_edge import Detector
from walnut_edge.detect.scale import Scanner
from walnut_edge.detect.shipped import DEFAULT_MODEL
from walnut_edge.imaging.measure import measure_quality
from walnut_edge.imaging.quality import QualityLimits, check_quality
from walnut_edge.pipeline.photo import analyse_photo
from walnut_edge.synthetic.canopy import Canopy, look_at


def test_a_nut_too_near_for_the_lens_to_focus_is_not_blind(serve, monkeypatch):
    canopy, detector = Canopy.row(seed=1), Detector(DEFAULT_MODEL, 1)
    nut_m = min(canopy.nuts().positions_m, key=lambda position: position[0])
    frame = cv2.GaussianBlur(canopy.render(look_at(nut_m - (0.1, 0, 0), nut_m)), (0, 0), 5)
    assert check_quality(measure_quality(frame), QualityLimits()).flaw == "blurred"
    assert analyse_photo(Scanner(detector), frame).blind is None

    monkeypatch.setitem(serve.__globals__, "Detector", lambda *_: detector)
    api = serve()
    api.show(frame)
    assert api.get("/v1/detections").json()["detections"]
    api.show(cv2.blur(frame, (121, 1)))
    assert api.get("/v1/detections").json()["code"] == "blurred"


def test_a_noiseless_camera_may_repeat_a_picture(serve, scene):
    api = serve(max_age_ms=19_000, fitness={"frozen_after_s": 1, "noiseless_camera": True})
    api.show(scene(), age_s=20)
    api.show(scene())
    assert api.get("/v1/detections").status_code == 200
