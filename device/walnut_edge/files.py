"""Writing files that a kill, a power cut or a full disk cannot leave half written."""

import os
import stat
from pathlib import Path


def write_whole(path: Path, data: bytes, mode: int = 0o644) -> None:
    """A file that is replaced keeps its owner and mode. `mode` is for a new one."""
    path = path.resolve()
    partial = path.with_name(f"{path.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if path.exists():
                old = path.stat()
                os.chown(partial, old.st_uid, old.st_gid)
                mode = stat.S_IMODE(old.st_mode)
            partial.chmod(mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # The rename is in the folder's data.
    finally:
        os.close(folder)
