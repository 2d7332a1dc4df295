"""Reads a TOML file into a pydantic model."""

import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from walnut_edge.common.validation import first_fault
from walnut_edge.errors import WalnutError

Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: str | Path, model_class: type[Model]) -> Model:
    """Reads and validates the file. Any fault raises a one-line `WalnutError` that names the file."""
    try:
        return model_class.model_validate(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise WalnutError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise WalnutError(f"{path}: not UTF-8 text") from error
    except tomllib.TOMLDecodeError as error:
        # The line is not shown, because it may hold a token.
        hint = '; text needs straight "quotes", and true and false are lower case' * (
            "Invalid value" in str(error)
        )
        raise WalnutError(f"{path}: not valid TOML: {error}{hint}") from error
    except ValidationError as error:
        raise WalnutError(f"{path}: {first_fault(error, model_class)}") from error
