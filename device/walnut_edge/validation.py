"""Turns pydantic's report into one line."""

from pydantic import ValidationError


def first_fault(error: ValidationError) -> str:
    # A misspelt key is also a missing one, and the spelling is what needs fixing.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"unknown key '{key}'"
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
