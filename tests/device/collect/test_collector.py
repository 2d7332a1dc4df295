import errno
import logging
import os
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from walnut_edge.collect.collector import Collector, collecting
from walnut_edge.collect.settings import CollectSettings
from walnut_edge.collect.store import FrameStore
from walnut_edge.errors import WalnutError
from walnut_edge.labels.draft import WHOLE_PICTURE, Draft
from walnut_edge.labels.draft_file import write_draft
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.read import read_folder

DRAFT = Draft((640, 360))
START = datetime(2026, 8, 1, tzinfo=UTC)


def settings(folder, **others):
    return CollectSettings(
        **{"enabled": True, "folder": folder, "min_free_mb": 0, "interval_s": 0.1} | others
    )


def add(store, number, size_bytes=10_000):
    return store.add(
        np.random.default_rng(number).bytes(size_bytes), DRAFT, START + timedelta(minutes=number)
    )


@pytest.fixture
def watch(serve, tmp_path):
    """`watch(**settings)` starts a collector, and returns `show(picture, now_s)`, which counts its frames."""
    api = serve()

    def start(**others):
        collector = Collector(settings(tmp_path, **others), api.pipeline.detector.info)
        collector.recall_views()

        def show(picture, now_s):
            api.show(picture)
            collector.offer(api.pipeline.snapshot)
            collector.step(now_s)
            return len(list(tmp_path.glob("*.jpg")))

        return show

    return start


def test_it_keeps_novel_frames_once_an_interval_and_no_repeat_even_after_a_restart(watch, scene, tmp_path):
    show, first, second = watch(interval_s=30), scene((100, 100)), scene(seed=1)
    assert [show(first, 0), show(first, 40), show(second, 41), show(scene(seed=2), 42)] == [1, 1, 2, 2]
    assert show(first, 71) == 3  # It is the frame that had to wait.
    assert watch()(second, 100) == 3
    found = read_folder(DatasetFolder(tmp_path, "all", yolo=True))
    assert not found.checked.boxes
    assert [len(draft.boxes) for _, draft in sorted(found.drafts.items())] == [1, 0, 0]


def test_a_slightly_changed_view_is_kept_only_if_the_model_has_doubts(watch, scene):
    show, brighter = watch(), scene((100, 100))
    brighter[..., 1] += 10
    assert [show(scene((100, 100)), 0), show(brighter, 1)] == [1, 1]
    brighter[100:132, 100:132, 2] = 181  # The toy model scores this just over its threshold.
    assert show(brighter, 2) == 2


def test_a_blind_frame_is_not_kept(watch):
    assert watch()(np.zeros((360, 640, 3), np.uint8), 0) == 0


@pytest.mark.parametrize("syncs_left", [2, 4])  # The frame fails, and then its draft does.
def test_a_full_disk_leaves_nothing_and_is_logged_once(
    watch, scene, tmp_path, monkeypatch, caplog, syncs_left
):
    show, left = watch(), iter(range(syncs_left))

    def sync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING):
        patch.setattr(os, "fsync", sync)
        assert [show(scene(), 0), show(scene(), 1)] == [0, 0]
    assert [path.name for path in tmp_path.iterdir()] == [".collector-key"]
    assert caplog.text.count("No space left") == 1
    assert show(scene(), 2) == 1


def test_it_leaves_room_on_the_disk(tmp_path):
    with pytest.raises(WalnutError, match="min_free_mb"):
        add(FrameStore(settings(tmp_path, min_free_mb=1e12)), 0)


@pytest.mark.parametrize("seed", range(3))
def test_the_cap_holds_across_restarts_and_the_newest_frames_stay(tmp_path, seed):
    rng, frames = np.random.default_rng(seed), []
    for number in range(30):
        if number % 7 == 0:
            store = FrameStore(settings(tmp_path, max_mb=0.1))
        frames.append(add(store, number, int(rng.integers(1000, 30_000))))
        assert sum(path.stat().st_size for path in tmp_path.glob("2*")) <= 100_000
        assert store.frames() == frames[-len(store.frames()) :]


def test_it_never_deletes_a_persons_work_or_what_it_did_not_write(tmp_path):
    folder = tmp_path / "collected"
    store = FrameStore(settings(folder, max_mb=0.09))
    reviewed, labelled, resaved, edited, in_coco, plain = (add(store, number) for number in range(1, 7))
    write_draft(reviewed, replace(DRAFT, checked=(WHOLE_PICTURE,)))
    (folder / "labels").mkdir()
    (folder / "labels" / f"{labelled.stem}.txt").write_text("")
    resaved.with_suffix(".xml").write_text("<annotation/>")
    edited.write_bytes(edited.read_bytes()[::-1])
    (folder / "coco.json").write_text(f'{{"file_name": "{in_coco.name}"}}')
    (folder / "walnut-split.json").write_text(f'[{{"picture": "{plain.name}"}}]')
    (folder / "holiday.jpg").write_bytes(b"mine")
    stranger = add(FrameStore(settings(tmp_path / "other")), 0)
    stranger.rename(folder / stranger.name)
    before = set(folder.rglob("*"))

    store = FrameStore(settings(folder, max_mb=0.09))
    for number in range(7, 15):
        add(store, number)
    with pytest.raises(WalnutError, match="move them away"):
        add(store, 15, 50_000)
    assert before - set(folder.rglob("*")) == {plain, plain.with_suffix(".xml")}


def test_a_stuck_disk_holds_no_frame_back(serve, scene, tmp_path, monkeypatch):
    api, writing, freed = serve(), threading.Event(), threading.Event()
    monkeypatch.setattr(FrameStore, "add", lambda *_: (writing.set(), freed.wait()))
    with collecting(api.pipeline, settings(tmp_path)):
        api.show(scene())
        assert writing.wait(30)
        api.show(scene((100, 100), seed=1))
        assert len(api.result()["detections"]) == 1
        freed.set()


def test_it_is_off_by_default_and_for_the_demo(serve, tmp_path):
    for api, wanted in ((serve(), CollectSettings()), (serve(source="demo"), settings(tmp_path))):
        with collecting(api.pipeline, wanted):
            assert "collector" not in [thread.name for thread in threading.enumerate()]
