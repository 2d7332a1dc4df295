"""Every way a request can fail, as RFC 9457 problem details."""

from enum import StrEnum
from typing import Self

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from walnut_edge.pipeline.faults import Fault, FaultCode

MEDIA_TYPE = "application/problem+json"


class RequestCode(StrEnum):
    """Why one request failed, for programs to branch on."""

    BAD_REQUEST = "bad-request"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not-found"
    METHOD_NOT_ALLOWED = "method-not-allowed"
    UPLOAD_TOO_SLOW = "upload-too-slow"
    CANNOT_PROMISE_FRESH = "cannot-promise-fresh"
    NO_EXPOSURE_CONTROL = "no-exposure-control"
    NOT_IN_REPLAY = "not-in-replay"
    TOO_LARGE = "too-large"
    BAD_PARAMETER = "bad-parameter"
    BAD_IMAGE = "bad-image"
    BUSY = "busy"
    INTERNAL_ERROR = "internal-error"
    TIMEOUT = "timeout"
    NO_CALIBRATION = "no-calibration"
    NO_POSES = "no-poses"
    POSES_DISAGREE = "poses-disagree"


REQUEST_STATUSES = {
    RequestCode.BAD_REQUEST: 400,
    RequestCode.UNAUTHORIZED: 401,
    RequestCode.FORBIDDEN: 403,
    RequestCode.NOT_FOUND: 404,
    RequestCode.METHOD_NOT_ALLOWED: 405,
    RequestCode.UPLOAD_TOO_SLOW: 408,
    RequestCode.CANNOT_PROMISE_FRESH: 409,
    RequestCode.NO_EXPOSURE_CONTROL: 409,
    RequestCode.NOT_IN_REPLAY: 409,
    RequestCode.TOO_LARGE: 413,
    RequestCode.BAD_PARAMETER: 422,
    RequestCode.BAD_IMAGE: 422,
    RequestCode.BUSY: 429,
    RequestCode.INTERNAL_ERROR: 500,
    RequestCode.TIMEOUT: 503,
    RequestCode.NO_CALIBRATION: 503,
    RequestCode.NO_POSES: 503,
    RequestCode.POSES_DISAGREE: 503,
}
FAULT_STATUS = 503  # for every fault of the pipeline


class ProblemDetails(BaseModel):
    type: str
    title: str
    status: int
    detail: str = Field(description="The cause in words, for people.")
    code: RequestCode | FaultCode


class Problem(Exception):
    """Raised in a handler to end the request with an error reply."""

    def __init__(self, code: RequestCode | FaultCode, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.status = REQUEST_STATUSES[code] if isinstance(code, RequestCode) else FAULT_STATUS

    @classmethod
    def from_fault(cls, fault: Fault) -> Self:
        return cls(fault.code, fault.detail)

    def details(self) -> ProblemDetails:
        return ProblemDetails(
            type=f"urn:walnut-edge:problem:{self.code}",
            title=self.code.replace("-", " ").capitalize(),
            status=self.status,
            detail=self.detail,
            code=self.code,
        )

    def response(self) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(self.status)
        return Response(self.details().model_dump_json(), self.status, headers, MEDIA_TYPE)


def add_error_handlers(app: FastAPI) -> None:
    """Makes the app answer every exception with problem details."""
    for kind in (Problem, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _handle_error)


async def _handle_error(request: Request, error: Exception) -> Response:
    match error:
        case Problem():
            return error.response()
        case RequestValidationError():
            # A place is ("query", name), followed by an index for a parameter that may be repeated.
            detail = "; ".join(f"{fault['loc'][:2][-1]}: {fault['msg']}" for fault in error.errors())
            return Problem(RequestCode.BAD_PARAMETER, detail).response()
        case HTTPException():
            codes = (code for code, status in REQUEST_STATUSES.items() if status == error.status_code)
            detail = f"{request.method} {request.scope['path']}: {error.detail}"
            response = Problem(next(codes, RequestCode.BAD_REQUEST), detail).response()
            response.headers.update(error.headers or {})
            return response
    return Problem(RequestCode.INTERNAL_ERROR, "the daemon's log has the cause").response()
