"""The output folder of `walnut count`. It keeps what earlier runs made, and what the user put there."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Final

from pydantic import TypeAdapter, ValidationError

from walnut_edge.common.files import sha256, write_whole
from walnut_edge.errors import WalnutError, complain
from walnut_edge.survey.records import CountInputs, PhotoFiles, saved_counts
from walnut_edge.survey.tables import has_count_columns

CSV, GEOJSON, REPORT = "counts.csv", "counts.geojson", "report.html"
TOTALS, TOTALS_GEOJSON, NUTS_GEOJSON = "totals.csv", "totals.geojson", "nuts.geojson"
_EARLIER: Final = "earlier"
_LOCK: Final = ".count.lock"
# The hash of each summary as it was written, which shows whether someone has edited it since.
_WRITTEN: Final = ".count.json"
_HASHES: Final = TypeAdapter(dict[str, str])


class CountFolder:
    """Holds one run's summaries and saved counts. Those of runs that it displaced are under earlier/."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Makes the folder and holds it for one run. It waits for any other run to end."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / _LOCK).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                complain(f"{self.path}: waiting for another count into this folder to end")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def check_summaries(self) -> None:
        """Refuses a folder in which a summary's name is taken by a file that no count wrote."""
        unknown = self._unknown_summaries()
        if self.path / CSV in unknown and not has_count_columns(self.path / CSV):
            raise WalnutError(
                f"{self.path / CSV} has other columns, which would be lost: move it, or choose another --out"
            )
        # A count writes its table first, so it leaves no other summary without one.
        if unknown and not (self.path / CSV).is_file():
            raise WalnutError(f"{unknown[0]} would be lost: move it, or choose another --out")

    def is_new(self) -> bool:
        """Returns whether no count has left anything here."""
        return not any((self.path / name).exists() for name in ("boxes", _EARLIER, CSV))

    def make_room(self, wanted: Mapping[PhotoFiles, CountInputs]) -> Path | None:
        """Puts each saved count that this run can reuse where it is wanted, and moves the rest away.

        If the run would otherwise lose something, all that was here is kept in a new folder, which is
        returned. Counting the same photographs with other settings loses nothing.
        """
        saved = saved_counts(self.path)
        unreadable = [files for files in wanted if files not in saved and files.boxes.is_file()]
        photographs = {inputs.photograph_sha256 for inputs in wanted.values()}
        left_out = any(inputs.photograph_sha256 not in photographs for inputs in saved.values())
        keep = left_out or bool(unreadable or self._unknown_summaries())
        renamed = saved.keys() - wanted.keys() or any(
            inputs.photograph_sha256 != wanted[files].photograph_sha256 for files, inputs in saved.items()
        )
        earlier = self._set_aside([*saved, *unreadable], with_summaries=keep) if keep or renamed else None
        self._reuse(wanted, in_place={} if earlier else saved)
        if earlier and not keep:
            shutil.rmtree(earlier)
            _remove_if_empty([earlier.parent])
        return earlier if keep else None

    def write_summary(self, name: str, data: bytes | Iterable[bytes]) -> None:
        """Replaces a summary whole, and notes its hash."""
        write_whole(self.path / name, data)
        hashes = self._written_hashes() | {name: sha256(self.path / name)}
        write_whole(self.path / _WRITTEN, _HASHES.dump_json(hashes))

    def _written_hashes(self) -> dict[str, str]:
        try:
            return _HASHES.validate_json((self.path / _WRITTEN).read_bytes())
        except (FileNotFoundError, ValidationError):
            return {}

    def _summaries(self) -> list[Path]:
        """Lists those that hold something. A link holds nothing, since it is replaced and not followed."""
        paths = (self.path / name for name in (REPORT, NUTS_GEOJSON, TOTALS_GEOJSON, TOTALS, GEOJSON, CSV))
        return [path for path in paths if path.is_file() and not path.is_symlink() and path.stat().st_size]

    def _unknown_summaries(self) -> list[Path]:
        """Lists those that are not known to be just as a count wrote them."""
        hashes = self._written_hashes()
        return [path for path in self._summaries() if hashes.get(path.name) != sha256(path)]

    def _set_aside(self, counts: Iterable[PhotoFiles], with_summaries: bool) -> Path:
        """Moves files to the next free folder under earlier/, in the same layout, and returns it."""
        numbered = (self.path / _EARLIER / str(number) for number in count(1))
        earlier = next(folder for folder in numbered if not os.path.lexists(folder))
        paths = self._summaries() if with_summaries else []
        paths += [path for files in counts for path in files.paths if path.is_file()]
        for path in paths:
            target = earlier / path.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
        _remove_if_empty(
            {self.path / folder for path in paths for folder in path.relative_to(self.path).parents[:-1]}
        )
        return earlier

    def _reuse(
        self, wanted: Mapping[PhotoFiles, CountInputs], in_place: Mapping[PhotoFiles, CountInputs]
    ) -> None:
        """Fills each wanted place from any count of the same inputs that is under earlier/."""
        missing = {files: inputs for files, inputs in wanted.items() if in_place.get(files) != inputs}
        if not missing:
            return
        sources = {
            inputs: files
            for folder in (self.path / _EARLIER).glob("*/")
            for files, inputs in saved_counts(folder).items()
            if files.exist()
        }
        for files, inputs in missing.items():
            if source := sources.get(inputs):
                files.delete()
                for old, new in zip(source.paths, files.paths, strict=True):
                    if old.is_file():
                        _link_or_copy(old, new)


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # A memory card's file system has no links.
        write_whole(target, source.read_bytes())


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()
