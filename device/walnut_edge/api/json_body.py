"""Reads a request's JSON body within limits. FastAPI's own reader has none, on size or on time."""

import asyncio
from codecs import BOM_UTF8
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.common.validation import first_fault

TIMEOUT_S = 10.0

Body = TypeVar("Body", bound=BaseModel)


async def read_json_body(request: Request, model_class: type[Body], max_bytes: int) -> Body:
    """Returns the validated body. Its content type is ignored, since `curl -d` calls everything a form."""
    body = bytearray()
    try:
        async with asyncio.timeout(TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise Problem(RequestCode.TOO_LARGE, f"the body is over the limit of {max_bytes} bytes")
        return model_class.model_validate_json(body.removeprefix(BOM_UTF8))
    except TimeoutError:
        raise Problem(RequestCode.UPLOAD_TOO_SLOW, f"the body took over {TIMEOUT_S:g} s") from None
    except ClientDisconnect:
        raise Problem(RequestCode.BAD_REQUEST, "the body was cut off") from None
    except ValidationError as error:
        raise Problem(RequestCode.BAD_PARAMETER, first_fault(error)) from None


def json_body_schema(model_class: type[BaseModel]) -> dict[str, Any]:
    """Describes such a body, as a route's `openapi_extra`."""
    schema = model_class.model_json_schema()
    content = {"application/json": {"schema": _inline(schema, schema.pop("$defs", {}))}}
    return {"requestBody": {"required": True, "content": content}}


def _inline(schema: Any, definitions: dict[str, Any]) -> Any:
    """Replaces references to nested models, which would not resolve inside the OpenAPI document."""
    if isinstance(schema, list):
        return [_inline(each, definitions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    target = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    return {key: _inline(value, definitions) for key, value in (target | schema).items() if key != "$ref"}
