"""Takes a few items from all over a list. Neighbours in a folder or a video show much the same."""

from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """Returns at most `most` of the items, evenly spaced."""
    count = min(most, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]


def spread_order(items: Sequence[Item]) -> list[Item]:
    """Reorders the items so that however many are taken from the front, they are about evenly spaced."""
    return [items[n] for n in sorted(range(len(items)), key=lambda n: n * _GOLDEN_RATIO % 1)]
