"""Whole files: written so that a kill, a power cut or a full disk cannot leave half of one, and hashed."""

import hashlib
import os
import stat
from pathlib import Path


def write_whole(path: Path, data: bytes, service_mode: int | None = None) -> None:
    """A file that is replaced keeps its mode, a new one follows the umask, and a link is not followed.

    `service_mode` is for the service's own files, whoever writes them. A link is then followed, the owner
    is kept too, and a new file has that mode.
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


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
