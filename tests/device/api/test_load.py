"""What the daemon does with clients that are silent, greedy, slow or gone."""

import asyncio
import json
import logging
import select
import socket
import threading
from contextlib import ExitStack, suppress

import cv2
import numpy as np
import pytest

from walnut_edge.api import connections, pacing, uploads
from walnut_edge.api.log_filter import RepeatFilter
from walnut_edge.client import Client, NoResult


@pytest.fixture
def connect():
    """`connect(api, line, body)` opens a socket to the test's daemon, and sends a request if given one."""

    def opened(api, line=None, body=b"", size=None):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", api.base_url.port), 30))
        if line:
            head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size or len(body)}\r\n"
            expect = "Expect: 100-continue\r\n" if size else ""
            connection.sendall(f"{head}{expect}\r\n".encode() + body)
        return connection

    with ExitStack() as stack:
        yield opened


def is_closed(connection):
    """Reads until the daemon closes the socket. It raises `TimeoutError` if that never happens."""
    with suppress(ConnectionError):
        while connection.recv(65536):
            pass
    return True


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


def test_silent_connections_make_way_for_probes_and_spare_a_waiting_poll(
    serve, scene, connect, until, monkeypatch
):
    monkeypatch.setattr(connections, "SPARE_CONNECTIONS", 40)
    monkeypatch.setattr(connections, "IDLE_S", 1000)
    api = serve(limits={"uploads": 1, "waiting_polls": 1, "streams": 1, "pictures": 1})
    poll = connect(api, "GET /v1/detections?timeout_ms=30000")
    until(lambda: api.pipeline._sinks)
    silent = [connect(api) for _ in range(100)]
    assert api.get("/health/live").status_code == 200
    assert all(map(is_closed, silent[:50]))
    api.show(scene())
    assert poll.recv(12) == b"HTTP/1.1 200"


def test_idle_and_half_sent_requests_are_closed_but_a_stream_is_not(serve, connect, until, monkeypatch):
    api = serve()
    stream, silent, half_sent = connect(api, "GET /v1/stream"), connect(api), connect(api)
    assert stream.recv(12) == b"HTTP/1.1 200"
    half_sent.sendall(b"GET /health/live HTTP/1.1\r\nHo")
    monkeypatch.setattr(connections, "IDLE_S", 0)
    assert is_closed(silent) and is_closed(half_sent)
    until(lambda: len(api.server.server_state.connections) == 1)


def test_endless_headers_are_refused(serve, connect):
    connection = connect(serve())
    connection.sendall(b"GET / HTTP/1.1\r\nCookie: " + b"x" * connections.MAX_HEAD_BYTES)
    assert connection.recv(12) == b"HTTP/1.1 400"


def test_a_poll_whose_client_has_gone_gives_its_place_back(serve, scene, connect, until):
    api = serve(limits={"waiting_polls": 1})
    api.show(scene())
    poll = connect(api, "GET /v1/detections?after_seq=1&timeout_ms=30000")
    until(lambda: api.pipeline._sinks)
    poll.close()
    statuses = (api.get("/v1/detections?timeout_ms=1").status_code for _ in range(200))
    assert 200 in statuses


def test_uploads_whose_clients_have_gone_are_dropped_even_in_mid_scan(serve, squares, connect, until):
    api = serve(limits={"uploads": 3})
    detector, tiles, resume = api.pipeline.detector, [], threading.Event()
    detect_once = detector.detect_once

    def held(image, *args):
        tiles.append(image.shape)
        resume.wait(30)
        return detect_once(image, *args)

    detector.detect_once = held
    clients = [connect(api, "POST /v1/detect", png(squares(3000, 700))) for _ in range(3)]
    until(lambda: tiles and len(api.server.server_state.tasks) == 3)
    for client in clients:
        client.close()
    # The two that were waiting give their places back while the worker is still held.
    until(lambda: len(api.server.server_state.tasks) == 1)
    resume.set()
    assert api.post("/v1/detect", content=b"").json()["code"] == "bad-image"
    assert len(tiles) == 1


def test_an_upload_is_not_read_until_there_is_room_for_it(serve, connect, monkeypatch):
    monkeypatch.setattr(uploads, "SPARE_BYTES", 0)
    api = serve(limits={"upload_mib": 1})
    first = connect(api, "POST /v1/detect", size=700_000)
    assert first.recv(12) == b"HTTP/1.1 100"
    second = connect(api, "POST /v1/detect", size=700_000)
    for _ in range(3):
        api.get("/health/live")
    assert not select.select([second], [], [], 0)[0]
    first.close()
    assert second.recv(12) == b"HTTP/1.1 100"


def test_a_flood_of_boxes_is_cut_to_the_best_and_says_so(serve, squares, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_BOXES", 40)
    api, picture = serve(), png(squares(1300, 700, [(100, 100, 132, 132)]))
    flood = api.post("/v1/detect?threshold=0", content=picture).json()
    assert flood["truncated"] and len(flood["detections"]) <= 6 * 20
    assert flood["detections"][0]["box"]["x1"] == pytest.approx(100, abs=1)
    assert not api.post("/v1/detect", content=picture).json()["truncated"]


def test_an_unread_picture_keeps_its_place(serve, connect, until):
    api = serve(limits={"pictures": 1})
    api.show(np.random.default_rng(0).integers(0, 255, (1080, 1920, 3), np.uint8))
    reader = connect(api, "GET /v1/preview")
    assert reader.recv(12) == b"HTTP/1.1 200"
    assert api.get("/v1/frame.jpg").status_code == 429
    reader.close()
    until(lambda: api.get("/v1/frame.jpg").status_code == 200)


def test_a_burst_is_served_at_once_and_the_rest_is_paced():
    bucket = pacing.TokenBucket(per_s=4)
    assert [bucket.take(100) for _ in range(6)] == [0, 0, 0, 0, 0.25, 0.5]
    assert bucket.take(200) == 0


def test_the_daemon_paces_a_greedy_client_and_not_the_probes(serve, monkeypatch):
    waits_s, sleep = [], asyncio.sleep
    monkeypatch.setattr(pacing, "time", type("StoppedClock", (), {"monotonic": lambda: 100}))
    monkeypatch.setattr(
        pacing, "asyncio", type("Spy", (), {"sleep": lambda s: sleep(waits_s.append(s) or 0)})
    )
    api = serve(limits={"requests_per_s": 2})
    for path in ["/v1/detections"] * 4 + ["/health/live"]:
        api.get(path)
    assert waits_s == [0.5, 1]


def test_a_slow_reader_can_tell_an_events_true_age(serve, scene):
    api = serve()
    api.show(scene())
    with api.stream("GET", "/v1/stream") as reply:
        event = json.loads(next(line for line in reply.iter_lines() if line.startswith("data: "))[6:])
    threading.Event().wait(0.2)
    info, client = api.pipeline.snapshot.info, Client(str(api.base_url))
    before_ms, told_ms, after_ms = info.frame_age_ms(), client.age_ms(event), info.frame_age_ms()
    assert event["age_ms"] + 199 < before_ms < told_ms < after_ms
    with pytest.raises(NoResult, match="restarted"):
        Client(str(serve().base_url)).age_ms(event)


def test_a_librarys_repeated_complaint_is_logged_once():
    def passed(name, line):
        return [repeats.filter(logging.LogRecord(name, 40, "a.py", line, "", (), None)) for _ in range(3)]

    repeats = RepeatFilter()
    assert passed("asyncio", 1) == passed("asyncio", 2) == [True, False, False]
    assert all(passed("walnut_edge.pipeline", 1))
