"""The teacher: a frozen, pretrained DINOv2 backbone with a small detection head. It never runs on the Pi."""

import copy
from typing import Any, Self

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional

from walnut_edge.common.settings import Table
from walnut_edge.errors import WalnutError
from walnut_training.nets.blocks import Conv, RepConv
from walnut_training.nets.heads import Head
from walnut_training.nets.network import Network
from walnut_training.nets.plain import LEVELS

TOKEN_PX = 16  # Images are resized so that one of the backbone's patches covers this many of their pixels.
TAPS = 3  # The head reads this many evenly spaced blocks: 4, 8 and 12 of 12.
WIDTHS = (64, 128, 128)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class FrozenBackbone:
    """Holds the pretrained DINOv2. It is not a torch module, so it is never copied, trained or saved."""

    def __init__(self, name_or_folder: str) -> None:
        import transformers

        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            # On a CPU, plain attention in bfloat16 is twice as fast as torch's fused kernel.
            attention = "sdpa" if torch.cuda.is_available() else "eager"
            model: Any = transformers.AutoModel.from_pretrained(
                name_or_folder, use_safetensors=True, attn_implementation=attention
            )
        except (OSError, ValueError) as error:
            raise WalnutError(
                f"cannot load the teacher's backbone {name_or_folder} ({str(error).splitlines()[0]}). "
                "Without internet, run `hf download facebook/dinov2-small --local-dir DIR` on another "
                "machine, and give DIR to `walnut adapt` as --backbone, or as `backbone` in a recipe"
            ) from None
        if model.config.model_type != "dinov2":
            raise WalnutError(f"{name_or_folder} is a {model.config.model_type} model, and not a DINOv2 one")
        self.model = model.eval().requires_grad_(False)

    def __deepcopy__(self, _: object) -> Self:
        return self


class TeacherNeck(nn.Module):
    """From the backbone's tokens to strides 8, 16 and 32. A shallow stem adds the detail that tokens lack."""

    def __init__(self, token_width: int) -> None:
        super().__init__()
        w3, w4, w5 = WIDTHS
        self.out4 = nn.Sequential(Conv(token_width, w4), RepConv(w4), RepConv(w4))
        self.out5 = nn.Sequential(Conv(w4, w5, 3, 2), RepConv(w5))
        self.from_tokens = nn.Sequential(Conv(token_width, 4 * w3), nn.PixelShuffle(2))
        self.from4 = nn.Sequential(Conv(w4, w3), nn.Upsample(scale_factor=2))
        self.out3 = nn.Sequential(RepConv(w3), RepConv(w3))

    def forward(self, detail: Tensor, tokens: Tensor) -> list[Tensor]:
        p4 = self.out4(tokens)
        return [self.out3(detail + self.from_tokens(tokens) + self.from4(p4)), p4, self.out5(p4)]


class TeacherNetwork(Network):
    def __init__(self, backbone: FrozenBackbone, unfrozen_blocks: int, classes: int) -> None:
        blocks = list(backbone.model.encoder.layer)
        if len(blocks) < max(unfrozen_blocks, TAPS):
            raise WalnutError(f"the teacher's backbone has only {len(blocks)} blocks")
        stem = nn.Sequential(Conv(3, 32, 4, 4), Conv(32, WIDTHS[0], 3, 2), RepConv(WIDTHS[0]))
        neck = TeacherNeck(TAPS * backbone.model.config.hidden_size)
        super().__init__([stem], neck, Head(WIDTHS, LEVELS, classes))
        self._mean_and_std: Tensor
        mean_and_std = torch.tensor((IMAGENET_MEAN, IMAGENET_STD)).view(2, 3, 1, 1)
        self.register_buffer("_mean_and_std", mean_and_std, persistent=False)
        self._backbone, self._frozen_blocks = backbone, len(blocks) - unfrozen_blocks
        self.unfrozen = nn.ModuleList(copy.deepcopy(blocks[self._frozen_blocks :])).requires_grad_()

    def features(self, x: Tensor) -> list[Tensor]:
        return self.neck(self.stages[0](x), self._tokens(x))

    def _tokens(self, bgr: Tensor) -> Tensor:
        """(B, TAPS x width, H / 16, W / 16): the tapped blocks' patch tokens, side by side."""
        # Held in autocast's type, or every frozen weight would be cast again at every step.
        autocast = torch.is_autocast_enabled(bgr.device.type)
        model = self._backbone.model.to(bgr.device, torch.bfloat16 if autocast else torch.float32)
        rows, columns, patch_px = bgr.shape[2] // TOKEN_PX, bgr.shape[3] // TOKEN_PX, model.config.patch_size
        mean, std = self._mean_and_std
        rgb = functional.interpolate(
            (bgr.flip(1) - mean) / std, (rows * patch_px, columns * patch_px), mode="bilinear"
        )
        blocks = [*model.encoder.layer[: self._frozen_blocks], *self.unfrozen]
        tapped = {len(blocks) * tap // TAPS for tap in range(1, TAPS + 1)}
        x, taps = model.embeddings(rgb), []
        for number, block in enumerate(blocks, 1):
            x = block(x)
            if number in tapped:
                taps.append(functional.layer_norm(x[:, 1:], x.shape[2:]))  # Token 0 is the class token.
        return torch.cat(taps, 2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


class Teacher(Table):
    backbone: str = "facebook/dinov2-small"  # a name on huggingface.co, or a folder
    unfrozen_blocks: NonNegativeInt = 0  # The last so many blocks are trained too, and saved with the head.

    @property
    def prunable(self) -> bool:
        return False

    def build(self, classes: int) -> Network:
        return TeacherNetwork(FrozenBackbone(self.backbone), self.unfrozen_blocks, classes)
