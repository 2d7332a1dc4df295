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
    blur_px: tuple[float, float] = (0.55, 0.55)  # unequal when the camera moves
    noise: float = 1.5  # in grey levels
    sharpening: float = 0.4
    sharpening_px: float = 1.0
    jpeg_quality: int | None = None

    @classmethod
    def random(cls, rng: np.random.Generator, nut_px: float) -> "Camera":
        # The blur is bounded by the nuts' size, so that a labelled nut can still be made out.
        blur_px = log_uniform(rng, 0.25, min(0.2 + 0.08 * nut_px, 1.8))
        warmth, tint = rng.normal(0, [0.08, 0.03])
        return cls(
            mean_level=log_uniform(rng, 0.08, 0.28),
            white_balance=(float(np.exp(-warmth)), float(np.exp(tint)), float(np.exp(0.6 * warmth))),
            contrast=rng.uniform(0.95, 1.35),
            shadow_lift=max(rng.uniform(-0.3, 0.45), 0),
            haze=0.08 * rng.random() ** 3,
            saturation=rng.uniform(0.75, 1.15),
            blur_px=(blur_px * rng.uniform(0.8, 1.25), blur_px * rng.uniform(0.8, 1.25)),
            noise=log_uniform(rng, 0.7, 5),
            sharpening=max(rng.uniform(-0.3, 1.6), 0),
            sharpening_px=rng.uniform(0.7, 1.6),
            jpeg_quality=int(rng.integers(55, 97)) if rng.random() < 0.85 else None,
        )

    def photograph(self, rng: np.random.Generator, radiance: Array) -> Array:
        """uint8 BGR from (H, W, 3) linear light."""
        metered = float(np.minimum(radiance[::4, ::4, 1], 1.5).mean()) + 1e-4
        # In place where possible: the demo renders a large picture on a small computer.
        image: Array = cv2.transform(radiance, np.diag(self.white_balance) / metered)  # the mean is now 1
        np.clip(image, 1e-4, 16, out=image)
        cv2.GaussianBlur(image, (0, 0), self.blur_px[0], image, self.blur_px[1])
        if self.shadow_lift:
            surround = cv2.blur(image[..., 1], (31, 31))
            image *= cv2.merge([(surround + 0.05) ** -self.shadow_lift] * 3)
        image **= self.contrast
        image *= 1.1 * self.mean_level
        np.tanh(image, out=image)  # the sensor's soft shoulder
        image **= 1 / GAMMA
        grey = np.tile([0.114, 0.587, 0.299], (3, 1))
        mix = (1 - self.haze) * (grey + self.saturation * (np.eye(3) - grey))
        cv2.transform(image, 255 * np.column_stack([mix, [self.haze] * 3]), image)
        image += cv2.merge([self.noise * rng.standard_normal(image.shape[:2], dtype=np.float32)] * 3)
        soft = cv2.GaussianBlur(image, (7, 7), self.sharpening_px)
        picture = cv2.addWeighted(image, 1 + self.sharpening, soft, -self.sharpening, 0, dtype=cv2.CV_8U)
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
