"""The routes of the HTTP API. Handlers run on the event loop and never block it."""

import time
from contextlib import AsyncExitStack
from importlib import metadata
from typing import TYPE_CHECKING, Annotated, Any, cast

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from walnut_edge.api.access import AccessMiddleware
from walnut_edge.api.feed import ResultFeed, ResultQuery
from walnut_edge.api.limits import ConcurrencyLimit, LimitedResponse, while_connected
from walnut_edge.api.openapi import UPLOAD_BODY, add_reference, content, problems
from walnut_edge.api.pacing import PacingMiddleware
from walnut_edge.api.pages import add_pages
from walnut_edge.api.pose_routes import add_pose_routes
from walnut_edge.api.preview import PreviewEncoder, View
from walnut_edge.api.problems import Problem, RequestCode, add_error_handlers
from walnut_edge.api.recording import add_recording_route
from walnut_edge.api.schemas import Health, LiveResult, Preview, StatusBody, UploadResult, image_size
from walnut_edge.api.settings import ApiSettings
from walnut_edge.api.settings_routes import add_settings_routes
from walnut_edge.api.simulator import add_simulator_routes
from walnut_edge.api.target_routes import add_target_routes
from walnut_edge.api.uploads import UploadHandler
from walnut_edge.common.board import temperature_c
from walnut_edge.common.settings import Table
from walnut_edge.detect.results import encode
from walnut_edge.pipeline.faults import Fault
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult

if TYPE_CHECKING:
    from walnut_edge.recording.recorder import Recorder

JSON = "application/json"
EVENT_STREAM = "text/event-stream"
DEFAULT_WAIT_MS = 2000
MAX_WAIT_MS = 30_000


class StrictQuery(Table):
    """Refuses unknown parameters, because ignoring a misspelt `fresh` would hand an arm an old frame."""


class AgeQuery(StrictQuery):
    max_age_ms: float | None = Field(
        default=None, gt=0, le=60_000, description="The oldest frame to accept. The config sets the default."
    )


class DetectionsQuery(AgeQuery):
    after_seq: int | None = Field(default=None, ge=0, description="Wait for a frame later than this.")
    session_id: str | None = Field(
        default=None,
        max_length=64,
        description="The run that `after_seq` is from. If it is another run, `after_seq` is ignored.",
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


class PreviewQuery(AgeQuery):
    max_side_px: int | None = Field(
        default=None, ge=16, description="Shrink the JPEG to this longer side. The default is full size."
    )
    zoom: float = Field(default=1, ge=1, le=16, description="Send a window this many times narrower.")
    centre_x: float = Field(default=0.5, ge=0, le=1, description="Its centre, as a share of the width.")
    centre_y: float = Field(default=0.5, ge=0, le=1, description="Its centre, as a share of the height.")


class DetectQuery(StrictQuery):
    threshold: float | None = Field(default=None, ge=0, le=1, description="The lowest score to report.")


def create_app(pipeline: Pipeline, settings: ApiSettings, recorder: "Recorder | None" = None) -> FastAPI:
    """Builds the app that serves this pipeline's snapshots."""
    app = FastAPI(
        title="Walnut Edge",
        version=metadata.version("walnut-edge"),
        summary="200 with an empty list means 'looked and saw none'. A blind or stale camera frame is 503.",
        docs_url=None,  # FastAPI's pages load their scripts from the internet.
        redoc_url=None,
        redirect_slashes=False,
        responses=problems(401, 403, 422),
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(AccessMiddleware, settings=settings.access)
    app.add_middleware(PacingMiddleware, requests_per_s=settings.limits.requests_per_s)
    add_error_handlers(app)
    _add_result_routes(app, pipeline, settings)
    _add_picture_routes(app, pipeline, settings)
    _add_health_routes(app, pipeline, settings)
    add_pose_routes(app, pipeline)
    add_target_routes(app, pipeline, settings.max_age_ms)
    add_settings_routes(app, pipeline)
    add_simulator_routes(app, pipeline, settings.mount)
    add_recording_route(app, recorder)
    add_pages(app)
    add_reference(app, settings)
    return app


def _add_result_routes(app: FastAPI, pipeline: Pipeline, settings: ApiSettings) -> None:
    feed = ResultFeed(pipeline)
    polls = ConcurrencyLimit(settings.limits.waiting_polls, "waiting polls")
    streams = ConcurrencyLimit(settings.limits.streams, "streams")
    uploads = ConcurrencyLimit(settings.limits.uploads, "uploads")
    uploader = UploadHandler(pipeline.detector, settings.limits, settings.quality)

    @app.get("/v1/detections", response_model=LiveResult, responses=problems(409, 429, 503))
    async def detections(request: Request, query: Annotated[DetectionsQuery, Query()]) -> Response:
        """The walnuts in the newest frame. It answers at once, unless a parameter makes it wait.

        A wait goes on through passing faults. If time runs out, the reply is the fault then, or `timeout`.
        """
        asked_s, source = time.monotonic(), pipeline.source
        if query.fresh and not source.times_exposure:
            detail = f"a {source.kind} source cannot tell when a frame was exposed"
            raise Problem(RequestCode.CANNOT_PROMISE_FRESH, detail)
        after_seq = query.after_seq if query.session_id in (None, pipeline.session_id) else None
        wait_ms = query.timeout_ms
        if wait_ms is None:
            wait_ms = DEFAULT_WAIT_MS if query.fresh or query.after_seq is not None else 0
        wanted = ResultQuery(
            query.max_age_ms or settings.max_age_ms, after_seq or 0, asked_s if query.fresh else None
        )
        async with AsyncExitStack() as waiting:
            if wait_ms:
                waiting.enter_context(polls.acquire())
                await waiting.enter_async_context(while_connected(request))
            _, reply = await feed.wait_for_result(wanted, wait_ms / 1000)
        return Response(reply, media_type=JSON)

    @app.get("/v1/stream", response_class=Response, responses=content(EVENT_STREAM) | problems(429))
    async def stream(query: Annotated[AgeQuery, Query()]) -> Response:
        """Each result as a server-sent event, whose data is a `LiveResult` and whose id is its `seq`.

        While there is no result, an event named `problem` carries `ProblemDetails` four times a second.
        An event grows older while it waits in your socket: tell its age from `captured_monotonic_s`.
        """

        async def reply() -> Response:
            events = feed.events(query.max_age_ms or settings.max_age_ms)
            return StreamingResponse(events, media_type=EVENT_STREAM)

        return LimitedResponse(streams, reply)

    refusals = problems(400, 408, 413, 429)

    @app.post("/v1/detect", response_model=UploadResult, responses=refusals, openapi_extra=UPLOAD_BODY)
    async def detect(request: Request, query: Annotated[DetectQuery, Query()]) -> Response:
        """The walnuts in an image, sent as the body or as a form's one file."""

        async def reply() -> Response:
            threshold = pipeline.analyser.threshold if query.threshold is None else query.threshold
            return Response(await uploader.detect(request, threshold), media_type=JSON)

        return LimitedResponse(uploads, reply)


def _add_picture_routes(app: FastAPI, pipeline: Pipeline, settings: ApiSettings) -> None:
    pictures = ConcurrencyLimit(settings.limits.pictures, "pictures")
    encoder = PreviewEncoder(pipeline.detector.info.classes, pipeline.source.live)

    def newest(query: AgeQuery) -> tuple[FrameInfo, FrameResult | Fault]:
        """Returns the newest frame even if it is blind, so that a technician can see what is wrong."""
        snapshot = pipeline.snapshot
        stale = snapshot.staleness(query.max_age_ms or settings.max_age_ms)
        if snapshot.info and not stale:
            return snapshot.info, snapshot.outcome
        raise Problem.from_fault(stale or cast(Fault, snapshot.outcome))

    @app.get("/v1/frame.jpg", response_class=Response, responses=content("image/jpeg") | problems(429, 503))
    async def frame(query: Annotated[AgeQuery, Query()]) -> Response:
        """The newest frame, without marks, even if it is blind.

        The headers `Walnut-Seq`, `Walnut-Age-Ms` and `Walnut-Live` describe it.
        """

        async def reply() -> Response:
            info, _ = newest(query)
            jpeg = await encoder.jpeg(info, View())
            headers = {
                "Walnut-Seq": str(info.seq),
                "Walnut-Age-Ms": f"{info.frame_age_ms():.1f}",
                "Walnut-Live": str(pipeline.source.live).lower(),
            }
            return Response(jpeg, headers=headers, media_type="image/jpeg")

        return LimitedResponse(pictures, reply)

    @app.get("/v1/preview", response_model=Preview, responses=problems(429, 503))
    async def preview(query: Annotated[PreviewQuery, Query()]) -> Response:
        """The newest frame, even if it is blind, together with its own detections."""
        view = View(query.max_side_px, query.zoom, (query.centre_x, query.centre_y))

        async def reply() -> Response:
            return Response(encode(await encoder.preview(*newest(query), view)), media_type=JSON)

        return LimitedResponse(pictures, reply)


def _add_health_routes(app: FastAPI, pipeline: Pipeline, settings: ApiSettings) -> None:
    began_s = time.monotonic()
    public: dict[str, Any] = {"security": []}

    @app.get("/v1/status", response_model=StatusBody)
    async def status(_: Annotated[StrictQuery, Query()]) -> Response:
        """The source, the model, rates, temperature and the last faults."""
        source, snapshot, model = pipeline.source, pipeline.snapshot, pipeline.detector.info
        info, fault = snapshot.info, snapshot.fault(settings.max_age_ms)
        reply: StatusBody = {
            "session_id": pipeline.session_id,
            "ready": fault is None,
            "problem": Problem.from_fault(fault).details() if fault else None,
            "uptime_s": round(time.monotonic() - began_s, 1),
            "monotonic_s": round(time.monotonic(), 6),
            "source": source.kind,
            "live": source.live,
            "camera": {
                "name": source.name,
                "promises_fresh": source.times_exposure,
                "calibrated": pipeline.analyser.calibration is not None,
                "image": image_size(info) if info else None,
                "sensor": info.frame.sensor if info else None,
            },
            "model": model,
            "threshold": pipeline.analyser.threshold,
            "rates": pipeline.stats.rates(),
            "temperature_c": temperature_c(),
            "faults": pipeline.stats.faults.episodes(),
        }
        return Response(encode(reply), media_type=JSON)

    @app.get("/health/live", openapi_extra=public)
    async def live(_: Annotated[StrictQuery, Query()]) -> Health:
        """200 while the daemon answers at all."""
        return {"ok": True}

    @app.get("/health/ready", responses=problems(503), openapi_extra=public)
    async def ready(_: Annotated[StrictQuery, Query()]) -> Health:
        """200 if `/v1/detections` would give a result now."""
        if fault := pipeline.snapshot.fault(settings.max_age_ms):
            # Probes need no token, and the detail may name a camera's address.
            raise Problem(fault.code, "/v1/status has the details" if settings.access.token else fault.detail)
        return {"ok": True}

    @app.get("/metrics", response_class=Response, responses=content("text/plain"))
    async def metrics(_: Annotated[StrictQuery, Query()]) -> Response:
        """Prometheus metrics."""
        from walnut_edge.api.metrics import render_metrics  # Imported here to keep start-up quick.

        return Response(render_metrics(pipeline, settings.max_age_ms), media_type="text/plain; version=0.0.4")
