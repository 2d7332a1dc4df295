"""Reads the text and JSON of label files, however an editor or a spreadsheet saved them."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from walnut_edge.common.validation import first_fault
from walnut_edge.errors import WalnutError

Schema = TypeVar("Schema", bound=BaseModel)

# What Windows writes unless told otherwise. A short file cannot be told apart among many more.
_WINDOWS_ENCODINGS = ["utf_16", "cp1252", "gb18030"]


def read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode("utf-8-sig")  # A detector can take a short UTF-8 file for something else.
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

        if (match := from_bytes(data, cp_isolation=_WINDOWS_ENCODINGS).best()) is None:
            raise WalnutError(f"{path}: its text encoding is unknown: save it as UTF-8") from None
        return str(match)


def read_lines(path: Path) -> list[str]:
    return read_text(path).splitlines()


def read_json(path: Path, schema: type[Schema]) -> Schema:
    """Reads a JSON file as `schema`, or raises an error that names the line or the entry at fault."""
    try:
        return schema.model_validate(json.loads(read_text(path)))
    except json.JSONDecodeError as error:
        raise WalnutError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except ValidationError as error:
        raise WalnutError(f"{path}: {first_fault(error)}") from None


def has_json_key(path: Path, key: str) -> bool:
    """Returns whether a file mentions this key. It does not parse, so a damaged file is still recognised."""
    return f'"{key}"'.encode() in path.read_bytes().replace(b"\0", b"")  # UTF-16 pads ASCII with zeros.
