"""Puts a group of related views, and its nuts, on the ground.

Points on the ground are complex numbers: metres east, plus i times metres south. So they turn the same
way as a picture's points do.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from walnut_edge.survey.candidates import Pair
from walnut_edge.survey.census import GroundCircle
from walnut_edge.survey.gps import GpsPosition, from_metres, to_metres
from walnut_edge.survey.layout import Layout, solve_differences
from walnut_edge.survey.levelling import level, looks_down
from walnut_edge.survey.links import Link
from walnut_edge.survey.scene import Scene
from walnut_edge.survey.views import Floats, Points, View, as_xy

# Errors are standard deviations along one axis.
_DRONE_BIAS_M: Final = 1.5  # shared by all the fixes of a flight, so that no averaging removes it
_DRONE_NOISE_M: Final = 0.7  # from one fix to the next
_PHONE_ERROR_M: Final = 4.0  # under trees
_TAG_SCALE_ERROR: Final = 0.25  # The height is above the place of take-off, and not above the crowns.
_TILT_ERROR: Final = 0.05  # of the gimbal, as a share of a nut's distance from the point below the camera
_STEP_ERROR: Final = 0.03  # of the layout between two linked cameras, as a share of their distance
_RADIUS_95: Final = 2.45  # standard deviations
_NUT_M: Final = 0.05  # a large one, so that distances judged by size are not too short


@dataclass(frozen=True)
class Placement:
    """Whatever is known of where a group is."""

    nuts: dict[int, GroundCircle] = field(default_factory=dict)  # by track, with the 95% radius
    footprints: tuple[GroundCircle, ...] = ()
    cameras: dict[str, GpsPosition] = field(default_factory=dict)
    outlines: dict[str, tuple[GpsPosition, ...]] = field(default_factory=dict)


def place_group(scene: Scene, links: Mapping[Pair, Link]) -> Placement:
    """Places a group by its GPS fixes."""
    views = scene.views
    positions = [view.tags.position for view in views if view.tags.position]
    if not positions:
        return Placement()
    origin = sorted(positions, key=lambda at: at.latitude_deg)[len(positions) // 2]
    # A video has one fix for its whole length.
    fixes = np.full(len(views), np.nan, complex)
    fixed = np.array([view.tags.position is not None for view in views])
    fixes[fixed] = to_metres(positions, origin) @ (1, -1j)
    fixes[[view.time_s is not None for view in views]] = np.nan
    if fit := _fit_to_gps(scene.layout, fixes):
        return _place_from_above(scene, links, fixes, origin, *fit)
    return _place_near_cameras(scene, fixes, origin)


def _fit_to_gps(layout: Layout, fixes: Points) -> tuple[complex, float] | None:
    """Returns the zoom and turn from the layout to the ground with its relative error, if seen from above."""
    views, fixed = layout.views, np.isfinite(fixes)
    if not fixed.any():
        return None
    centres, fixes = layout.centres[fixed], fixes[fixed]
    estimates = []
    tagged = [
        view.tags.height_m / view.focal_px * np.exp(1j * np.radians(view.tags.yaw_deg)) / zoom_turn
        for view, zoom_turn in zip(views, layout.zoom_turns, strict=True)
        if looks_down(view) and view.tags.height_m and view.tags.yaw_deg is not None
    ]
    if tagged:
        estimates.append((_median(np.array(tagged)), _TAG_SCALE_ERROR))

    zoom_turn, misfit_m, spread_m = _fit_zoom_turn(centres, fixes)
    if spread_m > 3 * misfit_m and spread_m > 0:
        from_drone = [
            looks_down(view) or (view.tags.height_m and view.tags.pitch_deg is None) for view in views
        ]
        # A walk along a row fits its fixes too, but its pictures lie in one line.
        width_m = abs(zoom_turn) * float(np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(as_xy(centres).T))[0])))
        untagged = all(view.tags.pitch_deg is None for view in views)
        if any(from_drone) or (untagged and len(fixes) >= 4 and width_m > 2 * misfit_m + 0.05 * spread_m):
            estimates.append((zoom_turn, _DRONE_NOISE_M / (spread_m * np.sqrt(len(fixes)))))
    if not estimates:
        return None
    zoom_turn, error = min(estimates, key=lambda estimate: estimate[1])
    return (zoom_turn, float(error)) if error <= _TAG_SCALE_ERROR else None


def _fit_zoom_turn(centres: Points, fixes: Points) -> tuple[complex, float, float]:
    """Returns the zoom and turn that best maps centres to fixes, their median misfit, and their spread."""
    fixes_off, centres_off = fixes - _median(fixes), centres - _median(centres)
    weights = 1.0 * (np.abs(fixes_off) <= 10 * np.median(np.abs(fixes_off)))  # One fix may be wild.
    for _ in range(4):
        fixes_off = fixes - np.average(fixes, weights=weights)
        centres_off = centres - np.average(centres, weights=weights)
        zoom_turn = np.vdot(weights * centres_off, fixes_off) / (weights @ np.abs(centres_off) ** 2 + 1e-9)
        misfits_m = np.abs(fixes_off - zoom_turn * centres_off)
        weights = 1 / (1 + (misfits_m / (2 * np.median(misfits_m) + _DRONE_NOISE_M)) ** 2) ** 2
    spread_m = abs(zoom_turn) * np.sqrt(np.average(np.abs(centres_off) ** 2, weights=weights))
    return complex(zoom_turn), float(np.median(misfits_m)), float(spread_m)


def _place_from_above(
    scene: Scene,
    links: Mapping[Pair, Link],
    fixes: Points,
    origin: GpsPosition,
    zoom_turn: complex,
    scale_error: float,
) -> Placement:
    layout, tracks, views = scene.layout, scene.tracks, scene.views
    cameras = _fuse_with_fixes(layout.centres * zoom_turn, fixes, links)
    scales = layout.zoom_turns * zoom_turn
    # Each nut keeps its place among the cameras that saw it, wherever the fixes have moved those.
    reaches = ((scene.points[:, :2] @ (1, 1j))[tracks.track] - layout.centres[tracks.view]) * zoom_turn
    points = cameras[tracks.view] + reaches
    points = tracks.mean(points.real) + 1j * tracks.mean(points.imag)
    depth_errors = 0 if len(views) > 1 and all(link.flat for link in links.values()) else scene.depth_errors
    errors_m = tracks.mean(np.abs(reaches)) * np.sqrt(depth_errors**2 + scale_error**2 + _TILT_ERROR**2)
    fix_error_m = np.hypot(_DRONE_BIAS_M, _DRONE_NOISE_M / np.sqrt(min(np.isfinite(fixes).sum(), 4)))
    radii_m = _RADIUS_95 * np.hypot(errors_m, fix_error_m)

    footprints, camera_positions, outlines = [], {}, {}
    for view, camera, scale in zip(views, cameras, scales, strict=True):
        corners = np.array([-1, 1, 1, -1]) * view.width / 2 + np.array([-1j, -1j, 1j, 1j]) * view.height / 2
        outline = camera + level(view, corners) * scale
        middle = outline.mean(keepdims=True)
        radius_m = (1 + scale_error) * np.abs(outline - middle).max() + _RADIUS_95 * _DRONE_NOISE_M
        footprints += _circles(middle, np.array([radius_m]), origin)
        if view.time_s is None:
            camera_positions[view.path], *corner_positions = _positions(np.append(camera, outline), origin)
            outlines[view.path] = tuple(corner_positions)
    nuts = dict(enumerate(_circles(points, radii_m, origin)))
    return Placement(nuts, tuple(footprints), camera_positions, outlines)


def _fuse_with_fixes(centres: Points, fixes: Points, links: Mapping[Pair, Link]) -> Points:
    """Returns the cameras' positions. The layout is the better between neighbours, and GPS from afar."""
    fixed = np.isfinite(fixes)
    centres = centres + _median((fixes - centres)[fixed])
    misfits_m = np.where(fixed, np.abs(fixes - centres), np.inf)
    trusted = misfits_m < 5 * (np.median(misfits_m[fixed]) + _DRONE_NOISE_M)
    pairs = np.array(list(links), np.intp).reshape(-1, 2)
    steps = centres[pairs[:, 1]] - centres[pairs[:, 0]]
    errors_m = 0.02 + _STEP_ERROR * np.abs(steps)
    priors = np.where(trusted, fixes, centres)
    return solve_differences(pairs, steps, errors_m**-2, 3 * errors_m, priors, trusted / _DRONE_NOISE_M**2)


def _place_near_cameras(scene: Scene, fixes: Points, origin: GpsPosition) -> Placement:
    """Without a direction, a nut is known only to be as near its cameras as its size says."""
    layout, tracks = scene.layout, scene.tracks
    views, fixed = layout.views, np.isfinite(fixes)
    ranges_m = np.array([_range_m(view) for view in views])
    radii_m = ranges_m + _RADIUS_95 * _PHONE_ERROR_M
    footprints = _circles(fixes[fixed], radii_m[fixed], origin)
    if not fixed.all():
        focals = np.array([view.focal_px for view in views]) * np.abs(layout.zoom_turns)
        centres = layout.centres
        length_m = np.abs(np.ptp(centres.real) + 1j * np.ptp(centres.imag)) * (ranges_m / focals).max()
        footprints.append(GroundCircle(origin, float(length_m + radii_m.max())))
    nuts: dict[int, GroundCircle] = {}
    for index, circle in sorted(
        zip(np.flatnonzero(fixed).tolist(), footprints, strict=False), key=lambda pair: -pair[1].radius_m
    ):
        nuts |= dict.fromkeys(tracks.of_view(index).tolist(), circle)
    return Placement(nuts, tuple(footprints))


def _range_m(view: View) -> float:
    """Returns how far from the camera the view's nuts may be, leaving aside the smallest tenth of them."""
    distances_m = _NUT_M * np.hypot(view.focal_px, np.abs(view.nuts["point"])) / view.nuts["size_px"]
    return float(np.quantile(distances_m, 0.9)) if len(distances_m) else 0


def _median(points: Points) -> complex:
    return complex(np.median(points.real), np.median(points.imag))


def _positions(points: Points, origin: GpsPosition) -> list[GpsPosition]:
    return from_metres(as_xy(points.conj()), origin)


def _circles(centres: Points, radii_m: Floats, origin: GpsPosition) -> list[GroundCircle]:
    return list(map(GroundCircle, _positions(centres, origin), radii_m.astype(float).round(2).tolist()))
