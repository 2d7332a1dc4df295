"""The counts as CSV and as GeoJSON."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Final

from walnut_edge.detect.results import encode
from walnut_edge.survey.counter import PhotoCount, PhotoFailure

_COLUMNS: Final = ("path", "count", "scale", "latitude_deg", "longitude_deg", "truncated", "error", "blind")


def has_count_columns(path: Path) -> bool:
    """Returns whether a table has just the columns that `as_csv` writes."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(1000).strip().replace('"', "") == ",".join(_COLUMNS)


def as_csv(rows: Sequence[PhotoCount | PhotoFailure]) -> bytes:
    """Returns counts.csv. A photograph that failed has an empty count, never 0."""
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet that splits on semicolons cannot find a cell inside a name.
    writer = csv.DictWriter(text, _COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    text.write(",".join(_COLUMNS) + "\r\n")
    for row in rows:
        cells: dict[str, object] = {"path": _escape_formula(row.path)}
        if isinstance(row, PhotoFailure):
            cells["error"] = _escape_formula(row.cause)
        else:
            cells |= {
                "count": row.count,
                "scale": row.scale,
                "truncated": int(row.truncated),
                "blind": row.blind,
            }
            cells |= asdict(row.position) if row.position else {}
        writer.writerow(cells)
    return text.getvalue().encode()


def _escape_formula(path: str) -> str:
    """Puts "./" before a path that a spreadsheet would otherwise run as a formula."""
    return f"./{path}" if path.lstrip().startswith(("=", "+", "-", "@")) else path


def as_geojson(rows: Sequence[PhotoCount]) -> bytes:
    """Returns counts.geojson, with a point for each photograph that has a GPS position."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [at.longitude_deg, at.latitude_deg]},
            "properties": {"path": row.path, "count": row.count, "blind": row.blind},
        }
        for row in rows
        if (at := row.position)
    ]
    return encode({"type": "FeatureCollection", "features": features})
