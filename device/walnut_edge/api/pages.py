"""The technician's page and the API's own documentation. Nothing in them comes from the internet."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from fastapi import FastAPI, Request, Response

STATIC = Path(__file__).parent / "static"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILES = {"/": "page.html", "/docs": "docs.html"} | {
    f"/{name}": name for name in ("page.js", "picture.js", "map.js", "docs.js", "dom.js", "style.css")
}


def read_static(name: str) -> bytes:
    return (STATIC / name).read_bytes()


def add_pages(app: FastAPI) -> None:
    add_files(app, {path: STATIC / name for path, name in FILES.items()})


def add_files(app: FastAPI, files: Mapping[str, Path]) -> None:
    """Serves each file at its path."""

    def handler(file: Path) -> Callable[[Request], Awaitable[Response]]:
        async def send(_: Request) -> Response:
            return Response(file.read_bytes(), media_type=MEDIA_TYPES[file.suffix])

        return send

    for path, file in files.items():
        app.add_route(path, handler(file), include_in_schema=False)
