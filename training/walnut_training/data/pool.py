"""The training images. All that fit are decoded once and kept on the device; the rest stream from disk."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from walnut_edge.images import read_header, read_image
from walnut_training.data.example import Example

MEMORY_SHARE = 0.5  # The rest is for the network.


class Pool:
    """Only the pixels are on the device, so choosing crops never waits for it.

    Photographs are scaled as the detector will scale them: to `input_px` on their longer side.
    """

    def __init__(
        self,
        photographs: Sequence[Example],
        scenes: Sequence[Example],
        input_px: int,
        device: torch.device,
        memory_gb: float | None = None,
    ) -> None:
        examples = [*photographs, *scenes]
        self.device = device
        self.photographs = len(photographs)  # The first images are photographs, and the rest are rendered.
        self._paths = [example.path for example in examples]
        sides = np.array([read_header(path)[:2] for path in self._paths], float)
        sides[: self.photographs] *= input_px / sides[: self.photographs].max(1, keepdims=True)
        self.sides = torch.tensor(sides.round().clip(1)).float()  # (I, 2) width and height
        boxes = [
            torch.tensor(np.column_stack([example.boxes * np.tile(side, 2), example.class_ids])).float()
            for example, side in zip(examples, self.sides.long().tolist(), strict=True)
        ]
        self.counts = torch.tensor([len(rows) for rows in boxes])  # (I,) boxes
        self.boxes = pad_sequence(boxes, True)  # (I, M, 5) x1, y1, x2, y2 in pixels, and class; then zeros

        budget = _memory_bytes(device) * MEMORY_SHARE if memory_gb is None else memory_gb * 1e9
        self.resident = int((3 * self.sides.double().prod(1).cumsum(0) <= budget).sum())
        self._workers = ThreadPoolExecutor(torch.get_num_threads(), "decode")
        self._images = list(self._workers.map(self._load, range(self.resident)))

    def __len__(self) -> int:
        return len(self._paths)

    def images(self, indices: Iterable[int]) -> dict[int, Tensor]:
        """(1, 3, H, W) uint8 BGR, channels last."""
        wanted = set(indices)
        on_disk = [index for index in wanted if index >= self.resident]
        loaded = dict(zip(on_disk, self._workers.map(self._load, on_disk), strict=True))
        return loaded | {index: self._images[index] for index in wanted if index < self.resident}

    def _load(self, index: int) -> Tensor:
        image, size = read_image(self._paths[index]), self.sides[index].long().tolist()
        way = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
        return (
            torch.from_numpy(cv2.resize(image, size, interpolation=way))
            .to(self.device)[None]
            .permute(0, 3, 1, 2)
        )


def _memory_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun's, on this host
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / processes
