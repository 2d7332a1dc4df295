import os
import queue
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import cv2
import httpx
import numpy as np
import pytest

from walnut_edge import Detector
from walnut_edge.api.config import Config
from walnut_edge.api.daemon import Server, listen
from walnut_edge.capture.choose import choose_source
from walnut_edge.capture.frame import Frame, FrameSource
from walnut_edge.pipeline import pipeline as pipeline_module
from walnut_edge.pipeline.fault_log import FaultLog

STANDINS = Path(__file__).with_name("standins")
PATIENCE_S = 30


def wait_for(condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.01)
    return value


def paint(*corners, seed=0):
    """Green texture, with a red 32 px square for `toy_model` at each corner."""
    image = np.zeros((360, 640, 3), np.uint8)
    cells = np.random.default_rng(seed).integers(60, 200, (45, 80), np.uint8)
    image[..., 1] = cv2.resize(cells, (640, 360), interpolation=cv2.INTER_NEAREST)
    for x, y in corners:
        image[y : y + 32, x : x + 32] = (0, 0, 255)
    return image


class HandFed(FrameSource):
    """A live camera that gives what a test hands it."""

    kind, name = "camera", "hand-fed camera"
    live = drops_frames = times_exposure = True

    def __init__(self, frozen_after_s=None):
        self.frozen_after_s = frozen_after_s  # With None, a test may show one picture as several frames.
        self.items = queue.Queue()

    def frames(self):
        while (item := self.items.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item


class Api(httpx.Client):
    """A client for a daemon that the test started."""

    def __init__(self, url):
        super().__init__(base_url=url, timeout=PATIENCE_S + 5, trust_env=False, verify=False)

    def show(self, picture, age_s=0, **frame):
        """Hands a `HandFed` source a picture or an exception, and waits until it has been dealt with."""
        before, at_s = self.pipeline.snapshot, time.monotonic() - age_s
        item = picture if isinstance(picture, Exception) else Frame(picture, at_s, at_s, **frame)
        self.pipeline.source.items.put(item)
        wait_for(lambda: self.pipeline.snapshot is not before)

    def result(self, **params):
        reply = self.get("/v1/detections", params={"timeout_ms": PATIENCE_S * 1000, **params})
        assert reply.status_code == 200, reply.text
        return reply.json()

    def problem(self, code):
        """Waits until `/v1/detections` fails with this code."""
        return wait_for(lambda: (body := self.get("/v1/detections").json()).get("code") == code and body)


@pytest.fixture(scope="session")
def until():
    return wait_for


@pytest.fixture(scope="session")
def scene():
    return paint


@pytest.fixture
def serve(toy_model, monkeypatch):
    """`serve(**config)` runs the daemon on a thread and a free port. The default source is `HandFed`."""
    monkeypatch.setattr(pipeline_module, "RETRY_S", 0.05)

    def start(**settings):
        # A loaded machine must not make frames stale.
        config = Config.model_validate({"port": 0, "max_age_ms": 60_000, **settings})
        source = HandFed(config.fitness.frozen_after_s)
        if "source" in settings:
            source = choose_source(settings["source"], config.capture_settings())
        listener = stack.enter_context(listen(config.access_settings()))
        pipeline = pipeline_module.Pipeline(
            source, Detector(toy_model, 1), config.pipeline_settings(), FaultLog()
        )
        server = Server(pipeline, config.api_settings())
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        pipeline.start()
        thread.start()

        @stack.callback
        def stop():
            server.should_exit = True
            thread.join(PATIENCE_S)
            if isinstance(source, HandFed):
                source.items.put(None)
            assert pipeline.join(PATIENCE_S)

        api = stack.enter_context(Api(f"http://127.0.0.1:{listener.getsockname()[1]}"))
        api.pipeline, api.server = pipeline, server
        wait_for(lambda: server.started)
        return api

    with ExitStack() as stack:
        yield start


@pytest.fixture
def launch(toy_model, tmp_path):
    """`launch(*options)` runs `walnut serve` as a process, with the stand-in for picamera2."""

    def start(*options, **environment):
        log = tmp_path / "daemon.log"
        program = "import sys; from walnut_edge.cli import main; sys.exit(main())"
        command = [sys.executable, "-c", program, "serve", "--model", toy_model, "--port", "0", *options]
        python_path = os.pathsep.join(filter(None, [str(STANDINS), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, "PYTHONPATH": python_path, "WALNUT_TOKEN": "", **environment}
        output = stack.enter_context(log.open("w"))
        process = stack.enter_context(
            subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        )
        stack.callback(process.kill)
        url = wait_for(lambda: re.search(r" on (http://\S+)\n", log.read_text()))[1]
        api = stack.enter_context(Api(url))
        api.process, api.log = process, log
        return api

    with ExitStack() as stack:
        yield start


@pytest.fixture
def standin(monkeypatch):
    """`standin(name)` imports a new copy of a module in standins/."""
    monkeypatch.syspath_prepend(STANDINS)
    yield import_module
    for path in STANDINS.glob("*.py"):
        sys.modules.pop(path.stem, None)
