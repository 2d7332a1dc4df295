"""The `[record]` and `[replay]` tables of the config file."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from walnut_edge.common.settings import Table

Pictures = Literal["exact", "jpeg", "none"]


class RecordSettings(Table):
    folder: Path | None = None  # None records nothing.
    # For all the recordings in the folder, so that a daemon that keeps restarting is bounded too.
    max_mb: float = Field(default=4000, ge=0.1, le=1e9)
    pictures: Pictures = "exact"  # the best that is kept


class ReplaySettings(Table):
    # Run the model even where it cannot be expected to repeat the recorded boxes.
    always_detect: bool = False
