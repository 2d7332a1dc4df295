"""The ways in which one picture's name differs between a disk and a labelling tool."""

import re
import unicodedata

UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}(-|__))+")  # Label Studio's


def to_nfc(name: str) -> str:
    """Joins accents to their letters. macOS stores them apart, and most tools do not."""
    return unicodedata.normalize("NFC", name)
