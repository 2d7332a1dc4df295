import json
import os
import signal
import threading
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from walnut_edge import Detector
from walnut_edge.api.config import Config, load_config
from walnut_edge.api.feed import ResultFeed
from walnut_edge.api.recording import recorded, replay_pipeline
from walnut_edge.api.target_schemas import target_bodies
from walnut_edge.capture.frame import Frame, FrameSource
from walnut_edge.detect.live import LiveDetector
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.map_inputs import Clear, PoseBatch, Report
from walnut_edge.geometry.poses import Pose
from walnut_edge.pipeline import pipeline as pipeline_module
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.recording import backlog, folder, pictures, recorder, steps
from walnut_edge.recording.mcap_file import McapFile
from walnut_edge.synthetic import DemoCanopy

FRAMES, PERIOD_S, STEP_M = 24, 0.1, 8 * 0.045 / 32
BLIND, REPEATED = 9, 13
# These say when and where a result was served, and not what was found.
OF_THE_RUN = ("session_id", "source", "live", "captured_at", "captured_monotonic_s")
LOCATE = {"mount": {"translation_m": (0, 0.05, 0), "rotation_xyzw": (0, 0, 0, 1)}, "reach": {"radius_m": 2}}


class Scripted(FrameSource):
    kind, name, live, drops_frames = "camera", "scripted camera", True, False
    focal_px, frozen_after_s = 700.0, 1.0

    def __init__(self, script):
        self._script = script

    def frames(self):
        yield from self._script(self.pipeline)


@dataclass
class Run:
    results: list
    targets: list
    name: str
    ending: str
    status: object = None
    path: object = None


def play(pipeline):
    """Runs a pipeline to its source's end, and returns all that a client could have seen."""
    feed, results, ended = ResultFeed(pipeline), [], threading.Event()

    def note(snapshot):
        if not snapshot.info:
            ended.set()
        elif isinstance(snapshot.outcome, Fault):
            results.append(snapshot.outcome)
        else:
            results.append(found_in(json.loads(feed.encode_body(snapshot.info, snapshot.outcome))))

    with pipeline.subscribed(note):
        pipeline.start()
        assert ended.wait(120)
    assert pipeline.snapshot.outcome.code == FaultCode.SOURCE_ENDED, pipeline.snapshot.outcome
    pipeline.stop()
    targets = target_bodies(pipeline.analyser.mapper.snapshot())
    return Run(results, targets, pipeline.source.name, pipeline.source.ending)


def found_in(result):
    return {key: value for key, value in result.items() if key not in OF_THE_RUN}


def record(into, model, script, config=None, **record_settings):
    config = Config.model_validate(
        {"model": str(model), "locate": LOCATE, "record": {"folder": into, **record_settings}}
        | (config or {"capture": {"width_px": 640}})
    )
    source = Scripted(script)
    source.pipeline = Pipeline(source, Detector(model, 1), config.pipeline_settings(), FaultLog())
    with recorded(source.pipeline, config) as made:
        run = play(source.pipeline)
    run.status = made.status()
    run.path = run.status.file and into / run.status.file
    return run


def replay(path, **settings):
    config = Config.model_validate({"source": str(path), "threads": 1, "capture": {"fps": 1000}, **settings})
    return play(replay_pipeline(config, FaultLog()))


def read(path):
    """Reads a recording as rosbag2 does, with only the definitions that the file carries."""
    messages = defaultdict(list)
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            messages[connection.topic.removeprefix("/walnut/")].append(
                reader.deserialize(data, connection.msgtype)
            )
    return messages


def as_json(messages):
    return [json.loads(message.data) for message in messages]


@pytest.fixture(scope="module", autouse=True)
def patient():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline_module, "LAST_FRAME_S", 0)
        patch.setattr(recorder, "LAST_PICTURES_S", 120)  # A loaded machine must not cost pictures.
        yield


@pytest.fixture(scope="module")
def sweep(scene):
    """The arm passes four nuts, with a blind frame, a repeat, a new threshold, a clear and two reports."""

    def script(pipeline):
        mapper, start_s = pipeline.analyser.mapper, time.monotonic()
        for n in range(FRAMES):
            time_s = start_s + n * PERIOD_S
            poses = [
                Pose(time_s + k * PERIOD_S / 4, ((n + k / 4) * STEP_M, 0, 0), (0, 0, 0, 1)) for k in range(4)
            ]
            mapper.apply(PoseBatch(tuple(poses), time_s))
            if n == 2:
                mapper.apply(Clear(time_s))
            if n == 16:
                pipeline.analyser.threshold = 0.9
            if n == FRAMES - 3:
                mapper.apply(Report(time_s, int(mapper.snapshot().targets["id"][0]), "failed"))
            if n != REPEATED:
                image = scene(
                    *[(x - 8 * n, y) for x, y in ((260, 60), (356, 204), (444, 100), (540, 268))], seed=n
                )
                image[268:300, :, 2] = np.minimum(image[268:300, :, 2], 195)  # scores about 0.78
            yield Frame(image * np.uint8(n != BLIND), time_s, time_s - 0.004)
        mapper.apply(Report(time_s, int(mapper.snapshot().targets["id"][1]), "picked"))

    return script


@pytest.fixture(scope="module")
def original(tmp_path_factory, toy_model, sweep):
    run = record(tmp_path_factory.mktemp("recordings"), toy_model, sweep)
    assert run.results[BLIND].code == "too-dark"
    assert [len(run.results[n]["detections"]) for n in (15, 16)] == [4, 3]
    assert {"open", "failed", "picked"} <= {target["state"] for target in run.targets}
    return run


def test_a_replay_detects_again_and_gives_the_same_results_and_map(original):
    assert (original.status.frames, original.status.exact_pictures) == (FRAMES, FRAMES)
    again = replay(original.path)
    assert again.name.endswith("(detecting again)")
    assert (again.results, again.targets) == (original.results, original.targets)


def test_an_independent_reader_finds_the_whole_run(original):
    messages = read(original.path)
    results = [found_in(result) for result in as_json(messages["recorded/detections"])]
    assert results == [result for result in original.results if not isinstance(result, Fault)]
    assert [each["threshold"] for each in as_json(messages["recorded/settings"])] == [0.5, 0.9]
    assert [each.get("state") for each in as_json(messages["recorded/reports"])] == [None, "failed", "picked"]
    assert [each["code"] for each in as_json(messages["recorded/problems"])] == ["too-dark", "source-ended"]
    last_map = as_json(messages["recorded/targets"])[-1]["targets"]
    assert {each["id"]: each["position_m"] for each in last_map} == {
        each["id"]: each["position_m"] for each in original.targets
    }
    assert len(messages["recorded/flange_pose"]) == 4 * FRAMES
    assert len(messages["recorded/markers"][-1].markers) > 3

    # A viewer can put a target on its nut from the transforms, the camera's matrix and the picture alone.
    image, info = messages["camera/image/compressed"][20], messages["camera/camera_info"][20]
    assert image.header == info.header == messages["camera/boxes"][20].header
    links = {
        (link.header.frame_id, link.child_frame_id): link.transform.translation
        for message in messages["/tf"]
        for link in message.transforms
        if link.header.stamp == image.header.stamp
    }
    assert set(links) == {("walnut_base", "walnut_flange"), ("walnut_flange", image.header.frame_id)}
    camera_m = np.sum([(link.x, link.y, link.z) for link in links.values()], axis=0)
    for target in last_map:
        x, y, z = info.k.reshape(3, 3) @ (list(target["position_m"].values()) - camera_m)
        assert cv2.imdecode(image.data, cv2.IMREAD_COLOR)[round(y / z), round(x / z), 2] >= 195


def test_lossy_and_lost_pictures_do_not_change_a_replay(tmp_path, toy_model, sweep, monkeypatch):
    """The encoder hangs for a while. No frame waits for it, and its memory stays within the budget."""
    monkeypatch.setattr(pictures, "MAX_HELD_BYTES", 4 * 640 * 360 * 3)
    encode, go_on = pictures.PictureEncoder._encode, threading.Event()

    def hanging(self, image):
        picture = encode(self, image)
        encoded.set()
        assert go_on.wait(120)
        return picture

    def script(pipeline):
        for n, frame in enumerate(sweep(pipeline)):
            yield frame
            assert n or encoded.wait(120)
        go_on.set()

    encoded = threading.Event()
    monkeypatch.setattr(pictures.PictureEncoder, "_encode", hanging)
    run = record(tmp_path, toy_model, script)
    assert (run.status.frames, run.status.exact_pictures, run.status.jpeg_pictures) == (FRAMES, 1, 3)
    again = replay(run.path)
    assert again.name.endswith("(stored boxes)")
    assert (again.results, again.targets) == (run.results, run.targets)
    assert len(replay(run.path, replay={"always_detect": True}).results) == 4


def test_another_machine_serves_the_stored_boxes(original, monkeypatch):
    monkeypatch.setattr(steps, "describe_environment", lambda _: "a Pi")
    monkeypatch.setattr(LiveDetector, "detect", None)
    again = replay(original.path)
    assert again.name.endswith("(stored boxes)")
    assert (again.results, again.targets) == (original.results, original.targets)


def test_a_replay_takes_from_a_config_file_only_what_the_file_says(original, tmp_path):
    path = tmp_path / "walnut.toml"
    path.write_text("threshold = 0.6\nthreads = 1\n[capture]\nfps = 1000\n[locate]\nfruit_diameter_mm = 90\n")
    again = play(replay_pipeline(load_config(path, source=str(original.path)), FaultLog()))
    assert again.name.endswith("(detecting anew)")
    assert (again.results[-1]["threshold"], len(again.results[-1]["detections"])) == (0.6, 4)
    before, after = (min(nut["range_m"] for nut in run.results[0]["detections"]) for run in (original, again))
    assert after == pytest.approx(2 * before, rel=0.01)
    assert again.results[0]["detections"][0]["reachable"] is not None
    assert {target["attempts"] for target in again.targets} == {0}  # The reports' ids were of another map.


def test_stored_boxes_are_placed_by_a_new_calibration_only_if_it_fits(original, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "describe_environment", lambda _: "a Pi")

    def replay_with(*size_and_focal_px):
        (path := tmp_path / "camera.yaml").write_text(Calibration.pinhole(*size_and_focal_px).to_yaml())
        return replay(original.path, locate={"calibration": path})

    assert replay_with(640, 360, 700).targets == original.targets
    assert {result.code for result in replay_with(1280, 720, 700).results} == {"wrong-calibration"}


def test_the_search_of_large_frames_repeats_whatever_the_machines_speed(tmp_path):
    canopy = DemoCanopy(1280, 720)

    def script(_):
        for n in range(6):
            yield Frame(canopy.view(n / 30).image, 100 + n / 30)

    run = record(tmp_path, "gdad-fast", script, {"capture": {"width_px": 1280}})
    assert run.results[-1]["detections"]
    again = replay(run.path, max_age_ms=1)  # which would leave a new plan no time at all
    assert again.name.endswith("(detecting again)")
    assert again.results == run.results


def test_poses_that_arrive_between_the_map_and_the_snapshot_come_after_their_frame():
    waiting, frame = backlog.Backlog(), Fault(FaultCode.TOO_DARK, "stands for a frame")
    waiting.put(Clear(1))
    waiting.reserve_frame()
    waiting.put(Clear(2))
    waiting.put_frame(frame)
    waiting.put(Clear(3))
    assert [waiting.take(0)[1] for _ in range(4)] == [Clear(1), frame, Clear(2), Clear(3)]


def test_a_hung_disk_stops_the_recording_and_no_frame(tmp_path, toy_model, sweep, monkeypatch):
    go_on, flush = threading.Event(), McapFile.flush
    monkeypatch.setattr(McapFile, "flush", lambda file: go_on.wait(120) and flush(file))
    monkeypatch.setattr(backlog, "MAX_BYTES", 50_000)

    def script(pipeline):
        yield from sweep(pipeline)
        go_on.set()

    run = record(tmp_path, toy_model, script)
    assert len(run.results) == FRAMES and "too slow" in run.status.detail
    assert 0 < run.status.frames < FRAMES
    assert replay(run.path).results == run.results[: run.status.frames]


def test_the_folder_stays_within_its_limit_and_loses_nothing(tmp_path, toy_model, sweep, original):
    first = record(tmp_path, toy_model, sweep, max_mb=0.11)
    kept = first.path.read_bytes()
    assert first.status.exact_pictures + first.status.jpeg_pictures < first.status.frames
    assert replay(first.path).results == first.results[: first.status.frames]
    while (run := record(tmp_path, toy_model, sweep, max_mb=0.11)).path:
        assert len(list(tmp_path.iterdir())) < 5
    assert len(run.results) == FRAMES and not run.status.recording and "max_mb" in run.status.detail
    assert folder.used_bytes(tmp_path) <= 110_000
    assert first.path.read_bytes() == kept


def test_a_disk_that_is_nearly_full_ends_the_recording_in_good_order(tmp_path, toy_model, sweep, monkeypatch):
    free = iter([10**9] * 4)
    monkeypatch.setattr(folder.shutil, "disk_usage", lambda _: SimpleNamespace(free=next(free, 10**8)))
    monkeypatch.setattr(recorder, "FLUSH_BYTES", 1)
    run = record(tmp_path, toy_model, sweep)
    assert len(run.results) == FRAMES and run.status.detail == "the disk is nearly full"
    assert len(read(run.path)["camera/boxes"]) == run.status.frames


def test_a_file_that_is_cut_or_foreign_is_named_as_such(original, tmp_path, toy_model):
    path, whole = tmp_path / "run.mcap", original.path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    cut = replay(path)
    assert cut.results == original.results[: len(cut.results)]
    assert cut.ending == f"is cut short or damaged: only its first {len(cut.results)} frames were played"
    with closing(McapFile(tmp_path / "other.mcap")), pytest.raises(WalnutError, match="was not recorded by"):
        replay(tmp_path / "other.mcap")
    for content in (b"", b"not a recording", whole[:100]):
        path.write_bytes(content)
        with pytest.raises(WalnutError, match=r"run\.mcap is not an MCAP file, or its start is damaged"):
            replay(path)
    with pytest.raises(WalnutError, match="cannot loop"):
        replay(original.path, capture={"loop": True})
    with pytest.raises(WalnutError, match=r"cannot record to .*run\.mcap/below: Not a directory"):
        record(path / "below", toy_model, None)


def test_a_killed_daemons_recording_opens_and_replays_as_not_live(launch, until, tmp_path):
    config = tmp_path / "walnut.toml"
    config.write_text(
        'max_age_ms = 60000\n[capture]\nwidth_px = 640\nfps = 10\n[record]\npictures = "jpeg"\n'
    )
    api = launch("--config", config, "--record", tmp_path / "runs", OMP_NUM_THREADS="1")
    served = api.result()
    size_mb = until(
        lambda: (status := api.get("/v1/recording").json())["frames"] >= served["seq"] and status
    )["size_mb"]
    until(lambda: api.get("/v1/recording").json()["size_mb"] > size_mb)
    os.kill(api.process.pid, signal.SIGKILL)
    api.process.wait()
    [path] = (tmp_path / "runs").iterdir()
    results = {result["seq"]: result for result in as_json(read(path)["recorded/detections"])}
    assert results[served["seq"]] | {"age_ms": served["age_ms"]} == served

    config.write_text("max_age_ms = 60000\n[capture]\nfps = 0.1\n")
    api = launch("--config", config, "--source", path)
    result = api.result()
    assert (result["source"], result["live"]) == ("replay", False)
    assert found_in(result) == found_in(results[result["seq"]]) | {"age_ms": result["age_ms"]}
    pose = {"translation_m": [0, 0, 0], "rotation_xyzw": [0, 0, 0, 1]}
    for reply in (
        api.patch("/v1/settings", json={"threshold": 0.7}),
        api.post("/v1/poses", json={"poses": [pose]}),
    ):
        assert (reply.status_code, reply.json()["code"]) == (409, "not-in-replay")
