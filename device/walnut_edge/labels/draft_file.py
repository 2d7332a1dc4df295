"""Reads and writes a draft, as a Pascal VOC file beside its picture. docs/review.md has the format.

Any VOC reader sees the boxes that count as fruit. What VOC has no room for is in elements that such readers
pass over, so one atomic write saves everything.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, cast, get_args
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape, quoteattr

from walnut_edge.common.files import write_whole
from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import Corners
from walnut_edge.labels.draft import BoxStatus, Draft, DraftBox
from walnut_edge.labels.xml_file import parse_xml, read_number

FORMAT: Final = "1"
_EDGES: Final = ("xmin", "ymin", "xmax", "ymax")
_NOT_IN_XML: Final = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_HEAD_BYTES: Final = 1024  # <walnut> comes first, so that a draft is recognised without reading all of it.


def draft_paths(picture: Path) -> tuple[Path, Path]:
    """Returns the usual place of a picture's draft, and its place if another file has that name."""
    return picture.with_suffix(".xml"), picture.with_name(f"{picture.name}.review.xml")


def is_draft_file(path: Path) -> bool:
    return b"<walnut " in _head(path)


def find_draft(picture: Path) -> Path | None:
    """Returns the file of the picture's draft, if it has one."""
    usual, spare = draft_paths(picture)
    if is_draft_file(spare):
        return spare
    # a.jpg and a.png have the same usual place, so the file says whose it is.
    return usual if f"suffix={_suffix(picture)}".encode() in _head(usual) else None


def read_draft(picture: Path) -> Draft | None:
    """Reads the picture's draft, or returns None if it has none."""
    if (path := find_draft(picture)) is None:
        return None
    root = parse_xml(path)
    if (header := root.find("walnut")) is None or header.get("format") != FORMAT:
        raise WalnutError(f"{path}: this is not a draft of format {FORMAT}: upgrade walnut-edge")
    size_px = round(read_number(root, "size/width")), round(read_number(root, "size/height"))
    if min(size_px) < 1:
        raise WalnutError(f"{path}: the picture's size must be positive")
    return Draft(
        size_px,
        tuple(_read_box(thing, size_px) for thing in root if thing.tag in ("object", "candidate")),
        header.findtext("model", ""),
        read_number(header, "threshold"),
        tuple(_read_corners(region, size_px) for region in header.iterfind("scanned")),
        tuple(_read_corners(region, size_px) for region in header.iterfind("checked")),
        header.findtext("replaces", ""),
        header.find("began_checked") is not None,
    )


def write_draft(picture: Path, draft: Draft, over: Path | None = None) -> Path:
    """Writes the picture's draft atomically, and returns its file. It replaces only that draft, or `over`."""
    free = (path for path in draft_paths(picture) if path == over or not os.path.lexists(path))
    path = find_draft(picture) or next(free, None)
    if path is None:
        raise WalnutError(f"{printable(draft_paths(picture)[1])} is in use for something else: move it")
    try:
        write_whole(path, encode_draft(picture, draft))
    except OSError as error:
        raise WalnutError(f"{printable(path)}: cannot write: {error.strerror}") from error
    return path


@contextmanager
def drafts_locked(folder: Path) -> Iterator[None]:
    """Makes other processes wait, while one reads a draft in this folder and then changes or deletes it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def encode_draft(picture: Path, draft: Draft) -> bytes:
    """Formats the file. It joins text, since a tree of thousands of boxes is slow to build."""
    width, height = draft.size_px

    def edges(corners: Corners) -> str:
        pixels = zip(_EDGES, corners, draft.size_px * 2, strict=True)
        return "".join(f"<{edge}>{value * side:.2f}</{edge}>" for edge, value, side in pixels)

    def box_line(box: DraftBox) -> str:
        kind = "object" if draft.is_fruit(box) else "candidate"
        score = "" if box.score is None else f"<score>{float(box.score)}</score>"
        tags = "".join(f"<tag>{escape(tag)}</tag>" for tag in box.tags)
        return (
            f"  <{kind}><name>{escape(box.name)}</name><status>{box.status}</status>{score}{tags}"
            f"<difficult>{int('difficult' in box.tags)}</difficult>"
            f"<bndbox>{edges(box.corners)}</bndbox></{kind}>"
        )

    lines = [
        '<annotation verified="yes">' if draft.is_checked else "<annotation>",
        f'  <walnut format="{FORMAT}" suffix={_suffix(picture)}>',
        f"    <model>{escape(printable(draft.model))}</model>",
        f"    <threshold>{float(draft.threshold)}</threshold>",
        *([f"    <replaces>{escape(draft.replaces)}</replaces>"] if draft.replaces else []),
        *(["    <began_checked/>"] if draft.began_checked else []),
        *(f"    <scanned>{edges(region)}</scanned>" for region in draft.scanned),
        *(f"    <checked>{edges(region)}</checked>" for region in draft.checked),
        "  </walnut>",
        f"  <filename>{escape(printable(picture.name))}</filename>",
        f"  <size><width>{width}</width><height>{height}</height><depth>3</depth></size>",
        *map(box_line, draft.boxes),
        "</annotation>\n",
    ]
    return _NOT_IN_XML.sub("\ufffd", "\n".join(lines)).encode()


def _suffix(picture: Path) -> str:
    return quoteattr(picture.suffix.lower())


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except (FileNotFoundError, IsADirectoryError):
        return b""


def _read_box(thing: Element, size_px: tuple[int, int]) -> DraftBox:
    # Another tool adds an object with no status, and that is a person's box.
    if (status := thing.findtext("status", "accepted")) not in get_args(BoxStatus):
        raise WalnutError(f"{thing.get('place')}: the status must be one of {', '.join(get_args(BoxStatus))}")
    if (bndbox := thing.find("bndbox")) is None:
        raise WalnutError(f"{thing.get('place')}: this <{thing.tag}> has no <bndbox>")
    return DraftBox(
        _read_corners(bndbox, size_px),
        None if thing.find("score") is None else read_number(thing, "score"),
        cast(BoxStatus, status),
        thing.findtext("name") or "walnut",
        tuple(tag.text or "" for tag in thing.findall("tag")),
    )


def _read_corners(element: Element, size_px: tuple[int, int]) -> Corners:
    pixels = zip(_EDGES, size_px * 2, strict=True)
    x1, y1, x2, y2 = (min(max(read_number(element, edge) / side, 0.0), 1.0) for edge, side in pixels)
    return x1, y1, x2, y2
