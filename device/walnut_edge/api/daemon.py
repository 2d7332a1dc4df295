"""The process: its socket, its signals, and the order in which things start and stop."""

import asyncio
import errno
import logging
import os
import signal
import socket
import sys
from typing import NoReturn

import cv2
import uvicorn
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from walnut_edge.api.access import is_loopback
from walnut_edge.api.app import create_app
from walnut_edge.api.config import Config, url
from walnut_edge.api.problems import Code, Fault
from walnut_edge.api.systemd import notify
from walnut_edge.capture.choose import choose_source
from walnut_edge.detect.detector import Detector
from walnut_edge.errors import WalnutError
from walnut_edge.pipeline.fault_log import FaultLog
from walnut_edge.pipeline.pipeline import Pipeline

log = logging.getLogger(__name__)

# Longer than any source's own timeout, so only a call that will never return gets this far.
WEDGED_S = 60.0
STOP_S = 1.0
TICKS_PER_S = 10  # of uvicorn's main loop


def serve(config: Config, faults: FaultLog) -> int:
    source = choose_source(config.source.get_secret_value(), config.capture)
    with listen(config) as listener:
        # OpenCV's pool spins after each call, and would compete with the network's threads.
        cv2.setNumThreads(1)
        # By default a request waits up to 5 ms for a busy thread to give up the interpreter.
        sys.setswitchinterval(0.001)
        pipeline = Pipeline(source, Detector(config.model, config.threads), config, faults)
        pipeline.start()
        server = Server(pipeline, config)
        # uvicorn raises the signal again once it has stopped, which must not end the process early.
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, server.handle_exit)
        address = url(*listener.getsockname()[:2])
        log.info("serving %s%s on %s", source.name, "" if source.live else " (not live)", address)
        server.run([listener])
    if not pipeline.join(STOP_S):
        _abandon(0, faults)
    return 0


def listen(config: Config) -> socket.socket:
    where = f"{config.host}:{config.port}"
    try:
        candidates = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)
        family, *_, address = min(candidates, key=lambda candidate: candidate[0])  # IPv4 first
        if not (config.token or is_loopback(str(address[0]))):
            raise WalnutError(f"{where} is open to the network: set WALNUT_TOKEN, or 'token' in the config")
        return socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise WalnutError(f"{where} is already in use: stop what holds it, or give --port") from error
        raise WalnutError(f"cannot listen on {where}: {error}") from error


class Server(uvicorn.Server):
    def __init__(self, pipeline: Pipeline, config: Config) -> None:
        self._pipeline = pipeline
        self._max_age_ms = config.max_age_ms
        super().__init__(
            uvicorn.Config(
                create_app(pipeline, config),
                http=_Unbuffered,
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
        notify("READY=1")  # With or without a camera: the API is how a technician learns of that.

    async def on_tick(self, counter: int) -> bool:
        # uvicorn's own `callback_notify` goes by the wall clock, and falls silent when that is set back.
        if counter % TICKS_PER_S == 0:
            self._supervise()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        notify("STOPPING=1")
        self._pipeline.stop()  # first, so that waiting polls and streams end
        await super().shutdown(sockets)

    def _supervise(self) -> None:
        snapshot, record = self._pipeline.snapshot, self._pipeline.record
        if stale := snapshot.staleness(self._max_age_ms):
            record.note(stale)
        if stage := self._pipeline.wedged(WEDGED_S):
            record.note(Fault(Code.WEDGED, f"{stage} was stuck for {WEDGED_S:g} s: exiting, to be restarted"))
            _abandon(1, record.faults)
        else:
            fault = snapshot.fault(self._max_age_ms)
            notify(f"WATCHDOG=1\nSTATUS={fault.code if fault else 'ready'}")


class _Unbuffered(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """Makes a writer wait for a slow reader, so that a stream skips frames instead of queueing them."""

    def connection_made(self, transport: asyncio.Transport) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 4096)


def _abandon(status: int, faults: FaultLog) -> NoReturn:
    """Skips the exit hooks: picamera2's closes the camera, and would hang as the capture thread has."""
    faults.close()
    logging.shutdown()
    os._exit(status)
