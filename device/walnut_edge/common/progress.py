"""Progress bars."""

from typing import NoReturn

from tqdm import tqdm


def progress_bar(total: int, description: str, unit: str, initial: int = 0) -> "tqdm[NoReturn]":
    """Returns a bar on stderr for a `with` block. It shows only on a terminal, and clears at the end."""
    return tqdm(total=total, desc=description, unit=unit, initial=initial, disable=None, leave=False)
