"""Chooses the picture to which each thing in the report leads."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath

import numpy as np
import shapely

from walnut_edge.survey.gps import to_metres
from walnut_edge.survey.totals import Counts, TotalRow


class PictureFinder:
    """Finds a picture among those in the report. `numbers` gives the number of each by its path."""

    def __init__(self, counts: Counts, numbers: Mapping[str, int]) -> None:
        self.numbers = numbers
        self._nuts = counts.nuts
        self._first_below: dict[PurePath, int] = {}
        for path, number in numbers.items():
            for place in (PurePath(path), *PurePath(path).parents):
                self._first_below.setdefault(place, number)
        views = {
            numbers[path]: shapely.MultiPoint(to_metres(outline, counts.origin)).convex_hull
            for path, outline in counts.census.outlines.items()
            if path in numbers and counts.origin
        }
        self._view_numbers, self._views = list(views), shapely.STRtree(list(views.values()))

    def of_nuts(self, indices: Iterable[int]) -> int | None:
        """Returns the picture that shows the most of these nuts."""
        votes = Counter(seen.path for at in indices for seen in self._nuts[at].sightings)
        return next((self.numbers[path] for path, _ in votes.most_common() if path in self.numbers), None)

    def of_row(self, row: TotalRow) -> int | None:
        """Returns the best picture of a row's nuts or, since a bare tree needs a look too, of its place."""
        if (number := self.of_nuts(row.nut_indices.tolist())) is not None:
            return number
        if row.place is None:
            return self._first_below.get(PurePath(row.group))
        if not len(over := self._views.query(row.place.ground, "intersects")):
            return None
        distances_m = shapely.distance(
            shapely.centroid(self._views.geometries[over]), row.place.ground.centroid
        )
        return self._view_numbers[int(over[np.argmin(distances_m)])]
