"""Measures the size of a flight's report, and the time that its totals and summaries take.

The flight is made up: photographs on a grid over trees 8 m apart, all with the marked pictures of one real
photograph. Nothing is detected or related. The exit status is 1 if a report is 15 MB or more.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from walnut_edge import Detector
from walnut_edge.common.text_table import table
from walnut_edge.detect.scale import Scanner
from walnut_edge.survey.areas import read_areas
from walnut_edge.survey.census import Census, Group, Nut, Sighting
from walnut_edge.survey.count_folder import REPORT, CountFolder
from walnut_edge.survey.counter import PhotoCount, PhotoCounter
from walnut_edge.survey.gps import GpsPosition, from_metres
from walnut_edge.survey.hand_counts import HandCount
from walnut_edge.survey.results import CountingModel, TotalsRequest, make_results
from walnut_edge.survey.run import write_summaries
from walnut_edge.survey.totals import Counts

ORIGIN = GpsPosition(39.1, -121.6)
SPACING_M = 8
CORNERS_M = np.array([(-7, -7), (7, -7), (7, 7), (-7, 7)])


def make_flight(photographs: int, nuts_per_tree: int, pictures: PhotoCount) -> Counts:
    """Puts a tree below each photograph. The next photograph also shows its nuts."""
    rng, across = np.random.default_rng(0), math.ceil(math.sqrt(1.5 * photographs))
    trees_m = SPACING_M * np.column_stack(np.divmod(np.arange(photographs), across)[::-1]).astype(float)
    paths = [f"flight/DJI_{number:04}.JPG" for number in range(photographs)]
    nuts, seen = [], defaultdict[str, int](int)
    for number, tree_m in enumerate(trees_m):
        vigour = (1 + 0.4 * math.sin(tree_m[0] / 40) * math.cos(tree_m[1] / 30)) * rng.lognormal(0, 0.2)
        count = round(nuts_per_tree * vigour)
        for position in from_metres(tree_m + rng.normal(0, 1.3, (count, 2)), ORIGIN):
            sightings = tuple(Sighting(path, 1, 1, 0.8) for path in paths[number : number + 2])
            nuts.append(Nut(sightings, position, 2.5))
        for path in paths[number : number + 2]:
            seen[path] += count
    rows = [
        PhotoCount(path, seen[path], 1, False, None, position, pictures.marked, pictures.preview, False)
        for path, position in zip(paths, from_metres(trees_m, ORIGIN), strict=True)
    ]
    outlines = {
        path: tuple(from_metres(at + CORNERS_M, ORIGIN)) for path, at in zip(paths, trees_m, strict=True)
    }
    return Counts(rows, Census((Group(tuple(paths), tuple(nuts)),), outlines=outlines))


def make_request(counts: Counts, folder: Path) -> TotalsRequest:
    """Gives each tree a point, and five of them a hand count."""
    points = [
        [row.position.longitude_deg, row.position.latitude_deg] for row in counts.photographs if row.position
    ]
    features = [{"type": "Feature", "geometry": {"type": "Point", "coordinates": at}} for at in points]
    (file := folder / "trees.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": features})
    )
    areas = read_areas([file], radius_m=5)
    return TotalsRequest(areas, [HandCount("", area.name, 700, 12) for area in areas[:5]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "photograph", type=Path, help="a photograph of foliage, whose pictures every row gets"
    )
    parser.add_argument("--photographs", type=int, nargs="+", default=[500, 3000])
    parser.add_argument("--nuts-per-tree", type=int, default=200)
    parser.add_argument("--out", type=Path, help="keep the last flight's summaries here")
    args = parser.parse_args()
    rows, sizes_mb = [["Photographs", "Nuts", "Report, MB", "Totals, CPU s", "Summaries, CPU s"]], []
    with tempfile.TemporaryDirectory() as scratch:
        folder, detector = args.out or Path(scratch), Detector("gdad-fast")
        pictures, _ = PhotoCounter(Scanner(detector), detector.path, [args.photograph], folder).count(
            args.photograph
        )
        assert isinstance(pictures, PhotoCount), pictures
        for photographs in args.photographs:
            counts = make_flight(photographs, args.nuts_per_tree, pictures)
            request, start_s = make_request(counts, folder), time.process_time()
            results = make_results(counts, CountingModel(detector.info, "", detector.info.threshold), request)
            totalled_s = time.process_time()
            write_summaries(CountFolder(folder), results)
            sizes_mb.append((folder / REPORT).stat().st_size / 1e6)
            figures = (sizes_mb[-1], totalled_s - start_s, time.process_time() - totalled_s)
            rows.append([f"{photographs:,}", f"{len(counts.nuts):,}", *(f"{each:.1f}" for each in figures)])
    print(table(rows))
    return int(max(sizes_mb) >= 15)


if __name__ == "__main__":
    sys.exit(main())
