"""Seeded ways to spoil a photograph, each from harmless to hopeless. Sizes suit a long side of 960 px."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from walnut_edge.images import decode_image

Picture = NDArray[Any]  # 8-bit BGR
LONG_SIDE_PX = 960


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def add_noise(image: Picture, rng: Generator, levels: float, channels: int = 1) -> Picture:
    noise = rng.standard_normal((*image.shape[:2], channels), np.float32) * np.float32(levels)
    return (image + (noise + np.float32(0.5))).clip(0, 255).astype(np.uint8)


def defocus(image: Picture, rng: Generator) -> Picture:
    """A Gaussian of 1 to 16 px. A sensor's noise comes after its lens, so it is not blurred."""
    return add_noise(cv2.GaussianBlur(image, (0, 0), log_uniform(rng, 1, 16)), rng, 2)


def motion(image: Picture, rng: Generator) -> Picture:
    """A straight smear of 5 to 100 px, in any direction."""
    radius, angle = round(log_uniform(rng, 5, 100) / 2), rng.uniform(0, math.pi)
    dx, dy = round(radius * math.cos(angle)), round(radius * math.sin(angle))
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    cv2.line(kernel, (radius - dx, radius - dy), (radius + dx, radius + dy), 1)
    return add_noise(cv2.filter2D(image, -1, kernel / kernel.sum()), rng, 2)


def colour_cast(image: Picture, rng: Generator) -> Picture:
    """A wrong white balance of any hue, in which one channel gains 10 to 80%."""
    hue = rng.uniform(0, 2 * math.pi)
    gains = rng.uniform(1.1, 1.8) ** np.cos(hue + np.arange(3) * 2 * math.pi / 3)
    return cv2.transform(image, np.diag(gains))


def cover(image: Picture, rng: Generator) -> Picture:
    """Something out of focus, dark or of any colour, hides 10 to 90% of the picture from one side."""
    height, width = image.shape[:2]
    angle = rng.uniform(0, 2 * math.pi)
    depth_px = np.add.outer(np.arange(height) * math.sin(angle), np.arange(width) * math.cos(angle))
    inside_px = np.quantile(depth_px[::8, ::8], rng.uniform(0.1, 0.9)) - depth_px
    opacity = (0.5 + inside_px / log_uniform(rng, 4, 100)).clip(0, 1).astype(np.float32)
    colours = rng.uniform(10, 170) * rng.uniform(0.6, 1.2, 3) * rng.uniform(0.8, 1.2, (3, 3, 1))
    thing = cv2.resize(colours.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    return add_noise(cv2.blendLinear(thing, image, opacity, 1 - opacity), rng, 2)


def noise(image: Picture, rng: Generator) -> Picture:
    """Grey or coloured noise of 5 to 100 levels."""
    return add_noise(image, rng, log_uniform(rng, 5, 100), channels=int(rng.choice((1, 3))))


def damage(image: Picture, rng: Generator) -> Picture:
    """Sixteen bytes of the picture's JPEG are overwritten. Raises `ImageError` if the decoder notices."""
    data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    start = rng.integers(1000, len(data) - 1000)
    data[start : start + 16] = rng.integers(0, 255, 16)
    return decode_image(data.tobytes())


def exposure(image: Picture, rng: Generator) -> Picture:
    """Levels are divided by 2 to 16, or multiplied by 1.3 to 6."""
    gain = 1 / log_uniform(rng, 2, 16) if rng.random() < 0.5 else log_uniform(rng, 1.3, 6)
    return add_noise(image * np.float32(gain), rng, 2)


SPOILS: dict[str, Callable[[Picture, Generator], Picture]] = {
    spoil.__name__.replace("_", " "): spoil
    for spoil in (defocus, motion, colour_cast, cover, noise, damage, exposure)
}
