"""From light to a photograph: exposure, lens, sensor and codec, applied to nuts and leaves alike."""

from dataclasses import dataclass

import cv2
import numpy as np

from walnut_edge.canopy.parts import Array
from walnut_edge.canopy.texture import GAMMA, log_uniform


@dataclass(frozen=True)
class Camera:
    """The defaults are a good camera, well exposed."""

    mean_level: float = 0.16  # where auto-exposure puts the picture, in linear light
    white_balance: tuple[float, float, float] = (1.0, 1.0, 1.0)
    contrast: float = 1.05
    haze: float = 0.0
    saturation: float = 1.0
    blur_px: tuple[float, float] = (0.5, 0.5)  # unequal when the camera moves
    noise: float = 1.5  # in grey levels
    sharpening: float = 0.4
    sharpening_px: float = 1.0
    jpeg_quality: int | None = None

    @classmethod
    def random(cls, rng: np.random.Generator, nut_px: float) -> "Camera":
        # The blur is bounded by the nuts' size, so that a labelled nut can still be made out.
        blur_px = log_uniform(rng, 0.3, min(0.3 + 0.08 * nut_px, 2.0))
        warmth, tint = rng.normal(0, [0.1, 0.04])
        return cls(
            mean_level=log_uniform(rng, 0.075, 0.3),
            white_balance=(float(np.exp(-warmth)), float(np.exp(tint)), float(np.exp(0.6 * warmth))),
            contrast=rng.uniform(0.9, 1.3),
            haze=0.08 * rng.random() ** 3,
            saturation=rng.uniform(0.75, 1.2),
            blur_px=(blur_px * rng.uniform(0.8, 1.25), blur_px * rng.uniform(0.8, 1.25)),
            noise=log_uniform(rng, 0.7, 6),
            sharpening=max(rng.uniform(-0.4, 1.4), 0),
            sharpening_px=rng.uniform(0.7, 1.6),
            jpeg_quality=int(rng.integers(45, 96)) if rng.random() < 0.85 else None,
        )

    def photograph(self, rng: np.random.Generator, radiance: Array) -> Array:
        """uint8 BGR from (H, W, 3) linear light."""
        metered = float(np.minimum(radiance[::4, ::4, 1], 1.5).mean()) + 1e-4
        exposed = cv2.transform(radiance, np.diag(self.white_balance) * self.mean_level / metered)
        exposed = cv2.GaussianBlur(np.clip(exposed, 1e-5, 3), (0, 0), self.blur_px[0], sigmaY=self.blur_px[1])
        # Contrast pivots on the mean level; tanh is the sensor's soft shoulder.
        curved = np.tanh(exposed**self.contrast * (1.1 * self.mean_level ** (1 - self.contrast)))
        image = curved ** (1 / GAMMA) * (255 * (1 - self.haze)) + 255 * self.haze
        grey = np.tile([0.114, 0.587, 0.299], (3, 1))
        image = cv2.transform(image, grey + self.saturation * (np.eye(3) - grey))
        image += cv2.merge([self.noise * rng.standard_normal(image.shape[:2], dtype=np.float32)] * 3)
        soft = cv2.GaussianBlur(image, (0, 0), self.sharpening_px)
        image = cv2.addWeighted(image, 1 + self.sharpening, soft, -self.sharpening, 0.5)
        picture: Array = np.clip(image, 0, 255).astype(np.uint8)
        if self.jpeg_quality is None:
            return picture
        _, encoded = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def defocus(radiance: Array, depth: Array, blur_px: float) -> Array:
    """Blur what lies well behind the nuts, as a lens focused close does."""
    size = (int(blur_px) * 2 + 1,) * 2
    far = cv2.blur(np.clip((depth - 3.5) / 4, 0, 1), (3, 3))
    # Weighting by `far` keeps near things from bleeding into the background.
    blurred = cv2.blur(radiance * far[..., None], size) / (cv2.blur(far, size)[..., None] + 1e-4)
    return cv2.blendLinear(blurred, radiance, far, 1 - far)
