"""Turns a count and the user's own files into totals, yields and changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from walnut_edge.detect.contract import ModelInfo
from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.survey.area_nuts import PlacedArea, place_areas
from walnut_edge.survey.areas import Area, check_near, read_areas
from walnut_edge.survey.compare import EarlierTotals, add_changes, read_earlier
from walnut_edge.survey.gps import read_position
from walnut_edge.survey.hand_counts import HandCount, check_nut_mass, read_hand_counts
from walnut_edge.survey.totals import ALL, OUTSIDE, Counts, Distinct, Totaller, TotalRow, folders_of
from walnut_edge.survey.yields import YieldBasis, add_yields


@dataclass(frozen=True)
class TotalsRequest:
    """What the user knows beyond the pictures."""

    areas: Sequence[Area] = ()
    hand_counts: Sequence[HandCount] = ()
    nut_mass_g: float | None = None
    earlier: EarlierTotals | None = None
    distinct: Distinct = None


@dataclass(frozen=True)
class CountingModel:
    """The model that counted, as it was run."""

    info: ModelInfo
    sha256: str
    threshold: float


@dataclass(frozen=True)
class Results:
    """All that the tables, the report and the terminal show."""

    counts: Counts
    model: CountingModel
    request: TotalsRequest
    rows: Sequence[TotalRow]
    yield_basis: YieldBasis | None = None
    faults: Sequence[str] = ()  # why something that was asked for is missing

    @property
    def overall(self) -> TotalRow:
        return self.rows[0]


def read_request(
    paths: Sequence[Path],
    *,
    area_files: Sequence[Path],
    radius_m: float,
    hand_counts: Path | None,
    nut_mass_g: float | None,
    compare: Path | None,
    distinct: Distinct,
) -> TotalsRequest:
    """Reads and checks the user's files, so that a fault in one shows before any counting."""
    if nut_mass_g is not None and not hand_counts:
        raise WalnutError("--nut-mass-g needs --hand-counts: visible nuts alone give no yield")
    names = [printable(path) for path in paths]
    names += folders_of(names)
    areas = read_areas(area_files, radius_m, taken=[ALL, OUTSIDE, *names])
    if areas and (position := next(filter(None, map(read_position, filter(Path.is_file, paths))), None)):
        check_near(areas, position)
    return TotalsRequest(
        areas,
        read_hand_counts(hand_counts, [area.name for area in areas], names) if hand_counts else (),
        None if nut_mass_g is None else check_nut_mass(nut_mass_g, "--nut-mass-g"),
        read_earlier(compare) if compare else None,
        distinct,
    )


def make_results(counts: Counts, model: CountingModel, request: TotalsRequest) -> Results:
    """Works out every row. What cannot be done is noted as a fault, and the rest is still given."""
    faults, places, basis = [], list[PlacedArea](), None
    try:
        places = _place(request.areas, counts)
    except WalnutError as error:
        faults.append(str(error))
    totaller = Totaller(counts, request.distinct)
    rows = totaller.rows(places) + totaller.photograph_rows({hand.group for hand in request.hand_counts})
    if request.hand_counts and not faults:
        try:
            rows, basis = add_yields(rows, request.hand_counts, request.nut_mass_g)
        except WalnutError as error:
            faults.append(str(error))
    if request.earlier:
        rows = add_changes(rows, request.earlier, model.sha256, model.threshold)
    return Results(counts, model, request, rows, basis, faults)


def _place(areas: Sequence[Area], counts: Counts) -> list[PlacedArea]:
    if not areas:
        return []
    if counts.origin is None:
        raise WalnutError(f"{areas[0].file}: no picture has a GPS position, so its areas have no totals")
    check_near(areas, counts.origin)
    return place_areas(areas, counts.nuts, counts.outlines, counts.origin)
