"""From light to a photograph: exposure, lens, sensor and codec, applied to nuts and leaves alike."""

from dataclasses import dataclass

import cv2
import numpy as np

from walnut_edge.synthetic.parts import Array
from walnut_edge.synthetic.texture import GAMMA, log_uniform


@dataclass(frozen=True)
class Camera:
    """The defaults are a good camera, well exposed."""

    mean_level: float = 0.18  # where auto-exposure puts the picture, in linear light
    white_balance: tuple[float, float, float] = (1.0, 1.0, 1.0)
    contrast: float = 1.05
    shadow_lift: float = 0.0  # local tone mapping, as drones and phones apply
    haze: float = 0.0
    saturation: float = 1.0
    blur_px: tuple[float, float] = (0.55, 0.55)  # across and down
    noise: float = 1.5  # in grey levels
    sharpening: float = 0.4
    sharpening_px: float = 1.0
    jpeg_quality: int | None = None
    highlight_metering: float = 0.0  # 1 exposes for the sunlit leaves, which leaves the shade black
    white_level: float = 1.0  # below 1, highlights flatten out before they reach white
    black_level: float = 0.0  # the share of the grey scale that is crushed to black
    motion_px: complex = 0  # how far the picture moves during the exposure
    denoising: float = 0.0  # differences of fewer grey levels than this are smoothed away

    @classmethod
    def random(cls, rng: np.random.Generator, nut_px: float) -> "Camera":
        # The blur is bounded by the nuts' size, so that a labelled nut can still be made out.
        blur_px = log_uniform(rng, 0.25, min(0.3 + 0.08 * nut_px, 1.8))
        warmth, tint = rng.normal(0, [0.08, 0.03]) * (3 if rng.random() < 0.15 else 1)  # a colour cast
        dim, moving = rng.random() < 0.1, rng.random() < 0.15
        return cls(
            mean_level=log_uniform(rng, 0.025, 0.08) if dim else log_uniform(rng, 0.08, 0.36),
            white_balance=(float(np.exp(-warmth)), float(np.exp(tint)), float(np.exp(0.6 * warmth))),
            contrast=rng.uniform(0.9, 1.5),
            shadow_lift=max(rng.uniform(-0.3, 0.45), 0),
            haze=0.08 * rng.random() ** 3,
            saturation=rng.uniform(0.7, 1.25),
            blur_px=(blur_px * rng.uniform(0.8, 1.25), blur_px * rng.uniform(0.8, 1.25)),
            noise=log_uniform(rng, 0.7, 5) * (1.5 if dim else 1),
            sharpening=max(rng.uniform(-0.3, 1.6), 0),
            sharpening_px=rng.uniform(0.7, 1.6),
            jpeg_quality=int(rng.integers(55, 97)) if rng.random() < 0.85 else None,
            highlight_metering=rng.random(),
            white_level=min(rng.uniform(0.35, 1.3), 1),
            black_level=max(rng.uniform(-0.08, 0.1), 0),
            motion_px=moving * rng.uniform(0.1, 0.4) * nut_px * np.exp(1j * rng.uniform(0, np.pi)),
            denoising=max(rng.uniform(-30, 40), 0),
        )

    def photograph(self, rng: np.random.Generator, radiance: Array) -> Array:
        """Turns (H, W, 3) linear light into a uint8 BGR picture."""
        green = radiance[::4, ::4, 1]
        average, bright = float(np.minimum(green, 1.5).mean()), 0.5 * float(np.quantile(green, 0.85))
        metered = average + self.highlight_metering * max(bright - average, 0) + 1e-4
        # In place where possible: the demo renders a large picture on a small computer.
        image: Array = cv2.transform(radiance, np.diag(self.white_balance) / metered)  # the mean is now 1
        np.clip(image, 1e-4, 16, out=image)
        cv2.GaussianBlur(image, (0, 0), self.blur_px[0], image, self.blur_px[1])
        if self.motion_px:
            cv2.filter2D(image, -1, _motion_kernel(self.motion_px), image)
            np.maximum(image, 1e-4, out=image)  # A large kernel is applied by FFT, which can undershoot.
        if self.shadow_lift:
            surround = cv2.blur(image[..., 1], (31, 31))
            image *= cv2.merge([(surround + 0.05) ** -self.shadow_lift] * 3)
        image **= self.contrast
        if self.white_level < 1:  # Compressing brightness alone keeps the colour of what is sunlit.
            level = image[..., 1] * (1.1 * self.mean_level / self.white_level)
            image *= cv2.merge([np.tanh(level) / level] * 3)
        image *= 1.1 * self.mean_level
        np.tanh(image, out=image)  # the sensor's soft shoulder
        image **= 1 / GAMMA
        grey = np.tile([0.114, 0.587, 0.299], (3, 1))
        mix = (1 - self.haze) * (grey + self.saturation * (np.eye(3) - grey))
        levels = np.column_stack([mix, [self.haze - self.black_level] * 3]) / (1 - self.black_level)
        cv2.transform(image, 255 * levels, image)
        image += cv2.merge([self.noise * rng.standard_normal(image.shape[:2], dtype=np.float32)] * 3)
        soft = cv2.GaussianBlur(image, (7, 7), self.sharpening_px)
        picture = cv2.addWeighted(image, 1 + self.sharpening, soft, -self.sharpening, 0, dtype=cv2.CV_8U)
        if self.denoising:
            picture = cv2.bilateralFilter(picture, 5, self.denoising, 2)
        if self.jpeg_quality is None:
            return picture
        _, encoded = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _motion_kernel(motion_px: complex) -> Array:
    """A streak through the kernel's centre, whose weights sum to 1."""
    reach = int(abs(motion_px) / 2) + 1
    path = np.linspace(-0.5, 0.5, 8 * reach) * motion_px
    edges = np.arange(-reach, reach + 2) - 0.5
    streak: Array = np.histogram2d(path.imag, path.real, (edges, edges))[0] / len(path)
    return streak


def defocus(radiance: Array, depth: Array, blur_px: float) -> Array:
    """Blur what lies well behind the nuts, as a lens focused close does."""
    size = (int(blur_px) * 2 + 1,) * 2
    far = cv2.blur(np.clip((depth - 3.5) / 4, 0, 1), (3, 3))
    # Weighting by `far` keeps near things from bleeding into the background.
    blurred = cv2.blur(radiance * far[..., None], size) / (cv2.blur(far, size)[..., None] + 1e-4)
    return cv2.blendLinear(blurred, radiance, far, 1 - far)
