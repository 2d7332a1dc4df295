"""Records a pipeline to MCAP. The live threads only hand over references, and never wait for the disk."""

import errno
import logging
import queue
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from walnut_edge.errors import WalnutError
from walnut_edge.geometry.map_inputs import FrameBoxes, MapInput
from walnut_edge.geometry.mapper import MapSnapshot
from walnut_edge.pipeline.faults import Fault
from walnut_edge.pipeline.pipeline import STOPPED, Pipeline
from walnut_edge.pipeline.snapshot import Snapshot
from walnut_edge.recording import folder
from walnut_edge.recording.backlog import Backlog, Event, FrameEvent
from walnut_edge.recording.events import EventEncoder, JsonForms, Messages
from walnut_edge.recording.mcap_file import McapFile
from walnut_edge.recording.pictures import PictureEncoder, blank_image
from walnut_edge.recording.settings import RecordSettings
from walnut_edge.recording.status import RecordingStatus
from walnut_edge.recording.steps import Session

log = logging.getLogger(__name__)

FLUSH_S, FLUSH_BYTES, CHUNKS_PER_STEP = 0.5, 2_000_000, 1000
TARGETS_PERIOD_S, MAX_TARGETS = 0.5, 100
# Pictures give way as the room fills, so that a long run keeps its results.
EXACT_ROOM_SHARE, JPEG_ROOM_SHARE = 0.25, 0.75
# At a stop, the waiting pictures get the first time and the rest the second. systemd allows 5 s in all.
LAST_PICTURES_S, LAST_EVENTS_S = 1.0, 1.5
MIN_ROOM_BYTES = 64_000
FULL = "the folder's recordings have reached record.max_mb: move some away, or raise it"
DISK_FULL = "the disk is nearly full"


class _OutOfRoomError(Exception):
    """The recording cannot go on."""


class Recorder:
    """Records from the pipeline's first frame until `close`, or until it runs out of room."""

    def __init__(
        self, pipeline: Pipeline, settings: RecordSettings, session: Session, forms: JsonForms
    ) -> None:
        """Raises `WalnutError` if the folder cannot be written. A full one only stops the recording."""
        assert settings.folder
        self._pipeline, self._mapper, self._folder = pipeline, pipeline.analyser.mapper, settings.folder
        self._path = folder.new_path(settings.folder, session.session_id)
        self._encoder = EventEncoder(session, forms, time.time_ns() - time.monotonic_ns())
        self._pictures, self._backlog = PictureEncoder(settings.pictures), Backlog()
        self._subscription = ExitStack()
        self._thread = threading.Thread(target=self._run, name="record", daemon=True)
        self._file: McapFile | None = None
        self._stopped_because: str | None = None
        self._frames = self._exact_pictures = self._jpeg_pictures = 0
        self._flushed_s = self._targets_s = time.monotonic()
        try:
            self._open(round(settings.max_mb * 1e6))
        except _OutOfRoomError as error:
            self._note_stop(str(error))
            return
        self._mapper.journal = self._on_map_input
        self._subscription.enter_context(pipeline.subscribed(self._on_snapshot))
        self._thread.start()
        log.info("recording to %s", self._path)

    def status(self) -> RecordingStatus:
        return RecordingStatus(
            recording=self._stopped_because is None,
            detail=self._stopped_because,
            frames=self._frames,
            file=self._path.name if self._file else None,
            size_mb=round(self._file.size_bytes / 1e6, 2) if self._file else 0,
            exact_pictures=self._exact_pictures,
            jpeg_pictures=self._jpeg_pictures,
        )

    def close(self) -> None:
        """Writes what is waiting and the index. If the disk hangs, the file stays as it was last flushed."""
        self._backlog.close()
        for patience_s in (LAST_PICTURES_S, LAST_EVENTS_S):
            if self._thread.is_alive():
                self._thread.join(patience_s)
            self._pictures.close()

    def _open(self, max_bytes: int) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._max_bytes = max_bytes - folder.used_bytes(self._folder)
            self._room_bytes = min(self._max_bytes, folder.spare_disk_bytes(self._folder))
            if self._room_bytes < MIN_ROOM_BYTES:
                raise _OutOfRoomError(FULL if self._max_bytes < MIN_ROOM_BYTES else DISK_FULL)
            self._file = McapFile(self._path)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise _OutOfRoomError(DISK_FULL) from error
            raise WalnutError(
                f"cannot record to {self._folder}: {error.strerror}; "
                "the service can write only under /var/lib/walnut-edge"
            ) from error

    def _on_map_input(self, given: MapInput) -> None:
        if isinstance(given, FrameBoxes):
            self._backlog.reserve_frame()
        else:
            self._backlog.put(given)

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        info, outcome = snapshot.info, snapshot.outcome
        if snapshot is STOPPED:
            self._backlog.close()
        elif info:
            image = info.frame.image
            blank = replace(info, frame=replace(info.frame, image=blank_image(image.shape)))
            exposure = self._pipeline.source.exposure
            self._backlog.put_frame(FrameEvent(blank, outcome, exposure, self._pictures.submit(image)))
            if time.monotonic() - self._targets_s >= TARGETS_PERIOD_S:
                self._targets_s = time.monotonic()
                self._backlog.put(self._mapper.snapshot())
        elif isinstance(outcome, Fault):
            self._backlog.put_frame(outcome)

    def _run(self) -> None:
        file = self._file
        assert file
        try:
            try:
                self._write_events(file)
            finally:
                self._backlog.close()
                self._pictures.close()
                self._mapper.journal = None
                self._subscription.close()
                file.close()
        except _OutOfRoomError as error:
            self._note_stop(str(error))
        except OSError as error:
            self._note_stop(f"cannot write: {error.strerror}")
        except Exception:
            log.exception("the recorder failed")
            self._note_stop("the recorder failed: the daemon's log has the cause")
        else:
            self._stopped_because = "the daemon is stopping"

    def _write_events(self, file: McapFile) -> None:
        self._add(file, self._encoder.session(), self._flushed_s)
        file.flush()
        while True:
            with suppress(queue.Empty):
                time_s, event = self._backlog.take(FLUSH_S / 2)
                if event is None:
                    break
                self._write_event(file, event, time_s)
            # The index is in memory and has a row for each chunk, so a long run flushes less often.
            period_s = FLUSH_S * (1 + file.chunks / CHUNKS_PER_STEP)
            if file.unflushed_bytes >= FLUSH_BYTES or time.monotonic() - self._flushed_s >= period_s:
                if folder.spare_disk_bytes(self._folder) < 0:
                    raise _OutOfRoomError(DISK_FULL)
                file.flush()
                self._flushed_s = time.monotonic()
        if self._backlog.overflowed:
            raise _OutOfRoomError("the disk or the processor is too slow to keep up")
        self._add(file, self._encoder.targets(self._mapper.snapshot(), None), time_s)

    def _write_event(self, file: McapFile, event: Event, time_s: float) -> None:
        match event:
            case FrameEvent():
                self._write_frame(file, event, time_s)
            case Fault():
                self._add(file, self._encoder.fault(event), time_s)
            case MapSnapshot():
                self._add(file, self._encoder.targets(event, MAX_TARGETS), time_s)
            case _:
                self._add(file, self._encoder.map_input(event), time_s)

    def _write_frame(self, file: McapFile, event: FrameEvent, time_s: float) -> None:
        picture = None
        if event.picture:
            picture = event.picture.result()
            self._pictures.release(event.info.frame.image.nbytes)
        used_share = (file.size_with([]) + (len(picture.data) if picture else 0)) / self._room_bytes
        if used_share > JPEG_ROOM_SHARE:
            self._pictures.limit_to("none")
            picture = None
        elif used_share > EXACT_ROOM_SHARE:
            self._pictures.limit_to("jpeg")
        self._add(file, self._encoder.frame(event.info, event.outcome, picture, event.exposure), time_s)
        self._frames += 1
        if picture:
            self._exact_pictures += picture.kind == "exact"
            self._jpeg_pictures += picture.kind == "jpeg"

    def _add(self, file: McapFile, messages: Messages, time_s: float) -> None:
        if file.size_with(messages) > self._max_bytes:
            raise _OutOfRoomError(FULL)
        file.add(messages, self._encoder.time_ns(time_s))

    def _note_stop(self, reason: str) -> None:
        self._stopped_because = reason
        log.warning("not recording to %s: %s", self._folder, reason)
