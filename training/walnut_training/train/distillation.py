"""Knowledge distillation, as loss terms. They need no labels, so they also teach on unboxed fruit."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from walnut_edge.detect.contract import Level, priors
from walnut_training.train.loss import BOX_WEIGHT, alpha_ciou, decode, rows_at

MIN_TEACHER_SCORE = 0.05  # Below this score, the teacher's box is not worth copying.
COPIED_SHARE = 0.1  # At most this share of the boxes is copied. A fixed number suits a CUDA graph.


def can_teach(teacher: Sequence[Level], student: Sequence[Level]) -> bool:
    """Checks that each student level has the teacher's stride, and either its anchors or a single one."""
    return len(teacher) == len(student) and all(
        theirs == own or (theirs.stride_px == own.stride_px and len(own.anchors_px) == 1)
        for theirs, own in zip(teacher, student, strict=True)
    )


class TeacherTargets:
    """Turns a teacher's logits and offsets into logits and corner boxes at each of the student's priors."""

    def __init__(
        self, teacher: tuple[Level, ...], student: tuple[Level, ...], crop_px: int, device: torch.device
    ) -> None:
        self._priors = torch.from_numpy(priors(teacher, crop_px, crop_px)).to(device)
        self._sizes = [len(priors((level,), crop_px, crop_px)) for level in teacher]
        self._anchor_ratios = [
            len(a.anchors_px) // len(b.anchors_px) for a, b in zip(teacher, student, strict=True)
        ]

    def __call__(self, logits: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Where the student has one anchor per cell, picks the teacher's most confident anchor there."""
        rows, chosen = torch.cat([logits, decode(offsets, self._priors)], -1), []
        for level, anchors in zip(rows.split(self._sizes, 1), self._anchor_ratios, strict=True):
            cells = level.unflatten(1, (-1, anchors))  # (B, the student's priors, anchors, classes + 4)
            best = cells[..., :-4].amax(-1, keepdim=True).argmax(2, keepdim=True)
            chosen.append(cells.take_along_dim(best, 2).squeeze(2))
        rows = torch.cat(chosen, 1)
        return rows[..., :-4], rows[..., -4:]


def logit_loss(
    student: tuple[Tensor, Tensor], targets: tuple[Tensor, Tensor], student_priors: Tensor, temperature: float
) -> Tensor:
    """KL divergence of softened scores, plus CIoU to the teacher's boxes; on the detection loss's scale."""
    (logits, offsets), (teacher_logits, teacher_boxes) = student, targets
    soft = (teacher_logits / temperature).sigmoid()
    cross_entropy, entropy = (
        functional.binary_cross_entropy_with_logits(x / temperature, soft, reduction="sum")
        for x in (logits, teacher_logits)
    )
    confidence = teacher_logits.amax(-1).sigmoid().ravel()
    confidence, slot = confidence.topk(math.ceil(COPIED_SHARE * len(confidence)), sorted=False)
    weight = confidence * (confidence > MIN_TEACHER_SCORE)
    boxes = decode(rows_at(offsets, slot), student_priors[slot % len(student_priors)])
    box_loss = (alpha_ciou(boxes, rows_at(teacher_boxes, slot), 1)[0] * weight).sum()
    return (temperature**2 * (cross_entropy - entropy) + BOX_WEIGHT * box_loss) / weight.sum().clamp_min(
        len(logits)
    )


def feature_loss(student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
    """Attention transfer: the squared distance between the two networks' maps of feature energy.

    Energy is summed over channels, so a pruned student needs no extra layers to match its teacher's widths.
    """

    def energy(maps: Tensor) -> Tensor:
        return functional.normalize(maps.float().square().mean(1).flatten(1))

    gaps = [(energy(a) - energy(b)).square().sum(1).mean() for a, b in zip(student, teacher, strict=True)]
    return torch.stack(gaps).sum()
