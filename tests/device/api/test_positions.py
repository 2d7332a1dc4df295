import socket

import cv2
import pytest

from walnut_edge.capture.frame import Sensor
from walnut_edge.client import Client, NoResult
from walnut_edge.geometry.calibration import Calibration

WHOLE = (0, 0, 4608, 2592)
TOKEN = "a-token-for-the-tests"


@pytest.fixture
def lens(tmp_path):
    """A 32 px nut is 0.9 m deep."""
    calibration = Calibration.pinhole(640, 360, 640).model_copy(update={"sensor_crop_px": WHOLE})
    (tmp_path / "camera.yaml").write_text(calibration.to_yaml())
    return tmp_path / "camera.yaml"


def test_reachable_nuts_come_first(serve, scene, lens):
    reach = {"min_m": (0, -1, 0), "max_m": (1, 1, 1)}
    api = serve(locate={"calibration": lens, "reach": reach, "mount": {"rotation_xyzw": (0, 0, 0, 1)}})
    api.show(scene((0, 100), (100, 100), (500, 164), (404, 164)))
    nuts = api.result()["detections"]
    assert [(nut["box"]["x1"], nut["reachable"]) for nut in nuts] == [
        (404, True),
        (500, True),
        (100, False),
        (0, False),
    ]
    assert (
        nuts[0]["position_m"]
        == nuts[0]["robot_position_m"]
        == pytest.approx({"x": 0.14, "y": 0, "z": 0.9}, abs=0.002)
    )
    assert nuts[0]["range_interval_m"]["near"] < nuts[0]["range_m"] < nuts[0]["range_interval_m"]["far"]
    assert (
        nuts[3]["bearing"]
        and nuts[3]["position_m"] is nuts[3]["range_m"] is nuts[3]["range_interval_m"] is None
    )
    assert [nut["no_position_reason"] for nut in nuts] == [None, None, None, "cut-by-edge"]


def test_with_no_calibration_the_reason_says_so(serve, scene):
    api = serve()
    api.show(scene((100, 100)))
    assert api.result()["detections"][0]["no_position_reason"] == "no-calibration"


def test_a_source_that_changes_size_gives_no_result_until_it_changes_back(serve, scene, lens):
    api, picture = serve(locate={"calibration": lens}), scene((100, 100))
    api.show(picture)
    before = api.result()["detections"][0]
    for other in (picture[:240, :320], picture[:240, :320] // 100):
        api.show(other)
        assert "320x240" in api.problem("wrong-calibration")["detail"]
    api.show(picture)
    assert api.result()["detections"][0]["range_m"] == before["range_m"]


def test_a_calibration_for_another_crop_gives_no_result(serve, scene, lens):
    api = serve(locate={"calibration": lens})
    api.show(scene(), sensor=Sensor("imx708", (1536, 864), (768, 432, 3072, 1728), 1000, None, None))
    assert "sensor crop" in api.problem("wrong-calibration")["detail"]


def refusal(call):
    with pytest.raises(NoResult) as raised:
        call()
    return raised.value.code


def test_the_client(serve, scene):
    api = serve(token=TOKEN)
    client = Client(str(api.base_url), TOKEN)
    assert refusal(Client(str(api.base_url)).detections) == "unauthorized"
    api.show(scene((100, 100)))
    first = client.detections()
    assert first["detections"][0]["track_id"] == 1
    assert refusal(lambda: client.detections(after=first, timeout_s=0.01)) == "timeout"
    assert len(client.detect(cv2.imencode(".png", scene((4, 4)))[1].tobytes())["detections"]) == 1


def test_the_client_says_when_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert refusal(Client(f"http://127.0.0.1:{unused.getsockname()[1]}").detections) == "unreachable"
