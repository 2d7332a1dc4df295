import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice

import cv2
import numpy as np
import pytest

from walnut_edge.capture.choose import choose_source
from walnut_edge.capture.settings import CaptureSettings


@pytest.fixture
def url():
    """A camera that sends JPEGs of two sizes by turns. The top half of each is white."""
    pictures = [np.zeros((height, width, 3), np.uint8) for width, height in ((128, 72), (64, 48))]
    for picture in pictures:
        picture[: len(picture) // 2] = 255

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
            )
            with suppress(OSError):
                for jpeg in cycle(cv2.imencode(".jpg", picture)[1].tobytes() for picture in pictures):
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                    self.wfile.write(head + jpeg + b"\r\n")
                    time.sleep(1 / 30)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/video"
        server.shutdown()


def test_each_jpeg_has_its_own_size(url):
    with closing(choose_source(url, CaptureSettings()).frames()) as frames:
        assert {frame.image.shape for frame in islice(frames, 4)} == {(72, 128, 3), (48, 64, 3)}


@pytest.mark.parametrize(("rotation_deg", "top_is_white"), [(0, True), (180, False)])
def test_a_network_camera_may_be_upside_down(url, rotation_deg, top_is_white):
    with closing(choose_source(url, CaptureSettings(rotation_deg=rotation_deg)).frames()) as frames:
        assert (next(frames).image[0].mean() > 128) == top_is_white
