"""Turns pydantic's report into one line."""

from pydantic import ValidationError


def first_fault(error: ValidationError) -> str:
    # A misspelt key is also a missing one, and the spelling is what needs fixing.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"unknown key '{key}'"
    # The value is left out because it may be a URL with a password.
    message = fault["msg"].removeprefix("Value error, ")
    return f"'{key}': {message}" if key else message
