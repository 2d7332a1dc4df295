import base64
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import cv2
import numpy as np
import pytest
from pydantic import TypeAdapter

from walnut_edge.api import preview as preview_module
from walnut_edge.api.schemas import LiveResult, Preview, StatusBody
from walnut_edge.capture.frame import SourceError
from walnut_edge.images import decode_image


def code_of(reply):
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert problem["status"] == reply.status_code
    assert problem["type"].endswith(problem["code"]) and problem["title"] and problem["detail"]
    return reply.status_code, problem["code"]


def events(reply):
    name = "message"
    for line in reply.iter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            name = value
        elif field == "data":
            yield name, json.loads(value)
            name = "message"


def test_a_result_says_what_was_seen_and_when(serve, scene):
    api = serve()
    api.show(scene((100, 100)), age_s=20)
    result = api.result()
    assert (result["seq"], result["source"], result["live"]) == (1, "camera", True)
    assert result["image"] == {"width": 640, "height": 360}
    [nut] = result["detections"]
    assert (nut["label"], nut["box"]["x1"], nut["track_id"], nut["position_m"]) == ("walnut", 100, 1, None)
    assert (datetime.now(UTC) - datetime.fromisoformat(result["captured_at"])).total_seconds() >= 20
    assert api.result()["age_ms"] > result["age_ms"] >= 20_000


@pytest.mark.parametrize(
    ("path", "shape"), [("/v1/detections", LiveResult), ("/v1/preview", Preview), ("/v1/status", StatusBody)]
)
def test_replies_are_as_the_openapi_document_says(serve, scene, path, shape):
    api = serve()
    api.show(SourceError("unplugged"))
    api.show(scene((100, 100)))
    reply = api.get(path)
    TypeAdapter(shape).validate_json(reply.content, strict=True)
    schemas = api.get("/openapi.json").json()["components"]["schemas"]
    assert set(reply.json()) == set(schemas[shape.__name__]["properties"])
    assert "ProblemDetails" in schemas


def test_an_empty_list_needs_a_good_recent_frame(serve, scene):
    api = serve()
    assert code_of(api.get("/v1/detections")) == (503, "starting")
    api.show(scene())
    assert api.result()["detections"] == []
    assert api.get("/health/ready").status_code == 200
    for picture, age_s, code in [
        (scene(), 61, "stale"),
        (scene() // 32, 0, "too-dark"),
        (np.full_like(scene(), 255), 0, "overexposed"),
        (np.full_like(scene(), 90), 0, "featureless"),
        (cv2.blur(cv2.blur(scene((100, 100)), (31, 1)), (31, 1)), 0, "blurred"),
        (np.hstack([scene((100, 100))[:, :320], np.full((360, 320, 3), 60, np.uint8)]), 0, "covered"),
        (np.roll(scene(), -1, axis=2) | 40, 0, "colour-cast"),
        (np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8), 0, "noisy"),
        (SourceError("unplugged"), 0, "source-unavailable"),
    ]:
        api.show(picture, age_s)
        assert code_of(api.get("/v1/detections")) == code_of(api.get("/health/ready")) == (503, code)
        assert api.get("/health/live").status_code == 200


def test_a_poor_frame_is_blind_even_if_it_shows_fruit(serve, scene):
    api = serve(fitness={"min_brightness": 100})
    api.show(scene((100, 100)))
    assert code_of(api.get("/v1/detections")) == (503, "too-dark")


def test_a_caller_may_ask_for_a_younger_frame(serve, scene):
    api = serve()
    api.show(scene(), age_s=1)
    assert code_of(api.get("/v1/detections?max_age_ms=900")) == (503, "stale")


def test_a_failing_detector_is_a_fault_that_passes(serve, scene, monkeypatch):
    api = serve()
    with monkeypatch.context() as patch:
        patch.setattr(api.pipeline.detector, "detect", lambda *_, **__: 1 / 0)
        api.show(scene())
    assert code_of(api.get("/v1/detections")) == (503, "detector-failed")
    api.show(scene())
    assert api.result()["detections"] == []


def test_after_seq_waits_out_a_blind_frame_for_a_later_one(serve, scene, until):
    api = serve()
    api.show(scene())
    assert code_of(api.get("/v1/detections?after_seq=1&timeout_ms=20")) == (503, "timeout")
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(api.result, after_seq=1, session_id=api.pipeline.session_id)
        until(lambda: api.pipeline._sinks)
        api.show(scene() * 0)
        api.show(scene())
        assert poll.result()["seq"] == 3


def test_another_runs_seq_is_answered_at_once(serve, scene):
    api = serve()
    api.show(scene())
    other_run = serve().pipeline.session_id
    assert api.result(after_seq=9000, session_id=other_run, timeout_ms=0)["seq"] == 1


def test_fresh_refuses_a_new_frame_that_was_exposed_earlier(serve, scene, until):
    api = serve()
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(api.result, fresh=True)
        until(lambda: api.pipeline._sinks)
        api.show(scene(), age_s=40)
        api.show(scene())
        assert poll.result()["seq"] == 2


def test_waiting_polls_are_limited_and_starve_nothing(serve, scene, until):
    api = serve(limits={"waiting_polls": 2})
    api.show(scene())
    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(api.result, after_seq=1) for _ in range(2)]
        until(lambda: len(api.pipeline._sinks) == 2)
        assert code_of(api.get("/v1/detections?after_seq=1")) == (429, "busy")
        assert api.get("/v1/detections").status_code == api.get("/health/ready").status_code == 200
        api.show(scene())
        assert [poll.result()["seq"] for poll in polls] == [2, 2]


def test_stopping_ends_a_waiting_poll(serve, until):
    api = serve()
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(api.get, "/v1/detections?timeout_ms=30000")
        until(lambda: api.pipeline._sinks)
        api.server.should_exit = True
        assert code_of(poll.result()) == (503, "stopping")


def test_bad_requests_are_problems(serve):
    api = serve()
    for query in [
        "after_seq=-1",
        "after_seq=x",
        "max_age_ms=nan",
        "max_age_ms=0",
        "timeout_ms=1e9",
        "fresh=2",
    ]:
        reply = api.get(f"/v1/detections?{query}")
        assert code_of(reply) == (422, "bad-parameter")
        assert query.partition("=")[0] in reply.json()["detail"]
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        for method in methods:
            reply = api.request(method, f"{path.replace('{id}', '1')}?frsh=true")
            assert code_of(reply) == (422, "bad-parameter"), (method, path)
    assert code_of(api.get("/v2")) == (404, "not-found")
    assert code_of(api.delete("/v1/status")) == (405, "method-not-allowed")


def test_a_frame_is_encoded_once_and_only_on_request(serve, scene, monkeypatch):
    encoded, encode = [], preview_module.encode_jpeg
    monkeypatch.setattr(preview_module, "encode_jpeg", lambda image: encoded.append(image) or encode(image))
    api = serve()
    assert code_of(api.get("/v1/frame.jpg")) == (503, "starting")
    api.show(scene())
    api.show(scene() // 32)
    assert not encoded
    replies = [api.get("/v1/frame.jpg") for _ in range(2)]
    assert len(encoded) == 1
    assert replies[0].headers["walnut-seq"] == "2"
    assert decode_image(replies[1].content).max() < 16


def test_a_zoomed_preview_is_the_part_that_its_window_names(serve, scene):
    api = serve()
    api.show(picture := scene((560, 20)))
    preview = api.get("/v1/preview?zoom=4&centre_x=1&centre_y=0").json()
    assert preview["window"] == {"x1": 480, "y1": 0, "x2": 640, "y2": 90}
    part = decode_image(base64.b64decode(preview["jpeg_base64"]))
    assert abs(part.astype(int) - picture[:90, 480:]).mean() < 8
    assert decode_image(api.get("/v1/frame.jpg").content).shape == picture.shape


def test_the_stream_sends_results_and_faults(serve, scene):
    api = serve(limits={"streams": 1})
    api.show(scene((100, 100)))
    with api.stream("GET", "/v1/stream") as reply:
        stream = events(reply)
        name, result = next(stream)
        assert (name, result | {"age_ms": 0}) == ("message", api.result() | {"age_ms": 0})
        assert code_of(api.get("/v1/stream")) == (429, "busy")
        api.show(scene() * 0)
        name, problem = next(stream)
        assert (name, problem["code"]) == ("problem", "too-dark")


def test_a_closed_stream_gives_its_place_back(serve, until):
    api = serve(limits={"streams": 1})

    def opens():
        with api.stream("GET", "/v1/stream") as reply:
            return reply.status_code == 200

    assert opens()
    until(opens)


def test_the_stream_skips_frames_for_a_slow_reader(serve, scene):
    api = serve()
    crowd = scene(*[(x, y) for x in range(4, 600, 48) for y in range(4, 320, 48)])
    with api.stream("GET", "/v1/stream") as reply:
        for _ in range(60):
            api.show(crowd)
            api.get("/health/live")  # The event loop has had its turn to send.
        received = next(n for n, (_, event) in enumerate(events(reply), 1) if event.get("seq") == 60)
    assert received < 30


def test_status_keeps_the_last_faults(serve, scene):
    api = serve()
    for picture in (SourceError("unplugged"), scene() * 0, scene(), scene() * 0, scene()):
        api.show(picture)
    status = api.get("/v1/status").json()
    assert (status["ready"], status["model"]["name"], status["rates"]["frames"]) == (True, "toy", 4)
    assert status["faults"][0]["code"] == "too-dark"
    assert sum(fault["count"] for fault in status["faults"]) == 3


def test_metrics_count_frames_and_faults(serve, scene):
    from prometheus_client.parser import text_string_to_metric_families

    def scrape():
        families = text_string_to_metric_families(api.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    api = serve()
    api.show(scene((100, 100)))
    assert scrape()["walnut_detections",] == 1
    api.show(scene() * 0)
    samples = scrape()
    assert ("walnut_detections",) not in samples
    assert (samples["walnut_ready",], samples["walnut_faults_total", "too-dark"]) == (0, 1)
    assert samples["walnut_frames_total",] == samples["walnut_latency_seconds_bucket", "+Inf"] == 2
