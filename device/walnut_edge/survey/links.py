"""Links each view to those that overlap it most."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Final

from scipy.cluster.hierarchy import DisjointSet

from walnut_edge.common import parallel
from walnut_edge.survey import candidates
from walnut_edge.survey.candidates import Guesses, Pair, ordered
from walnut_edge.survey.layout import Layout, Step, lay_out
from walnut_edge.survey.levelling import level, looks_down
from walnut_edge.survey.nut_matches import NutMatches, match_nuts
from walnut_edge.survey.overlap import Similarity, find_overlap, fit_similarity
from walnut_edge.survey.views import Indices, View

MAX_DAYS_APART: Final = 2  # After that, nuts have grown or fallen, and the two are different counts.
_TRIES: Final = 6  # of each kind of guess, for a view that is not yet joined to the rest
_FEW_VIEWS: Final = 20  # So few can all be tried against each other.
_NEIGHBOURS: Final = 6
_KEY_FRAME_NEIGHBOURS: Final = 4
_MIN_SHARE: Final = 0.05


@dataclass(frozen=True, eq=False)
class Link:
    step: Step
    features: Indices  # as in `Overlap`
    nuts: NutMatches
    flat: bool  # There is no parallax: both views show the same side of everything.


def link_views(views: Sequence[View], workers: int) -> tuple[dict[Pair, Link], Layout]:
    """Joins the views into as few groups as it can, lays each out, and links the neighbours in it."""
    linker = _Linker(views, workers)
    similar, close = candidates.similar_views(views, _TRIES), candidates.gps_neighbours(views, _TRIES)
    # The likeliest are tried even within a group. They close loops, as when a walk turns back.
    for guesses in (candidates.successive_key_frames(views), *similar[:2], *close[:1]):
        linker.link(guesses)
    for guesses in (*similar[2:], *close[1:], candidates.successive_views(views, 1)):
        linker.join(guesses)
    if len(views) <= _FEW_VIEWS:
        linker.join(candidates.all_pairs(views))
    layout = linker.lay_out()
    linker.link(dict.fromkeys(_neighbours(layout)), layout)
    return linker.links, linker.lay_out()


class _Linker:
    """Tries each pair once."""

    def __init__(self, views: Sequence[View], workers: int) -> None:
        self._views, self._workers = views, workers
        self._failed: set[Pair] = set()
        self._groups = DisjointSet(range(len(views)))
        self.links: dict[Pair, Link] = {}

    def join(self, guesses: Guesses) -> None:
        """Tries only the pairs that would join two groups."""
        self.link({pair: turn for pair, turn in guesses.items() if not self._groups.connected(*pair)})

    def link(self, guesses: Guesses, layout: Layout | None = None) -> None:
        """Tries the pairs. With a layout to say where to look, those that failed are tried again."""

        def attempt(pair: Pair) -> Link | None:
            expected = _expected(layout, *pair) if layout else None
            return _link(self._views[pair[0]], self._views[pair[1]], guesses[pair], expected)

        new = [pair for pair in guesses if pair not in self.links and (layout or pair not in self._failed)]
        with closing(parallel.in_order(attempt, new, self._workers)) as futures:
            for pair, future in zip(new, futures, strict=True):
                if link := future.result():
                    self.links[pair] = link
                    self._groups.merge(*pair)
                else:
                    self._failed.add(pair)

    def lay_out(self) -> Layout:
        return lay_out(self._views, {pair: link.step for pair, link in self.links.items()})


def _link(first: View, second: View, turn: complex | None, expected: Similarity | None) -> Link | None:
    if first.tags.day and second.tags.day and abs((first.tags.day - second.tags.day).days) > MAX_DAYS_APART:
        return None
    if not (overlap := find_overlap(first, second, turn, expected)):
        return None
    source, target = level(first, overlap.source), level(second, overlap.target)
    similarity = overlap.similarity
    if looks_down(first) or looks_down(second):
        similarity = fit_similarity(source, target, 6 * overlap.step_px) or similarity
    step = Step(similarity, complex(source.mean()), len(source))
    return Link(step, overlap.features, *match_nuts(first, second, overlap))


def _expected(layout: Layout, first: int, second: int) -> Similarity | None:
    grid = layout.views[first].grid
    moved = layout.to_view(second, layout.to_plane(first, grid))
    return fit_similarity(grid, moved, 0.1 * layout.views[second].diagonal_px)


def _neighbours(layout: Layout) -> Iterable[Pair]:
    views = layout.views
    for view, overlaps in layout.overlapping(4 * _NEIGHBOURS):
        others = [other for share, other in sorted(overlaps, reverse=True) if share >= _MIN_SHARE]
        count = _NEIGHBOURS if views[view].time_s is None else _KEY_FRAME_NEIGHBOURS
        yield from (ordered(view, other) for other in others[:count])
