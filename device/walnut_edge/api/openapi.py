"""The parts of the OpenAPI document that FastAPI cannot infer from the handlers."""

import tomllib
from functools import cache
from http import HTTPStatus
from string import Template
from typing import Any

from fastapi import FastAPI

from walnut_edge.api.pages import read_static
from walnut_edge.api.problems import MEDIA_TYPE, Problem, ProblemDetails, RequestCode
from walnut_edge.api.settings import ApiSettings
from walnut_edge.pipeline.faults import FaultCode

Responses = dict[int | str, dict[str, Any]]
_SCHEMAS = "#/components/schemas/"
_ONLY_LOGGED = (FaultCode.CANNOT_START, FaultCode.WEDGED)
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


def add_reference(app: FastAPI, settings: ApiSettings) -> None:
    """Adds the token, the guide, and the meaning of each field and error. It is built on first request."""
    inferred = app.openapi

    @cache
    def openapi() -> dict[str, Any]:
        document, reference = inferred(), tomllib.loads(read_static("reference.toml").decode())
        document["info"]["description"] = _guide(settings)
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        document["x-error-codes"] = _error_codes(reference["codes"])
        for name, schema in document["components"]["schemas"].items():
            meanings = reference["fields"] | reference["schemas"].get(name, {})
            for key, field in schema.get("properties", {}).items():
                field.setdefault("description", meanings.get(key, ""))
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _guide(settings: ApiSettings) -> str:
    """Returns the guide for a controller's author, with this daemon's own limits."""
    figures = dict(settings.limits, max_age_ms=settings.max_age_ms, port=settings.access.port)
    token_rule = "needs a token." if settings.access.token else "has no token, but one on a network does."
    return Template(read_static("guide.md").decode()).substitute(
        {name: f"{value:g}" for name, value in figures.items()}, token_rule=token_rule
    )


def _error_codes(meanings: dict[str, str]) -> list[dict[str, object]]:
    """Lists each code with its status. Codes that are only ever logged have none, and come last."""
    codes: list[RequestCode | FaultCode] = [*RequestCode, *FaultCode]
    return [
        {
            "code": code,
            "status": None if code in _ONLY_LOGGED else Problem(code, "").status,
            "description": meanings.get(code, ""),
        }
        for code in sorted(codes, key=_ONLY_LOGGED.__contains__)
    ]
