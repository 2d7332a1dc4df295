"""Turns pydantic's validation errors into one-line messages."""

from pydantic import BaseModel, ValidationError


def first_fault(error: ValidationError, model_class: type[BaseModel] | None = None) -> str:
    """Describes the most useful error. With `model_class`, it also says where a misplaced key belongs."""
    # Report an unknown key first: a misspelling also causes a "missing" error, which would mislead.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        home = _where_key_belongs(str(fault["loc"][-1]), model_class) if model_class else None
        return f"unknown key '{key}'" + (f"; it belongs {home}" if home else "")
    if fault["type"] == "missing" and isinstance(fault["loc"][-1], int):
        return f"'{key.rpartition('.')[0]}': too few values"
    if fault["type"] == "too_long":
        return f"'{key}': too many values; the most is {fault['ctx']['max_length']}"
    if fault["type"] in ("tuple_type", "list_type"):
        table = ".".join(part for part in fault["loc"] if isinstance(part, str))
        hint = (
            f"; in TOML, a list of tables is written [[{table}]]" if isinstance(fault["input"], dict) else ""
        )
        return f"'{key}': must be a list{hint}"
    # The value is left out because it may be a URL with a password.
    message = fault["msg"].removeprefix("Value error, ")
    return f"'{key}': {message}" if key else message


def _where_key_belongs(key: str, model_class: type[BaseModel]) -> str | None:
    if key in model_class.model_fields:
        return "above the first [table]"
    for name, field in model_class.model_fields.items():
        if key in getattr(field.annotation, "model_fields", ()):
            return f"under [{name}]"
    return None
