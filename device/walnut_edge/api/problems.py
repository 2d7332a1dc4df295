"""Every way a request can fail, as RFC 9457 problem details."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

MEDIA_TYPE = "application/problem+json"


class Code(StrEnum):
    """The cause of a failure, for programs to branch on."""

    status: int

    def __new__(cls, value: str, status: int = 503) -> "Code":
        code = str.__new__(cls, value)
        code._value_, code.status = value, status
        return code

    BAD_REQUEST = "bad-request", 400
    UNAUTHORIZED = "unauthorized", 401
    FORBIDDEN = "forbidden", 403
    NOT_FOUND = "not-found", 404
    METHOD_NOT_ALLOWED = "method-not-allowed", 405
    UPLOAD_TOO_SLOW = "upload-too-slow", 408
    CANNOT_PROMISE_FRESH = "cannot-promise-fresh", 409
    TOO_LARGE = "too-large", 413
    BAD_PARAMETER = "bad-parameter", 422
    BAD_IMAGE = "bad-image", 422
    BUSY = "busy", 429
    INTERNAL_ERROR = "internal-error", 500
    STARTING = "starting"
    STOPPING = "stopping"
    CANNOT_START = "cannot-start"
    WEDGED = "wedged"
    SOURCE_UNAVAILABLE = "source-unavailable"
    SOURCE_ENDED = "source-ended"
    DETECTOR_FAILED = "detector-failed"
    WRONG_CALIBRATION = "wrong-calibration"
    TOO_DARK = "too-dark"
    OVEREXPOSED = "overexposed"
    FEATURELESS = "featureless"
    BLURRED = "blurred"
    FROZEN = "frozen"
    STALE = "stale"
    TIMEOUT = "timeout"


class ProblemDetails(BaseModel):
    type: str
    title: str
    status: int
    detail: str = Field(description="The cause in words, for people.")
    code: Code


@dataclass(frozen=True)
class Fault:
    code: Code
    detail: str

    def details(self) -> ProblemDetails:
        return ProblemDetails(
            type=f"urn:walnut-edge:problem:{self.code}",
            title=self.code.replace("-", " ").capitalize(),
            status=self.code.status,
            detail=self.detail,
            code=self.code,
        )

    def response(self) -> Response:
        status = self.code.status
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
        return Response(self.details().model_dump_json(), status, headers, MEDIA_TYPE)


class Problem(Exception):
    """Ends a request with a fault."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.detail)
        self.fault = fault


class Quota:
    """Refuses, and never queues, a request beyond a limit. For the event loop's thread only."""

    def __init__(self, limit: int, what: str) -> None:
        self._limit, self._what, self._held = limit, what, 0

    @contextmanager
    def one(self) -> Iterator[None]:
        if self._held >= self._limit:
            raise Problem(Fault(Code.BUSY, f"at most {self._limit} {self._what} are served at once"))
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1


def answer_with_problems(app: FastAPI) -> None:
    for kind in (Problem, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    match error:
        case Problem():
            return error.fault.response()
        case RequestValidationError():
            detail = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
            return Fault(Code.BAD_PARAMETER, detail).response()
        case HTTPException():
            code = next((code for code in Code if code.status == error.status_code), Code.BAD_REQUEST)
            response = Fault(code, f"{request.method} {request.scope['path']}: {error.detail}").response()
            response.headers.update(error.headers or {})
            return response
    return Fault(Code.INTERNAL_ERROR, "the daemon's log has the cause").response()
