"""The detection loss: label assignment, then losses on scores and boxes."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from walnut_edge.detect.contract import Level, priors

EPSILON = 1e-7
MAX_ANCHOR_RATIO = 3.0  # An anchor this much larger or smaller than a fruit is not assigned to it.
BOX_WEIGHT = 2.0
NO_TARGET = (0, -1000, -1000, -999, -999, 0, 0)  # A row that adds nothing to the loss, for padding.
# For each label assignment: the power of IoU that ranks a fruit's candidate priors, and the IoU at which
# the best of them gets a target score of 1.
# A pixel's error costs a small nut much of its IoU, so `sharp` stops asking for more at 0.7.
ASSIGNMENTS = {"soft": (2, 1.0), "sharp": (5, 0.7)}


def decode(offsets: Tensor, prior: Tensor) -> Tensor:
    """The contract's decoding, differentiable: (..., 4) offsets and (..., 5) priors to corner boxes."""
    s = 2 * offsets.sigmoid()
    centre = prior[..., :2] + (s[..., :2] - 1) * prior[..., 4:]
    half = prior[..., 2:4] * s[..., 2:] ** 2 / 2
    return torch.cat([centre - half, centre + half], -1)


def alpha_ciou(a: Tensor, b: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """For corner boxes: 1 - IoU^alpha + (distance² / diagonal²)^alpha + (beta v)^alpha, and the IoU."""
    size_a, size_b = a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2]
    shared = _area((torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).relu())
    iou = shared / (_area(size_a) + _area(size_b) - shared + EPSILON)
    hull = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    apart = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    distance = apart.square().sum(-1) / (hull.square().sum(-1) + EPSILON)
    shape_a, shape_b = (torch.atan(size[..., 0] / (size[..., 1] + EPSILON)) for size in (size_a, size_b))
    v = (2 / math.pi * (shape_a - shape_b)) ** 2
    beta = (v / (1 - iou + v + EPSILON)).detach()
    return 1 - iou**alpha + distance**alpha + (beta * v) ** alpha, iou


def _area(sides: Tensor) -> Tensor:
    # The backward pass of `prod` waits for the GPU, which a CUDA graph cannot do.
    return sides[..., 0] * sides[..., 1]


def rows_at(outputs: Tensor, slot: Tensor) -> Tensor:
    """Picks rows of (B, N, columns) by their number in the batch. Indexing's backward pass is slower."""
    return outputs.flatten(0, 1).index_select(0, slot.ravel()).view(*slot.shape, outputs.shape[2])


def _largest_at(slot: Tensor, values: Tensor, slots: int) -> Tensor:
    return values.new_zeros(slots).scatter_reduce(0, slot.ravel(), values.ravel(), "amax")


class DetectionLoss:
    def __init__(
        self,
        levels: tuple[Level, ...],
        crop_px: int,
        device: torch.device,
        iou_alpha: float = 2.0,
        assignment: str = "soft",
    ) -> None:
        self.priors = torch.from_numpy(priors(levels, crop_px, crop_px)).to(device)  # (N, 5)
        self._alpha = iou_alpha
        self._iou_power, self._full_iou = ASSIGNMENTS[assignment]
        # One row for each anchor of each level: its first prior, stride, cells a side and anchors a cell.
        rows, first = [], 0
        for level in levels:
            cells, anchors = crop_px // level.stride_px, len(level.anchors_px)
            rows += [(first + anchor, level.stride_px, cells, anchors) for anchor in range(anchors)]
            first += cells * cells * anchors
        self._grids = torch.tensor(rows, device=device).T[..., None]  # (4, A, 1)
        self._cell_offsets = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]], device=device)

    def __call__(self, logits: Tensor, offsets: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Returns the score and box losses for targets (M, 7): crop, x1, y1, x2, y2, class, confidence.

        Confidence scales the target score. At 0 the fruit is ignored: its priors add nothing to the loss.
        No shape here depends on a value, so that a CUDA graph can replay it.
        """
        boxes, confidence = targets[:, None, 1:5], targets[:, 6:]
        index, allowed = self._candidates(boxes)  # (M, K) each
        crop, class_id = (targets[:, column, None].long().expand_as(index) for column in (0, 5))
        slot = crop * logits.shape[1] + index  # among the priors of the whole batch
        box_loss, iou = alpha_ciou(decode(rows_at(offsets, slot), self.priors[index]), boxes, self._alpha)

        with torch.no_grad():
            # A prior that two fruit claim goes to the one that it fits better.
            claim = torch.where(allowed & (confidence > 0), iou + EPSILON, 0)
            best = _largest_at(slot, claim, logits.shape[:2].numel())
            iou = claim * (claim == best[slot])
            # Task alignment: the candidates that already score and fit best are asked to score highest.
            aligned = logits[crop, index, class_id].sigmoid().sqrt() * iou**self._iou_power
            fit = (iou.amax(1, keepdim=True) / self._full_iou).clamp_max(1) * confidence
            quality = aligned / aligned.amax(1, keepdim=True).clamp_min(1e-20) * fit
            score_slot = slot * logits.shape[2] + class_id
            target_scores = (
                logits.new_zeros(logits.numel())
                .index_add(0, score_slot.ravel(), quality.ravel())
                .view_as(logits)
            )
            total = quality.sum().clamp_min(len(logits))
            masked = _largest_at(slot, (allowed & (confidence == 0)).float(), logits.shape[:2].numel())
            score_weights = torch.where(target_scores > 0, 1, 1 - masked.view(len(logits), -1, 1))

        score_loss = functional.binary_cross_entropy_with_logits(
            logits, target_scores.clamp_max(1), score_weights, reduction="sum"
        )
        return {"score": score_loss / total, "box": BOX_WEIGHT * (box_loss * quality).sum() / total}

    def _candidates(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the priors in each level's four cells nearest to (M, 1, 4) boxes, and which fit in size."""
        first, stride, cells, anchors = self._grids
        centre, size = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
        cell = (centre / stride - 0.5).floor().long()[:, :, None] + self._cell_offsets  # (M, A, 4, 2)
        on_grid = ((cell >= 0) & (cell < cells[..., None])).all(-1)
        index = torch.where(on_grid, first + (cell[..., 1] * cells + cell[..., 0]) * anchors, 0).flatten(1)
        size_error = (size.amax(-1) / self.priors[index, 2:4].amax(-1)).log().abs()
        size_error = torch.where(on_grid.flatten(1), size_error, math.inf)
        limit = size_error.amin(1, keepdim=True).clamp_min(math.log(MAX_ANCHOR_RATIO))
        return index, on_grid.flatten(1) & (size_error <= limit)
