"""The report of `walnut count`: one HTML file that needs no other, and that reads without its script."""

import hashlib
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import resources
from pathlib import Path, PurePath
from statistics import median
from typing import Final, TypeVar

import numpy as np

from walnut_edge.common import parallel
from walnut_edge.common.templates import load_template
from walnut_edge.detect.results import printable
from walnut_edge.survey import summary
from walnut_edge.survey.census import VideoCount
from walnut_edge.survey.counter import PhotoCount
from walnut_edge.survey.gps_map import lay_out_map
from walnut_edge.survey.picture_finder import PictureFinder
from walnut_edge.survey.report_pictures import data_url
from walnut_edge.survey.results import Results
from walnut_edge.survey.totals import Counts, plural

Item = TypeVar("Item")

MAX_REPORT_BYTES: Final = 14_000_000
MAX_PICTURES: Final = 1_000
MAX_ROWS: Final = 5_000
_MAX_FAILURES: Final = 200
_LOOK_FIRST, _SAMPLES = 8, 4
_CARD_BYTES: Final = 30_000
_LONE_PICTURE_BYTES: Final = 1_000_000
_FEATURED_BYTES, _USUAL_BYTES = 500_000, 200_000
_FEATURED_WEIGHT: Final = 10  # A picture on a card gets this many times the bytes of another.
_TIMELINE_BARS: Final = 40


@dataclass(frozen=True)
class Picture:
    """A photograph or a video in the report."""

    number: int  # It opens at #photo-NUMBER.
    file: PhotoCount | VideoCount
    concern: str  # why it needs a look, if it does

    @property
    def name(self) -> str:
        return PurePath(self.file.path).name

    @property
    def video(self) -> VideoCount | None:
        return self.file if isinstance(self.file, VideoCount) else None

    def url(self, max_bytes: int) -> str:
        return data_url(self.file.marked, self.file.preview, max_bytes)


def render_report(folder: Path, results: Results) -> Iterator[bytes]:
    """Yields the report piece by piece. Its pictures share the bytes that the rest of the page leaves."""
    concerns = _concerns(results.counts)
    pictures = _choose_pictures(results.counts, concerns)
    by_path = {picture.file.path: picture for picture in pictures}
    look_first = [by_path[path] for path in list(concerns)[:_LOOK_FIRST]]
    ranked = sorted((each for each in pictures if each not in look_first), key=lambda each: -each.file.count)
    samples = _spread([each for each in ranked if each.file.count and not each.video], _SAMPLES)
    page = _render_page(results, pictures, look_first, samples, len(concerns)).encode()
    yield page

    viewer = load_template("walnut_edge.survey", "viewer.html")
    areas_in = _areas_in(results)

    def render_viewer(picture: Picture, url: str) -> bytes:
        marked = printable(picture.file.marked.relative_to(folder))
        areas = areas_in.get(picture.file.path, [])
        return viewer.render(
            picture=picture, url=url, last=len(pictures) - 1, marked=marked, areas=areas, plural=plural
        ).encode()

    featured = {picture.number for picture in (*look_first, *samples)}
    spare_bytes = MAX_REPORT_BYTES - len(page) - sum(len(render_viewer(each, "")) for each in pictures)
    # Base64 takes four bytes for three.
    share = max(1_000, spare_bytes * 3 // 4 // max(1, len(pictures) + (_FEATURED_WEIGHT - 1) * len(featured)))

    def with_picture(picture: Picture) -> bytes:
        if len(pictures) == 1:
            return render_viewer(picture, picture.url(_LONE_PICTURE_BYTES))
        if picture.number in featured:
            return render_viewer(picture, picture.url(min(_FEATURED_WEIGHT * share, _FEATURED_BYTES)))
        return render_viewer(picture, picture.url(min(share, _USUAL_BYTES)))

    with closing(parallel.in_order(with_picture, pictures, parallel.usable_cores())) as viewers:
        yield from (future.result() for future in viewers)


def _render_page(
    results: Results,
    pictures: Sequence[Picture],
    look_first: Sequence[Picture],
    samples: Sequence[Picture],
    concerns: int,
) -> str:
    counts, rows = results.counts, summary.rows_worth_listing(results)
    finder = PictureFinder(counts, {picture.file.path: picture.number for picture in pictures})
    script = (resources.files("walnut_edge.survey") / "templates/report.js").read_text(encoding="utf-8")
    return load_template("walnut_edge.survey", "report.html").render(
        results=results,
        counts=counts,
        words=summary,
        plural=plural,
        subject=_subject(counts),
        findings=summary.findings(results),
        map=lay_out_map(counts, rows[:MAX_ROWS], finder),
        rows=[(row, finder.of_row(row)) for row in rows[:MAX_ROWS]],
        unlisted_rows=max(0, len(rows) - MAX_ROWS),
        pictures=pictures,
        look_first=look_first,
        concerns=concerns,
        samples=samples,
        failures=counts.failures[:_MAX_FAILURES],
        timelines=_timelines(counts),
        card_bytes=_CARD_BYTES if len(pictures) > 1 else _FEATURED_BYTES,
        script=script,
        script_sha256=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _subject(counts: Counts) -> str:
    """Names the one file, or the folder that holds them all."""
    paths = [PurePath(file.path) for file in (*counts.files, *counts.failures)]
    if len(paths) == 1:
        return paths[0].name
    return next((top.name for top in paths[0].parents if all(top in path.parents for path in paths)), "")


def _concerns(counts: Counts) -> dict[str, str]:
    """Says why each doubtful picture needs a look, by its path, with the gravest first."""
    usable = [row for row in counts.photographs if not row.blind]
    usual = median(row.count for row in usable) if len(usable) >= 5 else np.inf
    count_of = {file.path: file.count for file in counts.files}
    unrelated = sorted(counts.census.unrelated, key=lambda each: -count_of.get(each.path, 0))
    reasons = [
        *((row.path, f"Too poor to trust: {row.blind}.") for row in counts.photographs if row.blind),
        *((row.path, "Too many boxes to keep: raise --threshold.") for row in usable if row.truncated),
        *((video.path, f"Warning: {video.warning}.") for video in counts.census.videos if video.warning),
        *(
            (row.path, f"Far above the usual {usual:g}: look for false boxes.")
            for row in sorted(usable, key=lambda row: -row.count)
            if row.count > 4 * usual + 20
        ),
        *((each.path, f"Not related: {each.reason}.") for each in unrelated if each.path in count_of),
    ]
    concerns: dict[str, str] = {}
    for path, reason in reasons:
        concerns[path] = f"{concerns.get(path, '')} {reason}".strip()
    return concerns


def _choose_pictures(counts: Counts, concerns: dict[str, str]) -> list[Picture]:
    """Takes every file, or if there are too many the doubtful ones and an even spread of the rest."""
    chosen = set(list(concerns)[: MAX_PICTURES // 2])
    others = [file.path for file in counts.files if file.path not in chosen]
    chosen.update(_spread(others, MAX_PICTURES - len(chosen)))
    files = [file for file in counts.files if file.path in chosen]
    return [Picture(number, file, concerns.get(file.path, "")) for number, file in enumerate(files)]


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    """Picks items at even steps, from the first."""
    taken = min(most, len(items))
    return [items[step * len(items) // taken] for step in range(taken)]


def _areas_in(results: Results) -> dict[str, list[str]]:
    """Names the areas of which each picture shows the most nuts, by its path."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for row in results.rows:
        for index in row.nut_indices.tolist() if row.place else ():
            for seen in results.counts.nuts[index].sightings:
                votes[seen.path][row.group] += 1
    return {path: [name for name, _ in names.most_common(8)] for path, names in votes.items()}


def _timelines(counts: Counts) -> dict[str, list[int]]:
    """Counts the nuts that first appear in each equal part of each video."""
    first_seen_s = defaultdict(list)
    for nut in counts.nuts if counts.census.videos else ():
        if (seen := nut.sightings[0]).time_s is not None:
            first_seen_s[seen.path].append(seen.time_s)
    return {
        video.path: np.histogram(first_seen_s[video.path], _TIMELINE_BARS, (0, video.duration_s))[0].tolist()
        for video in counts.census.videos
    }
