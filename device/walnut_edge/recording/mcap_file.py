"""Writes an MCAP file that is whole at every moment, and reads as much of one as is intact."""

import io
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcap.data_stream import RecordBuilder
from mcap.records import Channel, DataEnd, Footer, Message
from mcap.stream_reader import StreamReader
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer

from walnut_edge.errors import WalnutError
from walnut_edge.ros_messages.definitions import definition

RECORD_PREFIX = struct.Struct("<BQ")  # an opcode and a length
PADDING_OPCODE = 0x80  # Readers skip a record of this private kind.
MAX_RECORD_BYTES = 1 << 29
# Upper bounds on what MCAP adds: the schemas twice, a chunk's headers and indexes, and a message's.
FILE_OVERHEAD_BYTES, CHUNK_OVERHEAD_BYTES, MESSAGE_OVERHEAD_BYTES = 32_768, 1024, 64


class DamagedRecordingError(WalnutError):
    """The rest of a recording cannot be read."""


@dataclass(frozen=True)
class Topic:
    name: str
    type_name: str


class McapFile:
    """A new file in the ROS 2 profile. After a kill it has all up to the last `flush`, but no index."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        self._pending = _PendingBytes()
        self._writer = Writer(self._pending, chunk_size=MAX_RECORD_BYTES, compression=CompressionType.LZ4)
        self._channel_ids: dict[Topic, int] = {}
        self._schema_ids: dict[str, int] = {}
        self._end_marks = _end_marks()
        self.chunks = 0
        self.size_bytes = 0  # on the disk, without the end marks
        self.unflushed_bytes = 0
        self._writer.start(profile="ros2")
        start = self._pending.take()
        try:
            self._write_at(0, start + self._end_marks)
        except OSError:
            self._file.close()
            path.unlink()
            raise
        self.size_bytes = len(start)

    def size_with(self, messages: Sequence[tuple[Topic, bytes]]) -> int:
        """Returns the most bytes that the closed file would have if these messages were added."""
        overhead = FILE_OVERHEAD_BYTES + CHUNK_OVERHEAD_BYTES * (self.chunks + 1)
        return self.size_bytes + round(1.01 * (self.unflushed_bytes + _size(messages))) + overhead

    def add(self, messages: Sequence[tuple[Topic, bytes]], time_ns: int) -> None:
        for topic, data in messages:
            self._writer.add_message(self._channel_id(topic), time_ns, data, time_ns)
        self.unflushed_bytes += _size(messages)

    def flush(self) -> None:
        """Puts what was added on the disk, as one chunk. If that fails, the file is closed without it."""
        if not self.unflushed_bytes:
            return
        self._writer.flush()  # type: ignore[no-untyped-call]
        chunk, start, prefix = memoryview(self._pending.take()), self.size_bytes, RECORD_PREFIX.size
        try:
            # A kill can cut a long write short, so the chunk is hidden as padding until all of it is there.
            self._write_at(start + len(chunk), self._end_marks)
            self._write_at(start, RECORD_PREFIX.pack(PADDING_OPCODE, len(chunk) - prefix))
            self._write_at(start + prefix, chunk[prefix:])
            self._write_at(start, chunk[:prefix])
            os.fsync(self._file.fileno())
        except OSError:
            self._abandon()
            raise
        self.size_bytes += len(chunk)
        self.unflushed_bytes, self.chunks = 0, self.chunks + 1

    def close(self) -> None:
        """Adds the index, which lets a viewer seek without reading the whole file."""
        if self._file.closed:
            return
        self.flush()
        self._writer.finish()  # type: ignore[no-untyped-call]
        index = self._pending.take()
        try:
            self._write_at(self.size_bytes, index)
            os.fsync(self._file.fileno())
        except OSError:
            self._abandon()
            raise
        self.size_bytes += len(index)
        self._file.close()

    def _channel_id(self, topic: Topic) -> int:
        if topic not in self._channel_ids:
            if topic.type_name not in self._schema_ids:
                text = definition(topic.type_name).encode()
                self._schema_ids[topic.type_name] = self._writer.register_schema(
                    topic.type_name, "ros2msg", text
                )
            self._channel_ids[topic] = self._writer.register_channel(
                topic.name, "cdr", self._schema_ids[topic.type_name], {"offered_qos_profiles": ""}
            )
        return self._channel_ids[topic]

    def _abandon(self) -> None:
        """Ends the file after its last whole chunk. That needs no new space, so it works on a full disk."""
        with self._file, suppress(OSError):
            self._file.truncate(self.size_bytes + len(self._end_marks))
            self._write_at(self.size_bytes, self._end_marks)

    def _write_at(self, offset: int, data: bytes | memoryview) -> None:
        while data:
            written = os.pwrite(self._file.fileno(), data, offset)
            offset, data = offset + written, data[written:]


class _PendingBytes(io.BytesIO):
    """What the MCAP library has written and the file has not taken yet."""

    _taken = 0

    def tell(self) -> int:
        return self._taken + super().tell()

    def take(self) -> bytes:
        data = self.getvalue()
        self._taken += len(data)
        self.seek(0)
        self.truncate()
        return data


def _end_marks() -> bytes:
    """Returns the records that end a file with no index."""
    builder = RecordBuilder()
    DataEnd(data_section_crc=0).write(builder)
    Footer(summary_start=0, summary_offset_start=0, summary_crc=0).write(builder)
    return bytes(builder.end()) + MCAP0_MAGIC


def _size(messages: Sequence[tuple[Topic, bytes]]) -> int:
    return sum(len(data) + MESSAGE_OVERHEAD_BYTES for _, data in messages)


def read_messages(path: Path) -> Iterator[tuple[str, int, bytes]]:
    """Yields each message's topic, time and bytes, in the file's order, up to any cut or damage."""
    topics: dict[int, str] = {}
    with path.open("rb") as file:
        records: Iterator[Any] = StreamReader(
            file, validate_crcs=True, record_size_limit=MAX_RECORD_BYTES
        ).records
        try:
            for record in records:
                if isinstance(record, Channel):
                    topics[record.id] = record.topic
                elif isinstance(record, Message):
                    yield topics[record.channel_id], record.log_time, record.data
                elif isinstance(record, DataEnd):
                    return
        except Exception as error:  # The reader's and the decompressors' errors share no base class.
            raise DamagedRecordingError(f"{path.name} is cut short or damaged") from error
