"""The report: one HTML file that loads nothing and runs nothing."""

import os
from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from statistics import median
from typing import Final
from urllib.parse import quote

from walnut_edge.common.offline_page import page_head
from walnut_edge.detect.contract import ModelInfo
from walnut_edge.detect.results import caveat
from walnut_edge.detect.scale import Scanner
from walnut_edge.survey.counter import Counted, Failed
from walnut_edge.survey.plan import draw_map

_STYLE: Final = """
svg { max-width: 900px; background: #f3f5ee; }
circle { fill: #2e7d3299; stroke: #1b4d1e; }
circle.blind { fill: transparent; stroke: #b00020; }
path { stroke: black; stroke-width: 2; }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(30rem, 100%), 1fr)); gap: 1.5rem; }
figure { margin: 0; break-inside: avoid; }
figure:target { outline: 3px solid magenta; }
"""
_MEANING: Final = """<h2>What the counts mean</h2>
<p>They count <b>visible fruit</b>. Fruit behind leaves, or on the far side of a tree, is not counted, so a
count is not a yield.</p>
<p><b>There is no total.</b> Photographs may overlap, and a sum would count the same fruit more than once.</p>
"""


def write_report(path: Path, counted: Sequence[Counted], failed: Sequence[Failed], scanner: Scanner) -> None:
    """Written piece by piece, so that only one picture is in memory."""
    path.unlink(missing_ok=True)  # Writing through a link would change some other file.
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_pieces(path.parent, counted, failed, scanner))


def summary(counted: Sequence[Counted], failed: Sequence[Failed]) -> str:
    text = f"Counted {len(counted)} of {len(counted) + len(failed)} photographs."
    if blind := sum(bool(row.blind) for row in counted):
        text += f" In {blind}, the picture is too poor (blind) for its count to be trusted."
    if counts := [row.count for row in counted if not row.blind]:
        text += f" Visible fruit in each: median {median(counts):g}, from {min(counts)} to {max(counts)}."
    return text


def counting_error(info: ModelInfo, threshold: float) -> str:
    """Only what was measured on this very model, with where it applies."""
    score = info.accuracy
    if score is None or score.count_error is None or score.count_bias is None:
        return "The counting error of this model has not been measured, on walnuts or on anything else."
    text = (
        f"Measured counting error: {score.count_error:.1f}% of the labelled fruit, over the {score.images} "
        f"images of {score.data}. Some counts were high and some low, so their total was off by "
        f"{score.count_bias:+.1f}%."
    )
    if score.data.startswith("green-fruit/"):
        text += " Those images show apples, pears and cherries: the error was not measured on walnuts."
    if threshold != info.threshold:
        text += f" It was measured at a threshold of {info.threshold:g}, and does not hold at {threshold:g}."
    return text + " On your photographs it may be far larger: check some marked pictures."


def _pieces(
    folder: Path, counted: Sequence[Counted], failed: Sequence[Failed], scanner: Scanner
) -> Iterator[str]:
    info, threshold = scanner.detector.info, scanner.least_score
    data = escape(info.training_data)
    yield f"{page_head('Walnut count', _STYLE)}<p>{summary(counted, failed)}</p>\n"
    if failed:
        yield "<h2>Not counted</h2><ul>\n"
        yield from (f"<li>{escape(row.path)}: {escape(row.cause)}</li>\n" for row in failed)
        yield "</ul>\n"
    yield f"{_MEANING}<p>{escape(counting_error(info, threshold))}</p>\n"
    yield f"<p>Model {escape(info.name)}, threshold {threshold:g}. Trained on {data}.</p>\n"
    yield f"<h2>Map</h2>\n{draw_map(counted)}\n<h2>Photographs</h2>\n<main>\n"
    for number, row in enumerate(counted):
        link = quote(os.fsencode(row.marked.relative_to(folder)))
        picture = b64encode(row.preview.read_bytes()).decode()
        yield (
            f'<figure id="photo-{number}"><a href="{link}"><img loading="lazy" alt="The fruit found, boxed" '
            f'src="data:image/jpeg;base64,{picture}"></a><figcaption><b>{row.count}</b> in '
            f"{escape(row.path)} (scale {row.scale:.3g}){caveat(row.truncated, row.blind)}"
            "</figcaption></figure>\n"
        )
    yield "</main></html>\n"
