"""Rehearsal against forgetting: on part of each batch, a network is held to its outputs before training."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import torch
from torch import Tensor, nn

from walnut_training.data.batches import BatchSettings
from walnut_training.data.loader import default_workers, load_batches
from walnut_training.data.pool import Pool
from walnut_training.nets.network import Network
from walnut_training.recipes.recipe import Rehearsal
from walnut_training.train.distillation import logit_loss
from walnut_training.train.loss import decode
from walnut_training.train.precision import AutocastForward

HARSH_SHARE = 0.3


class RehearsalLoss:
    """Distils from the frozen starting network, on the last crops of each batch."""

    def __init__(self, start: Network, settings: Rehearsal, priors: Tensor) -> None:
        self._start, self._settings = AutocastForward(start.fused(), priors.device), settings
        self._priors = priors

    def __call__(self, images: Tensor, outputs: tuple[Tensor, Tensor]) -> Tensor:
        crops = self._settings.crops
        (old_logits, old_offsets), _ = self._start(images[-crops:])
        logits, offsets = (each[-crops:] for each in outputs)
        # Only the best class is compared, because the starting network may not know the data's classes.
        own = logits.amax(-1, keepdim=True), offsets
        old = old_logits.amax(-1, keepdim=True), decode(old_offsets, self._priors)
        return self._settings.weight * logit_loss(own, old, self._priors, temperature=1)


def rehearsed_batches(
    pool: Pool, settings: BatchSettings, steps: range, rehearsal: Rehearsal
) -> Generator[tuple[Tensor, Tensor], None, None]:
    """Yields batches that end with crops to rehearse on, which have no targets."""
    changes = {"rendered": rehearsal.rendered, "rescale": 1.0, "harsh": HARSH_SHARE}
    augment = settings.augment.model_copy(update=changes)
    old = BatchSettings(rehearsal.crops, settings.crop_px, augment, settings.seed + 1)
    new, workers = replace(settings, size=settings.size - old.size), default_workers(pool.device)
    with (
        closing(load_batches(pool, new, steps, workers - workers // 4)) as labelled,
        closing(load_batches(pool, old, steps, workers // 4)) as rehearsed,
    ):
        for (images, targets), (more, _) in zip(labelled, rehearsed, strict=True):
            yield torch.cat([images, more]), targets


def freeze_norms(network: nn.Module) -> None:
    """Keeps the batch norms' statistics. Those of a few similar pictures would spoil all other scenes."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()
