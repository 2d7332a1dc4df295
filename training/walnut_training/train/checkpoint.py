"""The checkpoint file, from which an interrupted stage resumes."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import Tensor

from walnut_edge.common.files import write_whole
from walnut_edge.detect.contract import METADATA_KEY
from walnut_training.nets.weights import read_tensors
from walnut_training.train.history import History

_PARTS = ("network", "average", "optimiser")  # In the file, each tensor is named PART/NAME.


@dataclass(frozen=True)
class Checkpoint:
    network: dict[str, Tensor]
    average: dict[str, Tensor]
    optimiser: dict[str, Tensor]
    history: History


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    tensors = {
        f"{part}/{name}": tensor.contiguous()
        for part in _PARTS
        for name, tensor in getattr(checkpoint, part).items()
    }
    write_whole(path, safetensors.torch.save(tensors, {METADATA_KEY: checkpoint.history.model_dump_json()}))


def load_checkpoint(path: Path) -> Checkpoint:
    tensors, history = read_tensors(path)
    states: dict[str, dict[str, Tensor]] = {part: {} for part in _PARTS}
    for key, tensor in tensors.items():
        part, _, name = key.partition("/")
        states[part][name] = tensor
    return Checkpoint(**states, history=History.model_validate_json(history))
