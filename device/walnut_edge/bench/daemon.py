"""Starts a private `walnut serve` on loopback, and measures it from outside as a client would."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Final

from walnut_edge.bench.timing import Spread
from walnut_edge.client import NoResult
from walnut_edge.errors import WalnutError

MAX_WATCH_S: Final = 10.0
_WAIT_MS: Final = 30_000
_SHORT_WAIT_MS: Final = 500
_THIS_WALNUT: Final = (sys.executable, "-m", "walnut_edge")


@dataclass(frozen=True)
class Served:
    """The figures measured on one daemon."""

    fps: float
    capture_to_reply_ms: Spread
    cold_start_s: float  # from starting the process to its first result
    peak_memory_mb: float | None


@dataclass(frozen=True)
class Daemon:
    """A running daemon, and a kept-alive connection to it."""

    pid: int
    began_s: float
    connection: HTTPConnection

    def ask(self, path: str, image: bytes | None = None) -> bytes:
        """GETs `path`, or POSTs `image` to it, and returns the body. Raises `NoResult` unless it is a 200."""
        self.connection.request("POST" if image else "GET", path, image)
        reply = self.connection.getresponse()
        body = reply.read()
        if reply.status != 200:
            problem = json.loads(body)
            raise NoResult(problem["code"], problem["detail"])
        return body

    def result_after(self, seq: int) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(self.ask(f"/v1/detections?after_seq={seq}&timeout_ms={_WAIT_MS}"))
        return result

    def first_result_s(self) -> float:
        """Waits for the first result, and returns the time since the process was started.

        It polls in short waits, so that a picture that stays blind is reported promptly.
        """
        deadline_s = time.monotonic() + _WAIT_MS / 1000
        while True:
            try:
                self.ask(f"/v1/detections?after_seq=0&timeout_ms={_SHORT_WAIT_MS}")
                return round(time.perf_counter() - self.began_s, 3)
            except NoResult as refusal:
                if refusal.code not in ("starting", "timeout") or time.monotonic() > deadline_s:
                    raise

    def memory_mb(self, peak: bool = True) -> float | None:
        """Returns the resident memory, or None except on Linux."""
        if sys.platform != "linux":
            return None
        kib = re.findall(
            rf"Vm{'HWM' if peak else 'RSS'}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text()
        )[0]
        return round(int(kib) * 1024 / 1e6, 1)


@contextmanager
def start_daemon(
    source: str, model: str, threads: int, fps: float, program: Sequence[str] = _THIS_WALNUT
) -> Iterator[Daemon]:
    """Runs `walnut serve` on a free loopback port while the context is open. `program` is the command."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "bench.toml")
        config.write_text(f"threads = {threads}\nmax_age_ms = {_WAIT_MS}\n[capture]\nfps = {fps}\n")
        command = [*program, "serve", f"--config={config}", "--port=0"]
        command += ["--host=127.0.0.1", f"--source={source}", f"--model={model}"]
        env = {name: value for name, value in os.environ.items() if name != "WALNUT_TOKEN"}
        began_s = time.perf_counter()
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                with closing(HTTPConnection("127.0.0.1", _port(process), timeout=60)) as connection:
                    yield Daemon(process.pid, began_s, connection)
            finally:
                process.terminate()


def _port(process: subprocess.Popen[str]) -> int:
    """Reads the daemon's port from its log."""
    line = ""
    for line in process.stderr or ():
        if announced := re.search(r"on http://127\.0\.0\.1:(\d+)$", line):
            return int(announced[1])
    raise WalnutError(f"the benchmark's daemon did not start: {line.strip()}")


def measure_daemon(picture: Path, model: str, threads: int, fps: float, frames: int) -> Served:
    """Long-polls a daemon that is shown `picture` at `fps`, for `frames` replies or `MAX_WATCH_S`."""
    with start_daemon(str(picture), model, threads, fps) as daemon:
        cold_start_s = daemon.first_result_s()
        # Start-up may have left a frame waiting, whose age is not the pipeline's.
        result = daemon.result_after(daemon.result_after(0)["seq"] + 2)
        ages_ms: list[float] = []
        deadline_s = time.monotonic() + MAX_WATCH_S
        while len(ages_ms) < frames and time.monotonic() < deadline_s:
            result = daemon.result_after(result["seq"])
            ages_ms.append(
                1e3 * (datetime.now(UTC) - datetime.fromisoformat(result["captured_at"])).total_seconds()
            )
        return Served(fps, Spread.of(ages_ms), cold_start_s, daemon.memory_mb())
