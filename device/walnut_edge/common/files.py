"""Atomic file writes, and file hashes."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path


def write_whole(path: Path, data: bytes | Iterable[bytes], service_mode: int | None = None) -> None:
    """Writes a file atomically, so that a kill, a power cut or a full disk cannot leave half of it.

    A replaced file keeps its mode, a new one follows the umask, and a link is replaced and not followed.

    Give `service_mode` for a file that the service must be able to read, whoever writes it. A link is then
    followed, a replaced file also keeps its owner, and a new file gets that mode.
    """
    path = path.resolve() if service_mode else path
    old = path.stat() if path.exists() and not path.is_symlink() else None
    mode = stat.S_IMODE(old.st_mode) if old else service_mode
    partial = path.with_name(f"{path.name}.partial")
    partial.unlink(missing_ok=True)
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as file:
            if old and service_mode:
                os.chown(partial, old.st_uid, old.st_gid)
            if mode:
                partial.chmod(mode)
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed write does not name its file.
        raise
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # The rename is durable only once the folder is synced.
    finally:
        os.close(folder)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
