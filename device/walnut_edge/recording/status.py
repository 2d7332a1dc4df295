"""How a recording is going, as `GET /v1/recording` gives it."""

from pydantic import BaseModel, Field


class RecordingStatus(BaseModel):
    recording: bool = Field(description="Whether the daemon is recording now.")
    detail: str | None = Field(description="Why it is not, or null.")
    file: str | None = Field(default=None, description="The name of this run's file, or null if it has none.")
    size_mb: float = Field(default=0, description="How much of the file is on the disk.")
    frames: int = Field(default=0, description="The frames whose results were recorded.")
    exact_pictures: int = Field(default=0, description="Those whose picture was kept without loss.")
    jpeg_pictures: int = Field(default=0, description="Those whose picture was kept as a JPEG.")
