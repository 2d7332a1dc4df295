"""The technician's page and the API's own documentation. Nothing in them comes from the internet."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILES = {"/": "page.html", "/docs": "docs.html"} | {
    f"/{name}": name for name in ("page.js", "picture.js", "map.js", "docs.js", "dom.js", "style.css")
}


def read_static(name: str) -> bytes:
    return (Path(__file__).parent / "static" / name).read_bytes()


def add_pages(app: FastAPI) -> None:
    def handler(name: str) -> Callable[[Request], Awaitable[Response]]:
        async def send(_: Request) -> Response:
            return Response(read_static(name), media_type=MEDIA_TYPES[Path(name).suffix])

        return send

    for path, name in FILES.items():
        app.add_route(path, handler(name), include_in_schema=False)
