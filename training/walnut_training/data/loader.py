"""Feeds the training loop. For a GPU, worker processes cut the crops ahead of it."""

import os
from collections.abc import Generator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from walnut_edge.common.parallel import usable_cores
from walnut_training.data.batches import BatchSettings, cut_crops, finish_batch
from walnut_training.data.pool import Pool

MAX_WORKERS = 12


def default_workers(device: torch.device) -> int:
    """A CPU needs its cores for the network. A GPU leaves all but one free."""
    cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(cores - 1, MAX_WORKERS) if device.type == "cuda" and cores else 0


def load_batches(
    pool: Pool, settings: BatchSettings, steps: range, workers: int
) -> Generator[tuple[Tensor, Tensor], None, None]:
    """Yields what `make_batch` gives for each step."""
    step_numbers: Any = steps  # A range has all that the loader asks of a data set.
    loader = DataLoader(
        step_numbers,
        batch_size=None,
        collate_fn=partial(cut_crops, pool, settings),
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,  # Forked workers share the pool's pixels.
        pin_memory=pool.device.type == "cuda",
        generator=torch.Generator(),  # Otherwise it draws a seed from the global generator.
    )
    for step, crops in zip(steps, loader, strict=True):
        yield finish_batch(crops, settings, step, pool.device)
