"""The base of every table in a TOML file."""

from pydantic import BaseModel, ConfigDict


class Table(BaseModel):
    # Values stay out of errors because one may be a URL with a password.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)
