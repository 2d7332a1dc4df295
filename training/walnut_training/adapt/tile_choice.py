"""Chooses which parts of the pictures are worth the teacher's time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, product, zip_longest
from pathlib import Path

import numpy as np

from walnut_edge.labels.draft import Draft, centres_in
from walnut_training.adapt.scout import Sighting
from walnut_training.adapt.votes import MAX_ENLARGEMENT, teacher_scale
from walnut_training.data.tiles import Window

TILE_PX = 640  # A scan would enlarge a smaller tile, and so treat it unlike the picture that it came from.
MAX_TILE_PX = 1920  # Training keeps no more than this of a picture.
FRUIT_ACROSS, MIN_FRUIT_ACROSS = 16, 4  # a tile's side, in fruit
BACKGROUND_SHARE = 0.1  # At most this share of the tiles comes from pictures that seem to have no fruit.
BACKGROUND_FRUIT_PX = 40.0  # the size to look for there, if no other picture tells
EMPTY_WEIGHT = 0.15  # An empty tile's chance of being chosen, against the picture's average tile.


@dataclass(frozen=True)
class ChosenTile:
    picture: Path
    window: Window
    fruit_px: float

    @property
    def cost(self) -> float:
        """The teacher's work, where 1 is that of a smallest tile of tiny fruit. No tile counts for less."""
        x1, y1, x2, y2 = self.window
        pixels = (x2 - x1) * (y2 - y1) * teacher_scale(self.fruit_px) ** 2
        return max(pixels / (TILE_PX * MAX_ENLARGEMENT) ** 2, 1)


def choose_tiles(sightings: Sequence[Sighting], begun: Mapping[Path, Draft], budget: int) -> list[ChosenTile]:
    """Returns each tile that a person has worked on, and as many others as the budget pays for.

    The pictures take turns. Tiles with more likely fruit are more often drawn, but some show none, because
    the model must also learn what to ignore.
    """
    sizes_px = [each.fruit_px for each in sightings if each.fruit_px]
    usual_px = float(np.median(sizes_px)) if sizes_px else BACKGROUND_FRUIT_PX
    rng, worked_on, with_fruit, background = np.random.default_rng(0), [], [], []
    for sighting in sightings:
        tiles = _in_drawn_order(sighting, sighting.fruit_px or usual_px, rng)
        if draft := begun.get(sighting.picture):
            worked_on += (own := [tile for tile in tiles if _has_work(draft, tile.window)])
            tiles = [tile for tile in tiles if tile not in own]
        if sighting.fruit_px:
            with_fruit.append(tiles)
        else:
            background += tiles[:1]
    in_turn = [tile for tile in chain.from_iterable(zip_longest(*with_fruit)) if tile]
    queue = background[: round(BACKGROUND_SHARE * min(budget, len(in_turn)))] + in_turn
    spent = np.cumsum([0, *(tile.cost for tile in queue)])[:-1]
    return worked_on + queue[: int((spent < budget).sum())]


def _in_drawn_order(sighting: Sighting, fruit_px: float, rng: np.random.Generator) -> list[ChosenTile]:
    side_px = max(min(FRUIT_ACROSS * fruit_px, MAX_TILE_PX), MIN_FRUIT_ACROSS * fruit_px, TILE_PX)
    columns, rows = (
        pairwise(np.linspace(0, length_px, max(int(length_px // side_px), 1) + 1).astype(int).tolist())
        for length_px in sighting.size_px
    )
    windows = [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(rows, columns)]
    found = sighting.found
    weights = np.array([found.scores[centres_in(found.boxes, [window])].sum() for window in windows], float)
    weights += EMPTY_WEIGHT * weights.mean() or 1
    order = rng.choice(len(windows), len(windows), replace=False, p=weights / weights.sum())
    return [ChosenTile(sighting.picture, windows[n], fruit_px) for n in order]


def _has_work(draft: Draft, window: Window) -> bool:
    """Returns whether a checked region or a box with a person's verdict reaches into the window."""
    places = [*draft.checked, *(box.corners for box in draft.boxes if box.status != "proposed")]
    places_px = np.reshape(places, (-1, 4)) * np.tile(draft.size_px, 2)
    return bool(((places_px[:, :2] < window[2:]) & (places_px[:, 2:] > window[:2])).all(axis=1).any())
