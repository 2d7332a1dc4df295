"""The `[collect]` table of the config file."""

import os
from pathlib import Path

from pydantic import Field

from walnut_edge.common.settings import Table


class CollectSettings(Table):
    enabled: bool = False
    folder: Path | None = None  # None is `collected` in the state folder.
    max_mb: float = Field(default=500, gt=0)
    # At most one frame is written in this time, which bounds the wear on an SD card.
    interval_s: float = Field(default=30, ge=0.1)
    # Nothing is written to a disk with less room, so that the fault log and upgrades still fit.
    min_free_mb: float = Field(default=500, ge=0)

    def chosen_folder(self) -> Path:
        """Returns the folder. The default is in the one place that the systemd unit may write to."""
        if self.folder:
            return self.folder
        if service_state := os.environ.get("STATE_DIRECTORY"):
            return Path(service_state, "collected")
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "walnut-edge/collected")
