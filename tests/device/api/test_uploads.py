import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest


@pytest.fixture
def png(scene):
    return cv2.imencode(".png", scene((100, 100)))[1].tobytes()


def announce(api, size):
    """Sends an upload's headers and none of its body, and returns the start of the reply."""
    with socket.create_connection(("127.0.0.1", api.base_url.port), 30) as connection:
        connection.sendall(
            b"POST /v1/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % size
        )
        return connection.recv(12)


def test_a_body_and_a_form_give_the_same_result_with_no_camera(serve, png):
    api = serve()
    result = api.post("/v1/detect", content=png).json()
    assert (result["image"], result["live"]) == ({"width": 640, "height": 360}, False)
    assert [nut["box"]["x1"] for nut in result["detections"]] == [100]
    assert api.post("/v1/detect", files={"any name": png}).json() == result
    curl = {"content-type": "application/x-www-form-urlencoded"}
    assert api.post("/v1/detect", content=png, headers=curl).json() == result
    assert api.post("/v1/detect?threshold=0.999", content=png).json()["detections"] == []


def test_a_large_photograph_is_not_shrunk_to_nothing(serve, squares):
    photograph = cv2.imencode(".png", squares(2600, 700, [(2404, 604, 2436, 636)]))[1].tobytes()
    [nut] = serve().post("/v1/detect", content=photograph).json()["detections"]
    assert nut["box"] == {"x1": 2404, "y1": 604, "x2": 2436, "y2": 636}


def test_an_empty_result_says_if_the_picture_was_unfit(serve, scene):
    api = serve()
    for picture, blind in [(scene(), None), (scene() * 0, "too-dark"), (scene()[:1, :1] | 64, "featureless")]:
        assert (
            api.post("/v1/detect", content=cv2.imencode(".png", picture)[1].tobytes()).json()["blind"]
            == blind
        )


def test_bad_uploads_are_refused(serve, png):
    api = serve()
    for request, code in [
        ({"content": b""}, "bad-image"),
        ({"content": b"hello"}, "bad-image"),
        ({"content": png[: len(png) // 2]}, "bad-image"),
        ({"files": {"a": png, "b": png}}, "bad-request"),
        ({"files": {"a": (None, "text")}}, "bad-request"),
        ({"content": png, "headers": {"content-type": "multipart/form-data"}}, "bad-request"),
        ({"content": png, "headers": {"content-type": "multipart/form-data; boundary=x"}}, "bad-request"),
    ]:
        assert api.post("/v1/detect", **request).json()["code"] == code


def test_size_limits(serve, png):
    api = serve(limits={"upload_mib": 1, "upload_megapixels": 0.1})
    assert announce(api, 2**20 + 1) == b"HTTP/1.1 413"
    assert "1 MiB" in api.post("/v1/detect", content=(bytes(2**16) for _ in range(17))).json()["detail"]
    reply = api.post("/v1/detect", content=png)
    assert reply.status_code == 413
    assert "0.1 megapixels" in reply.json()["detail"]


def test_a_picture_that_needs_too_much_memory_is_refused_and_its_jpeg_is_not(serve, scene, png):
    api = serve(limits={"upload_decode_mb": 1})
    reply = api.post("/v1/detect", content=png)
    assert reply.status_code == 413 and "memory" in reply.json()["detail"]
    assert api.post("/v1/detect", content=cv2.imencode(".jpg", scene())[1].tobytes()).status_code == 200


def test_a_stalled_upload_gives_its_place_back(serve):
    api = serve(limits={"uploads": 1, "upload_timeout_s": 0.05})
    assert announce(api, 100) == announce(api, 100) == b"HTTP/1.1 408"


def test_a_busy_upload_worker_starves_nothing(serve, scene, png):
    api = serve(limits={"uploads": 1})
    detector, held, resume = api.pipeline.detector, threading.Event(), threading.Event()
    detect = detector.detect_once

    def slow_for_uploads(*args, **kwargs):
        if threading.current_thread().name.startswith("upload"):
            held.set()
            resume.wait(30)
        return detect(*args, **kwargs)

    detector.detect_once = slow_for_uploads
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(api.post, "/v1/detect", content=png)
        assert held.wait(30)
        assert api.post("/v1/detect", content=png).status_code == 429
        api.show(scene())
        assert api.get("/health/ready").status_code == 200
        resume.set()
        assert upload.result().status_code == 200
