"""Measures a picture's exposure, blur, cover, colour cast and noise."""

import math
from typing import Any, Final

import cv2
import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from walnut_edge.detect.detections import Detections
from walnut_edge.images import NO_DATA_BGR
from walnut_edge.imaging import blur

Pixels = NDArray[Any]

MIN_SIDE_PX: Final = 16
# Regions are judged in cells, 16 along the picture's long side. Each has 5x5 samples of colour.
CELLS, CELL_SAMPLES = 16, 5
BLOWN_LEVEL: Final = 250
# A cell is blank if its mean absolute Laplacian is under this. Foliage that is out of focus has more.
BLANK_DETAIL: Final = 3.0
# What is brighter than the first level, or blue and brighter than the second, may be sky.
WHITE_SKY_LEVEL, BLUE_SKY_LEVEL = 175, 150
BLACK_LEVEL: Final = 20
# A fruit is near if it scores this much and spans this share of the picture's long side. The picture is then
# judged at the size at which that fruit is NEAR_FRUIT_PX across.
NEAR_SCORE, NEAR_SHARE, NEAR_FRUIT_PX = 0.5, 0.25, 56
MAX_NEAR_SHARPNESS: Final = 0.5  # Without its shading, a crisp picture could pass for noise.
SHADING_PX: Final = 31
CORNER_SHARE: Final = 0.012
NOISE_ROWS, NOISE_RUN_PX = 12, 32
# Immerkaer's kernel, which cancels edges. It is scaled so that its mean magnitude is the noise's deviation.
_NOISE_KERNEL: Final = (np.outer((1, -2, 1), (1, -2, 1)) * math.sqrt(math.pi / 2) / 6).astype(np.float32)
# The offset keeps the ratios between nearly black channels small.
_LOG_LEVELS: Final = np.log(np.arange(256, dtype=np.float32) + 10)
_NO_DATA: Final = np.array(NO_DATA_BGR, np.uint8)


class ImageQuality(TypedDict):
    """The exposure, sharpness, cover, colour cast and noise of an image."""

    brightness: float  # mean grey level, 0 to 255
    blown_share: float  # of pixels that are white
    subject_level: float  # median grey level of the other pixels
    contrast: float  # grey levels, without the noise
    sharpness: float  # 0 to 1, in the most blurred direction
    covered_share: float  # of regions that are blank, and are not sky
    colour_cast: float  # the log of a ratio between channels; about 0 for grey, and less for green
    noise: float  # standard deviation, in grey levels


def measure_quality(image: NDArray[np.uint8], scale: float | None = None) -> ImageQuality:
    """Measures a BGR picture, leaving out any part that was transparent.

    `scale` is the finest at which the detector looks, since blur and noise matter only as far as it sees
    them. The default is one pass at 640 px, as for a live frame.
    """
    # Reading a large frame's pixels is most of the cost, and live frames cannot spare the time.
    quick = scale is None and max(image.shape[:2]) >= 4 * blur.LONG_SIDE_PX
    scale = scale or 2 * blur.LONG_SIDE_PX / max(image.shape[:2])
    image, samples, has_data = _sample(image)
    shrink = blur.LONG_SIDE_PX / max(image.shape[:2])
    grey = _shrunk_grey(image, shrink, quick)
    # A small picture's noise is smoothed when it is enlarged for the detector.
    source = cv2.resize(image, (2 * grey.shape[1], 2 * grey.shape[0])) if shrink > 0.5 else image
    source_noise, source_px = _noise(source), max(source.shape[:2])
    detail = _cell_detail(grey, samples.shape[1] // CELL_SAMPLES, samples.shape[0] // CELL_SAMPLES)
    contrast, sharpness = blur.contrast_and_sharpness(grey)
    levels = cv2.cvtColor(samples, cv2.COLOR_BGR2GRAY)
    shown = levels[has_data]
    unblown = shown[shown < BLOWN_LEVEL]
    # Noise looks like detail. Bilinear shrinking keeps much of it, however large the picture.
    noise_kept = max(2 * blur.LONG_SIDE_PX / source_px, 1 if quick else 0.7)
    blank_detail = math.hypot(BLANK_DETAIL, 1.3 * source_noise * noise_kept)
    return ImageQuality(
        brightness=round(cv2.mean(grey)[0] if has_data.all() else float(shown.mean()), 1),
        blown_share=round(1 - unblown.size / shown.size, 3),
        subject_level=_quantile(unblown, 0.5) if unblown.size else 255.0,
        contrast=round(contrast, 2),
        sharpness=round(min(sharpness, blur.close_sharpness(image, grey, detail, scale)), 3),
        covered_share=round(_covered_share(detail < blank_detail, samples, has_data), 3),
        colour_cast=round(
            _colour_cast(samples, has_data & (levels > BLACK_LEVEL) & (levels < WHITE_SKY_LEVEL)), 3
        ),
        noise=round(source_noise * min(scale, 1), 1),  # Shrinking averages it away.
    )


def allow_for_near_fruit(quality: ImageQuality, image: NDArray[np.uint8], found: Detections) -> ImageQuality:
    """Measures blur and cover again at the scale of the largest fruit, if one was found close up.

    From there a husk or a leaf is wide and smooth, and what lies behind is out of focus. Blur then matters
    only in proportion to the fruit, and the fruit itself covers nothing.
    """
    size_px, long_px = image.shape[1::-1], max(image.shape[:2])
    # Something over the lens may be boxed as a huge fruit, but it reaches into a corner of the picture.
    gaps_px = np.minimum(found.boxes[:, :2], size_px - found.boxes[:, 2:])
    boxes = found.boxes[(found.scores >= NEAR_SCORE) & (gaps_px.max(axis=1) > CORNER_SHARE * long_px)]
    fruit_px = float((boxes[:, 2:] - boxes[:, :2]).max(initial=0))
    if fruit_px < NEAR_SHARE * long_px:
        return quality
    small = cv2.resize(
        _shrunk_grey(image, blur.LONG_SIDE_PX / long_px, quick=True),
        [max(round(side * NEAR_FRUIT_PX / fruit_px), MIN_SIDE_PX) for side in size_px],
        interpolation=cv2.INTER_AREA,
    )
    # A sphere's broad shading would count as blur, so it is taken away.
    unshaded = cv2.subtract(small, cv2.blur(small, (SHADING_PX, SHADING_PX)), dtype=cv2.CV_32F)
    sharpness = min(blur.contrast_and_sharpness(unshaded)[1], MAX_NEAR_SHARPNESS)

    _, samples, has_data = _sample(image, crop=False)
    cells = samples.shape[1] // CELL_SAMPLES, samples.shape[0] // CELL_SAMPLES
    edges = np.abs(cv2.Laplacian(cv2.resize(small, None, fx=0.5, fy=0.5), cv2.CV_32F))
    blank = cv2.resize(edges, cells, interpolation=cv2.INTER_AREA) < BLANK_DETAIL
    for left, top, right, bottom in np.rint(boxes * (cells * 2) / (size_px * 2)).astype(int):
        blank[top:bottom, left:right] = False
    near = quality.copy()
    near["sharpness"] = max(quality["sharpness"], round(sharpness, 3))
    near["covered_share"] = min(quality["covered_share"], round(_covered_share(blank, samples, has_data), 3))
    return near


def _shrunk_grey(image: Pixels, shrink: float, quick: bool) -> Pixels:
    """Returns the picture in grey. Each pixel averages 16 of a large picture's, or 4 if `quick`."""
    height, width = (max(round(side * shrink), MIN_SIDE_PX) for side in image.shape[:2])
    step = round(1 / shrink) // 2 * 2
    if quick and 0 < step <= min(image.shape[:2]):
        # At an even step each sample falls midway between four pixels. At an odd one it would be one pixel.
        rows, columns = image.shape[0] // step, image.shape[1] // step
        sampled = cv2.resize(image[: rows * step, : columns * step], (columns, rows))
        return cv2.resize(cv2.cvtColor(sampled, cv2.COLOR_BGR2GRAY), (width, height))
    doubled = image if shrink == 0.5 else cv2.resize(image, (2 * width, 2 * height))
    return cv2.resize(
        cv2.cvtColor(doubled, cv2.COLOR_BGR2GRAY), (width, height), interpolation=cv2.INTER_AREA
    )


def _sample(image: Pixels, crop: bool = True) -> tuple[Pixels, Pixels, NDArray[np.bool_]]:
    """Crops off transparent margins. Returns the rest, a grid of its pixels, and which of those are real."""
    height, width = image.shape[:2]
    rows, columns = (
        CELL_SAMPLES * max(round(CELLS * side / max(height, width)), 1) for side in (height, width)
    )
    samples = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_NEAREST)
    has_data = cv2.inRange(samples, _NO_DATA, _NO_DATA) == 0
    if not has_data.any():
        return image, samples, ~has_data
    if crop and not has_data.all():
        x, y, across, down = cv2.boundingRect(has_data.view(np.uint8))
        top, left = y * height // rows, x * width // columns
        bottom, right = math.ceil((y + down) * height / rows), math.ceil((x + across) * width / columns)
        return _sample(image[top:bottom, left:right], crop=False)
    return image, samples, has_data


def _cell_detail(grey: Pixels, columns: int, rows: int) -> Pixels:
    """Returns each cell's mean absolute Laplacian, at half size so that little of it is noise."""
    halved = cv2.resize(grey, (10 * columns, 10 * rows))
    edges = np.abs(cv2.Laplacian(halved, cv2.CV_32F))
    return cv2.resize(edges, (columns, rows), interpolation=cv2.INTER_AREA)


def _covered_share(blank: NDArray[np.bool_], samples: Pixels, has_data: NDArray[np.bool_]) -> float:
    """Returns the share of cells that are blank and have not the colour of sky."""
    if not blank.any():
        return 0.0
    colours = cv2.resize(samples, blank.shape[::-1], interpolation=cv2.INTER_AREA)
    blue, green, red = cv2.split(colours)
    blue_sky = (blue > BLUE_SKY_LEVEL) & (blue > green) & (blue > 1.15 * red)
    sky = blue_sky | (cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY) > WHITE_SKY_LEVEL)
    real = has_data[CELL_SAMPLES // 2 :: CELL_SAMPLES, CELL_SAMPLES // 2 :: CELL_SAMPLES]
    return int(np.count_nonzero(blank & real & ~sky)) / max(int(np.count_nonzero(real)), 1)


def _colour_cast(samples: Pixels, mid_tones: NDArray[np.bool_]) -> float:
    """Returns how blue, pink or orange even the greenest third of the mid-tones is.

    Leaves, bark and stones have no more blue than red, and no more of either than green.
    """
    if np.count_nonzero(mid_tones) < 0.1 * mid_tones.size:
        return 0.0
    blue, green, red = cv2.split(cv2.LUT(samples, _LOG_LEVELS))
    return _quantile(np.maximum(blue - np.minimum(red, green), red - green)[mid_tones], 1 / 3)


def _noise(image: Pixels) -> float:
    """Returns the noise in the smoothest tenth of some runs of pixels. Texture adds to the rest."""
    if len(image) < 3 or image.shape[1] < NOISE_RUN_PX:
        return 0.0
    rows = np.add.outer(np.arange(NOISE_ROWS) * (len(image) - 3) // (NOISE_ROWS - 1), (0, 1, 2)).ravel()
    runs = image.shape[1] // NOISE_RUN_PX
    grey = cv2.cvtColor(image[rows, : runs * NOISE_RUN_PX], cv2.COLOR_BGR2GRAY)
    residue = np.abs(cv2.filter2D(grey, cv2.CV_32F, _NOISE_KERNEL)[1::3])
    noise, level = (
        cv2.resize(each, (runs, NOISE_ROWS), interpolation=cv2.INTER_AREA) for each in (residue, grey[1::3])
    )
    unclipped = noise[level < BLOWN_LEVEL - 15]
    return _quantile(unclipped, 0.1) if unclipped.size else 0.0


def _quantile(values: Pixels, share: float) -> float:
    """Does the work of `np.quantile` on a flat array, without interpolating and several times sooner."""
    rank = int(share * values.size)
    return float(np.partition(values, rank)[rank])
