"""The folder of recordings: a new file's name, and how large it may grow. Nothing in it is ever deleted."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

# This much of the disk is left for the system's logs and the daemon's own files.
RESERVED_BYTES = 200_000_000
PATTERN = "walnut-*.mcap"


def new_path(folder: Path, session_id: str) -> Path:
    """Names a recording. The session keeps it unique on a Pi whose clock is the same at each boot."""
    return folder / PATTERN.replace("*", f"{datetime.now(UTC):%Y%m%d-%H%M%S}Z-{session_id[:8]}")


def used_bytes(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.glob(PATTERN))


def spare_disk_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free - RESERVED_BYTES
