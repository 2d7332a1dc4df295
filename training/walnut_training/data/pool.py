"""The training images. All that fit are decoded once and kept in memory; the rest stream from disk."""

import copy
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from walnut_edge.images import read_header, read_image
from walnut_training.data.example import Example
from walnut_training.data.seeded_random import SeededRandom
from walnut_training.recipes.recipe import Augmentation, SetSettings

MEMORY_SHARE = 0.5  # The rest is for the network.
MAX_SIDE_IN_INPUTS = 3  # A photograph keeps its resolution up to this many times the model's input.
SCENE_SCALE = 1.15  # Scenes are more often enlarged than shrunk, as the detector enlarges tiny nuts.
THUMBNAIL_STEP = 4  # A thumbnail's pixel is this many of its picture's, each way.


@dataclass(frozen=True)
class PhotographSet:
    examples: Sequence[Example]
    settings: SetSettings = SetSettings()  # noqa: RUF009 (it is frozen)


class Pixels(NamedTuple):
    """A decoded picture at two sizes. Both are (1, 3, H, W) uint8 BGR, channels last."""

    full: Tensor
    thumbnail: Tensor  # Shrinking this is much cheaper.


class Pool:
    """The photographs of every set, then the rendered scenes, with their labels.

    All of it is in the host's memory, where crops are cut. `device` is where they are sent.
    """

    def __init__(
        self,
        sets: Sequence[PhotographSet],
        scenes: Sequence[Example],
        input_px: int,
        device: torch.device,
        memory_gb: float | None = None,
    ) -> None:
        self.sets, self.device = sets, device
        self.photographs = sum(len(each.examples) for each in sets)
        groups = [*sets, PhotographSet(scenes)]
        self._group_sizes = torch.tensor([len(group.examples) for group in groups])
        self._paths = [example.path for group in groups for example in group.examples]

        sides = np.array([read_header(path)[:2] for path in self._paths], float)
        shrinks = np.minimum(MAX_SIDE_IN_INPUTS * input_px / sides.max(1), 1)
        self.sides = torch.tensor(
            (sides * shrinks[:, None]).round().clip(1)
        ).float()  # (I, 2) width and height
        # A live frame is scaled to `input_px`, so that is the scale that `augment.zoom` varies around.
        min_scales = [example.min_scale for group in groups for example in group.examples] / shrinks
        self.usual_scales = (input_px / self.sides.amax(1)).maximum(torch.tensor(min_scales).float())  # (I,)
        self.usual_scales[self.photographs :] = SCENE_SCALE

        self._own_labels = [
            _label_rows(example, group.settings.box_scale) for group in groups for example in group.examples
        ]
        self.counts = torch.tensor(
            [len(rows) for rows in self._own_labels]
        )  # (I,) not counting teacher labels
        self.labels = self._in_pixels(self._own_labels)  # (I, M, 6) x1, y1, x2, y2, class, confidence

        budget = _memory_bytes() * MEMORY_SHARE if memory_gb is None else memory_gb * 1e9
        sizes = 3 * (1 + THUMBNAIL_STEP**-2) * self.sides.double().prod(1)
        self.resident = int((sizes.cumsum(0) <= budget).sum())
        self._images = self._decode(range(self.resident))

    def __len__(self) -> int:
        return len(self._paths)

    def with_teacher_labels(self, extra: Sequence[Tensor]) -> Self:
        """Returns a pool with the same pixels, and these (N, 6) labels added to each photograph's own."""
        photographs, scenes = self._own_labels[: self.photographs], self._own_labels[self.photographs :]
        pool = copy.copy(self)
        pool.labels = self._in_pixels([*map(torch.cat, zip(photographs, extra, strict=True)), *scenes])
        return pool

    def sample(
        self, settings: Augmentation, crops: int, pictures: int, random: SeededRandom
    ) -> tuple[Tensor, Tensor]:
        """Draws a set for each crop, and pictures from that set.

        Returns the pictures' indices (crops, pictures), and the set's `rescale` share (crops, 1).
        """
        rendered = settings.rendered if len(self) > self.photographs else 0
        weights = torch.tensor([each.settings.weight for each in self.sets])
        ends = (weights.cumsum(0) / weights.sum()) * (1 - rendered)
        group = torch.bucketize(random.uniform(0, 1 - 1e-6, crops, 1), ends, right=True)
        first, size = (self._group_sizes.cumsum(0) - self._group_sizes)[group], self._group_sizes[group]
        overrides = [each.settings.rescale for each in self.sets]
        rescale = torch.tensor([settings.rescale if own is None else own for own in overrides] + [0.0])
        return first + (random.uniform(0, 1 - 1e-6, crops, pictures) * size).long(), rescale[group]

    def images(self, indices: Iterable[int]) -> dict[int, Pixels]:
        wanted = set(indices)
        on_disk = [index for index in wanted if index >= self.resident]
        loaded = dict(zip(on_disk, self._decode(on_disk), strict=True))
        return loaded | {index: self._images[index] for index in wanted if index < self.resident}

    def _in_pixels(self, labels: list[Tensor]) -> Tensor:
        """Stacks the labels in pixels, padded with zeros to at least one row so that indexing never fails."""
        padded = pad_sequence([*labels, torch.zeros(1, 6)], batch_first=True)[:-1]
        padded[..., :4] *= self.sides.repeat(1, 2)[:, None]
        return padded

    def _decode(self, indices: Sequence[int]) -> list[Pixels]:
        # The threads are not kept, because a forked loader process would inherit a pool without them.
        with ThreadPoolExecutor(torch.get_num_threads(), "decode") as workers:
            return list(workers.map(self._load, indices))

    def _load(self, index: int) -> Pixels:
        width, height = self.sides[index].long().tolist()
        full = cv2.resize(read_image(self._paths[index]), (width, height), interpolation=cv2.INTER_AREA)
        columns, rows = (max(side // THUMBNAIL_STEP, 1) for side in (width, height))
        whole_steps = full[: rows * THUMBNAIL_STEP, : columns * THUMBNAIL_STEP]
        thumbnail = cv2.resize(whole_steps, (columns, rows), interpolation=cv2.INTER_AREA)
        return Pixels(*(torch.from_numpy(image)[None].permute(0, 3, 1, 2) for image in (full, thumbnail)))


def _label_rows(example: Example, box_scale: float) -> Tensor:
    """Returns (N, 6) corners as fractions, class and confidence, with each box scaled by `box_scale`.

    A side on the picture's edge does not move, because the fruit goes on beyond it.
    """
    boxes = example.boxes
    margins = np.tile(boxes[:, 2:] - boxes[:, :2], 2) * (1 - box_scale) / 2 * (1, 1, -1, -1)
    boxes = np.where((boxes > 1e-3) & (boxes < 1 - 1e-3), boxes + margins, boxes).clip(0, 1)
    confidences = np.ones(len(boxes)) if example.confidences is None else example.confidences
    return torch.tensor(np.column_stack([boxes, example.class_ids, confidences])).float()


def _memory_bytes() -> float:
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun's, on this host
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / processes
