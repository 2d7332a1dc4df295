"""The capped folder of collected frames, each with a draft of the model's boxes beside it."""

import hmac
import os
import re
import secrets
import shutil
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Final

from walnut_edge.collect.settings import CollectSettings
from walnut_edge.common.files import write_whole
from walnut_edge.errors import WalnutError
from walnut_edge.labels.draft import Draft
from walnut_edge.labels.draft_file import drafts_locked, encode_draft, read_draft, write_draft

# A frame is named by its time and by a signature of its bytes, made with the key in this file. So the name
# proves that this folder's collector wrote it and nobody has changed it, and no list has to be kept.
KEY_FILE: Final = ".collector-key"
_STEM: Final = re.compile(r"\d{8}T\d{9}Z-[0-9a-f]{12}")
_SHARED_LABELS: Final = (".json", ".csv")  # Such a file can label or tag many frames, by their names.
_SPLIT_RECORD: Final = "walnut-split.json"  # Training writes it. It names every frame, and labels none.
# Room is made for many frames at once, so that a full folder is seldom listed.
_KEPT_SHARE: Final = 0.9


class FrameStore:
    """Adds frames, and deletes the oldest that nobody has worked on to stay under the cap."""

    def __init__(self, settings: CollectSettings) -> None:
        self.folder = settings.chosen_folder()
        self._max_bytes = settings.max_mb * 1e6
        self._min_free_bytes = settings.min_free_mb * 1e6
        self._used_bytes: int | None = None  # None until the folder has been listed

    def frames(self) -> list[Path]:
        """Lists the frames, oldest first."""
        return sorted(path for path in self.folder.glob("*.jpg") if _STEM.fullmatch(path.stem))

    def add(self, jpeg: bytes, draft: Draft, captured_at: datetime) -> Path:
        """Writes a frame and its draft, or raises an error and leaves neither."""
        self.folder.mkdir(parents=True, exist_ok=True)
        size_bytes = len(jpeg) + len(encode_draft(Path(f"{'0' * 32}.jpg"), draft))
        if size_bytes > self._max_bytes:
            raise WalnutError("one frame is larger than collect.max_mb")
        if shutil.disk_usage(self.folder).free - size_bytes < self._min_free_bytes:
            raise WalnutError("the disk has less room than collect.min_free_mb")
        with drafts_locked(self.folder):
            key = self._key()
            if self._used_bytes is None or self._used_bytes + size_bytes > self._max_bytes:
                self._used_bytes = self._make_room(size_bytes, key)
            if self._used_bytes + size_bytes > self._max_bytes:
                raise WalnutError("frames that were reviewed or changed fill collect.max_mb: move them away")
            moment = f"{captured_at:%Y%m%dT%H%M%S}{captured_at.microsecond // 1000:03}Z"
            frame = self.folder / f"{moment}-{_signature(key, jpeg)}.jpg"
            write_whole(frame, jpeg)
            try:
                write_draft(frame, draft)
            except WalnutError:
                frame.unlink()
                raise
            self._used_bytes += size_bytes
        return frame

    def _key(self) -> bytes:
        if not (path := self.folder / KEY_FILE).exists():
            write_whole(path, secrets.token_hex(16).encode())
        return path.read_bytes()

    def _make_room(self, needed_bytes: int, key: bytes) -> int:
        """Deletes old frames if so many more bytes would not fit. Returns the bytes then in use."""
        sizes_bytes, spoken_for = self._survey()
        used_bytes = sum(sizes_bytes.values())
        if used_bytes + needed_bytes <= self._max_bytes:
            return used_bytes
        for stem in sorted(sizes_bytes.keys() - spoken_for):
            if _is_disposable(frame := self.folder / f"{stem}.jpg", key):
                frame.with_suffix(".xml").unlink(missing_ok=True)
                frame.unlink()
                used_bytes -= sizes_bytes[stem]
            if used_bytes + needed_bytes <= _KEPT_SHARE * self._max_bytes:
                break
        return used_bytes

    def _survey(self) -> tuple[dict[str, int], set[str]]:
        """Returns the bytes of each frame with its draft, and the frames that someone else's file names."""
        sizes_bytes: dict[str, int] = defaultdict(int)
        spoken_for: set[str] = set()
        for parent, _, names in os.walk(self.folder):
            for name in names:
                stem, _, suffixes = name.partition(".")
                is_ours = parent == str(self.folder) and _STEM.fullmatch(stem)
                if is_ours and suffixes in ("jpg", "xml"):
                    sizes_bytes[stem] += Path(parent, name).lstat().st_size
                elif is_ours and suffixes in ("jpg.partial", "xml.partial"):  # A power cut left it.
                    Path(parent, name).unlink()
                else:
                    spoken_for.update(_STEM.findall(name))
                    if name.lower().endswith(_SHARED_LABELS) and name != _SPLIT_RECORD:
                        spoken_for.update(_STEM.findall(Path(parent, name).read_text("latin-1")))
        return sizes_bytes, spoken_for


def _signature(key: bytes, jpeg: bytes) -> str:
    return hmac.digest(key, jpeg, "sha256").hex()[:12]


def _is_disposable(frame: Path, key: bytes) -> bool:
    """Returns whether a frame is as the collector wrote it, with no person's work beside it."""
    try:
        if frame.with_suffix(".xml").exists() and ((draft := read_draft(frame)) is None or draft.is_touched):
            return False
        return frame.stem.endswith(_signature(key, frame.read_bytes()))
    except (OSError, WalnutError):  # What cannot be read may be someone's work.
        return False
