"""From the views of photographs and videos to their distinct nuts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.census import Census, Group, Nut, Sighting, Unrelated, VideoCount, apart_from_the_rest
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
_MAX_MISFIT_SHARE: Final = 0.1
_MISFIT: Final = "no camera position explains what is seen, perhaps because of wind, so nuts may count twice"


@dataclass(frozen=True)
class _CountedGroup:
    group: Group
    views: Sequence[View]
    placement: Placement
    left_out: Counter[str]  # how many nuts each video shows in rows behind
    misfits: Sequence[View]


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

    counted = [
        _count_group(layout.of_group(members), group_links[number])
        for number, members in enumerate(all_members)
    ]
    census = Census(
        tuple(each.group for each in counted),
        tuple(_unrelated(counted)),
        cameras={path: at for each in counted for path, at in each.placement.cameras.items()},
        outlines={path: at for each in counted for path, at in each.placement.outlines.items()},
    )
    return replace(census, videos=tuple(_summarise(video, census, counted) for video in videos))


def _count_group(layout: Layout, links: Mapping[Pair, Link]) -> _CountedGroup:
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
    group = Group(paths, _nuts(views, tracks, counted, placement), placement.footprints)
    return _CountedGroup(group, views, placement, left_out, [views[index] for index in scene.misfits])


def _nuts(
    views: Sequence[View], tracks: Tracks, counted: NDArray[np.bool_], placement: Placement
) -> tuple[Nut, ...]:
    sightings: dict[int, list[Sighting]] = defaultdict(list)
    for index, view in enumerate(views):
        kept = counted[tracks.starts[index] : tracks.starts[index + 1]]
        points = view.nuts["point"][kept].astype(complex) + complex(view.width, view.height) / 2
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


def _unrelated(counted: Sequence[_CountedGroup]) -> Iterator[Unrelated]:
    """Names the files outside the largest group, unless GPS shows that they share nothing with the rest."""
    largest = max(counted, key=lambda each: (len(each.group.paths), len(each.views)))
    # If all photographs are alone, none is the one to which the others failed to relate.
    named = set(largest.group.paths if len(largest.views) > 1 else ())
    for each, apart in zip(counted, apart_from_the_rest([each.group for each in counted]), strict=True):
        # A piece of a video that shows no nut, such as a blurred frame, leaves nothing in doubt.
        if not apart and (each.group.nuts or each.views[0].time_s is None):
            reason = _reason(each.group, each.views, largest.views)
            yield from (Unrelated(path, reason) for path in each.group.paths if path not in named)
            named.update(each.group.paths)
        for view in each.misfits:
            if view.time_s is None and (apart or each is largest):
                yield Unrelated(view.path, f"it overlaps others, but {_MISFIT}")


def _reason(group: Group, views: Sequence[View], main_views: Sequence[View]) -> str:
    day, main_day = views[0].tags.day, main_views[0].tags.day
    if day and main_day and abs((day - main_day).days) > MAX_DAYS_APART:
        return f"it was taken on {day}, and the others on {main_day}"
    if len(group.paths) > 1:
        return f"its group of {len(group.paths)} files has no overlap with the others that could be found"
    if all(view.blind or len(view.features) < 10 * MIN_MATCHES for view in views):
        return "it has too little clear detail to be matched"
    return "no overlap with another file could be found"


def _summarise(video: VideoCount, census: Census, counted: Sequence[_CountedGroup]) -> VideoCount:
    """Fills in a video's count, and warns of whatever leaves it in doubt."""
    total = census.total_in([video.path])
    parts = [each for each in counted if video.path in each.group.paths]
    warnings = [video.warning] if video.warning else []
    if total.at_most > total.at_least:
        starts_s = sorted(
            min(view.time_s or 0 for view in each.views if view.path == video.path)
            for each in parts
            if each.group.nuts
        )
        breaks = ", ".join(f"{start_s:.1f}" for start_s in starts_s[1:6]) + ", ..." * (len(starts_s) > 6)
        warnings.append(
            f"the picture jumps or blurs at {breaks} s, so its parts may overlap: "
            f"the count is of the largest, and all add up to {total.at_most}"
        )
    misfits = sum(view.path == video.path for each in parts for view in each.misfits)
    if misfits > _MAX_MISFIT_SHARE * video.key_frames:
        warnings.append(f"in {misfits} of its {video.key_frames} key frames, {_MISFIT}")
    left_out = sum(each.left_out[video.path] for each in parts)
    return replace(video, count=total.at_least, left_out=left_out, warning="; ".join(warnings) or None)
