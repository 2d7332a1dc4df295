"""The HTTP API. Handlers run on the event loop and never block it."""

import time
from collections.abc import AsyncIterator
from contextlib import nullcontext
from importlib import metadata
from typing import Annotated, Any, cast

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field
from starlette.types import Receive, Scope, Send

from walnut_edge.api.access import Guard
from walnut_edge.api.config import Config
from walnut_edge.api.feed import Feed, Wish
from walnut_edge.api.openapi import UPLOAD_BODY, content, describe, problems
from walnut_edge.api.pages import add_pages
from walnut_edge.api.preview import Pictures
from walnut_edge.api.problems import Code, Fault, Problem, Quota, answer_with_problems
from walnut_edge.api.schemas import Health, LiveResult, Preview, Status, UploadResult, image_size
from walnut_edge.api.uploads import Uploads
from walnut_edge.common.board import temperature_c
from walnut_edge.common.settings import Table
from walnut_edge.detect.results import encode
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import Findings, Look

JSON = "application/json"
DEFAULT_WAIT_MS = 2000
MAX_WAIT_MS = 30_000


class NoQuery(Table):
    """A misspelt parameter is refused, since ignoring `frsh=true` would hand an arm an old frame."""


class AgeQuery(NoQuery):
    max_age_ms: float | None = Field(
        default=None, gt=0, le=60_000, description="The oldest frame to accept. The config sets the default."
    )


class DetectionsQuery(AgeQuery):
    after_seq: int | None = Field(default=None, ge=0, description="Wait for a frame later than this.")
    session_id: str | None = Field(
        default=None, max_length=64, description="The run that `after_seq` is from. Another run's voids it."
    )
    fresh: bool = Field(
        default=False, description="Wait for a frame whose exposure began after this request."
    )
    timeout_ms: float | None = Field(
        default=None,
        ge=0,
        le=MAX_WAIT_MS,
        description=f"How long to wait: {DEFAULT_WAIT_MS} with `after_seq` or `fresh`, and otherwise 0.",
    )


class DetectQuery(NoQuery):
    threshold: float | None = Field(default=None, ge=0, le=1, description="The lowest score to report.")


class EventStream(StreamingResponse):
    """Holds a place in the quota for as long as it is being sent."""

    media_type = "text/event-stream"

    def __init__(self, events: AsyncIterator[bytes], quota: Quota) -> None:
        super().__init__(events)
        self._quota = quota

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._quota.one():
            await super().__call__(scope, receive, send)


def create_app(pipeline: Pipeline, config: Config) -> FastAPI:
    app = FastAPI(
        title="Walnut Edge",
        version=metadata.version("walnut-edge"),
        summary="200 with an empty list means 'looked and saw none'. Blind or stale is 503.",
        docs_url=None,  # FastAPI's pages load their scripts from the internet.
        redoc_url=None,
        redirect_slashes=False,
        responses=problems(401, 403, 422),
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(Guard, config=config)
    answer_with_problems(app)
    _add_results(app, pipeline, config)
    _add_pictures(app, pipeline, config)
    _add_health(app, pipeline, config)
    add_pages(app)
    describe(app)
    return app


def _add_results(app: FastAPI, pipeline: Pipeline, config: Config) -> None:
    feed = Feed(pipeline)
    polls = Quota(config.limits.waiting_polls, "waiting polls")
    streams = Quota(config.limits.streams, "streams")
    uploads = Uploads(pipeline.analysis.detector, config)

    @app.get("/v1/detections", response_model=LiveResult, responses=problems(409, 429, 503))
    async def detections(query: Annotated[DetectionsQuery, Query()]) -> Response:
        """The walnuts in the newest frame."""
        asked_s, source = time.monotonic(), pipeline.source
        if query.fresh and not source.times_exposure:
            detail = f"a {source.kind} source cannot tell when a frame was exposed"
            raise Problem(Fault(Code.CANNOT_PROMISE_FRESH, detail))
        after_seq = query.after_seq if query.session_id in (None, pipeline.session_id) else None
        wait_ms = query.timeout_ms
        if wait_ms is None:
            wait_ms = DEFAULT_WAIT_MS if query.fresh or query.after_seq is not None else 0
        wish = Wish(query.max_age_ms or config.max_age_ms, after_seq or 0, asked_s if query.fresh else None)
        with polls.one() if wait_ms else nullcontext():
            _, reply = await feed.result(wish, wait_ms / 1000)
        return Response(reply, media_type=JSON)

    @app.get("/v1/stream", response_class=Response, responses=content("text/event-stream") | problems(429))
    async def stream(query: Annotated[AgeQuery, Query()]) -> Response:
        """Each result as a server-sent event, and an event named `problem` while there is none."""
        return EventStream(feed.events(query.max_age_ms or config.max_age_ms), streams)

    refusals = problems(400, 408, 413, 429)

    @app.post("/v1/detect", response_model=UploadResult, responses=refusals, openapi_extra=UPLOAD_BODY)
    async def detect(request: Request, query: Annotated[DetectQuery, Query()]) -> Response:
        """The walnuts in an image, sent as the body or as a form's one file."""
        return Response(await uploads.detect(request, query.threshold), media_type=JSON)


def _add_pictures(app: FastAPI, pipeline: Pipeline, config: Config) -> None:
    pictures = Pictures(pipeline.analysis.detector.info.classes, pipeline.source.live, config.limits.pictures)

    def newest(query: AgeQuery) -> tuple[Look, Findings | Fault]:
        """A blind frame is shown too: it is how a technician sees what is wrong."""
        snapshot = pipeline.snapshot
        stale = snapshot.staleness(query.max_age_ms or config.max_age_ms)
        if snapshot.look and not stale:
            return snapshot.look, snapshot.outcome
        raise Problem(stale or cast(Fault, snapshot.outcome))

    @app.get("/v1/frame.jpg", response_class=Response, responses=content("image/jpeg") | problems(429, 503))
    async def frame(query: Annotated[AgeQuery, Query()]) -> Response:
        """The newest frame, unmarked. `Walnut-Seq`, `Walnut-Age-Ms` and `Walnut-Live` headers describe it."""
        look, _ = newest(query)
        jpeg = await pictures.jpeg(look)
        headers = {
            "Walnut-Seq": str(look.seq),
            "Walnut-Age-Ms": f"{look.age_ms():.1f}",
            "Walnut-Live": str(pipeline.source.live).lower(),
        }
        return Response(jpeg, headers=headers, media_type="image/jpeg")

    @app.get("/v1/preview", response_model=Preview, responses=problems(429, 503))
    async def preview(query: Annotated[AgeQuery, Query()]) -> Response:
        """The newest frame together with its own detections."""
        return Response(encode(await pictures.preview(*newest(query))), media_type=JSON)


def _add_health(app: FastAPI, pipeline: Pipeline, config: Config) -> None:
    began_s = time.monotonic()
    public: dict[str, Any] = {"security": []}

    @app.get("/v1/status", response_model=Status)
    async def status(_: Annotated[NoQuery, Query()]) -> Response:
        """The source, the model, rates, temperature and the last faults."""
        source, snapshot, model = pipeline.source, pipeline.snapshot, pipeline.analysis.detector.info
        look, fault = snapshot.look, snapshot.fault(config.max_age_ms)
        reply: Status = {
            "session_id": pipeline.session_id,
            "ready": fault is None,
            "problem": fault.details() if fault else None,
            "uptime_s": round(time.monotonic() - began_s, 1),
            "source": source.kind,
            "live": source.live,
            "camera": {
                "name": source.name,
                "promises_fresh": source.times_exposure,
                "calibrated": pipeline.analysis.calibration is not None,
                "image": image_size(look) if look else None,
                "sensor": look.frame.sensor if look else None,
            },
            "model": model,
            "threshold": config.threshold or model.threshold,
            "rates": pipeline.record.rates(),
            "temperature_c": temperature_c(),
            "faults": pipeline.record.faults.episodes(),
        }
        return Response(encode(reply), media_type=JSON)

    @app.get("/health/live", openapi_extra=public)
    async def live(_: Annotated[NoQuery, Query()]) -> Health:
        """200 while the daemon answers at all."""
        return {"ok": True}

    @app.get("/health/ready", responses=problems(503), openapi_extra=public)
    async def ready(_: Annotated[NoQuery, Query()]) -> Health:
        """200 if `/v1/detections` would give a result now."""
        if fault := pipeline.snapshot.fault(config.max_age_ms):
            # Probes need no token, and the detail may name a camera's address.
            raise Problem(Fault(fault.code, "/v1/status has the details") if config.token else fault)
        return {"ok": True}

    @app.get("/metrics", response_class=Response, responses=content("text/plain"))
    async def metrics(_: Annotated[NoQuery, Query()]) -> Response:
        """Prometheus metrics."""
        from walnut_edge.api.metrics import exposition  # Start-up need not wait for it.

        return Response(exposition(pipeline, config.max_age_ms), media_type="text/plain; version=0.0.4")
