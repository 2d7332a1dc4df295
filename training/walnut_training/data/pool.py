"""Every training image, decoded once and kept on the training device, so that no step waits for a loader."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from walnut_edge.errors import WalnutError
from walnut_edge.images import read_image
from walnut_training.data.labels import Example


@dataclass(frozen=True)
class Pool:
    """Only the pixels are on the device, so choosing crops never waits for it."""

    images: tuple[Tensor, ...]  # (1, 3, H, W) uint8 BGR, channels last
    sides: Tensor  # (I, 2) width and height
    boxes: Tensor  # (I, M, 5) x1, y1, x2, y2 in pixels, and class; padded with zeros
    counts: Tensor  # (I,) boxes
    photographs: int  # The first images are photographs, and the rest are rendered.

    @property
    def device(self) -> torch.device:
        return self.images[0].device


def load_pool(
    photographs: Sequence[Example], scenes: Sequence[Example], input_px: int, device: torch.device
) -> Pool:
    """Photographs are scaled as the detector will scale them: to `input_px` on their longer side."""
    examples = [*photographs, *scenes]
    _check_memory(len(examples), input_px, device)

    def load(index: int) -> Tensor:
        image = read_image(examples[index].path)
        scale = input_px / max(image.shape[:2]) if index < len(photographs) else 1
        size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
        scaled = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
        return torch.from_numpy(scaled).to(device)[None].permute(0, 3, 1, 2)

    with ThreadPoolExecutor(torch.get_num_threads()) as workers:
        images = tuple(workers.map(load, range(len(examples))))
    sides = [(image.shape[3], image.shape[2]) for image in images]
    boxes = [
        torch.tensor(np.column_stack([example.boxes * np.tile(side, 2), example.class_ids])).float()
        for example, side in zip(examples, sides, strict=True)
    ]
    counts = torch.tensor([len(rows) for rows in boxes])
    return Pool(images, torch.tensor(sides).float(), pad_sequence(boxes, True), counts, len(photographs))


def _check_memory(images: int, input_px: int, device: torch.device) -> None:
    needed = images * 3 * input_px**2
    if device.type == "cuda":
        memory = torch.cuda.mem_get_info(device)[0]
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > 0.7 * memory:
        raise WalnutError(
            f"{images} training images need up to {needed / 1e9:.0f} GB, over 70% of the "
            f"{memory / 1e9:.0f} GB on the {device.type}: train on fewer"
        )
