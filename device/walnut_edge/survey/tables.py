"""The counts, the totals and the nuts, as CSV and as GeoJSON."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Final

import shapely

from walnut_edge.detect.results import encode
from walnut_edge.survey.census import Nut
from walnut_edge.survey.counter import PhotoCount, PhotoFailure
from walnut_edge.survey.gps import GpsPosition
from walnut_edge.survey.totals import TotalRow
from walnut_edge.survey.yield_fit import Estimate

_COLUMNS: Final = ("path", "count", "scale", "latitude_deg", "longitude_deg", "truncated", "error", "blind")
_FORMULA_STARTS: Final = ("=", "+", "-", "@")


def has_count_columns(path: Path) -> bool:
    """Returns whether a table has just the columns that `counts_csv` writes."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(1000).strip().replace('"', "") == ",".join(_COLUMNS)


def counts_csv(rows: Sequence[PhotoCount | PhotoFailure]) -> bytes:
    """Returns counts.csv. A photograph that failed has an empty count, never 0."""
    return _csv(_COLUMNS, map(_count_cells, rows))


def totals_csv(rows: Sequence[TotalRow]) -> bytes:
    """Returns totals.csv. It has the columns of yield and of change only if a row has them."""
    cells = [
        own | {"group": _escape_formula(row.group, "'" if row.kind == "area" else "./")}
        for row, own in zip(rows, _total_cells(rows), strict=True)
    ]
    return _csv(list(cells[0]), cells)


def counts_geojson(rows: Sequence[PhotoCount]) -> Iterator[bytes]:
    """Yields counts.geojson, with a point for each photograph that has a GPS position."""
    return _geojson(
        (_point(row.position), {"path": row.path, "count": row.count, "blind": row.blind})
        for row in rows
        if row.position
    )


def totals_geojson(rows: Sequence[TotalRow]) -> Iterator[bytes]:
    """Yields totals.geojson: the user's areas, with the columns of totals.csv."""
    return _geojson(
        (json.loads(shapely.to_geojson(row.place.area.geometry)), cells)
        for row, cells in zip(rows, _total_cells(rows), strict=True)
        if row.place
    )


def nuts_geojson(nuts: Sequence[Nut], rows: Sequence[TotalRow]) -> Iterator[bytes]:
    """Yields nuts.geojson, with a point for each distinct nut that has a ground position."""
    areas_of = defaultdict(list)
    for row in rows:
        for index in row.nut_indices.tolist() if row.place else ():
            areas_of[index].append(row.group)
    return _geojson(
        (_point(nut.position), _nut_properties(nut) | {"areas": "; ".join(areas_of.get(index, ()))})
        for index, nut in enumerate(nuts)
        if nut.position
    )


def _count_cells(row: PhotoCount | PhotoFailure) -> dict[str, object]:
    cells: dict[str, object] = {"path": _escape_formula(row.path)}
    if isinstance(row, PhotoFailure):
        return cells | {"error": _escape_formula(row.cause)}
    cells |= {"count": row.count, "scale": row.scale, "truncated": int(row.truncated), "blind": row.blind}
    return cells | (asdict(row.position) if row.position else {})


def _total_cells(rows: Sequence[TotalRow]) -> Iterator[dict[str, object]]:
    """Yields each row's cells, under the same columns."""
    has_yield, has_kg = any(row.yield_nuts for row in rows), any(row.yield_kg for row in rows)
    has_earlier = any(row.earlier_count is not None for row in rows)
    for row in rows:
        cells: dict[str, object] = {
            "group": row.group,
            "count": row.count,
            "at_most": row.total.at_most if row.total else None,
            "kind": row.kind,
            "covered_percent": row.covered_percent,
        }
        if has_yield:
            cells |= {"hand_count": row.hand_count} | _estimate_cells("yield_nuts", row.yield_nuts, None)
        if has_kg:
            cells |= _estimate_cells("yield_kg", row.yield_kg, 2)
        if has_earlier:
            percent = None if row.change_percent is None else round(row.change_percent, 1)
            cells |= {"earlier_count": row.earlier_count, "change": row.change, "change_percent": percent}
        yield cells | {"note": "; ".join(row.notes)}


def _estimate_cells(name: str, estimate: Estimate | None, decimals: int | None) -> dict[str, object]:
    names = (name, f"{name}_low", f"{name}_high")
    if estimate is None:
        return dict.fromkeys(names)
    return {name: round(value, decimals) for name, value in zip(names, astuple(estimate), strict=True)}


def _nut_properties(nut: Nut) -> dict[str, object]:
    surest = max(nut.sightings, key=lambda seen: seen.score)
    return {
        "uncertainty_m": None if nut.uncertainty_m is None else round(nut.uncertainty_m, 2),
        "sightings": len(nut.sightings),
        "score": round(surest.score, 3),
        "path": surest.path,
        "x_px": round(surest.x_px, 1),
        "y_px": round(surest.y_px, 1),
        "time_s": None if surest.time_s is None else round(surest.time_s, 2),
    }


def _csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    text = io.StringIO()
    text.write(",".join(columns) + "\r\n")
    # All text is quoted, so that a spreadsheet that splits on semicolons cannot find a cell inside a name.
    csv.DictWriter(text, columns, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue().encode()


def _escape_formula(text: str, prefix: str = "./") -> str:
    """Puts a prefix before text that a spreadsheet would otherwise run as a formula."""
    return prefix + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def _point(at: GpsPosition) -> dict[str, object]:
    return {"type": "Point", "coordinates": [at.longitude_deg, at.latitude_deg]}


def _geojson(features: Iterable[tuple[object, Mapping[str, object]]]) -> Iterator[bytes]:
    """Yields a collection of geometries with their properties, a feature to a line."""
    yield b'{"type":"FeatureCollection","features":['
    for index, (geometry, properties) in enumerate(features):
        feature = {"type": "Feature", "geometry": geometry, "properties": properties}
        yield (b",\n" if index else b"\n") + encode(feature)
    yield b"\n]}\n"
