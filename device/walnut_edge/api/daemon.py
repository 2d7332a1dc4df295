"""The daemon's process: its socket, its signals, its watchdog, and the order of start-up and shutdown."""

import errno
import gc
import logging
import os
import signal
import socket
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

import cv2
import uvicorn

from walnut_edge.api.access import is_loopback
from walnut_edge.api.app import create_app
from walnut_edge.api.config import Config, url
from walnut_edge.api.connections import ACCEPT_BATCH, ConnectionPool, PooledProtocol
from walnut_edge.api.heap import keep_large_blocks_off_heap, trim_heap
from walnut_edge.api.recording import recorded, replay_pipeline
from walnut_edge.api.settings import AccessSettings, ApiSettings
from walnut_edge.api.systemd import notify
from walnut_edge.capture.choose import choose_source, is_replay
from walnut_edge.collect.collector import collecting
from walnut_edge.detect.detector import Detector
from walnut_edge.errors import WalnutError
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.faults import Fault, FaultCode
from walnut_edge.pipeline.pipeline import Pipeline

if TYPE_CHECKING:
    from walnut_edge.recording.recorder import Recorder

log = logging.getLogger(__name__)

# Longer than any source's own timeout, so only a call that will never return gets this far.
WEDGED_S = 60.0
STOP_S = 1.0
TICKS_PER_S = 10  # of uvicorn's main loop


def serve(config: Config, faults: FaultLog, tuned_model: Path | None = None) -> int:
    """Runs the pipeline and the API until a signal stops them. Returns the exit status.

    `tuned_model` is a file to run in place of `config.model`, which gives the same answers.
    """
    named = config.source.get_secret_value()
    source = None if is_replay(named) else choose_source(named, config.capture_settings())
    with listen(config.access_settings()) as listener, ExitStack() as recording:
        # OpenCV's pool spins after each call, and would compete with the network's threads.
        cv2.setNumThreads(1)
        # By default a request waits up to 5 ms, several times, for a busy thread to give up the interpreter.
        sys.setswitchinterval(0.0003)
        keep_large_blocks_off_heap()
        if source:
            detector = Detector(tuned_model or config.model, config.threads)
            pipeline = Pipeline(source, detector, config.pipeline_settings(), faults)
        else:
            pipeline = replay_pipeline(config, faults)
            source = pipeline.source
        recorder = recording.enter_context(recorded(pipeline, config))
        trim_heap()  # of what loading the model left
        pipeline.start()
        server = Server(pipeline, config.api_settings(), recorder)
        # uvicorn raises the signal again once it has stopped, which must not end the process early.
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, server.handle_exit)
        address = url(*listener.getsockname()[:2])
        log.info("serving %s%s on %s", source.name, "" if source.live else " (not live)", address)
        with collecting(pipeline, config.collect):
            server.run([listener])
    if not pipeline.join(STOP_S):
        _exit_now(0, faults)
    return 0


def listen(access: AccessSettings) -> socket.socket:
    """Opens the listening socket. An address beyond loopback is refused unless a token is set."""
    where = f"{access.host}:{access.port}"
    try:
        candidates = socket.getaddrinfo(access.host, access.port, type=socket.SOCK_STREAM)
        family, *_, address = min(candidates, key=lambda candidate: candidate[0])  # IPv4 first
        if not (access.token or is_loopback(str(address[0]))):
            raise WalnutError(f"{where} is open to the network: set WALNUT_TOKEN, or 'token' in the config")
        return socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise WalnutError(f"{where} is already in use: stop what holds it, or give --port") from error
        raise WalnutError(f"cannot listen on {where}: {error}") from error


class Server(uvicorn.Server):
    """A uvicorn server that also supervises the pipeline and feeds systemd's watchdog."""

    def __init__(self, pipeline: Pipeline, settings: ApiSettings, recorder: "Recorder | None" = None) -> None:
        self._pipeline = pipeline
        self._max_age_ms = settings.max_age_ms
        self._connections = ConnectionPool(settings.limits)
        super().__init__(
            uvicorn.Config(
                create_app(pipeline, settings, recorder),
                http=cast(Any, partial(PooledProtocol, self._connections)),
                backlog=ACCEPT_BATCH,
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=int(STOP_S),
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(socket.SOMAXCONN)  # asyncio has cut the kernel's queue to one batch.
        gc.freeze()  # Otherwise a full collection walks all that start-up made, and stops every thread.
        # Report ready even with no camera, because the API is how a technician learns of that fault.
        notify("READY=1")

    async def on_tick(self, counter: int) -> bool:
        # uvicorn's own `callback_notify` uses the wall clock, so it stops when the clock is set back.
        if counter % TICKS_PER_S == 0:
            self._supervise()
            self._connections.close_expired()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        notify("STOPPING=1")
        self._pipeline.stop()  # This comes first, so that waiting polls and streams end.
        await super().shutdown(sockets)

    def _supervise(self) -> None:
        """Records a stale frame as a fault. Exits if the pipeline is stuck, or else feeds the watchdog."""
        snapshot, stats = self._pipeline.snapshot, self._pipeline.stats
        if stale := snapshot.staleness(self._max_age_ms):
            stats.add_fault(stale)
        if stage := self._pipeline.wedged(WEDGED_S):
            stats.add_fault(
                Fault(FaultCode.WEDGED, f"{stage} was stuck for {WEDGED_S:g} s: exiting, to be restarted")
            )
            _exit_now(1, stats.faults)
        else:
            fault = snapshot.fault(self._max_age_ms)
            notify(f"WATCHDOG=1\nSTATUS={fault.code if fault else 'ready'}")


def _exit_now(status: int, faults: FaultLog) -> NoReturn:
    """Exits without running exit hooks, because picamera2's would hang on a stuck camera."""
    faults.close()
    logging.shutdown()
    os._exit(status)
