"""A network together with what is known about it, and the file that holds both.

The file is safetensors, so opening one runs no code. Widths are read from the tensors' shapes, so a
pruned network comes back pruned.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from pydantic import Field, ValidationError
from torch import Tensor, nn

from walnut_edge.common.files import write_whole
from walnut_edge.common.settings import Table
from walnut_edge.detect.contract import METADATA_KEY
from walnut_edge.detect.shipped import MODELS_DIR
from walnut_edge.errors import WalnutError
from walnut_training.nets.designs import Design, NetworkName, Variant, design
from walnut_training.nets.network import Network


class ModelSpec(Table):
    """What a weights file says about itself: enough to build its network again."""

    format_version: Literal[1] = 1
    network: NetworkName
    variant: Variant = Field(default_factory=dict)
    classes: tuple[str, ...]
    input_px: int
    fruit_px: tuple[float, float]
    training_data: str

    def design(self) -> Design:
        return design(self.network, self.variant)


@dataclass(frozen=True)
class Model:
    network: Network
    spec: ModelSpec

    def with_classes(self, classes: tuple[str, ...]) -> "Model":
        """Readies the model to fine-tune on these classes. A lone class is split into them, in place."""
        if classes == self.spec.classes:
            return self
        if len(self.spec.classes) > 1:
            raise WalnutError(
                f"the weights find {', '.join(self.spec.classes)}, but the data has {', '.join(classes)}: "
                "relabel the data, or start from a shipped model"
            )
        self.network.head.split_class(len(classes))
        return Model(self.network, self.spec.model_copy(update={"classes": classes}))


def build_model(spec: ModelSpec) -> Model:
    """Builds a model with random weights."""
    return Model(spec.design().build(len(spec.classes)), spec)


@torch.no_grad()
def transfer_weights(source: Network, target: Network) -> None:
    """Copies into each layer as many channels as it shares with the layer of the same name."""
    theirs = source.state_dict()
    for name, own in target.state_dict().items():
        if name in theirs:
            shared = tuple(map(slice, map(min, own.shape, theirs[name].shape)))
            own[shared[:1]] = 0  # At first, the copied channels ignore any new inputs.
            own[shared] = theirs[name][shared]


def save_weights(model: Model, path: Path) -> None:
    """Saves the weights in fp16, which halves the file. Vectors stay fp32, as variances can overflow."""
    state = model.network.state_dict()
    tensors = {name: (t.half() if t.ndim > 1 else t).contiguous() for name, t in state.items()}
    write_whole(path, safetensors.torch.save(tensors, {METADATA_KEY: model.spec.model_dump_json()}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """Returns a file's tensors, and the JSON in its metadata."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return safetensors.torch.load_file(path), (file.metadata() or {}).get(METADATA_KEY, "")
    except safetensors.SafetensorError as error:
        raise WalnutError(f"{path}: not a whole safetensors file ({error})") from None


def find_weights(name_or_path: str) -> Path:
    shipped = {path.stem: path for path in sorted(MODELS_DIR.glob("*.safetensors"))}
    path = shipped.get(name_or_path, Path(name_or_path))
    if path.suffix == ".onnx":
        raise WalnutError(f"{path}: this is an exported model; give the .safetensors file that it came from")
    if not path.is_file():
        raise WalnutError(f"{name_or_path}: neither a file nor shipped weights ({', '.join(shipped)})")
    return path


def read_spec(path: Path) -> ModelSpec:
    """Reads what a weights file says about itself, without building its network."""
    try:
        return ModelSpec.model_validate_json(read_tensors(path)[1])
    except ValidationError:
        raise _foreign_weights(path) from None


def _foreign_weights(path: Path) -> WalnutError:
    return WalnutError(f"{path}: not weights that this or an earlier `walnut train` wrote")


def load_weights(path: Path, backbone: str | None = None) -> Model:
    """Loads a model. `backbone` is a folder that replaces the backbone that a teacher's file names."""
    tensors, description = read_tensors(path)
    try:
        spec = ModelSpec.model_validate_json(description)
        if backbone:
            spec = spec.model_copy(update={"variant": {**spec.variant, "backbone": backbone}})
        model = build_model(spec)
        load_pruned_state(model.network, tensors)
    except (ValidationError, KeyError):
        raise _foreign_weights(path) from None
    return model


def load_for(name_or_path: str | Path, classes: tuple[str, ...]) -> Model:
    """Loads shipped weights or a file, ready to fine-tune on these classes."""
    return load_weights(find_weights(str(name_or_path))).with_classes(classes)


def load_pruned_state(network: Network, tensors: dict[str, Tensor]) -> None:
    """Load tensors, resizing each layer to fit them."""
    for name, own in network.state_dict(keep_vars=True).items():
        own.data = tensors[name].to(own, copy=True)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.out_channels = len(module.weight)
            module.groups = module.out_channels if module.groups > 1 else 1
            module.in_channels = module.weight.shape[1] * module.groups
        elif isinstance(module, nn.BatchNorm2d):
            module.num_features = len(module.weight)


def to_device(network: Network, device: torch.device) -> Network:
    """Moves a network, in the channels-last layout that convolutions train fastest in."""
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
