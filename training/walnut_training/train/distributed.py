"""Distributed training: data parallel (DDP), in several processes under `torchrun`.

The first process is the leader: it alone prunes, scores and writes the run. It sends the others each
stage to help fit, so hosts need the same data but no shared disk.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from walnut_training.nets.network import Network
from walnut_training.recipes.recipe import Stage

TIMEOUT = timedelta(hours=6)  # The others wait while the leader scores a model on a large `val`.


@dataclass(frozen=True)
class Job:
    stage: Stage
    network: Network
    teacher: Network | None
    checkpoint: bytes | None
    teacher_labels: list[Tensor] | None
    data_fingerprint: str  # of the leader's training pictures


@contextmanager
def process_group(device_type: str) -> Iterator[torch.device]:
    """Joins torchrun's process group, if there is one, and yields this process's device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield torch.device(device_type)
        return
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if device_type == "cuda" else "cpu")
    if device_type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device_type == "cuda" else "gloo", timeout=TIMEOUT)
    try:
        yield device
        if rank() == 0:
            send(None)
    finally:
        # An uncollected DDP wrapper keeps the group's threads alive, and one that is still freeing a tensor
        # when Python exits aborts the process.
        gc.collect()
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def send(job: Job | None) -> None:
    """Sends a job from the leader to the other processes. None tells them to stop."""
    if world_size() > 1:
        distributed.broadcast_object_list([job])


def receive() -> Job | None:
    slot: list[Job | None] = [None]
    distributed.broadcast_object_list(slot)
    return slot[0]
