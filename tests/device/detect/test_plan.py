import math

import numpy as np
import pytest

from walnut_edge.detect.plan import SearchPlanner
from walnut_edge.detect.sweep import Sweep

SECTOR_PX = 400_000


def run_board(px_per_s, size_px=(1920, 1080), fps=30):
    """Plans and sweeps on a board whose speed at each frame is given. Returns each frame's time and age."""
    planner, sweep = SearchPlanner(max_age_s=0.5), Sweep(size_px, 32)
    planner.record(SECTOR_PX, SECTOR_PX / px_per_s[0], 0)
    now_s, frames = 0.0, []
    for speed in px_per_s:
        search_px = np.full(len(sweep.sectors), float(SECTOR_PX))
        chosen, _ = sweep.choose(planner.plan(now_s, 1 / fps), search_px, 0 * search_px, spent_px=0)
        sweep.mark_searched(chosen, now_s)
        spent_s = search_px[chosen].sum() / speed
        planner.record(int(search_px[chosen].sum()), spent_s, 0)
        frames.append((spent_s, math.inf if sweep.oldest_s() is None else now_s - sweep.oldest_s()))
        now_s += math.ceil(spent_s * fps) / fps
    return np.array(frames)


@pytest.mark.parametrize("size_px", [(1280, 720), (1920, 1080), (2304, 1296), (3840, 2160)])
@pytest.mark.parametrize("fps", [5, 15, 30, 60])
def test_a_quick_board_searches_everything_every_three_tenths_of_a_second(size_px, fps):
    spent_s, age_s = run_board([3e8] * 90, size_px, fps)[30:].T
    assert age_s.max() < 0.3
    assert spent_s.max() < 1 / fps


def test_a_board_that_throttles_does_less_in_each_frame_and_then_recovers():
    frames = run_board([1e8] * 40 + [2.5e7] * 60 + [1e8] * 40, (3840, 2160))
    assert frames[70:100, 0].max() < 1 / 30
    assert 0.3 < frames[70:100, 1].max() < 1
    assert frames[-10:, 1].max() < 0.3


def test_a_board_that_can_just_keep_up_does_so_again_after_a_stall():
    frames = run_board([2e7] * 20 + [2e6] * 3 + [2e7] * 30)
    assert frames[-15:, 0].max() < 1 / 30
    assert frames[-10:, 1].max() < 0.3


def test_a_very_slow_board_still_sweeps_and_is_never_stale():
    spent_s, age_s = run_board([5e6] * 40, (2304, 1296))[20:].T
    assert spent_s.max() <= 0.125
    assert age_s.max() < 2
