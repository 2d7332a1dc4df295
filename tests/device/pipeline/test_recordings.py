import cv2
import pytest


@pytest.fixture
def folder(tmp_path, scene):
    for n in range(12):
        cv2.imwrite(str(tmp_path / f"{n:02}.jpg"), scene((100, 100), seed=n))
    return tmp_path


def test_a_recording_drops_no_frame_and_then_has_ended(serve, folder):
    api = serve(source=str(folder), capture={"fps": 1000})
    api.problem("source-ended")
    assert api.get("/v1/detections?after_seq=12&timeout_ms=30000").json()["code"] == "source-ended"
    assert "source-ended" in api.get("/v1/stream").text
    status = api.get("/v1/status").json()
    assert (status["live"], status["rates"]["frames"], status["rates"]["dropped_frames"]) == (False, 12, 0)


@pytest.mark.parametrize(("kept", "words"), [(1, "has been played to its end"), (0.5, "ended early, after")])
def test_a_video_that_was_cut_short_says_so(serve, scene, tmp_path, kept, words):
    path = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (640, 360))
    for n in range(12):
        writer.write(scene(seed=n))
    writer.release()
    path.write_bytes(path.read_bytes()[: round(kept * path.stat().st_size)])
    assert words in serve(source=str(path), capture={"fps": 1000}).problem("source-ended")["detail"]


def test_a_recording_may_loop_but_is_never_live_or_fresh(serve, folder):
    api = serve(source=str(folder), capture={"fps": 100, "loop": True})
    assert api.result(after_seq=12)["live"] is False
    assert api.get("/v1/detections?fresh=true").status_code == 409


def test_a_still_picture_is_not_frozen(serve, folder):
    api = serve(source=str(folder / "00.jpg"), capture={"fps": 50}, fitness={"frozen_after_s": 0.001})
    assert api.result(after_seq=3)["source"] == "still"


def test_the_demo_is_not_live_and_goes_through_the_model(serve):
    api = serve(source="demo", threshold=0.99)
    result = api.result(fresh=True)
    # The toy model knows red squares only, so the renderer's own boxes must not appear.
    assert (result["source"], result["live"], result["detections"]) == ("demo", False, [])
    assert api.get("/v1/status").json()["camera"]["calibrated"] is True
