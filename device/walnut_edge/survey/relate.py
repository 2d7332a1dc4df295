"""From the views of photographs and videos to their distinct nuts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.census import Census, Group, Nut, Sighting, Unrelated, VideoCount, are_apart
from walnut_edge.survey.flicker import steady_tracks
from walnut_edge.survey.ground import Placement, place_group
from walnut_edge.survey.layout import Layout
from walnut_edge.survey.links import MAX_DAYS_APART, Link, link_views
from walnut_edge.survey.next_row import behind_the_row
from walnut_edge.survey.overlap import MIN_MATCHES
from walnut_edge.survey.scene import flat_scene, reconstruct
from walnut_edge.survey.tracks import Tracks, build_tracks
from walnut_edge.survey.views import View

_FLAT_SHARE: Final = 0.8  # of a group's links


def take_census(views: Sequence[View], videos: Sequence[VideoCount] = (), workers: int = 1) -> Census:
    """Relates the views, and lists each nut once. It fills in the videos' counts."""
    if not views:
        return Census()
    all_links, layout = link_views(views, workers)
    group_links: dict[int, dict[Pair, Link]] = defaultdict(dict)
    all_members, numbers = layout.members(), np.empty(len(views), np.intp)
    for members in all_members:
        numbers[members] = np.arange(len(members))
    for (first, second), link in all_links.items():
        group_links[layout.groups[first]][int(numbers[first]), int(numbers[second])] = link

    groups, group_views, cameras, outlines, left_out = [], [], {}, {}, Counter[str]()
    for number, members in enumerate(all_members):
        group, placement, behind = _count_group(layout.of_group(members), group_links[number])
        groups.append(group)
        group_views.append([views[index] for index in members])
        cameras |= placement.cameras
        outlines |= placement.outlines
        left_out += behind

    census = Census(tuple(groups), tuple(_unrelated(groups, group_views)), (), cameras, outlines)
    summaries = (_summarise(video, census, group_views, left_out[video.path]) for video in videos)
    return replace(census, videos=tuple(summaries))


def _count_group(layout: Layout, links: Mapping[Pair, Link]) -> tuple[Group, Placement, Counter[str]]:
    """Returns a group, where it is, and how many nuts each of its videos shows in rows behind."""
    views = layout.views
    flat = sum(link.flat for link in links.values()) >= _FLAT_SHARE * len(links)
    tracks = build_tracks(views, links)
    scene = flat_scene(layout, tracks) if flat else reconstruct(layout, links, tracks)
    tracks, steady = scene.tracks, steady_tracks(scene, flat)
    counted, left_out = steady[tracks.track], Counter[str]()
    # A camera that only turns cannot tell a far nut from a small one.
    for path in () if flat else {view.path for view in views if view.time_s is not None}:
        behind = behind_the_row(scene, path) & steady
        counted &= ~(behind[tracks.track] & np.array([view.path == path for view in views])[tracks.view])
        left_out[path] = int(behind.sum())
    placement = place_group(scene, links)
    paths = tuple(dict.fromkeys(view.path for view in views))
    return Group(paths, _nuts(views, tracks, counted, placement), placement.footprints), placement, left_out


def _nuts(
    views: Sequence[View], tracks: Tracks, counted: NDArray[np.bool_], placement: Placement
) -> tuple[Nut, ...]:
    sightings: dict[int, list[Sighting]] = defaultdict(list)
    for index, view in enumerate(views):
        kept = counted[tracks.starts[index] : tracks.starts[index + 1]]
        points = (view.nuts["point"][kept] + np.complex128(complex(view.width, view.height) / 2)).astype(
            complex
        )
        for track, point, score in zip(
            tracks.of_view(index)[kept].tolist(),
            points.round(1).tolist(),
            view.nuts["score"][kept].astype(float).round(4).tolist(),
            strict=True,
        ):
            sightings[track].append(Sighting(view.path, point.real, point.imag, score, view.time_s))
    return tuple(
        Nut(tuple(seen), at.centre, at.radius_m) if (at := placement.nuts.get(track)) else Nut(tuple(seen))
        for track, seen in sightings.items()
    )


def _unrelated(groups: Sequence[Group], group_views: Sequence[Sequence[View]]) -> Iterator[Unrelated]:
    """Names the files outside the largest group, unless GPS shows that they share nothing with the rest."""
    sizes = [(len(group.paths), len(views)) for group, views in zip(groups, group_views, strict=True)]
    largest = sizes.index(max(sizes))
    # If all photographs are alone, none is the one to which the others failed to relate.
    main = groups[largest] if sizes[largest] > (1, 1) else None
    named = set(main.paths if main else ())
    for group, views in zip(groups, group_views, strict=True):
        others = (other for other in groups if other is not group)
        if not named.issuperset(group.paths) and not all(
            are_apart(group.footprints, other.footprints) for other in others
        ):
            reason = _reason(group, views, group_views[largest])
            yield from (Unrelated(path, reason) for path in group.paths if path not in named)
            named.update(group.paths)


def _reason(group: Group, views: Sequence[View], main_views: Sequence[View]) -> str:
    day, main_day = views[0].tags.day, main_views[0].tags.day
    if day and main_day and abs((day - main_day).days) > MAX_DAYS_APART:
        return f"it was taken on {day}, and the others on {main_day}"
    if len(group.paths) > 1:
        return f"its group of {len(group.paths)} files has no overlap with the others that could be found"
    if all(view.blind or len(view.features) < 10 * MIN_MATCHES for view in views):
        return "it has too little clear detail to be matched"
    return "no overlap with another file could be found"


def _summarise(
    video: VideoCount, census: Census, group_views: Sequence[Sequence[View]], left_out: int
) -> VideoCount:
    """Fills in a video's count, and warns of each break in it that leaves the count in doubt."""
    total = census.total_in([video.path])
    warnings = [video.warning] if video.warning else []
    if total.at_most > total.at_least:
        starts_s = sorted(
            min(times_s)
            for views in group_views
            if (times_s := [view.time_s or 0 for view in views if view.path == video.path and len(view.nuts)])
        )
        breaks = ", ".join(f"{start_s:.1f}" for start_s in starts_s[1:6]) + ", ..." * (len(starts_s) > 6)
        warnings.append(
            f"the picture jumps or blurs at {breaks} s, so its parts may overlap: "
            f"the count is of the largest, and all add up to {total.at_most}"
        )
    return replace(video, count=total.at_least, left_out=left_out, warning="; ".join(warnings) or None)
