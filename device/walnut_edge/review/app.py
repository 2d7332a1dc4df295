"""The review page's routes. They are private to the page, and may change with it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Final

from fastapi import BackgroundTasks, FastAPI, Request, Response
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from walnut_edge.api.access import AccessMiddleware
from walnut_edge.api.pages import STATIC, add_files
from walnut_edge.api.problems import Problem, RequestCode, add_error_handlers
from walnut_edge.api.settings import AccessSettings
from walnut_edge.common.validation import first_fault
from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.images import ImageError
from walnut_edge.review.crops import Cropper
from walnut_edge.review.edits import BadEditError, EditConflictError
from walnut_edge.review.proposals import Proposer
from walnut_edge.review.schemas import Edit, Progress, Reply
from walnut_edge.review.session import NoSuchTileError, ReviewSession, TileId
from walnut_edge.review.tiles import to_region

MAX_EDIT_BYTES: Final = 4 * 2**20
_STATIC: Final = Path(__file__).parent / "static"
_TILE_ID: Final = re.compile(r"([0-9a-f]{16})" + r"-([0-9]{1,6})" * 4)
_CODES: Final = {
    NoSuchTileError: RequestCode.NOT_FOUND,
    BadEditError: RequestCode.BAD_PARAMETER,
    ImageError: RequestCode.BAD_IMAGE,
}


def create_app(session: ReviewSession, proposer: Proposer, access: AccessSettings) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.add_middleware(AccessMiddleware, settings=access, login_page="review_login.html")
    add_error_handlers(app)
    for kind in (WalnutError, OSError):
        app.add_exception_handler(kind, _explain)
    files = [*_STATIC.glob("*.js"), _STATIC / "review.css", STATIC / "dom.js"]
    add_files(app, {"/": _STATIC / "review.html"} | {f"/{file.name}": file for file in files})
    cropper = Cropper()

    def progress() -> Progress:
        checked, waiting = session.tile_counts()
        return Progress(
            folder=printable(session.root),
            checked_tiles=checked,
            waiting_tiles=waiting,
            unscanned_pictures=proposer.unscanned_pictures,
            unreadable=tuple(proposer.unreadable),
        )

    def load_upcoming() -> None:
        if tile_id := session.upcoming():
            with suppress(ImageError):  # It is reported when the tile is asked for.
                cropper.load(session.picture_path(tile_id))

    @app.post("/next")
    def next_tile() -> Reply:
        tile = None if proposer.has_head_start else session.next_tile()
        return Reply(progress=progress(), tile=tile)

    @app.get("/tiles/{name}")
    def tile(name: str) -> Reply:
        return Reply(tile=session.tile(_parse(name)), progress=progress())

    @app.get("/tiles/{name}/picture")
    def picture(name: str, afterwards: BackgroundTasks) -> Response:
        """Sends exactly the window that the name gives, which the page makes the tile with its margin."""
        tile_id = _parse(name)
        try:
            region = to_region(tile_id.window, session.tile(tile_id).size_px)
            jpeg = cropper.jpeg(session.picture_path(tile_id), region)
        except ImageError as error:
            session.drop(tile_id.picture)
            proposer.pass_over(error)
            raise
        afterwards.add_task(load_upcoming)
        return Response(jpeg, media_type="image/jpeg")

    def save(tile_id: TileId, edit: Edit) -> Reply:
        try:
            undo, conflict = session.edit(tile_id, edit), None
        except EditConflictError as error:
            undo, conflict = None, str(error)
        return Reply(tile=session.tile(tile_id), progress=progress(), undo=undo, conflict=conflict)

    @app.post("/tiles/{name}/edits")
    async def edit(name: str, request: Request) -> Reply:
        """Answers only once the edit is on the disk."""
        return await run_in_threadpool(save, _parse(name), await _read_edit(request))

    return app


def _parse(name: str) -> TileId:
    if not (match := _TILE_ID.fullmatch(name)):
        raise NoSuchTileError("There is no such tile.")
    x1, y1, x2, y2 = map(int, match.groups()[1:])
    return TileId(match[1], (x1, y1, x2, y2))


async def _read_edit(request: Request) -> Edit:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_EDIT_BYTES:
            raise Problem(RequestCode.TOO_LARGE, f"an edit may have at most {MAX_EDIT_BYTES >> 20} MiB")
    try:
        return Edit.model_validate_json(body)
    except ValidationError as error:
        raise BadEditError(first_fault(error)) from None


async def _explain(_: Request, error: Exception) -> Response:
    """Tells the page the cause. It tries again after an internal error, such as a full disk."""
    code = next(
        (code for kind, code in _CODES.items() if isinstance(error, kind)), RequestCode.INTERNAL_ERROR
    )
    return Problem(code, printable(str(error))).response()
