"""Pseudo-labels: a frozen teacher marks the fruit that the labellers left out. Each picture is done once."""

import io
import os
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from walnut_edge.common.files import write_whole
from walnut_edge.common.progress import with_progress
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.merge import merge_scales
from walnut_edge.detect.overlap import areas, shared_areas
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import read_header, read_image
from walnut_training.data.example import Example
from walnut_training.data.pool import PhotographSet
from walnut_training.export.onnx_file import model_info
from walnut_training.nets.weights import Model
from walnut_training.train.precision import AutocastForward

MIN_SCORE = 0.25  # Below this, the teacher's boxes are mostly leaves, which are best taught as background.
CONFIDENCE_SCALE = 0.7  # The teacher's scores are scaled by this, so that people's labels rank first.
LABELLED_SHARE = 0.5  # A box and a label are one fruit if they share this much of the smaller's area.
TILE_PX = 384  # The cost of attention grows with the square of a tile's area.
TYPICAL_FRUIT_PX = 90  # The teacher is slow, so a set is shrunk until its median fruit is no larger.


class TorchRuntime:
    """Lets the device's detector run a network that has no ONNX file."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._forward, self._device = AutocastForward(model.network.fused(), device), device

    @torch.no_grad()
    def run(self, image: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        (logits, offsets), _ = self._forward(
            torch.tensor(image, device=self._device).permute(0, 3, 1, 2) / 255
        )
        return logits.cpu().numpy(), offsets.cpu().numpy()


def torch_detector(model: Model, name: str, device: torch.device) -> RuntimeDetector:
    info = model_info(model, name, "fp32")
    info = info.model_copy(update={"input_px": min(info.input_px, TILE_PX)})
    return RuntimeDetector(TorchRuntime(model, device), info)


def missing_labels(teacher: RuntimeDetector, photographs: PhotographSet, cache: Path) -> list[Tensor]:
    """Returns each picture's unlabelled fruit as (N, 6): corners as fractions, class and confidence.

    `cache` keeps this teacher's boxes. A set with no label at all is known to have no fruit.
    """
    examples = photographs.examples
    if not photographs.settings.fill_labels or not any(len(example.boxes) for example in examples):
        return [torch.zeros(0, 6) for _ in examples]
    sizes_px = np.concatenate([_fruit_sizes_px(example) for example in examples])
    scale = round(min(TYPICAL_FRUIT_PX / float(np.median(sizes_px)), 1), 2)
    cache.mkdir(parents=True, exist_ok=True)
    return [
        torch.from_numpy(_unlabelled(_teacher_boxes(teacher, example.path, scale, cache), example.boxes))
        for example in with_progress(examples, "labelling", "picture")
    ]


def _fruit_sizes_px(example: Example) -> NDArray[np.float32]:
    sides: NDArray[np.float32] = (example.boxes[:, 2:] - example.boxes[:, :2]) * read_header(example.path)[:2]
    return np.asarray(sides.max(axis=1))


def _teacher_boxes(teacher: RuntimeDetector, path: Path, scale: float, cache: Path) -> NDArray[np.float32]:
    file = cache / f"{sha256(path.read_bytes() + os.fsencode(str(scale))).hexdigest()[:24]}.npy"
    if not file.exists():
        image = read_image(path)
        found = merge_scales(Scanner(teacher).pyramid(image, scale), teacher.info.fruit_px)
        rows = np.column_stack([found.boxes / np.tile(image.shape[1::-1], 2), found.class_ids, found.scores])
        np.save(saved := io.BytesIO(), rows.astype(np.float32))
        write_whole(file, saved.getvalue())
    boxes: NDArray[np.float32] = np.load(file)
    return boxes


def _unlabelled(rows: NDArray[np.float32], labels: NDArray[np.float32]) -> NDArray[np.float32]:
    boxes = rows[:, None, :4]
    labelled = shared_areas(boxes, labels) > LABELLED_SHARE * np.minimum(areas(boxes), areas(labels))
    added = rows[(rows[:, 5] >= MIN_SCORE) & ~labelled.any(axis=1)]
    added[:, 5] *= CONFIDENCE_SCALE
    return added
