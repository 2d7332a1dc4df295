"""The report of `walnut count`: one HTML file that loads nothing and runs no script."""

import os
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from urllib.parse import quote

from walnut_edge.common.templates import load_template
from walnut_edge.detect.contract import ModelInfo
from walnut_edge.detect.results import caveat
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import VIDEO_SUFFIXES
from walnut_edge.survey.counter import PhotoCount, PhotoFailure
from walnut_edge.survey.gps_map import draw_map


def render_report(
    folder: Path, counted: Sequence[PhotoCount], failed: Sequence[PhotoFailure], scanner: Scanner
) -> Iterator[bytes]:
    """Yields the report for `folder` piece by piece, so that only one picture is in memory at a time."""
    info, threshold = scanner.detector.info, scanner.least_score
    pieces = load_template("walnut_edge.survey", "report.html").generate(
        summary=summary(counted, failed),
        failed=failed,
        counting_error=counting_error(info, threshold),
        model=info,
        threshold=threshold,
        map=draw_map(counted),
        figures=_figures(folder, counted),
        caveat=caveat,
    )
    return (piece.encode() for piece in pieces)


def summary(counted: Sequence[PhotoCount], failed: Sequence[PhotoFailure]) -> str:
    """Describes the counts in a few sentences."""
    videos = sum(Path(row.path).suffix.lower() in VIDEO_SUFFIXES for row in failed)
    text = f"Counted {len(counted)} of {len(counted) + len(failed)} {'files' if videos else 'photographs'}."
    if videos:
        text += f" Videos are not counted, and there {'is 1' if videos == 1 else f'are {videos}'}."
    if blind := sum(bool(row.blind) for row in counted):
        text += f" In {blind}, the picture is too poor (blind) for its count to be trusted."
    if counts := [row.count for row in counted if not row.blind]:
        text += f" Visible fruit in each: median {median(counts):g}, from {min(counts)} to {max(counts)}."
    return text


def counting_error(info: ModelInfo, threshold: float) -> str:
    """States the counting error that was measured for this model, and where it applies."""
    score = info.accuracy
    if score is None or score.count_error is None or score.count_bias is None:
        return "The counting error of this model has not been measured, on walnuts or on anything else."
    text = (
        f"Measured counting error: {score.count_error:.1f}% of the labelled fruit, over the {score.images} "
        f"images of {score.data}. Their total was off by {score.count_bias:+.1f}%."
    )
    if score.data.startswith("green-fruit/"):
        text += " Those images show apples, pears and cherries: the error was not measured on walnuts."
    if threshold != info.threshold:
        text += f" It was measured at a threshold of {info.threshold:g}, and does not hold at {threshold:g}."
    return text + " On your photographs it may be far larger: check some marked pictures."


def _figures(folder: Path, counted: Sequence[PhotoCount]) -> Iterator[tuple[PhotoCount, str, str]]:
    """Yields each photograph with the link to its marked picture and its preview as base64."""
    for row in counted:
        link = quote(os.fsencode(row.marked.relative_to(folder)))
        yield row, link, b64encode(row.preview.read_bytes()).decode()
