"""The parts of the OpenAPI document that FastAPI cannot infer from the handlers."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI

from walnut_edge.api.problems import MEDIA_TYPE, ProblemDetails

Responses = dict[int | str, dict[str, Any]]
_SCHEMAS = "#/components/schemas/"
_BYTES = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BYTES}, "required": ["file"], "maxProperties": 1}
UPLOAD_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": _BYTES}, "multipart/form-data": {"schema": _FORM}},
    }
}


def problems(*statuses: int) -> Responses:
    """Describes error replies with these HTTP statuses."""
    body = {MEDIA_TYPE: {"schema": {"$ref": _SCHEMAS + ProblemDetails.__name__}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": body} for status in statuses}


def content(media_type: str) -> Responses:
    """Describes a 200 reply that is not JSON."""
    return {200: {"description": "OK", "content": {media_type: {}}}}


def add_security_scheme(app: FastAPI) -> None:
    """Adds the bearer token to the OpenAPI document, which is still built only on first request."""
    inferred = app.openapi

    def openapi() -> dict[str, Any]:
        document = inferred()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
