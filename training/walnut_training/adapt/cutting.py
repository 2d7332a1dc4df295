"""Cuts the chosen tiles of the unlabelled pictures and videos into a run's labels folder."""

import math
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from walnut_edge.common.parallel import in_order, share_cores
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image, relative_paths
from walnut_training.adapt.record import TileEntry
from walnut_training.adapt.scout import scout
from walnut_training.adapt.sources import Sources
from walnut_training.adapt.tile_choice import ChosenTile, choose_tiles
from walnut_training.adapt.video_frames import save_frames
from walnut_training.data.tiles import write_tile

MAX_NAME_LETTERS = 48  # Even at four bytes a letter, this leaves room in a file name for the rest.
LARGE_PICTURE_BYTES = 3e6
TILES_PER_LARGE_PICTURE = 2  # Scanning a large picture takes about as long as labelling one of its tiles.


def cut_tiles(
    sources: Sources, scout_model: RuntimeDetector, teacher: RuntimeDetector, budget: int, labels: Path
) -> list[TileEntry]:
    """Chooses about `budget` tiles, and writes them to the folder `labels`."""
    names, frames = _flat_names([*sources.unlabelled, *sources.videos]), labels.parent / "frames"
    videos = {video: names.pop(video) for video in sources.videos}
    if videos:
        names |= save_frames(videos, budget, frames)
    begun = {picture: draft for picture, draft in sources.unlabelled.items() if draft}
    large = sum(path.stat().st_size > LARGE_PICTURE_BYTES for path in names) > len(names) / 2
    enough = math.ceil(budget / (TILES_PER_LARGE_PICTURE if large else 1))
    sightings = scout(scout_model, teacher, list(names), set(begun), enough) if names else []
    if not sightings and not sources.labelled and not sources.tiles:
        raise WalnutError(f"{sources.folder.root}: none of its pictures or videos can be read")

    chosen: dict[Path, list[ChosenTile]] = defaultdict(list)
    for tile in choose_tiles(sightings, begun, budget):
        chosen[tile.picture].append(tile)
    places = {picture: place for place, picture in enumerate(sources.unlabelled)}

    def cut(picture: Path) -> list[TileEntry]:
        image, entries = read_image(picture), []
        for tile in chosen[picture]:
            x1, y1, x2, y2 = tile.window
            name = f"{names[picture]}_x{x1}_y{y1}.jpg"
            write_tile(labels / name, image[y1:y2, x1:x2])
            entries.append(
                TileEntry(name=name, picture=places.get(picture), window=tile.window, fruit_px=tile.fruit_px)
            )
        return entries

    labels.mkdir(exist_ok=True)
    with closing(in_order(cut, chosen, share_cores(len(chosen) or 1)[0])) as futures:
        entries = [entry for future in futures for entry in future.result()]
    if videos:
        shutil.rmtree(frames)
    looked_at = f"{len(sightings)} of {len(names)} unlabelled pictures{' and frames' * bool(videos)}"
    print(f"Looked at {looked_at}, and chose {len(entries)} tiles of {len(chosen)} of them", flush=True)
    return entries


def _flat_names(files: Sequence[Path]) -> dict[Path, str]:
    """Gives each file a name of its own, made of its folders and its stem."""
    names: dict[Path, str] = {}
    taken = set()
    for file, relative in relative_paths(files).items():
        stem = re.sub(r"[^\w-]+", "-", printable(relative.with_suffix("").as_posix()))[-MAX_NAME_LETTERS:]
        names[file] = stem if stem.casefold() not in taken else f"{stem}.{len(names)}"
        taken.add(names[file].casefold())
    return names
