"""Finds a picture by name, though a disk and a labelling tool may spell that name differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

Value = TypeVar("Value")

UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}(-|__))+")  # Label Studio puts this before an uploaded file's name.


def to_nfc(name: str) -> str:
    """Joins accents to their letters. macOS stores them apart, and most tools do not."""
    # In an ASCII locale, Python hands over the bytes of an accented file name undecoded.
    decoded = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return unicodedata.normalize("NFC", decoded)


class NameIndex(Generic[Value]):
    """Looks values up by name. Letter case only decides between names that differ in nothing else.

    Windows and macOS ignore case, so labels that were made there often differ in it from their pictures.
    """

    def __init__(self, entries: Iterable[tuple[str, Value]] = ()) -> None:
        self._entries: defaultdict[str, list[tuple[str, Value]]] = defaultdict(list)
        for name, value in entries:
            self.add(name, value)

    def add(self, name: str, value: Value) -> None:
        name = to_nfc(name)
        self._entries[name.casefold()].append((name, value))

    def exactly(self, name: str) -> list[Value]:
        """Returns the values whose name is this one, in the same case."""
        name = to_nfc(name)
        return [value for spelling, value in self._entries.get(name.casefold(), ()) if spelling == name]

    def find(self, name: str) -> list[Value]:
        """Returns the values whose name is this one: in the same case if there are any, or else in any."""
        return self.exactly(name) or [value for _, value in self._entries.get(to_nfc(name).casefold(), ())]
