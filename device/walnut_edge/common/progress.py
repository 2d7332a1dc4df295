"""Progress bars."""

from collections.abc import Collection, Iterator
from typing import NoReturn, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(total: int, description: str, unit: str, initial: int = 0) -> "tqdm[NoReturn]":
    """Returns a bar on stderr for a `with` block. It shows only on a terminal, and clears at the end."""
    return tqdm(total=total, desc=description, unit=unit, initial=initial, disable=None, leave=False)


def with_progress(items: Collection[Item], description: str, unit: str) -> Iterator[Item]:
    """Yields the items, and moves a bar on after each."""
    with progress_bar(len(items), description, unit) as bar:
        for item in items:
            yield item
            bar.update()
