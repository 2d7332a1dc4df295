"""Pruning as a stage asks for it: to its budget, by its ranking, on its data."""

import torch

from walnut_training.data.batches import BatchSettings, make_batch
from walnut_training.data.pool import Pool
from walnut_training.nets.network import Network
from walnut_training.prune.budget import Budget, gflops_budget, latency_budget
from walnut_training.prune.channels import prune
from walnut_training.recipes.recipe import Stage
from walnut_training.train.loss import DetectionLoss

GRADIENT_BATCHES = 8


def budget_of(stage: Stage, input_px: int) -> Budget | None:
    if stage.prune_to_gflops:
        return gflops_budget(stage.prune_to_gflops, input_px)
    if stage.prune_to_ms:
        return latency_budget(stage.prune_to_ms, input_px, stage.precision)
    return None


def pruned_for(stage: Stage, network: Network, pool: Pool, input_px: int) -> Network:
    """Returns a pruned copy of the network, or the network itself if the stage has no budget."""
    if budget := budget_of(stage, input_px):
        return prune(
            network, budget, stage.prune_by, lambda traced: accumulate_gradients(traced, stage, pool)
        )
    return network


def accumulate_gradients(network: Network, stage: Stage, pool: Pool) -> None:
    """Backpropagates the detection loss of a few batches through a network that is on the CPU."""
    loss = DetectionLoss(
        network.levels, stage.crop_px, torch.device("cpu"), stage.iou_alpha, stage.assignment
    )
    for step in range(GRADIENT_BATCHES):
        images, targets = make_batch(pool, BatchSettings.of(stage), step)
        logits, offsets = network(images.cpu())
        torch.autograd.backward(list(loss(logits, offsets, targets.cpu()).values()))
