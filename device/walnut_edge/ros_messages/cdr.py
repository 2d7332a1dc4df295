"""Little-endian CDR, the wire format of ROS 2.

The libraries for it make a Python object of every point, and would take longer over a frame's boxes than the
detector does. Here an array is copied whole.
"""

import struct
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

PREAMBLE = b"\x00\x01\x00\x00"  # Alignment counts from its end.


class CdrWriter:
    """Appends a message's fields in order. Each method returns the writer."""

    def __init__(self) -> None:
        self._data = bytearray(PREAMBLE)

    def numbers(self, code: str, *values: float) -> Self:
        """Appends numbers of one type, which is named by its `struct` code."""
        self._align(struct.calcsize(code))
        self._data += struct.pack(f"<{len(values)}{code}", *values)
        return self

    def octets(self, data: bytes) -> Self:
        self.numbers("I", len(data))
        self._data += data
        return self

    def string(self, text: str) -> Self:
        return self.octets(text.encode(errors="backslashreplace") + b"\0")

    def sequence(self, rows: NDArray[Any], dtype: str) -> Self:
        """Appends a sequence with one element for each row. All of an element's fields have this type."""
        self.numbers("I", len(rows))
        if len(rows):
            self._align(np.dtype(dtype).itemsize)
            self._data += rows.astype(dtype).tobytes()
        return self

    def finish(self) -> bytes:
        return bytes(self._data)

    def _align(self, size: int) -> None:
        self._data += bytes((len(PREAMBLE) - len(self._data)) % size)


class CdrReader:
    """Reads a message's fields in order. A message that is too short raises `struct.error`."""

    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, len(PREAMBLE)

    def uint32(self) -> int:
        self._offset += -self._offset % 4 + 4
        return int(struct.unpack_from("<I", self._data, self._offset - 4)[0])

    def octets(self) -> bytes:
        size = self.uint32()
        self._offset += size
        return self._data[self._offset - size : self._offset]

    def string(self) -> str:
        return self.octets().removesuffix(b"\0").decode()
