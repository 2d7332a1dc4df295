"""The process of `walnut review`: its socket, its proposing thread and its web server."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn

from walnut_edge.api.config import Config, url
from walnut_edge.api.daemon import listen
from walnut_edge.api.settings import AccessSettings
from walnut_edge.common.parallel import share_cores
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.review.app import create_app
from walnut_edge.review.proposals import Proposer
from walnut_edge.review.session import ReviewSession


def review(root: Path, label_format: str | None, config: Config) -> int:
    """Serves the page until Ctrl-C. Returns how many tiles are then checked."""
    with listen(config.access_settings()) as listener:
        session = ReviewSession(root, label_format)
        if not os.access(root, os.W_OK):
            raise WalnutError(
                f"{root}: your changes could not be saved here: review a copy, or run as its owner"
            )
        with review_server(session, Detector(config.model, threads=1), config.access_settings()) as server:
            print(f"Reviewing {printable(root)} at {_address(listener)} (Ctrl-C to stop)", flush=True)
            with suppress(KeyboardInterrupt):
                server.run([listener])
    return session.tile_counts()[0]


@contextmanager
def review_server(
    session: ReviewSession, detector: Detector, access: AccessSettings
) -> Iterator[uvicorn.Server]:
    """Yields a server to run, while a model proposes boxes on all cores but one."""
    proposer = Proposer(session, detector, workers=max(share_cores(1)[1] - 1, 1))
    app = create_app(session, proposer, access)
    proposer.start()
    try:
        yield uvicorn.Server(
            uvicorn.Config(
                app,
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="error",
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=2,
            )
        )
    finally:
        proposer.stop()


def _address(listener: socket.socket) -> str:
    """Returns where to point a browser. A socket on every interface is named by this machine's name."""
    host, port = listener.getsockname()[:2]
    return url(f"{socket.gethostname()}.local" if host in ("0.0.0.0", "::") else host, port)
