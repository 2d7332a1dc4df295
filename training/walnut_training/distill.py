"""Distillation, as loss terms. They need no labels, so they also teach on fruit that nobody boxed."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from walnut_training.loss import BOX_WEIGHT, alpha_ciou, decode

CONFIDENT = 0.05  # Below this score, the teacher's box is not worth copying.


def logit_loss(
    student: tuple[Tensor, Tensor], teacher: tuple[Tensor, Tensor], priors: Tensor, temperature: float
) -> Tensor:
    """KL divergence of softened scores, plus CIoU to the teacher's boxes; on the detection loss's scale."""
    (logits, offsets), (taught_logits, taught_offsets) = student, teacher
    soft = (taught_logits / temperature).sigmoid()
    cross_entropy, entropy = (
        functional.binary_cross_entropy_with_logits(x / temperature, soft, reduction="sum")
        for x in (logits, taught_logits)
    )
    confidence = taught_logits.amax(-1).sigmoid()
    crop, index = torch.nonzero(confidence > CONFIDENT, as_tuple=True)
    weight = confidence[crop, index]
    boxes, taught_boxes = (decode(x[crop, index], priors[index]) for x in (offsets, taught_offsets))
    box_loss = (alpha_ciou(boxes, taught_boxes, 1)[0] * weight).sum()
    return (temperature**2 * (cross_entropy - entropy) + BOX_WEIGHT * box_loss) / weight.sum().clamp_min(
        len(logits)
    )


def feature_loss(student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
    """How differently the two spread their features' energy over each level's cells.

    Energy is summed over channels, so a pruned student needs no extra layers to match its teacher's widths.
    """

    def energy(maps: Tensor) -> Tensor:
        return functional.normalize(maps.float().square().mean(1).flatten(1))

    gaps = [(energy(a) - energy(b)).square().sum(1).mean() for a, b in zip(student, teacher, strict=True)]
    return torch.stack(gaps).sum()
