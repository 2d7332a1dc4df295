import os
import re
import subprocess
import sys
import threading
from contextlib import ExitStack

import cv2
import httpx
import pytest

from walnut_edge import Detector
from walnut_edge.api.config import Config
from walnut_edge.api.daemon import listen
from walnut_edge.labels.draft import Draft, DraftBox
from walnut_edge.labels.draft_file import write_draft
from walnut_edge.review.server import review_server
from walnut_edge.review.session import ReviewSession


class Reviewer(httpx.Client):
    """Does what the page does."""

    def __init__(self, url, until):
        super().__init__(base_url=url, timeout=30, trust_env=False, verify=False)
        self.until = until

    def next_tile(self):
        return self.until(lambda: self.post("/next").json()["tile"])

    def edit(self, tile, **edit):
        reply = self.post(f"/tiles/{tile['id']}/edits", json=edit)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def judge(self, tile, box, status):
        return self.edit(tile, changes=[{"before": box, "after": box | {"status": status}}])


@pytest.fixture
def review(toy_model, until):
    """`review(folder, **config)` serves a folder on a thread and a free port."""

    def start(folder, **settings):
        access = Config.model_validate({"port": 0, **settings}).access_settings()
        listener = stack.enter_context(listen(access))
        server = stack.enter_context(review_server(ReviewSession(folder), Detector(toy_model, 1), access))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join, 30)
        stack.callback(setattr, server, "should_exit", True)
        return stack.enter_context(Reviewer(f"http://127.0.0.1:{listener.getsockname()[1]}", until))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def launch_review(toy_model):
    """`launch_review(folder, port)` runs `walnut review`, and returns the process and its address."""

    def start(folder, port=0):
        options = [folder, "--model", toy_model, "--port", str(port)]
        command = [sys.executable, "-m", "walnut_edge", "review", *options]
        environment = os.environ | {"WALNUT_TOKEN": ""}
        process = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)
        )
        stack.callback(process.kill)
        return process, re.search(r"http://\S+", process.stdout.readline())[0]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def drafted(tmp_path, scene):
    """`drafted(name, (x, y, score), ...)` writes a 640x360 picture with a teacher's 32 px boxes."""

    def write(name, *nuts):
        cv2.imwrite(str(path := tmp_path / name), scene(*((x, y) for x, y, _ in nuts)))
        boxes = (
            DraftBox((x / 640, y / 360, (x + 32) / 640, (y + 32) / 360), score, "proposed")
            for x, y, score in nuts
        )
        write_draft(path, Draft((640, 360), tuple(boxes), "teacher", 0.5))
        return path

    return write
